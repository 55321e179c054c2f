import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from helpers import ONE_CASE, TINY, command, summary, waves
from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

FIT = (
    "fit --config grid.yaml --data.path waves.nc --run_dir run --data.batches_per_epoch 5 "
    "--trainer.max_epochs 2 --nudging.policies [adaptive] --deim.every_n_epochs 0"
)


def stored(kind, folder="run"):
    (run,) = Path(folder, "wandb").glob("offline-run-*")
    return json.loads(subprocess.check_output([sys.executable, "-m", "wandb", "leet", kind, run]))


def test_a_login_with_no_network_trains_to_the_end_and_keeps_everything():
    waves(20).isel(y=0, drop=True).to_netcdf("waves.nc")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        server = f"http://127.0.0.1:{closed.getsockname()[1]}"
        options = "--wandb.timeout 1 --wandb.group g --wandb.tags [t] --wandb.artifacts true"
        printed = subprocess.check_output(
            [sys.executable, "-m", "lit_node", *f"{FIT} {options}".split()],
            env=os.environ
            | {"WANDB_MODE": "online", "WANDB_API_KEY": "0" * 40, "WANDB_BASE_URL": server},
            stdin=subprocess.DEVNULL,
            text=True,
            timeout=120,
        )
    assert "logs offline" in printed
    found, own = stored("summary"), summary("run")
    assert own["finished"]
    assert found["config"]["fingerprint"] == own["fingerprint"]
    assert found["config"]["code_version"] == own["code_version"]
    assert found["config"]["model"]["solver"] == "rk4"
    scores = found["summary"]
    assert scores["best/val/mean_error"] == pytest.approx(own["val"]["mean_error"])
    assert scores["test/mean_error"] == pytest.approx(own["test"]["waves"]["mean_error"])
    (log,) = Path("run/wandb").glob("offline-run-*/*.wandb")
    assert f"model-{own['wandb_id']}".encode() in log.read_bytes()


def test_a_resumed_run_keeps_its_id():
    waves(20).isel(y=0, drop=True).to_netcdf("waves.nc")
    command(FIT, "--trainer.max_time 00:00:00:00")
    assert not summary("run")["finished"]
    command(FIT)
    ids = [each.name.split("-")[3] for each in Path("run/wandb").glob("offline-run-*")]
    assert ids == [summary("run")["wandb_id"]] * 2


def test_the_sweep_files_command_trains_with_its_values(monkeypatch):
    sweep = yaml.safe_load((Path(__file__).parents[1] / "scripts/wandb_sweep.yaml").read_text())
    chosen = {k: {"value": v.get("min") or v["values"][0]} for k, v in sweep["parameters"].items()}
    *program, marker = sweep["command"]
    assert (program[:4], marker) == (["${env}", "${interpreter}", "-m", "lit_node"], "${args}")
    monkeypatch.setenv("WANDB_RUN_ID", "chosen")
    command(
        *program[4:],
        *create_sweep_command_args({"args": chosen})["args"],
        f"{TINY} {ONE_CASE} --trainer.max_epochs 1 --data.batches_per_epoch 2 --wandb.mode offline",
        "--baselines.modes 0",
    )
    config = yaml.safe_load(Path("runs/vortex_1/config.yaml").read_text())
    assert config["model"]["learning_rate"] == pytest.approx(chosen["model.learning_rate"]["value"])
    assert summary("runs/vortex_1")["wandb_id"] == "chosen"
    assert sweep["metric"]["name"] in Path("runs/vortex_1/metrics.csv").read_text()
