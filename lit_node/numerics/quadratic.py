"""The Gauss-Newton model of a path's cost, with the path eliminated by a Schur complement."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from lit_node.numerics.collocation import START_SPREAD, Linearised
from lit_node.numerics.terms import Terms

# A difference that is this much smaller than its terms has lost too many digits.
_CANCELLED = 1e7
# Random vectors that count the degrees of freedom (Hutchinson's estimator).
_PROBES = 8


class Quadratic:
    """The cost about a path as a function of some weights alone, in units of their sizes."""

    def __init__(
        self, point: Linearised, terms: Terms, sizes: np.ndarray, active: np.ndarray
    ) -> None:
        smoother, nodes, self.point = point.smoother, point.smoother.nodes, point
        factors = -(smoother.weights * nodes.lengths[:, None, None]).reshape(point.rates.shape)
        slopes = terms.sensitivities(point.path[1:], nodes.inputs, active, factors)
        self.sizes, self.slopes = sizes[active], slopes.reshape(point.defects.size, -1)
        self.slopes *= self.sizes
        self.coupling = point.forward(point.pulled(self.slopes))
        self.pull = point.forward(point.gradient)[:, 0]
        direct = self.slopes.T @ self.slopes
        self.curvature = direct - self.coupling.T @ self.coupling
        if (direct.diagonal() > _CANCELLED * self.curvature.diagonal()).any():
            # The same matrix as a sum of squares, which loses no digits but costs another solve.
            change = point.backward(self.coupling)
            defects, misses = point.pushed(change)
            parts = (
                defects.reshape(self.slopes.shape) - self.slopes,
                misses,
                change[nodes.starts] / START_SPREAD,
            )
            rows = np.concatenate([each.reshape(-1, len(direct)) for each in parts])
            direct = self.curvature = rows.T @ rows
        self.curvature[np.diag_indices_from(direct)] += 1e-14 * direct.diagonal()
        self.gradient = self.slopes.T @ point.defects.ravel() - self.coupling.T @ self.pull
        self.weights = terms.weights[active] / self.sizes
        # The cost is w' curvature w / 2 - target' w, plus a constant.
        self.target = self.curvature @ self.weights - self.gradient

    def posterior(self, precision: np.ndarray) -> tuple[np.ndarray, float]:
        """The covariance under a prior, and half the logarithm of its determinant."""
        factor = cho_factor(self.curvature + np.diag(precision), check_finite=False)
        covariance = cho_solve(factor, np.eye(len(precision)), check_finite=False)
        return covariance, -float(np.log(factor[0].diagonal()).sum())

    def step(self, precision: np.ndarray, covariance: np.ndarray) -> np.ndarray:
        return -covariance @ (self.gradient + precision * self.weights)

    def path_after(self, step: np.ndarray) -> np.ndarray:
        change = self.point.backward((self.pull + self.coupling @ step)[:, None])
        return self.point.path - change[..., 0]

    def freedom(self, precision: np.ndarray, covariance: np.ndarray) -> tuple[np.ndarray, ...]:
        """The degrees of freedom that the fit leaves in each defect and in each miss."""
        point, generator = self.point, np.random.default_rng(0)
        shapes = (point.defects.shape, point.misses.shape, point.offsets.shape, precision.shape)
        defects, misses, offsets, prior = (
            2.0 * generator.integers(0, 2, (*shape, _PROBES), np.int8) - 1 for shape in shapes
        )
        defects *= (point.smoother.weights > 0)[..., None]
        misses *= (point.pulls > 0)[..., None]
        half = point.forward(point.pulled(defects, misses, offsets))
        pull = self.slopes.T @ defects.reshape(-1, _PROBES) - self.coupling.T @ half
        weights = covariance @ (pull + np.sqrt(precision)[:, None] * prior)
        moved = point.pushed(point.backward(half - self.coupling @ weights))
        defects -= moved[0] + (self.slopes @ weights).reshape(defects.shape)
        return np.square(defects).mean(-1), np.square(misses - moved[1]).mean(-1)
