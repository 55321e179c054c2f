"""What training compares: rates with time differences, and rollouts with snapshots."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from lit_node.model.dynamics import NeuralDynamics
from lit_node.numerics.integrate import TABLEAUS, Solver, VectorField
from lit_node.support.ranks import all_rows, global_mean
from lit_node.training.graphs import Graphed
from lit_node.training.replay import ReplayPool
from lit_node.training.segments import Batch

# The share of a state that must be observed for training to start from it. The training mean stands
# in for the missing values, so there may be only a few.
_COMPLETE = 0.99
# Our own tableaus of the same methods.
_OWN_METHODS = {"torchdiffeq.euler": "euler", "torchdiffeq.rk4": "rk38"}


def central_rate(states: Tensor, times: Tensor) -> Tensor:
    """Central differences of states (sample, snapshot, ...), for times of any spacing.

    The result is the derivative of the interpolating polynomial at the middle snapshot.
    """
    count = times.shape[1]
    orders = torch.arange(count, device=times.device)
    # A padded segment repeats its last time. It is not counted, so any distinct times will do.
    times = torch.where((times.diff() > 0).all(1, keepdim=True), times, orders.to(times))
    span = times[:, -1:] - times[:, :1]
    offsets = (times - times[:, count // 2, None]) / span
    weights = torch.linalg.inv_ex(offsets[:, None] ** orders[:, None])[0][:, :, 1] / span
    # The weights sum to zero, so subtracting the middle state only reduces the round-off.
    changes = (states - states[:, count // 2, None]).flatten(2)
    return (weights[:, :, None].to(states.dtype) * changes).sum(1).reshape(states[:, 0].shape)


@dataclass
class Losses:
    """Mean squares over the observed values of the global batch.

    The work on the device is in the two `_squares` methods, which never wait for the host, so
    each can be compiled or recorded as one graph. `interval_range` has the shortest and the longest
    interval of the training split. The last `given` channels come from the data at each snapshot.
    """

    dynamics: NeuralDynamics
    per_elapsed_time: bool
    checkpointing: bool = False
    adjoint: bool = False
    pool: ReplayPool | None = None
    interval_range: tuple[float, float] | None = None
    graphed: bool = False
    fused: bool = False
    given: int = 0

    def compile(self, **options: object) -> None:
        for name in ("_derivative_squares", "_rollout_squares"):
            setattr(self, name, torch.compile(getattr(self, name), **options))  # type: ignore[call-overload]

    def record(self, solver: Solver) -> None:
        """Run rollouts as a CUDA graph, unless they need torchdiffeq, which waits for the GPU."""
        own = _OWN_METHODS.get(solver.method, solver.method) in TABLEAUS and not self.adjoint
        if own and not self.graphed:
            self._rollout_squares = Graphed(self._rollout_squares, self.dynamics)  # type: ignore[assignment]
            self.graphed = True

    def encode(self, states: Tensor) -> Tensor:
        return self.dynamics.encode(self.dynamics.statistics.fill(states))

    def derivative(self, batch: Batch) -> Tensor:
        counted = batch.observed.all(1) & self._complete(batch, batch.times.shape[1] // 2)
        return global_mean(self._derivative_squares(batch, counted), counted.count_nonzero())

    def _derivative_squares(self, batch: Batch, counted: Tensor) -> Tensor:
        latents, middle = self.encode(batch.states), batch.times.shape[1] // 2
        inputs = None if batch.inputs is None else batch.inputs[:, middle]
        rate = self.dynamics.rhs(latents[:, middle], batch.times[:, middle], inputs)
        residuals = (
            rate - central_rate(latents, batch.times)
        ) / self.dynamics.statistics.rate_scale
        return torch.where(counted, residuals, 0).square().sum()

    def rollout(self, batch: Batch, solver: Solver) -> Tensor:
        """The DEIM paper's Eq. 11, as a mean over points. With a pool, the batch is its draw."""
        truth, pool = self.encode(batch.states), self.pool
        start, targets = truth[:, 0], truth[:, 1:]
        if pool:
            start = pool.starts(truth[:, 0])
            targets = targets + pool.allowed_drift(start - truth[:, 0], targets.shape[1])
        counted = batch.observed[:, 1:] & self._complete(batch, 0)[:, None]
        if self.graphed:
            solver = replace(solver, method=_OWN_METHODS.get(solver.method, solver.method))
        substeps = self._plan(solver, batch.times)
        total, end = self._rollout_squares(solver, substeps, batch, start, targets, counted)
        if pool:
            pool.store(batch, end, truth[:, -1])
        return global_mean(total, counted.count_nonzero())

    def _plan(self, solver: Solver, times: Tensor) -> list[int]:
        """If all intervals take the same substeps, the times need not be read from the device."""
        counts = {solver.substeps(interval) for interval in self.interval_range or ()}
        return (
            [*counts] * (times.shape[1] - 1) if len(counts) == 1 else solver.plan(all_rows(times))
        )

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
        if self.fused:
            field = _fused(field)
        parameters = tuple(dynamics.parameters()) if self.adjoint else None
        segment = partial(
            solver.segment, field, recompute=self.checkpointing, adjoint_parameters=parameters
        )
        if self.given:
            inputs = batch.inputs
            if inputs is not None and any(solver.smooth_inputs):
                inputs = solver.between(times, inputs)
            steps: list[Tensor] = []
            for i, count in enumerate(substeps):
                held = None if inputs is None else inputs[:, i : i + 1]
                steps += segment(start, times[:, i : i + 2], held, substeps=[count])
                start = self._with_given(steps[-1], targets[:, i], batch.observed[:, i + 1])
        else:
            steps = list(segment(start, times, batch.inputs, substeps=substeps))
        predicted = torch.stack(steps, 1)
        residuals = dynamics.visible(predicted - targets)
        if self.per_elapsed_time:
            elapsed = (times[:, 1:] - times[:, :1]).mean(1).to(residuals.dtype)
            elapsed = elapsed.reshape(-1, *[1] * (residuals.ndim - 1))
            residuals = residuals / (elapsed.clamp(min=1e-30) * dynamics.statistics.rate_scale)
        return torch.where(counted, residuals, 0).square().sum(), predicted[:, -1].detach()

    def _with_given(self, latent: Tensor, truth: Tensor, observed: Tensor) -> Tensor:
        """With the last `given` of the visible channels taken from the data."""
        stop = observed.shape[-1]
        part = slice(stop - self.given, stop)
        known = torch.where(observed[..., part], truth[..., part], latent[..., part])
        return torch.cat([latent[..., : part.start], known, latent[..., stop:]], -1)

    def _complete(self, batch: Batch, snapshot: int) -> Tensor:
        """Whether each sample's state is complete enough to start from, shaped to broadcast."""
        seen = batch.observed[:, snapshot] | ~self.dynamics.statistics.evolving
        complete = seen.flatten(1).float().mean(1) > _COMPLETE
        # If no sample of the global batch is, all of them count.
        return (complete | ~all_rows(complete).any()).reshape(-1, *[1] * (seen.ndim - 1))


def _fused(field: VectorField) -> VectorField:
    """Compile one call of the network. A whole unrolled rollout would take many minutes to."""
    compiled = torch.compile(field, dynamic=False)

    def uniform(state: Tensor, time: Tensor, inputs: Tensor | None) -> Tensor:
        # Each other layout or need for a gradient would be compiled anew.
        state = state if state.requires_grad else state.detach().requires_grad_()
        # On a machine with no C compiler or Triton, torch then warns and runs it uncompiled.
        with torch._dynamo.config.patch(suppress_errors=True):
            return compiled(state.flatten().view(state.shape), time.contiguous(), inputs)

    return uniform
