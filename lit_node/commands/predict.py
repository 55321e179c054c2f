"""`predict`: roll a model out from any state, for any horizon, and write the states to a file."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch.cli import LightningArgumentParser
from torch import Tensor

from lit_node.commands.sensors import recorded_sensors, report_held_back
from lit_node.commands.start import Start, find_start, with_future_inputs
from lit_node.commands.trained import TrainedRun
from lit_node.data.outputs import (
    Diagnostics,
    require_writable,
    scratch_states,
    with_sidecars,
    write_one,
)
from lit_node.data.trajectory import Trajectory
from lit_node.evaluation.trust import DriftMonitor
from lit_node.model.model import Model, Step
from lit_node.model.prediction import (
    MOST_STEPS,
    InputsAt,
    even_times,
    free_steps,
    own_times,
    states_at,
)
from lit_node.report.run import refresh_report
from lit_node.support.errors import require, require_positive
from lit_node.support.files import best_effort
from lit_node.support.receipts import adopt
from lit_node.support.terminal import say, track

_PURPOSE = "prediction"
# The length of a rollout from a single state, unless --horizon gives one.
_DEFAULT_SNAPSHOTS = 100


def _add_options(parser: LightningArgumentParser) -> None:
    add = parser.add_argument
    add("--case", type=str, help="The trajectory to start from. Default: the first test case.")
    add("--initial_state", type=str, help="A data file or .npy array to start from instead.")
    add("--state", type=list[float] | None, help="Or the start itself, for a few variables.")
    add(
        "--start_time",
        type=float | str | None,
        help="The snapshot to start from: a time or date.",
    )
    add("--horizon", type=float, help="How long. Default: as the data, or 100 snapshots.")
    add("--interval", type=float, help="Time between saved states. Default: as in training.")
    add(
        "--inputs",
        type=list[float] | str | None,
        help="Constant inputs, or a table of their times and values. Default: the case's own.",
    )
    add("--sensors", type=str, help="A table of readings: time, position, variable, value.")
    add("--hold_back", type=float, default=0.2, help="The share of sensors kept for scoring.")
    add(
        "--output",
        type=str,
        help="A .nc, .csv, .xlsx, .npz, .npy, .mat or .pvd file. Default: RUN/predictions.nc.",
    )


@torch.no_grad()
def predict(options: list[str]) -> None:
    run = TrainedRun.open("predict", options, _add_options)
    settings, model = run.app.config, run.model
    require_positive(horizon=settings["horizon"], interval=settings["interval"])
    if failed := run.failure():
        say(failed)
    start = find_start(run)
    model = run.model = model.driven_by(start.source)
    if isinstance(constants := settings["inputs"], str):
        try:
            constants = [float(each) for each in constants.split(",")]
        except ValueError:
            start, constants = with_future_inputs(start, Path(constants).expanduser(), run), None
    source, inputs = start.source, _inputs(start.source, constants, model)
    saved = _saved_times(start, settings["horizon"], settings["interval"], model)
    times = own_times(model, source.times, saved[-1])
    output = _output(run, source, len(saved))

    sensors = recorded_sensors(run, source, times) if settings["sensors"] else None
    if sensors:
        steps = sensors.steps(start.state, inputs(times), start.latents)
    else:
        steps = free_steps(model, start.state, times, inputs(times), start.latents)
    outcome: dict[str, Any] = {"distrust_from": None, "blow_up_time": None}
    monitor, show = DriftMonitor(model, times), source.layout.clock.show

    def watched() -> Iterator[Step]:
        for step in track(steps, "Rolling out", len(times)):
            if step.alive.all():
                monitor.see(step.index, step.states.mean(0), step.rates.mean(0))
            else:
                outcome["blow_up_time"] = float(times[step.index])
                say(f"The rollout blew up at t = {show(times[step.index])}; later states are NaN.")
            yield step

    shape = (len(saved), *model.layout.shape)
    with scratch_states(output, shape, start.state.numpy().dtype) as states:
        count = 0
        for count, state in enumerate(states_at(model, watched(), times, saved, inputs), 1):
            states[count - 1] = model.masked(state).cpu().numpy()
        states[count:] = np.nan
        curves = {} if sensors else _warning(monitor, saved, outcome, show)
        notes = Diagnostics(curves, {k: v for k, v in outcome.items() if v is not None})
        given = inputs(saved)
        used = None if given is None else given.numpy()
        write_one(
            output, Trajectory(source.name, saved, states, source.layout, used), _PURPOSE, notes
        )

    outcome |= {"case": source.name, "end": float(saved[-1]), "file": output.name}
    outcome |= {"clock": source.layout.clock.attributes}
    _record(run, outcome, report_held_back(sensors) if sensors else None)
    for index in with_sidecars(output, source.layout)[1:-1]:
        say(f"For ParaView: {index}")
    say(f"Wrote {len(saved)} states of {source.name}, up to t = {show(saved[-1])}, to {output}")


def _saved_times(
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


def _output(run: TrainedRun, source: Trajectory, snapshots: int) -> Path:
    """The file to write, once it is known that writing it harms neither a file nor the data."""
    settings = run.app.config
    output = Path(settings["output"] or run.folder.path / "predictions.nc").expanduser()
    files = with_sidecars(output, source.layout)
    for given in (
        *(settings[k] for k in ("initial_state", "sensors", "inputs")),
        settings["data"]["path"],
    ):
        data = Path(given).expanduser().resolve() if given and isinstance(given, str) else None
        for file in (each.resolve() for each in files):
            # A file that joined a folder or pattern of data would later be scored as the truth.
            require(
                data is None or not (data in (file, file.parent) or file.match(str(data))),
                f"{file.name} is, or would join, the input {given}. Give another --output.",
            )
    earlier = None if settings["output"] else run.folder.summary.get("prediction")
    if earlier and earlier["file"] == output.name:
        for file in files:  # release 0.2.0 wrote them with no receipts
            adopt(file, _PURPOSE)
    require_writable(output, source.layout, snapshots, _PURPOSE)
    return output


def _warning(
    monitor: DriftMonitor, saved: np.ndarray, outcome: dict[str, Any], show: Callable[[float], str]
) -> dict[str, Any]:
    """Say how far the rollout can be trusted, note that in `outcome`, and estimate its error."""
    if (verdict := monitor.verdict()) is None:
        say("This checkpoint gives no warning: only a finished run's best one is calibrated.")
        return {}
    outcome["distrust_from"] = verdict.distrust_from
    if verdict.distrust_from is None:
        say("No sign of failure in this rollout. A change of physics, such as Re, would show none.")
    else:
        say(f"Do not trust this rollout from t = {show(verdict.distrust_from)} on.")
    errors = np.interp(saved, verdict.times, verdict.estimated_error)
    return {"estimated_error": np.nan_to_num(errors, nan=np.inf, posinf=np.inf)}


def _record(run: TrainedRun, outcome: dict[str, Any], held_back: dict[str, Any] | None) -> None:
    """Put this prediction in the run's report, in place of all that the last one left there."""
    if run.is_read_only and run.app.config["output"]:
        return
    with best_effort("The run's report"):
        run.begin("predict")
        scores = {"held_back": held_back} if held_back else {}
        run.folder.update_summary(prediction=outcome, **scores)
        refresh_report(run.folder)
