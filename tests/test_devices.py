"""What a GPU needs. Tests marked `gpu` run on LIT_NODE_DEVICE, which is cuda by default."""

import copy
import os
import socket
from dataclasses import replace
from datetime import timedelta
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import ONE_CASE, QUIET, TINY, command, grid_layout, model_of, moving_blob, summary
from lightning.pytorch.plugins.environments import LightningEnvironment
from placement import GPU, Placement
from test_field import diffusing, train
from test_field import prepared as prepared_field

import lit_node
from lit_node import networks
from lit_node.assimilation.method import FREE
from lit_node.evaluation.evaluation import Evaluation
from lit_node.networks.field.terms import Entry
from lit_node.numerics.integrate import METHODS, Solver
from lit_node.simulators import LotkaVolterra, RcCircuit, StepSample, VortexMerger
from lit_node.support.errors import UserError
from lit_node.training.field import stages
from lit_node.training.graphs import Graphed
from lit_node.training.memory import require_room
from lit_node.training.method import Position
from lit_node.training.optimizer import skip_unless_finite
from lit_node.training.segments import Segments
from lit_node.training.strategy import Ddp

DEVICE = os.environ.get("LIT_NODE_DEVICE", "cuda")
# As shares of the largest value. cuDNN trains in TF32, which keeps 10 bits of each factor.
TOLERANCE, TRAINING_TOLERANCE = 1e-4, 5e-3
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
    on_mesh = "Graph" in name or "Mesh" in name
    return lit_node.DataModule(simulator=StepSample() if on_mesh else vortex)


def prepared(name, **options):
    torch.manual_seed(0)
    module = lit_node.NeuralODE(getattr(networks, name)(**SETTINGS.get(name, {})), **options)
    module.prepare(data_for(name))
    for parameter in module.parameters():
        parameter.data += 0.01 * torch.randn_like(parameter)
    if name == "MeshFieldNetwork":
        # Diffusion and the closure, so that the sparse solves and the messages are used.
        network = module.network
        entries = tuple(Entry(0, 0, term) for term in network.library() if term.outer == (2, 0))
        network.structure = replace(network.structure, entries=entries[:1], closed=True)
        network.weights.data[0] = 1
        module.method.solver = replace(module.solver, method="etdrk4")
    module.data.segments.keep_on(torch.device("cpu"))
    return module, module.data.segments[np.array([[0, 1], [0, 7]]), 3]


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


def at(step, epoch=0):
    return Position(epoch, 2, step, 100, step, 0, 1)


def test_the_placement_check_catches_a_tensor_that_was_left_behind():
    with Placement() as placement:
        there = torch.ones(2).to(GPU)
        assert (there * torch.arange(2, device=there.device)).cpu().numpy().tolist() == [0, 1]
        for fault in (lambda: there * torch.ones(2), there.numpy, lambda: torch.ones(2)[there > 0]):
            with pytest.raises(AssertionError):
                fault()
    assert placement.waits == ["cpu"]


@pytest.mark.parametrize("name", SETTINGS)
def test_a_training_step_stays_on_the_device_and_reads_nothing_back(name):
    method = prepared(name, derivative_epochs=1, rollout_length=2)[0].method
    with Placement() as placement:
        method.dynamics.to(GPU)
        method.task.segments.keep_on(GPU)
        for epoch in (0, 1):
            method._requests = None
            loss = method.step(method.batch(at(0, epoch)), at(0, epoch))
            loss.backward()
            assert loss.device == GPU
    assert placement.waits == []


@pytest.mark.parametrize(
    ("name", "policy", "spreading"),
    [
        ("SpectralNetwork", "deim_kde", "rbf"),
        ("SpectralNetwork", "adaptive", "optimal"),
        ("ConvNetwork", "uniform", "enkf"),
        ("FieldNetwork", "top_rhs", "none"),
        ("GlobalGraphNetwork", "random", "optimal"),
    ],
)
def test_diagnosis_and_assimilation_stay_on_the_device(name, policy, spreading):
    model, part = prepared(name)[0].eval().model, data_for(name).splits.train[0].between(0, 5)
    options = {"policy": policy, "spreading": spreading, "budget": 12, "window": 2, "members": 4}
    with Placement():
        given = (model.to(GPU), part.states[:], part.times)
        found = [lit_node.diagnose(*given, window=2), lit_node.assimilate(*given, **options)]
    assert all(np.isfinite(each.errors).all() for each in found)


def test_the_field_network_trains_on_the_device_as_on_the_host(monkeypatch):
    """A round of every stage, and then the closure."""
    monkeypatch.setattr(stages, "STAGES", [replace(s, most_rounds=1) for s in stages.STAGES])
    host, device = (prepared_field(diffusing(), width=4) for _ in range(2))
    train(host, range(6), 1)
    with Placement():
        device.dynamics.to(GPU)
        train(device, range(6), 1)
        assert device.network.weights.device == GPU
        assert_near(device.network.weights.detach(), host.network.weights.detach())
    assert device.method.descent.taken > 0
    assert device.network.structure == host.network.structure


def test_the_field_network_on_a_mesh_returns_from_its_solves_to_the_device():
    module, batch = prepared("MeshFieldNetwork")
    expected = module.model.rollout(batch.states[0, 0], batch.times[0])
    with Placement():
        found = module.model.to(GPU).rollout(batch.states[0, 0].to(GPU), batch.times[0])
        assert found.device == GPU
        assert_near(found, expected)


def test_every_solver_stays_on_the_device():
    module, batch = prepared("MlpNetwork")
    with Placement():
        model, start = module.model.to(GPU), batch.states[0, 0].to(GPU)
        for method in METHODS:
            path = replace(model, solver=Solver(method)).rollout(start, batch.times[0])
            assert path.device == GPU


def test_batches_cut_on_the_device_are_the_hosts():
    """With a missing value, known inputs, and a trajectory too short for the segment."""
    whole = RcCircuit(input_voltages=[1, 2]).trajectories()
    states = whole[0].states[:9].copy()
    states[3, 1] = np.nan
    segments = Segments([replace(whole[0].between(0, 9), states=states), whole[1].between(4, 7)])
    request = np.array([[0, 2], [1, 0], [0, 5]]), 4
    expected = segments[request]
    with Placement():
        segments.keep_on(GPU)
        found = [part.cpu() for part in segments[request]]
    torch.testing.assert_close(found, list(expected), rtol=0, atol=0, equal_nan=True)


def test_a_gradient_worked_out_ahead_is_autograds():
    """As a CUDA graph needs it, for a loss that is scaled and has an argument to fit."""
    network, results = torch.nn.Linear(3, 2), []

    def squares(start, power):
        return network(start).pow(power).sum(), start + 1

    for function in (squares, Graphed(squares, network)):
        start = torch.arange(3.0, requires_grad=True)
        loss, other = function(start, 2)
        results.append([other, *torch.autograd.grad(loss.sqrt(), [start, *network.parameters()])])
    torch.testing.assert_close(*results)


def test_our_three_eighths_rule_is_torchdiffeqs():
    module, batch = prepared("MlpNetwork")
    model, start = module.double().model, batch.states[0, 0]
    ours, theirs = (
        replace(model, solver=Solver(method)).rollout(start, 10 * batch.times[0])
        for method in ("rk38", "torchdiffeq.rk4")
    )
    torch.testing.assert_close(ours, theirs, rtol=1e-12, atol=0)


def test_a_fused_adam_skips_a_step_that_blew_up():
    weight = torch.nn.Parameter(torch.ones(2))
    optimizer = torch.optim.Adam([weight], 0.1, fused=True)
    for gradient, expected in ((torch.nan, 1), (1, 0.9)):
        weight.grad = torch.full((2,), float(gradient))
        skip_unless_finite(optimizer, weight.grad.norm())
        optimizer.step()
        assert weight.tolist() == pytest.approx([expected] * 2)


def test_the_memory_check_asks_the_device_in_use(monkeypatch):
    asked = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: asked.append(device) or (0, 1))
    prepared("MlpNetwork")
    assert not asked
    with pytest.raises(UserError, match="would need"):
        require_room(1e6, torch.device("cuda", 3))
    assert asked == [torch.device("cuda", 3)]


@pytest.mark.parametrize(("room", "recomputed"), [(10**12, False), (10**4, True)])
def test_checkpointing_left_open_follows_the_memory(room, recomputed, monkeypatch):
    monkeypatch.setattr("lit_node.training.descent.total_memory", lambda device: room)
    method = prepared("ConvNetwork", checkpointing=None, rollout_length=8)[0].method
    assert method.losses.checkpointing == recomputed


def test_evaluation_turns_tf32_off_and_then_back_on():
    seen = set()

    def rate(state):
        seen.add(torch.backends.cudnn.allow_tf32)
        return -state

    layout = grid_layout(8)
    Evaluation(model_of(rate, layout), moving_blob(layout, 3), "relative_l2", {"free": FREE}).run()
    assert seen == {False}
    assert torch.backends.cudnn.allow_tf32


def test_apples_gpu_is_refused_with_the_remedy():
    module = lit_node.NeuralODE()
    module.trainer = SimpleNamespace(strategy=SimpleNamespace(root_device=torch.device("mps")))
    with pytest.raises(UserError, match='accelerator="cpu"'):
        module.setup("fit")


def test_the_process_group_gets_the_strategys_timeout(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as free:
        place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    monkeypatch.setattr(os, "environ", os.environ | place)
    cpu, timeout = torch.device("cpu"), timedelta(minutes=77)
    Ddp(None, [cpu], LightningEnvironment(), timeout=timeout).setup_distributed()
    try:
        assert torch.distributed.group.WORLD._get_backend(cpu).options._timeout == timeout
    finally:
        torch.distributed.destroy_process_group()


@pytest.mark.gpu
@pytest.mark.parametrize("name", [*SETTINGS, "FieldNetwork", "MeshFieldNetwork"])
def test_a_networks_rollout_is_the_cpus(name):
    module, batch = prepared(name)
    if name == "GlobalGraphNetwork":
        module.network.graph_miss.zero_()
    model, start = module.eval().model, batch.states[0, 0] * 1.2
    expected, found = (
        model.to(device).rollout(start, batch.times[0]).cpu() - start for device in ("cpu", DEVICE)
    )
    assert_near(found, expected, 10 * TOLERANCE)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in SETTINGS),
        ("ConvNetwork", {"checkpointing": True}),
        ("ConvNetwork", {"replay": 4}),
        ("ConvNetwork", {"compiled": True}),
        ("GraphNetwork", {"solver": "torchdiffeq.rk4"}),
        ("MlpNetwork", {"solver": "dopri5"}),
    ],
)
def test_training_steps_give_the_cpus_losses_and_gradients(name, options):
    """A rollout runs plainly, is recorded, and is replayed on new batches and new weights."""
    results = []
    for device in ("cpu", DEVICE):
        own = options | ({"compiled": False} if device == "cpu" else {})
        module = prepared(name, derivative_epochs=1, rollout_length=2, **own)[0].to(device)
        method, found = module.method, []
        method.start()
        if device == "cuda":
            method.losses.record(method.solver)
        for epoch in (0, 1):
            method.start_epoch(at(0, epoch))
            for step in range(5):
                loss = method.step(method.batch(at(step, epoch)), at(step, epoch))
                gradients = torch.autograd.grad(
                    loss, [*module.parameters()], materialize_grads=True
                )
                found += [loss.detach(), torch.cat([each.flatten() for each in gradients])]
                for parameter in module.parameters():
                    parameter.data *= 1.05
        results.append(found)
    for expected, found in zip(*results, strict=True):
        assert_near(found, expected, TRAINING_TOLERANCE)
    if DEVICE == "cuda":
        assert options.get("solver") == "dopri5" or method.losses._rollout_squares.replay


@pytest.mark.gpu
def test_a_step_that_reads_on_the_host_runs_without_a_graph():
    network = torch.nn.Linear(1, 1).to(DEVICE)
    graphed = Graphed(lambda x: network(x).sum() * float(x.sum()), network)
    for value in range(5):
        x = torch.full((1,), float(value), device=DEVICE)
        (gradient,) = torch.autograd.grad(graphed(x), network.weight)
        assert gradient.item() == value**2


@pytest.mark.gpu
def test_diagnosis_finds_the_cpus_number_of_modes():
    """With TF32, round-off would pass for modes."""
    torch.manual_seed(0)
    module = lit_node.NeuralODE(networks.ConvNetwork())
    module.prepare(data_for("ConvNetwork"))
    part, model = module.data.splits.train[0], module.eval().model
    expected, found = (
        lit_node.diagnose(model.to(device), part.states[:], part.times, window=24).windows[0]
        for device in ("cpu", DEVICE)
    )
    assert abs(found.significant - expected.significant) <= 1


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


@pytest.mark.gpu
def test_a_float64_run_from_the_cpu_goes_on_under_the_gpus_config():
    line = f"--run_dir run {QUIET} --trainer.max_epochs 3 --data.batches_per_epoch 20"
    line = f"{line} --model.derivative_epochs 1 --model.optimizer adam"
    command(f"fit --config rc.yaml {line} --trainer.accelerator cpu --trainer.max_time 00:00:00:00")
    command(f"fit --config rc.yaml --config a100.yaml {line} --trainer.accelerator {DEVICE}")
    assert summary("run")["finished"]
    assert next(lit_node.load("run").dynamics.parameters()).dtype == torch.float64
