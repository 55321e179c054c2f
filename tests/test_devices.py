"""What a GPU needs. Tests marked `gpu` run on LIT_NODE_DEVICE, which is cuda by default."""

import copy
import os
from functools import cache

import numpy as np
import pytest
import torch
from helpers import ONE_CASE, QUIET, TINY, command, summary

import lit_node
from lit_node import networks
from lit_node.numerics.integrate import METHODS, Solver
from lit_node.simulators import LotkaVolterra, StepSample, VortexMerger
from lit_node.training.segments import Batch

DEVICE = os.environ.get("LIT_NODE_DEVICE", "cuda")
# Of the largest value, in float32 with TF32 off.
TOLERANCE = 1e-4
SETTINGS = {
    "SpectralNetwork": {},
    "ConvNetwork": {"width": 4, "depth": 2},
    "MlpNetwork": {},
    "PodNetwork": {"modes": 4},
    "GraphNetwork": {"width": 4},
    "GlobalGraphNetwork": {"modes": 4, "waves": 8},
}


@cache
def data_for(name):
    if name == "MlpNetwork":
        return lit_node.DataModule(simulator=LotkaVolterra())
    vortex = VortexMerger(16, time_step=0.05, steps=40, test=["symmetric"])
    return lit_node.DataModule(simulator=StepSample() if "Graph" in name else vortex)


def prepared(name, **options):
    torch.manual_seed(0)
    module = lit_node.NeuralODE(getattr(networks, name)(**SETTINGS[name]), **options)
    module.prepare(data_for(name))
    for parameter in module.parameters():
        parameter.data += 0.01 * torch.randn_like(parameter)
    return module, module.data.segments[np.array([[0, 1], [0, 7]]), 3]


def moved(batch, device):
    return Batch._make(part if part is None else part.to(device) for part in batch)


def assert_near(found, expected, tolerance=TOLERANCE):
    found, expected = (torch.as_tensor(each).cpu() for each in (found, expected))
    torch.testing.assert_close(
        found, expected, rtol=0, atol=tolerance * float(expected.abs().max())
    )


@pytest.mark.parametrize("name", SETTINGS)
def test_both_losses_compile_as_one_graph(name):
    module, batch = prepared(name, solver="euler")
    losses = module.method.losses
    expected = [losses.derivative(batch), losses.rollout(batch, module.solver)]
    torch.compiler.reset()
    losses.compile(fullgraph=True, backend="eager")
    torch.testing.assert_close(
        [losses.derivative(batch), losses.rollout(batch, module.solver)], expected
    )


@pytest.mark.parametrize("name", [name for name in SETTINGS if name != "GlobalGraphNetwork"])
def test_a_rollout_never_reads_a_value_on_the_host(name):
    """A meta tensor has no values, so any read raises."""
    module, batch = prepared(name)
    steps = list(module.model.to("meta").stream(batch.states[:, 0], batch.times[0]))
    assert [step.states.device.type for step in steps] == ["meta"] * 3


@pytest.fixture
def exact(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.mark.gpu
@pytest.mark.parametrize("name", SETTINGS)
def test_a_networks_rollout_and_gradient_are_the_cpus(name, exact):
    results = []
    for device in ("cpu", DEVICE):
        module, batch = prepared(name)
        module.to(device).method.losses.rollout(moved(batch, device), module.solver).backward()
        gradient = torch.cat([p.grad.flatten() for p in module.parameters() if p.grad is not None])
        if name == "GlobalGraphNetwork":
            module.network.graph_miss.zero_()
        results.append(
            [gradient, module.eval().model.rollout(batch.states[0, 0] * 1.2, batch.times[0])]
        )
    for expected, found in zip(*results, strict=True):
        assert_near(found, expected, 10 * TOLERANCE)


@pytest.mark.gpu
@pytest.mark.parametrize("method", METHODS)
def test_a_solver_gives_the_cpus_numbers(method):
    module, batch = prepared("MlpNetwork")
    model = module.model
    model.solver = Solver(method)
    start, times = batch.states[0, 0], batch.times[0]
    assert_near(copy.deepcopy(model).to(DEVICE).rollout(start, times), model.rollout(start, times))


@pytest.mark.gpu
@pytest.mark.parametrize("options", [{}, {"method": "qdeim"}, {"oversampling": 2}, {"stride": 9}])
def test_deim_picks_the_cpus_points(options):
    snapshots = torch.randn(40, 300, generator=torch.Generator().manual_seed(0))
    points = [
        [w.points.tolist() for w in lit_node.windowed_deim(snapshots.to(device), 8, **options)]
        for device in ("cpu", DEVICE)
    ]
    assert points[0] == points[1]


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["SpectralNetwork", "GlobalGraphNetwork"])
@pytest.mark.parametrize("policy", ["deim", "deim_kde", "random", "uniform", "top_rhs", "adaptive"])
@pytest.mark.parametrize("spreading", ["none", "rbf", "enkf", "optimal"])
def test_assimilation_gives_the_cpus_error(name, policy, spreading):
    """Round-off may move a sensor, so this compares errors, to 5%, and not states."""
    model, part = prepared(name)[0].eval().model, data_for(name).splits.train[0].between(0, 8)
    options = {"policy": policy, "spreading": spreading, "budget": 12, "window": 2, "members": 4}
    expected, found = (
        lit_node.assimilate(model.to(device), part.states[:], part.times, **options).errors
        for device in ("cpu", DEVICE)
    )
    assert_near(found, expected, 0.05)


@pytest.mark.gpu
@pytest.mark.parametrize("config", ["vortex.yaml", "vortex_cnn.yaml"])
def test_bf16_trains_and_its_checkpoint_moves_to_the_cpu(config):
    command(
        f"fit --config {config} --config a100.yaml --trainer.accelerator {DEVICE} --run_dir run",
        f"{TINY} {ONE_CASE} --trainer.max_epochs 2 --model.derivative_epochs 1",
        "--data.batches_per_epoch 150",
    )
    before = summary("run")["test"]["vertical"]["mean_error"]
    assert summary("run")["val"]["mean_error"] < 0.3
    assert next(lit_node.load("run").dynamics.parameters()).dtype == torch.float32
    command(f"test --run_dir run --trainer.accelerator cpu {QUIET}")
    assert summary("run")["test"]["vertical"]["mean_error"] == pytest.approx(before, rel=0.05)
