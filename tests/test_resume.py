import errno
import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import QUIET, SPECTRAL, command, last_weights, summary, waves

import lit_node
from lit_node.runs.checkpoint import read_checkpoint
from lit_node.runs.folder import RunFolder

pytestmark = pytest.mark.usefixtures("blank_figures")
FIT = (
    f"fit {SPECTRAL} --data.path waves.nc {QUIET} --data.batch_size 2 --model.replay 3 "
    "--data.batches_per_epoch 6 --model.derivative_epochs 2 --model.rollout_length 3"
)
# Imports once, then forks a job per line. A job kills itself at its nth random moment: a step, or
# the middle of a write. Given a name instead, it does so as it writes that file.
KILLER = """
import os, pathlib, signal, sys
from lit_node import cli
from lit_node.commands import fit
from lit_node.training.module import NeuralODE

def at_a_moment(function, tear=False):
    def wrapped(first, *rest):
        global left
        left -= 1
        if left == 0 or (tear and first.name.startswith(moment)):
            if tear:
                os.truncate(first, first.stat().st_size // 2)
                print("torn", first.name, flush=True)
            os.kill(os.getpid(), signal.SIGKILL)
        return function(first, *rest)
    return wrapped

NeuralODE.training_step = at_a_moment(NeuralODE.training_step)
pathlib.Path.replace = at_a_moment(pathlib.Path.replace, tear=True)
for moment in sys.argv[2:]:
    left = int(moment) if moment.isdigit() else 0
    if not os.fork():
        cli.run(sys.argv[1].split())
        os._exit(0)
    print("status", os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


@pytest.fixture(autouse=True)
def data(in_empty_folder):
    waves(20).isel(y=0, drop=True).to_netcdf("waves.nc")


def test_twenty_kills_change_nothing():
    line = f"{FIT} --trainer.max_epochs 14"
    moments = [str(random.Random(n).randint(3, 22)) for n in range(20)]
    moments[5] = ".last"
    arguments = [sys.executable, "-c", KILLER, f"{line} --run_dir killed", *moments, "0"]
    printed = subprocess.check_output(arguments, text=True).splitlines()
    assert [each for each in printed if each.startswith("status")] == [
        *["status -9"] * 20,
        "status 0",
    ]
    assert any(each.startswith("torn .last") for each in printed)
    assert sum(each.startswith("Resuming") for each in printed) > 10
    command(line, "--run_dir calm")
    for name in ("best", "last"):
        first, second = (
            read_checkpoint(f"{run}/checkpoints/{name}.ckpt") for run in ("calm", "killed")
        )
        torch.testing.assert_close(first["state_dict"], second["state_dict"], rtol=0, atol=0)
        torch.testing.assert_close(
            first["lit_node"]["replay"], second["lit_node"]["replay"], rtol=0, atol=0
        )
    one, two = (
        pd.read_csv(f"{run}/metrics.csv").drop(columns="seconds") for run in ("calm", "killed")
    )
    pd.testing.assert_frame_equal(one, two, check_like=True)
    assert not list(Path("killed").rglob("*.partial*"))


@pytest.mark.parametrize(("step", "saved"), [(14, 15), (17, 18)])
def test_a_signal_saves_at_once_and_never_reports_success(monkeypatch, step, saved):
    line, training_step = f"{FIT} --trainer.max_epochs 4", lit_node.NeuralODE.training_step

    def signalled(self, batch, index):
        if self.global_step == step:
            os.kill(os.getpid(), signal.SIGUSR1)
        return training_step(self, batch, index)

    with monkeypatch.context() as patch, pytest.raises(SystemExit) as stop:
        patch.setattr(lit_node.NeuralODE, "training_step", signalled)
        command(line, "--run_dir stopped")
    assert stop.value.code == 128 + signal.SIGUSR1
    assert read_checkpoint("stopped/checkpoints/last.ckpt")["global_step"] == saved
    with pytest.raises(lit_node.UserError, match=r"learning_rate was 0\.02, now 0\.5.*warm_start"):
        command(line, "--run_dir stopped --model.learning_rate 0.5")
    command("fit --run_dir stopped")
    command(line, "--run_dir calm")
    torch.testing.assert_close(last_weights("calm"), last_weights("stopped"), rtol=0, atol=0)


def test_a_full_disk_loses_no_earlier_checkpoint(monkeypatch):
    def sync(descriptor):
        if Path("run/checkpoints/last.ckpt").exists():
            os.ftruncate(descriptor, 100)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", sync)
        command(FIT, "--trainer.max_epochs 2 --run_dir run")
    assert [read_checkpoint(file)["epoch"] for file in Path("run/checkpoints").iterdir()] == [0, 0]
    command("fit --run_dir run")
    assert summary("run")["finished"]


def test_two_jobs_cannot_write_one_folder():
    with RunFolder(Path("run")).locked(), pytest.raises(lit_node.UserError, match="Another job"):
        command(FIT, "--run_dir run")


def test_a_warm_start_takes_the_weights_and_new_settings():
    command(FIT, "--trainer.max_epochs 2 --run_dir first")
    command("fit --warm_start first --model.learning_rate 1e-12 --run_dir second")
    state = np.ones((16, 1)) * 280 + np.arange(16)[:, None] % 3
    rates = [lit_node.load(name).rhs(state) for name in ("first", "second")]
    np.testing.assert_allclose(*rates, rtol=1e-5)
    assert summary("second")["warm_start"] == "first"
    with pytest.raises(lit_node.UserError, match="another shape"):
        command(FIT, "--warm_start first --model.network.hidden 3")
