"""Training by stochastic gradient descent, which suits any network."""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_node.numerics.integrate import Solver
from lit_node.support.errors import require
from lit_node.support.ranks import all_rows
from lit_node.training.curriculum import STENCIL, Curriculum
from lit_node.training.losses import Losses, central_rate
from lit_node.training.memory import require_room, step_bytes, total_memory
from lit_node.training.method import Position, Settings, Task, Training
from lit_node.training.optimizer import Soap, adam, cosine_factor, skip_unless_finite
from lit_node.training.replay import ReplayPool
from lit_node.training.segments import Batch, Request, SegmentSampler
from lit_node.training.step_size import measured_step

# The longest interval may be this many times the median, by which fixed steps are measured.
_UNEVEN = 1000


def _require_even_enough(task: Task, solver: Solver) -> None:
    trajectories = [*task.segments.trajectories, *(case.trajectory for case in task.validation)]
    longest = max(np.diff(each.times).max(initial=0) for each in trajectories)
    ratio = longest / float(task.dynamics.statistics.interval)
    require(
        solver.is_adaptive or ratio <= _UNEVEN,
        f"The longest interval is {ratio:.3g} times the median, and fixed solver steps allow "
        f"{_UNEVEN}. For a table, leave out --model.network; else use --model.solver dopri5.",
    )


class GradientDescent(Training):
    """Matches the network to time differences, and then its rollouts to random segments."""

    def __init__(self, task: Task, settings: Settings, solver: Solver) -> None:
        super().__init__(task, settings, solver)
        longest = int(task.segments.lengths.max()) - 1
        hidden = bool(self.dynamics.hidden)
        self.curriculum = Curriculum(settings, longest, hidden)
        self.pool = None
        if settings.replay:
            self.pool = ReplayPool(settings.replay, settings.replay_reset, settings.replay_pull)
        self.losses = Losses(
            self.dynamics,
            settings.loss == "rmse",
            bool(settings.checkpointing),
            settings.adjoint,
            self.pool,
            task.segments.interval_range,
            given=len(task.segments.trajectories[0].layout.given),
        )
        self._requests: Iterator[Request] | None = None
        _require_even_enough(task, solver)
        # Segments that cannot fit, in the memory or in the data, are refused before training.
        self._require_room()
        task.segments.draw(1, self.curriculum.intervals + 1, np.random.default_rng(0))

    def _require_room(self) -> None:
        """Choose checkpointing, if that was left open, and refuse a step that cannot fit."""
        sample, intervals = self.task.segments.spread(1), self.curriculum.intervals

        def size(recomputed: bool) -> int:
            one = step_bytes(self.dynamics, self.solver, sample, intervals, recomputed)
            return self.task.batch_size * one

        if self.settings.checkpointing is None and not self.settings.adjoint:
            self.losses.checkpointing = size(False) > total_memory(self.device) / 2
        require_room(size(self.losses.checkpointing or self.settings.adjoint), self.device)

    def _matches_derivatives(self, position: Position) -> bool:
        return position.epoch < self.curriculum.derivative_epochs(position.epochs)

    def start(self) -> None:
        super().start()
        self.task.segments.keep_on(self.device)
        if self.settings.compiled and self.device.type != "cuda":
            self.losses.compile(dynamic=False)

    def start_epoch(self, position: Position) -> None:
        self._requests = None
        # The model is now on its device, and the measured substeps may have grown.
        if not self._matches_derivatives(position):
            self._require_room()

    def batch(self, position: Position) -> Batch:
        task = self.task
        if self._requests is None:
            snapshots = self.curriculum.snapshots(position.epoch, position.epochs)
            sampler = SegmentSampler(
                task.segments,
                lambda: (position.epoch, position.number, snapshots),
                task.batch_size,
                position.batches,
                task.seed,
                position.rank,
                position.ranks,
                from_first=bool(self.dynamics.hidden),
            )
            self._requests = iter(sampler)
        return task.segments[next(self._requests)]

    def step(self, batch: Batch, position: Position) -> Tensor:
        if self.settings.compiled and self.device.type == "cuda":
            self.losses.fused = True
            self.losses.record(self.solver)
        full = torch.autocast(self.device.type, enabled=False)
        with nullcontext() if self.dynamics.network.takes_half_precision else full:
            if self._matches_derivatives(position):
                loss = self.losses.derivative(batch)
            elif self.pool:
                drawn = self.pool.draw(batch, self.task.segments, self.generator(position.step))
                loss = self.losses.rollout(drawn, self.solver)
            else:
                loss = self.losses.rollout(batch, self.solver)
        rooted = self.settings.loss == "rmse"
        if rooted:
            loss = (loss + 1e-20).sqrt()
        self.epoch_losses.append(loss.detach())
        if position.ranks > 1:
            # DDP waits for every parameter's gradient, even one that this loss does not use.
            loss = loss + 0 * sum(parameter.sum() for parameter in self.dynamics.parameters())
        with full:
            return loss + self._side_loss(batch, position) if rooted else loss

    def _side_loss(self, batch: Batch, position: Position) -> Tensor | float:
        """Every rank works out the same one, from the global batch."""

        def sample() -> tuple[Tensor, Tensor]:
            latents = self.losses.encode(batch.states[:, :STENCIL])
            rates = central_rate(latents, batch.times[:, :STENCIL])
            return all_rows(latents[:, latents.shape[1] // 2]), all_rows(rates)

        seed = int(self.generator(position.step).integers(2**62))
        return self.dynamics.network.side_loss(sample, torch.Generator().manual_seed(seed))

    def optimizers(self, total_steps: float) -> Any:
        kind = Soap if self.settings.optimizer == "soap" else adam
        optimizer = kind(self.dynamics.parameters(), lr=self.settings.learning_rate)
        if self.settings.schedule == "constant":
            return optimizer
        require(
            math.isfinite(total_steps),
            "The cosine schedule needs an end. Set --trainer.max_epochs.",
        )
        scheduler = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: cosine_factor(step, total_steps)
        )
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]

    def before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        limit = self.settings.clip or math.inf
        norm = torch.nn.utils.clip_grad_norm_(self.dynamics.parameters(), limit)
        # A segment that blew up must not reach the weights.
        skip_unless_finite(optimizer, norm)

    def before_validation(self) -> None:
        if not self.settings.substeps:
            step = measured_step(self.solver, self.dynamics, self.task.segments.spread(4))
            self.solver = replace(self.solver, max_step=step)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"replay": self.pool.state_dict() if self.pool else None}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if self.pool and state["replay"]:
            self.pool.load_state_dict(state["replay"])
