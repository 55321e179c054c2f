import json
from pathlib import Path

import numpy as np
import pytest
import sympy
import torch
from helpers import grid_layout, model_of
from test_docs import run_section

from lit_node.data.geometry import Geometry
from lit_node.data.layout import Layout
from lit_node.data.trajectory import Trajectory
from lit_node.explain.equation.distil import distil
from lit_node.explain.subject import Subject
from lit_node.numerics.integrate import Solver
from lit_node.report.page import Section, write_page
from lit_node.simulators.vorticity import VorticityEquation


def distilled(function, layout, start, times):
    model = model_of(function, layout, Solver("rk4"))
    data = Trajectory("data", times, model.rollout(start, times), layout)
    return distil(Subject(model, [data])).as_dict()


def coefficients(equation):
    parts = sympy.sympify(equation["rate"]).as_coefficients_dict()
    return {str(term): float(value) for term, value in parts.items()}


def table(*names):
    return Layout(Geometry.single_point(), names)


def test_names_that_sympy_or_a_page_would_misread_stay_names():
    def epidemic(u):
        new = 2e-3 * u[:, 0] * u[:, 1]
        return torch.stack([5 - new, new - 0.4 * u[:, 1]], 1)

    times = np.linspace(0, 20, 100)
    found = distilled(epidemic, table("S", "<b>I"), np.array([900.0, 10]), times)["equations"]
    assert coefficients(found["S"]) == pytest.approx({"1": 5, "<b>I*S": -2e-3})
    assert coefficients(found["<b>I"]) == pytest.approx({"<b>I": -0.4, "<b>I*S": 2e-3})
    page = write_page(Path("page.html"), "", "", {}, [Section("", ["text"], equations=found)])
    assert "<mi>&lt;b&gt;I</mi>" in page.read_text() and "<b>" not in page.read_text()


def test_no_equation_is_printed_for_a_rate_that_has_none():
    def rough(u):
        return torch.stack([torch.ones_like(u[:, 0]), torch.sin(9 * u[:, 0]).sign()], 1)

    found = distilled(rough, table("a", "b"), np.zeros(2), np.linspace(0, 10, 200))
    assert [each["rate"] for each in found["equations"].values()] == ["1", None]
    assert found["equations"]["b"]["explained"] < 0.5 and found["equation_rollout"] is None


def test_a_flux_about_a_large_mean_is_multiplied_out_in_the_data_s_units():
    def rate(u):
        waves = 1j * torch.fft.rfftfreq(48, 1 / 48, dtype=torch.float64)[:, None]
        spectrum = 0.2 * waves**2 * torch.fft.rfft(u, dim=1) - waves * torch.fft.rfft(u**2, dim=1)
        return torch.fft.irfft(spectrum, dim=1)

    x = np.arange(48)[:, None] * np.pi / 24
    start = 3 + 0.5 * np.sin(x) + 0.2 * np.cos(3 * x)
    found = distilled(rate, grid_layout(48), start, np.arange(60) * 0.005)
    assert coefficients(found["equations"]["u"]) == pytest.approx({"u*u_x": -2, "u_xx": 0.2}, 1e-4)
    assert found["equation_rollout"]["equation"] < 1e-3


def test_a_vortex_flow_shows_its_transport_and_its_viscosity():
    flow = VorticityEquation(48, 100)
    start = flow.gaussians([[2.4, 3.1, 1, 1.5], [3.9, 3.3, 0.8, 1.5], [3, 5, -0.7, 1.5]]).numpy()
    found = distilled(lambda w: flow.rhs(w, None, None), flow.layout, start, np.arange(30) * 0.1)
    equation = found["equations"]["vorticity"]
    expected = {"psi_x*vorticity_y": 1, "psi_y*vorticity_x": -1}
    expected |= {"vorticity_xx": 0.01, "vorticity_yy": 0.01}
    assert coefficients(equation) == pytest.approx(expected, 0.05)
    assert "stream function" in equation["where"]["psi"]


def test_the_manual_reads_an_equation_back_designs_a_start_and_exports():
    run_section("equation.md", "An example")
    found = json.loads(Path("runs/pulse/equations.json").read_text())
    assert coefficients(found["T"]) == pytest.approx({"T_x": -0.7, "T_xx": 0.05}, 1e-3)
    assert "<math" in Path("runs/pulse/report.html").read_text()

    design = run_section("export.md", "Optimising a design")
    exact = 280 + np.exp(0.2) * np.cos(2 * (design["x"].numpy() + 0.7))
    np.testing.assert_allclose(design["start"].detach(), exact, atol=1e-2)
    stepped = run_section("export.md", "Exporting to ONNX")
    exact = 280 + np.exp(-0.5) * np.cos(stepped["x"] - 7)
    np.testing.assert_allclose(stepped["state"][0, :, 0], exact, atol=1e-2)
