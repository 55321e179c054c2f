"""Strong-constraint 4D-Var over one window of readings."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lit_node.model.estimation.flow import Flow
from lit_node.model.estimation.prior import FULL_RANK, Gaussian
from lit_node.model.estimation.readings import Readings
from lit_node.model.estimation.system import affordable
from lit_node.model.estimation.weights import Weights
from lit_node.numerics.lbfgs import minimise
from lit_node.numerics.likelihood import excess, robust_cost

_GAUSS_NEWTON_ITERATIONS, _HALVINGS = 20, 6
# A change of the cost by less than this moves the estimate by under one standard deviation. Of a
# large cost, a small share is negligible too.
_NEGLIGIBLE, _NEGLIGIBLE_SHARE = 0.5, 2e-3
# Finite differences move a state by this share of its size, by the precision of its type.
_DIFFERENCE = {torch.float32: 2e-3, torch.float64: 1e-5}
# States that are stepped together hold this many values. More would fall out of a CPU's cache.
_BATCH_VALUES = 2**16
# The work that one Jacobian of a large state may take, and the least and most columns that it has.
_JACOBIAN_WORK = (2**18, 12, 96)


class Linearisation(NamedTuple):
    """The misses and the last vector at some controls, and their derivatives by the first ones."""

    misses: Tensor
    jacobian: Tensor
    end: Tensor
    propagator: Tensor

    @property
    def excess(self) -> Tensor:
        """What reweighted least squares divides each miss by, so that outliers count for less."""
        return excess(self.misses / _core(self.misses))

    def root(self) -> Tensor:
        """S with S S' = (I + J'J)^-1, which is Laplace's posterior covariance of the controls."""
        return _inverse_root(self.jacobian / self.excess[:, None])


def _inverse_root(jacobian: Tensor) -> Tensor:
    values, axes = torch.linalg.eigh(jacobian.T @ jacobian)
    return axes * (1 + values.clamp(min=0)).rsqrt()


def _core(misses: Tensor) -> float:
    """The unit in which a miss is judged an outlier: the RMS miss, and at least one deviation.

    Far from the solution most readings miss by much, and none of them may be discounted.
    """
    return max(1.0, float(misses.square().mean().sqrt().nan_to_num(1, 1)))


def _robust(misses: Tensor, core: float) -> Tensor:
    return core**2 * robust_cost(misses / core).sum()


def _negligible(cost: float) -> float:
    return max(_NEGLIGIBLE, _NEGLIGIBLE_SHARE * cost)


@dataclass(frozen=True)
class Window:
    """The cost of the controls z, which set the unknowns at `start` to prior.mean + prior.factor z:

        J(z) = |z|^2 / 2 + sum over readings of rho((H M_t(x) - y) / deviation)

    M_t is the flow to a reading's time, H interpolates to its place, and rho is `robust_cost`.
    `deviations` has a value for each channel.
    """

    flow: Flow
    prior: Gaussian
    start: float
    readings: Readings
    deviations: np.ndarray

    @property
    def has_full_jacobian(self) -> bool:
        """Whether all the columns are differenced. A function in NumPy has no gradient to use."""
        differentiable = getattr(self.flow.model.dynamics, "differentiable", True)
        return self.flow.model.layout.dof <= FULL_RANK or not differentiable

    def until(self, time: float) -> Window:
        return replace(self, readings=self.readings.until(time))

    def _own_deviations(self, readings: Readings) -> Tensor:
        return self.prior.mean.new_tensor(self.deviations[readings.sensors % len(self.deviations)])

    def run(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """The misses (batch, reading) in deviations, and the vectors at the last reading."""
        readings, times = self.readings, np.union1d(self.start, self.readings.times)
        edges, parts = np.r_[0, np.searchsorted(readings.times, times, "right")], []
        with np.errstate(all="ignore"):
            for index, now in enumerate(self.flow.path(vectors, times)):
                due = readings.where(slice(edges[index], edges[index + 1]))
                parts.append(due.of(self.flow.states(now)))
        misses = torch.cat(parts, 1) - vectors.new_tensor(readings.values)
        return misses / self._own_deviations(readings), now

    @torch.no_grad()
    def misses(self, controls: Tensor) -> Tensor:
        return self.run(self.prior.at(controls[None]))[0][0]

    def cost(self, controls: Tensor, core: float = 1, misses: Tensor | None = None) -> float:
        misses = self.misses(controls) if misses is None else misses
        value = float(controls @ controls / 2 + _robust(misses, core))
        return value if math.isfinite(value) else math.inf

    @torch.no_grad()
    def linearised(self, controls: Tensor) -> Linearisation:
        """By finite differences. Of a large state, only the prior's leading columns are taken."""
        flow, vector, factor = self.flow, self.prior.at(controls[None]), self.prior.factor
        if not self.has_full_jacobian:
            factor = factor[:, : affordable(flow.model, *_JACOBIAN_WORK)]
        # Each channel is moved in proportion to its own size, whatever its unit.
        size, channels = flow.example.numel(), flow.example.shape[-1]
        sizes = torch.maximum(vector[0].abs(), factor.norm(dim=1)).clamp(min=1e-150)
        sizes[:size] = sizes[:size].view(-1, channels).amax(0).repeat(size // channels)
        reach = (factor.abs() / sizes[:, None]).amax(0).clamp(min=1e-100)
        dtype = getattr(flow.model.dynamics, "dtype", flow.example.dtype)
        steps = _DIFFERENCE.get(dtype, _DIFFERENCE[torch.float32]) / reach
        batch = torch.cat([vector, vector + (factor * steps).T])
        # An adaptive solver must take the same steps for all, or its error would be differenced.
        count = len(batch) if flow.solver.is_adaptive else max(1, _BATCH_VALUES // size)
        misses, ends = map(torch.cat, zip(*map(self.run, batch.split(count)), strict=True))
        jacobian, propagator = (
            ((x[1:] - x[0]).T / steps).nan_to_num(0, 0, 0) for x in (misses, ends)
        )
        return Linearisation(misses[0], jacobian, ends[0], propagator)

    def solve(
        self, controls: Tensor, iterations: int, local: Linearisation | None = None
    ) -> Tensor:
        """The controls at a minimum of J.

        On a large state, `iterations` bounds the work, and a nearby linearisation speeds it up.
        """
        if self.has_full_jacobian:
            return self._gauss_newton(controls)
        return self.descend(controls, iterations, self.preconditioner(controls, local))

    def _gauss_newton(self, controls: Tensor) -> Tensor:
        for _ in range(_GAUSS_NEWTON_ITERATIONS):
            local = self.linearised(controls)
            core = _core(local.misses)
            if (value := self.cost(controls, core, local.misses)) == math.inf:
                break
            gradient = controls + local.jacobian.T @ (local.misses / local.excess**2)
            root = local.root()
            step = -root @ (root.T @ gradient)
            expected = float(gradient @ step) / -2
            trials = (controls + step / 2**halvings for halvings in range(_HALVINGS))
            found = next(((z, cost) for z in trials if (cost := self.cost(z, core)) < value), None)
            if found is None:
                break
            controls, gain = found[0], value - found[1]
            # A step that gains what the linear model promised has reached the minimum.
            if min(gain, abs(gain - expected)) < _NEGLIGIBLE:
                break
        return controls

    @torch.no_grad()
    def preconditioner(
        self, controls: Tensor, local: Linearisation | None, by_shifts: Tensor | None = None
    ) -> Tensor:
        """An inverse root of the Gauss-Newton Hessian, over the controls and then any shifts.

        The columns that `local` lacks are taken to be seen as they would be in a state that stood
        still. `by_shifts` is the Jacobian of the misses with respect to the weights' shifts.
        """
        _, first, counts = np.unique(self.readings.sensors, return_index=True, return_counts=True)
        known, count = 0 if local is None else local.jacobian.shape[1], len(controls)
        sensors, vector = self.readings.where(first), self.prior.at(controls[None])
        rest = self.prior.factor[:, known:]
        read = sensors.of(self.flow.states(torch.cat([vector, vector + rest.T])))
        weights = vector.new_tensor(np.sqrt(counts)) / self._own_deviations(sensors)
        still = ((read[1:] - read[0]) * weights).T
        # The readings fix an input about as well as they fix a typical mode of the state.
        inputs = rest[self.flow.example.numel() :] * still.norm() / math.sqrt(len(still))
        root = _inverse_root(torch.cat([still, inputs]))
        if local is None:
            return root
        jacobian = (
            local.jacobian if by_shifts is None else torch.cat([local.jacobian, by_shifts], 1)
        )
        both = torch.block_diag(root, _inverse_root(jacobian / local.excess[:, None]))
        return torch.cat([both[count - known : count], both[: count - known], both[count:]])

    def gradient(self, point: Tensor, core: float, weights: Weights | None) -> tuple[float, Tensor]:
        """J and its gradient, by the adjoint, at the controls followed by any weights' shifts."""
        count, parameters = self.prior.factor.shape[1], weights.parameters if weights else []
        if weights:
            weights.assign(point[count:])
        with torch.enable_grad():
            controls = point[:count].clone().requires_grad_()
            misfit = _robust(self.run(self.prior.at(controls[None]))[0], core)
            if not misfit.isfinite():
                return math.inf, point
            first, *rest = torch.autograd.grad(
                misfit, [controls, *parameters], materialize_grads=True
            )
        gradient = point + (torch.cat([first, weights.gradient(rest)]) if weights else first)
        value = float(misfit.detach() + point @ point / 2)
        return (value if gradient.isfinite().all() else math.inf), gradient

    def descend(
        self,
        point: Tensor,
        iterations: int,
        root: Tensor,
        weights: Weights | None = None,
        paces: Tensor | None = None,
    ) -> Tensor:
        """L-BFGS from `point`, which holds the controls and then the shifts of any `weights`.

        The preconditioner is the matrix `root` for its first entries, and the diagonal `paces` for
        any others. The weights are left at the result.
        """
        count, diagonal = self.prior.factor.shape[1], point[:0] if paces is None else paces

        def times(matrix: Tensor, vector: Tensor) -> Tensor:
            return torch.cat([matrix @ vector[: len(root)], diagonal * vector[len(root) :]])

        def cost(step: Tensor) -> tuple[float, Tensor]:
            value, gradient = self.gradient(point + times(root, step), core, weights)
            return value, times(root.T, gradient)

        if weights:
            weights.assign(point[count:])
        core = _core(self.misses(point[:count]))
        found = point + times(root, minimise(cost, point * 0, iterations, _negligible)[0])
        if weights:
            weights.assign(found[count:])
        return found
