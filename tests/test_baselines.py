"""The tuned baselines and the reduced model, against answers that are known in closed form."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from helpers import command, grid_layout, last_weights, summary
from scipy.integrate import solve_ivp
from scipy.linalg import expm
from scipy.spatial import Delaunay

import lit_node
from lit_node.data.geometry import Geometry
from lit_node.data.layout import Layout
from lit_node.data.mesh import Mesh
from lit_node.data.splits import split_trajectories
from lit_node.data.statistics import Statistics
from lit_node.data.trajectory import Case, LazyStates, Trajectory
from lit_node.evaluation.reduced import projection
from lit_node.evaluation.reduced.baselines import TunedBaselines
from lit_node.evaluation.reduced.fallback import Fallback, reduced_model
from lit_node.model.model import Model
from lit_node.numerics.integrate import Solver
from lit_node.report.verdict import accuracy

SPIRAL = np.array([[-0.05, 1.0], [-2.0, -0.1]])


def table(times, states, inputs=None, name="series"):
    layout = Layout(Geometry.single_point(), ("a", "b"), ("force",) * (inputs is not None))
    return Trajectory(name, times, states, layout, inputs)


def tuned(trajectories):
    splits = split_trajectories(trajectories)
    statistics = Statistics.of(splits.train)
    return TunedBaselines(splits.train, splits.val, statistics, "fluctuation"), splits


def kept(baselines, splits):
    like = Model(None, splits.layout, Solver(), Statistics.of(splits.train))
    return reduced_model(baselines, like, splits.val).model


def forced_spiral(times, force):
    """Exactly, for a force on the second variable that is held over each interval."""
    system, states = np.block([[SPIRAL, np.array([[0], [1]])], [np.zeros((1, 3))]]), [[1.0, 0.0]]
    for step, value in zip(np.diff(times), force, strict=False):
        states.append((expm(step * system) @ [*states[-1], value])[:2])
    return np.array(states)


@pytest.mark.parametrize(("kind", "tolerance"), [("far", 1e-8), ("gaps", 1e-8), ("uneven", 3e-3)])
def test_dmd_follows_a_forced_linear_system(kind, tolerance):
    random = np.random.default_rng(0)
    times = np.cumsum(random.uniform(0.02, 0.1, 200)) if kind == "uneven" else np.arange(200) * 0.8
    force = np.repeat(random.normal(size=20), 10)
    states = forced_spiral(times, force)
    if kind == "gaps":
        states[3:135:7, 0] = np.nan
    baselines, splits = tuned([table(times, states, force[:, None])])
    test = splits.test[0].trajectory
    hidden = replace(test, states=np.r_[test.states[:1], np.nan * test.states[1:]])
    np.testing.assert_allclose(baselines.predict("dmd", hidden), test.states, atol=tolerance)
    np.testing.assert_allclose(
        baselines.predict("persistence", hidden) - test.states[0], 0, atol=1e-12
    )
    assert baselines.best in ("dmd", "operator_inference")
    if kind == "far":
        # The ODE behind the map, though the state turns by over a radian between snapshots.
        rate = kept(baselines, splits).rhs(np.array([0.3, -0.2]), inputs=[1.0])
        np.testing.assert_allclose(rate, SPIRAL @ [0.3, -0.2] + [0, 1], atol=1e-4)


def test_operator_inference_finds_lotka_volterra_and_its_model_stays_bounded():
    def rate(_, y):
        return [y[0] * (1 - y[1]), y[1] * (y[0] - 1)]

    random, runs = np.random.default_rng(0), []
    for number in range(6):
        times = np.r_[0, np.cumsum(random.uniform(0.05, 0.15, 30 + 5 * number))]
        solved = solve_ivp(
            rate, times[[0, -1]], random.uniform(0.5, 1.5, 2), t_eval=times, rtol=1e-9
        )
        runs.append(table(times, solved.y.T, name=str(number)))
    baselines, splits = tuned(runs)
    assert baselines.best == "operator_inference"
    assert baselines.curves(splits.test)[0]["operator_inference"].mean < 1e-3
    model = kept(baselines, splits)
    np.testing.assert_allclose(model.rhs(np.array([1.4, 0.7])), rate(0, [1.4, 0.7]), atol=1e-3)
    # The true system has no bound from a negative population.
    assert abs(model.rollout(np.array([2.0, -1.0]), np.arange(6.0))).max() < 20


@pytest.mark.parametrize("unit", ["days since 2000-01-01", None])
def test_the_seasonal_cycle_is_found_under_noise_on_a_grid_with_land(unit):
    random, mask = np.random.default_rng(0), np.arange(30).reshape(6, 5) > 3
    layout = replace(grid_layout(6, 5, mask=mask), units={"time": unit} if unit else {})
    times = np.cumsum(random.uniform(28, 31, 72))
    phases = 2 * np.pi * times[:, None, None, None] / 365.25 + random.uniform(0, 6, (6, 5, 1))
    cycle = np.where(mask[..., None], 290 + np.cos(phases) + 0.5 * np.sin(2 * phases), np.nan)
    noisy = cycle + 0.2 * random.normal(size=cycle.shape)
    noisy[5, 3, 3] = np.nan
    baselines, splits = tuned([Trajectory("sea", times, noisy, layout)])
    settings = baselines.describe()["settings"]["seasonal_cycle"]
    assert settings["period"] == pytest.approx(365.25, rel=1e-9 if unit else 5e-3)
    test, truth = splits.test[0].trajectory, cycle[-len(splits.test[0].trajectory) :]
    assert np.nanstd(baselines.predict("seasonal_cycle", test) - truth) < 0.1
    assert (
        np.nanstd((kept(baselines, splits).rollout(test.states[0], test.times) - truth)[1:]) < 0.1
    )


def test_interpolation_is_exact_for_runs_that_are_quadratic_in_the_logarithm_of_an_input():
    points, times = np.random.default_rng(0).random((40, 2)), np.arange(20) / 10
    layout = Layout(Mesh(points, Delaunay(points).simplices), ("p",), ("Re",))

    def run(reynolds):
        t, (x, y), s = times[:, None], points.T, np.log(reynolds)
        states = np.sin(9 * x * t**2) + s * t * np.cos(7 * y * t) + s**2 * np.sin(5 * x * y * t)
        return Trajectory(
            str(reynolds), times, states[..., None], layout, np.full((20, 1), reynolds)
        )

    baselines, splits = tuned([run(each) for each in (10, 20, 40, 80, 160, 30, 100.0)])
    test = splits.test[0].trajectory
    assert baselines.best == "interpolation"
    np.testing.assert_allclose(baselines.predict("interpolation", test), test.states, atol=1e-4)
    rollout = kept(baselines, splits).rollout(test.states[0], times, [100.0])
    np.testing.assert_allclose(rollout, test.states, atol=1e-3)


def test_a_given_field_drives_dmd_as_an_input_does():
    x, times = np.arange(12) * np.pi / 6, np.arange(100) / 2
    source = np.random.default_rng(0).normal(size=(100, 2)) @ [np.sin(x), np.cos(2 * x)]
    heat = np.zeros_like(source)
    for row in range(99):
        heat[row + 1] = source[row] + (heat[row] - source[row]) * np.exp(-0.5)
    layout = replace(grid_layout(12, channels=2), given=("v",))
    baselines, splits = tuned([Trajectory("rod", times, np.stack([heat, source], -1), layout)])
    test = splits.test[0].trajectory
    model = kept(baselines, splits).driven_by(test)
    for states in baselines.predict("dmd", test), model.rollout(test.states[0], test.times):
        np.testing.assert_allclose(states[..., 0], test.states[..., 0], atol=1e-3)


def test_the_mean_is_the_best_there_is_for_noise():
    states = np.random.default_rng(0).normal(size=(200, 2))
    baselines, splits = tuned([table(np.arange(200.0), states)])
    predicted = baselines.predict("training_mean", splits.test[0].trajectory)
    np.testing.assert_allclose(predicted[1:] - states[:140].mean(0), 0, atol=1e-12)
    assert baselines.errors["persistence"] > baselines.errors["training_mean"]


def test_only_a_bounded_part_of_long_data_is_read(monkeypatch):
    monkeypatch.setattr(projection, "_FOR_BASIS", (2**24, 30, 4))
    monkeypatch.setattr(projection, "_FOR_TRAINING", (2**26, 160, 8))
    read, x = [], np.arange(16) * np.pi / 8

    def wave(rows):
        read.append(len(times[rows]))
        return np.sin(x - times[rows, None])[..., None]

    times = np.arange(10**6) / 10
    whole = Trajectory("long", times, LazyStates(wave, range(10**6), (16, 1)), grid_layout(16))
    statistics = Statistics.of([whole.between(0, 63)])
    val = [Case(whole.between(-50), "val")]
    baselines = TunedBaselines([whole.between(0, -50)], val, statistics, "fluctuation")
    assert sum(read) < 500
    assert baselines.errors["dmd"] < 1e-6


def test_a_lead_that_luck_or_round_off_explains_does_not_replace_the_network():
    assert Fallback(None, 0.2, {}, luck=1.1).beats(0.3)
    assert not Fallback(None, 0.2, {}, luck=2).beats(0.3)
    assert Fallback(None, 0.001, {}, luck=1).beats(0.005)
    assert not Fallback(None, 0.003, {}, luck=1).beats(0.005)
    assert not Fallback(None, 1e-7, {}, luck=1).beats(1e-4)


def test_the_verdict_names_the_best_baseline_and_says_when_it_wins():
    case = {"split": "test", "mean_error": 0.2, "dmd/mean_error": 0.1}
    cases = {"a": case, "b": case | {"mean_error": 0.05}}
    text = accuracy({"test": cases, "error": "fluctuation", "baselines": {"best": "dmd"}})
    assert "linear DMD, gives 10%. It beats the model on 1 of the 2 cases." in text


def test_fit_keeps_a_reduced_model_that_every_command_takes_and_resumes_exactly():
    times = np.arange(60) / 5
    states = forced_spiral(times, 0 * times)
    pd.DataFrame({"t": times, "a": states[:, 0], "b": states[:, 1]}).to_csv(
        "spiral.csv", index=False
    )
    fit = (
        "fit --config rc.yaml --data.path spiral.csv --data.batches_per_epoch 2 --wandb.mode "
        "disabled --trainer.max_epochs 2 --portraits.every_n_epochs 0 --explain.starts 1"
    )
    command(fit, "--run_dir run")
    found = summary("run")
    (result,) = found["test"].values()
    assert found["kept"]["model"] == "reduced"
    assert found["val"]["mean_error"] == found["kept"]["val"]["network"]
    assert result["mean_error"] < 1e-3 < 0.1 < (result["network/mean_error"] or np.inf)
    np.testing.assert_allclose(lit_node.load("run").rhs(states[3]), SPIRAL @ states[3], atol=1e-3)
    assert "keeps the reduced model" in Path("run/report.html").read_text()

    command("predict --run_dir run --state [0,1] --horizon 2 --output ahead.nc")
    ahead = xr.load_dataset("ahead.nc")
    last = [float(ahead[name].values.ravel()[-1]) for name in "ab"]
    np.testing.assert_allclose(last, expm(2 * SPIRAL) @ [0, 1], atol=1e-3)

    # As if the job had been killed after it swapped the models, and then run again.
    before = Path("run/checkpoints/network.ckpt").read_bytes(), last_weights("run")
    lit_node.runs.folder.RunFolder(Path("run")).update_summary(finished=False)
    command("fit --run_dir run")
    assert Path("run/checkpoints/network.ckpt").read_bytes() == before[0]
    torch.testing.assert_close(last_weights("run"), before[1], rtol=0, atol=0)
    assert summary("run")["test"] == found["test"]
