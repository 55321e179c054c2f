import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from helpers import QUIET, SPECTRAL, command, summary, waves
from scipy.spatial import Delaunay

import lit_node
from lit_node.data.layout import Layout
from lit_node.data.mesh import Mesh
from lit_node.data.trajectory import Trajectory
from lit_node.data.writer import write_trajectories

BRIEF = (
    "--wandb.mode disabled --trainer.max_epochs 2 --model.derivative_epochs 1 --run_dir run "
    "--baselines.fallback false"
)
GRAPH = (
    "--config mesh.yaml --model.network lit_node.networks.GlobalGraphNetwork --model.solver rk4 "
    "--model.learning_rate 3e-3 --data.batch_size 4 --data.batches_per_epoch 200"
)


def doses():
    """Absorption then decay, at uneven times, in series of unequal length with gaps."""
    generator, frames = np.random.default_rng(0), []
    for subject in range(10):
        t = np.r_[0, np.sort(generator.uniform(0.1, 6, generator.integers(7, 12)))]
        dose = generator.uniform(1, 3)
        level = dose * (np.exp(-0.3 * t) - np.exp(-2 * t))
        level[3] = np.nan
        frames.append(pd.DataFrame({"subject": subject, "t": t, "dose": dose, "level": level}))
    pd.concat(frames).to_csv("doses.csv", index=False)


def test_hidden_states_learn_what_one_variable_cannot():
    doses()
    command(
        f"fit --config table.yaml --data.path doses.csv {BRIEF} --model.hidden_states 1",
        "--trainer.max_epochs 5 --data.batches_per_epoch 50 --model.substeps 1",
        "--portraits.every_n_epochs 9 --explain.starts 1",
    )
    times = np.array([0, 0.5, 1, 2, 4])
    rollout = lit_node.load("run").rollout(np.zeros(1), times, inputs=[2])[:, 0]
    np.testing.assert_allclose(rollout, 2 * (np.exp(-0.3 * times) - np.exp(-2 * times)), atol=0.15)
    assert json.loads(Path("run/findings.json").read_text())["coordinates"] == ["level", "hidden_1"]


def awkward_grid():
    """Three dimensions, a hole, a constant channel, scales far apart, and a known input."""
    data = (
        waves(30).isel(x=slice(0, 16, 2), y=slice(0, 12, 2)).expand_dims(z=np.arange(4.0), axis=3)
    )
    data = data.assign(tiny=1e-9 * data["T"], fixed=1 + 0 * data["T"], heat=np.sin(data.time))
    data.where((data.x > 0) | (data.y > 0)).assign(heat=data.heat).to_netcdf("grid.nc")
    return "--config grid.yaml --data.path grid.nc --data.inputs [heat] --data.batches_per_epoch 1"


def solid_mesh():
    points, t = np.random.default_rng(0).random((80, 3)), np.arange(40) / 10
    field = np.sin(3 * points[:, 0] - 2 * t[:, None])
    np.savez("mesh.npz", points=points, cells=Delaunay(points).simplices, t=t, p=field)
    return f"{GRAPH} --data.path mesh.npz --data.batches_per_epoch 150"


@pytest.mark.parametrize("make", [awkward_grid, solid_mesh])
def test_awkward_fields_go_through_every_command(make):
    command(f"fit {make()} {BRIEF} --nudging.every_n_epochs 0")
    (result,) = summary("run")["test"].values()
    assert result["mean_error"] < 0.7 * result["persistence/mean_error"]
    command("predict --run_dir run")
    command("explain --run_dir run")
    (predicted,) = lit_node.read("run/predictions.nc")
    assert predicted.layout.shape == lit_node.load("run").layout.shape


def test_real_sensors_correct_a_wrong_start_and_are_scored_on_the_rest():
    data = waves(60)
    data.to_netcdf("waves.nc")
    command(f"fit --config grid.yaml --data.path waves.nc {BRIEF} {QUIET}")
    command("assimilate --run_dir run --sweep.policy adaptive --sweep.budget 30")
    sensors = pd.read_csv("run/sensors.csv")
    assert len(sensors.drop_duplicates(["x", "y"])) == 30
    places = {name: xr.DataArray(sensors[name], dims="sensor") for name in "xy"}
    readings = data["T"].sel(places, method="nearest").to_dataframe("value").reset_index()
    readings[["time", "x", "y", "value"]].to_csv("readings.csv", index=False, sep=";", decimal=",")
    np.save("start.npy", data["T"][15])
    command("predict --run_dir run --initial_state start.npy --horizon 5 --sensors readings.csv")
    scores = summary("run")["held_back"]["T"]
    assert scores["readings"] == 6 * 51
    assert scores["corrected"] < 0.3 * scores["free"]
    command(
        "predict --run_dir run --initial_state start.npy --horizon 5 --sensors readings.csv",
        "--nudging.spreading enkf",
    )
    assert summary("run")["held_back"]["T"]["corrected"] < 0.8 * scores["free"]
    Path("far.csv").write_text("time,x,y,variable,value\n1,0,0,rho,3\n2,0,0,T,4\n")
    with pytest.raises(lit_node.UserError, match=r"Line 2 .*unknown variable"):
        command("predict --run_dir run --sensors far.csv")


def test_a_plain_torch_module_trains_loads_and_is_diagnosed(monkeypatch, tmp_path):
    Path("theirs.py").write_text(
        "import torch\n"
        "class Func(torch.nn.Module):\n"
        "    def __init__(self, size: int = 1):\n"
        "        super().__init__()\n"
        "        self.map = torch.nn.Linear(size, size)\n"
        "    def forward(self, t, y):\n"
        "        return self.map(y)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    t = np.arange(100) / 10
    truth = np.c_[np.cos(t), np.sin(t)]
    pd.DataFrame({"t": t, "a": truth[:, 0], "b": truth[:, 1]}).to_csv("circle.csv", index=False)
    command(
        f"fit --config table.yaml --data.path circle.csv {BRIEF} --portraits.every_n_epochs 0",
        "--model.network theirs.Func --model.network.size 2 --data.batches_per_epoch 400",
    )
    kind = sys.modules["theirs"].Func
    np.testing.assert_allclose(lit_node.load("run", [kind]).rhs(truth[0]), [0, 1], atol=0.01)

    module = kind(2).requires_grad_(False)
    module.map.weight.copy_(torch.tensor([[0, -0.9], [0.9, 0]]))
    module.map.bias.zero_()
    result = lit_node.diagnose(module, truth, t, window=8)
    np.testing.assert_allclose(result.errors, 2 * np.sin(0.05 * t), atol=1e-4)
    assert len(result.windows) == len(result.scores["interpolation_error"]) == 93


def test_a_step_that_cannot_fit_is_refused():
    waves().to_netcdf("waves.nc")
    with pytest.raises(lit_node.UserError, match=r"GB.*batch_size"):
        command(f"fit {SPECTRAL} --data.path waves.nc --data.batch_size 1000000000")


@pytest.mark.usefixtures("blank_figures")
def test_a_mesh_network_follows_a_known_input():
    points, t = np.random.default_rng(0).random((40, 2)), np.arange(30) / 10
    layout = Layout(Mesh(points, Delaunay(points).simplices), ("p",), ("speed",))
    runs = [
        Trajectory(
            f"run_{n}",
            t,
            np.sin(3 * points[:, :1] - speed * t[:, None, None]),
            layout,
            np.full((30, 1), speed),
        )
        for n, speed in enumerate([-2, 2, -1, 1, 0.5, 1.5, -1.5])
    ]
    write_trajectories(Path("mesh.nc"), runs)
    command(f"fit {GRAPH} --data.path mesh.nc {BRIEF} {QUIET} --trainer.max_epochs 3")
    (result,) = summary("run")["test"].values()
    assert result["mean_error"] < 0.2 * result["persistence/mean_error"]
