"""Training the closure, together with the terms' weights, by stochastic gradient descent."""

import math
import os
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from lit_node.numerics.integrate import Solver
from lit_node.training.field.shooting import Shots, ShotSource, field_of, loss_of
from lit_node.training.method import Settings
from lit_node.training.optimizer import Soap

E = lambda k, d: float(os.environ.get(k, d))

# Work is counted in points per perceptron and call. A call costs this much whatever its size.
_CALL_OVERHEAD = 8000
_TERM_WORK = 500
# Of one training step. A dearer one is taken only now and then, so an epoch's time stays bounded.
_STEP_WORK = E("WORK", 2e5)
# The segments grow to this many intervals, so that the closure learns to damp its own errors.
_LONGEST = int(E("LONG", 4))
# The weights are already fitted, and only make room for the closure.
_WEIGHTS_PACE = E("WP", 0.3)


class ClosureDescent:
    """SOAP on the root mean square miss of short segments, over `total` training steps."""

    def __init__(self, source: ShotSource, settings: Settings) -> None:
        self.dynamics, self.source, self.settings = source.dynamics, source, settings
        self.network = network = field_of(self.dynamics)
        assert network.closure
        groups: list[Any] = [network.closure.parameters(), [network.weights]]
        groups += [network.filters.parameters()] if network.filters else []
        kind = Soap if settings.optimizer == "soap" else torch.optim.Adam
        self.optimizer = kind([{"params": list(each)} for each in groups])
        self.credit, self.taken = 0.0, 0

    def switch_on(self, miss: float) -> None:
        """`miss` is what the terms leave of one interval's change."""
        assert self.network.closure
        self.network.structure = replace(self.network.structure, closed=True)
        self.network.closure.size.fill_(min(1, miss))

    def step(self, solver: Solver, progress: float, generator: np.random.Generator) -> float | None:
        """The loss, or None if this step is saved up towards a dearer one."""
        network, settings = self.network, self.settings
        assert network.closure
        longest = min(settings.rollout_length or _LONGEST, self.source.longest)
        intervals = round(longest ** min(1, E("RAMP", 1.25) * progress))
        calls = solver.stages * solver.substeps(float(self.dynamics.statistics.interval))
        points = network.grid.size * (1 + network.grid.ndim)
        count = max(1, round(E("B", 1) * _CALL_OVERHEAD / points))
        work = (
            calls
            * intervals
            * (count * points + _CALL_OVERHEAD + _TERM_WORK * len(network.structure.entries))
        )
        self.credit += _STEP_WORK
        losses = []
        while self.credit >= work:
            self.credit -= work
            losses.append(
                self._descend(solver, self.source.draw(count, intervals, generator), progress)
            )
        return float(np.mean(losses)) if losses else None

    def _descend(self, solver: Solver, shots: Shots, progress: float) -> float:
        network, groups = self.network, self.optimizer.param_groups
        assert network.closure
        variables = [each for group in groups for each in group["params"]]
        loss, gradients = loss_of(network, solver, shots, shots.states[:, 0], variables)
        for variable, gradient in zip(variables, gradients, strict=True):
            variable.grad = gradient / (2 * math.sqrt(loss) + 1e-30)
        self.taken += 1
        rate = (
            E("LR", self.settings.learning_rate)
            * min(1, self.taken / 50)
            * (1 + math.cos(math.pi * progress))
            / 2
        )
        size = float(network.closure.size)
        for group, pace in zip(groups, (1, _WEIGHTS_PACE * size, size), strict=False):
            group["lr"] = rate * pace
        # A segment that blew up must not reach the weights.
        norm = torch.nn.utils.clip_grad_norm_(variables, self.settings.clip or math.inf)
        if math.isfinite(loss) and norm.isfinite():
            self.optimizer.step()
        self.optimizer.zero_grad()
        return math.sqrt(loss)

    def state_dict(self) -> dict[str, Any]:
        return {
            "optimizer": self.optimizer.state_dict(),
            "credit": self.credit,
            "taken": self.taken,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(state["optimizer"])
        self.credit, self.taken = state["credit"], state["taken"]
