import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from helpers import command, grid_layout, summary
from scipy.integrate import odeint
from test_docs import ROOT, run_section
from test_export import built, triangles

import lit_node
from lit_node.networks import FieldNetwork, MeshFieldNetwork, SpectralNetwork, TableNetwork
from lit_node.support.errors import UserError
from lit_node.training.method import Position


class Terms(torch.nn.Module):
    def __init__(self, function, hidden=None, **guesses):
        super().__init__()
        self.function, self.hidden = function, hidden or {}
        for name, value in guesses.items():
            setattr(self, name, torch.nn.Parameter(torch.tensor(value)))

    def forward(self, values):
        return self.function(self, values)


def trained(network, physics, path, only=False, **reader):
    module = lit_node.NeuralODE(network, solver="auto", physics=physics, physics_only=only)
    module.prepare(lit_node.DataModule(path, **reader))
    for number in range(12):
        module.method.step(None, Position(0, 1, number, 12, number, 0, 1))
    return module.model


def test_the_manual_fits_rates_that_the_network_does_not_absorb(monkeypatch):
    page = (ROOT / "docs" / "physics.md").read_text()
    Path("mine.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    monkeypatch.syspath_prepend(".")
    run_section("physics.md", "A table")
    found = summary("runs/counts")["physics"]["parameters"]
    for name, true in (("birth", 1.5), ("death", 3)):
        assert abs(found[name]["value"] - true) < 4 * found[name]["standard_error"] < 0.1 * true

    growth = sys.modules.pop("mine").Growth
    with pytest.raises(UserError, match="name it again"):
        lit_node.load("runs/counts")
    with pytest.raises(UserError, match="name it again"):
        command("export --run_dir runs/counts")
    assert "mine" not in sys.modules
    model = lit_node.load("runs/counts", classes=[growth])
    np.testing.assert_allclose(model.rhs(np.array([2.0, 1])), [1, -1], atol=0.05)
    command("export --run_dir runs/counts --model.physics mine.Growth")
    assert Path("runs/counts/model.onnx").exists()
    del sys.modules["mine"]


def test_a_hidden_speed_gives_a_spring_s_constants():
    t = np.arange(100) * 0.2
    x = odeint(lambda u, t: [u[1], -4 * u[0] - 0.2 * u[1]], [30, 0], t)[:, 0]
    x += 0.1 * np.random.default_rng(0).normal(size=len(t))
    pd.DataFrame({"t": t, "x": x}).to_csv("spring.csv", index=False)

    def spring(own, values):
        return {"x": values["v"], "v": -own.k * values["x"] - own.c * values["v"]}

    model = trained(TableNetwork(), Terms(spring, {"v": 10.0}, k=3.0, c=0.5), "spring.csv", True)
    found = model.dynamics.physics.estimates()
    for (value, error), true in zip(found.values(), (4, 0.2), strict=True):
        assert abs(value - true) < 4 * error < 0.03 * true


def test_a_stiff_diffusion_is_found_beside_an_unknown_drift():
    x, t = np.arange(64) * np.pi / 32, np.arange(30)[:, None] * 0.05
    u = 50 + sum(np.exp(-0.3 * k**2 * t) * np.cos(k * (x - 2 * t) + k**2) for k in range(1, 6))
    xr.Dataset({"u": (("time", "x"), u)}, {"time": t[:, 0], "x": x}).to_netcdf("drift.nc")
    physics = Terms(lambda own, values: {"u": own.nu * values.laplacian("u")}, nu=0.05)
    model = trained(FieldNetwork(width=0), physics, "drift.nc", periodic=["x"])
    assert float(physics.nu) == pytest.approx(0.3, rel=1e-3)
    terms = [entry.term for entry in model.dynamics.network.structure.entries]
    assert (2,) not in [term.outer for term in terms if term.is_linear]
    # Explicit steps would need six to an interval.
    assert model.solver.substeps(0.05) < 4


@pytest.mark.parametrize("network", [SpectralNetwork, MeshFieldNetwork])
def test_fixed_physics_gets_each_geometry_s_derivatives_in_the_data_s_units(network):
    on_mesh = network is MeshFieldNetwork
    layout = triangles() if on_mesh else grid_layout(16, 16, channels=2)
    physics = Terms(lambda own, values: {"v": values["drive"] * values.derivative("u", "y")})
    model = built(network(), layout, physics)[0]
    y = layout.geometry.points[:, 1].numpy().reshape(layout.geometry.shape)
    state, slope = (3 * y, 3 + 0 * y) if on_mesh else (np.sin(y), np.cos(y))
    rates = model.rhs(np.stack([state, 0 * y], -1), inputs=[2.0])
    np.testing.assert_allclose(rates[..., 1], 2 * slope, atol=1e-3)


@pytest.mark.parametrize(
    ("function", "guesses", "message"),
    [
        (lambda own, values: {"u": values["w"]}, {}, "asks for 'w'"),
        (lambda own, values: values["u"], {}, "dict of rates"),
        (lambda own, values: {"u": values.derivative("u", "z")}, {}, "along"),
        (lambda own, values: {}, {"k": 1.0}, "could mimic the physics"),
    ],
)
def test_a_faulty_module_is_explained(function, guesses, message):
    with pytest.raises(UserError, match=message):
        model = built(SpectralNetwork(), grid_layout(8), Terms(function, **guesses))[0]
        model.rhs(np.zeros((8, 1)), inputs=[1.0])
