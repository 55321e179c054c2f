"""Whether the error bands hold on fresh trajectories, and whether the warning comes in time."""

from functools import partial

import numpy as np
import torch
from scipy.stats import norm

from lit_node.evaluation.scores import ErrorCurve, ErrorMeter
from lit_node.model.estimation.bands import HALF_WIDTH
from lit_node.model.model import Model
from suite.generators import fresh
from suite.row import Row, Score
from suite.trial import Trial

# Each trajectory is forecast from its start and from this share of the way along, for these shares
# of its length, so that rollouts end on both sides of 10% error.
_WINDOWS = ((0, 1), (0, 0.2), (0.4, 0.7))


def crps(misses: np.ndarray, deviations: np.ndarray) -> float:
    """The continuous ranked probability score of Gaussians, in the units of the misses."""
    deviations = deviations.clip(min=1e-30)
    z = misses / deviations
    return float((deviations * (z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - np.pi**-0.5)).mean())


def curve_of(model: Model, states: np.ndarray, truth: np.ndarray, times: np.ndarray) -> ErrorCurve:
    meter = ErrorMeter(
        "fluctuation", model.layout, model.statistics.mean_field.cpu(), (len(times), 1)
    )
    for index, pair in enumerate(zip(states, truth, strict=True)):
        meter.update(index, [torch.tensor(pair[0]).double()], torch.tensor(pair[1]))
    return meter.curves(times, 1)[0]


def scores(model: Model, times: np.ndarray, runs: np.ndarray, measured: np.ndarray) -> list[Score]:
    """Each forecast starts from one snapshot, measured with the training data's noise."""
    scale, misses, deviations = model.statistics.scale.cpu().numpy(), [], []
    in_time, false = [], []
    for run, readings in zip(runs, measured, strict=True):
        for first, last in _WINDOWS:
            rows = slice(int(first * len(times)), int(last * len(times)))
            ahead = model.forecast(readings[rows][0], times[rows])
            if last - first == 1:
                misses.append(np.nan_to_num((ahead.mean - run) / scale, nan=1e3)[1:])
                deviations.append(np.nan_to_num((ahead.high - ahead.mean) / HALF_WIDTH / scale)[1:])
            failed = curve_of(model, ahead.mean, run[rows], times[rows]).time_to_10_percent
            warned = np.inf if ahead.distrust_from is None else ahead.distrust_from - times[rows][0]
            if failed is None:
                false.append(warned < np.inf)
            else:
                in_time.append(failed / 2 <= warned <= 2 * failed)
    moving = model.statistics.evolving.cpu().numpy() & (runs.std((0, 1)) > 0)
    miss, deviation = np.array(misses)[:, :, moving], np.array(deviations)[:, :, moving]
    held = float((abs(miss) <= HALF_WIDTH * deviation).mean())
    # The rival band depends on the time alone, and is given these very errors to fit.
    by_time = np.sqrt(np.square(miss).mean((0, 2), keepdims=True)) + 0 * miss
    found = [
        Score("true values in the band, at least", held, 0.75, at_least=True),
        Score("true values in the band, at most", held, 0.95),
        Score("CRPS", crps(miss, deviation), crps(miss, by_time), unit=""),
    ]
    if in_time:
        label = f"warned in time, of {len(in_time)} failures"
        found.append(Score(label, float(np.mean(in_time)), 0.8, at_least=True))
    if false:
        found.append(Score(f"warned, of {len(false)} sound rollouts", float(np.mean(false)), 0.1))
    return found


def measure(file: str, trial: Trial) -> list[Score]:
    with np.load(trial.data / "fresh.npz") as stored:
        return scores(trial.fit(file).kept, stored["times"], stored["states"], stored["measured"])


ROWS = [
    Row(f"bands_{name}", write, (), 3, seeds=1, bounded=False, measure=partial(measure, file))
    for name, write, file in (
        ("lorenz", fresh.lorenz, "data.csv"),
        ("pendulum", fresh.pendulum, "data.csv"),
        ("ks", fresh.kuramoto_sivashinsky, "data.nc"),
        ("blobs", fresh.blobs, "data"),
    )
]
