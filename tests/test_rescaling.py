"""Rescaling the channels, the lengths or the time changes no result."""

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from helpers import grid_layout
from hypothesis import given
from hypothesis import strategies as st
from lightning import Trainer
from scipy.spatial import Delaunay

import lit_node
from lit_node.assimilation.method import FREE
from lit_node.commands.arguments import Arguments
from lit_node.commands.defaults import with_default_config
from lit_node.evaluation.evaluation import Evaluation
from lit_node.evaluation.scores import ErrorMeter

TIMES = np.arange(30) / 10


def two_channels(phase):
    """(time, *space) each: a travelling wave on a large mean, and its harmonic."""
    angle = np.add.outer(-2 * TIMES, phase)
    return 100 + np.cos(angle), np.sin(angle) + 0.2 * np.sin(2 * angle)


def table(a, b, length, time):
    first, second = two_channels(0)
    pd.DataFrame({"t": TIMES * time, "a": a * first, "b": b * second}).to_csv("d.csv", index=False)
    return "d.csv"


def grid(a, b, length, time):
    x = np.arange(8) * np.pi / 4
    first, second = two_channels(np.add.outer(x, np.sin(x)))
    dims, axes = ("t", "x", "y"), {"t": TIMES * time, "x": x * length, "y": x * length}
    xr.Dataset({"a": (dims, a * first), "b": (dims, b * second)}, axes).to_netcdf(f"d{a}.nc")
    return f"d{a}.nc"


def mesh(a, b, length, time):
    points = np.random.default_rng(0).random((36, 2))
    first, second = two_channels(3 * points[:, 0])
    cells = Delaunay(points).simplices
    np.savez(
        "d.npz", points=points * length, cells=cells, t=TIMES * time, a=a * first, b=b * second
    )
    return "d.npz"


def errors_after_a_short_fit(path):
    options = [f"--data.path={path}", "--data.batches_per_epoch=4"]
    app, _ = with_default_config("fit", Arguments(options), lambda parser: None)
    Trainer(
        max_epochs=1,
        accelerator="cpu",
        precision=app.config["trainer"]["precision"],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        num_sanity_val_steps=0,
        inference_mode=False,
    ).fit(app.model, datamodule=app.datamodule)
    data = app.model.data
    curves = Evaluation(app.model.model, data.test_cases[0], data.norm, {"free": FREE}).run().curves
    return [curves[name].errors[1:] for name in ("free", "persistence")]


@pytest.mark.parametrize(("make", "seed"), [(table, 0), (grid, 1), (mesh, 2)])
def test_the_default_fit_scores_the_same_in_any_units(make, seed):
    # Powers of two change no digit, so that training cannot magnify a difference in round-off.
    factors = 2.0 ** np.random.default_rng(seed).integers(10, 30, 4)
    factors **= np.array([1, -1, -1, (-1) ** seed])
    plain, rescaled = (errors_after_a_short_fit(make(*each)) for each in (np.ones(4), factors))
    assert np.abs(plain[0] / plain[1] - 1).max() > 0.01  # the model does move the state
    np.testing.assert_allclose(rescaled, plain, rtol=1e-2, atol=1e-6)


@given(st.lists(st.floats(-25, 25), min_size=2, max_size=2))
def test_every_channel_counts_in_the_score_whatever_its_unit(exponents):
    layout, scales = grid_layout(4, channels=2), 10.0 ** torch.tensor(exponents).double()
    swing = torch.ones(4, 2).double() * scales
    meter = ErrorMeter("fluctuation", layout, 100 * swing, (2, 1))
    for index in range(2):
        meter.update(index, [(101 + torch.tensor([0.1, 0.5]).double()) * swing], 101 * swing)
    assert meter.curves(np.arange(2.0), 1)[0].mean == pytest.approx(0.3)


@pytest.mark.parametrize("seed", range(2))
def test_explain_finds_the_same_in_any_units(seed):
    def explained(scales, pace):
        def spiral(state):
            x, y = state.T / scales[:, None] - np.array([[5.7], [2]])
            return np.c_[-0.2 * x - y, x - 0.2 * y] * scales / pace

        start, times = np.array([6.7, 2]) * scales, np.linspace(0, 10, 41) * pace
        return lit_node.explain_model(spiral, start, times, batched=True, substeps=4)

    *scales, pace = 10.0 ** (np.random.default_rng(seed).integers(6, 12, 3) * [-1, 1, (-1) ** seed])
    plain, rescaled = explained(np.ones(2), 1), explained(np.array(scales), pace)
    (found,) = rescaled.equilibria
    np.testing.assert_allclose(np.divide(found.state, scales), [5.7, 2], rtol=1e-6)
    np.testing.assert_allclose(np.multiply(found.eigenvalues, pace), [[-0.2, -1], [-0.2, 1]], 1e-5)
    assert f"x0 = {5.7 * scales[0]:.4g}" in str(rescaled)
    assert rescaled.coverage == pytest.approx(plain.coverage)
    assert rescaled.solvers["lipschitz"] * pace == pytest.approx(plain.solvers["lipschitz"], 1e-4)
    assert rescaled.behaviour[0]["rate"] * pace == pytest.approx(plain.behaviour[0]["rate"], 0.05)
