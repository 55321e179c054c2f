"""Errors that a row may be held to, beyond those in a run's summary."""

from collections.abc import Sequence

import numpy as np

from lit_node import read
from lit_node.data.trajectory import Trajectory
from suite.row import Predictor
from suite.trial import Fit


def apebench_score(predicted: Sequence[np.ndarray], true: Sequence[np.ndarray]) -> float:
    """APEBench's mean nRMSE, as the geometric mean over the steps after the start.

    At each step, |prediction - truth| / |truth| is summed over the channels, as in exponax's
    nRMSE, and averaged over the trajectories.
    """

    def sizes(states: np.ndarray) -> np.ndarray:
        flat = states[1:].reshape(len(states) - 1, -1, states.shape[-1])
        return np.sqrt(np.square(flat, dtype=float).sum(1))

    errors = [(sizes(p - t) / sizes(t)).sum(1) for p, t in zip(predicted, true, strict=True)]
    return float(np.nan_to_num(np.exp(np.log(np.mean(errors, 0)).mean()), nan=np.inf))


def apebench(predict: Predictor, fit: Fit) -> float:
    runs = read(fit.path.with_name("test.nc"))
    return apebench_score([predict(run) for run in runs], [run.states[:] for run in runs])


def first(duration: float, predict: Predictor, fit: Fit) -> float:
    """The worst test case's mean error over its first `duration` time units."""

    def early(run: Trajectory) -> Trajectory:
        return run.between(0, int(np.sum(run.times - run.times[0] <= duration * (1 + 1e-9))))

    return max(fit.error(predict, early(case.trajectory)) for case in fit.splits.test)
