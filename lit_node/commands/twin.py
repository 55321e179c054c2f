"""`predict --sensors`: the twin, which needs no start."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_node.api.twin import Twin
from lit_node.assimilation.measurements import Measurements
from lit_node.commands.rollout import Rollout, given_inputs, saved_times
from lit_node.commands.sensors import print_held_back, sound_readings
from lit_node.commands.start import Start, find_start
from lit_node.commands.trained import TrainedRun
from lit_node.data.trajectory import Trajectory
from lit_node.model.estimation.bands import Bands
from lit_node.model.estimation.system import error_model_of
from lit_node.model.estimation.variational import Window
from lit_node.model.prediction import own_times
from lit_node.runs.folder import RunFolder
from lit_node.support.errors import require
from lit_node.support.precision import full_precision
from lit_node.support.terminal import say


def twin_rollout(run: TrainedRun) -> Rollout:
    settings = run.app.config
    guessed = any(settings[name] for name in ("case", "initial_state", "state"))
    # Release 0.2.0 stored no range to estimate an input within, so its runs follow their data's.
    if run.model.layout.input_names and settings["inputs"] is None:
        guessed = guessed or not error_model_of(run.model).input_range
    start = find_start(run) if guessed else None
    layout = start.source.layout if start else run.model.layout
    readings = sound_readings(run, layout)
    start, constants = given_inputs(run, start or _unknown_start(run, readings))
    source, horizon = start.source, settings["horizon"]
    if horizon is None and (not guessed or len(source) == 1 or start.end < readings.times.max()):
        # As far beyond the last reading as the readings reach.
        horizon = max(0, 2 * (readings.times.max() - source.times[0])) or None
    times = saved_times(start, horizon, settings["interval"], run.model)
    own_times(run.model, times[:1], times[-1])  # refuses a span of too many steps
    readings = _within(readings, times, layout.clock.show)
    if settings["save_run"]:
        RunFolder(Path(settings["save_run"]).expanduser()).require_trainable()
    model = run.model.driven_by(source) if guessed else run.model
    inputs = source if constants is None and source.inputs is not None else constants
    guess = start.state if guessed else None

    def new_twin() -> Twin:
        own = replace(model, layout=layout)
        return Twin(
            own, settings["noise"], guess, inputs, settings["estimate"], start_time=times[0]
        )

    def states() -> Iterator[tuple[Tensor, Tensor | None]]:
        say(
            f"The twin starts at t = {layout.clock.show(times[0])}, from "
            + (f"{source.name} as a first guess." if guessed else "what the training data holds.")
        )
        twin, rollout.held_back = _observed(new_twin, readings, held)
        bands, estimator = Bands(twin.model), twin.estimator
        with full_precision(model.device):
            for time, (state, width) in zip(times, twin.states(times, bands), strict=True):
                if state.isnan().all():
                    rollout.blow_up_time = float(time)
                    break
                yield state, width
        rollout.verdict, rollout.known_until = bands.verdict(), estimator.reached
        if (known := estimator.flow.known_inputs(times)) is not None:
            vectors = estimator.posterior().mean.expand(len(times), -1)
            rollout.inputs = estimator.flow.input_values(vectors, known).cpu().numpy()
        rollout.notes += [*_findings(twin, settings["noise"] is None), *twin.notes()]
        rollout.twin = {
            name: getattr(twin, name) for name in ("alarm", "repaired", "noise", "parameters")
        }
        if folder := settings["save_run"]:
            if twin.repaired:
                twin.save_run(folder)
            say(f"The repaired model is in {folder}." if twin.repaired else "No run was saved.")

    held = readings.hold_back(settings["hold_back"])
    new_twin()  # refuses bad options before any work
    dtype = start.state.numpy().dtype
    rollout = Rollout(source.name, layout, times, dtype, settings["bands"], readings=readings)
    rollout.states = states()
    return rollout


def _unknown_start(run: TrainedRun, readings: Measurements) -> Start:
    layout, given = run.model.layout, run.app.config["start_time"]
    time = readings.times.min() if given is None else layout.clock.parse(given, "--start_time")
    state = run.model.statistics.mean_field.to("cpu", run.model.statistics.rate_scale.dtype)
    source = Trajectory("the twin", np.array([time], float), state[None].numpy(), layout)
    return Start(source, time, state)


def _within(readings: Measurements, times: np.ndarray, show: Any) -> Measurements:
    # A reading at either end may lie just outside, by the rounding of its time.
    slack = 1e-3 * np.diff(times).min()
    within = (times[0] - slack <= readings.times) & (readings.times <= times[-1] + slack)
    require(
        within.any(),
        f"No reading lies between t = {show(times[0])} and {show(times[-1])}. "
        "Check --start_time and --horizon.",
    )
    if outside := int((~within).sum()):
        say(f"{outside} readings lie outside the rollout's times, and were not used.")
    kept = readings.where(within)
    return replace(kept, times=kept.times.clip(times[0], times[-1]))


def _observed(
    new_twin: Any, readings: Measurements, held: np.ndarray
) -> tuple[Twin, dict[str, Any] | None]:
    """The twin of all the readings, and how well it first predicted the `held` ones."""
    if held.all() or not held.any():
        return new_twin().observe(readings), None
    twin, free = new_twin().observe(readings.where(~held)), new_twin().estimator
    layout, scored = twin.model.layout, readings.where(held)
    scored = scored.where(np.argsort(scored.times, kind="stable"))
    wanted, times = scored.as_readings(layout), np.unique(scored.times)
    states = zip(times, twin.states(times, Bands(twin.model)), strict=True)
    corrected = torch.cat([wanted.where(wanted.times == t).of(x[None])[0] for t, (x, _) in states])
    vector = free.climate.mean
    if free.guess is not None:
        vector = free.flow.vectors(twin.model.dynamics.encode(free.guess[None]))[0]
    misses = Window(free.flow, free.climate, free.start, wanted, np.ones(layout.channels)).run(
        vector[None]
    )[0]
    scores = scored.scores(layout, corrected.cpu().numpy(), scored.values + misses[0].cpu().numpy())
    print_held_back(scores)
    if twin.estimator.closed:
        return new_twin().observe(readings), scores
    return twin.observe(scored), scores


def _findings(twin: Twin, estimated_noise: bool) -> Iterator[str]:
    layout = twin.model.layout
    if estimated_noise:
        levels = ", ".join(
            f"{level:.2g} in {layout.label(name)}" for name, level in twin.noise.items()
        )
        yield f"The readings' noise is estimated at {levels}."
    for name, (value, deviation) in twin.parameters.items():
        yield f"{layout.label(name)} is about {value:.5g} (standard deviation {deviation:.2g})."
    if twin.alarm is None:
        yield "The readings agree with the trained model."
        return
    yield f"The readings contradict the trained model from t = {layout.clock.show(twin.alarm)} on."
    if twin.repaired:
        yield "Its weights were repaired, and the repair predicts held-back readings better."
    else:
        yield "No repair predicts held-back readings better. Check the sensors and their noise."
