"""What estimation needs of a model, and what a finished fit has learned of its errors."""

from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from lit_node.data.forcing import Forcing
from lit_node.data.layout import Layout
from lit_node.data.modes import PodModes
from lit_node.data.statistics import Statistics
from lit_node.model.dynamics import Dynamics
from lit_node.numerics.integrate import Solver

# The estimated error at which trust ends.
LIMIT = 0.1
# A network with this many weights takes about twice as long per value as the smallest one.
_DOUBLING_WEIGHTS = 4096


@dataclass(frozen=True)
class Calibration:
    """The warning of release 0.2.0, which its stored runs keep. See `drift`.

    It holds the error per distance travelled, the range and the RMS of each channel's drift, and
    for a few variables the standardised training states.
    """

    growth: float
    low: list[float]
    high: list[float]
    typical: float
    states: list[list[float]] = field(default_factory=list)


@dataclass(frozen=True)
class ErrorModel:
    """How a model errs on held-out data, and what its training saw. A checkpoint stores it.

    Attributes:
        amplitude: The model's own error, as a share of the state's rate of change.
        norm: The error measure that the warning goes by.
        step: The longest solver step that is accurate enough for an ensemble.
        leads: The times after a start at which `widths` and `sizes` were measured.
        widths: (lead, channel). The factor on the ensemble's spread that gives a 90% band.
        sizes: (lead, channel). The factor on the ensemble's spread that gives the RMS error.
        state_range: The least and the greatest training value of each channel.
        input_range: The same for each input.
        drift_range: The same for the rate of each channel's spatial mean, over the RMS rate.
        typical_drift: The RMS of that drift, or 0 if the data does not conserve the means.
        latents: For a few variables, a sample of the latent states along the training data.
        starts: For a field, the first states of some training trajectories.
    """

    amplitude: float
    norm: str = "fluctuation"
    step: float | None = None
    leads: list[float] = field(default_factory=list)
    widths: list[list[float]] = field(default_factory=list)
    sizes: list[list[float]] = field(default_factory=list)
    state_range: list[list[float]] = field(default_factory=list)
    input_range: list[list[float]] = field(default_factory=list)
    drift_range: list[list[float]] = field(default_factory=list)
    typical_drift: float = 0.0
    latents: list[list[float]] = field(default_factory=list)
    starts: Tensor | None = None


@dataclass(frozen=True)
class Verdict:
    """The estimated error of a rollout at each time, which is infinite after a blow-up."""

    times: np.ndarray
    estimated_error: np.ndarray

    def at(self, times: np.ndarray) -> np.ndarray:
        errors = np.interp(times, self.times, self.estimated_error)
        return np.nan_to_num(errors, nan=np.inf, posinf=np.inf)

    @property
    def distrust_from(self) -> float | None:
        beyond = self.estimated_error > LIMIT
        return float(self.times[beyond.argmax()]) if beyond.any() else None


class System(Protocol):
    """A `Model`, as far as this package uses one. It lets `Model.forecast` import the package."""

    dynamics: Dynamics
    layout: Layout
    solver: Solver
    statistics: Statistics
    calibration: Calibration | None
    modes: PodModes | None
    forcing: Forcing | None
    error_model: ErrorModel | None

    @property
    def device(self) -> torch.device: ...

    @property
    def noise(self) -> np.ndarray | None: ...

    def masked(self, states: Tensor) -> Tensor: ...

    def start_from(self, past: Any, times: Any, inputs: Any = None) -> tuple[int, Tensor]: ...


def error_model_of(model: System) -> ErrorModel:
    """The stored one. A run of release 0.2.0 has only an amplitude, and a function has no error."""
    return model.error_model or ErrorModel(model.calibration.growth if model.calibration else 0.0)


def work_per_state(model: System) -> float:
    """The work of one right-hand side, in values of the smallest network's."""
    weights = sum(each.numel() for each in model.dynamics.parameters())
    return model.layout.dof * (1 + weights / _DOUBLING_WEIGHTS)


def affordable(model: System, values: int, least: int, most: int) -> int:
    """How many states to roll out, for the work that a small network spends on `values` values."""
    return int(np.clip(values / work_per_state(model), least, most))
