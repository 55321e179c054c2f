import json
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
import xarray as xr

from lit_node import cli
from lit_node.data.geometry import Grid
from lit_node.data.layout import Layout
from lit_node.data.statistics import Statistics
from lit_node.data.trajectory import Case, Trajectory
from lit_node.model.dynamics import Dynamics
from lit_node.model.model import Model
from lit_node.numerics.integrate import Solver
from lit_node.runs.checkpoint import read_checkpoint

TINY = (
    "--data.simulator.resolution 24 --data.simulator.time_step 0.05 --data.simulator.steps 160 "
    "--data.simulator.save_every 1 --data.simulator.test [symmetric,vertical] --wandb.mode disabled"
)
SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the public data files are absent")
ONE_CASE = "--data.simulator.test [vertical]"
QUIET = "--wandb.mode disabled --nudging.policies [] --deim.every_n_epochs 0 --baselines.modes 0"
# The default network takes no gradient steps, so tests of those name one that does.
SPECTRAL = (
    "--config grid.yaml --model.network lit_node.networks.SpectralNetwork --model.solver rk4 "
    "--model.learning_rate 2e-2"
)


def command(*parts):
    cli.run(shlex.split(" ".join(parts)))


def summary(folder):
    return json.loads((Path(folder) / "summary.json").read_text())


def last_weights(folder):
    return read_checkpoint(Path(folder, "checkpoints", "last.ckpt"))["state_dict"]


def grid_layout(*shape, channels=1, periodic=True, mask=None):
    axes = {name: np.arange(n) * 2 * np.pi / n for name, n in zip("xy", shape, strict=False)}
    return Layout(Grid(axes, axes if periodic else (), mask), tuple("uvw"[:channels]))


class Function(Dynamics):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def rhs(self, latent, time, inputs):
        return self.function(latent)


def model_of(function, layout, solver=None):
    return Model(Function(function), layout, solver or Solver("rk4"), Statistics(layout))


def case_of(states, times, layout):
    return Case(Trajectory("case", np.asarray(times, float), np.asarray(states), layout), "test")


def transport(speed):
    """The right-hand side of u_t = -speed u_x, on a periodic first axis."""

    def rhs(states):
        cell = 2 * np.pi / states.shape[1]
        return -speed * (states.roll(-1, 1) - states.roll(1, 1)) / (2 * cell)

    return rhs


def moving_blob(layout, snapshots=40, interval=0.05):
    points = layout.geometry.points
    blob = torch.exp(2 * torch.cos(points - 2).sum(1) - 2 * points.shape[1])
    start = (blob[:, None] * (1 + torch.arange(layout.channels))).reshape(layout.shape)
    times = np.arange(snapshots) * interval
    return case_of(model_of(transport(1), layout).rollout(start.numpy(), times), times, layout)


def waves(snapshots=40, series=None):
    """A periodic travelling wave in kelvin, as a clean data set."""
    t, x, y = np.arange(snapshots) * 0.1, np.arange(16) * np.pi / 8, np.arange(12) * np.pi / 6
    phases = np.arange(series or 1)[:, None, None, None]
    angle = x[:, None] - t[:, None, None] + phases
    values = 280 + np.sin(angle) * (2 + np.cos(y + 0.3))
    dims = ("trajectory", "time", "x", "y")
    dataset = xr.Dataset({"T": (dims, values, {"units": "K"})}, {"time": t, "x": x, "y": y})
    return dataset if series else dataset.squeeze("trajectory")
