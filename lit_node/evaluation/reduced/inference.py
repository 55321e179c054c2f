"""Operator inference (Peherstorfer and Willcox, 2016). With linear terms alone it is DMD.

The operators W of db/dt = terms(b, inputs) W minimise |rates - terms W|^2 plus a Tikhonov penalty,
which is larger for the quadratic terms (McQuarrie, Huang and Willcox, 2021).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.interpolate import CubicSpline

from lit_node.evaluation.reduced.projection import Series
from lit_node.numerics.reduced import products

# bilinear adds the products of the inputs with the state, and quadratic those of the state too.
Terms = Literal["linear", "bilinear", "quadratic"]
# discrete fits the map from one snapshot to the next, as DMD does, and steps by Euler's method.
# continuous fits the rate's integral over each interval. logarithm is the ODE behind that map.
Scheme = Literal["discrete", "continuous", "logarithm"]

# Penalties, for coefficients of order one: (on every term, times this on the quadratic ones).
_LINEAR_PENALTIES = [(each, 1.0) for each in (1e-13, 1e-10, 1e-8, 1e-6, 1e-4, 1e-3, 1e-2, 1e-1)]
_PENALTIES = [(a, b) for a in (1e-13, 1e-10, 1e-8, 1e-6, 1e-4, 1e-2) for b in (1.0, 1e3)]
_FITTED_INTERVALS = 4096
# RK4 takes two steps to a usual interval, and at most this many across a long one.
RK4_STEPS, _MOST_STEPS = 2, 32
# A mode that a map shrinks further than this in one interval is as good as gone.
_SMALLEST_FACTOR = math.exp(-4)


@dataclass(frozen=True)
class Operators:
    """`weights` (candidate, term, rank) give the rate from the `pairs` of [1, inputs, b].

    Over an interval, an input that is `smooth` takes the mean of its ends, and any other is held.
    """

    weights: np.ndarray
    pairs: np.ndarray
    scheme: Scheme
    smooth: np.ndarray
    interval: float

    @property
    def rank(self) -> int:
        return self.weights.shape[-1]

    def rollouts(
        self,
        starts: Sequence[np.ndarray],
        times: Sequence[np.ndarray],
        inputs: Sequence[np.ndarray],
    ) -> list[np.ndarray]:
        """For each start, the paths (candidate, time, rank). They are stepped as one batch."""
        length, count = max(map(len, times)), len(self.weights)
        intervals = np.zeros((length - 1, len(starts), 1))
        known = np.ones((length - 1, len(starts), 1 + inputs[0].shape[1]))
        for case, (own, values) in enumerate(zip(times, inputs, strict=True)):
            intervals[: len(own) - 1, case, 0] = np.diff(own)
            known[: len(own) - 1, case, 1:] = (
                values[:-1] + self.smooth * np.diff(values, axis=0) / 2
            )
        discrete = self.scheme == "discrete"
        steps = intervals.max((1, 2)) / self.interval
        steps = steps.round() if discrete else np.ceil(0.99 * RK4_STEPS * steps)
        paths = np.full((length, count, len(starts), self.rank), np.inf)
        paths[0] = state = np.stack(starts)
        values = np.empty((count, len(starts), known.shape[-1] + self.rank))

        def rate(anomaly: np.ndarray) -> np.ndarray:
            values[..., -self.rank :] = anomaly
            return products(values, self.pairs) @ self.weights

        with np.errstate(all="ignore"):
            for index, repeats in enumerate(steps.clip(1, _MOST_STEPS).astype(int).tolist()):
                values[..., : -self.rank], h = known[index], intervals[index] / repeats
                for _ in range(repeats):
                    k = rate(state)
                    if not discrete:
                        k2 = rate(state + h / 2 * k)
                        k3 = rate(state + h / 2 * k2)
                        k = (k + 2 * (k2 + k3) + rate(state + h * k3)) / 6
                    state = state + h * k
                paths[index + 1] = state
                if index % 16 == 0 and not np.isfinite(state).any():
                    break
        return [paths[: len(own), :, case].swapaxes(0, 1) for case, own in enumerate(times)]


def term_pairs(terms: Terms, inputs: int, rank: int) -> np.ndarray:
    left, right = np.triu_indices(1 + inputs + rank)
    bilinear = (left <= inputs) & (right > inputs) & (terms != "linear")
    quadratic = (left > inputs) & (terms == "quadratic")
    return np.stack([left, right])[:, (left == 0) | bilinear | quadratic]


class Intervals:
    """The training intervals of anomalies, whose inputs are already mapped."""

    def __init__(self, series: Sequence[Series], interval: float) -> None:
        self.interval, parts = interval, []
        for each in series:
            if len(each.times) < 2:
                continue
            times, values, steps = (
                each.times - each.times[0],
                each.coefficients,
                np.diff(each.times),
            )
            middles = CubicSpline(times, values)(times[:-1] + steps / 2)
            whole = each.complete[:-1] & each.complete[1:]
            own = values[:-1], middles, values[1:], each.inputs[:-1], each.inputs[1:], steps, whole
            parts.append([part[each.linked] for part in own])
        *columns, whole = map(np.concatenate, zip(*parts, strict=True))
        # Filled-in values bend the dynamics, so they serve only if most intervals have some.
        rows = np.flatnonzero(whole | (whole.mean() < 1 / 3))
        rows = np.random.default_rng(0).permutation(rows)[:_FITTED_INTERVALS]
        self.first, self.middle, self.last, self.before, self.after, self.steps = (
            each[rows] for each in columns
        )

    def infer(self, terms: Terms, rank: int, scheme: Scheme, smooth: np.ndarray) -> Operators:
        """One candidate for each penalty."""
        known = np.c_[
            np.ones(len(self.steps)), self.before + smooth * (self.after - self.before) / 2
        ]
        pairs = term_pairs(terms, known.shape[1] - 1, rank)

        def at(states: np.ndarray) -> np.ndarray:
            return products(np.c_[known, states[:, :rank]], pairs)

        design = at(self.first)
        if scheme == "continuous":  # Simpson's rule
            design = (design + 4 * at(self.middle) + at(self.last)) / 6
        # Noise spoils the rate over a short interval, and curvature that over a long one.
        lengths = self.steps[:, None] / self.interval
        trust = np.minimum(lengths, lengths**-2)
        design, rates = trust * design, trust * (self.last - self.first)[:, :rank] / lengths
        gram, moments = (design.T @ each / np.square(trust).sum() for each in (design, rates))
        squares, solutions = pairs[0] >= known.shape[1], []
        for penalty, ratio in _PENALTIES if terms == "quadratic" else _LINEAR_PENALTIES:
            ridge = np.diag(penalty * np.where(squares, ratio, 1))
            solutions.append(np.linalg.solve(gram + ridge, moments))
        if scheme == "logarithm":
            linear = (pairs[0] == 0) & (pairs[1] >= known.shape[1])
            solutions = [each @ _logarithm_factor(each[linear]) for each in solutions]
        return Operators(np.stack(solutions) / self.interval, pairs, scheme, smooth, self.interval)


def _logarithm_factor(change: np.ndarray) -> np.ndarray:
    """log(1 + Z) / Z. A linear ODE with the operators W log(1 + Z) / Z has the map b + terms W."""
    values, vectors = np.linalg.eig(change)
    values = np.where(abs(values) < 1e-8, 1e-8, values).astype(complex)
    factors = np.where(abs(1 + values) < _SMALLEST_FACTOR, _SMALLEST_FACTOR, 1 + values)
    return ((vectors * (np.log(factors) / values)) @ np.linalg.pinv(vectors)).real
