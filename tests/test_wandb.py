import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from helpers import ONE_CASE, SPECTRAL, TINY, command, summary, waves
from wandb.proto.wandb_internal_pb2 import Record
from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

from lit_node.training.wandb import WandbSettings

FIT = (
    f"fit {SPECTRAL} --data.path waves.nc --run_dir run --data.batches_per_epoch 5 "
    "--trainer.max_epochs 2 --nudging.policies [adaptive] --deim.every_n_epochs 0"
)


def stored(kind, folder="run"):
    (run,) = Path(folder, "wandb").glob("offline-run-*")
    return json.loads(subprocess.check_output([sys.executable, "-m", "wandb", "leet", kind, run]))


def test_a_login_with_no_network_trains_to_the_end_and_keeps_everything(monkeypatch):
    # The job starts a W&B service of its own, as from a terminal, and not an earlier test's.
    monkeypatch.delenv("WANDB_SERVICE", raising=False)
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
    assert [first_run_record(log).resume for log in Path("run/wandb").glob("off*/*.wandb")] == [
        True
    ] * 2


def first_run_record(log):
    """What `wandb sync` tells the server. A log is a header, then checksummed, sized records."""
    content, start = log.read_bytes(), 7
    while True:
        end = start + 7 + int.from_bytes(content[start + 4 : start + 6], "little")
        record, start = Record.FromString(content[start + 7 : end]), end
        if record.HasField("run"):
            return record.run


@pytest.mark.parametrize(
    ("stored_mode", "login", "asked", "expected"),
    [
        (None, "127.0.0.1:9", "auto", "online"),
        (None, "127.0.0.1:10", "auto", "offline"),
        ("offline", "127.0.0.1:9", "auto", "offline"),
        ("disabled", "127.0.0.1:9", "auto", "disabled"),
        ("offline", "127.0.0.1:9", "online", "online"),
    ],
)
def test_wandbs_own_settings_decide_the_mode(stored_mode, login, asked, expected, monkeypatch):
    """The files are those of `wandb offline` and `wandb login --host`. No run is started."""
    Path("wandb").mkdir()
    mode = f"mode = {stored_mode}\n" if stored_mode else ""
    Path("wandb/settings").write_text(f"[default]\nbase_url = http://127.0.0.1:9\n{mode}")
    Path("netrc").write_text(f"machine {login}\n  login user\n  password {'0' * 40}\n")
    for name in ("WANDB_MODE", "WANDB_API_KEY", "WANDB_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("NETRC", "netrc")
    assert WandbSettings(asked).resolved_mode() == expected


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
