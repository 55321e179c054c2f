"""`predict`: roll a model out from any state, for any horizon, and write the states to a file."""

import math
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch.cli import LightningArgumentParser

from lit_node.commands.rollout import Rollout, from_known_start
from lit_node.commands.sensors import asks_for_nudging
from lit_node.commands.trained import TrainedRun
from lit_node.commands.twin import twin_rollout
from lit_node.data.layout import Layout
from lit_node.data.outputs import (
    Diagnostics,
    require_writable,
    scratch_states,
    with_sidecars,
    write_one,
)
from lit_node.data.trajectory import Trajectory
from lit_node.model.estimation.system import Verdict
from lit_node.plots.bands import forecast_bands
from lit_node.report.run import refresh_report
from lit_node.support.errors import require, require_positive
from lit_node.support.files import best_effort, save_figure
from lit_node.support.receipts import adopt
from lit_node.support.terminal import say

_PURPOSE = "prediction"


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
    add(
        "--noise",
        type=float | list[float] | dict[str, float] | None,
        help="The readings' standard deviation, in their own units. Default: estimated.",
    )
    add("--estimate", type=list[str] | None, help="Constant inputs to estimate from the readings.")
    add("--save_run", type=str, help="A new run folder for the model, if the readings repair it.")
    add("--bands", type=bool, default=True, help="Whether to compute 90%% error bands.")
    add("--hold_back", type=float, default=0.2, help="The share of sensors kept for scoring.")
    add(
        "--output",
        type=str,
        help="A .nc, .csv, .xlsx, .npz, .npy, .mat or .pvd file. Default: RUN/predictions.nc.",
    )


@torch.no_grad()
def predict(options: list[str]) -> None:
    run = TrainedRun.open("predict", options, _add_options)
    settings = run.app.config
    require_positive(horizon=settings["horizon"], interval=settings["interval"])
    by_twin = settings["sensors"] and not asks_for_nudging(run, options)
    for name in ("noise", "estimate", "save_run"):
        require(
            by_twin or settings[name] is None,
            f"--{name} is an option of the twin. Give --sensors, and no --nudging. option.",
        )
    if failed := run.failure():
        say(failed)
    rollout = twin_rollout(run) if by_twin else from_known_start(run)
    layout, times = rollout.layout, rollout.times
    output = _output(run, layout, len(times))

    with ExitStack() as stack:
        arrays = [
            stack.enter_context(scratch_states(output, (len(times), *layout.shape), rollout.dtype))
            for _ in range(1 + rollout.has_bands)
        ]
        count = 0
        for count, pair in enumerate(rollout.states, 1):
            for array, values in zip(arrays, pair, strict=False):
                assert values is not None
                array[count - 1] = run.model.masked(values).cpu().numpy()
        for array in arrays:
            array[count:] = np.nan
        curves, outcome = _judged(rollout)
        widths = arrays[1] if rollout.has_bands else None
        known = {name: value for name, value in outcome.items() if value is not None}
        result = Trajectory(rollout.name, times, arrays[0], layout, rollout.inputs)
        write_one(output, result, _PURPOSE, Diagnostics(curves, known, widths))
        outcome |= {"case": rollout.name, "end": float(times[-1]), "file": output.name}
        outcome |= {"clock": layout.clock.attributes, "notes": rollout.notes, "twin": rollout.twin}
        _record(run, rollout, outcome, result, widths)
    for index in with_sidecars(output, layout)[1:-1]:
        say(f"For ParaView: {index}")
    end = layout.clock.show(times[-1])
    say(f"Wrote {len(times)} states of {rollout.name}, up to t = {end}, to {output}")


def _output(run: TrainedRun, layout: Layout, snapshots: int) -> Path:
    """The file to write, once it is known that writing it harms neither a file nor the data."""
    settings = run.app.config
    output = Path(settings["output"] or run.folder.path / "predictions.nc").expanduser()
    files = with_sidecars(output, layout)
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
    require_writable(output, layout, snapshots, _PURPOSE)
    return output


def _judged(rollout: Rollout) -> tuple[dict[str, Any], dict[str, Any]]:
    """Say how far the rollout can be trusted. Returns its estimated error, and those times."""
    times, show, blew_up = rollout.times, rollout.layout.clock.show, rollout.blow_up_time
    outcome: dict[str, Any] = {"distrust_from": None, "blow_up_time": blew_up}
    for note in rollout.notes:
        say(note)
    if blew_up is not None:
        say(f"The rollout blew up at t = {show(blew_up)}; later states are NaN.")
    if (verdict := rollout.verdict) is None:
        return {}, outcome
    later, end = verdict.times >= rollout.known_until, math.inf if blew_up is None else blew_up
    warned = Verdict(verdict.times[later], verdict.estimated_error[later]).distrust_from
    outcome["distrust_from"] = blew_up if warned is None else min(warned, end)
    if outcome["distrust_from"] is not None:
        say(f"Do not trust this rollout from t = {show(outcome['distrust_from'])} on.")
    elif rollout.twin:
        say("The estimated error stays under 10% after the last reading.")
    else:
        say("No sign of failure in this rollout. A change of physics, such as Re, would show none.")
    return {"estimated_error": np.where(times < end, verdict.at(times), np.inf)}, outcome


def _record(
    run: TrainedRun,
    rollout: Rollout,
    outcome: dict[str, Any],
    result: Trajectory,
    widths: np.ndarray | None,
) -> None:
    """Put this prediction in the run's report, in place of all that the last one left there."""
    if run.is_read_only and run.app.config["output"]:
        return
    with best_effort("The run's report"):
        run.begin("predict")
        scores = {"held_back": rollout.held_back} if rollout.held_back else {}
        run.folder.update_summary(prediction=outcome, **scores)
        if widths is not None:
            figure = forecast_bands(result, widths, rollout.readings, outcome["distrust_from"])
            save_figure(figure, run.folder.figure("prediction"))
        refresh_report(run.folder)
