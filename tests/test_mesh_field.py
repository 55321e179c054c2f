"""MeshFieldNetwork against solutions in closed form, on its own mesh and on others."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import QUIET, command, summary
from scipy.spatial import Delaunay

import lit_node
from lit_node.data.calculus import Scheme
from lit_node.data.elements import Elements
from lit_node.data.layout import Layout
from lit_node.data.mesh import Mesh
from lit_node.data.mesh_calculus import MeshCalculus
from lit_node.data.mesh_projection import MeshProjection
from lit_node.data.trajectory import Trajectory
from lit_node.networks import MeshFieldNetwork, PodNetwork
from lit_node.networks.field.mesh.domain import BoundaryRule
from lit_node.networks.field.mesh.features import counts, features
from lit_node.networks.field.terms import Entry, Factor, Term, orders_along
from lit_node.numerics.integrate import Solver
from lit_node.numerics.w_methods import W_METHODS
from lit_node.runs.checkpoint import KEY, describe, restore
from lit_node.training.building import new_model
from lit_node.training.segments import Segments

TIMES = np.arange(8) * 0.1


def box(count, width=1.0, jitter=0.2):
    """Irregular triangles in a rectangle of height 1."""
    points = np.stack(np.meshgrid(*[np.linspace(0, 1, count)] * 2), -1).reshape(-1, 2)
    shifts = np.random.default_rng(count).uniform(-jitter, jitter, points.shape) / count
    points = points + shifts * (points % 1 > 0)
    return Mesh(points * [width, 1], Delaunay(points).simplices)


def calculus_of(mesh, channels=1, compact=False):
    free = np.ones((channels, mesh.size), bool)
    return MeshCalculus(Elements(mesh, 1), free, Scheme(compact), torch.zeros(()).double())


def cooling(mesh, diffusivity=0.05, seed=0):
    """Heat between cold ends, at the least and greatest x, and insulated sides."""
    (x, y), width = mesh.points.numpy().T, float(mesh.points[:, 0].max())
    heat = np.zeros((len(TIMES), mesh.size))
    for (m, n), size in np.ndenumerate(np.random.default_rng(seed).normal(size=(2, 2))):
        k, q = (m + 1) * np.pi / width, n * np.pi
        decay = np.exp(-diffusivity * (k**2 + q**2) * TIMES)
        heat += size * np.outer(decay, np.sin(k * x).round(14) * np.cos(q * y))
    return Trajectory("run", TIMES, heat[..., None], Layout(mesh, ("T",)))


def with_diffusion(run, diffusivity, compact=False, width=0):
    model = new_model(MeshFieldNetwork(width=width), Segments([run]), 0, True)[0]
    network, own = model.dynamics.double().network, (Factor("channel", 0, (0, 0)),)
    entries = tuple(Entry(0, 0, Term(orders_along(2, a, a), own)) for a in range(2))
    network.structure = replace(network.structure, entries=entries, scheme=Scheme(compact))
    network.weights.data[:2] = diffusivity / network.structure.lengths[0] ** 2 / network.pace[0]
    return replace(model, solver=Solver("etdrk4", 0.1))


@pytest.mark.parametrize("compact", [False, True])
def test_diffusion_converges_at_second_order(compact):
    errors = []
    for count in (11, 21):
        run = cooling(box(count))
        found = with_diffusion(run, 0.05, compact).rollout(run.states[0], TIMES)
        errors.append(np.sqrt(np.mean((found - run.states) ** 2)))
    assert errors[1] < min(errors[0] / 3, 5e-3)


@pytest.mark.parametrize("method", ["etdrk2", "etdrk4"])
@pytest.mark.parametrize("compact", [False, True])
def test_a_step_far_past_the_explicit_limit_damps_noise(method, compact):
    run = cooling(box(15))
    model = replace(with_diffusion(run, 500, compact), solver=Solver(method, 0.1))
    start = np.random.default_rng(0).normal(size=run.states[0].shape) * (run.states[0] != 0)
    assert abs(model.rollout(start, np.arange(30) * 0.1)[-1]).max() < 1e-3


@pytest.mark.parametrize(("stages", "order"), [(2, 2), (4, 3)])
def test_a_w_method_keeps_its_order_with_a_wrong_matrix(stages, order):
    def error(steps):
        method, step, state = W_METHODS[stages], torch.tensor(1 / steps), torch.ones(()).double()
        for _ in range(steps):
            state = state + method.increment(
                lambda each: each / (1 + 0.7 * method.gamma * step),
                step.double(),
                -(state**2),
                lambda change, _, state=state: -((state + change) ** 2),
            )
        return abs(float(state) - 0.5)

    assert math.log2(error(32) / error(64)) == pytest.approx(order, abs=0.2)


def test_a_step_has_exact_gradients_and_the_closure_keeps_a_total():
    run = cooling(box(4))
    model = with_diffusion(run, 3.0, width=4)
    network, time = model.dynamics.network, torch.zeros(1).double()
    for parameter in network.closure.parameters():
        parameter.data.normal_(0, 0.3, generator=torch.Generator().manual_seed(0))
    network.structure = replace(network.structure, closed=True)
    start = model.dynamics.encode(torch.tensor(run.states[:1])).requires_grad_()
    assert torch.autograd.gradcheck(
        lambda state: model.solver.advance(network.bind(), state, time, time + 0.1, 1),
        start,
        fast_mode=True,
    )
    rate = network.closure(network.bind().factors(start.mT, None), None, False)[0, 0]
    weighted = rate.detach() * run.layout.geometry.weights
    assert abs(weighted.sum()) < 1e-12 < 1e-3 < weighted.abs().sum()


def test_values_on_square_cells_get_the_finite_volume_laplacian():
    corners = np.arange(36).reshape(6, 6)[:-1, :-1].reshape(-1, 1)
    dual = Mesh(box(6, jitter=0).points, np.r_[corners + [0, 1, 7], corners + [0, 6, 7]])  # noqa: RUF005
    mesh = Mesh(dual.points, dual.cells, torch.full((36,), 0.04), dual.edges.T)
    values, calculus = np.random.default_rng(0).normal(size=(6, 6)), calculus_of(mesh, compact=True)
    found = sum(calculus.derive(torch.tensor(values.ravel()), each) for each in [(2, 0), (0, 2)])
    ghosts = np.pad(values, 1, "edge")
    expected = (np.diff(ghosts[:, 1:-1], 2, 0) + np.diff(ghosts[1:-1], 2, 1)) / 0.04
    np.testing.assert_allclose(found.view(6, 6), expected, atol=1e-4)


def test_the_projection_removes_a_gradient_and_keeps_a_vortex():
    mesh = box(25)
    x, y = np.pi * mesh.points.T
    vortex = torch.stack([x.sin() * y.cos(), -x.cos() * y.sin()])
    gradient = torch.stack([2 * (2 * x).sin() * y.cos(), (2 * x).cos() * y.sin()])
    projection = MeshProjection(calculus_of(mesh, 2), ((0, 1.0), (1, 1.0)), enclosed=True)
    assert (projection((vortex + gradient)[None])[0] - vortex).norm() < 0.05 * vortex.norm()


def test_a_harmonic_coordinate_goes_round_a_hole_as_a_potential_flow_does():
    turns = np.exp(2j * np.pi * np.arange(64) / 64)
    # Rings from a circle of radius 1 out to a square of side 40.
    outer = 20 / np.maximum(abs(turns.real), abs(turns.imag))
    places = (turns * outer ** np.linspace(0, 1, 40)[:, None]).ravel()
    points = np.c_[places.real, places.imag]
    cells = Delaunay(points).simplices
    own = Elements(Mesh(points, cells[(cells >= 64).any(1)]), 1)
    first = sum(counts(2)[:2]) + 2
    u, v = features(own, np.zeros(len(points), bool), points.T)[first : first + 2]
    np.testing.assert_allclose((u - 1j * v)[64:], 1 - places[64:] ** -2, atol=0.06)


def test_a_variable_that_names_the_kinds_of_vertex_decides_what_is_held():
    def marked(mesh, held):
        states = np.stack([np.ones(mesh.size), 3.0 * held], -1)[None]
        return Trajectory("run", TIMES[:1], states, Layout(mesh, ("T", "kind")))

    rule, first, second = BoundaryRule(2, 2), box(6), box(9)
    left, top = (first.points[:, 0] == 0).numpy(), (second.points[:, 1] == 1).numpy()
    rule.learn([(marked(first, left), np.stack([~left, left & False]))])
    assert (rule(marked(second, top))[0] == ~top).all()


def save(path, run):
    Path(path).parent.mkdir(exist_ok=True)
    mesh = run.layout.geometry
    np.savez(path, points=mesh.points, cells=mesh.cells, time=run.times, T=run.states[..., 0])


def test_a_model_of_several_meshes_predicts_on_a_new_one():
    for number, count in enumerate([9, 11, 10, 10, 12]):
        save(f"runs/r{number}.npz", cooling(box(count, 1 + number % 3 / 5), seed=number))
    with pytest.raises(lit_node.UserError, match="different meshes"):
        lit_node.NeuralODE(PodNetwork()).prepare(lit_node.DataModule("runs"))
    command(f"fit --data.path runs --run_dir run {QUIET} --trainer.max_epochs 1")
    (result,) = summary("run")["test"].values()
    assert result["mean_error"] < 0.05 * result["persistence/mean_error"]
    assert "deim/interpolation_error" in result

    truth = cooling(box(16, 1.6), seed=9)
    save("new.npz", truth.between(0, 1))
    command("predict --run_dir run --initial_state new.npz --horizon 0.7 --bands false")
    (found,) = lit_node.read("run/predictions.nc")
    change = np.linalg.norm(truth.states - truth.states[0])
    assert np.linalg.norm(found.states[:] - truth.states) < 0.1 * change


def test_a_model_on_another_mesh_can_be_stored():
    run = cooling(box(7))
    model = with_diffusion(cooling(box(5)), 0.05).on(run)
    parts = torch.nn.ModuleDict({"dynamics": model.dynamics, "modes": model.modes})
    stored = restore({KEY: describe(model), "state_dict": parts.state_dict()})
    np.testing.assert_allclose(*(m.rollout(run.states[0], TIMES) for m in (stored, model)))


def test_a_model_with_maps_refuses_another_mesh():
    model = with_diffusion(cooling(box(5)), 0.05)
    network = model.dynamics.network
    network.structure = replace(network.structure, mapped=network.structure.entries[:1])
    with pytest.raises(lit_node.UserError, match="maps 0"):
        model.on(cooling(box(6)))
