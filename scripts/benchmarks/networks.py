"""The paper's two networks beside plain versions of them."""

import copy
import multiprocessing
import resource
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from lightning import Callback, Trainer
from torch import Tensor
from torchdiffeq import odeint

from benchmarks import plain
from benchmarks.timing import Bench, Row, app_of, bare_trainer, in_turn, seconds, synchronise
from lit_node.training.segments import Batch

# At the paper's batch of 5, the plain CNN's activations do not fit in 24 GB.
_CPU_BATCH = 1
_GNN_ROLLOUT = 10
# Timed epochs of `fit`. One more comes first, in which both sides warm up and ours compiles.
_EPOCHS = 3


class Paper:
    """A paper config's module, and its network written plainly with the same weights."""

    def __init__(self, config: str, device: str, *options: str) -> None:
        self.app = app_of(config, *options)
        self.module: Any = self.app.model
        self.module.prepare(self.app.datamodule)
        self.module.to(device)
        self.losses, statistics = self.module.method.losses, self.module.model.statistics
        self.speed, self.interval = statistics.rate_scale.clone(), float(statistics.interval)
        self.snapshots = self.module.method.curriculum.intervals + 1
        kind = plain.Gnn if hasattr(self.module.network, "edges") else plain.Cnn
        self.plain = kind(copy.deepcopy(self.module.network)).to(device)
        origins = np.c_[np.zeros(_CPU_BATCH, int), np.arange(_CPU_BATCH)]
        parts = self.module.data.segments[origins, self.snapshots]
        self.batch = Batch._make(part if part is None else part.to(device) for part in parts)
        self.states = self.losses.encode(self.batch.states)

    def step(self) -> Tensor:
        return _backward(self.losses.rollout(self.batch, self.module.solver))

    def plain_step(self, states: Tensor | None = None) -> Tensor:
        """The loss and its gradient, for standardised states (sample, snapshot, ...)."""
        states = self.states if states is None else states
        if isinstance(self.plain, plain.Gnn):
            (truth,) = states
            return _backward(
                (self.plain_path(truth[0], len(truth))[1:] - truth[1:]).square().mean()
            )
        truth = states.movedim(-1, 2).contiguous()
        path = [truth[:, 0]]
        for _ in range(truth.shape[1] - 1):
            path.append(plain.ssprk3(lambda u: self.plain(u) * self.speed, path[-1], self.interval))
        return _backward((torch.stack(path[1:], 1) - truth[:, 1:]).square().mean())

    def plain_path(self, start: Tensor, snapshots: int) -> Any:
        times = torch.arange(snapshots, device=start.device) * self.interval
        return odeint(lambda t, u: self.plain(t, u) * self.speed, start, times, method="rk4")

    def require_same_loss(self) -> None:
        torch.testing.assert_close(self.step(), self.plain_step(), rtol=1e-2, atol=0)

    def plain_training(self) -> Callable[[], None]:
        """One whole step of a plain training loop, with its data already on the device."""
        data, generator = self.module.data, np.random.default_rng(0)
        states = torch.from_numpy(data.splits.train[0].states[:]).to(self.states.device)
        states = self.losses.encode(states)
        optimizer = torch.optim.Adam(self.plain.parameters(), self.module.settings.learning_rate)

        def step() -> None:
            starts = generator.integers(len(states) - self.snapshots, size=data.batch_size)
            optimizer.zero_grad()
            self.plain_step(torch.stack([states[k : k + self.snapshots] for k in starts]))
            optimizer.step()

        return step


def _backward(loss: Tensor) -> Tensor:
    loss.backward()
    return loss.detach()


class _TakingTurns(Callback):
    """Times each epoch of `fit`, and then as many steps of the plain loop, in seconds per step."""

    def __init__(self, plain_step: Callable[[], None]) -> None:
        self.plain_step = plain_step
        self.times: list[tuple[float, float]] = []

    def on_train_epoch_start(self, trainer: Trainer, pl_module: Any) -> None:
        synchronise()
        self.start = time.perf_counter()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        synchronise()
        ours, steps = time.perf_counter() - self.start, int(trainer.num_training_batches)
        theirs = seconds(lambda: [self.plain_step() for _ in range(steps)])
        self.times.append((ours / steps, theirs / steps))


def whole_steps(config: str, device: str, *options: str) -> Iterator[Row]:
    """Lightning's whole training step, from cutting the batch to Adam's update, on one GPU."""
    hardware = ("--config=a100.yaml", f"--trainer.accelerator={device}", "--model.compiled=true")
    paper = Paper(config, device, *hardware, *options, f"--trainer.max_epochs={_EPOCHS + 1}")
    paper.require_same_loss()
    turns = _TakingTurns(paper.plain_training())
    trainer = bare_trainer(paper.app.config["trainer"], callbacks=[turns], limit_val_batches=0)
    trainer.fit(paper.module, paper.app.datamodule)
    (first, _), *timed = turns.times
    yield Row(f"{config}.yaml with a100.yaml, a whole step", "plain", *np.transpose(timed))
    yield Row("Its first epoch, which compiles", "", [first * trainer.num_training_batches])


def _peak_memory(ours: bool) -> float:
    """In GB, of a fresh process that takes one step. Its imports and data count too."""
    paper = Paper("vortex_paper", "cpu", "--model.checkpointing=true")
    paper.step() if ours else paper.plain_step()
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


def cnn(bench: Bench) -> Iterator[Row]:
    if bench.device != "cpu":
        few = ("--data.batches_per_epoch=8", "--data.simulator.test=[symmetric]")
        yield from whole_steps("vortex_paper", bench.device, *few)
        return
    work = "Paper CNN, training step at L = 60"
    # A forked child would inherit this process's peak.
    with multiprocessing.get_context("forkserver").Pool(1, maxtasksperchild=1) as pool:
        ours, other = pool.map(_peak_memory, [True, False], 1)
    yield Row(f"{work}, checkpointed: memory", "plain", [ours], [other], "GB")
    paper = Paper("vortex_paper", "cpu", "--model.checkpointing=false")
    paper.require_same_loss()
    yield Row(work, "plain", *in_turn(paper.step, paper.plain_step, repeats=3, warm_up=0))


def gnn(bench: Bench) -> Iterator[Row]:
    if bench.device != "cpu":
        yield from whole_steps("bfs_paper", bench.device, *bench.step_flow)
        return
    paper = Paper("bfs_paper", "cpu", *bench.step_flow)
    paper.require_same_loss()
    timed = in_turn(paper.step, paper.plain_step, repeats=7, warm_up=0)
    yield Row("Paper GNN, training step", "plain", *timed)
    start, times = paper.batch.states[0, 0], np.arange(_GNN_ROLLOUT + 1) * paper.interval
    with torch.no_grad():
        timed = in_turn(
            lambda: paper.module.model.rollout(start, times),
            lambda: paper.plain_path(paper.states[0, 0], len(times)),
        )
    yield Row(f"Paper GNN, rollout of {_GNN_ROLLOUT} steps", "plain", *timed)
