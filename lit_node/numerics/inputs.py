"""Known inputs between their samples: smooth ones follow a spline, and switched ones are held."""

from collections.abc import Sequence
from typing import Any

import numpy as np

# A switched input does nearly all of its changing in a few of the intervals.
_FEW, _NEARLY_ALL = 0.2, 0.99
# Below this correlation between neighbours, samples say nothing of what lies between them.
_UNRELATED = 0.2
# A spline rings where an interval is this many times longer than one beside it.
_UNEVEN = 10


def find_smooth(inputs: Sequence[np.ndarray]) -> tuple[bool, ...]:
    """Whether each input varies smoothly, from series of shape (time, input)."""
    changes = np.sort(np.concatenate([np.diff(each, axis=0) for each in inputs]) ** 2, 0)
    variance = np.concatenate([each - each.mean(0) for each in inputs]).var(0)
    largest = changes[int((1 - _FEW) * len(changes)) :].sum(0)
    rests = (changes == 0).mean(0) >= 0.5
    switched = rests | (largest >= _NEARLY_ALL * changes.sum(0))
    related = changes.mean(0) < 2 * (1 - _UNRELATED) * variance
    return tuple((related & ~switched).tolist())


def input_pieces(times: np.ndarray, inputs: np.ndarray, smooth: Sequence[bool]) -> np.ndarray:
    """Cubics (interval, power, ..., input) in the fraction of each interval, lowest power first."""
    pieces = np.zeros((len(times) - 1, 4, *inputs.shape[1:]))
    pieces[:, 0] = inputs[:-1]
    if any(smooth) and len(times) > 1:
        from scipy.interpolate import CubicSpline

        chosen, steps = np.flatnonzero(smooth), np.diff(times)
        values = inputs[..., chosen]
        powers = (steps[:, None] ** np.arange(4)).reshape(-1, 4, *[1] * (inputs.ndim - 1))
        cubics = CubicSpline(times - times[0], values).c[::-1].swapaxes(0, 1) * powers
        beside = np.pad(steps, 1)
        gaps = (steps > _UNEVEN * np.maximum(beside[:-2], beside[2:])) & (len(steps) > 1)
        cubics[gaps, 1], cubics[gaps, 2:] = np.diff(values, axis=0)[gaps], 0
        pieces[..., chosen] = cubics
    return pieces


def evaluate(pieces: Any, fraction: Any) -> Any:
    """Cubics (..., power, input), as arrays or tensors, at a fraction of their interval."""
    value = pieces[..., 3, :]
    for power in (2, 1, 0):
        value = value * fraction + pieces[..., power, :]
    return value


def resample(
    times: np.ndarray, inputs: np.ndarray, smooth: Sequence[bool], wanted: np.ndarray
) -> np.ndarray:
    """The inputs (time, input) at other times. Beyond the ends they keep their values there."""
    if len(times) == 1:
        return np.repeat(inputs, len(wanted), 0)
    rows = (np.searchsorted(times, wanted, side="right") - 1).clip(0, len(times) - 2)
    fractions = ((wanted - times[rows]) / np.diff(times)[rows]).clip(0, 1)[:, None]
    values = evaluate(input_pieces(times, inputs, smooth)[rows], fractions)
    return np.where((wanted >= times[-1])[:, None], inputs[-1], values)
