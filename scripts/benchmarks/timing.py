"""The timing and reporting that the benchmark's rows share."""

import copy
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning import Callback, Trainer

from lit_node.commands.arguments import Arguments
from lit_node.commands.parser import App
from lit_node.model.model import Model
from lit_node.runs.folder import RunFolder

# Idle threads of NumPy and torch spin for less than this long, and would slow the next timing.
_SETTLING_SECONDS = 0.25


@dataclass
class Row:
    """One piece of work, with our figure and that of the alternative for each repeat."""

    work: str
    beside: str
    ours: Sequence[float]
    theirs: Sequence[float] = ()
    unit: str = "s"

    def cells(self) -> dict[str, str]:
        ratios = np.divide(self.theirs, self.ours) if len(self.theirs) else ()
        return {
            "work": self.work,
            "beside": self.beside,
            "ours": _spread(self.ours, f" {self.unit}"),
            "theirs": _spread(self.theirs, f" {self.unit}"),
            "ratio": _spread(ratios, ""),
        }


def _spread(values: Any, unit: str) -> str:
    if not len(values):
        return ""
    span = f" ({min(values):.3g} to {max(values):.3g})" if len(values) > 1 else ""
    return f"{np.median(values):.3g}{unit}{span}"


@dataclass
class Bench:
    folder: Path
    device: str
    tune: bool
    sample: bool = False

    @property
    def step_flow(self) -> list[str]:
        """The options that choose the step flow's data."""
        return ["--data.simulator=lit_node.simulators.StepSample"] if self.sample else []

    def trained(self, config: str) -> Path:
        """The run folder of a shipped config, which is trained on first use."""
        run = self.folder / config
        if not RunFolder(run).summary.get("finished"):
            lit_node("fit", f"--config={config}.yaml", f"--run_dir={run}", "--wandb.mode=disabled")
        return run


def lit_node(*arguments: str, check: bool = True, **options: Any) -> None:
    line = [sys.executable, "-m", "lit_node", *arguments]
    subprocess.run(line, check=check, capture_output=True, **options)


def seconds(work: Callable[[], Any]) -> float:
    time.sleep(_SETTLING_SECONDS)
    start = time.perf_counter()
    work()
    synchronise()
    return time.perf_counter() - start


def synchronise() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def in_turn(*works: Callable[[], Any], repeats: int = 5, warm_up: int = 1) -> np.ndarray:
    """Seconds, as (work, repeat). The works take turns, so a drift in speed affects all alike."""
    return np.array([[*map(seconds, works)] for _ in range(warm_up + repeats)])[warm_up:].T


def app_of(config: str, *options: str) -> App:
    return App("fit", Arguments(["--config", f"{config}.yaml", *options]).options, lambda _: None)


class Stopwatch(Callback):
    """Keeps the model every few steps, with the time that training alone has taken so far."""

    def __init__(self, every: int, elapsed: float) -> None:
        self.every, self.elapsed = every, elapsed
        self.history: list[tuple[float, Model]] = []

    def on_train_epoch_start(self, trainer: Trainer, pl_module: Any) -> None:
        self.mark = time.perf_counter()

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, *_: Any, **__: Any) -> None:
        self.elapsed += time.perf_counter() - self.mark
        if trainer.global_step % self.every == 0:
            self.history.append((self.elapsed, copy.deepcopy(pl_module.model)))
        self.mark = time.perf_counter()


def timed_training(app: App, every: int) -> list[tuple[float, Model]]:
    """The clock includes the data's statistics, but not making the data, nor validation."""
    app.datamodule.segments  # noqa: B018
    watch, settings = (
        Stopwatch(every, seconds(lambda: app.model.prepare(app.datamodule))),
        app.config["trainer"],
    )
    bare_trainer(settings, callbacks=[watch], limit_val_batches=0).fit(app.model, app.datamodule)
    return watch.history


def bare_trainer(settings: Any, **options: Any) -> Trainer:
    kept = ("max_epochs", "precision", "accelerator", "devices", "num_sanity_val_steps")
    off: Any = dict.fromkeys(
        ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False
    )
    return Trainer(**{name: settings[name] for name in kept}, **off, **options)
