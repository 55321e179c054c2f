"""Paths that are a cubic on each interval, held by their values at the Radau points."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from lit_node.numerics.inputs import evaluate, input_pieces

POINTS = np.array([0, (4 - 6**0.5) / 10, (4 + 6**0.5) / 10, 1])
STAGES = 3
QUADRATURE = np.array([16 - 6**0.5, 16 + 6**0.5, 4]) / 36
_POWERS = np.arange(STAGES + 1)
# From an interval's four values to the cubic's coefficients, and to its slopes at the last three.
_COEFFICIENTS = np.linalg.inv(POINTS[:, None] ** _POWERS)
SLOPES = (_POWERS * POINTS[1:, None] ** (_POWERS - 1)) @ _COEFFICIENTS
# A gap is bridged by at most this many intervals. After a longer one, the path starts afresh.
_BRIDGE = 16
# In deviations. The error estimate is of order three and the method of order five, so an interval
# whose estimate is below this is far more accurate still.
_FOLLOWED = 3e-3
# A short table may have this many more intervals than twice its snapshots.
_SPARE_INTERVALS = 1000

# (states, inputs) -> the rates, and their Jacobians (point, rate, state)
Field = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Series:
    """Readings (time, channel), NaN where there is none, and known inputs (time, input).

    `bounds` is 1 where the true value may be anything above the reading, and -1 where below.
    """

    times: np.ndarray
    values: np.ndarray
    inputs: np.ndarray
    bounds: np.ndarray

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: slice) -> "Series":
        return Series(self.times[rows], self.values[rows], self.inputs[rows], self.bounds[rows])


@dataclass(frozen=True)
class Nodes:
    """The Radau points of some series, end to end. An interval of length 0 parts two stretches.

    Per interval: its length, its share of the drift's variance, and the inputs at its four nodes.
    Per snapshot: its node, in `rows`, its readings and their `Series.bounds`.
    """

    lengths: np.ndarray
    shares: np.ndarray
    input_values: np.ndarray
    rows: np.ndarray
    values: np.ndarray
    bounds: np.ndarray

    @staticmethod
    def of(series: Sequence[Series], smooth: Sequence[bool]) -> tuple["Nodes", np.ndarray]:
        """The nodes, and a first path: straight lines between the readings."""
        lengths, inputs, parts, paths = [], [], [], []
        for each in series:
            steps = np.diff(each.times)
            needed = _parts(steps)
            lengths += [np.where(needed > _BRIDGE, 0, steps), np.zeros(1)]
            parts += [np.where(needed > _BRIDGE, 1, needed), np.ones(1, int)]
            pieces = input_pieces(each.times, each.inputs, smooth)
            inputs += [evaluate(pieces[:, None], POINTS[:, None])]
            inputs += [np.zeros((1, STAGES + 1, each.inputs.shape[1]))]
            places = (np.arange(len(each))[:, None] + POINTS[:-1]).ravel()
            paths.append(np.stack([_filled(places, column) for column in each.values.T], 1))
        values = np.concatenate([each.values for each in series])
        bounds = np.concatenate([each.bounds for each in series])
        counts, rows = np.concatenate(parts)[:-1], STAGES * np.arange(len(values))
        # A gap drifts as much as the intervals that would fill it.
        nodes = Nodes(
            np.concatenate(lengths)[:-1], counts, np.concatenate(inputs)[:-1], rows, values, bounds
        )
        return nodes.cut(counts, np.concatenate(paths)[: nodes.size])

    def cut(self, parts: np.ndarray, path: np.ndarray) -> tuple["Nodes", np.ndarray]:
        """Each interval cut into equal parts, and the same path on the new nodes."""
        ends, owner = np.r_[0, parts.cumsum()], np.repeat(np.arange(len(parts)), parts)
        places = (np.arange(ends[-1]) - ends[owner])[:, None] + POINTS
        blend = (places / parts[owner, None])[..., None] ** _POWERS @ _COEFFICIENTS
        nodes = Nodes(
            (self.lengths / parts)[owner],
            (self.shares / parts)[owner],
            blend @ self.input_values[owner],
            STAGES * ends[self.rows // STAGES],
            self.values,
            self.bounds,
        )
        later = (blend @ by_interval(path)[owner])[:, 1:].reshape(-1, path.shape[1])
        return nodes, np.concatenate([path[:1], later])

    @property
    def size(self) -> int:
        return STAGES * len(self.lengths) + 1

    @cached_property
    def inputs(self) -> np.ndarray:
        """At every node but the first."""
        return self.input_values[:, 1:].reshape(self.size - 1, self.input_values.shape[-1])

    @cached_property
    def live(self) -> np.ndarray:
        """Which of those nodes the equation holds at."""
        return np.repeat(self.lengths > 0, STAGES)

    @cached_property
    def starts(self) -> np.ndarray:
        return STAGES * np.r_[0, np.flatnonzero(self.lengths == 0) + 1]

    @cached_property
    def idle(self) -> np.ndarray:
        return (self.starts[1:, None] - np.arange(1, STAGES)).ravel()

    def misses(self, path: np.ndarray) -> np.ndarray:
        """Of each reading; NaN where there is none."""
        return beyond(path[self.rows, : self.values.shape[1]] - self.values, self.bounds)

    def changes(self, path: np.ndarray) -> np.ndarray:
        """h dx/dt, as (interval, stage, channel)."""
        return SLOPES @ by_interval(path)

    def refined(
        self, field: Field, path: np.ndarray, allowed: np.ndarray
    ) -> tuple["Nodes", np.ndarray] | None:
        """`cut` where a measured channel's error passes `allowed`; None if there is no need."""
        errors = (self.errors(field, path)[:, : len(allowed)] / allowed.clip(min=_FOLLOWED)).max(1)
        parts = np.where(errors > 1, np.where(errors > 16, 4, 2), 1)
        if parts.max() == 1 or parts.sum() > 2 * len(self.rows) + _SPARE_INTERVALS:
            return None
        return self.cut(parts, path)

    def errors(self, field: Field, path: np.ndarray) -> np.ndarray:
        """Per interval and channel, how far the cubic is from following the equation.

        This is the defect at the interval's start, less what the defects at the Radau points
        would make it. A stiff channel damps it, as in Hairer and Wanner's RADAU5.
        """
        values, width = by_interval(path), path.shape[1]
        inputs = self.input_values.reshape(values.shape[0] * (STAGES + 1), -1)
        rates, jacobians = field(values.reshape(-1, width), inputs)
        bend = _COEFFICIENTS[-1] / -_COEFFICIENTS[-1, 0] @ rates.reshape(values.shape)
        stiffness = np.abs(jacobians.diagonal(0, 1, 2)).reshape(values.shape).min(1)
        return np.abs(self.lengths[:, None] * bend) / (1 + self.lengths[:, None] * stiffness)


def beyond(misses: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """A path on the far side of a saturated reading does not miss it."""
    return np.where(misses * bounds > 0, 0, misses)


def usual_steps(steps: np.ndarray) -> np.ndarray:
    """The median of the nine intervals around each."""
    if not len(steps):
        return steps
    return np.median(sliding_window_view(np.pad(steps, 4, "reflect"), 9), 1)


def _parts(steps: np.ndarray) -> np.ndarray:
    """Into how many intervals to cut each, so that none is over twice as long as those near it."""
    needed = np.minimum(steps / (2 * usual_steps(steps)), _BRIDGE + 1)
    return np.ceil(needed - 1e-6).astype(int).clip(min=1)


def _filled(places: np.ndarray, values: np.ndarray) -> np.ndarray:
    seen = np.flatnonzero(~np.isnan(values))
    return np.interp(places, seen, values[seen]) if len(seen) else np.zeros(len(places))


def by_interval(values: np.ndarray) -> np.ndarray:
    """A view of (node, ...) as (interval, its four nodes, ...)."""
    step, *rest = values.strides
    shape = (len(values) // STAGES, STAGES + 1, *values.shape[1:])
    return as_strided(values, shape, (STAGES * step, step, *rest), writeable=False)
