"""How noisy a data set is."""

import math
from collections.abc import Sequence

import numpy as np

from lit_node.data.statistics import Statistics
from lit_node.data.trajectory import Trajectory

_LONGEST = 16


def steps_above_noise(trajectories: Sequence[Trajectory], statistics: Statistics) -> int:
    """The intervals over which the state moves about twenty times as far as its noise.

    Sixth differences remove a smooth signal, and leave white noise times the root of 924.
    """
    noises, changes = [], []
    for trajectory in trajectories[:8]:
        count = max(12, min(500, 2**22 // trajectory.layout.dof))
        start = max(0, len(trajectory) - count) // 2
        states = trajectory.states[start : start + count] / statistics.scale.cpu().numpy()
        for order, found in ((6, noises), (1, changes)):
            squares = np.square(np.diff(states, order, 0)).reshape(-1, trajectory.layout.dof)
            seen = np.isfinite(squares).sum(1)
            found.extend(np.nansum(squares, 1)[seen > 0] / seen[seen > 0])
    if not noises or not np.mean(changes):
        return _LONGEST
    # The median is deaf to a few sharp events.
    ratio = math.sqrt(np.median(noises) / 924 / np.mean(changes))
    return min(_LONGEST, max(1, round(20 * ratio)))
