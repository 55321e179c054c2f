"""Long gaps in time, which no rollout should be asked to cross."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from lit_node.data.trajectory import Case, Trajectory
from lit_node.numerics.nodes import usual_steps

# In the usual intervals near it. Crossing a gap costs as much as that many snapshots would.
_GAP = 100


def _edges(trajectory: Trajectory) -> list[int]:
    steps = np.diff(trajectory.times)
    gaps = np.flatnonzero(steps > _GAP * usual_steps(steps)) + 1
    return [0, *gaps.tolist(), len(trajectory)]


def without_gaps(trajectories: list[Trajectory]) -> list[Trajectory]:
    """Each stretch between gaps as a trajectory, if it has an interval."""
    parts = [each.between(a, b) for each in trajectories for a, b in pairwise(_edges(each))]
    return [each for each in parts if len(each) > 1] or trajectories


def within_gaps(case: Case) -> Case:
    """The case's stretch with the most scored snapshots, with a note if that is not all of it."""
    trajectory, edges = case.trajectory, _edges(case.trajectory)
    first, end = max(pairwise(edges), key=lambda rows: rows[1] - max(rows[0] + 1, case.scored_from))
    if len(edges) == 2 or end - first < 2:
        return case
    span = (trajectory.layout.clock.show(trajectory.times[row]) for row in (first, end - 1))
    return replace(
        case,
        trajectory=trajectory.between(first, end),
        scored_from=max(1, case.scored_from - first),
        past=None if first else case.past,
        note=f"{case.name} has a long gap in time, so it is scored from {' to '.join(span)}.",
    )
