"""The values of a state that sensors can read, and the kernels that join them."""

from functools import cached_property

import torch
from torch import Tensor

from lit_node.model.model import Model
from lit_node.support.errors import require

# The DEIM paper observes 256 of its 128 x 128 values, which is one in 64.
_VALUES_PER_SENSOR, _LARGEST_DEFAULT_BUDGET = 64, 256
# The most values (2 GB in float64) that an array whose size a setting decides may hold.
MAX_VALUES = 2**28


class ObservationSpace:
    """What a policy and a spreading know of a model. Vectors run over (point, channel) pairs.

    Attributes:
        usable: Which pairs may hold a sensor.
        budget: The number of sensors.
        spacing: The distance between neighbours if the sensors covered the domain evenly.
        scale: Each pair's standard deviation in the training data.
    """

    def __init__(self, model: Model, budget: int | None = None, seed: int = 0) -> None:
        self.model, self.device, self.statistics = model, model.device, model.statistics
        self.geometry, self.channels = model.layout.geometry, model.layout.channels
        # A value that the model never changes could not recover from a correction.
        self.usable = (
            self.geometry.usable(self.channels).to(self.device)
            & model.statistics.evolving.flatten()
        )
        available = int(self.usable.sum())
        self.budget = budget or min(
            _LARGEST_DEFAULT_BUDGET, max(1, round(available / _VALUES_PER_SENSOR))
        )
        require(
            self.budget <= available,
            f"The budget of {self.budget} sensors is above the {available} values that can be "
            "observed. Lower the budget.",
        )
        self.spacing = self.geometry.spacing(max(1, self.budget / self.channels))
        self.scale = self.statistics.scale.repeat(self.geometry.size)
        self._generator = torch.Generator().manual_seed(seed)

    @cached_property
    def typical_change(self) -> Tensor:
        """The training data's RMS change from one snapshot to the next."""
        speed = self.statistics.rate_scale.repeat(self.geometry.size)
        return self.scale * speed * self.statistics.interval

    def require_room(self, setting: str, count: int, values_each: int) -> None:
        """Refuse a setting that would fill the memory with `count` arrays of `values_each`."""
        require(
            count * values_each <= MAX_VALUES,
            f"{setting} is {count}, which needs {count * values_each * 8 / 1e9:.3g} GB here. "
            f"Lower it to {MAX_VALUES // values_each} or less.",
        )

    # Random numbers are drawn on the CPU, so that a seed means the same on every device.
    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self._generator, dtype=torch.float64).to(self.device)

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self._generator).to(self.device, torch.float64)

    def best(self, scores: Tensor) -> Tensor:
        """The `budget` usable pairs that score highest."""
        return scores.masked_fill(~self.usable, -torch.inf).topk(self.budget).indices

    def squared_chords(self, sensors: Tensor) -> Tensor:
        """The squared distances among sensors, which are infinite between different channels."""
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

    def kernel_sum_float32(self, sensors: Tensor, heights: Tensor, width: float) -> Tensor:
        """`kernel_sum` in single precision, which is twice as quick."""
        size = heights.abs().amax(-1, keepdim=True).clamp(min=1e-300)
        return self.kernel_sum(sensors, (heights / size).float(), width) * size
