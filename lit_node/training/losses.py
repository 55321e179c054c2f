"""What training compares: rates with time differences, and rollouts with snapshots."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from lit_node.model.dynamics import NeuralDynamics
from lit_node.numerics.integrate import Solver
from lit_node.support.ranks import all_rows, global_mean
from lit_node.training.replay import ReplayPool
from lit_node.training.segments import Batch

# The training mean stands in for what is missing, so only a little may be.
_COMPLETE = 0.99


def central_rate(states: Tensor, times: Tensor) -> Tensor:
    """The slope, at the middle snapshot, of the polynomial through (sample, snapshot, ...)."""
    count = times.shape[1]
    orders = torch.arange(count, device=times.device)
    # A padded segment repeats its last time. Any distinct ones will do, as it is not observed.
    times = torch.where((times.diff() > 0).all(1, keepdim=True), times, orders.to(times))
    span = times[:, -1:] - times[:, :1]
    offsets = (times - times[:, count // 2, None]) / span
    weights = torch.linalg.inv_ex(offsets[:, None] ** orders[:, None])[0][:, :, 1] / span
    # The weights sum to zero, so differences lose nothing and round less.
    changes = (states - states[:, count // 2, None]).flatten(2)
    return (weights[:, :, None].to(states.dtype) * changes).sum(1).reshape(states[:, 0].shape)


@dataclass
class Losses:
    """Mean squares over the observed values of the global batch.

    The work on the device is in the two `_squares` methods, which never wait for the host, so
    each compiles as one graph.
    """

    dynamics: NeuralDynamics
    per_elapsed_time: bool
    checkpointing: bool = False
    adjoint: bool = False
    pool: ReplayPool | None = None

    def compile(self, **options: object) -> None:
        for name in ("_derivative_squares", "_rollout_squares"):
            setattr(self, name, torch.compile(getattr(self, name), **options))  # type: ignore[call-overload]

    def encode(self, states: Tensor) -> Tensor:
        return self.dynamics.encode(self.dynamics.statistics.fill(states))

    def derivative(self, batch: Batch) -> Tensor:
        counted = batch.observed.all(1) & self._sound(batch, batch.times.shape[1] // 2)
        return global_mean(self._derivative_squares(batch, counted), counted.count_nonzero())

    def _derivative_squares(self, batch: Batch, counted: Tensor) -> Tensor:
        latents, middle = self.encode(batch.states), batch.times.shape[1] // 2
        inputs = None if batch.inputs is None else batch.inputs[:, middle]
        rate = self.dynamics.rhs(latents[:, middle], batch.times[:, middle], inputs)
        misses = (rate - central_rate(latents, batch.times)) / self.dynamics.statistics.rate_scale
        return torch.where(counted, misses, 0).square().sum()

    def rollout(self, batch: Batch, solver: Solver) -> Tensor:
        """The DEIM paper's Eq. 11, as a mean over points. A pool has drawn the batch already."""
        truth, pool = self.encode(batch.states), self.pool
        start, targets = truth[:, 0], truth[:, 1:]
        if pool:
            start = pool.starts(truth[:, 0])
            targets = targets + pool.forgiven(start - truth[:, 0], targets.shape[1])
        counted = batch.observed[:, 1:] & self._sound(batch, 0)[:, None]
        substeps = solver.plan(all_rows(batch.times))
        total, end = self._rollout_squares(solver, substeps, batch, start, targets, counted)
        if pool:
            pool.store(batch, end, truth[:, -1])
        return global_mean(total, counted.count_nonzero())

    def _rollout_squares(
        self,
        solver: Solver,
        substeps: Sequence[int],
        batch: Batch,
        start: Tensor,
        targets: Tensor,
        counted: Tensor,
    ) -> tuple[Tensor, Tensor]:
        dynamics, times = self.dynamics, batch.times
        field = dynamics.rhs if self.adjoint else dynamics.bind()
        parameters = tuple(dynamics.parameters()) if self.adjoint else None
        steps = solver.segment(
            field, start, times, batch.inputs, self.checkpointing, parameters, substeps
        )
        predicted = torch.stack(list(steps), 1)
        misses = dynamics.visible(predicted - targets)
        if self.per_elapsed_time:
            elapsed = (times[:, 1:] - times[:, :1]).mean(1).to(misses.dtype)
            elapsed = elapsed.reshape(-1, *[1] * (misses.ndim - 1))
            misses = misses / (elapsed.clamp(min=1e-30) * dynamics.statistics.rate_scale)
        return torch.where(counted, misses, 0).square().sum(), predicted[:, -1].detach()

    def _sound(self, batch: Batch, snapshot: int) -> Tensor:
        """Whether each sample's state is complete enough to start from, shaped to broadcast."""
        seen = batch.observed[:, snapshot] | ~self.dynamics.statistics.evolving
        sound = seen.flatten(1).float().mean(1) > _COMPLETE
        return (sound | ~all_rows(sound).any()).reshape(-1, *[1] * (seen.ndim - 1))
