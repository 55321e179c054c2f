"""Free and corrected rollouts of a case, stepped as one batch and scored as they go."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lit_node.assimilation.corrector import Corrector
from lit_node.assimilation.method import Method
from lit_node.assimilation.setting import Setting
from lit_node.data.trajectory import Case
from lit_node.evaluation.scores import ErrorCurve, ErrorMeter, Norm
from lit_node.model.model import Model


class Frame(NamedTuple):
    """One rollout at one time; an ensemble gives its mean."""

    state: Tensor
    rate: Tensor
    sensors: Tensor | None


# (index, truth, the frames of the rollouts that have not blown up)
Watcher = Callable[[int, Tensor, Mapping[str, Frame]], None]


@dataclass
class Evaluation:
    """What to run on a case, and then what came of it.

    `curves` gains one entry per method, and "persistence": the first state, held still.
    `spreads` has each ensemble's RMS standard deviation over time, in training deviations.
    `scores` is for whoever added a watcher.
    """

    model: Model
    case: Case
    norm: Norm
    methods: dict[str, Method]
    watchers: list[Watcher] = field(default_factory=list)
    initial: Tensor | None = None
    curves: dict[str, ErrorCurve] = field(default_factory=dict)
    spreads: dict[str, np.ndarray] = field(default_factory=dict)
    scores: dict[str, float] = field(default_factory=dict)

    @torch.no_grad()
    def run(self) -> "Evaluation":
        with torch.autocast(self.model.device.type, enabled=False):
            self._run()
        return self

    def _run(self) -> None:
        model, trajectory = self.model, self.case.trajectory
        times = torch.tensor(trajectory.times)
        inputs = trajectory.input_tensor()
        snapshots = (snapshot.to(model.device) for snapshot in trajectory.snapshots())
        truth = next(snapshots)
        start = model.statistics.fill(truth if self.initial is None else self.initial.to(truth))
        ends = list(accumulate(method.rows for method in self.methods.values()))
        rows = dict(zip(self.methods, map(slice, [0, *ends], ends), strict=False))
        correctors = _correctors(model, self.methods, start, times, inputs)
        self.spreads = {
            name: np.full(len(times), np.nan)
            for name, each in self.methods.items()
            if each.rows > 1
        }

        def correct(index: int, states: Tensor, alive: Tensor) -> Tensor:
            flat, flags = states.flatten(1).to(torch.float64, copy=True), alive.tolist()
            for name, corrector in correctors.items():
                if all(flags[rows[name]]):
                    flat[rows[name]] = corrector(index, flat[rows[name]], truth.take)
            return flat.reshape(states.shape)

        shape = (len(times), len(rows) + 1)
        meter = ErrorMeter(self.norm, model.layout, model.statistics.mean_field, shape)
        members = [
            correctors[name].spreading.start(start.flatten()) if name in correctors else start
            for name in rows
        ]
        batch = torch.cat([each.reshape(-1, *start.shape) for each in members])
        for step in model.stream(batch, times, inputs, correct if correctors else None):
            states = [_mean(step.states[part]) for part in rows.values()]
            meter.update(step.index, [*states, start], truth)
            frames, flags = {}, step.alive.tolist()
            for (name, part), state in zip(rows.items(), states, strict=True):
                if not all(flags[part]):
                    continue
                corrector, rate = correctors.get(name), _mean(step.rates[part])
                frames[name] = Frame(state, rate, corrector.sensors if corrector else None)
                if corrector:
                    corrector.see(rate.flatten())
                if name in self.spreads:
                    variance = (step.states[part] / model.statistics.scale).var(0)
                    self.spreads[name][step.index] = float(variance.mean().sqrt())
            for watcher in self.watchers:
                watcher(step.index, truth, frames)
            truth = next(snapshots, truth)
        curves = meter.curves(trajectory.times, self.case.scored_from)
        self.curves = dict(zip([*rows, "persistence"], curves, strict=True))


def _mean(members: Tensor) -> Tensor:
    return members[0] if len(members) == 1 else members.mean(0)


def _correctors(
    model: Model, methods: Mapping[str, Method], start: Tensor, times: Tensor, inputs: Tensor | None
) -> dict[str, Corrector]:
    settings = {
        name: Setting(each, model) for name, each in methods.items() if each.policy != "none"
    }
    still = [name for name, setting in settings.items() if not setting.method.moving]
    placed = fixed_sensors(model, [settings[name] for name in still], start, times, inputs)
    fixed = dict(zip(still, placed, strict=True))
    return {name: Corrector(setting, fixed.get(name)) for name, setting in settings.items()}


def fixed_sensors(
    model: Model, settings: Sequence[Setting], start: Tensor, times: Tensor, inputs: Tensor | None
) -> list[Tensor]:
    """Each policy's choice for a window that spans the model's whole free rollout."""
    # Their own, so that the corrected rollout remembers nothing of this one.
    observers = [Corrector(Setting(setting.method, model)) for setting in settings]
    if observers:
        shown = [set(np.linspace(0, len(times) - 1, s.method.window).astype(int)) for s in settings]
        for step in model.stream(start[None], times, inputs):
            for observer, indices in zip(observers, shown, strict=True):
                if step.index in indices and (step.alive[0] or step.index == 0):
                    observer.see(step.rates.flatten().nan_to_num())
    return [observer.policy.select() for observer in observers]
