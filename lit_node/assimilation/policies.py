"""Where the DEIM paper puts sensors (section 3.3). No policy sees the truth."""

from typing import Any

import torch
from torch import Tensor

from lit_node.assimilation.space import ObservationSpace
from lit_node.numerics.pod import SlidingPod
from lit_node.numerics.points import select_points

# Distances that agree to this share of a sensor spacing are equal. Otherwise round-off, and with
# it the unit of length, would settle the ties that every regular grid has.
_TIE = 1e-6


class Policy:
    """A policy's settings are its constructor's keyword-only parameters, named as in `Method`."""

    # Whether the constructor also takes the `BackgroundVariance`, after the space.
    uses_background = False
    # Whether its choice can differ from one correction to the next.
    moves = True

    def __init__(self, space: ObservationSpace) -> None:
        self.space = space

    @staticmethod
    def is_random(**settings: Any) -> bool:
        """Whether the seed matters under these settings."""
        return False

    def add_rate(self, rate: Tensor) -> None:
        """Take in the model's right-hand side, in standard deviations, once per snapshot."""

    def select(self) -> Tensor:
        raise NotImplementedError


class Deim(Policy):
    """The DEIM points of the latest `window` right-hand sides (Eq. 19), one for each mode.

    Until the window is full, it uses the snapshots that it has.
    """

    def __init__(self, space: ObservationSpace, *, window: int, modes: int | None) -> None:
        super().__init__(space)
        self.candidates = space.usable.nonzero()[:, 0]
        space.require_room("window", window, max(window, len(self.candidates)))
        self.recent, self.modes = SlidingPod(window), modes or window

    def add_rate(self, rate: Tensor) -> None:
        self.recent.push(rate if len(rate) == len(self.candidates) else rate[self.candidates])

    def select(self) -> Tensor:
        return self.candidates[select_points(self.recent.pod(self.modes).basis)]


class DeimKde(Deim):
    """The DEIM points p_i, and the rest of the budget where they are dense (Eq. 22).

    The kernel density estimate is the sum over i of exp(-|x - p_i|^2 / (2 bandwidth^2)).
    """

    def __init__(
        self, space: ObservationSpace, *, window: int, modes: int | None, bandwidth: float, kde: str
    ) -> None:
        super().__init__(space, window=window, modes=modes)
        self.bandwidth, self.sampled = bandwidth * space.spacing, kde == "sampled"

    @staticmethod
    def is_random(**settings: Any) -> bool:
        return bool(settings["kde"] == "sampled")

    def select(self) -> Tensor:
        space, points = self.space, super().select()
        if len(points) >= space.budget:
            return points[: space.budget]
        ones = torch.ones(len(points), dtype=torch.float64, device=points.device)
        density = space.kernel_sum(points, ones, self.bandwidth)
        if self.sampled:
            # The largest of these keys are a draw from the density without replacement.
            density = density / -space.uniform(len(density)).log()
        # Single precision makes points at equal distances tie, in any unit of length.
        return space.best(density.float().index_fill_(0, points, torch.inf))


class Random(Policy):
    """A uniform draw without replacement, made anew for each correction."""

    @staticmethod
    def is_random(**settings: Any) -> bool:
        return True

    def select(self) -> Tensor:
        return self.space.best(self.space.uniform(len(self.space.usable)))


class Uniform(Policy):
    """Farthest-point sampling, which starts at the middle of the domain.

    Each next point is the farthest from those before it, and has a sensor in every channel.
    """

    moves = False

    def __init__(self, space: ObservationSpace) -> None:
        super().__init__(space)
        geometry, channels, tie = space.geometry, space.channels, _TIE * space.spacing**2
        usable = space.usable.cpu().view(-1, channels)
        inside = usable.any(1).nonzero()[:, 0]
        offsets = geometry.points[inside] - geometry.points[inside].mean(0)
        chosen = [_last_maximum(-offsets.square().sum(1), tie)]
        nearest = torch.full((len(inside),), torch.inf, dtype=torch.float64)
        placed = int(usable[inside[chosen[0]]].sum())
        while placed < space.budget:
            distances = geometry.squared_distances(inside[chosen[-1], None], inside)[0]
            nearest = torch.minimum(nearest, distances)
            nearest[chosen[-1]] = -torch.inf
            chosen.append(_last_maximum(nearest, tie))
            placed += int(usable[inside[chosen[-1]]].sum())
        points = inside[torch.stack(chosen)]
        pairs = points[:, None] * channels + torch.arange(channels)
        self.sensors = pairs[usable[points]][: space.budget].to(space.device)

    def select(self) -> Tensor:
        return self.sensors


def _last_maximum(values: Tensor, tolerance: float) -> Tensor:
    return (values >= values.max() - tolerance).nonzero()[-1, 0]


class TopRhs(Policy):
    """The values at which the latest right-hand side is largest in magnitude."""

    def add_rate(self, rate: Tensor) -> None:
        self.rate = rate

    def select(self) -> Tensor:
        return self.space.best(self.rate.abs())
