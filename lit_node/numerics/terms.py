"""A rate of a few variables as a polynomial plus one layer of tanh units, with its derivatives.

    dz/dt = speed * (W monomials(b) / g + V tanh(U p + c))

The features p are the states z and the inputs, with an angle's sine and cosine in its place. The
bases b are the same in proportion to the user's own variables: the exponential of a logarithm, and
otherwise p with the user's zero restored. For a logarithm g is its base, and otherwise it is 1.
"""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

# Below this many points, the number of calls costs more than their arithmetic.
_FEW_POINTS = 16
# In deviations below its mean. A logarithm acts as if it were no lower, since far below the data
# the least error in W would otherwise send it to minus infinity in a finite time.
_DEEPEST = 5


@dataclass(frozen=True)
class Features:
    """Per feature: its column of [z, inputs], and how it is made from that value v.

    An angle gives p = sin(turn v + phase), and any other p = v. Then b = stretch p + shift, or the
    exponential of that. `divisors` is 1 at (feature, state) where the feature is that state's g.
    """

    columns: Any
    turn: Any
    phase: Any
    stretch: Any
    shift: Any
    divisors: Any

    def with_state(self) -> "Features":
        """With one more state, after the others."""
        width = self.divisors.shape[1]
        columns = np.r_[self.columns + (self.columns >= width), width]
        added = zip((self.turn, self.phase, self.stretch, self.shift), (0, 0, 1, 0), strict=True)
        turn, phase, stretch, shift = (np.r_[old, new] for old, new in added)
        return Features(columns, turn, phase, stretch, shift, np.pad(self.divisors, (0, 1)))

    def measured(self, count: int) -> "Features":
        """Without the states after the first `count`, which `with_state` added last."""
        hidden = self.divisors.shape[1] - count
        kept = slice(len(self.columns) - hidden)
        columns = self.columns[kept] - hidden * (self.columns[kept] >= count)
        parts = (each[kept] for each in (self.turn, self.phase, self.stretch, self.shift))
        return Features(columns, *parts, self.divisors[kept, :count])  # type: ignore[call-arg]

    @cached_property
    def angles(self) -> Any:
        return self.turn != 0 if self.turn.any() else None

    @cached_property
    def logarithms(self) -> Any:
        return self.divisors.sum(1) != 0 if self.divisors.any() else None

    def of(self, values: Any, xp: Any = np) -> tuple[Any, Any, Any]:
        """p, b and 1 / g. `xp` is numpy or torch, whichever holds these arrays."""
        features, gains = values[:, self.columns], 1.0
        if self.angles is not None:
            features = xp.where(self.angles, xp.sin(self.turn * features + self.phase), features)
        if self.logarithms is not None:
            features = xp.where(self.logarithms, features.clip(min=-_DEEPEST), features)
        bases = self.stretch * features + self.shift
        if self.logarithms is not None:
            gains = xp.exp(-bases @ self.divisors)
            bases = xp.where(self.logarithms, xp.exp(bases * self.logarithms), bases)
        return features, bases, gains


@cache
def monomials(count: int, degree: int) -> np.ndarray:
    """(monomial, factor) as indices into [1, bases], by rising degree."""
    rows = [
        (0,) * (max(degree, 1) - order) + factors
        for order in range(degree + 1)
        for factors in combinations_with_replacement(range(1, count + 1), order)
    ]
    return np.array(rows)


@cache
def _lowering(count: int, degree: int) -> np.ndarray:
    """(monomial, base, monomial of a lower degree): the monomials' derivatives."""
    table = monomials(count, degree)
    places = {tuple(row): place for place, row in enumerate(table.tolist())}
    lowering = np.zeros((len(table), count, len(monomials(count, max(degree - 1, 0)))))
    for place, row in enumerate(table.tolist()):
        for at, factor in enumerate(row):
            if factor:
                lowering[place, factor - 1, places[0, *row[:at], *row[at + 1 :]]] += 1
    return lowering


def products(bases: Any, table: Any, xp: Any = np) -> Any:
    padded = xp.concatenate([bases[:, :1] * 0 + 1, bases], 1)
    if len(bases) < _FEW_POINTS:
        return padded[:, table].prod(-1)
    result = padded[:, table[:, 0]]
    for factor in range(1, table.shape[1]):
        result = result * padded[:, table[:, factor]]
    return result


@dataclass(frozen=True)
class Terms:
    """`weights` holds W, V and [U, c], flattened in that order."""

    features: Features
    speed: np.ndarray
    degree: int
    units: int
    weights: np.ndarray

    @cached_property
    def table(self) -> np.ndarray:
        return monomials(len(self.features.columns), self.degree)

    def split(self, flat: Any) -> tuple[Any, Any, Any]:
        """Views of anything laid out as the weights, in the shapes of W, V and [U, c]."""
        width, count = len(self.speed), len(self.table)
        first, second = width * count, width * (count + self.units)
        return (
            flat[:first].reshape(width, count),
            flat[first:second].reshape(width, self.units),
            flat[second:].reshape(self.units, len(self.features.columns) + 1),
        )

    @cached_property
    def parts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.split(self.weights)

    def resized(self, degree: int, units: int, speed: float | None = None) -> "Terms":
        """The same rate, as far as the new terms hold it. A `speed` adds a state."""
        features, speeds = self.features, self.speed
        if speed is not None:
            features, speeds = features.with_state(), np.r_[speeds, speed]
        count = len(features.columns)
        size = len(speeds) * (len(monomials(count, degree)) + units) + units * (count + 1)
        new = Terms(features, speeds, degree, units, np.zeros(size))
        (polynomial, outer, inner), old = new.parts, self.parts
        places = {tuple(row[row > 0]): place for place, row in enumerate(new.table)}
        for row, column in zip(self.table, old[0].T, strict=True):
            if (place := places.get(tuple(row[row > 0]))) is not None:
                polynomial[: len(column), place] = column
        kept = min(units, self.units)
        outer[: len(self.speed), :kept] = old[1][:, :kept]
        inner[:kept, : old[2].shape[1] - 1] = old[2][:kept, :-1]
        inner[:kept, -1] = old[2][:kept, -1]
        return new

    def moved(self, weights: np.ndarray) -> "Terms":
        return replace(self, weights=weights)

    def _layers(self, states: np.ndarray, inputs: np.ndarray) -> tuple[Any, ...]:
        values = np.concatenate([states, inputs], 1)
        features, bases, gains = self.features.of(values)
        inner = self.parts[2]
        activity = np.tanh(features @ inner[:, :-1].T + inner[:, -1])
        return values, features, bases, gains, products(bases, self.table), activity

    def rate(self, states: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        features, bases, gains = self.features.of(np.concatenate([states, inputs], 1))
        polynomial, outer, inner = self.parts
        rates = products(bases, self.table) @ polynomial.T * gains
        if self.units:
            rates += np.tanh(features @ inner[:, :-1].T + inner[:, -1]) @ outer.T
        return self.speed * rates

    def __call__(self, states: np.ndarray, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rates, and their Jacobians (point, rate, state)."""
        values, _, bases, gains, terms, activity = self._layers(states, inputs)
        (polynomial, outer, inner), own = self.parts, self.features
        (points, width), count = states.shape, len(own.columns)
        rates = terms @ polynomial.T * gains
        lowered = np.tensordot(polynomial, _lowering(count, self.degree), 1).reshape(
            width * count, -1
        )
        slopes = (terms[:, : lowered.shape[1]] @ lowered.T).reshape(points, width, count)
        if own.logarithms is not None:
            slopes *= gains[:, :, None] * np.where(own.logarithms, bases, 1)[:, None]
            slopes -= rates[:, :, None] * own.divisors.T
        slopes *= own.stretch
        if self.units:
            rates = rates + activity @ outer.T
            paths = (outer.T[:, :, None] * inner[:, None, :-1]).reshape(self.units, -1)
            slopes += ((1 - activity**2) @ paths).reshape(slopes.shape)
        if own.logarithms is not None:
            slopes *= ~(own.logarithms & (values[:, own.columns] < -_DEEPEST))[:, None]
        if own.angles is not None:
            turning = own.turn * np.cos(own.turn * values[:, own.columns] + own.phase)
            slopes *= np.where(own.angles, turning, 1)[:, None]
        owners = (own.columns[:, None] == np.arange(width)).astype(float)
        jacobians = (slopes.reshape(-1, count) @ owners).reshape(points, width, width)
        return self.speed * rates, self.speed[:, None] * jacobians

    def sensitivities(
        self, states: np.ndarray, inputs: np.ndarray, active: np.ndarray, factors: np.ndarray
    ) -> np.ndarray:
        """d rates / d active weights (point, rate, weight), times `factors` (point, rate)."""
        _, features, _, gains, terms, activity = self._layers(states, inputs)
        result, at = np.zeros((*states.shape, active.sum())), 0
        factors, masks = factors * self.speed, self.split(active)
        for mask, columns, scales in zip(
            masks, (terms, activity), (factors * gains, factors), strict=False
        ):
            for row, chosen in enumerate(mask):
                end = at + chosen.sum()
                np.multiply(columns[:, chosen], scales[:, row, None], out=result[:, row, at:end])
                at = end
        if self.units:
            units, columns = np.nonzero(masks[2])
            inward = (1 - activity**2)[:, units] * np.c_[features, np.ones(len(states))][:, columns]
            for row, outer in enumerate(self.parts[1]):
                np.multiply(inward * outer[units], factors[:, row, None], out=result[:, row, at:])
        return result

    def sizes(self, states: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """For each weight, the size at which its term is as large as a typical rate."""
        *_, gains, terms, _ = self._layers(states, inputs)
        sizes = np.ones(len(self.weights))
        squares = np.broadcast_to(gains, states.shape).T ** 2 @ terms**2 / len(states)
        self.split(sizes)[0][:] = np.where(squares > 0, squares, 1) ** -0.5
        return sizes
