"""What kind of quantity each variable of a table is, found from its values."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from lit_node.data.trajectory import Trajectory
from lit_node.support.errors import require

# A variable spans decades if a tenth of its values lie this far below its largest.
_DECADES = 1e3
# In ranges of the other values. A series may well begin or end with a leap.
_SPIKE, _SPIKE_AT_END = 3, 100
# A sensor saturates only if it gives this many different values, and repeats one this often.
_CONTINUOUS, _PLATEAU = 20, 4
_TURNS = (2 * math.pi, 360.0)
# In deviations of its parts: a total that is this steady is so to a solver's round-off.
_EXACT = 1e-6
# If it varies as white noise does, a total may vary this much, and a plain sum this much.
_ROUNDED, _NOISY = 1e-2, 0.3


@dataclass(frozen=True)
class Kinds:
    """The positive variables that span decades; the angles, each with its full turn; the
    conserved totals, each as the weights of its variables; and the lowest and highest readings of
    the sensors that saturate."""

    positive: list[str]
    angles: dict[str, float]
    totals: list[dict[str, float]]
    limits: dict[str, list[float]] = field(default_factory=dict)

    @staticmethod
    def of(
        trajectories: Sequence[Trajectory],
        positive: Sequence[str] | None = None,
        angles: Mapping[str, float] | None = None,
        totals: Sequence[Mapping[str, float]] | None = None,
        limits: Mapping[str, Sequence[float]] | None = None,
    ) -> "Kinds":
        """Whatever is not given is found from the data."""
        names, series = trajectories[0].names, without_spikes(trajectories)
        given = [*(positive or ()), *(angles or ()), *(name for t in totals or () for name in t)]
        for name in [*given, *(limits or ())]:
            require(name in names, f"There is no variable {name!r}. Choose from {names}.")
        columns = dict(zip(names, np.concatenate(series).T, strict=True))
        if angles is None:
            turns = {name: _turn([each[:, at] for each in series]) for at, name in enumerate(names)}
            angles = {n: turn for n, turn in turns.items() if turn and n not in (positive or ())}
        if positive is None:
            positive = [n for n in names if n not in angles and _spans_decades(columns[n])]
        for name in positive:
            require(
                name not in angles and np.nanmin(columns[name]) >= 0 < np.nanmax(columns[name]),
                f"{name} is an angle or is not positive. Take it out of the positive variables.",
            )
        require(
            all(0 < turn < math.inf for turn in angles.values()),
            "Give each angle its full turn, such as {heading: 360}.",
        )
        if totals is None:
            plain = [at for at, name in enumerate(names) if name not in angles]
            totals = [
                {names[at]: float(weight) for at, weight in zip(plain, row, strict=True) if weight}
                for row in _totals([each[:, plain] for each in series])
            ]
        special = {*positive, *angles, *(name for total in totals for name in total)}
        if limits is None:
            found = {n: _limits([each[:, at] for each in series]) for at, n in enumerate(names)}
            limits = {n: v for n, v in found.items() if n not in special and np.isfinite(v).any()}
        require(
            all(len(v) == 2 and v[0] < v[1] and n not in special for n, v in limits.items()),
            "Give limits as {name: [lowest, highest]}, with .inf for none, and only to variables "
            "that are not positive, an angle or part of a total.",
        )
        bounds = {name: list(ends) for name, ends in limits.items()}
        return Kinds(list(positive), dict(angles), [dict(total) for total in totals], bounds)

    def describe(self) -> Iterator[str]:
        if self.positive:
            yield f"Positive, over several decades: {', '.join(self.positive)}"
        for name, turn in self.angles.items():
            yield f"An angle, with a full turn of {turn:.6g}: {name}"
        for name, ends in self.limits.items():
            yield f"Saturates at {' and '.join(f'{v:g}' for v in ends if math.isfinite(v))}: {name}"
        for total in self.totals:
            terms = (f"{weight:.4g} {name}".removeprefix("1 ") for name, weight in total.items())
            yield f"Conserved: {' + '.join(terms).replace('+ -', '- ').replace('- 1 ', '- ')}"


def describe_inputs(names: Sequence[str], smooth: Sequence[bool]) -> Iterator[str]:
    for wanted, treatment in (True, "Interpolated"), (False, "Held"):
        if chosen := [name for name, own in zip(names, smooth, strict=True) if own == wanted]:
            yield f"{treatment} between samples: {', '.join(chosen)}"


def without_spikes(trajectories: Sequence[Trajectory]) -> list[np.ndarray]:
    """The states, with NaN for each lone value that is too wild even to scale the data by.

    Such a value stands out from both neighbours by several times the range of all the rest.
    """
    series = [np.array(each.states[:], np.float64).reshape(len(each), -1) for each in trajectories]
    for column in range(series[0].shape[1]):
        rows = [np.flatnonzero(np.isfinite(each[:, column])) for each in series]
        values = [each[seen, column] for each, seen in zip(series, rows, strict=True)]
        calm = [_running_median(each) for each in values]
        extent = np.ptp(np.concatenate(calm)) if sum(map(len, calm)) else 0
        for each, seen, own, usual in zip(series, rows, values, calm, strict=True):
            if extent:
                limits = np.full(len(own), _SPIKE * extent)
                limits[:1] = limits[-1:] = _SPIKE_AT_END * extent
                each[seen[np.abs(own - usual) > limits], column] = np.nan
    return series


def _running_median(values: np.ndarray) -> np.ndarray:
    if len(values) < 3:
        return values
    # At an end, the two values next to it are the judges.
    padded = np.r_[values[2], values, values[-3]]
    return np.median([padded[:-2], values, padded[2:]], 0)


def _spans_decades(values: np.ndarray) -> bool:
    above = values[values > 0]
    if (values < 0).any() or len(above) < 0.9 * np.isfinite(values).sum() or not len(above):
        return False
    return bool(above.max() > _DECADES * np.quantile(above, 0.1))


def _turn(series: Sequence[np.ndarray]) -> float | None:
    """The full turn, if the values fill one and their jumps vanish when they are unwrapped."""
    series = [each[np.isfinite(each)] for each in series]
    values = np.concatenate(series)
    for turn in _TURNS:
        if len(values) and 0.75 * turn < np.ptp(values) < 1.1 * turn:
            paths = (series, [np.unwrap(each, period=turn) for each in series])
            before, after = (sum(np.square(np.diff(v, 2)).sum() for v in each) for each in paths)
            if after < before / 4 and np.abs(values).max() < 1.1 * turn:
                return turn
    return None


def _limits(series: Sequence[np.ndarray]) -> list[float]:
    """The extremes that the values run into at speed, stay on for a while, and leave again."""
    series = [each[np.isfinite(each)] for each in series]
    values, steps = np.concatenate(series), np.abs(np.concatenate([np.diff(v) for v in series]))
    limits = [-math.inf, math.inf]
    if len(np.unique(values)) < _CONTINUOUS:
        return limits
    # A rounded peak is also flat, but is reached by the smallest step that the readings can take.
    brisk = max(4 * np.diff(np.unique(values)).min(), 0.3 * np.sqrt(np.mean(steps**2)))
    for side, extreme in enumerate((values.min(), values.max())):
        for each in series:
            edges = np.flatnonzero(np.diff(each == extreme, prepend=False, append=False))
            for first, end in edges.reshape(-1, 2):
                if first > 1 and end < len(each) and end - first >= _PLATEAU:
                    arrival = np.abs(np.diff(each[first - 2 : first + 1])).max()
                    limits[side] = float(extreme) if arrival > brisk else limits[side]
    return limits


def _totals(series: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The directions in which no series moves, by the singular values of their deviations."""
    from scipy.linalg import qr

    series = [rows for each in series if len(rows := each[np.isfinite(each).all(1)]) > 1]
    if not series:
        return []
    moves = np.concatenate([each - each.mean(0) for each in series])
    scale = moves.std(0)
    moving = np.flatnonzero(scale > 1e-12 * np.abs(np.concatenate(series)).max(0))
    if len(moving) < 2 or len(moves) < len(series) + 4 * len(moving):
        return []
    moves, scale = moves[:, moving] / scale[moving], scale[moving]

    def is_steady(direction: np.ndarray, limit: float) -> bool:
        total = moves @ direction / np.linalg.norm(direction)
        # Von Neumann's ratio is 2 for white noise, give or take 2 / sqrt(n).
        white = np.diff(total).var() > (2 - min(1, 6 / len(total) ** 0.5)) * total.var()
        return bool(total.std() < _EXACT or (white and total.std() < limit))

    directions = np.linalg.svd(moves, full_matrices=False)[2]
    found = np.array([each for each in directions[1:] if is_steady(each, _ROUNDED)])
    if len(found):
        pivots = qr(found, mode="r", pivoting=True)[1][: len(found)]
        found = np.linalg.solve(found[:, pivots], found)
        found[np.abs(found) < 10 * (moves @ found.T).std(0)[:, None] + 1e-12] = 0
    elif is_steady(scale, _NOISY):
        # Noise hides the weights, so only a plain sum is believed, of the parts that it needs.
        found = scale[None].copy()
        for part in np.argsort(scale)[:-2]:
            if is_steady(found[0] * (np.arange(len(scale)) != part), _NOISY):
                found[0, part] = 0
    totals = np.zeros((len(found), series[0].shape[1]))
    for total, weights in zip(totals, found, strict=True):
        total[moving] = weights / scale / (weights / scale)[np.flatnonzero(weights)[0]]
        rounded = total.round(2)
        if np.allclose(rounded, total, rtol=0.01, atol=0) and is_steady(
            rounded[moving] * scale, _NOISY
        ):
            total[:] = rounded
    return [total for total in totals if np.count_nonzero(total) > 1]
