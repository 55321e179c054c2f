"""The twin: fixed, noisy sensors, an unknown start, and a model that may be wrong."""

import time
from collections.abc import Callable
from functools import partial
from math import pi
from typing import Any

import numpy as np
import pandas as pd
import torch

import lit_node
from lit_node.assimilation.method import Method
from lit_node.assimilation.placement import NOISE
from lit_node.data.trajectory import Case, Trajectory
from lit_node.evaluation.sweep import Sweep, expand
from lit_node.model.model import Model
from lit_node.model.outside import wrap
from lit_node.runs.config import find_config, read_yaml
from lit_node.simulators import VortexMerger
from lit_node.simulators.vorticity import VorticityEquation
from suite.generators import fresh, walls
from suite.generators.stepping import lawson_rk4
from suite.instance import Instance
from suite.row import Row, Score
from suite.rows.bands import curve_of
from suite.trial import Trial

_TIMES, _READ = np.arange(41) / 2, 21
_TRIALS = 40


def vortex_pairs(instance: Instance) -> None:
    """The pair to follow, and the seed of the noise and of the pairs that test the alarm."""
    pair = instance.pick(
        [[0.72 * pi, 1.03 * pi, 1], [1.26 * pi, 0.96 * pi, 0.8]],
        [[0.77 * pi, 0.95 * pi, 0.85], [1.27 * pi, 1.04 * pi, 1]],
    )
    np.savez(instance.folder / "pair.npz", pair=pair, seed=instance.pick(0, 1000))


def trained(trial: Trial, config: str, *options: str) -> Model:
    if not (trial.folder / "run" / "checkpoints" / "best.ckpt").exists():
        folder, seed = f"--run_dir={trial.folder / 'run'}", f"--seed_everything={trial.seed}"
        trial.command("fit", f"--config={config}", folder, seed, *options)
    return lit_node.load(trial.folder / "run")


def vortex_readings(
    model: Model, pair: np.ndarray, reynolds: float, random: Any
) -> tuple[np.ndarray, pd.DataFrame]:
    """The truth, and 36 sensors between the grid's points, which read its Fourier series."""
    equation = VorticityEquation(64, reynolds)
    truth = torch.stack(
        [*equation.solve(equation.gaussians(pair.tolist()), 0.5, len(_TIMES), 0.05)]
    ).numpy()
    line = np.linspace(2, 4.3, 6)
    waves = np.exp(1j * np.outer(line, np.fft.fftfreq(64, 1 / 64))) / 64
    values = (waves @ np.fft.fft2(truth[:_READ, ..., 0]) @ waves.T).real.ravel()
    values += NOISE * float(model.statistics.scale) * random.normal(size=len(values))
    index = pd.MultiIndex.from_product([_TIMES[:_READ], line, line], names=["time", "x", "y"])
    return truth, pd.DataFrame({"value": values}, index)


def relative(states: np.ndarray, truth: np.ndarray) -> np.ndarray:
    misses, sizes = (
        np.linalg.norm(each.reshape(len(truth), -1), axis=1) for each in (states - truth, truth)
    )
    return misses / sizes


def repair(model: Model, pair: np.ndarray, seed: int) -> list[Score]:
    truth, readings = vortex_readings(model, pair, 200, np.random.default_rng(seed))
    started = time.process_time()
    ahead = (
        lit_node.Twin(model, NOISE * float(model.statistics.scale))
        .observe(readings)
        .forecast(_TIMES)
    )
    seconds, errors = time.process_time() - started, relative(ahead.mean, truth)
    return [
        Score("t = 5 to 10", errors[10:21].mean(), 0.025),
        Score("t = 10 to 20", errors[20:].mean(), 0.05),
        Score("CPU time", seconds, 60, unit="s"),
    ]


def alarm(model: Model, pair: np.ndarray, seed: int, trials: int = _TRIALS) -> list[Score]:
    random, noise, shares = np.random.default_rng(seed), NOISE * float(model.statistics.scale), []
    for reynolds in 200, 1000:
        pairs = pair + random.normal(0, 0.05, (trials, *pair.shape))
        tables = (vortex_readings(model, each, reynolds, random)[1] for each in pairs)
        alarms = [lit_node.Twin(model, noise, repair=False).observe(each).alarm for each in tables]
        shares.append(float(np.mean([each is not None for each in alarms])))
    return [
        Score("found at Re 200", shares[0], 0.95, at_least=True),
        Score("false at Re 1000", shares[1], 0.05),
    ]


def on_vortex(measure: Callable[..., list[Score]], trial: Trial) -> list[Score]:
    model = trained(trial, "vortex.yaml", "--data.simulator.resolution=64")
    with np.load(trial.data / "pair.npz") as stored:
        return measure(model, stored["pair"], int(stored["seed"]) + trial.seed)


def readings_of(model: Model, truth: Trajectory, count: int, rows: int, seed: int) -> pd.DataFrame:
    """From the sensors that `place_sensors` recommends, with 5% noise."""
    sensors = lit_node.place_sensors(model, count)
    values = truth.states[:rows].reshape(rows, -1)[:, sensors["index"]]
    scale = model.statistics.scale.cpu().numpy()[sensors["index"] % model.layout.channels]
    values = values + NOISE * scale * np.random.default_rng(seed).normal(size=values.shape)
    table = pd.concat([sensors.drop(columns="index")] * rows, ignore_index=True)
    return table.assign(time=np.repeat(truth.times[:rows], count), value=values.ravel())


def against_the_paper(trial: Trial) -> list[Score]:
    """Both start from the true state. The paper's best is picked on the test case itself."""
    model, scores = trained(trial, "vortex_cnn.yaml"), []
    tuned = [
        m for m in read_yaml(find_config("sweep_fixed"))["methods"] if m["spreading"] != "optimal"
    ]
    methods: list[Method] = expand(
        {"budget": [64], "noise": [NOISE], "moving": [False], "seed": [trial.seed]}, tuned
    )
    for truth in VortexMerger(64, save_every=5, test=["asymmetric", "vertical"]).trajectories()[1:]:
        best = min(
            each.curve.mean
            for each in Sweep(model, "relative_l2").run([Case(truth, "test")], methods)
        )
        twin = lit_node.Twin(model, NOISE * float(model.statistics.scale), truth.states[0])
        ahead = twin.observe(readings_of(model, truth, 64, len(truth), trial.seed)).forecast(
            truth.times
        )
        error = float(relative(ahead.mean, truth.states[:])[1:].mean())
        scores.append(Score(truth.name, error, best / 2, {"the paper's best": best}))
    return scores


def followed(model: Model, truth: Trajectory, seed: int) -> tuple[Any, np.ndarray]:
    """Ten sensors read the first half. Returns the twin, and its error from the last reading on."""
    rows, scale = (len(truth) + 1) // 2, model.statistics.scale.cpu().numpy()
    twin = lit_node.Twin(model, NOISE * scale).observe(readings_of(model, truth, 10, rows, seed))
    curve = curve_of(model, twin.forecast(truth.times).mean, truth.states[:], truth.times)
    return twin, curve.errors[rows - 1 :]


def blobs(trial: Trial) -> list[Score]:
    fit = trial.fit("data")
    errors = [followed(fit.kept, case.trajectory, trial.seed)[1] for case in fit.splits.test]
    return [
        Score("at the last reading", max(each[0] for each in errors), 0.1),
        Score("after it", max(each[1:].mean() for each in errors), 0.1),
    ]


def cavity(trial: Trial) -> list[Score]:
    fit, scores = trial.fit("data.nc"), []
    for case in fit.splits.test:
        true = case.constants["Re"]
        value, deviation = followed(fit.kept, case.trajectory, trial.seed)[0].parameters["Re"]
        scores.append(Score(f"Re {true:g}", abs(value / true - 1), 0.05))
        scores.append(
            Score(f"Re {true:g}, in deviations", abs(value - true) / deviation, 2, unit="")
        )
    return scores


def lorenz_96() -> tuple[Model, np.ndarray]:
    def rate(u: np.ndarray) -> np.ndarray:
        return (np.roll(u, -1, -1) - np.roll(u, 2, -1)) * np.roll(u, 1, -1) - u + 8

    start = np.eye(40)[0]
    return wrap(rate, start, np.arange(2) * 0.05, substeps=1, batched=True), start


def kuramoto_sivashinsky() -> tuple[Model, np.ndarray]:
    """The model is the map over one time unit, written as a rate for one Euler step."""
    k, x = np.arange(65) / 16, np.arange(128) * pi / 64
    step = lawson_rk4(k**2 - k**4, lambda v: -0.5j * k * np.fft.rfft(np.fft.irfft(v) ** 2), 0.25)

    def rate(u: np.ndarray) -> np.ndarray:
        return np.fft.irfft(step(step(step(step(np.fft.rfft(u)))))) - u

    start = np.cos(x) * (1 + np.sin(x))
    return wrap(rate, start, np.arange(2.0), solver="euler", batched=True), start


def true_model(
    make: Callable[[], tuple[Model, np.ndarray]], published: float, seed: int, cycles: int
) -> list[Score]:
    """DAPPER's protocol: all is read with unit noise, and the RMSE is averaged after a spin-up."""
    (model, start), random, settled = make(), np.random.default_rng(seed), 80
    times = np.arange(cycles + 300) * float(model.statistics.interval)
    start = start + 0.01 * random.normal(size=len(start))
    truth, times = model.rollout(start - start.mean(), times)[300:], times[300:]
    model.statistics.scale.fill_(truth.std().round(1))
    twin, filtered = lit_node.Twin(model, 1.0, repair=False), []
    for now, state in zip(times, truth, strict=True):
        values = state + random.normal(size=len(state))
        twin.observe(pd.DataFrame({"time": now, "variable": model.layout.names, "value": values}))
        filtered.append(twin.forecast([now]).mean[0])
    as_filter, as_smoother = (
        float(np.sqrt(np.square(each - truth).mean(1))[settled:].mean())
        for each in (np.array(filtered), twin.forecast(times).mean)
    )
    return [
        Score("filter", as_filter, 1.1 * published, {"DAPPER": published}, ""),
        Score("smoother", as_smoother, min(published, as_filter), unit=""),
    ]


def on_true_model(make: Any, published: float, trial: Trial) -> list[Score]:
    with np.load(trial.data / "pair.npz") as stored:
        return true_model(make, published, int(stored["seed"]) + trial.seed, cycles=1000)


ROWS = [
    Row(f"twin_{name}", write, (), 10, seeds=1, bounded=False, measure=measure)
    for name, write, measure in (
        ("repair", vortex_pairs, partial(on_vortex, repair)),
        ("alarm", vortex_pairs, partial(on_vortex, alarm)),
        ("cnn", vortex_pairs, against_the_paper),
        ("blobs", fresh.blobs, blobs),
        ("cavity", walls.cavity, cavity),
        ("lorenz_96", vortex_pairs, partial(on_true_model, lorenz_96, 0.18)),
        ("ks", vortex_pairs, partial(on_true_model, kuramoto_sivashinsky, 0.11)),
    )
]
