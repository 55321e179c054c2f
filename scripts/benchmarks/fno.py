"""neuraloperator's FNO on the vortex merger, trained against the clock."""

import copy
import math
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from neuralop.models import FNO
from torch import Tensor

from lit_node.data.trajectory import Trajectory

# How often in its training time the FNO is validated, to choose its best weights.
_VALIDATIONS = 12


@dataclass(frozen=True)
class Settings:
    """It predicts the change over `jump` snapshots, and trains on every `coarsening`th point.

    The defaults won on validation data, in a search that changed one setting at a time.
    """

    modes: int = 32
    width: int = 16
    layers: int = 3
    jump: int = 10
    coarsening: int = 2
    batch: int = 2
    learning_rate: float = 1e-2


class Stepper:
    def __init__(self, settings: Settings, train: Trajectory, seed: int) -> None:
        torch.manual_seed(seed)
        self.settings, self.generator = settings, np.random.default_rng(seed)
        every = settings.coarsening
        self.states = (
            torch.from_numpy(train.states[:, ::every, ::every]).movedim(-1, 1).contiguous()
        )
        self.scale = self.states.std()
        self.change = (self.states[settings.jump :] - self.states[: -settings.jump]).std()
        self.network: Any = FNO(
            (settings.modes,) * 2, 1, 1, settings.width, settings.layers, positional_embedding=None
        )

    def step(self, states: Tensor) -> Tensor:
        return states + self.change * self.network(states / self.scale)

    def train(self, budget: float) -> list[tuple[float, Any]]:
        """Train for `budget` seconds, and return the time and the network at even intervals."""
        settings = self.settings
        history: list[tuple[float, Any]] = []
        optimizer, elapsed = torch.optim.Adam(self.network.parameters()), 0.0
        while elapsed < budget:
            start, share = time.perf_counter(), elapsed / budget
            # The same schedule as ours: a short linear warm-up, then cosine decay.
            schedule = min(1, 0.02 + 20 * share) * (1 + math.cos(math.pi * share)) / 2
            optimizer.param_groups[0]["lr"] = settings.learning_rate * schedule
            rows = self.generator.integers(len(self.states) - settings.jump, size=settings.batch)
            pairs = self.states[np.stack([rows, rows + settings.jump], 1)]
            # Random quarter turns teach it the symmetry that our network is given.
            rotated = torch.stack(
                [p.rot90(int(self.generator.integers(4)), (-2, -1)) for p in pairs]
            )
            optimizer.zero_grad()
            (
                (self.step(rotated[:, 0]) - rotated[:, 1]) / self.change
            ).square().mean().sqrt().backward()
            optimizer.step()
            elapsed += time.perf_counter() - start
            if elapsed >= budget * (len(history) + 1) / _VALIDATIONS:
                history.append((elapsed, copy.deepcopy(self.network)))
        return history

    @torch.no_grad()
    def mean_error(self, trajectory: Trajectory) -> float:
        truth = torch.from_numpy(trajectory.states[:: self.settings.jump]).movedim(-1, 1)
        state, errors = truth[:1], []
        for true in truth[1:]:
            state = self.step(state)
            errors.append(float((state - true).norm() / true.norm()))
        return float(np.nan_to_num(np.mean(errors), nan=np.inf))


def trained(
    settings: Settings, train: Trajectory, val: Trajectory, budget: float, seed: int = 0
) -> tuple[Stepper, float, float]:
    """The FNO at its best validation error, that error, and the seconds taken to reach it."""
    stepper, scored = Stepper(settings, train, seed), []
    for elapsed, network in stepper.train(budget):
        stepper.network = network
        scored.append((stepper.mean_error(val), elapsed, stepper.network))
    error, elapsed, stepper.network = min(scored, key=lambda each: each[:2])
    return stepper, error, elapsed
