"""What `predict` writes, and the rollout from a known start: free, or nudged by real sensors."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_node.assimilation.measurements import Measurements
from lit_node.commands.sensors import recorded_sensors, report_held_back
from lit_node.commands.start import Start, find_start, with_future_inputs
from lit_node.commands.trained import TrainedRun
from lit_node.data.layout import Layout
from lit_node.data.trajectory import Trajectory
from lit_node.model.estimation.bands import Bands, outside_training
from lit_node.model.estimation.drift import DriftMonitor
from lit_node.model.estimation.forecast import flow_of, known_start
from lit_node.model.estimation.system import Verdict
from lit_node.model.model import Model, Step
from lit_node.model.prediction import (
    MOST_STEPS,
    InputsAt,
    even_times,
    free_steps,
    own_times,
    states_at,
)
from lit_node.support.errors import require
from lit_node.support.terminal import say, track

# The length of a rollout from a single state, unless --horizon gives one.
_DEFAULT_SNAPSHOTS = 100


@dataclass
class Rollout:
    """What to write. No work is done until `states` is iterated, which also sets the rest.

    Attributes:
        states: At each of `times` until any blow-up, the state and its band's half-width.
        inputs: The inputs (time, input) that were used.
        verdict: The estimated error, if the model gives one.
        known_until: The time of the last reading, before which nothing is distrusted.
        notes: Sentences for the terminal and the report.
    """

    name: str
    layout: Layout
    times: np.ndarray
    dtype: Any
    has_bands: bool
    states: Iterator[tuple[Tensor, Tensor | None]] = field(init=False)
    inputs: np.ndarray | None = None
    verdict: Verdict | None = None
    known_until: float = -math.inf
    blow_up_time: float | None = None
    notes: list[str] = field(default_factory=list)
    readings: Measurements | None = None
    held_back: dict[str, Any] | None = None
    twin: dict[str, Any] | None = None


def given_inputs(run: TrainedRun, start: Start) -> tuple[Start, list[float] | None]:
    """The start with the inputs of any table that --inputs names, or else the constants given."""
    if not isinstance(given := run.app.config["inputs"], str):
        return start, given
    try:
        return start, [float(each) for each in given.split(",")]
    except ValueError:
        return with_future_inputs(start, Path(given).expanduser(), run), None


def from_known_start(run: TrainedRun) -> Rollout:
    settings, start = run.app.config, find_start(run)
    model = run.model = run.model.driven_by(start.source)
    start, constants = given_inputs(run, start)
    source, inputs = start.source, _inputs(start.source, constants, model)
    saved = saved_times(start, settings["horizon"], settings["interval"], model)
    times = own_times(model, source.times, saved[-1])
    sensors = recorded_sensors(run, source, times) if settings["sensors"] else None
    banded = settings["bands"] and not sensors and bool(model.error_model or model.calibration)
    rollout = Rollout(source.name, source.layout, saved, start.state.numpy().dtype, banded)
    monitor, bands = DriftMonitor(model, times), Bands(model)

    def watched(steps: Iterator[Step]) -> Iterator[Step]:
        for step in track(steps, "Rolling out", len(times)):
            if not step.alive.all():
                rollout.blow_up_time = float(times[step.index])
            elif model.calibration:
                monitor.see(step.index, step.states.mean(0), step.rates.mean(0))
            yield step

    def states() -> Iterator[tuple[Tensor, Tensor | None]]:
        state, known = start.state.to(model.device), inputs(times)
        widths: Iterator[Tensor | None] = repeat(None)
        if banded:
            flow, latents = flow_of(model, times, known), start.latents
            if latents is None:
                latents = model.dynamics.encode(model.statistics.fill(state[None]))
            # A single measured snapshot is as noisy as the training data; a typed one is exact.
            noise = model.noise if start.latents is None and not settings["state"] else None
            first = known_start(flow, latents, times[0], noise)
            widths = bands.along(flow, first.vector, first.departures, saved)
        if sensors:
            steps = sensors.steps(start.state, known, start.latents)
        else:
            steps = free_steps(model, start.state, times, known, start.latents)
        yield from zip(states_at(model, watched(steps), times, saved, inputs), widths, strict=False)
        used = inputs(saved)
        rollout.inputs = None if used is None else used.numpy()
        rollout.notes += outside_training(model, state, known)
        if sensors:
            rollout.held_back = report_held_back(sensors)
        elif model.calibration or banded:
            rollout.verdict = monitor.verdict() or bands.verdict()
        elif not model.error_model:
            say("This checkpoint gives no warning: only a finished run's best one is calibrated.")

    rollout.states = states()
    return rollout


def saved_times(
    start: Start, horizon: float | None, interval: float | None, model: Model
) -> np.ndarray:
    times = start.source.times[start.source.times <= start.end]
    if horizon is None and interval is None and len(times) > 1:
        return times
    interval = interval or float(model.statistics.interval)
    horizon = horizon or float(np.ptp(times)) or _DEFAULT_SNAPSHOTS * interval
    require(math.isfinite(interval), "--interval must be a finite number.")
    require(
        horizon / interval <= MOST_STEPS,
        f"That is {horizon / interval:.3g} snapshots, and the limit is {MOST_STEPS:.0e}. "
        "Lower --horizon, or raise --interval.",
    )
    saved = even_times(times[0], horizon, interval)
    require(
        (np.diff(saved) > 0).all(),
        f"Times near {times[0]:g} cannot be told apart so finely. Raise --horizon or --interval.",
    )
    return saved


def _inputs(source: Trajectory, given: list[float] | None, model: Model) -> InputsAt:
    require(np.isfinite(given or []).all(), "--inputs must be finite numbers.")

    def inputs_at(times: np.ndarray) -> Tensor | None:
        values = (
            model.inputs_at(source, times) if given is None else np.tile(given, (len(times), 1))
        )
        return None if values is None or not values.size else torch.tensor(values)

    names, first = list(model.layout.input_names), inputs_at(source.times[:1])
    require(
        len(names) == (0 if first is None else first.shape[1]),
        f"This model takes the inputs {names}. Give as many with --inputs.",
    )
    return inputs_at
