"""The default vortex model beside an FNO, and beside the solver that made its data."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

import lit_node
from benchmarks.timing import Bench, Row, app_of, in_turn, timed_training
from lit_node.assimilation.method import FREE
from lit_node.data.trajectory import Case
from lit_node.evaluation.evaluation import Evaluation
from lit_node.model.model import Model
from lit_node.numerics.integrate import Solver
from lit_node.simulators import VortexMerger

_CASES = ("symmetric", "asymmetric", "vertical")
_SEEDS = (0, 1, 2)
# Model and solver each take the longest step that keeps their mean error under this.
_ACCURATE = 0.003
# Each is tried in turn on the best settings so far, and kept if validation improves.
_FNO_TRIALS: list[dict[str, Any]] = [
    {"jump": 25},
    {"jump": 5},
    {"modes": 24},
    {"width": 24},
    {"layers": 4},
    {"learning_rate": 3e-2},
    {"batch": 4},
    {"coarsening": 1},
]


def _error(model: Model, case: Case) -> float:
    return Evaluation(model, case, "relative_l2", {"free": FREE}).run().curves["free"].mean


def against_fno(bench: Bench) -> Iterator[Row]:
    from benchmarks import fno

    settings, errors, times = fno.Settings(), [], []
    for seed in _SEEDS:
        app = app_of("vortex", f"--seed_everything={seed}")
        history, splits = timed_training(app, 50), app.datamodule.splits
        (val,), (budget, model) = splits.val, history[-1]
        train = partial(
            fno.trained, train=splits.train[0], val=val.trajectory, budget=budget, seed=seed
        )
        best = train(settings)
        for change in _FNO_TRIALS if bench.tune and seed == _SEEDS[0] else ():
            trial = train(tried := replace(settings, **change))
            print(f"{tried}: {trial[1]:.3%} against {best[1]:.3%}", flush=True)
            if trial[1] < best[1]:
                settings, best = tried, trial
        stepper, goal, needed = best
        cases = [case for case in splits.test if case.name in _CASES]
        errors.append([(_error(model, c), stepper.mean_error(c.trajectory)) for c in cases])
        reached = next((t for t, each in history if _error(each, val) <= goal), np.inf)
        times.append((reached, needed))
    for name, (ours, theirs) in zip(_CASES, 100 * np.transpose(errors, (1, 2, 0)), strict=True):
        yield Row(f"Error on {name} after {budget:.0f} s of training", "FNO", ours, theirs, "%")
    yield Row("Time to the FNO's best validation error", "FNO", *np.transpose(times))


def against_solver(bench: Bench) -> Iterator[Row]:
    model, simulator = lit_node.load(bench.trained("vortex")), VortexMerger(test=["asymmetric"])
    trajectory = simulator.trajectories()[1]
    reference = replace(model, dynamics=simulator.equation("asymmetric"))
    start = trajectory.states[0].astype(np.float64)

    def at_largest_step(each: Model) -> tuple[float, Callable[[], Any]]:
        for stride in (100, 80, 50, 40, 25, 20, 16, 10, 8, 5, 4, 2, 1):
            stepper, truth = replace(each, solver=Solver("ssprk3")), trajectory.states[::stride]
            rollout = partial(stepper.rollout, start, trajectory.times[::stride])
            with warnings.catch_warnings(action="ignore"):  # the longest steps blow up
                misses = torch.from_numpy(rollout() - truth).flatten(1).norm(dim=1).numpy()
            if np.mean(misses / np.linalg.norm(truth.reshape(len(truth), -1), axis=1)) < _ACCURATE:
                break
        return trajectory.times[stride], rollout

    (own, ours), (other, theirs) = map(at_largest_step, (model, reference))
    yield Row(
        f"Vortex rollout within {_ACCURATE:.1%}, in steps of {own:g}",
        f"the reference solver, in steps of {other:g}",
        *in_turn(ours, theirs),
    )
