"""Finding a state to start a rollout from, when the first snapshot has missing values."""

from dataclasses import replace

import numpy as np

from lit_node.data.layout import Layout
from lit_node.data.trajectory import Case, LazyStates, Trajectory

# Snapshots that are searched for a start. The bound keeps the search small in memory.
_SEARCHED = 32
# Known points that a missing one is interpolated from: those around it on a square grid.
_NEIGHBOURS = 8


def missing(state: np.ndarray, layout: Layout) -> np.ndarray:
    """Where states (..., *space, channel) lack a value inside the domain."""
    inside = layout.geometry.mask.numpy().reshape(*layout.geometry.shape, 1)
    return np.isnan(state) & inside


def with_known_start(case: Case, movable: bool = True) -> Case:
    """The case from a start that is known or estimated, with a `note` if that took a change.

    The start moves to the first complete snapshot in the first half of the case. If there is none,
    each missing value is interpolated between its observations, and scoring begins after the last
    snapshot that this used. A start that is not `movable` is always estimated where it is.
    """
    trajectory, layout = case.trajectory, case.trajectory.layout
    if not missing(trajectory.states[0], layout).any():
        return case
    early = trajectory.between(0, min(_SEARCHED, (len(trajectory) + 1) // 2))
    states = early.states[:]
    known = ~np.isnan(states).reshape(len(early), -1)
    observed = known.any(0)
    row, show = 0, layout.clock.show
    if movable and case.scored_from == 1 and observed.any():
        complete = known[:, observed].all(1)
        row = int(complete.argmax() if complete.any() else known[:, observed].argmax(0).max())
    notes = [f"It starts at t = {show(early.times[row])} instead."] if row else []
    state, used = states[row], row
    if gaps := int(missing(state, layout).sum()):
        state, used = _interpolated_in_time(states, early.times, row)
        state = _interpolated_in_space(state, layout)
        unknown = int(missing(state, layout).sum())
        notes += [f"{gaps - unknown} of them are interpolated."] * (gaps > unknown)
        notes += [f"For {unknown}, the training mean stands in."] * (unknown > 0)
    note = f"The snapshot of {case.name} at t = {show(early.times[0])} has missing values."
    return replace(
        case,
        trajectory=with_first_state(trajectory.between(row), state),
        scored_from=max(case.scored_from, used - row + 1),
        note=" ".join([note, *notes]),
    )


def with_first_state(trajectory: Trajectory, state: np.ndarray) -> Trajectory:
    def read(rows: slice) -> np.ndarray:
        block = np.array(trajectory.states[rows])
        if rows.start == 0:
            block[:1] = state
        return block

    return replace(trajectory, states=LazyStates(read, range(len(trajectory)), state.shape))


def _interpolated_in_time(
    states: np.ndarray, times: np.ndarray, row: int
) -> tuple[np.ndarray, int]:
    """The state at `row`, linear between each value's observations, and the last row used."""
    values = states.reshape(len(states), -1)
    state = values[row].copy()
    gaps = np.flatnonzero(np.isnan(state) & ~np.isnan(values).all(0))
    known = ~np.isnan(values[:, gaps])
    before, after = row - known[row::-1].argmax(0), row + known[row:].argmax(0)
    # With an observation on one side only, that value is held.
    before, after = np.where(before == row, after, before), np.where(after == row, before, after)
    span = times[after] - times[before]
    weight = (times[row] - times[before]) / np.where(span > 0, span, np.inf)
    state[gaps] = (1 - weight) * values[before, gaps] + weight * values[after, gaps]
    return state.reshape(states.shape[1:]), int(after.max(initial=row))


def _interpolated_in_space(state: np.ndarray, layout: Layout) -> np.ndarray:
    """Shepard's method: the mean of the nearest known values, weighted by 1 / distance^2."""
    gaps = missing(state, layout).reshape(-1, layout.channels)
    if not (layout.geometry.ndim and gaps.any()):
        return state
    from scipy.spatial import KDTree

    values, points = state.reshape(gaps.shape).copy(), layout.geometry.points.numpy()
    for channel, wanted in zip(values.T, gaps.T, strict=True):
        known = ~np.isnan(channel)
        if known.any() and wanted.any():
            ranks = 1 + np.arange(min(_NEIGHBOURS, known.sum()))
            distances, nearest = KDTree(points[known]).query(points[wanted], ranks)
            farthest = distances[:, -1:].clip(min=np.finfo(float).tiny)
            weights = (distances / farthest).clip(min=np.finfo(float).eps) ** -2
            channel[wanted] = (weights * channel[known][nearest]).sum(1) / weights.sum(1)
    return values.reshape(state.shape)
