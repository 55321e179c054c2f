"""Where `predict` starts: in which trajectory, at which snapshot, and from what state."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from lit_node.commands.trained import TrainedRun
from lit_node.data.geometry import Geometry
from lit_node.data.starts import missing, with_known_start
from lit_node.data.trajectory import Case, Trajectory
from lit_node.model.history import start_of, with_history
from lit_node.model.model import RECENT, Model
from lit_node.model.prediction import carried_through
from lit_node.readers.initial import read_for, read_initial_state
from lit_node.support.errors import require
from lit_node.support.terminal import say

# A --start_time may miss its snapshot by this share of an interval, as a rounded time does.
_NEAR = 0.01
# Snapshots before a start with gaps through which the model is carried to estimate them.
_LEAD_IN = 32
_NAMES_LISTED = 20


@dataclass(frozen=True)
class Start:
    """`source` runs from the start to the data's end, and `end` is where a rollout ends by default.

    `latents` holds the hidden states too, if the start has a history that sets them.
    """

    source: Trajectory
    end: float
    state: Tensor
    latents: Tensor | None = None


def find_start(run: TrainedRun) -> Start:
    whole, span = _source(run)
    run.model = run.model.on(whole)
    time, model = run.app.config["start_time"], run.model
    if time is None:
        row, end = int(np.searchsorted(whole.times, span[0])), span[1]
    else:
        time = whole.layout.clock.parse(time, "--start_time")
        whole = replace(whole, times=np.array([time])) if len(whole) == 1 else whole
        row, end = _row_at(whole, time), whole.times[-1]
    gaps = int(missing(whole.states[row], whole.layout).sum())
    hidden = getattr(model.dynamics, "hidden", 0)
    if model.dynamics.follows_history and (start := _tracked(model, whole, row, end)):
        return start
    if row and (hidden or (gaps and time is not None)):
        return _carried(model, whole, row, end, gaps)
    rest = whole.between(row, int(np.searchsorted(whole.times, end, "right")))
    case = with_known_start(Case(rest, "test"), movable=time is None and not hidden)
    if case.note:
        say(case.note)
    source = whole.between(row + len(rest) - len(case.trajectory))
    return Start(source, end, torch.from_numpy(case.trajectory.states[0]))


def _tracked(model: Model, whole: Trajectory, row: int, end: float) -> Start | None:
    """The start on the path that fits the readings before it, as `test` finds it."""
    case = Case(whole.between(row), "test", past=whole.between(0, row) if row else None)
    case = with_history(model, case)
    if (latents := start_of(model, case)) is None:
        if model.dynamics.needs_history:
            say("With no history to go by, the hidden states start as they did in training.")
        return None
    show, first = whole.layout.clock.show, max(0, row - RECENT)
    say(
        "The start is estimated from the readings between t = "
        f"{show(whole.times[first])} and {show(whole.times[row + case.scored_from - 1])}."
    )
    return Start(whole.between(row), end, model.dynamics.decode(latents)[0].cpu(), latents)


def with_future_inputs(start: Start, path: Path, run: TrainedRun) -> Start:
    """The start, followed by a table's times and inputs in place of the data's own."""
    source, model = start.source, run.model
    names, now = source.layout.input_names, source.times[0]
    require(names, "This model takes no inputs. Leave out --inputs.")
    options = run.app.datamodule.reader_options | {"variables": list(names), "inputs": []}
    wanted = replace(
        source.layout, geometry=Geometry.single_point(), names=names, input_names=(), given=()
    )
    table, *others = read_for(wanted, path, options | {"series": None})
    require(not others, f"{path} holds several series. Give the inputs of one.")
    values, show = table.states[:], source.layout.clock.show
    require(np.isfinite(values).all(), f"{path} has empty cells. Give every input at every time.")
    require(
        table.times[-1] > now and (table.times[0] <= now or source.inputs is not None),
        f"{path} runs from t = {show(table.times[0])} to {show(table.times[-1])}, and the rollout "
        f"starts at {show(now)}. Give the inputs from then on, or move --start_time.",
    )
    table, later = replace(table, inputs=values), table.times > now
    first = model.inputs_at(table if table.times[0] <= now else source, source.times[:1])
    times, inputs = np.r_[now, table.times[later]], np.r_[first, values[later]]
    unknown = np.broadcast_to(np.nan, (len(times), *source.layout.shape))
    return replace(
        start, source=replace(source, times=times, states=unknown, inputs=inputs), end=times[-1]
    )


def _carried(model: Model, whole: Trajectory, row: int, end: float, gaps: int) -> Start:
    """A start whose hidden states or missing values the model estimates from the past."""
    hidden = getattr(model.dynamics, "hidden", 0)
    past = Case(whole.between(0 if hidden else max(0, row - _LEAD_IN), row + 1), "test")
    history = with_known_start(past, movable=not hidden).trajectory
    step = carried_through(model, history, history.input_tensor())
    unknown = ["the hidden states"] * bool(hidden) + [f"{gaps} missing value(s)"] * bool(gaps)
    show = whole.layout.clock.show
    say(
        f"At t = {show(whole.times[row])}, the model has estimated {' and '.join(unknown)} from "
        f"the snapshots since t = {show(history.times[0])}."
    )
    state = step.states[0].cpu().to(torch.from_numpy(whole.states[row]).dtype)
    return Start(whole.between(row), end, state, step.latents)


def _source(run: TrainedRun) -> tuple[Trajectory, tuple[float, float]]:
    """The whole trajectory, and the span of it to predict by default: its test case, or all."""
    settings, layout, cases = run.app.config, run.model.layout, list[Case]()
    require(
        not (settings["state"] and settings["initial_state"]),
        "Give --state or --initial_state, and not both.",
    )
    if state := settings["state"]:
        values = run.model.checked(state).cpu().numpy()
        require(np.isfinite(values).all(), "--state needs a finite number for every variable.")
        choices = [Trajectory("--state", np.zeros(1), values[None], layout)]
    elif path := settings["initial_state"]:
        options = run.app.datamodule.reader_options
        choices = read_initial_state(Path(path).expanduser(), run.model.accepted, options)
        for note in choices[0].notes:
            say(note)
    else:
        choices, cases = run.data.trajectories, run.data.scored_cases
    # A built-in data set may make a test case that is none of its trajectories.
    known = {each.name: each for each in [*(case.trajectory for case in cases), *choices]}
    name, names = settings["case"] or next(iter(known)), list(known)
    listed = ", ".join(names[:_NAMES_LISTED]) + ", ..." * (len(names) > _NAMES_LISTED)
    require(name in known, f"Unknown case {name!r}. Choose from {listed}.")
    times = next((case.trajectory for case in cases if case.name == name), known[name]).times
    return known[name], (times[0], times[-1])


def _row_at(trajectory: Trajectory, time: float) -> int:
    times, show = trajectory.times, trajectory.layout.clock.show
    row = int(np.abs(times - time).argmin())
    around = np.diff(times[max(0, row - 1) : row + 2])
    require(
        abs(times[row] - time) <= _NEAR * min(around, default=0),
        f"{trajectory.name} has no snapshot at t = {show(time)}. Nearest: {show(times[row])}.",
    )
    return row
