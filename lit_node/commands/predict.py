"""`predict`: roll a model out from any state, for any horizon, to NetCDF."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch.cli import LightningArgumentParser
from torch import Tensor

from lit_node.assimilation.nudging import nudged_rollouts
from lit_node.commands.sensors import recorded_sensors, report_held_back
from lit_node.commands.trained import TrainedRun
from lit_node.data.layout import Layout
from lit_node.data.mesh import Mesh
from lit_node.data.paraview import write_pvd
from lit_node.data.trajectory import Trajectory
from lit_node.data.writer import creating, write_states
from lit_node.evaluation.trust import DriftMonitor, Verdict
from lit_node.readers import read
from lit_node.readers.initial import read_initial_state
from lit_node.report.run import refresh_report
from lit_node.support.errors import require, require_positive
from lit_node.support.terminal import say, track

_DEFAULT_SNAPSHOTS = 100


def _add_options(parser: LightningArgumentParser) -> None:
    add = parser.add_argument
    add("--case", type=str, help="The trajectory to start from. Default: the first test case.")
    add("--initial_state", type=str, help="A NetCDF or .npy file to start from instead.")
    add("--state", type=list[float] | None, help="Or the values of a few variables.")
    add("--start_time", type=float, help="Which snapshot to start from. Default: the first.")
    add("--horizon", type=float, help="How long. Default: as the data, or 100 snapshots.")
    add("--interval", type=float, help="Time between saved states. Default: as in training.")
    add("--inputs", type=list[float] | None, help="Constant inputs. Default: the case's own.")
    add("--sensors", type=str, help="A table of readings: time, position, variable, value.")
    add("--hold_back", type=float, default=0.2, help="The share of sensors kept for scoring.")
    add("--output", type=str, help="Default: predictions.nc in the run folder.")


def predict(options: list[str]) -> None:
    run = TrainedRun.open("predict", options, _add_options)
    settings, model = run.app.config, run.model
    require_positive(horizon=settings["horizon"], interval=settings["interval"])
    source = _starting_at(_source(run), settings["start_time"])
    times = _times(
        source, settings["horizon"], settings["interval"], float(model.statistics.interval)
    )
    output = Path(settings["output"] or run.folder.path / "predictions.nc").expanduser()
    for given in filter(
        None, (settings["initial_state"], settings["sensors"], settings["data"]["path"])
    ):
        require(
            output.resolve() != Path(given).expanduser().resolve(),
            f"{output} is also an input. Give another --output.",
        )
    inputs = _inputs(model.layout, source, times, settings["inputs"])
    measured = recorded_sensors(run, source, times) if settings["sensors"] else None
    first, monitor = torch.from_numpy(source.states[0]), DriftMonitor(model, times)

    with torch.no_grad(), creating(output, model.layout, times, {}, first.numpy().dtype) as file:

        def states() -> Iterator[Tensor]:
            if measured:
                frames = measured.rollout(first, inputs)
            else:
                steps = nudged_rollouts(model, {"free": None}, first, torch.tensor(times), inputs)
                frames = (each["free"] for each in steps)
            for index, frame in enumerate(frames):
                if not frame.alive:
                    file.blow_up_time = times[index]
                    say(f"The rollout blew up at t = {times[index]:g}; later states are NaN.")
                    return
                monitor.see(index, frame.state, frame.rate)
                yield model.masked(frame.state)

        write_states(file, model.layout, track(states(), "Rolling out", len(times)))
        if measured:
            report_held_back(run, measured)
        else:
            _warn(file, monitor.verdict())
        outcome = {name: getattr(file, name, None) for name in ("distrust_from", "blow_up_time")}
    outcome |= {"case": source.name, "end": times[-1], "file": output.name}
    run.folder.update_summary(prediction=outcome)
    refresh_report(run.folder)
    if isinstance(model.layout.geometry, Mesh):
        write_pvd(output.with_suffix(".pvd"), read(output)[0])
        say(f"For ParaView: {output.with_suffix('.pvd')}")
    say(f"Wrote {len(times)} states of {source.name}, up to t = {times[-1]:g}, to {output}")


def _inputs(
    layout: Layout, source: Trajectory, times: np.ndarray, given: list[float] | None
) -> Tensor | None:
    values = source.inputs_at(times) if given is None else np.tile(given, (len(times), 1))
    require(
        len(layout.input_names) == (0 if values is None else values.shape[1]),
        f"This model takes the inputs {list(layout.input_names)}. Give as many with --inputs.",
    )
    return None if values is None else torch.tensor(values)


def _warn(file: Any, verdict: Verdict | None) -> None:
    if verdict is None:
        say("This checkpoint gives no warning: only a finished run's best one is calibrated.")
        return
    file.createVariable("estimated_error", "f4", ("time",))[:] = verdict.estimated_error
    file["estimated_error"].lit_node_role = "diagnostic"
    if verdict.distrust_from is None:
        say("No sign of failure in this rollout. A change of physics, such as Re, would show none.")
    else:
        file.distrust_from = verdict.distrust_from
        say(f"Do not trust this rollout from t = {verdict.distrust_from:g} on.")


def _source(run: TrainedRun) -> Trajectory:
    settings, data = run.app.config, run.app.datamodule
    if state := settings["state"]:
        choices = [
            Trajectory(
                "--state",
                np.zeros(1),
                run.model.checked(state).cpu().numpy()[None],
                run.model.layout,
            )
        ]
    elif path := settings["initial_state"]:
        choices = read_initial_state(Path(path).expanduser(), run.model.layout, data.reader_options)
    else:
        choices = [case.trajectory for case in run.data.test_cases]
        choices += data.trajectories
    names = list(dict.fromkeys(each.name for each in choices))
    name = settings["case"] or names[0]
    require(name in names, f"Unknown case {name!r}. Choose from {', '.join(names)}.")
    # A start time may lie anywhere in the whole trajectory, which comes last.
    matches = [each for each in choices if each.name == name]
    return matches[0 if settings["start_time"] is None else -1]


def _starting_at(source: Trajectory, time: float | None) -> Trajectory:
    if time is None:
        return source
    if len(source) == 1:
        return Trajectory(source.name, np.array([time]), source.states, source.layout)
    index = int(np.abs(source.times - time).argmin())
    require(
        abs(source.times[index] - time) <= 0.01 * np.diff(source.times).min(),
        f"{source.name} has no snapshot at t = {time:g}. Nearest: {source.times[index]:.10g}.",
    )
    return source.between(index)


def _times(
    source: Trajectory, horizon: float | None, interval: float | None, usual: float
) -> np.ndarray:
    if horizon is None and interval is None and len(source) > 1:
        return source.times
    interval = interval or usual
    horizon = horizon or float(np.ptp(source.times)) or _DEFAULT_SNAPSHOTS * interval
    require(
        horizon / interval <= 1e7,
        f"That is {horizon / interval:.3g} snapshots, and the limit is ten million. "
        "Lower --horizon, or raise --interval.",
    )
    steps = max(1, math.ceil(horizon / interval - 1e-6))
    return source.times[0] + np.minimum(np.arange(steps + 1) * interval, horizon)
