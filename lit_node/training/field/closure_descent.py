"""Training the closure, together with the terms' weights, by stochastic gradient descent."""

import math
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np
import torch

from lit_node.numerics.integrate import Solver
from lit_node.training.field.shooting import Shots, ShotSource, field_of, loss_of
from lit_node.training.method import Settings
from lit_node.training.optimizer import Soap

# Work is counted in points, once for each perceptron and call of the network. Whatever its size,
# a call costs as much as this many points, and each term this many more.
_CALL_WORK, _TERM_WORK = 8000, 500
# Each of an epoch's batches is allowed this much, and descent takes as many steps as that pays
# for. So an epoch takes about the same time on any problem, and no clock decides anything.
_BATCH_WORK = 2e5
# Over this share of training the segments grow to this many intervals, so that the closure learns
# to damp its own errors.
_GROWING, _LONGEST = 0.8, 4
# The weights are already fitted, and only make room for the closure.
_WEIGHTS_PACE = 0.3
_WARM_UP_STEPS = 50


class ClosureDescent:
    """SOAP on the root mean square miss of short segments, with a cosine learning rate."""

    def __init__(self, source: ShotSource, settings: Settings) -> None:
        self.source, self.settings, self.network = source, settings, field_of(source.dynamics)
        assert self.network.closure
        self.closure, filters = self.network.closure, self.network.filters
        groups: list[Any] = [self.closure.parameters(), [self.network.weights]]
        groups += [filters.parameters()] if filters else []
        kind = Soap if settings.optimizer == "soap" else torch.optim.Adam
        self.optimizer = kind([{"params": list(each)} for each in groups])
        self.credit, self.taken = 0.0, 0

    def switch_on(self, miss: float) -> None:
        """`miss` is what the terms leave of one interval's change."""
        if not self.network.structure.closed:
            self.network.structure = replace(self.network.structure, closed=True)
            self.closure.size.fill_(min(1, miss))

    def step(self, solver: Solver, progress: float, generator: np.random.Generator) -> float | None:
        """One batch's worth of descent. It returns the loss, or None while it saves for a step."""
        grid, terms = self.network.grid, len(self.network.structure.entries)
        longest = min(self.settings.rollout_length or _LONGEST, self.source.longest)
        intervals = round(longest ** min(1, progress / _GROWING))
        calls = solver.stages * solver.substeps(float(self.source.dynamics.statistics.interval))
        points = grid.size * (1 + grid.ndim)
        count = max(1, round(_CALL_WORK / points))
        work = calls * intervals * (count * points + _CALL_WORK + _TERM_WORK * terms)
        steps, self.credit = divmod(self.credit + _BATCH_WORK, work)
        batches = (self.source.draw(count, intervals, generator) for _ in range(int(steps)))
        losses = [self._descend(solver, shots, progress) for shots in batches]
        return fmean(losses) if losses else None

    def _descend(self, solver: Solver, shots: Shots, progress: float) -> float:
        groups, size = self.optimizer.param_groups, float(self.closure.size)
        variables = [each for group in groups for each in group["params"]]
        loss, gradients = loss_of(self.network, solver, shots, shots.states[:, 0], variables)
        for variable, gradient in zip(variables, gradients, strict=True):
            variable.grad = gradient / (2 * math.sqrt(loss) + 1e-30)
        self.taken += 1
        share = min(1, self.taken / _WARM_UP_STEPS) * (1 + math.cos(math.pi * progress)) / 2
        for group, pace in zip(groups, (1, _WEIGHTS_PACE * size, size), strict=False):
            group["lr"] = self.settings.learning_rate * share * pace
        # A segment that blew up must not reach the weights.
        norm = torch.nn.utils.clip_grad_norm_(variables, self.settings.clip or math.inf)
        if math.isfinite(loss) and norm.isfinite():
            self.optimizer.step()
        self.optimizer.zero_grad()
        return math.sqrt(loss)

    def state_dict(self) -> dict[str, Any]:
        return {"optimizer": self.optimizer.state_dict(), "steps": (self.credit, self.taken)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(state["optimizer"])
        self.credit, self.taken = state["steps"]
