"""The paper's two networks beside plain versions of them."""

import multiprocessing
import resource
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchdiffeq import odeint

from benchmarks import plain
from benchmarks.timing import Bench, Row, app_of, in_turn
from lit_node.training.segments import Batch

# At the paper's 5, the plain CNN's activations do not fit in 24 GB.
_CPU_BATCH = 1
_GNN_ROLLOUT = 10


class Paper:
    """A paper config's module and one batch, with the states scaled as its network sees them."""

    def __init__(self, config: str, device: str, *options: str) -> None:
        app = app_of(config, *options)
        self.module, data = app.model, app.datamodule
        self.module.prepare(data)
        self.module.to(device)
        count = data.batch_size if device == "cuda" else _CPU_BATCH
        origins = np.c_[np.zeros(count, int), np.arange(count)]
        parts = data.segments[origins, self.module.method.curriculum.intervals + 1]
        self.batch = Batch._make(part if part is None else part.to(device) for part in parts)
        self.states, statistics = (
            self.module.method.losses.encode(self.batch.states),
            self.module.model.statistics,
        )
        self.speed, self.interval = statistics.rate_scale, float(statistics.interval)

    def step(self, half: bool = False) -> Tensor:
        with torch.autocast(self.states.device.type, torch.bfloat16, half):
            loss = self.module.method.losses.rollout(self.batch, self.module.solver)
        return _backward(loss)


def _backward(loss: Tensor) -> Tensor:
    loss.backward()
    return loss.detach()


def _plain_cnn_step(paper: Paper) -> Callable[[], Tensor]:
    network = plain.Cnn(paper.module.network).to(paper.states.device)
    truth = paper.states.movedim(-1, 2).contiguous()

    def step() -> Tensor:
        path = [truth[:, 0]]
        for _ in range(truth.shape[1] - 1):
            path.append(plain.ssprk3(lambda u: network(u) * paper.speed, path[-1], paper.interval))
        return _backward((torch.stack(path[1:], 1) - truth[:, 1:]).square().mean())

    return step


def _steps(work: str, paper: Paper, theirs: Callable[[], Tensor], repeats: int) -> Iterator[Row]:
    torch.testing.assert_close(paper.step(), theirs(), rtol=1e-2, atol=0)
    yield Row(work, "plain", *in_turn(paper.step, theirs, repeats=repeats, warm_up=0))
    if paper.states.is_cuda:
        yield Row(f"{work}, bf16", "plain", *in_turn(lambda: paper.step(True), theirs))


def _compiled(work: str, paper: Paper, theirs: Callable[[], Tensor]) -> Row:
    paper.module.method.losses.compile(backend="cudagraphs", dynamic=False)

    def step() -> None:
        torch.compiler.cudagraph_mark_step_begin()
        paper.module.zero_grad()
        paper.step(True)

    return Row(f"{work}, bf16 in a CUDA graph", "plain", *in_turn(step, theirs, warm_up=3))


def _peak_memory(ours: bool) -> float:
    """In GB, of a fresh process that takes one step; its imports and data count too."""
    paper = Paper("vortex_paper", "cpu")
    paper.step() if ours else _plain_cnn_step(paper)()
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


def cnn(bench: Bench) -> Iterator[Row]:
    work = "Paper CNN, training step at L = 60"
    if bench.device == "cpu":
        # A forked child would inherit this process's peak.
        with multiprocessing.get_context("forkserver").Pool(1, maxtasksperchild=1) as pool:
            ours, other = pool.map(_peak_memory, [True, False], 1)
        yield Row(f"{work}, checkpointed: memory", "plain", [ours], [other], "GB")
    paper = Paper("vortex_paper", bench.device, "--model.checkpointing=false")
    yield from _steps(work, paper, theirs := _plain_cnn_step(paper), 3)
    if bench.device == "cuda":
        yield _compiled(work, paper, theirs)


def gnn(bench: Bench) -> Iterator[Row]:
    # The sample needs no DOLFINx, which a GPU machine may lack.
    sample = ["--data.simulator=lit_node.simulators.StepSample"] * (bench.device == "cuda")
    paper, work = Paper("bfs_paper", bench.device, *sample), "Paper GNN, training step"
    network, truth = plain.Gnn(paper.module.network), paper.states[0]

    def path(count: int) -> Any:
        times = torch.arange(count, device=truth.device) * paper.interval
        return odeint(lambda t, u: network(t, u) * paper.speed, truth[0], times, method="rk4")

    def theirs() -> Tensor:
        return _backward((path(len(truth))[1:] - truth[1:]).square().mean())

    yield from _steps(work, paper, theirs, 7)
    start, times = paper.batch.states[0, 0], np.arange(_GNN_ROLLOUT + 1) * paper.interval
    with torch.no_grad():
        timed = in_turn(lambda: paper.module.model.rollout(start, times), lambda: path(len(times)))
    yield Row(f"Paper GNN, rollout of {_GNN_ROLLOUT} steps", "plain", *timed)
    if bench.device == "cuda":
        yield _compiled(work, paper, theirs)
