"""Runs of frames as trajectories."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from lit_node.data.cells import Cells, Lattice
from lit_node.data.geometry import Grid
from lit_node.data.layout import Layout
from lit_node.data.original import Variable
from lit_node.data.placement import Placement, place
from lit_node.data.trajectory import LazyStates, Trajectory
from lit_node.readers.drafts import Draft
from lit_node.readers.meshes.frames import Frame, Key, Run
from lit_node.readers.meshes.variables import (
    Choice,
    Survey,
    choose,
    is_dust,
    name_channels,
    numbers_in,
)
from lit_node.readers.notes import note
from lit_node.readers.options import Options
from lit_node.readers.unstructured import BOTH_LOCATIONS
from lit_node.support.errors import UserError, require

# So many frames of each run, evenly spread, are read when it is opened.
_SAMPLED = 4


@dataclass
class _Domain:
    """A mesh, and sample frames from the runs on it."""

    samples: list[Frame]
    runs: list[int] = field(default_factory=list)

    @property
    def shape(self) -> Cells | Lattice:
        return self.samples[0].shape


def trajectories_of(runs: dict[str, Run], options: Options) -> list[Trajectory]:
    ordered, source = [run.in_order() for run in runs.values()], str(next(iter(runs.values())).path)
    domains: list[_Domain] = []
    surveys = [_survey(number, run, domains) for number, run in enumerate(ordered)]
    choice = choose(surveys, options, source)
    found, names = {}, list(runs)
    for domain in domains:
        placement = _place(domain, choice.states, options.expected)
        variables = name_channels(choice, placement.geometry.axis_names)
        layout = _layout(placement, variables, choice, domain.samples[-1].units)
        on_grid = isinstance(layout.geometry, Grid)
        require(
            on_grid or not options.periodic, f"{source} is a mesh; only a grid can be `periodic`."
        )
        for number in domain.runs:
            run = ordered[number]
            # A variable that the user names may be absent at some times. The others may not.
            needed = () if options.variables else list(choice.states)
            read = partial(_read_rows, run, placement, variables, needed, layout.shape)
            # As in any other grid file, the mask and the periodic axes are settled afterwards.
            found[number] = (Draft if on_grid else Trajectory)(
                names[number],
                np.array(run.times, float),
                LazyStates(read, range(len(run.frames)), layout.shape),
                layout,
                _inputs(run, surveys[number], choice.inputs, options),
                time_source=run.time_source,
            )
    return [found[number] for number in sorted(found)]


def _layout(
    placement: Placement, variables: dict[str, Variable], choice: Choice, units: dict[str, str]
) -> Layout:
    arrays = {each: name for name, (_, parts) in variables.items() for each in parts if each}
    # A vector of which only some components are read goes back as those, and not padded with 0.
    returned = {name: each for name, each in variables.items() if name not in choice.components}
    for channel, name in arrays.items():
        if name in choice.components:
            returned[channel] = (variables[name][0], [channel])
    return Layout(
        placement.with_variables(returned),
        tuple(arrays),
        tuple(choice.inputs),
        {channel: units[name] for channel, name in arrays.items() if name in units},
        given=tuple(channel for channel, name in arrays.items() if name in choice.given),
    )


def _survey(number: int, run: Run, domains: list[_Domain]) -> Survey:
    """Also files the run under its mesh."""
    rows = np.unique(np.linspace(0, len(run.frames) - 1, _SAMPLED).round().astype(int))
    first = run.frames[0]()
    domain = next((each for each in domains if first.on(each.shape)), None)
    shape = domain.shape if domain else first.shape
    frames = [_aligned(run.frames[row]() if row else first, shape) for row in rows]
    if domain is None:
        domains.append(domain := _Domain(frames))
    else:
        domain.samples[_SAMPLED:] = frames[-1:]
    domain.runs.append(number)
    return Survey.of(frames, run)


def _aligned(frame: Frame, shape: Cells | Lattice) -> Frame:
    if aligned := frame.on(shape):
        return aligned
    raise UserError(
        f"The mesh moves or changes: {frame.source} is not on the first snapshot's mesh. Resample "
        "the run onto one fixed mesh. If the files are the pieces of a parallel run, give its "
        ".pvtu or .pvd files."
    )


def _place(domain: _Domain, states: dict[Key, np.ndarray], expected: Layout | None) -> Placement:
    shape, locations = domain.shape, sorted({location for _, location in states})
    nodal = [
        frame.values[key][:, ~is_dust(peaks)]
        for frame in domain.samples
        for key, peaks in states.items()
        if key[1] == "node" and key in frame.values
    ]
    # A model that keeps every node apart goes on doing so, whatever these few values are.
    if expected and expected.geometry.size == sum(map(shape.count, locations)):
        nodal = []
    placement = place(shape, locations, np.hstack(nodal).astype(float) if nodal else None)
    geometry = placement.geometry
    if geometry.dimension < shape.dimension:
        note(f"The mesh is one cell thick, so it is read as {geometry.dimension}-D.")
    elif nodal and len(np.unique(placement.back["node"])) < shape.count("node"):
        note("Nodes at the same place with the same values are merged.")
    if isinstance(shape, Cells) and (lower := (shape.dimensions < shape.dimension).sum()):
        note(f"Left out {lower} cells of a lower dimension than the rest, such as boundaries.")
    if len(locations) > 1:
        note(BOTH_LOCATIONS)
    return placement


def _state(frame: Frame, placement: Placement, variables: dict[str, Variable]) -> np.ndarray:
    """(point, channel), in float32 if the file is."""
    parts = []
    for name, (location, channels) in variables.items():
        absent = np.broadcast_to(
            np.float32("nan"), (placement.shape.count(location), len(channels))
        )
        values = frame.values.get((name, location), absent)
        require(
            values.shape[1] == len(channels),
            f"{name!r} has another number of components in {frame.source}. Write it again.",
        )
        require(
            not np.isinf(values).any(),
            f"{frame.source} holds infinite values. Remove it, if the solver had diverged.",
        )
        gathered = placement.at_points(location, values[:, [bool(each) for each in channels]])
        parts.append(gathered.astype(np.float32 if values.dtype.str[1:] == "f4" else np.float64))
    return np.concatenate(parts, 1)


def _read_rows(
    run: Run,
    placement: Placement,
    variables: dict[str, Variable],
    needed: Sequence[Key],
    shape: tuple[int, ...],
    rows: slice,
) -> np.ndarray:
    states = []
    for load in run.frames[rows]:
        frame = _aligned(load(), placement.shape)
        lacking = [key[0] for key in needed if key not in frame.values]
        require(
            not lacking,
            f"{frame.source} lacks {lacking}. Choose with `variables`: one that it names is "
            "taken as missing wherever it is absent.",
        )
        states.append(_state(frame, placement, variables))
    return np.array(states).reshape(-1, *shape)


def _inputs(run: Run, survey: Survey, names: list[str], options: Options) -> np.ndarray | None:
    """Inputs that the user names may change at any time, so every frame is read for them."""
    if not names:
        return None
    if options.inputs and not set(names) <= set(run.numbers):
        tables = [run.numbers | numbers_in(load()) for load in run.frames]
    else:
        tables = [survey.numbers] * len(run.frames)
    values = np.array([[table.get(name, np.nan) for name in names] for table in tables])
    require(np.isfinite(values).all(), f"{run.path} lacks the inputs {names} at some times.")
    return values
