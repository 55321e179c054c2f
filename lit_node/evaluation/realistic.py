"""The twin on a case whose truth is known, from fixed, noisy sensors and an unknown start."""

from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_node.assimilation.placement import NOISE
from lit_node.data.trajectory import Trajectory
from lit_node.evaluation.scores import ErrorMeter, Norm, centre_for
from lit_node.model.estimation.cycling import Estimator
from lit_node.model.estimation.flow import Flow
from lit_node.model.estimation.forecast import flow_of
from lit_node.model.estimation.readings import Readings
from lit_node.model.estimation.system import work_per_state
from lit_node.model.model import Model
from lit_node.support.precision import full_precision

# The sensors are read whenever the state has moved by about this many deviations, and between
# these many times. They are read during the first half of what is scored.
_MOVE_PER_READING, _FEWEST_TIMES, _MOST_TIMES = 0.1, 10, 40
# In values of a small network's right-hand side: the overhead of one call, and the work that fits
# within ten seconds of one core.
_CALL_WORK, QUICK_WORK = 3000, 1.2e8


class _OutOfWork(Exception):
    pass


def simulated_readings(
    model: Model, truth: Trajectory, rows: np.ndarray, sensors: Tensor, seed: int = 0
) -> Readings:
    indices, scale = sensors.cpu().numpy(), model.statistics.scale.cpu().numpy()
    values = np.stack([truth.states[int(row)].ravel()[indices] for row in rows]).astype(float)
    values += (
        NOISE * scale[indices % len(scale)] * np.random.default_rng(seed).normal(size=values.shape)
    )
    times, indices = (
        np.repeat(truth.times[rows], len(indices)),
        np.tile(indices, len(rows))[:, None],
    )
    readings = Readings(times, values.ravel(), indices, np.ones(indices.shape))
    return readings.where(np.isfinite(readings.values))


@torch.no_grad()
def twin_trial(
    model: Model, truth: Trajectory, norm: Norm, sensors: Tensor, work: float = np.inf
) -> dict[str, Any] | None:
    """The twin's mean error while the sensors are read, and over as long a forecast after that.

    The readings come in batches that double, until `work` is spent: the count, unlike a clock,
    gives the same result on every machine. Bounded work leaves no room for a repair. The result is
    None if not even the first batch was fitted.
    """
    model, statistics = model.driven_by(truth), model.statistics
    stride = _MOVE_PER_READING / float(statistics.rate_scale.max() * statistics.interval)
    stride = max(1, min(round(stride), len(truth) // (2 * _FEWEST_TIMES)))
    rows = np.arange(0, len(truth), stride)[: 2 * _MOST_TIMES]
    read, spent = (len(rows) + 1) // 2, 0.0
    readings = simulated_readings(model, truth, rows[:read], sensors)

    def spend(calls: int, states: int) -> None:
        nonlocal spent
        # A gradient costs about two rollouts more.
        passes = 3 if torch.is_grad_enabled() else 1
        spent += passes * calls * (_CALL_WORK + states * work_per_state(model))
        if spent > work:
            raise _OutOfWork

    flow = flow_of(model, truth.times, truth.input_tensor())
    noise, bounded = NOISE * statistics.scale.cpu().numpy(), np.isfinite(work)
    estimator = Estimator(
        Flow(model, flow.solver, flow.inputs, spend),
        noise,
        start=float(truth.times[0]),
        repairs=not bounded,
        polishes=not bounded,
    )
    counts, done, estimates = [read], 0, []
    while bounded and counts[0] > 2:
        counts.insert(0, (counts[0] + 1) // 2)
    with full_precision(model.device):
        with suppress(_OutOfWork):
            for count in counts:
                times = truth.times[rows[done:count]]
                if len(batch := readings.where(np.isin(readings.times, times))):
                    estimator.observe(batch)
                    closed = [(each.start, each.flow, each.vector) for each in estimator.closed]
                    estimates = [*closed, (estimator.start, estimator.flow, estimator.estimate)]
                    found = {"alarm": estimator.alarm, "repaired": estimator.amplitude > 0}
                done = count
        if not estimates:
            return None
        work, rows = np.inf, rows[: 2 * done]
        errors = _errors(model, truth, norm, rows, estimates)
    return found | {
        "sensors": len(sensors),
        "noise": NOISE,
        "read_for": float(truth.times[rows[done - 1]] - truth.times[0]),
        "while_read": float(np.nanmean(errors[:done])),
        "after": float(np.nanmean(errors[done:])) if len(errors) > done else None,
    }


def _errors(
    model: Model, truth: Trajectory, norm: Norm, rows: np.ndarray, estimates: list[Any]
) -> np.ndarray:
    centre = centre_for(model.layout, model.statistics.mean_field, truth)
    meter = ErrorMeter(norm, model.layout, centre, (len(rows), 1))
    times, ends = truth.times[rows], [*(each[0] for each in estimates[1:]), np.inf]
    for (start, flow, vector), end in zip(estimates, ends, strict=True):
        own = np.flatnonzero((start <= times) & (times < end))
        for index, now in zip(own.tolist(), flow.path(vector[None], times[own]), strict=False):
            true = torch.from_numpy(truth.states[int(rows[index])]).to(model.device)
            meter.update(index, [flow.states(now)[0].double()], true)
    return meter.curves(times, 0)[0].errors
