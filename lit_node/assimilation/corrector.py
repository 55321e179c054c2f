"""A policy, a spreading and an interval, put together."""

from collections.abc import Callable

import torch
from torch import Tensor

from lit_node.assimilation import policies, spreading
from lit_node.assimilation.adaptive import Adaptive
from lit_node.assimilation.enkf import EnsembleKalman
from lit_node.assimilation.optimal import OptimalInterpolation
from lit_node.assimilation.setting import Setting

POLICIES: dict[str, type[policies.Policy]] = {
    "deim": policies.Deim,
    "deim_kde": policies.DeimKde,
    "random": policies.Random,
    "uniform": policies.Uniform,
    "top_rhs": policies.TopRhs,
    "adaptive": Adaptive,
}
SPREADINGS: dict[str | None, type[spreading.Spreading]] = {
    "none": spreading.Pointwise,
    "rbf": spreading.Rbf,
    "enkf": EnsembleKalman,
    "optimal": OptimalInterpolation,
}

# Sensors -> the true values there, NaN where there is none. A corrector gets no other truth.
Observe = Callable[[Tensor], Tensor]


class Corrector:
    def __init__(self, setting: Setting, fixed: Tensor | None = None) -> None:
        self.setting, self.fixed = setting, fixed
        self.policy = POLICIES[setting.method.policy](setting)
        self.spreading = SPREADINGS[setting.method.spreading](setting)
        self.sensors: Tensor | None = None

    def see(self, rate: Tensor) -> None:
        if self.fixed is None:
            self.policy.see(rate)
        if self.setting.method.expects:
            self.setting.expected.see(rate)

    def __call__(self, index: int, states: Tensor, observe: Observe) -> Tensor:
        """The states (member, dof) at snapshot `index`, corrected if a correction is due."""
        setting, method = self.setting, self.setting.method
        states, self.sensors = self.spreading.forecast(states), None
        if index % method.interval:
            return states
        sensors = self.sensors = self.policy.select() if self.fixed is None else self.fixed
        readings = observe(sensors).double()
        if method.noise:
            readings = readings + method.noise * setting.scale[sensors] * setting.normal(
                len(sensors)
            )
        if method.missing:
            readings[setting.uniform(len(sensors)) < method.missing] = torch.nan
        return self.correct(states, sensors, readings)

    def correct(self, states: Tensor, sensors: Tensor, readings: Tensor) -> Tensor:
        # A real sensor may sit on a wall, where the model holds the value.
        heard = readings.isfinite() & self.setting.usable[sensors]
        sensors, readings = sensors[heard], readings[heard]
        if not len(sensors):
            return states
        setting, corrected = self.setting, self.spreading.correct(states, sensors, readings)
        if setting.method.expects:
            setting.expected.hear(sensors, readings - states[:, sensors].mean(0))
        return torch.where(setting.usable, corrected, states)
