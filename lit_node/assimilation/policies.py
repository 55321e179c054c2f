"""Where the DEIM paper puts sensors (section 3.3). No policy sees the truth."""

import torch
from torch import Tensor

from lit_node.assimilation.setting import Setting
from lit_node.numerics.pod import SlidingPod
from lit_node.numerics.points import select_points


class Policy:
    def __init__(self, setting: Setting) -> None:
        self.setting = setting

    def see(self, rate: Tensor) -> None:
        """Take note of the model's right-hand side, once per snapshot."""

    def select(self) -> Tensor:
        raise NotImplementedError


class Deim(Policy):
    """One point per snapshot in the window, of the part that exists until it fills."""

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.recent = SlidingPod(setting.method.window)
        self.candidates = setting.usable.nonzero()[:, 0]

    def see(self, rate: Tensor) -> None:
        self.recent.push(rate if len(rate) == len(self.candidates) else rate[self.candidates])

    def select(self) -> Tensor:
        return self.candidates[
            select_points(self.recent.pod(self.setting.method.modes or self.recent.window).basis)
        ]


class DeimKde(Deim):
    """The DEIM points, and the rest of the budget where they are dense (Eq. 22)."""

    def select(self) -> Tensor:
        setting, points = self.setting, super().select()
        if len(points) >= setting.budget:
            return points[: setting.budget]
        ones = torch.ones(len(points), dtype=torch.float64, device=points.device)
        density = setting.kernel_sum(points, ones, setting.method.bandwidth * setting.spacing)
        if setting.method.kde == "sampled":
            # The largest of these keys are a draw from the density without replacement.
            density = density / -setting.uniform(len(density)).log()
        density[points] = torch.inf
        return setting.best(density)


class Random(Policy):
    def select(self) -> Tensor:
        return self.setting.best(self.setting.uniform(len(self.setting.usable)))


class Uniform(Policy):
    """Even in space: each point is the farthest from those before it, and has every channel."""

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        geometry, channels = setting.geometry, setting.channels
        usable = setting.usable.cpu().view(-1, channels)
        inside = usable.any(1).nonzero()[:, 0]
        offsets = geometry.points[inside] - geometry.points[inside].mean(0)
        chosen = [offsets.square().sum(1).argmin()]
        nearest = torch.full((len(inside),), torch.inf, dtype=torch.float64)
        placed = int(usable[inside[chosen[0]]].sum())
        while placed < setting.budget:
            distances = geometry.squared_distances(inside[chosen[-1], None], inside)[0]
            nearest = torch.minimum(nearest, distances)
            nearest[chosen[-1]] = -1
            chosen.append(nearest.argmax())
            placed += int(usable[inside[chosen[-1]]].sum())
        points = inside[torch.stack(chosen)]
        pairs = points[:, None] * channels + torch.arange(channels)
        self.sensors = pairs[usable[points]][: setting.budget].to(setting.device)

    def select(self) -> Tensor:
        return self.sensors


class TopRhs(Policy):
    """Where the latest right-hand side is largest."""

    def see(self, rate: Tensor) -> None:
        self.rate = rate

    def select(self) -> Tensor:
        return self.setting.best(self.rate.abs())
