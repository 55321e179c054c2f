"""Following new readings with terms that are already fitted."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lit_node.numerics.collocation import Smoother
from lit_node.numerics.nodes import Nodes, Series
from lit_node.numerics.terms import Terms

# The drifts, as shares of the noise, through which a path comes to follow the equation.
_LOOSENED = (1, 0.1, 0.01, 0)


@dataclass(frozen=True)
class Tracker:
    """`noise` and `drift` are as in `Smoother`. From one snapshot alone, the hidden states are
    guessed as [1, measured states, inputs] @ `start`."""

    terms: Terms
    smooth: Sequence[bool]
    noise: np.ndarray
    drift: np.ndarray
    start: np.ndarray

    def states(self, series: Series) -> np.ndarray:
        """At the series' times, with the hidden channels."""
        nodes, guess = Nodes.of([series], self.smooth)
        if len(series) == 1:
            return np.c_[guess, np.c_[1, guess, series.inputs] @ self.start]
        path = self.path(nodes, guess)
        with np.errstate(all="ignore"):
            while finer := nodes.refined(self.terms, path, self.noise):
                nodes, path = finer[0], self._closer(*finer, self.drift)
        return path[nodes.rows]

    @np.errstate(all="ignore")
    def path(self, nodes: Nodes, guess: np.ndarray) -> np.ndarray:
        """At all the nodes, from a rough guess of the measured channels."""
        inputs = np.r_[nodes.inputs[:1], nodes.inputs]
        path = np.c_[guess, np.c_[np.ones(len(guess)), guess, inputs] @ self.start]
        # With clean readings, the guess between them is what has the largest error.
        roughness = np.maximum(self.noise, 0.1 * np.abs(np.diff(guess, axis=0)).mean(0))
        widest = float((roughness / self.drift[: len(self.noise)]).max())
        for factor in dict.fromkeys(max(1, share * widest) for share in _LOOSENED):
            path = self._closer(nodes, path, self.drift * factor)
        return path

    def _closer(self, nodes: Nodes, path: np.ndarray, drift: np.ndarray) -> np.ndarray:
        smoother = Smoother(nodes, np.broadcast_to(self.noise, nodes.values.shape), drift)
        return smoother.eased(self.terms, path).solve(self.terms, path, steps=10, enough=0.1).path


def ridge(predictors: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The coefficients of [1, predictors], with the penalty of least leave-one-out error."""
    design, best = np.c_[np.ones(len(predictors)), predictors], (np.inf, np.zeros(0))
    for penalty in len(design) * np.array([1e6, 1, 1e-1, 1e-2, 1e-4, 1e-8]):
        penalties = np.diag(np.r_[0, np.full(predictors.shape[1], penalty)])
        solver = np.linalg.solve(design.T @ design + penalties, design.T)
        spare = (1 - (design * solver.T).sum(1, keepdims=True)).clip(min=1e-12)
        error = np.square((targets - design @ (found := solver @ targets)) / spare).sum()
        best = (error, found) if error < best[0] else best
    return best[1]
