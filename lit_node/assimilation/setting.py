"""A method as it applies to one model."""

from functools import cached_property

import torch
from torch import Tensor

from lit_node.assimilation.expected import ExpectedError
from lit_node.assimilation.method import Method
from lit_node.model.model import Model
from lit_node.support.errors import require


class Setting:
    """Vectors run over (point, channel) pairs."""

    def __init__(self, method: Method, model: Model) -> None:
        self.method, self.device = method, model.device
        self.geometry, self.channels = model.layout.geometry, model.layout.channels
        # A value that the model never changes could not recover from a correction.
        self.usable = (
            self.geometry.usable(self.channels).to(self.device)
            & model.statistics.evolving.flatten()
        )
        available = int(self.usable.sum())
        self.budget = method.budget or min(256, max(1, round(available / 64)))
        require(
            self.budget <= available,
            f"The budget of {self.budget} sensors is above the {available} values that can be "
            "observed. Lower the budget.",
        )
        self.spacing = self.geometry.spacing(max(1, self.budget / self.channels))
        self.statistics = model.statistics
        self.scale = self.statistics.scale.repeat(self.geometry.size)
        self._generator = torch.Generator().manual_seed(method.seed)

    @cached_property
    def expected(self) -> ExpectedError:
        return ExpectedError(self)

    @cached_property
    def typical_change(self) -> Tensor:
        """The training data's RMS change from one snapshot to the next."""
        speed = self.statistics.rate_scale.repeat(self.geometry.size)
        return self.scale * speed * self.statistics.interval

    # Drawn on the CPU, so that a seed means the same on every device.
    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self._generator, dtype=torch.float64).to(self.device)

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self._generator).to(self.device, torch.float64)

    def best(self, scores: Tensor, count: int | None = None) -> Tensor:
        """The usable pairs that score highest."""
        return scores.masked_fill(~self.usable, -torch.inf).topk(count or self.budget).indices

    def squared_chords(self, sensors: Tensor) -> Tensor:
        """Among sensors; infinite between different channels."""
        points, channel = sensors // self.channels, sensors % self.channels
        squares = self.geometry.squared_chords(points, points)
        apart = self.channels > 1
        return squares.masked_fill_(channel[:, None] != channel, torch.inf) if apart else squares

    def kernel_sum(self, sensors: Tensor, heights: Tensor, width: float) -> Tensor:
        """Gaussians of heights (..., sensor) about the sensors, each in its own channel."""
        if self.channels == 1:
            return self.geometry.kernel_sum(sensors, heights, width)
        own = sensors % self.channels == torch.arange(self.channels, device=self.device)[:, None]
        sums = self.geometry.kernel_sum(
            sensors // self.channels, heights[..., None, :] * own, width
        )
        return sums.mT.flatten(-2)

    def rough_sum(self, sensors: Tensor, heights: Tensor, width: float) -> Tensor:
        """`kernel_sum` in single precision, which is twice as quick."""
        size = heights.abs().amax(-1, keepdim=True).clamp(min=1e-300)
        return self.kernel_sum(sensors, (heights / size).float(), width) * size
