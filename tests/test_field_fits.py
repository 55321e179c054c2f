"""Whole fits of the default FieldNetwork: stopped, shared among processes, and with options."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import QUIET, command, last_weights, summary
from test_field import RING, dataset, diffusing, stiff_burgers

import lit_node
from lit_node.runs.checkpoint import read_checkpoint
from lit_node.training.field import stages

pytestmark = [pytest.mark.xdist_group("field"), pytest.mark.usefixtures("blank_figures")]
# The data is so small that one process would otherwise take all of it.
IN_SMALL_CHUNKS = """
from lit_node import cli
from lit_node.training.field import shooting, stages

shooting._CHUNK_VALUES["cpu"], stages._TRIAL = 700, 2
cli.main()
"""


@pytest.fixture(scope="module")
def calm(tmp_path_factory):
    """The options and the folder of an unbroken fit, whose data needs terms and the closure."""
    folder = tmp_path_factory.mktemp("field")
    diffusing().to_netcdf(folder / "data.nc")
    line = (
        f"fit --data.path {folder}/data.nc {QUIET} --model.network.width 4 "
        "--model.rollout_length 2 --data.batches_per_epoch 6 --trainer.max_epochs 6 "
        "--trainer.precision 64-true"
    )
    with pytest.MonkeyPatch.context() as patch:
        # A closure that has so few steps would be given up, and leave no trace in the weights.
        patch.setattr(stages, "_TRIAL", 2)
        command(line, f"--run_dir {folder}/run")
        assert last_weights(folder / "run")["dynamics.network.closure.source.4.weight"].any()
        yield line, folder / "run"


def metrics(folder):
    return pd.read_csv(Path(folder, "metrics.csv")).drop(columns="seconds")


def held_out_error(folder):
    (result,) = summary(folder)["test"].values()
    return result["mean_error"] / result["persistence/mean_error"]


def test_stops_amid_a_stage_and_amid_the_closure_change_nothing(calm, monkeypatch):
    (line, expected), training_step = calm, lit_node.NeuralODE.training_step
    moments = [
        lambda method: method.attempt.rounds == 2,
        lambda method: method.progress.closure_from is not None,
    ]

    def signalled(self, batch, index):
        training_step(self, batch, index)
        if moments and not self.trainer.is_last_batch and moments[0](self.method):
            moments.pop(0)
            os.kill(os.getpid(), signal.SIGUSR1)

    monkeypatch.setattr(lit_node.NeuralODE, "training_step", signalled)
    for _ in range(2):
        with pytest.raises(SystemExit):
            command(line, "--run_dir run")
        assert read_checkpoint("run/checkpoints/last.ckpt")["global_step"] % 6
    command("fit --run_dir run")
    torch.testing.assert_close(last_weights("run"), last_weights(expected), rtol=0, atol=0)
    pd.testing.assert_frame_equal(metrics("run"), metrics(expected), check_like=True)
    assert summary("run")["test"] == summary(expected)["test"]


def test_two_processes_match_one(calm):
    line, expected = calm
    Path("job.py").write_text(IN_SMALL_CHUNKS)
    options = f"{line} --trainer.devices 2 --run_dir two".split()
    subprocess.run([sys.executable, "job.py", *options], check=True, timeout=120)
    torch.testing.assert_close(last_weights("two"), last_weights(expected), rtol=1e-6, atol=1e-8)
    pd.testing.assert_frame_equal(metrics("two"), metrics(expected), check_like=True)


def test_double_precision_reaches_the_stored_model(calm):
    assert lit_node.load(calm[1]).dynamics.network.weights.dtype == torch.float64
    assert held_out_error(calm[1]) < 0.3


def test_a_warm_start_fits_its_terms_beside_the_closure_that_it_was_given(calm):
    source = calm[1] / "checkpoints/last.ckpt"
    command(f"fit --warm_start {source} --trainer.max_epochs 1 --run_dir warm")
    given, warm = (lit_node.load(each).dynamics.network for each in (source, "warm"))
    assert warm.structure.closed
    torch.testing.assert_close(warm.closure.state_dict(), given.closure.state_dict())
    before = metrics(calm[1])["val/mean_error"].dropna().iloc[-1]
    assert summary("warm")["val"]["mean_error"] < 1.05 * before


def test_a_named_solver_is_kept_and_its_step_made_stable():
    dataset(RING, periodic=True, u=stiff_burgers(np.full(6, 0.002))).to_netcdf("data.nc")
    command(
        f"fit --data.path data.nc {QUIET} --model.solver rk4 --run_dir run",
        "--trainer.max_epochs 1 --data.batches_per_epoch 10",
    )
    assert lit_node.load("run").solver.method == "rk4"
    assert held_out_error("run") < 0.01


def test_a_hidden_field_trains_by_gradient_descent():
    diffusing().isel(time=slice(5)).to_netcdf("data.nc")
    command(
        f"fit --data.path data.nc {QUIET} --model.hidden_states 1 --run_dir run",
        "--model.network.width 8 --trainer.max_epochs 2 --data.batches_per_epoch 40",
    )
    assert lit_node.load("run").dynamics.hidden == 1
    assert held_out_error("run") < 0.5
