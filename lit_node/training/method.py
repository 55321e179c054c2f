"""The contract between the LightningModule and a way of training."""

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
import torchmetrics
from torch import Tensor

from lit_node.data.profile import Profile
from lit_node.data.trajectory import Case
from lit_node.model.dynamics import NeuralDynamics
from lit_node.numerics.integrate import TABLEAUS, Solver
from lit_node.support.errors import require, require_at_least, require_positive
from lit_node.training.segments import Segments


@dataclass(frozen=True)
class Settings:
    """The `--model.` options that steer training. `NeuralODE` describes each of them."""

    substeps: int | None
    adjoint: bool
    checkpointing: bool | None
    derivative_epochs: int | None
    rollout_length: int | None
    ramp_epochs: int | None
    loss: Literal["mse", "rmse"]
    optimizer: Literal["soap", "adam"]
    learning_rate: float
    schedule: Literal["cosine", "constant"]
    clip: float | None
    replay: int
    replay_reset: float
    replay_pull: float
    compiled: bool
    # Whether `solver` was auto, which leaves the method to training.
    chooses_solver: bool = False
    physics_only: bool = False

    def check(self, solver: Solver) -> None:
        require_at_least(1, substeps=self.substeps, rollout_length=self.rollout_length)
        require_at_least(0, derivative_epochs=self.derivative_epochs, ramp_epochs=self.ramp_epochs)
        require_at_least(0, replay=self.replay, replay_reset=self.replay_reset)
        require_positive(learning_rate=self.learning_rate, clip=self.clip)
        require(
            not (self.adjoint and solver.method in TABLEAUS),
            f"The adjoint needs a torchdiffeq solver, not {solver.method}. Use dopri5 or "
            "torchdiffeq.rk4.",
        )
        require(
            not (self.adjoint and self.checkpointing), "Choose adjoint or checkpointing, not both."
        )


@dataclass(frozen=True)
class Task:
    """What there is to train, and on what. It holds no test data."""

    dynamics: NeuralDynamics
    profile: Profile
    segments: Segments
    validation: list[Case]
    batch_size: int
    seed: int
    # The number of hidden states that the user asked for, or None to leave it to training.
    hidden: int | None = None


class Position(NamedTuple):
    """Where training stands: batch `number` of the epoch's `batches`, on one of `ranks`.

    `epochs` is the number planned, or 0 if there is no limit. `step` counts optimiser steps.
    """

    epoch: int
    epochs: int
    number: int
    batches: int
    step: int
    rank: int
    ranks: int


class Training:
    """A way of training, as a plain object. `solver` is the one that the model is stepped with.

    If `automatic`, Lightning differentiates what `step` returns and calls the optimiser. If not,
    `step` changes the weights itself, and must leave every rank with the same ones.
    """

    automatic = True
    # Whether the model after each epoch is the best so far, by the method's own use of validation.
    chooses = False

    def __init__(self, task: Task, settings: Settings, solver: Solver) -> None:
        self.task, self.settings, self.solver = task, settings, solver
        self.dynamics = task.dynamics
        # The losses of this epoch's steps so far.
        self.epoch_losses: list[Tensor] = []

    @property
    def device(self) -> torch.device:
        return self.dynamics.statistics.mean.device

    @property
    def finished(self) -> bool:
        """Whether further epochs would gain nothing."""
        return False

    def findings(self) -> list[str]:
        """What training has found out about the data, in sentences for the user."""
        return []

    def generator(self, *key: int) -> np.random.Generator:
        """Keyed on a position, so that a resumed run draws what an unbroken one would."""
        return np.random.default_rng([self.task.seed, *key])

    def start(self) -> None:
        """Once the model is on its device, before a run's first step or a resumed run's."""
        self.epoch_losses = [each.to(self.device) for each in self.epoch_losses]

    def start_epoch(self, position: Position) -> None:
        pass

    def batch(self, position: Position) -> Any:
        """This rank's share of the data for a step. Lightning moves it to the device."""
        return position

    def step(self, batch: Any, position: Position) -> Tensor | None:
        raise NotImplementedError

    def optimizers(self, total_steps: float) -> Any:
        """What Lightning's `configure_optimizers` returns."""
        return None

    def before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        pass

    def before_validation(self) -> None:
        pass

    def epoch_loss(self) -> float:
        """The mean over this epoch's steps so far, leaving out those that blew up."""
        if not self.epoch_losses:
            return math.nan
        mean = torchmetrics.MeanMetric(nan_strategy="ignore", sync_on_compute=False)
        mean.update(torch.stack(self.epoch_losses).cpu().nan_to_num(math.nan, math.nan))
        return float(mean.compute())

    def state_dict(self) -> dict[str, Any]:
        """What resuming needs besides the weights and solver, as tensors and plain values."""
        return {"epoch_losses": list(self.epoch_losses)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.epoch_losses = list(state.get("epoch_losses", []))
