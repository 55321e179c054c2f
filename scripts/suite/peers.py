"""An FNO and a ResNet as time steppers, trained against the clock and tuned on validation."""

import copy
import json
import math
import time
from collections.abc import Callable
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from lit_node.data.trajectory import Trajectory
from lit_node.support.files import write_text
from suite.peer_networks import CHOICES, Settings, build
from suite.row import Predictor
from suite.trial import Fit, Trial

# Successive halving: each round gets an equal share of the search's time, for this many candidates.
_ROUNDS = (16, 4, 2)
# Validation looks at the network after these shares of its time, and keeps the best.
_LOOKS = (0.25, 0.5, 0.7, 0.85, 0.95, 1)
_WARM_UP = 0.05


class Stepper:
    """Predicts the standardised change over one snapshot interval, on an evenly spaced grid."""

    def __init__(self, kind: str, settings: Settings, fit: Fit, seed: int) -> None:
        torch.manual_seed(seed)
        self.settings, self.fit, self.device = settings, fit, fit.device
        runs = torch.tensor(np.stack([run.states[:] for run in fit.splits.train])).float()
        flat = runs.flatten(0, -2).to(self.device)
        self.mean, self.scale = flat.mean(0), flat.std(0)
        self.runs = self._encode(runs.flatten(0, 1)).unflatten(0, runs.shape[:2])
        self.change = self.runs.diff(dim=1).std()
        self.network = build(kind, settings, fit.splits.layout).to(self.device)

    def _encode(self, states: Tensor) -> Tensor:
        return ((states.to(self.mean) - self.mean) / self.scale).movedim(-1, 1).contiguous()

    def _step(self, states: Tensor) -> Tensor:
        return states + self.change * self.network(states)

    @torch.no_grad()
    def predict(self, run: Trajectory) -> np.ndarray:
        path = [self._encode(torch.tensor(run.states[:1]))]
        for _ in range(len(run) - 1):
            path.append(self._step(path[-1]))
        return (torch.cat(path).movedim(1, -1) * self.scale + self.mean).cpu().numpy()

    def _loss(self) -> Tensor:
        count, steps = self.settings["batch"], self.settings["unroll"]
        runs = torch.randint(len(self.runs), (count, 1), device=self.device)
        starts = torch.randint(self.runs.shape[1] - steps, (count, 1), device=self.device)
        state, *truths = self.runs[runs, starts + torch.arange(steps + 1).to(starts)].unbind(1)
        state = state + self.settings["noise"] * self.change * torch.randn_like(state)
        losses = []
        for truth in truths:
            state = self._step(state)
            losses.append((state - truth).square().mean().sqrt())
        return torch.stack(losses).mean() / self.change

    def train(self, seconds: float, shares: tuple[float, ...] = _LOOKS) -> float:
        """Adam on a cosine schedule. It gives the best validation error, which costs it no time."""
        optimizer, elapsed, looks = torch.optim.Adam(self.network.parameters()), 0.0, []
        # A library's set-up on its first call is not training.
        self._loss().backward()
        for look in shares:
            while (share := elapsed / seconds) < look:
                started = time.perf_counter()
                factor = min(1, 0.02 + share / _WARM_UP) * (1 + math.cos(math.pi * share)) / 2
                optimizer.param_groups[0]["lr"] = self.settings["learning_rate"] * factor
                optimizer.zero_grad()
                self._loss().backward()
                if torch.nn.utils.clip_grad_norm_(self.network.parameters(), 1).isfinite():
                    optimizer.step()
                elapsed += time.perf_counter() - started
            error = fmean(self.fit.error(self.predict, c.trajectory) for c in self.fit.splits.val)
            looks.append((error, copy.deepcopy(self.network)))
        error, self.network = min(looks, key=lambda each: each[0])
        return error


def searched(
    kind: str, error_of: Callable[[Settings, float], float], seconds: float, log: Path
) -> Settings:
    """The best of the usual settings and random ones. A search that was cut short goes on."""
    random, choices = np.random.default_rng(0), CHOICES[kind]
    candidates = [{name: values[0] for name, values in choices.items()}] + [
        {name: values[random.integers(len(values))] for name, values in choices.items()}
        for _ in range(_ROUNDS[0] - 1)
    ]
    with FileLock(f"{log}.lock"):
        errors = json.loads(log.read_text(encoding="utf-8")) if log.exists() else {}
        for count in _ROUNDS if seconds else ():
            keyed = {json.dumps([count, each]): each for each in candidates[:count]}
            for key in (each for each in keyed if each not in errors):
                errors[key] = error_of(keyed[key], seconds / len(_ROUNDS) / count)
                write_text(log, json.dumps(errors, indent=2))
            candidates = [keyed[key] for key in sorted(keyed, key=errors.__getitem__)]
    return candidates[0]


def tuned_peer(kind: str, fit: Fit, trial: Trial) -> Predictor:
    """Trained for as long as the fit's network was. A row's seeds share one search."""
    seconds = fit.training_seconds

    def error_of(settings: Settings, allowed: float) -> float:
        return Stepper(kind, settings, fit, seed=0).train(allowed, _LOOKS[-1:])

    # The best size depends on the time, so a time that differs by a large factor is searched anew.
    name = f"{kind}_search_{trial.tuning:g}x{4 ** round(math.log(seconds, 4))}s.json"
    settings = searched(kind, error_of, trial.tuning * seconds, trial.folder.parent / name)
    stepper = Stepper(kind, settings, fit, trial.seed)
    chosen = {"settings": settings, "seconds": seconds, "val": stepper.train(seconds)}
    write_text(trial.folder / f"{kind}.json", json.dumps(chosen, indent=2))
    return stepper.predict
