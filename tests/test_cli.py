import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
import yaml
from helpers import ONE_CASE, QUIET, TINY, command, summary, waves

import lit_node
from lit_node.support.errors import UserError
from lit_node.support.files import write_table
from lit_node.training.wandb import WandbSettings

pytestmark = pytest.mark.xdist_group("run")


@pytest.fixture
def copy(run):
    shutil.copytree(run, "moved", ignore=shutil.ignore_patterns("wandb"))
    return Path("moved")


def test_the_main_job_learns_and_fills_its_folder(run):
    result = summary(run)["test"]["vertical"]
    assert result["split"] == "test"
    assert result["mean_error"] < 0.1 * result["persistence/mean_error"]
    assert result["deim_kde/mean_error"] < result["mean_error"]
    names = {str(path.relative_to(run)) for path in run.rglob("*")}
    assert names >= {"config.yaml", "metrics.csv", "checkpoints/best.ckpt", "checkpoints/last.ckpt"}
    assert names >= {f"figures/val_deim_points_epoch_000{epoch}.png" for epoch in range(3)}
    assert "figures/test_vertical_field_vorticity.png" in names


def test_the_offline_wandb_run_holds_scores_and_images(run):
    (folder,) = (run / "wandb").glob("offline-run-*")
    printed = subprocess.run(
        [sys.executable, "-m", "wandb", "leet", "history", "--keys", "val/*,test/*", folder],
        capture_output=True,
        text=True,
        check=True,
    ).stdout
    rows = json.loads(printed)["rows"]
    errors = [row["val/mean_error"] for row in rows if "val/mean_error" in row]
    assert len(errors) == 3
    assert min(errors) == pytest.approx(summary(run)["val"]["mean_error"])
    keys = {"val/deim/interpolation_error", "val/deim_kde/mean_error", "test/vertical/mean_error"}
    assert keys <= {key for row in rows for key in row}
    for name in ("deim_points", "error"):
        assert len(list(folder.glob(f"files/media/images/val/{name}_*.png"))) == 3


def test_wandb_is_online_only_with_a_login(monkeypatch, tmp_path):
    for name in ("WANDB_MODE", "WANDB_API_KEY", "WANDB_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    assert WandbSettings().resolved_mode() == WandbSettings("online").resolved_mode() == "offline"
    (tmp_path / "netrc").write_text("machine api.wandb.ai login user password key")
    assert WandbSettings().resolved_mode() == "online"


def test_a_checkpoint_alone_is_enough_and_options_override_it(run, capsys):
    shutil.copy(run / "checkpoints" / "best.ckpt", "alone.ckpt")
    command(f"test --ckpt_path alone.ckpt --nudging.gain 0 {ONE_CASE} --wandb.mode disabled")
    before, after = summary(run)["test"]["vertical"], summary("runs/alone_1")["test"]["vertical"]
    assert after["mean_error"] == pytest.approx(before["mean_error"], rel=1e-3)
    assert after["deim_kde/mean_error"] == pytest.approx(after["mean_error"], rel=1e-3)
    assert "time to 10%" in capsys.readouterr().out


@pytest.mark.parametrize("file", ["start.npy", "start.nc"])
def test_predict_from_any_state_needs_no_data(copy, file, monkeypatch):
    monkeypatch.setenv("LIT_NODE_CACHE", "empty")
    model = lit_node.load(copy)
    x = np.arange(24) * np.pi / 12
    state = 0.3 * np.sin(x)[:, None] * np.cos(2 * x) + 0.1 * np.cos(x)
    np.save("start.npy", state)
    xr.Dataset({"vorticity": (("y", "x"), state.T)}, {"x": x, "y": x}).to_netcdf("start.nc")
    command(f"predict --run_dir {copy} --initial_state {file} --horizon 1.2 --interval 0.5")
    with xr.open_dataset(copy / "predictions.nc") as result:
        np.testing.assert_allclose(result.time, [0, 0.5, 1, 1.2])
        expected = model.rollout(state[..., None], np.arange(25) * 0.05)[[0, 10, 20, 24], ..., 0]
        assert (result.estimated_error.diff("time") > 0).all()
        np.testing.assert_allclose(result.vorticity, expected, atol=1e-5)
    assert not Path("empty").exists()


def test_simulate_then_predict_and_test_on_that_file(copy):
    command(f"simulate --config vortex.yaml {TINY} --output all.nc")
    symmetric, vertical = lit_node.read("all.nc")
    assert (symmetric.name, vertical.states.shape) == ("symmetric", (161, 24, 24, 1))
    command(f"predict --run_dir {copy} --case vertical --start_time 7")
    (predicted,) = lit_node.read(copy / "predictions.nc")
    np.testing.assert_allclose(predicted.states[:], vertical.states[140:], atol=0.02)
    command(f"test --run_dir {copy} --data.path all.nc {QUIET}")
    assert summary(copy)["test"]["vertical"]["split"] == "other data"


def test_assimilate_sweeps_and_resumes(copy, monkeypatch, capsys):
    Path("sweep.yaml").write_text(
        "sweep: {policy: [random, adaptive], gain: [1e-1, 3], seed: [0, 1], case: vertical}"
    )
    line = f"assimilate --run_dir {copy} --config sweep.yaml --wandb.mode offline"
    command(line)
    table = pd.read_csv(copy / "assimilation.csv")
    assert table.policy.tolist() == ["none", *["random"] * 4, *["adaptive"] * 2]
    assert table.budget.tolist() == [0, *[9] * 6]
    expected = summary(copy)["test"]["vertical"]
    assert table.mean_error[0] == pytest.approx(expected["mean_error"], rel=1e-3)
    assert table.mean_error[6] == pytest.approx(expected["adaptive/mean_error"], rel=0.05)
    assert "±" in capsys.readouterr().out
    assert (copy / "figures" / "assimilation_vertical.png").exists()
    assert list(copy.glob("wandb/offline-run-*/files/media/table/assimilation_*"))
    monkeypatch.delattr("lit_node.evaluation.evaluation.Evaluation.run")
    command(line, "--wandb.mode disabled")
    pd.testing.assert_frame_equal(pd.read_csv(copy / "assimilation.csv"), table)


@pytest.mark.parametrize("view", ["", "--explain.probes [300,310]"])
def test_explain_works_on_a_flow(copy, view):
    command(f"explain --run_dir {copy} {view} --wandb.mode disabled")
    findings = json.loads((copy / "findings.json").read_text())
    assert len(findings["coordinates"]) == (2 if view else 3)
    assert [each["constraint"] for each in findings["constraints"]] == [
        "mean vorticity is conserved"
    ]
    assert (copy / "figures" / "explain_vector_field.png").exists()


def test_a_formula_in_a_name_stays_text():
    write_table(Path("table.csv"), [{"case": "=1+1", "error": -1.5}])
    assert Path("table.csv").read_text().split() == ["case,error", "'=1+1,-1.5"]


def test_load_returns_the_kind_it_is_given(run):
    model = lit_node.load(run)
    state = np.random.default_rng(0).random((24, 24, 1))[::-1] * 0.1
    rate = model.rhs(state)
    assert isinstance(rate, np.ndarray)
    torch.testing.assert_close(model.rhs(torch.tensor(state.copy())), torch.tensor(rate))
    step = model.rollout(state, [0, 1e-2])
    np.testing.assert_allclose((step[1] - step[0]) / 1e-2, rate, atol=0.02 * np.abs(rate).max())
    with pytest.raises(UserError, match=r"needs \(24, 24, 1\)"):
        model.rollout(state[..., 0], [0, 1])


class Payload:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_a_pickle_in_a_checkpoint_never_runs():
    torch.save({"lit_node": Payload()}, "zipped.ckpt")
    Path("plain.ckpt").write_bytes(pickle.dumps(Payload(), protocol=2))
    for file in ("zipped.ckpt", "plain.ckpt"):
        with pytest.raises(UserError, match="could run code"):
            lit_node.load(file)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "section",
    [
        {"data": {"simulator": {"class_path": "planted.Thing"}}},
        {"data": {"simulator": "planted.Thing"}},
        {"data": {"simulator.class_path": "planted.Thing"}},
        {"model": {"network": "{class_path: planted.Thing}"}},
        {"model": "{network: planted.Thing}"},
    ],
)
def test_a_stored_config_imports_nothing_foreign(run, section, monkeypatch, tmp_path):
    Path("planted.py").write_text("open('ran', 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    checkpoint = torch.load(run / "checkpoints" / "best.ckpt", weights_only=True)
    checkpoint["lit_node_config"] |= section
    torch.save(checkpoint, "edited.ckpt")
    with pytest.raises(UserError, match="stored config"):
        command("test --ckpt_path edited.ckpt")
    assert not Path("ran").exists()


def test_a_network_of_ones_own_must_be_named_again(monkeypatch, tmp_path):
    Path("mine.py").write_text(
        "from lit_node.networks import ConvNetwork\nclass Mine(ConvNetwork): pass"
    )
    monkeypatch.syspath_prepend(tmp_path)
    command(
        f"fit --config vortex_cnn.yaml {TINY} {ONE_CASE} {QUIET} --model.network mine.Mine",
        "--model.network.width 3 --trainer.max_epochs 1 --data.batches_per_epoch 1 --run_dir run",
    )
    for call in (lambda: lit_node.load("run"), lambda: command("predict --run_dir run")):
        with pytest.raises(UserError, match="name it again"):
            call()
    command("predict --run_dir run --model.network mine.Mine")
    assert lit_node.load("run", [sys.modules.pop("mine").Mine]).dynamics.network.width == 3


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fitt", "Did you mean fit"),
        ("fit", "No data"),
        ("fit --config nope.yaml", "vortex.yaml"),
        ("fit --config broken.yaml", "not valid YAML"),
        ("fit --config vortex.yaml --model.solvr rk4", "solvr"),
        ("fit --config vortex.yaml --model.solver rk5", "Unknown solver"),
        ("fit --config vortex.yaml --model.substeps many", "substeps"),
        ("fit --config vortex.yaml --data.simulator.reynolds -1", "above 0"),
        ("fit --config vortex.yaml --nudging.gain -1", "0 or more"),
        ("fit --config grid.yaml --data.path nope.nc", "no file"),
        ("fit --config grid.yaml --data.path waves.nc --nudging.budget 999", "Lower the budget"),
        ("fit --config grid.yaml --data.path waves.nc --deim.window 99", "longer than the data"),
        ("fit --config grid.yaml --data.path waves.nc --model.rollout_length 99", "rollout_length"),
        ("fit --config vortex.yaml --run_dir .", "holds other files"),
        ("fit --config vortex.yaml --run_dir {run}", "finished run"),
        ("test --config vortex.yaml", "needs a trained model"),
        ("test --run_dir .", "no checkpoint"),
        ("test --run_dir {run} --data.path waves.nc", "same variables"),
        ("test --run_dir {run} --model.network.hidden 3", "cannot change"),
        ("assimilate --run_dir {run} --sweep.budget 577", "Lower the budget"),
        ("assimilate --run_dir {run} --sweep.window [8,500]", "longer than the data"),
        ("assimilate --run_dir {run} --sweep.gain [1,-1]", "0 or more"),
        ("assimilate --run_dir {run} --sweep.policy best", "best"),
        ("assimilate --run_dir {run} --methods '[{{gian: 1}}]'", "gian"),
        ("predict --run_dir {run} --case nope", "Unknown case"),
        ("predict --run_dir {run} --horizon 1e12", "Lower --horizon"),
    ],
)
def test_bad_input_gets_one_short_message(run, line, message):
    Path("broken.yaml").write_text("model:\n\tsolver: rk4")
    waves().to_netcdf("waves.nc")
    with pytest.raises(UserError, match=message) as caught:
        command(line.format(run=run))
    assert "\n" not in str(caught.value)
    assert len(str(caught.value)) < 450
    assert not Path("runs").exists()


def test_stacked_configs_give_the_papers_settings(capsys):
    Path("mine.yaml").write_text("model: {learning_rate: 2e-3}")
    with pytest.raises(SystemExit):
        command("fit --config vortex_paper.yaml --config mine.yaml --print_config")
    config = yaml.safe_load(capsys.readouterr().out)
    model = config["model"]
    assert (model["rollout_length"], model["solver"], model["optimizer"]) == (60, "ssprk3", "adam")
    assert (config["data"]["batch_size"], config["trainer"]["max_epochs"]) == (5, 550)
    assert (config["deim"]["modes"], config["nudging"]["budget"]) == (32, 256)
    assert model["learning_rate"] == 2e-3


def test_errors_exit_without_a_traceback():
    result = subprocess.run(
        [sys.executable, "-m", "lit_node", "fitt"], capture_output=True, text=True
    )
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)


def test_the_numerics_import_no_framework():
    code = (
        "import sys, lit_node, lit_node.evaluation.diagnosis, lit_node.simulators; lit_node.load;"
        "print({'lightning', 'wandb', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
