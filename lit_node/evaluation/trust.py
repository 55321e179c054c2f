"""A warning that needs no truth: from what time a free rollout should not be believed.

A rollout's error grows with the distance it travels. It grows faster where the model changes a
channel's spatial mean at a rate that it never did on the training data. That drift is a part of
the model's error that shows without any truth, and the rest is assumed to grow with it. A state of
a few variables has no spatial mean, so there the error grows faster away from the training states.

    error(t) = integral of growth (1 + 10 novelty) |dx| / |x|
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from lit_node.assimilation.method import FREE
from lit_node.assimilation.nudging import Frame
from lit_node.data.trajectory import Case, Trajectory, sample_states
from lit_node.evaluation.evaluation import Evaluation
from lit_node.evaluation.scores import Norm
from lit_node.model.model import Calibration, Model

# The estimated error at which trust ends.
LIMIT = 0.1
# The drift is one of the many directions in which a model errs, so it stands for several times
# its own size. Stored runs were calibrated with this value.
_DRIFT_WEIGHT = 10
# Beyond this error a rollout has lost the truth, and its error no longer grows with distance.
_SATURATED = 0.3


@dataclass(frozen=True)
class Verdict:
    """The estimated error at each time: a guide to its order, infinite after a blow-up."""

    times: np.ndarray
    estimated_error: np.ndarray

    @property
    def distrust_from(self) -> float | None:
        beyond = self.estimated_error > LIMIT
        return float(self.times[beyond.argmax()]) if beyond.any() else None


class DriftMonitor:
    """A watcher that notes the free rollout's speed, and the drift of each channel's mean."""

    def __init__(self, model: Model, times: np.ndarray) -> None:
        self.model, self.times = model, times
        geometry = model.layout.geometry
        weights = (geometry.weights * geometry.mask).to(model.device)
        self._weights = weights / weights.sum()
        self._moments = self._weights.new_full((len(times), 4, model.layout.channels), torch.nan)

    def __call__(self, index: int, truth: Tensor, frames: Mapping[str, Frame]) -> None:
        if "free" in frames:
            self.see(index, frames["free"].state, frames["free"].rate)

    def see(self, index: int, state: Tensor, rate: Tensor) -> None:
        statistics = self.model.statistics
        state, rate = (state - statistics.mean) / statistics.scale, rate / statistics.scale
        moments = torch.stack([rate, rate.square(), state.square(), state])
        self._moments[index] = self._weights @ moments.reshape(4, len(self._weights), -1)

    def measured(self) -> tuple[np.ndarray, np.ndarray]:
        """At each time: the relative distance since the last, and the mean rate over the RMS."""
        mean_rate, square_rate, square_state, _ = self._moments.cpu().numpy().swapaxes(0, 1)
        speed = np.sqrt(square_rate.sum(1) / square_state.sum(1).clip(min=0.01))
        drift = mean_rate / np.sqrt(square_rate.sum(1, keepdims=True)).clip(min=1e-30)
        return speed * np.diff(self.times, prepend=self.times[0]), drift

    def verdict(self) -> Verdict | None:
        """None if the model has not been calibrated."""
        if (known := self.model.calibration) is None:
            return None
        distance, drift = self.measured()
        excess = np.maximum(drift - known.high, known.low - drift).clip(min=0)
        novelty = np.linalg.norm(excess, axis=1) / known.typical
        growth = known.growth * (1 + _DRIFT_WEIGHT * novelty)
        if known.states:
            tree, states = KDTree(known.states), np.nan_to_num(self._moments[:, 3].cpu().numpy())
            gap = tree.query(known.states, 2)[0][:, 1].max()
            growth = known.growth + (tree.query(states)[0] - gap).clip(min=0)
        growth = np.minimum(growth, 1)
        return Verdict(self.times, np.nan_to_num((growth * distance).cumsum(), nan=np.inf))


def calibrate(model: Model, train: Sequence[Trajectory], norm: Norm) -> Calibration:
    """From free rollouts of up to three training trajectories."""
    errors, travelled, drifts = [], [], []
    for trajectory in train[:3]:
        part = trajectory.between(0, 2000)
        monitor = DriftMonitor(model, part.times)
        evaluation = Evaluation(model, Case(part, "train"), norm, {"free": FREE}, [monitor]).run()
        error, (distance, drift) = evaluation.curves["free"].errors, monitor.measured()
        usable = (np.fmax.accumulate(error) < _SATURATED) | (np.arange(len(error)) < 2)
        errors.append(np.nan_to_num(error[usable], posinf=1))
        travelled.append(np.nan_to_num(distance.cumsum()[usable]))
        drifts.append(np.nan_to_num(drift[usable]))
    drift = np.concatenate(drifts)
    growth = float(np.concatenate(errors).sum() / max(np.concatenate(travelled).sum(), 1e-30))
    states = []
    if not model.layout.geometry.ndim:
        statistics = model.statistics
        sample = statistics.fill(sample_states(train, 2000).to(model.device))
        states = ((sample - statistics.mean) / statistics.scale).tolist()
    return Calibration(
        states=states,
        growth=growth,
        low=drift.min(0).tolist(),
        high=drift.max(0).tolist(),
        # A drift that happens to be tiny in training must not make every other one look huge.
        typical=max(float(np.sqrt(np.square(drift).sum(1).mean())), growth / 6, 1e-6),
    )
