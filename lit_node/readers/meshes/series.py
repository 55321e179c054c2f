"""Runs of frames as trajectories."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import xarray as xr

from lit_node.data.cells import Cells, Lattice
from lit_node.data.geometry import Grid
from lit_node.data.layout import Layout
from lit_node.data.original import Variable
from lit_node.data.placement import Placement, place
from lit_node.data.trajectory import LazyStates, Trajectory
from lit_node.readers.drafts import settled
from lit_node.readers.gridded import trajectories_in
from lit_node.readers.meshes.frames import Frame, Key, Run
from lit_node.readers.meshes.variables import (
    Survey,
    choose_inputs,
    choose_states,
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
# A grid's shorter axes give no evidence of whether they wrap.
_SHORTEST_PERIODIC = 4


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
    inputs = choose_inputs(surveys, options, source)
    states = choose_states(surveys, inputs, options, source)
    found, names = {}, list(runs)
    for domain in domains:
        placement = _place(domain, states)
        variables = name_channels(states, placement.geometry.axis_names)
        channels = tuple(name for _, each in variables.values() for name in each if name)
        if isinstance(placement.geometry, Grid):
            placement = _examined(placement, variables, domain, ordered[domain.runs[0]], options)
        else:
            require(not options.periodic, f"{source} is a mesh, and only a grid can be `periodic`.")
        known = domain.samples[-1].units
        units = {c: known[k] for k, (_, v) in variables.items() for c in v if c and k in known}
        layout = Layout(placement.with_variables(variables), channels, tuple(inputs), units)
        for number in domain.runs:
            run = ordered[number]
            # A variable that the user names may be absent at some times. The others may not.
            needed = () if options.variables else list(states)
            read = partial(_read_rows, run, placement, variables, needed, layout.shape)
            found[number] = Trajectory(
                names[number],
                np.array(run.times, float),
                LazyStates(read, range(len(run.frames)), layout.shape),
                layout,
                _inputs(run, surveys[number], inputs, bool(options.inputs)),
                time_source=run.time_source,
            )
    return [found[number] for number in sorted(found)]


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
    return Survey.of(frames, run.numbers)


def _aligned(frame: Frame, shape: Cells | Lattice) -> Frame:
    if aligned := frame.on(shape):
        return aligned
    raise UserError(
        f"The mesh moves or changes: {frame.source} is not on the first snapshot's mesh. Resample "
        "the run onto one fixed mesh. If the files are the pieces of a parallel run, give its "
        ".pvtu or .pvd files."
    )


def _place(domain: _Domain, states: dict[Key, np.ndarray]) -> Placement:
    shape, locations = domain.shape, sorted({location for _, location in states})
    nodal = [
        frame.values[key][:, ~is_dust(peaks)]
        for frame in domain.samples
        for key, peaks in states.items()
        if key[1] == "node" and key in frame.values
    ]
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


def _examined(
    placement: Placement,
    variables: dict[str, Variable],
    domain: _Domain,
    run: Run,
    options: Options,
) -> Placement:
    """With the periodic axes and the mask that the samples would have in any other grid file."""
    grid = placement.geometry
    assert isinstance(grid, Grid)
    if min(grid.shape) < _SHORTEST_PERIODIC:
        grid = Grid(grid.axes, options.periodic or ())
        return placement.onto(grid, *[np.arange(grid.size)] * 2)
    states = np.stack([_state(frame, placement, variables) for frame in domain.samples])
    dims, states = ("time", *grid.axes), states.reshape(len(states), *grid.shape, -1)
    dataset = xr.Dataset(
        {f"u{n}": (dims, states[..., n]) for n in range(states.shape[-1])},
        {"time": np.arange(len(states))} | {name: x.numpy() for name, x in grid.axes.items()},
    )
    stated = Options(periodic=options.periodic, expected=options.expected)
    drafts = trajectories_in(dataset, run.path, Options())
    found = settled(drafts, stated, run.path)[0].layout.geometry
    # A periodic axis may have lost its repeated end, which then takes the values of its start.
    kept = np.arange(grid.size).reshape(grid.shape)[*map(slice, found.shape)].ravel()
    numbers = np.ravel_multi_index(tuple(np.indices(grid.shape)), found.shape, mode="wrap")
    return placement.onto(found, kept, numbers.ravel())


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
        gathered = placement.gather[location] @ values[:, [each is not None for each in channels]]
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


def _inputs(run: Run, survey: Survey, names: list[str], stated: bool) -> np.ndarray | None:
    """Inputs that the user names may change at any time, so every frame is read for them."""
    if not names:
        return None
    if stated and not set(names) <= set(run.numbers):
        tables = [run.numbers | numbers_in(load()) for load in run.frames]
    else:
        tables = [survey.numbers] * len(run.frames)
    values = np.array([[table.get(name, np.nan) for name in names] for table in tables])
    require(np.isfinite(values).all(), f"{run.path} lacks the inputs {names} at some times.")
    return values
