"""What every mesh format is read into: runs of frames, each with its cells and its values."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from lit_node.data.cells import Cells, Lattice, Location
from lit_node.readers.notes import note, some
from lit_node.support.errors import require

Key = tuple[str, Location]
# Writers keep coordinates in float32 or as six digits, so one place varies by this share.
_ROUNDING = 2e-6


@dataclass(frozen=True)
class Frame:
    """One snapshot.

    Attributes:
        source: What to call it in a message.
        values: By name and location, (node or cell, component).
        numbers: Single numbers that the file holds beside its fields.
    """

    source: str
    shape: Cells | Lattice
    values: dict[Key, np.ndarray]
    numbers: dict[str, float] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for (name, location), values in self.values.items():
            require(
                len(values) == self.shape.count(location),
                f"{name!r} in {self.source} has {len(values)} values for "
                f"{self.shape.count(location)} {location}s. Write the file again.",
            )
        if isinstance(self.shape, Cells):
            self.shape.require_whole(self.source)

    def on(self, shape: Cells | Lattice) -> Frame | None:
        """With its values in the order of another mesh, or None if that is not the same mesh."""
        if shape is self.shape:
            return self
        if isinstance(shape, Lattice) or isinstance(self.shape, Lattice):
            mine, theirs = self.shape.arrays(), shape.arrays()
            same = mine.keys() == theirs.keys() and all(_close(mine[k], theirs[k]) for k in mine)
            return self if same else None
        nodes_in_order = _close(self.shape.points, shape.points)
        if nodes_in_order and np.array_equal(self.shape.nodes, shape.nodes):
            return self
        orders: dict[Location, np.ndarray | slice | None] = {
            "node": slice(None) if nodes_in_order else _matched(self.shape.points, shape.points)
        }
        if any(location == "cell" for _, location in self.values):
            orders["cell"] = _matched(self.shape.middles, shape.middles)
        if any(order is None for order in orders.values()):
            return None
        note("Some snapshots number the mesh differently. Their values are matched by position.")
        values = {key: each[orders[key[1]]] for key, each in self.values.items()}
        return replace(self, shape=shape, values=values)


@dataclass(frozen=True)
class Run:
    """A time series that is read a frame at a time.

    Attributes:
        times: None if the files have none.
        numbers: Single numbers that hold for the whole run.
        sporadic: The variables that are known, without reading them, to be absent at some times.
    """

    path: Path
    frames: Sequence[Callable[[], Frame]]
    times: Sequence[float] | None
    time_source: str | None = None
    numbers: dict[str, float] = field(default_factory=dict)
    sporadic: Collection[str] = ()

    def in_order(self) -> Run:
        """Sorted by time. A solver that was restarted writes some times twice: the later counts."""
        require(self.frames, f"{self.path} holds no snapshots. Save the solver's results too.")
        if self.times is None:
            note("The files hold no times, so the snapshots count from 0.")
            return replace(self, times=range(len(self.frames)), time_source="the index")
        require(np.isfinite(self.times).all(), f"{self.path} has missing times. Correct them.")
        last = {time: row for row, time in enumerate(self.times)}
        if repeated := [f"{t:g}" for row, t in enumerate(self.times) if last[t] != row]:
            note(f"The times {some(repeated)} occur more than once. The last of each is read.")
        return replace(
            self, frames=[self.frames[last[t]] for t in sorted(last)], times=sorted(last)
        )


def joined(source: str, pieces: Sequence[Frame]) -> Frame:
    """One frame from the blocks, the ranks or the functions that a snapshot was written in."""
    require(pieces, f"{source} holds no cells. Save the mesh with its values.")
    numbers = {name: value for piece in pieces for name, value in piece.numbers.items()}
    units = {name: unit for piece in pieces for name, unit in piece.units.items()}
    highest = max(piece.shape.dimension for piece in pieces)
    if lower := [piece.source for piece in pieces if piece.shape.dimension < highest]:
        note(f"Left out the blocks {some(lower)}: they are boundaries, of a lower dimension.")
    merged: list[Frame] = []
    for piece in (each for each in pieces if each.shape.dimension == highest):
        # Some solvers write each function to a file of its own, with the whole mesh in each.
        if merged and _identical(merged[-1].shape, piece.shape):
            merged[-1] = replace(piece, values=merged[-1].values | piece.values)
        else:
            merged.append(piece)
    if len(merged) == 1:
        return Frame(source, merged[0].shape, merged[0].values, numbers, units)
    values = {}
    for key, example in {k: v for piece in merged for k, v in piece.values.items()}.items():
        if example.dtype.kind != "f" and not all(key in piece.values for piece in merged):
            note(f"Left out {key[0]!r}: it holds whole numbers, on some blocks only.")
            continue
        parts = [
            piece.values[key]
            if key in piece.values
            else np.full((piece.shape.count(key[1]), example.shape[1]), np.nan, example.dtype)
            for piece in merged
        ]
        values[key] = np.concatenate(parts)
    shapes = [piece.shape for piece in merged]
    cells = [s if isinstance(s, Cells) else Cells.from_vtk(s.to_vtk()) for s in shapes]
    return Frame(source, Cells.joined(cells), values, numbers, units)


def sporadic_among(listings: Sequence[set[str]]) -> set[str]:
    return set().union(*listings) - set.intersection(*listings or [set()])


def as_time(value: float | np.floating) -> float:
    """A float32 time as the decimal that was meant, so that even steps stay even."""
    return float(str(value))


def _identical(first: Cells | Lattice, second: Cells | Lattice) -> bool:
    pairs = zip(first.arrays().values(), second.arrays().values(), strict=False)
    return all(np.array_equal(*pair) for pair in pairs)


def _close(first: np.ndarray, second: np.ndarray) -> bool:
    return first.shape == second.shape and np.abs(first - second).max() <= _tolerance(second)


def _tolerance(points: np.ndarray) -> float:
    """Map coordinates are large numbers for a small domain, so the domain's size caps it."""
    return _ROUNDING * min(np.abs(points).max(), 50 * np.ptp(points, axis=0).max())


def _matched(points: np.ndarray, wanted: np.ndarray) -> np.ndarray | None:
    """For each wanted place, which of the points lies there. None unless the two sets agree."""
    distances, order = KDTree(points).query(wanted)
    unmatched = np.delete(points, order, 0)
    furthest = max(distances.max(), KDTree(wanted).query(unmatched)[0].max(initial=0))
    return order if furthest <= 2 * _tolerance(wanted) else None
