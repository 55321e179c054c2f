"""How the gaps at the sensors correct the state."""

import math

import torch
from torch import Tensor

from lit_node.assimilation.setting import Setting
from lit_node.data.geometry import bell


class Spreading:
    """States are (member, dof), with one member unless there is an ensemble."""

    default_width = 1.0

    def __init__(self, setting: Setting) -> None:
        self.setting = setting
        self.width = (setting.method.width or self.default_width) * setting.spacing
        # The exact solution of Eq. 21's relaxation over one interval, so no gain overshoots.
        self.fraction = -math.expm1(-setting.method.gain)

    def start(self, state: Tensor) -> Tensor:
        return state[None]

    def forecast(self, states: Tensor) -> Tensor:
        """Applied at every snapshot, before any correction."""
        return states

    def correct(self, states: Tensor, sensors: Tensor, readings: Tensor) -> Tensor:
        raise NotImplementedError


class Pointwise(Spreading):
    """Eq. 21: only the observed values move."""

    def correct(self, states: Tensor, sensors: Tensor, readings: Tensor) -> Tensor:
        return states.index_add(1, sensors, readings - states[:, sensors], alpha=self.fraction)


class Rbf(Spreading):
    """Gaussian radial basis functions through the gaps."""

    default_width = 0.25

    def correct(self, states: Tensor, sensors: Tensor, readings: Tensor) -> Tensor:
        matrix = bell(self.setting.squared_chords(sensors), self.width)
        matrix.diagonal().add_(self.setting.method.ridge)
        heights = torch.linalg.solve(matrix, readings - states[0, sensors])
        return states + self.fraction * self.setting.kernel_sum(sensors, heights, self.width)
