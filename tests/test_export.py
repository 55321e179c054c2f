"""Gradients and ONNX files of the default networks, with every part of each switched on."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import grid_layout
from scipy.spatial import Delaunay

from lit_node.data.geometry import Geometry, Grid
from lit_node.data.layout import Layout
from lit_node.data.mesh import Mesh
from lit_node.data.trajectory import Trajectory
from lit_node.networks import FieldNetwork, MeshFieldNetwork, TableNetwork
from lit_node.networks.field.terms import Entry, Factor, Term
from lit_node.numerics.integrate import Solver
from lit_node.runs.export.check import compare
from lit_node.runs.export.step import to_onnx
from lit_node.support.errors import UserError
from lit_node.training.building import new_model
from lit_node.training.segments import Segments

TIMES = np.arange(12) * 0.05


def built(network, layout, physics=None):
    """Calibrated on smooth runs, each with an input of its own."""
    layout, random = replace(layout, input_names=("drive",)), np.random.default_rng(0)
    places = np.cos(layout.geometry.points.numpy()).sum(1)[:, None] + np.arange(layout.channels)
    runs = []
    for level in (1.0, 2.0, 3.0):
        states = 2 + np.sin(places + level * (1 + 3 * TIMES[:, None, None])) + TIMES[:, None, None]
        inputs = level + 0.3 * np.sin(5 * TIMES[:, None] + random.normal())
        runs.append(
            Trajectory(str(level), TIMES, states.reshape(-1, *layout.shape), layout, inputs)
        )
    torch.manual_seed(0)
    return new_model(network, Segments(runs), 0, True, physics)[0], runs


def table(method):
    model, runs = built(TableNetwork(), Layout(Geometry.single_point(), ("a", "b")))
    network = model.dynamics.network
    terms = network.terms.resized(2, 2, 1.0)
    network.hold(terms.moved(0.05 * np.random.default_rng(0).normal(size=len(terms.weights))))
    network.keep(start=np.full((4, 1), 0.1))
    return replace(model, solver=Solver(method, 0.05, smooth_inputs=(True,))), runs


def field(network, layout, scaling):
    model, runs = built(network, layout)
    u, v = (Factor("channel", at, (0, 0)) for at in (0, 1))
    swirl = Term((0, 0), (Factor("potential", 0, (0, 1)), Factor("channel", 1, (1, 0))))
    terms = [
        Term((2, 0), (u,)),
        Term((0, 2), (v,)),
        Term((1, 0), (u, v)),
        swirl,
        Term((0, 0), (u,)),
    ]
    entries = [Entry(at % 2, 0, term) for at, term in enumerate(terms)]
    entries += [Entry(1, 0, terms[-1]), Entry(0, scaling, terms[1 - scaling])]
    network.structure = replace(
        network.structure, entries=tuple(entries), mapped=(entries[4],), closed=True
    )
    for parameter in network.parameters():
        parameter.data += 0.02 * torch.randn_like(parameter)
    network.weights.data[:7] = torch.tensor([0.5, 0.5, 0.05, 0.05, -0.1, 0.05, 0.05])
    return replace(model, solver=Solver("etdrk4", 0.05)), runs


def channel():
    axes = {"x": np.arange(9) * 2 * np.pi / 9, "y": np.linspace(0, 2, 6)}
    return Layout(Grid(axes, ("x",)), ("u", "v"))


def triangles():
    points = np.stack(np.meshgrid(*[np.linspace(0, 3, 6)] * 2), -1).reshape(-1, 2)
    points += 0.05 * np.random.default_rng(0).normal(size=points.shape) * (points % 3 != 0)
    return Layout(Mesh(points, Delaunay(points).simplices), ("u", "v"))


MODELS = {
    "table": lambda: table("rk4"),
    "stiff": lambda: table("rosenbrock"),
    "periodic": lambda: field(FieldNetwork(width=4), grid_layout(8, 7, channels=2), 1),
    "walls": lambda: field(FieldNetwork(width=4), channel(), 1),
    "mesh": lambda: field(MeshFieldNetwork(width=4), triangles(), 0),
}


@pytest.mark.parametrize("kind", MODELS)
def test_gradients_match_finite_differences(kind):
    model, runs = MODELS[kind]()
    model.dynamics.double().requires_grad_(False)
    random = torch.Generator().manual_seed(0)
    # Equal rows of inputs must each get their own gradient.
    given = [torch.tensor(runs[0].states[0]), torch.full((3, 1), 1.5, dtype=torch.float64)]
    weights = torch.randn(given[0].shape, generator=random)

    def result(start, inputs):
        return (model.rollout(start, TIMES[:3], inputs)[-1] * weights).sum()

    for at, value in enumerate(given):

        def varied(own, at=at):
            return result(*given[:at], own, *given[at + 1 :])

        (gradient,) = torch.autograd.grad(varied(own := value.clone().requires_grad_()), own)
        step = 1e-6 * torch.randn(value.shape, generator=random).double()
        expected = float(varied(value + step) - varied(value - step)) / 2
        assert expected and float((gradient * step).sum()) == pytest.approx(expected, rel=1e-4)


def test_a_long_spline_is_the_same_with_gradients():
    random = np.random.default_rng(0)
    times = torch.tensor(np.cumsum(random.uniform(0.5, 2, 250)))
    inputs, solver = (
        torch.tensor(random.normal(size=(1, 250, 2))),
        Solver(smooth_inputs=(True, False)),
    )
    expected = solver.between(times, inputs)
    torch.testing.assert_close(solver.between(times, inputs.requires_grad_()), expected)


@pytest.mark.parametrize("kind", MODELS)
def test_an_exported_step_is_the_model_s_own(kind):
    model, runs = MODELS[kind]()
    first = [torch.tensor(each[0]) for each in (runs[0].states, runs[0].inputs)]
    Path("model.onnx").write_bytes(to_onnx(model, *first).SerializeToString())
    found = compare(model, Path("model.onnx"), runs[::-1], 5)
    assert found.one_step < 1e-5 and found.rollout < 1e-4 and found.steps == 5
    assert "time" not in found.arguments

    states, inputs = (
        np.float32([getattr(r, name)[0] for r in runs]) for name in ("states", "inputs")
    )
    batch = onnxruntime.InferenceSession("model.onnx").run(
        None, {"state": states, "inputs": inputs}
    )
    expected = [
        model.rollout(state, TIMES[:2], held)[1] for state, held in zip(states, inputs, strict=True)
    ]
    np.testing.assert_allclose(batch[0], expected, atol=1e-4)


def test_a_step_that_branches_on_the_state_is_refused():
    class Switch(torch.nn.Module):
        def forward(self, values):
            return {"a": -values["a"] if values["a"].sum() > 0 else 1}

    model, runs = built(TableNetwork(), Layout(Geometry.single_point(), ("a", "b")), Switch())
    with pytest.raises(UserError, match="takes decisions"):
        to_onnx(model, torch.tensor(runs[0].states[0]), torch.tensor(runs[0].inputs[0]))
