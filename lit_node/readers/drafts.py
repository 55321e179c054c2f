"""What is decided once every file is read: the inputs, the mask, and the axes that wrap."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from lit_node.data.conform import changed
from lit_node.data.geometry import Grid
from lit_node.data.trajectory import Trajectory
from lit_node.readers.notes import left_out, note, some
from lit_node.readers.options import Options
from lit_node.readers.periodicity import mirrored, repeats_end, wraps
from lit_node.support.errors import require

# The `time_source` of snapshots that have no times, and are counted instead.
COUNTED = "the index"
# Pairs of snapshots to judge by: enough for a weak bond to show, and fewer of a large state.
_MOST_PAIRS, _FEWEST_PAIRS, _SAMPLED_VALUES = 96, 4, 2**21


@dataclass(frozen=True)
class Draft(Trajectory):
    """A trajectory whose grid has no mask or periodic axis yet.

    `wraps` holds what its file says about the axes. `steady` reads the variables that are left
    out so far, and gives None for one that changes in time.
    """

    wraps: Mapping[str, bool] = field(default_factory=dict)
    steady: Mapping[str, Callable[[], np.ndarray | None]] = field(default_factory=dict)


def differing(runs: Sequence[Trajectory], options: Options) -> list[str]:
    """The variables that are constant within each run and differ between runs."""
    first = runs[0]
    found = [
        name
        for name in (first.steady if isinstance(first, Draft) else ())
        if all(isinstance(run, Draft) and name in run.steady for run in runs)
        and _differ([run.steady[name] for run in runs if isinstance(run, Draft)])
    ]
    table = not first.layout.geometry.ndim and options.variables is None
    if table and len(runs) > 1 and min(map(len, runs)) > 1:
        # Mostly the first run shows that nothing is constant, and the others need no look.
        states = first.states[:]
        if (np.fmin.reduce(states) != np.fmax.reduce(states)).all():
            return found
        tables = [run.states[:] for run in runs]
        low, high = (np.array([f.reduce(each) for each in tables]) for f in (np.fmin, np.fmax))
        steady = (low == high).all(0)
        if not steady.all():
            found += np.array(first.names)[steady & (np.ptp(low, axis=0) > 0)].tolist()
    return found


def _differ(readers: Sequence[Callable[[], np.ndarray | None]]) -> bool:
    first, found = readers[0]() if len(readers) > 1 else None, False
    for read in readers[1:] if first is not None else ():
        values = read()
        if values is None or (values.size == 1 and np.isnan(values).any()):
            return False
        found |= not np.array_equal(values, np.asarray(first), equal_nan=True)
        if found and values.size > 1:
            break
    return found


def settled(runs: Sequence[Trajectory], options: Options, path: Path) -> list[Trajectory]:
    """Drafts as finished trajectories. Any others pass as they are."""
    first = runs[0]
    if not isinstance(first, Draft):
        return list(runs)
    signals = [name for name, read in first.steady.items() if read() is None]
    left_out(signals, "it varies in time alone. If it drives the states, name it in `inputs`")
    same = "it is constant within each run, and `inputs` does not name it"
    left_out([name for name in first.steady if name not in signals], same)
    runs = [
        Trajectory(**{f.name: getattr(run, f.name) for f in fields(Trajectory)}) for run in runs
    ]
    layout, grid = first.layout, first.layout.geometry
    if not isinstance(grid, Grid):
        return list(runs)
    predicted = [name not in layout.given for name in layout.names]
    pairs = _pairs(runs)[..., predicted]
    periodic, kept = _find_periodic(grid, pairs, first.wraps, options, path)
    mask = ~np.isnan(pairs).all((0, 1, -1))[kept]
    require(mask.any(), f"{path} holds only missing values.")
    axes = {name: axis[part] for (name, axis), part in zip(grid.axes.items(), kept, strict=True)}
    settings: Any = grid.to_dict() | {"axes": axes, "periodic": periodic, "mask": mask}
    layout = replace(layout, geometry=type(grid)(**settings))
    if grid.original:
        layout.geometry.original = grid.original.wrapped(grid.shape, layout.geometry.shape)
    if layout.shape == first.layout.shape:
        return [replace(run, layout=layout) for run in runs]
    return [changed(run, partial(_cut, kept), layout) for run in runs]


def _cut(kept: tuple[slice, ...], values: np.ndarray) -> np.ndarray:
    return values[:, *kept]


def _pairs(runs: Sequence[Trajectory]) -> np.ndarray:
    """Successive snapshots from all over the data, (pair, 2, *space, channel)."""
    count = np.clip(_SAMPLED_VALUES // runs[0].layout.dof, _FEWEST_PAIRS, _MOST_PAIRS)
    starts = np.cumsum([0, *(max(1, len(run) - 1) for run in runs)])
    picks = np.unique(np.linspace(0, starts[-1] - 1, count).astype(int))
    owners, pairs = np.searchsorted(starts, picks, side="right") - 1, []
    for owner in np.unique(owners):
        run, rows = runs[owner], picks[owners == owner] - starts[owner]
        # One read of a small trajectory is quicker than many of its parts.
        states = run.states[:] if len(run) * run.layout.dof < _SAMPLED_VALUES // 8 else run.states
        pairs += [states[row : row + 2][[0, -1]] for row in rows]
    return np.stack(pairs)


def _find_periodic(
    grid: Grid, pairs: np.ndarray, marked: Mapping[str, bool], options: Options, path: Path
) -> tuple[list[str], tuple[slice, ...]]:
    """The axes that wrap, and the part of each axis to keep."""
    model = options.expected.geometry if options.expected else None
    trained = model.axes if isinstance(model, Grid) else {}
    stated = model.periodic if isinstance(model, Grid) else options.periodic
    require(
        trained or set(stated or ()) <= set(grid.axes),
        f"`periodic` is {stated}, but the axes of {path} are {list(grid.axes)}.",
    )
    periodic, kept, unseen = [], [], []
    for index, (name, axis) in enumerate(grid.axes.items()):
        values = np.moveaxis(pairs, index + 2, 0)
        repeated = name not in marked and repeats_end(values)
        if name in trained and len(axis) - len(trained[name]) in (0, 1):
            alike = np.allclose(values[0], values[-1], rtol=1e-5, equal_nan=True)
            repeated = alike and len(axis) > len(trained[name])
        if stated is not None:
            closed = name in stated
        elif name in marked:
            closed = marked[name]
            if closed:
                note(f"The axis {name!r} is periodic, by the file's own description.")
        else:
            even = Grid({name: axis}).is_even
            closed = even and not mirrored(values) and wraps(values[:-1] if repeated else values)
            if closed:
                note(f"The axis {name!r} is taken as periodic: the data is seen to cross its ends.")
            else:
                unseen.append(repr(name))
        if closed and repeated:
            note(f"The last point of {name!r} repeats the first, and is left out.")
        periodic += [name] if closed else []
        kept.append(slice(-1 if closed and repeated else None))
    if unseen:
        note(
            f"Taken as bounded, since nothing is seen to cross from end to end: {some(unseen)}. "
            "The option `periodic` names the axes that wrap."
        )
    return periodic, tuple(kept)
