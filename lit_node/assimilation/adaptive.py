"""The default policy: sensors go where error is expected."""

import math

import torch
from torch import Tensor

from lit_node.assimilation.policies import Policy
from lit_node.assimilation.setting import Setting

_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2
# Sensor density grows as the variance to this power.
_CROWDING = 0.8


class Adaptive(Policy):
    """Cuts a tour of the domain into stretches of equal expected error, with a sensor in each.

    The sensors slide along their stretches from one correction to the next, so they seldom
    repeat. No ranking is involved: a small change moves a sensor to a neighbour at most.
    """

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.phase = 0.0
        channels = torch.arange(setting.channels)[:, None]
        tour = (setting.geometry.tour * setting.channels + channels).flatten().to(setting.device)
        self.tour = tour[setting.usable[tour]]

    def select(self) -> Tensor:
        budget = self.setting.budget
        running = self.setting.expected.variance[self.tour].log_().mul_(_CROWDING).exp_().cumsum(0)
        self.phase = (self.phase + _GOLDEN_RATIO) % 1
        ranks = torch.arange(budget, device=running.device)
        marks = (ranks.double() + self.phase) * (running[-1] / budget)
        # Sensors that fall on one point move on to the next free ones.
        offsets = (torch.searchsorted(running, marks) - ranks).cummax(0).values
        return self.tour[offsets.clamp(max=len(self.tour) - budget) + ranks]
