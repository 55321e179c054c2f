"""The ensemble Kalman filter."""

from typing import Any

import torch
from torch import Tensor

from lit_node.assimilation.space import ObservationSpace
from lit_node.assimilation.spreading import Spreading, require_solvable

# The least noise level, in standard deviations: exact readings would make the analysis singular.
_LEAST_NOISE = 1e-3
# The localisation's width in sensor spacings, at which neighbouring sensors' reaches just meet.
_DEFAULT_WIDTH = 0.5
# The model noise is a sum of Gaussians, several to a sensor and narrower than the localisation,
# so that the ensemble holds every shape that an analysis can correct.
_BUMPS_PER_SENSOR, _BUMP_WIDTH = 8, 0.35
# Sensors are taken in groups whose kernels hold this many values, which bounds the memory.
_KERNEL_VALUES = 2**22
# Stepping a member takes about this many times the room of its state.
_WORKING_COPIES = 16


class EnsembleKalman(Spreading):
    """The EnKF with perturbed observations, Gaussian localisation and multiplicative inflation.

        x_i += (L o P) H' (H (L o P) H' + R)^-1 (y + e_i - H x_i)

    P is the ensemble's covariance, L the localisation, R the readings' covariance, and e_i a draw
    from R. Smooth random fields, added at every snapshot, stand for the model's error.
    """

    def __init__(
        self,
        space: ObservationSpace,
        *,
        width: float | None,
        noise: float,
        members: int,
        inflation: float,
        model_noise: float,
        initial_spread: float,
    ) -> None:
        super().__init__(space)
        require_solvable(space)
        space.require_room("members", members, _WORKING_COPIES * len(space.scale))
        self.width = (width or _DEFAULT_WIDTH) * space.spacing
        self.noise, self.members, self.inflation = max(noise, _LEAST_NOISE), members, inflation
        self.model_noise, self.initial_spread = model_noise, initial_spread
        self.inside = space.geometry.mask.nonzero()[:, 0].to(space.device)
        self.observable = space.usable.nonzero()[:, 0]

    @staticmethod
    def is_random(**settings: Any) -> bool:
        return True

    def start(self, state: Tensor) -> Tensor:
        space = self.space
        draws = space.normal(self.members, len(state)) * space.usable
        return state + self.initial_spread * space.scale * (draws - draws.mean(0))

    def forecast(self, states: Tensor) -> Tensor:
        space = self.space
        if not self.model_noise:
            return states
        count = min(len(self.inside), _BUMPS_PER_SENSOR * space.budget)
        centres = self.inside[space.uniform(len(self.inside)).topk(count).indices]
        heights = space.normal(len(states), space.channels, count)
        width = _BUMP_WIDTH * space.spacing
        fields = space.geometry.kernel_sum(centres, heights, width).mT.flatten(1)
        fields -= fields.mean(0)
        size = self.model_noise * space.typical_change * space.usable
        return states + fields * (size / fields[:, self.observable].std())

    def correct(self, states: Tensor, sensors: Tensor, readings: Tensor) -> Tensor:
        space, members = self.space, len(states)
        geometry, points, scale = space.geometry, sensors // space.channels, space.scale[sensors]
        anomalies = (states - states.mean(0)) / (members - 1) ** 0.5
        # Standardised, so that the system is as well conditioned in any units.
        observed = anomalies[:, sensors] / scale
        covariance = observed.T @ observed * geometry.kernel_between(points, self.width)
        covariance.diagonal().add_(self.noise**2)
        perturbations = space.normal(members, len(sensors))
        innovations = (readings - states[:, sensors]) / scale
        innovations += self.noise * (perturbations - perturbations.mean(0))
        weights = torch.linalg.solve_ex(covariance, innovations, left=False)[0]
        group = max(1, _KERNEL_VALUES // states.shape[1])
        for part in (slice(first, first + group) for first in range(0, len(sensors), group)):
            local = (observed[:, part].T @ anomalies).unflatten(1, (geometry.size, -1))
            local *= geometry.kernel(points[part], self.width)[..., None]
            states = states + weights[:, part] @ local.flatten(1)
        mean = states.mean(0)
        return mean + self.inflation * (states - mean)
