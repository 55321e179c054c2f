"""Error bands, the warning, and the twin as the commands offer them."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import case_of, command, grid_layout, model_of, summary, transport

import lit_node
from lit_node.assimilation.method import FREE
from lit_node.data.modes import PodModes
from lit_node.data.statistics import Statistics
from lit_node.evaluation.calibration import calibrate
from lit_node.evaluation.evaluation import Evaluation
from lit_node.report.verdict import _sensors

STORED = Path(__file__).parent / "stored_runs"
LAYOUT, TIMES = grid_layout(32), np.arange(50) * 0.1


def pulses(count, seed, height=1):
    generator, x = np.random.default_rng(seed), LAYOUT.geometry.points.numpy()
    starts = [
        height * np.exp(generator.uniform(1, 2) * (np.cos(x - generator.uniform(0, 6)) - 1))
        for _ in range(count)
    ]
    return [
        case_of(model_of(transport(1), LAYOUT).rollout(each, TIMES), TIMES, LAYOUT)
        for each in starts
    ]


def calibrated(rhs):
    model, train = model_of(rhs, LAYOUT), [case.trajectory for case in pulses(3, 0)]
    model.statistics = Statistics.of(train)
    model.modes = PodModes.of(train, model.statistics)
    model.error_model = calibrate(model, train, pulses(3, 1), "fluctuation")
    return model


def test_bands_hold_on_fresh_trajectories_and_warn_in_time():
    model, held = calibrated(transport(0.95)), []
    for case in pulses(6, 2):
        truth = case.trajectory.states
        ahead = model.forecast(truth[0], TIMES)
        held.append(((ahead.low <= truth) & (truth <= ahead.high))[1:].mean())
        curve = Evaluation(model, case, "fluctuation", {"free": FREE}).run().curves["free"]
        assert 0.5 < ahead.distrust_from / curve.time_to_10_percent < 2
    assert 0.85 < np.mean(held) < 0.99


def test_the_warning_comes_where_a_model_leaves_what_it_knows():
    model = calibrated(lambda u: transport(0.995)(u) - (u - 2).relu())
    usual, tall = (model.forecast(pulses(1, 2, h)[0].trajectory.states[0], TIMES) for h in (1, 6))
    assert (usual.distrust_from, usual.notes) == (None, ())
    assert tall.distrust_from < 1
    assert "The start's u reaches 5.9" in tall.notes[0]


def test_predict_writes_the_bands_of_forecast(run):
    shutil.copytree(run, "run", ignore=shutil.ignore_patterns("wandb"))
    command("predict --run_dir run --case vertical --horizon 1")
    file, (result,) = xr.load_dataset("run/predictions.nc"), lit_node.read("run/predictions.nc")
    assert result.names == ["vorticity"]
    ahead = lit_node.load("run").forecast(result.states[0], result.times)
    assert (file.vorticity_high > file.vorticity)[1:].all()
    np.testing.assert_allclose(file.vorticity_low, ahead.low[..., 0], atol=1e-4)
    assert Path("run/figures/prediction.png").exists()


def test_a_stored_run_is_repaired_saved_and_restored():
    shutil.copytree(STORED / "mlp_inputs", "run")
    model, times = lit_node.load("run"), np.arange(30) * 0.2
    name = model.layout.names[0]
    start = model.statistics.mean_field.numpy()
    truth = (
        model.rollout(start, times, [1.0]) + 0.3 * model.statistics.scale.numpy() * times[:, None]
    )
    pd.DataFrame({"time": times, "variable": name, "value": truth[:, 0]}).to_csv(
        "r.csv", index=False
    )
    noise = 0.01 * float(model.statistics.scale[0])
    command(f"predict --run_dir run --sensors r.csv --inputs [1] --noise {noise} --save_run new")
    assert summary("run")["prediction"]["twin"]["repaired"]
    before, after = (
        np.abs(lit_node.load(each).rollout(start, times, [1.0]) - truth)[:, 0].mean()
        for each in ("run", "new")
    )
    assert after < 0.5 * before
    command("predict --run_dir new --state", str(start.tolist()).replace(" ", ""), "--inputs [1]")

    readings = pd.read_csv("r.csv")
    twin = lit_node.Twin(lit_node.load("new"), noise, inputs=[1]).observe(readings[:20])
    twin.save("twin.pt")
    both = [
        each.observe(readings[20:]).forecast(times)
        for each in (twin, lit_node.Twin.load("twin.pt"))
    ]
    np.testing.assert_array_equal(both[0].high, both[1].high)
    with pytest.raises(lit_node.UserError, match=r"r\.csv"):
        twin.save("r.csv")


def test_place_compares_its_methods_and_the_report_tells_what_fixed_sensors_do():
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    command("place --run_dir mlp_inputs --count 1")
    assert pd.read_csv("mlp_inputs/sensors.csv").variable.tolist() == ["level"]
    assert pd.read_csv("mlp_inputs/placement.csv").mean_error.nunique() == 1
    assert Path("mlp_inputs/figures/placement.png").exists()
    twin = {"sensors": 8, "noise": 0.05, "read_for": 2, "while_read": 0.03, "after": None}
    result = {"mean_error": None, "adaptive/mean_error": None, "sensors": 8}
    text = _sensors("a", result | {"twin": twin | {"alarm": None}}, {})
    assert "8 fixed sensors, 5% noise and no known start, the twin follows a to 3%" in text
    assert text.endswith("placed by adaptive, it still blows up.")
