"""Scales of the training split. They are buffers, so a checkpoint needs no data."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from lit_node.data.layout import Layout
from lit_node.data.trajectory import Trajectory
from lit_node.support.errors import require

# In standard deviations.
_NEAR_ZERO = 10


class Statistics(nn.Module):
    """Per channel, the mean, the standard deviation, and the RMS rate in deviations per time."""

    mean: Tensor
    scale: Tensor
    rate_scale: Tensor
    mean_field: Tensor
    evolving: Tensor
    interval: Tensor

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(layout.channels, dtype=torch.float64))
        self.register_buffer("scale", torch.ones(layout.channels, dtype=torch.float64))
        self.register_buffer("rate_scale", torch.ones(layout.channels))
        self.register_buffer("mean_field", torch.zeros(layout.shape, dtype=torch.float64))
        self.register_buffer("evolving", torch.ones(layout.shape, dtype=torch.bool))
        self.register_buffer("interval", torch.ones((), dtype=torch.float64))

    def padded(self, hidden: int) -> dict[str, Tensor]:
        """The buffers for a state with extra channels, which start at 0 and move as the rest do."""
        fills = {"mean": 0, "scale": 1, "mean_field": 0}
        buffers = {
            k: nn.functional.pad(getattr(self, k), (0, hidden), value=v) for k, v in fills.items()
        }
        buffers["rate_scale"] = torch.cat([self.rate_scale, self.rate_scale.mean().expand(hidden)])
        moving = self.evolving.any(-1, keepdim=True).expand(*self.evolving.shape[:-1], hidden)
        return buffers | {
            "evolving": torch.cat([self.evolving, moving], -1),
            "interval": self.interval,
        }

    def on(self, layout: Layout, evolving: Tensor) -> Statistics:
        """For another mesh, where all that is known of the mean field is each channel's mean."""
        other = Statistics(layout)
        other._buffers |= self._buffers
        other.mean_field, other.evolving = self.mean.expand(layout.shape).clone(), evolving
        return other

    def keep_zero(self) -> None:
        """Stop centring the channels whose own zero lies near their values.

        Laws such as mass action have few terms about that zero, and many about the mean. A far
        zero, as of a temperature in kelvin, would only make all products look alike.
        """
        self.mean.masked_fill_(self.mean.abs() < _NEAR_ZERO * self.scale, 0)

    def drop_scaling(self) -> None:
        self.mean.zero_()
        self.scale.fill_(1)
        self.rate_scale.fill_(1)

    def fill(self, state: Tensor) -> Tensor:
        """Put the training mean where a value is missing."""
        return torch.where(state.isnan(), self.mean_field, state)

    @staticmethod
    def of(trajectories: Sequence[Trajectory]) -> Statistics:
        layout = trajectories[0].layout
        shape = (layout.geometry.size, layout.channels)
        # Sums about a typical value keep a small fluctuation on a large mean exact.
        origin = torch.from_numpy(trajectories[0].states[0]).double().reshape(shape)
        origin = origin.nanmedian(0).values.nan_to_num()
        count, total, square, steps, change = torch.zeros(5, *shape, dtype=torch.float64)
        for trajectory in trajectories:
            for rows in trajectory.blocks():
                wider = slice(rows.start, rows.stop + 1)
                values = torch.from_numpy(trajectory.states[wider]).reshape(-1, *shape) - origin
                rates = (
                    values.diff(dim=0) / torch.tensor(trajectory.times[wider]).diff()[:, None, None]
                )
                values = values[: rows.stop - rows.start]
                count += values.isfinite().sum(0)
                total += values.nansum(0)
                square += values.square().nansum(0)
                steps += rates.isfinite().sum(0)
                change += rates.square().nansum(0)
        for name, seen in zip(layout.names, count.sum(0), strict=True):
            require(seen > 1, f"{name} has under two values in the training split. Leave it out.")
        intervals = np.concatenate([np.diff(trajectory.times) for trajectory in trajectories])
        mean = total.sum(0) / count.sum(0)
        scale = (square.sum(0) / count.sum(0) - mean.square()).clamp(min=0).sqrt()
        speed = (change.sum(0) / steps.sum(0)).sqrt()
        # A channel that is never read twice in a row is taken to move a deviation per interval.
        speed = torch.where(steps.sum(0) > 0, speed, scale / np.median(intervals))
        # A solver's round-off in a channel that should be constant is no signal to magnify.
        dust = (scale < 1e-30) | (scale < 1e-13 * (origin + mean).abs())
        scale, speed = scale.masked_fill(dust, 0), speed.masked_fill(dust, 0)
        require(speed.any(), "The training split never changes in time, so it holds no dynamics.")

        statistics = Statistics(layout)
        statistics.mean = origin + mean
        statistics.scale = torch.where(scale > 0, scale, 1)
        statistics.rate_scale = torch.where(speed > 0, speed / statistics.scale, 1).float()
        mean_field = origin + torch.where(count > 0, total / count, mean)
        statistics.mean_field = mean_field.reshape(layout.shape)
        statistics.evolving = (layout.geometry.mask[:, None] & (speed > 0)).reshape(layout.shape)
        statistics.interval.fill_(float(f"{np.median(intervals):.12g}"))
        return statistics.on(layout, statistics.evolving) if layout.own_mesh else statistics
