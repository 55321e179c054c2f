"""What training compares: rates with time differences, and rollouts with snapshots."""

import torch
from torch import Tensor


def central_rate(states: Tensor, times: Tensor) -> Tensor:
    """The slope, at the middle snapshot, of the polynomial through (sample, snapshot, ...)."""
    count = times.shape[1]
    # A padded segment repeats its last time. Any distinct ones will do, as it is not observed.
    times = torch.where(
        (times.diff() > 0).all(1, keepdim=True), times, torch.arange(count).to(times)
    )
    span = times[:, -1:] - times[:, :1]
    offsets = (times - times[:, count // 2, None]) / span
    powers = offsets[:, None] ** torch.arange(count, device=times.device)[:, None]
    weights = torch.linalg.inv(powers)[:, :, 1] / span
    # The weights sum to zero, so differences lose nothing and round less.
    changes = (states - states[:, count // 2, None]).flatten(2)
    return (weights[:, :, None].to(states.dtype) * changes).sum(1).reshape(states[:, 0].shape)


def mean_square(misses: Tensor, observed: Tensor) -> Tensor:
    """Over the observed values alone."""
    return torch.where(observed, misses, 0).square().sum() / observed.sum().clamp(min=1)
