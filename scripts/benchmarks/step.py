"""The step-flow models beside the DOLFINx solver, each within 5% of the data."""

from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec

import numpy as np

import lit_node
from benchmarks.timing import Bench, Row, in_turn
from lit_node.simulators import BackwardStep
from lit_node.simulators.step import INTERVAL
from lit_node.simulators.step_solver import StepFlow

_SNAPSHOTS = 200
# DOLFINx takes the longest step that keeps its mean error under this.
_ACCURATE = 0.05


def against_dolfinx(bench: Bench) -> Iterator[Row]:
    if not find_spec("dolfinx"):
        yield Row("Step-flow rollout", "not run: DOLFINx is absent", ())
        return
    simulator = BackwardStep()
    data = simulator.trajectories()[0].between(
        simulator.validated, simulator.validated + _SNAPSHOTS + 1
    )
    truth = data.states[:]

    def error(states: np.ndarray) -> float:
        misses, sizes = (np.linalg.norm(each, axis=(1, 2)) for each in (states - truth, truth))
        return float((misses / sizes)[1:].mean())

    flow = StepFlow(
        simulator.channel, 1 / simulator.reynolds, INTERVAL / simulator.steps_per_snapshot
    )
    flow.run(INTERVAL * (simulator.spin_up + simulator.validated))
    velocity, previous, pressure = flow.velocity, flow.previous, flow.pressure.copy()

    def solve(steps: int) -> np.ndarray:
        flow.step, flow.velocity, flow.pressure = INTERVAL / steps, velocity, pressure.copy()
        flow.previous = velocity + (previous - velocity) * simulator.steps_per_snapshot / steps
        try:
            states = [flow.run(0), *(flow.run(INTERVAL) for _ in range(_SNAPSHOTS))]
        except FloatingPointError:
            return np.full_like(truth, np.nan)
        return np.array(states) * simulator.speed

    steps = next(
        n for n in range(1, simulator.steps_per_snapshot + 1) if error(solve(n)) < _ACCURATE
    )
    configs = ("bfs", "bfs_pod")
    rollouts = [
        partial(lit_node.load(bench.trained(c)).rollout, truth[0], data.times) for c in configs
    ]
    errors = [error(rollout()) for rollout in rollouts]
    theirs, *timed = in_turn(partial(solve, steps), *rollouts, repeats=3, warm_up=0)
    for config, ours, miss in zip(configs, timed, errors, strict=True):
        work = f"{config}.yaml over {_SNAPSHOTS} test snapshots, {miss:.1%} off"
        yield Row(work, f"DOLFINx, {steps} steps a snapshot", ours, theirs)
