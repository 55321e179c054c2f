"""Tables as they are measured: noisy, stiff, driven, or with a state that is not recorded."""

import warnings
from collections.abc import Callable
from functools import partial
from statistics import fmean

import numpy as np
import pandas as pd
import torch

from lit_node.model.model import Model
from suite.generators import tables
from suite.row import Check, Predictor, Row, Score
from suite.trial import Fit, Trial

# The samples from which the benchmarks' protocol lets a model find its start.
_WARM_UP = 50


def _worst_channel(
    scaled: Callable[[np.ndarray], np.ndarray], predict: Predictor, fit: Fit
) -> float:
    """The mean error of the worst channel and test case, over the truth's standard deviation."""
    errors = []
    for case in fit.splits.test:
        truth = scaled(case.trajectory.states[:])
        with np.errstate(invalid="ignore", divide="ignore"):
            misses = np.abs(scaled(predict(case.trajectory)) - truth)
        errors.append(np.nan_to_num(misses.mean(0) / truth.std(0), nan=np.inf).max())
    return float(max(errors))


@torch.no_grad()
def simulation_error(model: Model, signal: pd.DataFrame) -> float:
    """The RMS error of a free simulation from the inputs, after the warm-up."""
    times, inputs, outputs = (torch.tensor(signal[name].to_numpy()) for name in ("t", ["u"], ["y"]))
    row, latents = model.start_from(outputs[:_WARM_UP], times, inputs)
    steps = model.stream(outputs[row, None], times[row:], inputs[row:], latents=latents)
    misses = torch.cat([step.states for step in steps])[_WARM_UP - row :] - outputs[_WARM_UP:]
    return float(misses.square().mean().sqrt().nan_to_num(np.inf))


def _simulated(targets: dict[str, float], unit: str, per_volt: float, trial: Trial) -> list[Score]:
    model = trial.fit("data.csv", "--data.inputs=[u]", "--data.test=[]").network
    return [
        Score(name, per_volt * simulation_error(model, pd.read_csv(file)), target, unit=unit)
        for name, target in targets.items()
        if (file := trial.data / f"{name}.csv").exists()
    ]


def explained(model: Model, truth: pd.DataFrame) -> float:
    """ODEBench's R2, weighted by the variables' variances, of a rollout from the true start."""
    states = truth[list(model.layout.names)].to_numpy()
    with warnings.catch_warnings(action="ignore"):  # a blow-up shows in the score
        path = model.rollout(states[0], truth["t"].to_numpy())
    return float(1 - np.square(path - states).sum() / np.square(states - states.mean(0)).sum())


def _odebench(noise: float, start: int, target: float, trial: Trial) -> list[Score]:
    passed = []
    for file in sorted(trial.data.glob(f"{noise}_*.csv")):
        truth = pd.read_csv(file.with_name(f"truth_{file.name.partition('_')[2]}"))
        model = trial.fit(file.name, "--data.test=[]", "--model.hidden_states=0").network
        passed.append(explained(model, truth[truth["run"] == start]) > 0.9)
    return [Score("R2 over 0.9", fmean(passed), target, at_least=True)]


def odebench(name: str, noise: float, start: int, target: float) -> Row:
    measure = partial(_odebench, noise, start, target)
    return Row(name, tables.odebench, (), 1 / 3, seeds=1, bounded=False, measure=measure)


table = partial(Row, file="data.csv", over_seeds="mean", quick=True)
benchmark = partial(Row, over_seeds="mean", bounded=False)
# Each target is release 0.2.0's worst seed.
guard = partial(Row, file="data.csv", one_instance=True)

ROWS = [
    benchmark("tanks", tables.tanks, (), 2, measure=partial(_simulated, {"test": 0.25}, "V", 1)),
    benchmark(
        "silverbox",
        tables.silverbox,
        (),
        10,
        measure=partial(_simulated, {"multisine": 0.36, "arrow": 0.7}, "mV", 1000),
    ),
    odebench("odebench_clean", 0, 0, 0.95),
    odebench("odebench_noisy", 0.05, 0, 0.9),
    odebench("odebench_unseen", 0.03, 1, 0.4),
    table(
        "robertson",
        tables.robertson,
        (Check(0.05, score=partial(_worst_channel, np.asarray)),),
        2,
        bounded=False,
    ),
    table("virus", tables.virus, (Check(0.02, score=partial(_worst_channel, np.log)),), 2),
    table("forced", tables.forced, (Check(0.005),), 1, options=("--data.inputs=[force]",)),
    table("position", tables.position, (Check(0.02),), 1),
    table("heater", tables.heater, (Check(0.05),), 1, options=("--data.inputs=[power]",)),
    table("angle", tables.wrapped_angle, (Check(0.05),), 1),
    guard("lynx_hare", partial(tables.copied, "hudson-bay-lynx-hare.csv"), (Check(0.14),), 1),
    guard("theophylline", partial(tables.copied, "Theoph.csv"), (Check(0.63),), 1),
]
