"""Real processes over gloo, on loopback."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import torch
from helpers import SPECTRAL, command, last_weights, summary, waves

from lit_node.runs.folder import RunFolder
from lit_node.support.errors import UserError

SHORT = "--trainer.max_epochs 2 --model.derivative_epochs 1 --data.batches_per_epoch 4"


def start(line, **environment):
    arguments = [sys.executable, "-m", "lit_node", *line.split()]
    return subprocess.Popen(
        arguments, env=os.environ | environment, stdout=subprocess.PIPE, text=True
    )


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return str(probe.getsockname()[1])


def assert_same_run(first, second):
    torch.testing.assert_close(last_weights(first), last_weights(second), rtol=0, atol=1e-5)
    one, two = (
        pd.read_csv(f"{each}/metrics.csv").drop(columns="seconds") for each in (first, second)
    )
    pd.testing.assert_frame_equal(one, two, rtol=1e-3, check_like=True)
    assert list(summary(first)["test"]) == list(summary(second)["test"])
    figures = [{f.name for f in Path(each, "figures").iterdir()} for each in (first, second)]
    assert figures[0] == figures[1]


def test_two_processes_match_one_on_three_cases_with_gaps_and_uneven_times():
    data = waves(24, series=20).isel(time=np.r_[0:10, 11, 14, 15:24], x=slice(0, 16, 2))
    data["T"][::3, 4::5, :2] = np.nan
    data.to_netcdf("waves.nc")
    line = (
        f"fit {SPECTRAL} --data.path waves.nc {SHORT} --trainer.precision 64-true "
        "--model.rollout_length 2 --model.ramp_epochs 0 --model.replay 5 "
        "--data.batches_per_epoch 12 --nudging.every_n_epochs 1 --nudging.policies [adaptive]"
    )
    job = start(f"{line} --data.batch_size 2 --trainer.devices 2")
    command(line, "--data.batch_size 4 --run_dir one --wandb.mode disabled")
    assert job.wait(120) == 0
    assert len(summary("one")["test"]) == 3
    assert [each.name for each in Path("runs").iterdir()] == ["grid_1"]
    assert_same_run("one", "runs/grid_1")
    (online,) = Path("runs/grid_1/wandb").glob("offline-run-*")
    assert len(list(online.glob("files/media/images/test/*/error_*.png"))) == 3


@pytest.mark.usefixtures("blank_figures")
def test_two_nodes_stop_on_one_signal_and_one_process_goes_on():
    line = (
        f"fit --config bfs_sample.yaml {SHORT} --data.batches_per_epoch 40 --wandb.mode disabled "
        "--model.rollout_length 2 --model.network.waves 20 --model.network.modes 8 "
        "--model.optimizer adam --model.learning_rate 1e-4 --nudging.policies [] "
        "--deim.every_n_epochs 0 --data.from_start false"
    )
    place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    nodes = [
        start(
            f"{line} --data.batch_size 2 --trainer.num_nodes 2 --run_dir two", NODE_RANK=n, **place
        )
        for n in "01"
    ]
    try:
        next(each for each in nodes[0].stdout if each.startswith("Epoch 1"))
        sockets = [c for node in nodes for c in psutil.Process(node.pid).net_connections()]
        nodes[1].send_signal(signal.SIGTERM)
        assert [node.wait(60) for node in nodes] == [143, 143]
    finally:
        for node in nodes:
            node.kill()
    assert {each.laddr.ip for each in sockets} <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert not summary("two")["finished"]
    with pytest.raises(UserError, match=r"global batch.*was 4, now 2"):
        command(line, "--data.batch_size 2 --run_dir two")
    for name in ("one", "two"):
        command(line, f"--data.batch_size 4 --run_dir {name}")
    torch.testing.assert_close(last_weights("one"), last_weights("two"), rtol=1e-4, atol=1e-5)


def test_ranks_that_start_apart_agree_on_a_folder_or_refuse(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(UserError, match="--run_dir"):
        RunFolder.new("a")
    for name, value in {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_NTASKS": "2"}.items():
        monkeypatch.setenv(name, value)
    assert RunFolder.new("a") == RunFolder.new("a")
