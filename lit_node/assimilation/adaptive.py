"""The default policy: sensors go where error is expected.

The constants were tuned on the validation split of the symmetric vortex pair.
"""

import math

import torch
from torch import Tensor

from lit_node.assimilation.method import Setting
from lit_node.assimilation.policies import Policy

_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2
# The variance that every point keeps, of a mean of one, so that none goes unwatched.
_FLOOR = 0.005
# In sensor spacings.
_BLUR = 0.25
# The weight of the newest readings in running means.
NEWS = 0.15
# Sensor density grows as the variance to this power.
_CROWDING = 0.8


class ExpectedError:
    """The shape of the error's variance over (point, channel), in standard deviations squared.

    Half comes from the right-hand side, over the window (the energy of its POD) and at this
    instant. Half comes from the gaps that the sensors have lately found.
    """

    def __init__(self, setting: Setting) -> None:
        self.setting, self.count = setting, 0
        self.recent = self.latest = self.surprise = torch.zeros_like(setting.scale)

    def see(self, rate: Tensor) -> None:
        self.count += 1
        self.latest = (rate / self.setting.scale).square()
        self.recent = self.recent.lerp(self.latest, 1 / min(self.count, self.setting.method.window))

    def hear(self, sensors: Tensor, gaps: Tensor) -> None:
        setting = self.setting
        excess = (gaps / setting.scale[sensors]).square() - 1.5 * setting.method.noise**2
        heights = torch.stack([excess, torch.ones_like(gaps)])
        squares, cover = setting.kernel_sum(sensors, heights, 1.4 * _BLUR * setting.spacing)
        change = (squares - cover * self.surprise) / cover.clamp(min=1)
        self.surprise = self.surprise + NEWS * change

    def variance(self) -> Tensor:
        setting = self.setting
        activity = (self.recent + self.latest).reshape(-1, setting.channels)
        activity = setting.geometry.smooth(activity, _BLUR * setting.spacing).flatten()
        parts = torch.stack([activity, self.surprise.clamp(min=0)]) * setting.usable
        shapes = parts / parts.mean(1, keepdim=True).clamp(min=1e-300)
        return (shapes.mean(0) + _FLOOR) * setting.usable


class Adaptive(Policy):
    """Cuts a tour of the domain into stretches of equal expected error, with a sensor in each.

    The sensors slide along their stretches from one correction to the next, so they seldom
    repeat. No ranking is involved: a small change moves a sensor to a neighbour at most.
    """

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.expected, self.phase = ExpectedError(setting), 0.0
        channels = torch.arange(setting.channels)[:, None]
        tour = (setting.geometry.tour * setting.channels + channels).flatten().to(setting.device)
        self.tour = tour[setting.usable[tour]]

    def see(self, rate: Tensor) -> None:
        self.expected.see(rate)

    def hear(self, sensors: Tensor, gaps: Tensor) -> None:
        self.expected.hear(sensors, gaps)

    def select(self) -> Tensor:
        budget = self.setting.budget
        running = (self.expected.variance()[self.tour] ** _CROWDING).cumsum(0)
        self.phase = (self.phase + _GOLDEN_RATIO) % 1
        ranks = torch.arange(budget, device=running.device)
        marks = (ranks.double() + self.phase) * (running[-1] / budget)
        # Sensors that fall on one point move on to the next free ones.
        offsets = (torch.searchsorted(running, marks) - ranks).cummax(0).values
        return self.tour[offsets.clamp(max=len(self.tour) - budget) + ranks]
