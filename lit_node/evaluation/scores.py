"""How far a rollout is from the truth."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from lit_node.data.layout import Layout
from lit_node.data.trajectory import Trajectory

Norm = Literal["relative_l2", "fluctuation"]
# The error whose first crossing is reported as `time_to_10_percent`.
_THRESHOLD = 0.1
# A channel that varies by less than this share of its own size is constant but for round-off.
_ROUND_OFF = 1e-12
# A channel that should be zero has no size to compare with. Below this, which no choice of unit
# reaches and float32 barely holds, it is a solver's residue, and `Statistics` holds it constant.
_UNDERFLOW = 1e-30


@dataclass(frozen=True)
class ErrorCurve:
    """The error at each time: infinite from a blow-up on, NaN where nothing was observed.

    `mse` is the mean squared error over the scored times, in the data's units.
    """

    times: np.ndarray
    errors: np.ndarray
    scored_from: int = 1
    mse: float = math.nan

    @property
    def _scored(self) -> np.ndarray:
        errors = self.errors[self.scored_from :]
        return errors[~np.isnan(errors)]

    @property
    def mean(self) -> float:
        return float(self._scored.mean()) if len(self._scored) else math.nan

    @property
    def final(self) -> float:
        return float(self._scored[-1]) if len(self._scored) else math.nan

    @property
    def blow_up_time(self) -> float | None:
        return self._first(np.isinf(self.errors))

    @property
    def survived(self) -> float:
        """The fraction of the rollout before any blow-up."""
        return float(1 - np.isinf(self.errors).mean())

    @property
    def time_to_10_percent(self) -> float | None:
        """From the rollout's start until the error first passes 10%, if it does."""
        time = self._first(self.errors > _THRESHOLD)
        return None if time is None else time - float(self.times[0])

    def _first(self, where: np.ndarray) -> float | None:
        return float(self.times[where.argmax()]) if where.any() else None


def early_ratio(curve: ErrorCurve, persistence: ErrorCurve) -> float:
    """The mean error over persistence's, up to the time when the state has moved its usual way.

    That is the first time at which persistence's error reaches its own mean.
    """
    own, held = curve.errors[1:], persistence.errors[1:]
    own, held = own[~np.isnan(held)], held[~np.isnan(held)]
    if not held.any():
        return math.nan
    early = slice(1 + int((held >= min(held.mean(), held.max())).argmax()))
    return float(own[early].sum() / held[early].sum())


def mean_scores(cases: Sequence[Mapping[str, object]]) -> dict[str, float]:
    """Each number's mean over the cases that have it."""
    found = defaultdict(list)
    for scores in cases:
        for name, value in scores.items():
            if isinstance(value, float) and not math.isnan(value):
                found[name].append(value)
    return {name: fmean(values) for name, values in sorted(found.items())}


def centre_for(layout: Layout, mean_field: Tensor, truth: Trajectory) -> Tensor:
    """What a fluctuation is measured from: the training mean, or on a mesh of the trajectory's own,
    its own mean over time."""
    if not layout.own_mesh:
        return mean_field
    total, count = np.zeros((2, *truth.layout.shape))
    for rows in truth.blocks():
        states = truth.states[rows]
        total, count = total + np.nansum(states, 0, float), count + np.isfinite(states).sum(0)
    return torch.from_numpy(total / count.clip(min=1)).to(mean_field)


class ErrorMeter:
    """Takes a batch of predictions one time after another, and keeps only sums.

    "relative_l2" is the papers' |prediction - truth| / |truth| at each time. "fluctuation" is
    taken per channel and weighted by cell size, relative to the truth's RMS distance from the
    training mean over the scored times, and averaged over the channels that vary.
    """

    def __init__(
        self, norm: Norm, layout: Layout, mean_field: Tensor, shape: tuple[int, int]
    ) -> None:
        """`shape` is (times, predictions)."""
        self.norm, geometry = norm, layout.geometry
        weights = geometry.mask * (geometry.weights if norm == "fluctuation" else 1.0)
        self.predicted = torch.tensor([name not in layout.given for name in layout.names])
        self.weights = weights.to(mean_field)
        self.centre = mean_field if norm == "fluctuation" else torch.zeros_like(mean_field)
        self.squares = mean_field.new_full((shape[0], shape[1] + 2, layout.channels), torch.inf)

    def update(self, index: int, predictions: Sequence[Tensor], truth: Tensor) -> None:
        misses = torch.stack([*predictions, self.centre, self.centre]).sub_(truth).square_()
        misses[-1] = 1  # which counts what was observed
        misses = misses.masked_fill_(truth.isnan(), 0).reshape(len(misses), len(self.weights), -1)
        self.squares[index] = (self.weights @ misses).nan_to_num(torch.inf, torch.inf)

    def curves(self, times: np.ndarray, scored_from: int) -> list[ErrorCurve]:
        misses, sizes, seen = self.squares.cpu().split([self.squares.shape[1] - 2, 1, 1], 1)
        if self.norm == "relative_l2":
            errors = (misses.sum(-1) / sizes.sum(-1).clamp(min=1e-300)).sqrt()
            # Nothing observed, or a truth of zero, gives no relative error.
            errors = errors.masked_fill((sizes.sum(-1) == 0) & misses.sum(-1).isfinite(), torch.nan)
        else:
            fluctuation = (sizes / seen)[scored_from:].nanmean(0)[0]
            # Each channel is compared with its own size, so that its unit does not matter.
            size = self.centre.square().reshape(-1, len(fluctuation)).mean(0).cpu()
            varies = (fluctuation > _ROUND_OFF**2 * size + _UNDERFLOW**2) & self.predicted
            errors = (misses / seen / fluctuation)[..., varies].sqrt().nanmean(-1)
        mses = (misses[scored_from:].sum((0, 2)) / seen[scored_from:].sum()).tolist()
        return [
            ErrorCurve(times, e.numpy(), scored_from, m)
            for e, m in zip(errors.T, mses, strict=True)
        ]
