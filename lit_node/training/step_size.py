"""The solver's step during gradient descent: the user's, or the longest that the network allows."""

import math
from dataclasses import replace

from lit_node.model.dynamics import NeuralDynamics
from lit_node.numerics.integrate import Solver, choose_substeps
from lit_node.training.segments import Batch

_MAX_SUBSTEPS = 64
# The largest |step x eigenvalue| that the usual Runge-Kutta methods are stable with.
_STABLE_REACH = 2


def with_step(
    solver: Solver, dynamics: NeuralDynamics, step: float | None, substeps: int | None
) -> Solver:
    """The solver with this step, unless the user has asked for a number of substeps."""
    interval = float(dynamics.statistics.interval)
    return replace(solver, max_step=interval / substeps if substeps else step)


def measured_step(solver: Solver, dynamics: NeuralDynamics, sample: Batch) -> float:
    """The longest step that is stable and accurate about a sample of training states."""
    statistics = dynamics.statistics
    interval, device = float(statistics.interval), statistics.mean.device
    inputs = None if sample.inputs is None else sample.inputs[:, 0].to(device)
    states = dynamics.encode(statistics.fill(sample.states[:, 0].to(device)))
    times = sample.times[:, 0].to(device)
    substeps = choose_substeps(solver.method, dynamics.bind(), states, times, interval, inputs)
    inactive = math.ceil(dynamics.network.dormant_rate() * interval / _STABLE_REACH)
    return interval / min(_MAX_SUBSTEPS, max(substeps, inactive))
