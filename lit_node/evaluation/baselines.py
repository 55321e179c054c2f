"""Predictions that need no model, as dynamics."""

import numpy as np
import torch
from scipy.interpolate import CubicSpline
from scipy.optimize import minimize_scalar
from torch import Tensor

from lit_node.data.trajectory import Trajectory
from lit_node.model.dynamics import Dynamics


class MeanFlow(Dynamics):
    def __init__(self, mean: Tensor) -> None:
        super().__init__()
        self.mean = mean

    def encode(self, state: Tensor) -> Tensor:
        return self.mean.expand_as(state)

    def rhs(self, latent: Tensor, time: Tensor, inputs: Tensor | None) -> Tensor:
        return torch.zeros_like(latent)


class LastPeriod(Dynamics):
    """Repeats the last period of a training trajectory, for rollouts that begin at `start`.

    The period is the lag, fractions included, at which the trajectory's last half best repeats.
    """

    def __init__(self, train: Trajectory, start: float) -> None:
        super().__init__()
        times, states = train.times, train.states[:].astype(np.float64)
        self.spline, self.first, self.end = CubicSpline(times, states), start, times[-1]
        late = np.linspace(len(times) // 2, len(times) - 1, 16).astype(int)

        def mismatch(lag: float) -> float:
            return float(np.square(self.spline(times[late] - lag) - states[late]).sum())

        lags = times[1 : len(times) // 2] - times[0]
        values = np.array([mismatch(lag) for lag in lags])
        # The first deep dip after the first rise; later ones are multiples of the period.
        dips = 1 + np.flatnonzero((values[1:-1] < values[:-2]) & (values[1:-1] <= values[2:]))
        deep = [dip for dip in dips if values[dip] < values[dips].min() + 0.05 * values.max()]
        self.period = float(lags[-1])
        if deep:
            self.period = minimize_scalar(mismatch, tuple(lags[deep[0] - 1 : deep[0] + 2])).x

    def encode(self, state: Tensor) -> Tensor:
        return torch.full((len(state), 1), self.first, dtype=torch.float64, device=state.device)

    def rhs(self, latent: Tensor, time: Tensor, inputs: Tensor | None) -> Tensor:
        return torch.ones_like(latent)

    def decode(self, latent: Tensor) -> Tensor:
        times = self.end - (self.end - latent[:, 0].cpu().numpy()) % self.period
        return torch.from_numpy(self.spline(times)).to(latent.device)
