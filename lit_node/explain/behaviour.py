"""What a rollout does in the long run."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.integrate import LSODA, OdeSolution
from scipy.interpolate import CubicSpline

from lit_node.data.trajectory import Trajectory
from lit_node.explain.subject import ROLLED, Subject

# These are in ranges of the data. A path has diverged once it is this far from its start.
_DIVERGED = 100
# It is at rest if its last tenth moves less than this, and has settled once it stays this near.
_AT_REST, _SETTLED = 1e-3, 1e-2
# The rate of settling is fitted well above both the solver's error and the distance that is still
# left near the end, over distances that span this factor at least.
_SOLVER_ERROR, _ABOVE_END, _FITTED_FACTOR = 1e-6, 20, 30
# An oscillation repeats if its periods, and its amplitudes about their trend, vary less than this.
_REGULAR = 0.1
_POINTS_PER_CYCLE = 200
# Calls of the right-hand side after which a long run ends early, and the fewest points it gives.
_MAX_CALLS, _PATH_POINTS = 30_000, 4000
# The relative tolerance of a long run, or for a function of low precision this many round-offs.
_TOLERANCE, _ROUND_OFFS = 1e-8, 30


def classify(times: np.ndarray, path: np.ndarray, extent: np.ndarray) -> dict[str, Any]:
    """For a path (time, coordinate): settles, oscillates, diverges, wanders or drifts."""
    scaled = path / extent
    gone = ~(np.abs(scaled - scaled[0]).max(1) < _DIVERGED)
    if gone.any():
        return {"kind": "diverges", "time": float(times[gone.argmax()])}
    half = len(times) // 2
    if np.ptp(scaled[-len(times) // 10 :], axis=0).max() < _AT_REST:
        return _settling(times, scaled) | {"state": path[-1].tolist()}

    lead = scaled[half:, np.ptp(scaled[half:], axis=0).argmax()]
    spline = CubicSpline(times[half:], lead - (lead.max() + lead.min()) / 2)
    rises = np.array([time for time in spline.roots(extrapolate=False) if spline(time, 1) > 0])
    if len(rises) < 3:
        return {"kind": "drifts", "state": path[-1].tolist()}
    periods, whole = np.diff(rises), CubicSpline(times, path)
    cycles = whole(np.linspace(rises[:-1], rises[1:], _POINTS_PER_CYCLE))
    amplitudes = np.ptp(cycles, axis=0) / 2
    sizes = np.log(np.linalg.norm(amplitudes / extent, axis=1))
    drift, start = np.polyfit(np.arange(len(sizes)), sizes, 1)
    uneven = np.abs(sizes - start - drift * np.arange(len(sizes))).max()
    if periods.std() > _REGULAR * periods.mean() or uneven > _REGULAR:
        return {"kind": "wanders"}
    return {
        "kind": "oscillates",
        "period": float(periods.mean()),
        "amplitude": amplitudes[-1].tolist(),
        "drift_per_period": float(np.expm1(drift)),
    }


def _settling(times: np.ndarray, scaled: np.ndarray) -> dict[str, Any]:
    """The rate is that of the last approach, measured on the envelope of the distance left."""
    left = np.maximum.accumulate(np.linalg.norm(scaled - scaled[-1], axis=1)[::-1])[::-1]
    floor = max(_SOLVER_ERROR, _ABOVE_END * left[-len(times) // 10])
    late = (left > floor) & (left < max(_SETTLED, _FITTED_FACTOR * floor))
    rate = -np.polyfit(times[late] - times[0], np.log(left[late]), 1)[0] if late.sum() > 2 else None
    settled = int((left < _SETTLED).argmax())
    result = {"kind": "settles", "time": float(times[settled]), "rate": rate}
    offset = (scaled - scaled[-1])[:settled, np.ptp(scaled, axis=0).argmax()]
    rises = times[np.flatnonzero((offset[:-1] < 0) & (offset[1:] >= 0))]
    return result | ({"period": float(np.diff(rises).mean())} if len(rises) > 2 else {})


def long_run(subject: Subject, trajectory: Trajectory, spans: float) -> dict[str, Any]:
    """From a trajectory's first state, for `spans` times the data's duration."""
    space, start = subject.space, float(trajectory.times[0])
    end, extent = start + spans * subject.duration, subject.bounds(space)[1]
    if subject.is_small:
        times, path = _integrate(subject, trajectory, end)
    else:
        interval = float(subject.model.statistics.interval)
        times = start + interval * np.arange(min(ROLLED, round((end - start) / interval)))
        path = subject.rollout(space, trajectory, times)
    return {"from": trajectory.name, "until": float(times[-1])} | classify(times, path, extent)


def _integrate(
    subject: Subject, trajectory: Trajectory, end: float
) -> tuple[np.ndarray, np.ndarray]:
    """By an adaptive solver, which crosses a long rest in a few steps."""
    field, calls = subject.field(subject.space), 0
    first = (
        subject.model.statistics.fill(subject.model.checked(trajectory.states[0])).numpy().ravel()
    )

    def rhs(time: float, state: np.ndarray) -> np.ndarray:
        nonlocal calls
        calls += 1
        inputs = trajectory.inputs_at(np.array([time]))
        return replace(field, time=time, inputs=None if inputs is None else inputs[0])(state)

    tolerance, start = max(_TOLERANCE, _ROUND_OFFS * field.precision), trajectory.times[0]
    solver = LSODA(rhs, start, first, end, rtol=tolerance, atol=tolerance * field.extent)
    ends, pieces, gone = [start], [], False
    while solver.status == "running" and calls < _MAX_CALLS and not gone:
        solver.step()
        gone = (
            solver.status == "failed"
            or not np.abs((solver.y - first) / field.extent).max() < _DIVERGED
        )
        if solver.t > ends[-1]:
            ends.append(solver.t)
            pieces.append(solver.dense_output())
    if gone:
        return np.array([start, solver.t]), np.stack([first, first * np.nan])
    times = np.linspace(start, ends[-1], _PATH_POINTS + 4 * len(ends))
    return times, OdeSolution(ends, pieces)(times).T
