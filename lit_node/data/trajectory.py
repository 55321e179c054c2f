"""Trajectories, the cases that are scored, and the splits that hold them."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_node.data.layout import Layout
from lit_node.numerics.integrate import VectorField

# Values read from disk at once: a few megabytes, so that reading never needs much memory.
_BLOCK_VALUES = 2**19
_LABELLED_INPUTS = 4


class LazyStates:
    """(time, *space, channel) on disk, read as it is sliced."""

    def __init__(
        self, read: Callable[[slice], np.ndarray], rows: range, state_shape: tuple[int, ...]
    ) -> None:
        self._read, self._rows = read, rows
        self.shape = (len(rows), *state_shape)
        self.ndim = len(self.shape)

    def __len__(self) -> int:
        return len(self._rows)

    def view(self, rows: slice) -> LazyStates:
        return LazyStates(self._read, self._rows[rows], self.shape[1:])

    def __getitem__(self, key: Any) -> np.ndarray:
        first, *rest = key if isinstance(key, tuple) else (key,)
        if first is Ellipsis:
            return self[:][key]
        if isinstance(first, int | np.integer):
            row = self._rows[int(first)]
            return self._read(slice(row, row + 1))[0, *rest]
        if not isinstance(first, slice):
            return np.stack([self[row] for row in np.arange(len(self))[first]])[:, *rest]
        rows = self._rows[first]
        direction = 1 if rows.step > 0 else -1
        rows = rows[::direction] or range(0)
        return self._read(slice(rows.start, rows.stop, rows.step))[::direction][:, *rest]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype=dtype)


@dataclass(frozen=True)
class Trajectory:
    """States at increasing float64 times. NaN marks a value that was not observed.

    `true_rhs` is the solver's right-hand side, where the data has one. Only diagnostics call it.
    `time_source` is the column or key that a reader took the times from.
    `notes` say what the reader of the whole data set left out, reordered or assumed.
    """

    name: str
    times: np.ndarray
    states: np.ndarray | LazyStates
    layout: Layout
    inputs: np.ndarray | None = None
    true_rhs: VectorField | None = None
    time_source: str | None = None
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.times)

    @property
    def names(self) -> list[str]:
        return list(self.layout.names)

    def between(self, start: int, stop: int | None = None, step: int = 1) -> Trajectory:
        rows, states = slice(start, stop, step), self.states
        return replace(
            self,
            times=self.times[rows],
            states=states.view(rows) if isinstance(states, LazyStates) else states[rows],
            inputs=None if self.inputs is None else self.inputs[rows],
        )

    def followed_by(self, later: Trajectory) -> Trajectory:
        inputs = None if self.inputs is None else np.r_[self.inputs, later.inputs]
        states = np.concatenate([self.states[:], later.states[:]])
        return replace(later, times=np.r_[self.times, later.times], states=states, inputs=inputs)

    def input_tensor(self, rows: slice = slice(None)) -> Tensor | None:
        return None if self.inputs is None else torch.tensor(self.inputs[rows])

    def inputs_at(self, times: np.ndarray) -> np.ndarray | None:
        """Each input keeps its value until the next snapshot, and its last one for ever."""
        rows = np.searchsorted(self.times, times, side="right").clip(min=1) - 1
        return None if self.inputs is None else self.inputs[rows]

    def blocks(self) -> Iterator[slice]:
        """Runs of snapshots that are small enough to read at once."""
        size = max(1, _BLOCK_VALUES // self.layout.dof)
        return (slice(start, min(start + size, len(self))) for start in range(0, len(self), size))

    def snapshots(self) -> Iterator[Tensor]:
        for rows in self.blocks():
            yield from torch.from_numpy(self.states[rows])

    def rates(self) -> Iterator[Tensor]:
        """d state / dt at each snapshot: the solver's, or else second-order time differences."""
        for rows in self.blocks():
            if self.true_rhs is not None:
                inputs = self.input_tensor(rows)
                states = torch.from_numpy(self.states[rows])
                yield from self.true_rhs(states, torch.tensor(self.times[rows]), inputs)
            else:
                wider = slice(max(rows.start - 2, 0), rows.stop + 2)
                times, values = self.times[wider], self.states[wider].astype(np.float64)
                rates = np.gradient(values, times, axis=0, edge_order=2 if len(times) > 2 else 1)
                yield from torch.from_numpy(
                    rates[rows.start - wider.start : rows.stop - wider.start]
                )


@dataclass(frozen=True)
class Case:
    """A rollout starts at the trajectory's first state and is scored from `scored_from` on.

    `training_end` is the last time of this trajectory that training saw, if it saw any.
    `note` tells the user how a start with missing values was dealt with.
    `past` holds the snapshots before the case's first, which may help to set its start.
    """

    trajectory: Trajectory
    split: str
    scored_from: int = 1
    training_end: float | None = None
    note: str | None = None
    past: Trajectory | None = None

    @property
    def name(self) -> str:
        return self.trajectory.name

    @property
    def constants(self) -> dict[str, float]:
        """The known inputs that keep one value throughout, such as a Reynolds number."""
        inputs, names = self.trajectory.inputs, self.trajectory.layout.input_names
        if inputs is None:
            return {}
        columns = zip(names, inputs.T, strict=True)
        return {name: float(values[0]) for name, values in columns if not np.ptp(values)}

    @property
    def label(self) -> str:
        return case_label(self.name, self.constants)


def case_label(name: str, constants: Mapping[str, float]) -> str:
    """Such as "run_6 [Re = 400]"."""
    shown = [f"{key} = {value:.4g}" for key, value in constants.items()]
    shown[_LABELLED_INPUTS:] = ["..."] * (len(shown) > _LABELLED_INPUTS)
    return f"{name} [{', '.join(shown)}]" if shown else name


@dataclass(frozen=True)
class Splits:
    train: list[Trajectory]
    val: list[Case]
    test: list[Case]

    @property
    def layout(self) -> Layout:
        return self.train[0].layout

    def fingerprint(self) -> str:
        """Of all that a fit sees. It starts with the shorter one that release 0.2.0 stored."""
        return self._fingerprint

    @cached_property
    def _fingerprint(self) -> str:
        seen = [*self.train, *(case.trajectory for case in self.val)]
        return sampled_fingerprint(self.train) + fingerprint(seen)


def sample_states(trajectories: Sequence[Trajectory], count: int) -> Tensor:
    """About `count` snapshots, spread evenly over the trajectories. NaN pads a smaller mesh."""
    stride = max(1, -(-sum(map(len, trajectories)) // count))
    parts = [each.states[::stride] for each in trajectories]
    if trajectories[0].layout.own_mesh:
        size = max(part.shape[1] for part in parts)
        parts = [with_points(size, part) for part in parts]
    return torch.from_numpy(np.concatenate(parts))


def with_points(size: int, states: np.ndarray) -> np.ndarray:
    """States (time, point, channel), with NaN at as many more points as make up `size`."""
    return np.pad(states, ((0, 0), (0, size - states.shape[1]), (0, 0)), constant_values=np.nan)


def fingerprint(trajectories: Sequence[Trajectory]) -> str:
    """A digest of every time, state and input."""
    digest = hashlib.sha256()
    for trajectory in trajectories:
        digest.update(trajectory.times.astype("<f8").tobytes())
        if trajectory.inputs is not None:
            digest.update(trajectory.inputs.astype("<f8").tobytes())
        for rows in trajectory.blocks():
            digest.update(trajectory.states[rows].tobytes())
    return digest.hexdigest()[:16]


def sampled_fingerprint(trajectories: Sequence[Trajectory]) -> str:
    """Release 0.2.0's fingerprint, of each trajectory's times and five of its states."""
    digest = hashlib.sha256()
    for trajectory in trajectories:
        digest.update(trajectory.times.astype("<f8").tobytes())
        for row in np.linspace(0, len(trajectory) - 1, 5).astype(int):
            digest.update(trajectory.states[row].astype("<f4").tobytes())
    return digest.hexdigest()[:16]


def held_out(trajectory: Trajectory, split: str, rows: range, seen: int, from_start: bool) -> Case:
    """The case for a later part of a trajectory whose first `seen` snapshots train."""
    if from_start:
        return Case(trajectory.between(0, rows.stop), split, rows.start, trajectory.times[seen - 1])
    return Case(
        trajectory.between(rows.start, rows.stop), split, past=trajectory.between(0, rows.start)
    )
