"""The variance of the background error: where a rollout is expected to be wrong."""

from functools import cached_property

import torch
from torch import Tensor

from lit_node.assimilation.space import ObservationSpace

# The weight of the newest readings in running means. They then remember about seven corrections,
# which averages out the luck of the sensors' places and still follows a moving error.
FORGETTING = 0.15
# The variance that every point keeps, where the mean is one, so that no region goes unwatched.
_VARIANCE_FLOOR = 0.005
# The widths, in sensor spacings, over which the right-hand side and the innovations are smoothed.
# Sensors cannot resolve finer detail, and the innovations are known only at the sensors.
_RATE_BLUR, _INNOVATION_BLUR = 0.25, 0.35
# A squared innovation counts as error only beyond this many noise variances, so that noise alone
# attracts no sensors.
_NOISE_MARGIN = 1.5


class BackgroundVariance:
    """The diagonal of the background covariance B over (point, channel), up to a factor.

        diag B = (a / mean a + s / mean s) / 2 + floor

    The activity a is the smoothed square of the right-hand side, averaged over `window` snapshots
    and at this instant, since a model errs where the state changes. s is a running mean of the
    squared innovations, less the noise. Both are in standard deviations of the training data.
    """

    def __init__(self, space: ObservationSpace, *, window: int, noise: float) -> None:
        self.space, self.window, self.noise, self._count = space, window, noise, 0
        self.mean_activity = self._activity = self._excess = torch.zeros_like(space.scale)

    def add_rate(self, rate: Tensor) -> None:
        """Take in a standardised right-hand side, once per snapshot."""
        self._count += 1
        self.__dict__.pop("variance", None)
        self._activity = rate.square()
        weight = 1 / min(self._count, self.window)
        self.mean_activity = self.mean_activity.lerp(self._activity, weight)

    def add_innovations(self, sensors: Tensor, innovations: Tensor) -> None:
        """Take in the standardised differences between readings and the forecast."""
        excess = innovations.square() - _NOISE_MARGIN * self.noise**2
        heights = torch.stack([excess, torch.ones_like(innovations)])
        width = _INNOVATION_BLUR * self.space.spacing
        squares, coverage = self.space.kernel_sum_float32(sensors, heights, width)
        change = (squares - coverage * self._excess) / coverage.clamp(min=1)
        self._excess = self._excess.add(change, alpha=FORGETTING)

    @cached_property
    def variance(self) -> Tensor:
        space = self.space
        activity = (self.mean_activity + self._activity).reshape(-1, space.channels)
        activity = space.geometry.smooth(activity, _RATE_BLUR * space.spacing).flatten()
        parts = torch.stack([activity, self._excess.clamp(min=0)]) * space.usable
        shapes = parts / parts.mean(1, keepdim=True).clamp(min=1e-300)
        return (shapes.mean(0) + _VARIANCE_FLOOR) * space.usable
