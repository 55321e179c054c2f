"""How noisy a data set is."""

import math
from collections.abc import Sequence

import numpy as np

from lit_node.data.trajectory import Trajectory

# For trajectories that are too short to tell.
_ASSUMED = 0.2


def noise_per_change(trajectories: Sequence[Trajectory], scale: np.ndarray) -> float:
    """The RMS noise over the RMS change between snapshots. Coarse sampling counts as noise.

    Sixth differences remove a smooth signal, and leave white noise times the root of 924.
    """
    noises: list[float] = []
    changes: list[float] = []
    for trajectory in trajectories[:8]:
        count = max(12, min(500, 2**21 // trajectory.layout.dof))
        start = max(0, len(trajectory) - count) // 2
        states = trajectory.states[start : start + count] / scale
        for order, found in ((6, noises), (1, changes)):
            squares = np.square(np.diff(states, order, 0)).reshape(-1, trajectory.layout.dof)
            seen = np.isfinite(squares).sum(1)
            found.extend(np.nansum(squares, 1)[seen > 0] / seen[seen > 0])
    if not noises or not np.mean(changes):
        return _ASSUMED
    # The median is deaf to a few sharp events.
    return min(1, math.sqrt(np.median(noises) / 924 / np.mean(changes)))
