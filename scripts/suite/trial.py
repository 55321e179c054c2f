"""One row with one seed: its fit, run as a user would run it, and what can be asked of that fit."""

import shutil
import subprocess
import sys
import time
import warnings
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch

from lit_node import DataModule, load
from lit_node.data.trajectory import Splits, Trajectory
from lit_node.evaluation.reduced.baselines import TunedBaselines
from lit_node.evaluation.scores import ErrorMeter, centre_for
from lit_node.model.model import Model
from lit_node.runs.config import read_yaml
from lit_node.runs.folder import RunFolder
from lit_node.support.errors import UserError, require
from suite.row import Predictor

# The reader's options and the split's. Any other would tune the fit to its row.
_ALLOWED = ("time", "variables", "series", "inputs", "axes", "periodic", "split", "val", "test")
# ODEBench's protocol states that every variable is measured.
_STATED = "--model.hidden_states=0"


def predictor(model: Model) -> Predictor:
    def predict(run: Trajectory) -> np.ndarray:
        with warnings.catch_warnings(action="ignore"):  # a blow-up shows in the score
            return model.driven_by(run).rollout(run.states[0], run.times, run.inputs)

    return predict


@dataclass
class Fit:
    """A finished `fit` of the data at `path`."""

    path: Path
    run: RunFolder
    device: str
    seconds: float
    cpu_seconds: float

    @property
    def training_seconds(self) -> float:
        return max(row.get("seconds", 0) for row in self.run.metrics())

    @cached_property
    def kept(self) -> Model:
        return load(self.run.path).to(self.device)

    @cached_property
    def network(self) -> Model:
        """The trained network, even if `fit` kept a reduced model in its place."""
        return load(self.run.network).to(self.device) if self.run.network.exists() else self.kept

    @cached_property
    def data(self) -> DataModule:
        return DataModule(**read_yaml(self.run.config)["data"])

    @property
    def splits(self) -> Splits:
        return self.data.splits

    @cached_property
    def baselines(self) -> TunedBaselines:
        data = self.data
        return TunedBaselines(data.splits.train, data.val_cases, self.network.statistics, data.norm)

    def error(self, predict: Predictor, run: Trajectory) -> float:
        """The mean error over a trajectory, as `fit` measures it."""
        mean = centre_for(self.network.layout, self.network.statistics.mean_field.cpu(), run)
        meter = ErrorMeter(self.data.norm, run.layout, mean, (len(run), 1))
        for index, (state, truth) in enumerate(zip(predict(run), run.snapshots(), strict=True)):
            meter.update(index, [torch.tensor(state)], truth)
        return meter.curves(run.times, 1)[0].mean


@dataclass
class Trial:
    """`data` holds the instance's files, and `folder` is this seed's own.

    `tuning` is the time that each peer's search may take, in training times.
    """

    data: Path
    folder: Path
    seed: int
    device: str
    tuning: float
    fits: list[Fit] = field(default_factory=list)

    def fit(self, file: str, *options: str) -> Fit:
        """`fit --data.path FILE` in a process of its own, with no config."""
        names = [
            each.partition("=")[0] for each in options if each.startswith("-") and each != _STATED
        ]
        require(
            all(name.removeprefix("--data.") in _ALLOWED for name in names),
            f"A row may give only the reader's and the split's options, not {names}.",
        )
        run = self.folder / f"run_{len(self.fits) + 1}"
        # A fit that was cut short starts again, so that its time is that of one command.
        shutil.rmtree(run, ignore_errors=True)
        before, started = _cpu_of_children(), time.perf_counter()
        self.command(
            "fit",
            f"--data.path={self.data / file}",
            *options,
            f"--run_dir={run}",
            f"--seed_everything={self.seed}",
            f"--trainer.accelerator={self.device}",
        )
        seconds, cpu_seconds = time.perf_counter() - started, _cpu_of_children() - before
        self.fits.append(Fit(self.data / file, RunFolder(run), self.device, seconds, cpu_seconds))
        return self.fits[-1]

    def command(self, *arguments: Any) -> None:
        """Any lit-node command. Its output goes to log.txt."""
        log = self.folder / "log.txt"
        with log.open("a", encoding="utf-8") as stream:
            line = [sys.executable, "-m", "lit_node", *map(str, arguments)]
            code = subprocess.run(line, stdout=stream, stderr=stream, check=False).returncode
        if code:
            raise UserError(log.read_text(encoding="utf-8").strip().rpartition("\n")[2])


def _cpu_of_children() -> float:
    times = psutil.Process().cpu_times()
    return times.children_user + times.children_system
