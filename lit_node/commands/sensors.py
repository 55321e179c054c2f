"""The readings of `predict --sensors`, and nudging by them."""

from typing import Any

import numpy as np

from lit_node.assimilation.measurements import Measurements, read_measurements
from lit_node.assimilation.method import Method
from lit_node.assimilation.recorded import RecordedSensors
from lit_node.commands.trained import TrainedRun
from lit_node.data.layout import Layout
from lit_node.data.trajectory import Trajectory
from lit_node.runs.checkpoint import stored_config
from lit_node.support.terminal import print_table, say

# In mean distances between neighbouring sensors. Real sensors stay put, so their corrections must
# reach the points between them, which moving sensors would visit in turn.
_FIXED_WIDTH = 0.7


def asks_for_nudging(run: TrainedRun, options: list[str]) -> bool:
    """Whether a --nudging. option is given, on the command line or in a config."""
    stored = stored_config(run.checkpoint).get("nudging", {})
    changed = any(run.app.config["nudging"].get(name) != value for name, value in stored.items())
    return changed or any(each.startswith("--nudging") for each in options)


def recorded_sensors(run: TrainedRun, source: Trajectory, times: np.ndarray) -> RecordedSensors:
    settings, nudging = run.app.config, run.app.config["nudging"]
    readings = sound_readings(run, source.layout)
    if not any(settings[name] for name in ("case", "initial_state", "state")):
        say(
            f"No start was given, so the rollout starts from the state of {source.name} at "
            f"t = {times[0]:g}. Give your own with --initial_state."
        )
    spreading: Any = nudging["spreading"] or "optimal"
    method = Method(
        "adaptive",
        spreading,
        nudging["gain"],
        window=nudging["window"],
        width=_FIXED_WIDTH if spreading == "optimal" else None,
        noise=nudging["noise"],
    )
    return RecordedSensors(run.model, readings, times, method, settings["hold_back"])


def sound_readings(run: TrainedRun, layout: Layout) -> Measurements:
    readings = read_measurements(run.app.config["sensors"], layout)
    wild = readings.wild(run.model.statistics.scale.cpu().numpy())
    if wild.any():
        say(f"Left out as far from all other readings: {readings.where(wild).describe()}.")
    return readings.where(~wild)


def report_held_back(sensors: RecordedSensors) -> dict[str, Any]:
    scores = sensors.scores()
    if outside := int((~sensors.within).sum()):
        say(f"{outside} readings lie outside the rollout's times, and were not used.")
    print_held_back(scores)
    return scores


def print_held_back(scores: dict[str, Any]) -> None:
    rows = [
        [name, str(score["readings"]), f"{score['free']:.4g}", f"{score['corrected']:.4g}"]
        for name, score in scores.items()
    ]
    if rows:
        print_table(
            "RMS miss of the held-back readings",
            ["variable", "readings", "free", "corrected"],
            rows,
        )
