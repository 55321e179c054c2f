"""`Terms` plus a function that has parameters of its own."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from lit_node.numerics.terms import Terms

# Of central differences, for values of order one. It balances round-off against curvature.
_NUDGE = 1e-6


@dataclass(frozen=True)
class KnownTerms(Terms):
    """The last `count` weights are those of `known(states, inputs, parameters)`."""

    known: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
    count: int

    @staticmethod
    def of(terms: Terms, known: Any, parameters: np.ndarray) -> "KnownTerms":
        shape, weights = (terms.speed, terms.degree, terms.units), np.r_[terms.weights, parameters]
        return KnownTerms(terms.features, *shape, weights, known, len(parameters))

    @cached_property
    def _learned(self) -> int:
        return len(self.weights) - self.count

    @cached_property
    def plain(self) -> Terms:
        weights = self.weights[: self._learned]
        return Terms(self.features, self.speed, self.degree, self.units, weights)

    @property
    def parameters(self) -> np.ndarray:
        return self.weights[self._learned :]

    def split(self, flat: Any) -> tuple[Any, Any, Any]:
        return super().split(flat[: self._learned])

    def resized(self, degree: int, units: int, speed: float | None = None) -> "KnownTerms":
        return self.of(self.plain.resized(degree, units, speed), self.known, self.parameters)

    def moved(self, weights: np.ndarray) -> "KnownTerms":
        return replace(self, weights=weights)

    def rate(self, states: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        return self.plain.rate(states, inputs) + self.known(states, inputs, self.parameters)

    def __call__(self, states: np.ndarray, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (rates, slopes), width = self.plain(states, inputs), states.shape[1]
        nudges = _NUDGE * np.r_[np.zeros((1, width)), np.eye(width), -np.eye(width)]
        moved = (states + nudges[:, None]).reshape(-1, width)
        own = self.known(moved, np.tile(inputs, (len(nudges), 1)), self.parameters)
        own = own.reshape(len(nudges), -1, width)
        changes = np.moveaxis(own[1 : 1 + width] - own[1 + width :], 0, -1) / (2 * _NUDGE)
        return rates + own[0], slopes + changes

    def tangents(self, states: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """d rates / d parameters, as (point, rate, parameter)."""
        found = np.zeros((*states.shape, self.count))
        for at, nudge in enumerate(_NUDGE * np.eye(self.count)):
            ends = [self.known(states, inputs, self.parameters + sign * nudge) for sign in (1, -1)]
            found[..., at] = (ends[0] - ends[1]) / (2 * _NUDGE)
        return found

    def sensitivities(
        self, states: np.ndarray, inputs: np.ndarray, active: np.ndarray, factors: np.ndarray
    ) -> np.ndarray:
        learned = self.plain.sensitivities(states, inputs, active[: self._learned], factors)
        own = self.tangents(states, inputs)[..., active[self._learned :]] * factors[..., None]
        return np.concatenate([learned, own], 2)
