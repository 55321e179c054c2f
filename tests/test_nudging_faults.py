"""Nudging and DEIM on awkward input: other units, wild readings, oversized options."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import case_of, grid_layout, model_of, moving_blob, transport

import lit_node
from lit_node.assimilation.measurements import Measurements
from lit_node.assimilation.method import FREE, POLICIES, SPREADINGS, Method
from lit_node.assimilation.recorded import RecordedSensors
from lit_node.data.geometry import Grid
from lit_node.data.modes import PodModes
from lit_node.data.statistics import Statistics
from lit_node.evaluation.diagnosis import Diagnosis
from lit_node.evaluation.evaluation import Evaluation
from lit_node.evaluation.sweep import Sweep
from lit_node.numerics.windows import DeimSettings


def in_units(channel, length, time):
    """A wrong model of a flow with no symmetry, whose ties round-off would settle."""
    layout = grid_layout(12, 10, channels=2)
    states = moving_blob(layout, snapshots=9).trajectory.states
    states = (states + 0.05 * np.random.default_rng(0).normal(size=layout.shape)) * [1, channel]
    axes = {name: axis * length for name, axis in layout.geometry.axes.items()}
    layout = replace(layout, geometry=Grid(axes, ["x"]))
    case = case_of(states, np.arange(9) * 0.05 * time, layout)
    model = model_of(transport(0.5 / time), layout)
    model.statistics = Statistics.of([case.trajectory])
    model.modes = PodModes.of([case.trajectory.between(0, 3)], model.statistics)
    return model, case


@pytest.mark.parametrize("spreading", SPREADINGS)
def test_units_change_no_sensor_and_no_correction(spreading):
    settings = {"budget": 9, "window": 3, "noise": 0.01, "members": 5}
    methods = {policy: Method(policy, spreading, **settings) for policy in POLICIES}
    methods["ranked"] = Method("deim_kde", spreading, kde="ranked", **settings)

    def last_frames(*units):
        model, case = in_units(*units)
        last = {}
        Evaluation(model, case, "fluctuation", methods, [lambda i, t, now: last.update(now)]).run()
        return {k: (v.sensors, v.state / torch.tensor([1, units[0]])) for k, v in last.items()}

    torch.testing.assert_close(
        last_frames(3e7, 7e-4, 3600), last_frames(1, 1, 1), atol=1e-4, rtol=0
    )


def test_units_change_no_deim_point_and_no_score():
    def diagnosed(*units):
        model, case = in_units(*units)
        watcher = Diagnosis(model, case, DeimSettings(window=4, modes=3))
        Evaluation(model, case, "fluctuation", {"free": FREE}, [watcher]).run()
        return [each.points.tolist() for each in watcher.windows["free"]], watcher.scores["free"]

    (points, scores), (other_points, other_scores) = diagnosed(1, 1, 1), diagnosed(3e7, 7e-4, 3600)
    assert points == other_points
    for name, values in scores.items():
        np.testing.assert_allclose(other_scores[name], values, rtol=1e-5)


def readings_of(case, sensors, rows):
    trajectory = case.trajectory
    values = trajectory.states.reshape(len(trajectory), -1)[rows][:, sensors].ravel()
    times, at = np.repeat(trajectory.times[rows], len(sensors)), np.tile(sensors, len(rows))
    places = trajectory.layout.geometry.points.numpy()[at // trajectory.layout.channels]
    return Measurements(times, at, values, places, np.arange(len(values)) + 2)


def test_corrections_stop_with_the_readings():
    layout = grid_layout(32)
    case, model = moving_blob(layout, snapshots=60), model_of(transport(0.5), layout)
    times, start = case.trajectory.times, torch.tensor(case.trajectory.states[0])
    readings = readings_of(case, np.arange(0, 32, 3), [*range(15), 39])
    sensors = RecordedSensors(model, readings, times, Method(), 0)
    states = torch.stack([step.states[0] for step in sensors.steps(start, None)])
    assert sensors.corrector.spreading.bias.abs().max() > 1e-3
    torch.testing.assert_close(states[39:], model.rollout(states[39], times[39:]))
    # In a pause, the bias is added only until the next reading was due.
    torch.testing.assert_close(states[15:39], model.rollout(states[15], times[15:39]))


@pytest.mark.parametrize(
    ("rows", "value"), [([301], -999), ([0], 9.97e36), ([55], 12), (range(3, 120, 8), -999)]
)
def test_wild_readings_are_named_and_a_sharp_front_is_kept(rows, value):
    case = moving_blob(grid_layout(32), snapshots=50)
    readings = readings_of(case, np.arange(0, 32, 4), range(50))
    scale = case.trajectory.states.std(keepdims=True).ravel()
    assert not readings.wild(scale).any()
    assert not readings_of(case, np.arange(32), range(0, 50, 12)).wild(scale / 20).any()
    readings.values[list(rows)] = value
    wild = readings.wild(scale)
    assert wild.nonzero()[0].tolist() == list(rows)
    assert f"{value:g} on line {rows[0] + 2}" in readings.where(wild).describe()


@pytest.mark.parametrize(
    ("setting", "value", "others"),
    [
        ("members", 100_000_000, {"spreading": "enkf"}),
        ("members", 9000, {"spreading": "enkf"}),
        ("window", 10**9, {"policy": "deim"}),
        ("budget", 9000, {}),
        ("seed", 10**30, {}),
        ("width", float("inf"), {}),
        ("substeps", 10**9, {}),
    ],
)
def test_an_oversized_setting_is_refused(setting, value, others):
    with pytest.raises(lit_node.UserError, match=setting):
        lit_node.assimilate(
            lambda u: -u, np.ones((2, 9000, 1)), [0, 0.01], **{setting: value}, **others
        )


def test_a_stored_rollout_is_not_used_for_edited_data(tmp_path):
    layout = grid_layout(16)
    case, sweep = (
        moving_blob(layout),
        Sweep(model_of(transport(0.5), layout), "relative_l2", tmp_path),
    )
    (before,) = sweep.run([case], [FREE])
    case.trajectory.states[3] *= 2
    (after,) = sweep.run([case], [FREE])
    assert after.curve.errors[3] > 0.4 > before.curve.errors[3]


@pytest.mark.parametrize("interval", [1, 2])
def test_a_function_is_not_judged_by_the_solvers_error(interval):
    def oscillator(u):
        return np.array([-u[1], u[0]])

    times = np.arange(60.0) * interval
    truth = np.c_[np.cos(times), np.sin(times)]
    assert lit_node.diagnose(oscillator, truth, times, window=8).errors.max() < 1e-4
    assert lit_node.diagnose(oscillator, truth, times, substeps=1, window=8).errors.max() > 0.05


def test_evaluation_turns_tf32_off(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    layout, seen = grid_layout(8), []
    model = model_of(lambda u: seen.append(torch.backends.cudnn.allow_tf32) or -u, layout)
    Evaluation(model, moving_blob(layout, snapshots=2), "relative_l2", {"free": FREE}).run()
    assert set(seen) == {False}
    assert torch.backends.cudnn.allow_tf32
