"""What a new network and its training need to know of the data. No checkpoint stores it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lit_node.data.statistics import Statistics
from lit_node.data.trajectory import Trajectory


@dataclass(frozen=True)
class Profile:
    """A description of the training split.

    Attributes:
        trajectories: The split itself.
        statistics: Its scales. A network may read them, but never changes them.
        conditions_mean: Of each known input, and then of the time.
        conditions_scale: Their standard deviations, or 1 for one that never changes.
    """

    trajectories: Sequence[Trajectory]
    statistics: Statistics
    conditions_mean: Tensor
    conditions_scale: Tensor

    @staticmethod
    def of(trajectories: Sequence[Trajectory], statistics: Statistics | None = None) -> Profile:
        statistics = statistics or Statistics.of(trajectories)
        conditions = np.concatenate(
            [np.c_[t.times if t.inputs is None else np.c_[t.inputs, t.times]] for t in trajectories]
        )
        return Profile(
            trajectories,
            statistics,
            torch.from_numpy(conditions.mean(0)),
            torch.from_numpy(np.where(np.ptp(conditions, axis=0), conditions.std(0), 1)),
        )
