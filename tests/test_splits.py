"""What is held out, and that it stays held out."""

import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import command, grid_layout, summary, waves

from lit_node.data.geometry import Geometry
from lit_node.data.layout import Layout
from lit_node.data.seen import Seen, divided_as_seen, labelled_as_seen
from lit_node.data.splits import split_trajectories
from lit_node.data.starts import with_known_start
from lit_node.data.trajectory import Case, Trajectory, fingerprint
from lit_node.support.errors import UserError
from lit_node.training import datamodule

STORED = Path(__file__).with_name("stored_runs")
LAYOUT = Layout(Geometry.single_point(), ("a", "b"), ("speed",))


def circle(name="run", speed=1.0, count=100):
    t = np.arange(count) / 10
    states = np.c_[np.cos(speed * t), np.sin(speed * t)]
    return Trajectory(name, t, states, LAYOUT, np.full((count, 1), speed))


def runs(count=8):
    return [circle(f"run_{number}", 1 + number / 10) for number in range(count)]


def spans(parts):
    trajectories = [getattr(each, "trajectory", each) for each in parts]
    return [(each.name, *each.times[[0, -1]].round(6).tolist()) for each in trajectories]


@pytest.mark.parametrize("test", [["run_2", "run_5"], "run_2,run_5", [2, 5]])
def test_trajectories_are_held_out_by_name(test):
    splits = split_trajectories(runs(), val="run_0", test=test)
    assert [case.label for case in splits.test] == ["run_2 [speed = 1.2]", "run_5 [speed = 1.5]"]
    assert [case.name for case in splits.val] == ["run_0"]
    assert [each.name for each in splits.train] == [f"run_{n}" for n in (1, 3, 4, 6, 7)]


@pytest.mark.parametrize("test", ["4..6", "4:6", [4, 6.0]])
def test_a_span_is_held_out_and_no_segment_crosses_it(test):
    splits = split_trajectories([circle()], val="9..", test=test)
    assert spans(splits.train) == [("run", 0, 3.9), ("run", 6.1, 8.9)]
    assert (spans(splits.val), spans(splits.test)) == ([("run", 9, 9.9)], [("run", 4, 6)])


def test_an_empty_test_trains_on_more():
    splits = split_trajectories([circle()], test=[])
    assert spans(splits.train + splits.val) == [("run", 0, 8.4), ("run", 8.5, 9.9)]
    splits = split_trajectories([circle()], val=[], test="")
    assert (len(splits.train[0]), splits.val[0].split, splits.test) == (100, "train", [])


@pytest.mark.parametrize(
    ("val", "test", "message"),
    [
        (None, "run_9", "no trajectory is named 'run_9'"),
        ("run_1", "run_1", "share part of run_1"),
        (None, "20..30", "run from 0 to 9.9"),
        ([], "0..", "Nothing is left"),
    ],
)
def test_a_bad_choice_is_named(val, test, message):
    with pytest.raises(UserError, match=message):
        split_trajectories(runs(), val=val, test=test)


def test_the_fingerprint_notices_every_value():
    for row in range(100):
        edited = circle()
        edited.states[row, 1] += 1e-12
        assert fingerprint([edited]) != fingerprint([circle()])


@pytest.mark.parametrize(
    ("change", "source"),
    [
        (lambda each: circle(count=140), "a.csv"),
        (lambda each: circle("copy", count=140), "b.csv"),
        (lambda each: replace(each, states=each.states.round(3)), "b.csv"),
        (lambda each: replace(each, states=each.states + 1), "a.csv"),
        (lambda each: each.between(30), "b.csv"),
        (lambda each: each.between(1, None, 4), "b.csv"),
        (lambda each: each.between(0, 90), "a.csv"),
    ],
    ids=["grown", "copied", "rounded", "edited", "trimmed", "thinned", "shortened"],
)
def test_what_a_fit_saw_never_tests(change, source):
    seen = Seen.from_dict(Seen.of(split_trajectories([circle()]), "a.csv").to_dict())
    changed = change(circle())
    splits, (case,) = divided_as_seen([changed], [seen], source, False)
    assert case.split == "test"
    np.testing.assert_array_equal(case.trajectory.times, changed.times[changed.times > 8.45])
    assert splits.train[0].times[-1] < 6.95


def test_rows_stay_seen_when_their_times_are_edited():
    seen = Seen.of(split_trajectories([circle()]), "a.csv")
    edited = replace(circle(), times=60 * circle().times + 1000)
    _, (case,) = divided_as_seen([edited], [seen], "a.csv", False)
    np.testing.assert_array_equal(case.trajectory.times, edited.times[85:])


def test_seen_trajectories_are_known_by_their_values():
    seen = [Seen.of(split_trajectories(runs()), "a.csv")]
    shuffled = [circle(f"run_{n}", speed) for n, speed in enumerate([1.7, 1.05, 1.6, 1.2])]
    _, cases = divided_as_seen(shuffled, seen, "b.csv", False)
    assert [case.split for case in cases] == ["other data", "other data", "val", "train"]
    asked = split_trajectories(runs(), test=[1, 7]).test
    assert [case.split for case in labelled_as_seen(asked, seen, "a.csv")] == ["train", "test"]


def test_a_run_of_the_last_release_keeps_its_training_rows_out():
    shutil.copytree(STORED / "mlp_inputs", "run")
    table = pd.read_csv(STORED / "tank.csv")
    pd.concat([table, table.tail(9).assign(t=table.t.tail(9) + 0.9)]).to_csv(
        "tank.csv", index=False
    )
    command("test --run_dir run --portraits.every_n_epochs 0")
    (result,) = summary("run")["test"].values()
    assert (result["split"], result["duration"]) == ("test", pytest.approx(0.9))


def test_a_start_with_gaps_moves_to_a_known_snapshot():
    gappy = circle()
    gappy.states[0, 0] = gappy.states[1, 1] = np.nan
    case = with_known_start(Case(gappy, "test"))
    np.testing.assert_array_equal(case.trajectory.states[:], circle().states[2:])
    assert "starts at t = 0.2" in case.note


def test_a_start_that_is_never_whole_is_estimated_and_what_it_used_is_not_scored():
    gappy = circle()
    gappy.states[::2, 0] = gappy.states[1::2, 1] = np.nan
    case = with_known_start(Case(gappy, "test"))
    np.testing.assert_allclose(case.trajectory.states[0], circle().states[1], atol=1e-3)
    assert (case.scored_from, "interpolated" in case.note) == (2, True)

    layout = grid_layout(32, 32)
    field = np.sin(layout.geometry.points.numpy().sum(1)).reshape(1, *layout.shape)
    holed = np.where(np.random.default_rng(0).random(field.shape) < 0.1, np.nan, field)
    case = with_known_start(Case(Trajectory("one", np.zeros(1), holed, layout), "test"))
    assert np.sqrt(np.mean((case.trajectory.states[0] - field[0]) ** 2)) < 0.02


@pytest.mark.parametrize("kind", ["table", "grid", "mesh"])
def test_the_data_chooses_the_config(kind, capsys):
    waves().to_netcdf("waves.nc")
    path = {"table": STORED / "tank.csv", "grid": "waves.nc", "mesh": STORED / "mesh.npz"}[kind]
    printed = []
    for config in ("", f"--config {kind}.yaml"):
        with pytest.raises(SystemExit):
            command(f"fit {config} --data.path {path} --nudging.policies adaptive --print_config")
        printed.append(yaml.safe_load(capsys.readouterr().out))
    assert printed[0] == printed[1]
    assert printed[0]["nudging"]["policies"] == ["adaptive"]


def test_a_bare_name_is_a_list_of_one(capsys):
    Path("mine.yaml").write_text("data: {inputs: force}\nexplain: {positive: A}")
    with pytest.raises(SystemExit):
        command(
            "fit --config vortex.yaml --config mine.yaml --data.simulator.test vertical",
            "--data.variables a,b --data.axes t x --print_config",
        )
    config = yaml.safe_load(capsys.readouterr().out)
    data = config["data"]
    assert [data["inputs"], data["variables"], data["axes"]] == [["force"], ["a", "b"], ["t", "x"]]
    assert data["simulator"]["init_args"]["test"] == ["vertical"]
    assert config["explain"]["positive"] == ["A"]


def test_a_first_fit_needs_only_a_file_and_stays_honest_as_it_grows(monkeypatch, capsys):
    reads, read = [], datamodule.read
    monkeypatch.setattr(datamodule, "read", lambda *a, **k: reads.append(a) or read(*a, **k))
    monkeypatch.setattr(sys, "path", [each for each in sys.path if each not in ("", ".")])
    Path("own_network.py").write_text(
        "from lit_node.networks import MlpNetwork\nclass Mine(MlpNetwork): pass"
    )
    table = pd.read_csv(STORED / "tank.csv")
    table[:50].to_csv("tank.csv", index=False)
    own = "--model.network own_network.Mine --portraits.every_n_epochs 0 --wandb.mode disabled"
    command(
        f"fit --data.path tank.csv --data.inputs inflow --data.test [] {own}",
        "--trainer.max_epochs 1 --data.batches_per_epoch 5",
    )
    assert len(reads) == 1
    assert "No data is kept for a test" in capsys.readouterr().out
    assert summary("runs/table_1")["test"]["tank"]["split"] == "val"
    table.to_csv("tank.csv", index=False)
    command(f"test --run_dir runs/table_1 {own}")
    assert summary("runs/table_1")["test"]["tank"]["split"] == "test"
    assert pd.read_csv("runs/table_1/errors.csv").time.min() > table.t[50]
