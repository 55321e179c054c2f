"""The ensemble Kalman filter with perturbed observations, localisation and inflation."""

import torch
from torch import Tensor

from lit_node.assimilation.setting import Setting
from lit_node.assimilation.spreading import Spreading

# Of the channel's standard deviation: exact readings would make the analysis singular.
_LEAST_NOISE = 1e-3
_KERNEL_VALUES = 2**22


class EnsembleKalman(Spreading):
    """Smooth random fields stand for the model's error."""

    default_width = 0.5

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.inside = setting.geometry.mask.nonzero()[:, 0].to(setting.device)

    def start(self, state: Tensor) -> Tensor:
        setting = self.setting
        noise = setting.normal(setting.method.members, len(state)) * setting.usable
        return state + setting.method.initial_spread * setting.scale * (noise - noise.mean(0))

    def forecast(self, states: Tensor) -> Tensor:
        setting, members = self.setting, len(states)
        if not setting.method.model_noise:
            return states
        count = min(len(self.inside), 8 * setting.budget)
        centres = self.inside[setting.uniform(len(self.inside)).topk(count).indices]
        heights = setting.normal(members, setting.channels, count)
        width = 0.35 * setting.spacing
        fields = setting.geometry.kernel_sum(centres, heights, width).mT.flatten(1)
        fields -= fields.mean(0)
        size = setting.method.model_noise * setting.typical_change * setting.usable
        return states + fields * (size / fields[:, setting.usable].std())

    def correct(self, states: Tensor, sensors: Tensor, readings: Tensor) -> Tensor:
        setting, members = self.setting, len(states)
        geometry, points = setting.geometry, sensors // setting.channels
        deviation = max(setting.method.noise, _LEAST_NOISE) * setting.scale[sensors]
        anomalies = (states - states.mean(0)) / (members - 1) ** 0.5
        observed = anomalies[:, sensors]
        covariance = observed.T @ observed * geometry.kernel_between(points, self.width)
        perturbations = setting.normal(members, len(sensors))
        gaps = readings + (perturbations - perturbations.mean(0)) * deviation - states[:, sensors]
        weights = torch.linalg.solve(covariance + deviation.square().diag(), gaps, left=False)
        for part in torch.arange(len(sensors)).split(max(1, _KERNEL_VALUES // states.shape[1])):
            local = (observed[:, part].T @ anomalies).unflatten(1, (geometry.size, -1))
            local *= geometry.kernel(points[part], self.width)[..., None]
            states = states + weights[:, part] @ local.flatten(1)
        mean = states.mean(0)
        return mean + setting.method.inflation * (states - mean)
