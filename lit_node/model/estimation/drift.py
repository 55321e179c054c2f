"""Signs, which need no truth, that a rollout has left what the model knows.

Where the data conserves a channel's spatial mean, any drift of that mean is a part of the model's
error that shows by itself. If the drift passes what the model showed on its own data, the rest of
the error is assumed to have grown with it. A state of a few variables has no spatial mean, so
there the sign is the distance from the training states.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from lit_node.model.estimation.system import ErrorModel, System, Verdict

# The drift is one of the many directions in which a model errs, so it stands for several times
# its own size. Stored runs were calibrated with this value.
_DRIFT_WEIGHT = 10
# The share of its rate by which a model is expected to err, per deviation from its training states.
_ERROR_PER_DISTANCE = 0.1


def drift(model: System, change: Tensor) -> Tensor:
    """Each channel's spatial mean of a standardised change (*space, channel), over its RMS."""
    geometry = model.layout.geometry
    weights = geometry.on(change.device, "weights") * geometry.on(change.device, "mask")
    change, weights = change.reshape(geometry.size, -1), weights / weights.sum()
    return weights @ change / (weights @ change.square()).sum().sqrt().clamp(min=1e-300)


def novelty(model: System, known: ErrorModel) -> Callable[[float, Tensor, Tensor], Tensor]:
    """A function of (amplitude, latent, its change) that raises the amplitude where it must."""
    new = model.statistics.mean.new_tensor
    if known.latents:
        sample = new(known.latents)
        scale = sample.std(0).clamp(min=1e-300)
        gap = torch.cdist(sample / scale, sample / scale).fill_diagonal_(torch.inf).amin(1).max()

        def by_distance(amplitude: float, latent: Tensor, change: Tensor) -> Tensor:
            beyond = (((sample - latent) / scale).norm(dim=1).min() - gap).clamp(min=0)
            return (amplitude**2 + (_ERROR_PER_DISTANCE * beyond).square()).sqrt()

        return by_distance
    if not known.typical_drift:
        return lambda amplitude, latent, change: new(amplitude)
    least, most = new(known.drift_range).T

    def by_drift(amplitude: float, latent: Tensor, change: Tensor) -> Tensor:
        own = drift(model, change[..., : len(least)])
        excess = torch.maximum(own - most, least - own).clamp(min=0).norm()
        return amplitude + known.amplitude * _DRIFT_WEIGHT * excess / known.typical_drift

    return by_drift


class DriftMonitor:
    """The warning that runs stored by release 0.2.0 keep.

    error(t) = integral of growth (1 + 10 novelty) |dx| / |x|
    """

    def __init__(self, model: System, times: np.ndarray) -> None:
        self.model, self.times = model, times
        geometry = model.layout.geometry
        weights = (geometry.weights * geometry.mask).to(model.device)
        self._weights = weights / weights.sum()
        self._moments = self._weights.new_full((len(times), 4, model.layout.channels), torch.nan)

    def see(self, index: int, state: Tensor, rate: Tensor) -> None:
        statistics = self.model.statistics
        state, rate = (state - statistics.mean) / statistics.scale, rate / statistics.scale
        moments = torch.stack([rate, rate.square(), state.square(), state])
        self._moments[index] = self._weights @ moments.reshape(4, len(self._weights), -1)

    def verdict(self) -> Verdict | None:
        """None if the model has no such calibration."""
        from scipy.spatial import KDTree

        if (known := self.model.calibration) is None:
            return None
        mean_rate, square_rate, square_state, states = self._moments.cpu().numpy().swapaxes(0, 1)
        speed = np.sqrt(square_rate.sum(1) / square_state.sum(1).clip(min=0.01))
        distance = speed * np.diff(self.times, prepend=self.times[0])
        drifts = mean_rate / np.sqrt(square_rate.sum(1, keepdims=True)).clip(min=1e-30)
        excess = np.maximum(drifts - known.high, known.low - drifts).clip(min=0)
        growth = known.growth * (1 + _DRIFT_WEIGHT * np.linalg.norm(excess, axis=1) / known.typical)
        if known.states:
            tree = KDTree(known.states)
            gap = tree.query(known.states, 2)[0][:, 1].max()
            growth = known.growth + (tree.query(np.nan_to_num(states))[0] - gap).clip(min=0)
        growth = np.minimum(growth, 1)
        return Verdict(self.times, np.nan_to_num((growth * distance).cumsum(), nan=np.inf))
