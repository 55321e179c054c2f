from importlib.util import find_spec
from pathlib import Path
from xml.etree import ElementTree

import meshio
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import QUIET, command, grid_layout, summary
from scipy.spatial import Delaunay

import lit_node
from lit_node import networks
from lit_node.data.layout import Layout
from lit_node.data.mesh import Mesh
from lit_node.data.profile import Profile
from lit_node.data.statistics import Statistics
from lit_node.data.trajectory import Trajectory
from lit_node.data.writer import write_trajectories
from lit_node.evaluation.baselines import LastPeriod
from lit_node.networks import GlobalGraphNetwork, GraphNetwork
from lit_node.networks.mesh_operators import long_waves, message_tables, passed
from lit_node.simulators import StepSample
from lit_node.simulators.step import SAMPLE


def square_mesh(order=None):
    inside = np.random.default_rng(0).uniform(0.05, 0.95, (36, 2))
    points = np.r_[[[0, 0], [0, 1], [1, 0], [1, 1]], inside]
    cells = Delaunay(points).simplices
    return Mesh(points, cells) if order is None else Mesh(points[order], np.argsort(order)[cells])


def test_mesh_geometry():
    mesh = square_mesh()
    assert mesh.volume == pytest.approx(1)
    assert mesh.on_boundary.nonzero()[:, 0].tolist() == [0, 1, 2, 3]
    assert mesh.size - mesh.edges.shape[1] / 2 + len(mesh.cells) == 1  # Euler


def test_messages_give_the_exact_slope_of_a_plane():
    mesh = square_mesh()
    plane = (mesh.points @ torch.tensor([[2.0], [-3]]).double() + 5).float()[None]
    slopes = passed(message_tables(mesh)["slopes"], plane)[:, 0, :, 0]
    np.testing.assert_allclose(slopes.T, np.tile([2, -3], (40, 1)), atol=1e-3)


@pytest.mark.parametrize("side", [20, 72])
def test_long_waves_are_those_of_a_drum(side):
    points = np.stack(np.meshgrid(*[np.linspace(0, np.pi, side)] * 2), -1).reshape(-1, 2)
    mesh = Mesh(points, Delaunay(points).simplices)
    values, _ = long_waves(mesh, torch.zeros(mesh.size, dtype=torch.bool), 6)
    np.testing.assert_allclose(np.sort(values), [0, 1, 1, 2, 4, 4], atol=0.06)


def test_the_factored_gnn_equals_equations_16_and_17():
    torch.manual_seed(0)
    mesh, network = square_mesh(), GraphNetwork(width=6)
    network.build(Layout(mesh, ("u", "v")))
    network.double()
    states = torch.randn(3, 40, 2, dtype=torch.float64)

    def literal(state):
        h, g = network.vertex_encoder(state), network.edge_encoder(network.edge_features)
        j, i = mesh.edges
        for layer in network.layers:
            messages = layer.message_mlp(torch.cat([h[j], g], 1))
            means = torch.stack([messages[i == vertex].mean(0) for vertex in range(40)])
            h = layer.update_mlp(torch.cat([h, means], 1))
        return network.decoder(h + network.shortcut(state))

    outputs = network(states, None, None), torch.stack([literal(state) for state in states])
    torch.testing.assert_close(*outputs)
    gradients = [torch.autograd.grad(y.sin().sum(), list(network.parameters())) for y in outputs]
    torch.testing.assert_close(*gradients)


def random_network(kind, mesh, states):
    torch.manual_seed(0)
    network, layout = kind(), Layout(mesh, ("u", "v"))
    network.build(layout)
    network.calibrate(states, Profile([], Statistics(layout), torch.zeros(1), torch.ones(1)))
    for parameter in network.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    return network.eval()


@pytest.mark.parametrize("kind", [GraphNetwork, GlobalGraphNetwork])
def test_renumbering_the_vertices_changes_nothing(kind):
    order = np.random.default_rng(1).permutation(40)
    states = torch.randn(9, 40, 2, generator=torch.Generator().manual_seed(0))
    plain = random_network(kind, square_mesh(), states[:7])(states[7:], None, None)
    renumbered = random_network(kind, square_mesh(order), states[:7, order])
    torch.testing.assert_close(
        renumbered(states[7:, order], None, None), plain[:, order], atol=1e-3, rtol=1e-3
    )


def test_only_constant_boundary_values_are_held():
    states = torch.randn(9, 40, 2, generator=torch.Generator().manual_seed(0))
    states[:7, 0, 1] = states[:7, 20, 1] = 3
    rates = random_network(GlobalGraphNetwork, square_mesh(), states[:7])(states[7:], None, None)
    assert (rates[0] == 0).nonzero().tolist() == [[0, 1]]


def test_last_period_continues_a_cycle():
    def cycle(t):
        return np.sin(2 * np.pi * t[:, None, None] / 13.7 + np.arange(4)[:, None]) ** 3

    times = np.arange(100.0)
    baseline = LastPeriod(Trajectory("a", times, cycle(times), grid_layout(4)), 0)
    assert baseline.period == pytest.approx(13.7, rel=1e-3)
    np.testing.assert_allclose(
        baseline.decode(torch.tensor([[150.3]])), cycle(np.r_[150.3]), atol=0.02
    )


def test_mesh_files_keep_trajectories_of_unequal_length():
    layout, states = Layout(square_mesh(), ("u",), units={"x": "m"}), np.random.rand(5, 40, 1)
    whole = Trajectory("a", np.arange(5.0), states, layout)
    write_trajectories(
        Path("mesh.nc"), [whole, Trajectory("b", whole.times[:3], states[:3], layout)]
    )
    first, second = lit_node.read("mesh.nc")
    np.testing.assert_array_equal(second.states, states[:3])
    assert (len(first), first.layout.units) == (5, {"x": "m"})
    assert torch.equal(first.layout.geometry.cells, layout.geometry.cells)


@pytest.mark.skipif(find_spec("dolfinx"), reason="DOLFINx is installed")
def test_the_full_data_without_dolfinx_names_both_ways_out():
    with pytest.raises(lit_node.UserError, match=r"make bfs.*bfs_sample\.yaml"):
        command("fit --config bfs.yaml")


def test_the_sample_goes_through_every_command():
    assert SAMPLE.stat().st_size < 3e6
    command(
        "fit --config bfs_sample.yaml --run_dir run --wandb.mode disabled --trainer.max_epochs 1",
        "--model.network.modes 8 --data.batches_per_epoch 500 --data.batch_size 4",
        "--model.network.waves 0 --model.substeps 1",
        "--model.learning_rate 1e-2 --deim.every_n_epochs 0 --nudging.every_n_epochs 0",
        "--nudging.interval 4",
    )
    result = summary("run")["test"]["shedding"]
    assert result["adaptive/mean_error"] < 0.5 * result["mean_flow/mean_error"]
    assert summary("run")["val"]["mean_error"] < result["mean_flow/mean_error"]
    assert Path("run/figures/test_shedding_probe.png").exists()

    command("predict --run_dir run --horizon 3e-4")
    entries = list(ElementTree.parse("run/predictions.pvd").iter("DataSet"))
    assert [float(each.get("timestep")) for each in entries] == pytest.approx([0, 1e-4, 2e-4, 3e-4])
    velocity = meshio.read(Path("run") / entries[-1].get("file")).point_data["velocity"]
    np.testing.assert_array_equal(
        velocity[:, :2], lit_node.read("run/predictions.nc")[0].states[-1]
    )

    command(
        "assimilate --run_dir run --data.from_start false --sweep.split val --sweep.members 3",
        "--sweep.policy [deim_kde,uniform] --sweep.spreading [rbf,enkf]",
    )
    assert np.isfinite(pd.read_csv("run/assimilation.csv").mean_error).sum() == 5


@pytest.mark.parametrize("config", ["bfs_pod", "bfs_gnn", "bfs_paper"])
def test_step_configs_train(config):
    small = (
        "--model.network.width 8 --data.simulator StepSample --data.simulator.train_snapshots 930"
    )
    command(
        f"fit --config {config}.yaml {QUIET} {small} --run_dir run",
        "--data.simulator.val_snapshots 30",
        "--trainer.max_epochs 1 --data.batches_per_epoch 2 --data.from_start false",
        "--model.derivative_epochs 0",
    )
    assert summary("run")["finished"]


@pytest.mark.parametrize("network", ["PodNetwork", "GlobalGraphNetwork"])
def test_a_rollout_on_the_coefficients_equals_one_on_the_field(network):
    data = lit_node.DataModule(simulator=StepSample())
    module = lit_node.NeuralODE(
        getattr(networks, network)(modes=6, **{"waves": 9} if "Gr" in network else {})
    )
    module.prepare(data)
    model, part = module.eval().model, data.splits.train[0].between(0, 12)
    start = torch.from_numpy(part.states[0]) + 0.3
    assert model.dynamics.reduced(start[None]) is not None
    with torch.no_grad():
        whole = [step.states[0] for step in model.stream(start[None], torch.tensor(part.times))]
    torch.testing.assert_close(
        model.rollout(start, part.times), torch.stack(whole).to(start), rtol=0, atol=1e-3
    )


def test_a_large_meshs_long_waves_are_the_unit_squares():
    points = np.indices((60, 60)).reshape(2, -1).T / 59
    mesh = Mesh(points, Delaunay(points).simplices)
    values, _ = long_waves(mesh, mesh.on_boundary, 60)
    np.testing.assert_allclose(values[:6] / np.pi**2, [2, 5, 5, 8, 10, 10], rtol=0.01)
