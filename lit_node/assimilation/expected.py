"""Where a rollout's error is expected to lie.

The constants were tuned on the validation split of the symmetric vortex pair.
"""

from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Tensor

if TYPE_CHECKING:
    from lit_node.assimilation.setting import Setting

# The variance that every point keeps, of a mean of one, so that none goes unwatched.
_FLOOR = 0.005
# In sensor spacings.
_BLUR = 0.25
# The weight of the newest readings in running means.
NEWS = 0.15


class ExpectedError:
    """The shape of the error's variance over (point, channel), in standard deviations squared.

    Half comes from the right-hand side, over the window (the energy of its POD) and at this
    instant. Half comes from the gaps that the sensors have lately found.
    """

    def __init__(self, setting: "Setting") -> None:
        self.setting, self.count = setting, 0
        self.recent = self.latest = self.surprise = torch.zeros_like(setting.scale)

    def see(self, rate: Tensor) -> None:
        self.count += 1
        self.__dict__.pop("variance", None)
        self.latest = (rate / self.setting.scale).square_()
        self.recent = self.recent.lerp(self.latest, 1 / min(self.count, self.setting.method.window))

    def hear(self, sensors: Tensor, gaps: Tensor) -> None:
        setting = self.setting
        excess = (gaps / setting.scale[sensors]).square() - 1.5 * setting.method.noise**2
        heights = torch.stack([excess, torch.ones_like(gaps)])
        squares, cover = setting.rough_sum(sensors, heights, 1.4 * _BLUR * setting.spacing)
        change = (squares - cover * self.surprise) / cover.clamp(min=1)
        self.surprise = self.surprise.add(change, alpha=NEWS)

    @cached_property
    def variance(self) -> Tensor:
        setting = self.setting
        activity = (self.recent + self.latest).reshape(-1, setting.channels)
        activity = setting.geometry.smooth(activity, _BLUR * setting.spacing).flatten()
        parts = torch.stack([activity, self.surprise.clamp(min=0)]) * setting.usable
        shapes = parts / parts.mean(1, keepdim=True).clamp(min=1e-300)
        return (shapes.mean(0) + _FLOOR) * setting.usable
