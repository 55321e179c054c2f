"""How the innovations, which are the readings less the forecast, correct the state."""

import math
from typing import Any

import torch
from torch import Tensor

from lit_node.assimilation.space import ObservationSpace
from lit_node.data.geometry import bell
from lit_node.support.errors import require

# A spreading that solves a dense system takes about a second per correction at this size.
_MAX_SOLVED_SENSORS = 4096


class Spreading:
    """A spreading's settings are its constructor's keyword-only parameters, named as in `Method`.

    States are (member, dof), with one member unless there is an ensemble.
    """

    # Whether the constructor also takes the `BackgroundVariance`, after the space.
    uses_background = False

    def __init__(self, space: ObservationSpace) -> None:
        self.space = space

    @staticmethod
    def is_random(**settings: Any) -> bool:
        """Whether the seed matters under these settings."""
        return False

    def start(self, state: Tensor) -> Tensor:
        return state[None]

    def forecast(self, states: Tensor) -> Tensor:
        """Applied at every snapshot up to the last reading, before any correction."""
        return states

    def correct(self, states: Tensor, sensors: Tensor, readings: Tensor) -> Tensor:
        raise NotImplementedError


def relaxation(gain: float) -> float:
    """The share of an innovation that dx/dt = gamma (y - x) closes over one interval.

    It is the exact solution, 1 - exp(-gain) with gain = gamma dt, so no gain overshoots.
    """
    return -math.expm1(-gain)


def require_solvable(space: ObservationSpace) -> None:
    require(
        space.budget <= _MAX_SOLVED_SENSORS,
        f"The budget is {space.budget}, and this spreading takes up to {_MAX_SOLVED_SENSORS} "
        "sensors. Lower the budget, or set the spreading to none.",
    )


class Pointwise(Spreading):
    """Newtonian relaxation (Eq. 21), which moves only the observed values.

    x += (1 - exp(-gain)) H'(y - H x), where H picks the sensors and y holds their readings.
    """

    def __init__(self, space: ObservationSpace, *, gain: float) -> None:
        super().__init__(space)
        self.fraction = relaxation(gain)

    def correct(self, states: Tensor, sensors: Tensor, readings: Tensor) -> Tensor:
        return states.index_add(1, sensors, readings - states[:, sensors], alpha=self.fraction)


class Rbf(Spreading):
    """Interpolation of the innovations by Gaussian radial basis functions.

    x += (1 - exp(-gain)) K(x, s) (K(s, s) + ridge I)^-1 (y - H x), for sensors at s. The ridge is
    a Tikhonov regularisation, which keeps sensors that lie close together from overshooting.
    """

    # In sensor spacings. The paper's sensors cluster, and wider kernels overshoot between them.
    _DEFAULT_WIDTH = 0.25

    def __init__(
        self, space: ObservationSpace, *, gain: float, width: float | None, ridge: float
    ) -> None:
        super().__init__(space)
        require_solvable(space)
        self.fraction, self.regularisation = relaxation(gain), ridge
        self.width = (width or self._DEFAULT_WIDTH) * space.spacing

    def correct(self, states: Tensor, sensors: Tensor, readings: Tensor) -> Tensor:
        matrix = bell(self.space.squared_chords(sensors), self.width)
        matrix.diagonal().add_(self.regularisation)
        heights = torch.linalg.solve_ex(matrix, readings - states[0, sensors])[0]
        return states + self.fraction * self.space.kernel_sum(sensors, heights, self.width)
