"""The training and validation data as POD coefficients, at a cost that their size cannot raise."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch

from lit_node.data.statistics import Statistics
from lit_node.data.trajectory import Case, Trajectory
from lit_node.numerics.pod import pod

T = TypeVar("T")
# What is read, as (values, most snapshots, fewest snapshots). Each limit costs about a second.
_FOR_BASIS, _FOR_TRAINING, _FOR_TUNING = (2**24, 768, 4), (2**26, 16384, 8), (2**24, 800, 3)
_MODES, _GIVEN_MODES = 128, 8
# A channel that varies by less than this share of its own size is constant.
_ROUND_OFF = 1e-12
# Of a long trajectory, stretches of this many snapshots are read: enough for a spline through them.
_STRETCH = 8
# Tuning rolls out every candidate, so it takes a few cases and a limited number of intervals.
_CASES, _TUNED_INTERVALS, _STARTS = 8, 400, 32


@dataclass(frozen=True)
class Series:
    """Some snapshots of a training trajectory.

    `linked` tells which neighbours are one interval apart, and `complete` which had no gaps.
    """

    times: np.ndarray
    coefficients: np.ndarray
    inputs: np.ndarray
    linked: np.ndarray
    complete: np.ndarray


@dataclass(frozen=True)
class Trial:
    """The start of a validation case. `rows` are the first snapshot and those that are scored.

    Of what the modes cannot hold at those rows, `rest` is the squared norm, and `overlap` is the
    inner product with the same at the start.
    """

    times: np.ndarray
    inputs: np.ndarray
    rows: np.ndarray
    coefficients: np.ndarray
    rest: np.ndarray
    overlap: np.ndarray


class Projection:
    """POD of the fluctuation about the training mean.

    The inner product weighs points by their cells' sizes, and channels by their own fluctuation,
    as the error that `fit` reports does. `basis` (mode, dof) is in the data's units. Fields that
    the data gives are not predicted: their own leading POD coefficients, which the rows of
    `forcing` measure, count as further inputs.
    """

    def __init__(
        self, train: Sequence[Trajectory], val: Sequence[Case], statistics: Statistics
    ) -> None:
        self.layout = layout = train[0].layout
        self.centre = statistics.mean_field.cpu().double().numpy().ravel()
        self.interval = float(statistics.interval)
        self._inside = layout.geometry.usable(layout.channels).numpy()
        evolving = statistics.evolving.reshape(-1, layout.channels).any(0).cpu().numpy()
        self._find_bases(self._sample(train), evolving)

        allowed = self._allowed(_FOR_TRAINING)
        whole = allowed * len(train) // sum(map(len, train))
        chosen = evenly(train, max(whole, min(_CASES, allowed // _STRETCH)))
        share = min(1, allowed / sum(map(len, chosen)))
        self.series = [self._series(each, round(share * len(each))) for each in chosen]

        cases = evenly(val, min(_CASES, max(1, self._allowed(_FOR_TUNING) // _STRETCH)))
        self.trials = [self._trial(c, self._allowed(_FOR_TUNING) // len(cases)) for c in cases]

    @property
    def modes(self) -> int:
        return len(self.basis)

    def _allowed(self, limits: tuple[int, int, int]) -> int:
        values, most, fewest = limits
        return max(fewest, min(most, values // self.layout.dof))

    def _sample(self, train: Sequence[Trajectory]) -> np.ndarray:
        ends = np.cumsum([len(each) for each in train])
        count = min(ends[-1], self._allowed(_FOR_BASIS))
        # At random, since an even stride could meet a cycle at one phase every time.
        picks = np.sort(np.random.default_rng(0).choice(ends[-1], count, replace=False))
        parts = zip(train, ends, np.split(picks, np.searchsorted(picks, ends[:-1])), strict=True)
        return np.concatenate(
            [self._read(each, rows - end + len(each))[0] for each, end, rows in parts if len(rows)]
        )

    def _find_bases(self, sample: np.ndarray, evolving: np.ndarray) -> None:
        geometry, channels = self.layout.geometry, self.layout.channels
        cells = (geometry.weights * geometry.mask).numpy() / geometry.volume
        variances = cells @ np.square(sample).mean(0).reshape(-1, channels)
        varies = variances > _ROUND_OFF**2 * cells @ self.centre.reshape(-1, channels) ** 2
        given = np.isin(self.layout.names, list(self.layout.given))

        def modes_of(chosen: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            weights = np.outer(cells, 1 / np.where(chosen & varies, variances, np.inf)).ravel()
            roots = np.sqrt(weights)
            if not roots.any():
                return weights, np.zeros((0, len(roots))), np.zeros(0)
            found = pod(torch.from_numpy(sample * roots))
            basis = found.basis[:, :most].T.numpy() / np.where(roots > 0, roots, np.inf)
            return weights, np.ascontiguousarray(basis), found.singular_values.numpy() ** 2

        self.weights, self.basis, energies = modes_of(evolving & ~given, _MODES)
        self._analysis = (self.basis * self.weights).T
        # The participation ratio: about how many independent numbers a snapshot holds.
        self.dimension = float(energies.sum() ** 2 / max((energies**2).sum(), 1e-300))
        weights, basis, _ = modes_of(given, _GIVEN_MODES)
        self.forcing = basis * weights
        self.inputs = len(self.layout.input_names) + len(self.forcing)

    def _read(self, trajectory: Trajectory, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The fluctuations at these rows with their gaps filled, and which rows had none."""
        stretches = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)
        states = np.concatenate([trajectory.states[each[0] : each[-1] + 1] for each in stretches])
        values = states.reshape(len(rows), -1) - self.centre
        values[:, ~self._inside] = 0
        missing = np.isnan(values)
        if len(columns := np.flatnonzero(missing.any(0))):
            values[:, columns] = bridged(trajectory.times[rows], values[:, columns])
        return values, ~missing.any(1)

    def _read_in_parts(
        self, trajectory: Trajectory, rows: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        parts = np.array_split(rows, 1 + len(rows) // self._allowed(_FOR_TUNING))
        return (self._read(trajectory, part) for part in parts)

    def _series(self, trajectory: Trajectory, count: int) -> Series:
        rows = np.arange(len(trajectory))
        if count < len(trajectory):
            stretches = np.split(rows, rows[_STRETCH::_STRETCH])
            rows = np.concatenate(evenly(stretches, max(1, count // _STRETCH)))
        read = self._read_in_parts(trajectory, rows)
        coefficients, complete = zip(*((self.project(v), c) for v, c in read), strict=True)
        return Series(
            trajectory.times[rows],
            np.concatenate(coefficients),
            self.inputs_of(trajectory, rows),
            np.diff(rows) == 1,
            np.concatenate(complete),
        )

    def _trial(self, case: Case, count: int) -> Trial:
        stop = min(len(case.trajectory), case.scored_from + min(_TUNED_INTERVALS, 8 * count))
        start = max(0, case.scored_from - _TUNED_INTERVALS)
        trajectory = case.trajectory.between(start, stop)
        rows = np.r_[0, evenly(range(case.scored_from - start, stop - start), count)]
        values = self._read(trajectory, rows)[0]
        # A forecast cannot fill its start from later snapshots.
        values[0] = self.start_of(trajectory)
        coefficients = self.project(values)
        values -= coefficients @ self.basis
        rest = np.einsum("sd,sd,d->s", values, values, self.weights)
        overlap = values @ (values[0] * self.weights)
        return Trial(
            trajectory.times, self.inputs_of(trajectory), rows, coefficients, rest, overlap
        )

    def training_trials(self) -> list[Trial]:
        """Stretches of the training data, as long as the validation trials, from many starts."""
        length, trials = max(len(trial.times) for trial in self.trials), []
        chosen = evenly(self.series, _STARTS)
        for each in chosen:
            for start in evenly(
                range(max(1, len(each.times) - length + 1)), _STARTS // len(chosen)
            ):
                own = slice(start, start + length)
                rows = np.arange(len(each.times[own]))
                parts = each.times[own], each.inputs[own], rows, each.coefficients[own]
                trials += [Trial(*parts, 0 * rows, 0 * rows)] * (len(rows) > 1)
        return trials

    def start_of(self, trajectory: Trajectory) -> np.ndarray:
        return self._read(trajectory, np.zeros(1, int))[0][0]

    def project(self, fluctuations: np.ndarray) -> np.ndarray:
        return fluctuations @ self._analysis

    def inputs_of(self, trajectory: Trajectory, rows: np.ndarray | None = None) -> np.ndarray:
        """The known inputs, and then the coefficients of the given fields."""
        rows = np.arange(len(trajectory)) if rows is None else rows
        columns = [
            np.zeros((len(rows), 0)) if trajectory.inputs is None else trajectory.inputs[rows]
        ]
        if len(self.forcing):
            read = self._read_in_parts(trajectory, rows)
            columns.append(np.concatenate([values @ self.forcing.T for values, _ in read]))
        return np.concatenate(columns, 1, dtype=np.float64)


def evenly(items: Sequence[T], count: int) -> list[T]:
    """At most `count` of the items, evenly spread."""
    return [
        items[i] for i in np.linspace(0, len(items) - 1, min(count, len(items))).round().astype(int)
    ]


def bridged(times: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each column's gaps, linear between its observations, level beyond them, or else zero."""
    known, rows = ~np.isnan(values), np.arange(len(times))[:, None]
    before = np.maximum.accumulate(np.where(known, rows, -1), 0)
    after = np.minimum.accumulate(np.where(known, rows, len(times))[::-1], 0)[::-1]
    before, after = (
        np.where(before < 0, after, before),
        np.where(after == len(times), before, after),
    )
    before, after = before.clip(0, len(times) - 1), after.clip(0, len(times) - 1)
    span = times[after] - times[before]
    share = (times[:, None] - times[before]) / np.where(span > 0, span, np.inf)
    first, second = (np.take_along_axis(values, each, 0) for each in (before, after))
    return np.nan_to_num(first + share * (second - first))
