"""The likeliest path of a small system through noisy readings, found at all times at once.

The path x(t) is a cubic on each interval, held by its values at the Radau points. It minimises

    sum of rho((x - reading) / noise) + 1/2 sum of (h (dx/dt - f(x)) / drift)^2,

which is generalised profiling (Ramsay, Hooker, Campbell and Cao, 2007), or multiple shooting with
a start at every snapshot. As the drift goes to 0, x becomes the Radau IIA solution of dx/dt = f(x),
of order five and stable however stiff f is. The Gauss-Newton equations are banded, so a step costs
time in proportion to the number of snapshots, and no rollout can blow up.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import as_strided
from scipy.linalg import lapack

from lit_node.numerics.likelihood import excess, robust_cost
from lit_node.numerics.nodes import QUADRATURE, SLOPES, STAGES, Field, Nodes, by_interval

# Of h |df/dx|. Stiffer equations are weighed down, since the normal equations square this.
_STIFFEST = 1e3
# In deviations of the data: the prior on the state at which a series starts.
START_SPREAD = 5.0


@dataclass
class Smoother:
    """Fixed weights on the misses of the readings, of the equation and of the starts.

    `noise` is (snapshot, measured channel). `drift`, the model's error over one interval,
    is per channel, the hidden ones last. `leeway` multiplies
    the drift, and broadcasts to (interval, stage, channel).
    """

    nodes: Nodes
    noise: np.ndarray
    drift: np.ndarray
    leeway: np.ndarray | float = 1.0

    @cached_property
    def weights(self) -> np.ndarray:
        weights = (self.nodes.lengths > 0)[:, None] * QUADRATURE / self.nodes.shares[:, None]
        return np.sqrt(weights)[..., None] / (self.drift * self.leeway)

    def at(self, field: Field, path: np.ndarray) -> "Linearised":
        return Linearised(self, path, *field(path[1:], self.nodes.inputs))

    def solve(self, field: Field, path: np.ndarray, steps: int, enough: float) -> "Linearised":
        """Gauss-Newton steps on the path, until one promises to gain less than `enough`."""
        point = self.at(field, path)
        for _ in range(steps):
            if not np.isfinite(point.cost) or point.factor is None:
                break
            half = point.forward(point.gradient)
            if np.square(half).sum() / 2 < enough:
                break
            step = point.backward(half)[..., 0]
            trials = (self.at(field, point.path - share * step) for share in (1, 0.3, 0.05))
            better = next((trial for trial in trials if trial.cost < point.cost), None)
            if better is None:
                break
            point = better
        return point

    def eased(self, field: Field, path: np.ndarray) -> "Smoother":
        """With the leeway that keeps a very stiff system's equations within float64's reach."""
        slopes = np.abs(field(path[1:], self.nodes.inputs)[1]).sum(-1)
        stiffness = self.nodes.lengths[:, None, None] * slopes.reshape(-1, STAGES, path.shape[1])
        return replace(self, leeway=np.maximum(1, stiffness / _STIFFEST))


class Linearised:
    """The weighted misses of one path, and the normal equations A = L L' about it."""

    def __init__(
        self, smoother: Smoother, path: np.ndarray, rates: np.ndarray, jacobians: np.ndarray
    ) -> None:
        nodes, width = smoother.nodes, path.shape[1]
        self.smoother, self.path, self.rates, self.jacobians = smoother, path, rates, jacobians
        moves = nodes.lengths[:, None, None] * rates.reshape(-1, STAGES, width)
        self.defects = smoother.weights * (nodes.changes(path) - moves)
        misses = nodes.misses(path) / smoother.noise
        seen = ~np.isnan(nodes.values) & ((misses != 0) | (nodes.bounds == 0))
        self.misses = misses = np.where(seen, misses, 0)
        beyond = excess(misses)
        self.pulls, self.clipped = seen / (smoother.noise * beyond), misses / beyond
        self.offsets = path[nodes.starts] / START_SPREAD
        squares = np.square(self.defects).sum() + np.square(self.offsets).sum()
        self.cost = float(squares / 2 + robust_cost(misses).sum())

    def evidence(self, memory: np.ndarray | float = 1.0) -> float:
        """The log-likelihood of the readings, with the path integrated out by Laplace's method.

        `memory` readings of a channel count as one.
        """
        assert self.factor is not None
        smoother, nodes, width = self.smoother, self.smoother.nodes, self.path.shape[1]
        volume = np.linalg.slogdet(self.blocks[nodes.lengths > 0, :, width:])[1].sum()
        volume -= np.log(self.factor[0]).sum() + self.offsets.size * np.log(START_SPREAD)
        levels = np.log(smoother.noise) * np.isfinite(nodes.values)
        return float(volume - (levels / memory).sum() - self.cost)

    @cached_property
    def blocks(self) -> np.ndarray:
        """d defects / d path, as (interval, its defects, the values at its four nodes)."""
        count, _, width = self.defects.shape
        blocks = np.tile(np.kron(SLOPES, np.eye(width)), (count, 1, 1))
        staged = blocks.reshape(count, STAGES, width, STAGES + 1, width)
        slopes = self.jacobians.reshape(count, STAGES, width, width)
        slopes = slopes * self.smoother.nodes.lengths[:, None, None, None]
        for stage in range(STAGES):
            staged[:, stage, :, stage + 1] -= slopes[:, stage]
        blocks *= self.smoother.weights.reshape(count, STAGES * width, 1)
        return blocks

    @cached_property
    def factor(self) -> np.ndarray | None:
        """L in LAPACK's band storage, or None if A is too near singular."""
        nodes, (count, inner, size) = self.smoother.nodes, self.blocks.shape
        width = size - inner
        padded = np.zeros((count, size, 2 * size))
        padded[..., :size] = np.ascontiguousarray(self.blocks.transpose(0, 2, 1)) @ self.blocks
        first, row, column = padded.strides
        band = _gathered(as_strided(padded, (count, size, size), (first, row + column, column)))
        diagonal = band[..., 0]
        diagonal[nodes.rows, : self.pulls.shape[1]] += self.pulls**2
        diagonal[nodes.starts] += START_SPREAD**-2
        diagonal[nodes.idle] += 1
        diagonal *= 1 + 2e-15
        factor, failed = lapack.dpbtrf(band.reshape(nodes.size * width, size).T, 1, overwrite_ab=1)
        return None if failed or not np.isfinite(factor[0]).all() else factor

    @cached_property
    def gradient(self) -> np.ndarray:
        return self.pulled(
            self.defects[..., None], self.clipped[..., None], self.offsets[..., None]
        )

    def pulled(
        self,
        defects: np.ndarray,
        misses: np.ndarray | None = None,
        offsets: np.ndarray | None = None,
    ) -> np.ndarray:
        """The transposed Jacobian of the misses, applied to columns: (node, channel, column)."""
        nodes = self.smoother.nodes
        columns = defects.reshape(*self.blocks.shape[:2], defects.shape[-1])
        total = _gathered(self.blocks.transpose(0, 2, 1) @ columns)
        if misses is not None and offsets is not None:
            total[nodes.rows, : misses.shape[1]] += self.pulls[..., None] * misses
            total[nodes.starts] += offsets / START_SPREAD
        return total

    def pushed(self, change: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How columns (node, channel, column) of changes move the defects and the misses."""
        count, _, size = self.blocks.shape
        defects = self.blocks @ by_interval(change).reshape(count, size, -1)
        misses = self.pulls[..., None] * change[self.smoother.nodes.rows, : self.pulls.shape[1]]
        return defects.reshape(*self.defects.shape, -1), misses

    def forward(self, columns: np.ndarray) -> np.ndarray:
        """L^-1 columns."""
        return lapack.dtbtrs(self.factor, columns.reshape(self.path.size, -1), "L")[0]

    def backward(self, columns: np.ndarray) -> np.ndarray:
        """L'^-1 columns, as (node, channel, column)."""
        solved = lapack.dtbtrs(self.factor, columns, "L", "T")[0]
        return np.ascontiguousarray(solved).reshape(*self.path.shape, -1)


def _gathered(parts: np.ndarray) -> np.ndarray:
    """Sum (interval, the values at its four nodes, column) into (node, channel, column)."""
    count, size, columns = parts.shape
    parts = parts.reshape(count, STAGES + 1, size // (STAGES + 1), columns)
    total = np.zeros((count * STAGES + 1, *parts.shape[2:]))
    total[1:].reshape(parts[:, 1:].shape)[:] = parts[:, 1:]
    total[:-1:STAGES] += parts[:, 0]
    return total
