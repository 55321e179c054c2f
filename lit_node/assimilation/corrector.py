"""A policy and a spreading, put together as a `Method` asks."""

from typing import Any

import torch
from torch import Tensor

from lit_node.assimilation.background import BackgroundVariance
from lit_node.assimilation.method import POLICIES, SPREADINGS, Method
from lit_node.assimilation.policies import Policy
from lit_node.assimilation.space import ObservationSpace
from lit_node.assimilation.spreading import Spreading
from lit_node.model.model import Model


class Corrector:
    """It refuses, when it is made, a method that does not fit the model."""

    def __init__(self, method: Method, model: Model) -> None:
        self.method = method
        self.space = ObservationSpace(model, method.budget, method.seed)
        self.background: BackgroundVariance | None = None
        self.policy: Policy = self._build(POLICIES[method.policy])
        self.spreading: Spreading = self._build(SPREADINGS[method.spreading])

    def _build(self, kind: Any) -> Any:
        if not kind.uses_background:
            return kind(self.space, **self.method.settings_of(kind))
        if self.background is None:
            settings = self.method.settings_of(BackgroundVariance)
            self.background = BackgroundVariance(self.space, **settings)
        return kind(self.space, self.background, **self.method.settings_of(kind))

    def add_rate(self, rate: Tensor) -> None:
        """Take in the model's right-hand side (dof,) in the data's units, once per snapshot."""
        # Standardised, so that a channel does not attract sensors by the size of its unit.
        rate = rate / self.space.scale
        self.policy.add_rate(rate)
        if self.background:
            self.background.add_rate(rate)

    def correct(self, states: Tensor, sensors: Tensor, readings: Tensor) -> Tensor:
        """The states (member, dof), corrected by the readings that are not NaN."""
        space = self.space
        # A real sensor may sit on a wall, where the model holds the value.
        heard = (readings.isfinite() & space.usable[sensors]).nonzero()[:, 0]
        if not len(heard):
            return states
        sensors, readings = sensors[heard], readings[heard]
        corrected = self.spreading.correct(states, sensors, readings)
        if self.background:
            innovations = (readings - states[:, sensors].mean(0)) / space.scale[sensors]
            self.background.add_innovations(sensors, innovations)
        return torch.where(space.usable, corrected, states)
