"""No command destroys a file that it did not write, and no result outlives what it rests on."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io
from helpers import command, summary

import lit_node
from lit_node.data.geometry import Geometry
from lit_node.data.layout import Layout
from lit_node.data.outputs import Diagnostics, write_one
from lit_node.data.trajectory import Trajectory
from lit_node.readers.initial import read_initial_state
from lit_node.runs.folder import RunFolder
from lit_node.support.errors import UserError
from lit_node.support.files import replacing, write_text
from lit_node.training.loggers import MetricsFile

STORED = Path(__file__).with_name("stored_runs")


def stored(name, data):
    shutil.copytree(STORED / name, "run")
    shutil.copy(STORED / data, data)


def contents():
    return {file: file.read_bytes() for file in Path().rglob("*") if file.is_file()}


def write(name, text, purpose="prediction"):
    with replacing(Path(name), purpose) as draft:
        draft.write_text(text)


def test_only_an_unchanged_output_of_the_same_purpose_is_replaced():
    write("out.csv", "first")
    write("out.csv", "second")
    with pytest.raises(UserError, match="prediction of another command"):
        write("out.csv", "third", "simulation")
    assert Path("out.csv").read_text() == "second"
    Path("out.csv").write_text("edited")
    Path("theirs.csv").write_text("theirs")
    before = contents()
    for name, message in ("out.csv", "has been changed"), ("theirs.csv", "exists already"):
        with pytest.raises(UserError, match=message):
            write(name, "third")
        with pytest.raises(UserError):
            write_text(Path(name), "third")
    assert contents() == before


def test_a_folder_that_has_gained_a_file_is_not_replaced():
    for _ in range(2):
        with replacing(Path("frames"), "prediction") as draft:
            draft.mkdir()
            (draft / "0.vtu").write_text("state")
    Path("frames/notes.txt").write_text("theirs")
    with pytest.raises(UserError, match="has been changed"):
        write("frames", "")


@pytest.mark.parametrize(
    "line",
    [
        "predict --run_dir run --output tank.csv",
        "predict --run_dir run --output run/checkpoints/best.ckpt",
        "predict --run_dir run --output run/metrics.csv",
        "predict --run_dir run --output tank.csv/inside.nc",
        "predict --run_dir run --output out.docx",
        "predict --run_dir run --data.path trials --output trials/new.csv",
        "predict --run_dir run --data.path 'trials/*.csv' --output trials/new.csv",
        "simulate --config rc.yaml --output tank.csv",
        "compare run --output trials",
        "compare run --output tank.csv",
    ],
)
def test_a_refused_output_changes_nothing(line):
    stored("mlp_inputs", "tank.csv")
    Path("trials").mkdir()
    shutil.copy("tank.csv", "trials/comparison.csv")
    before = contents()
    with pytest.raises(UserError, match=r"another (--)?output|must end in"):
        command(line)
    assert contents() == before


def test_sidecar_files_are_spared_too():
    stored("global_graph", "mesh.npz")
    Path("flow.pvd").write_text("theirs")
    with pytest.raises(UserError, match=r"flow\.pvd exists already"):
        command("predict --run_dir run --output flow.nc")
    assert (Path("flow.pvd").read_text(), Path("flow.nc").exists()) == ("theirs", False)
    for horizon in (0.5, 0.2):
        command(f"predict --run_dir run --output new.nc --horizon {horizon} --interval 0.1")
    assert len(list(Path("new_vtu").glob("*.vtu"))) == 3


def test_the_suffix_chooses_the_format():
    stored("mlp_inputs", "tank.csv")
    readers = {
        "nc": lambda file: lit_node.read(file)[0].states[:],
        "csv": lambda file: pd.read_csv(file)["level"],
        "xlsx": lambda file: pd.read_excel(file, engine="openpyxl")["level"],
        "npz": lambda file: np.load(file)["level"],
        "npy": np.load,
        "mat": lambda file: scipy.io.loadmat(file)["level"],
    }
    found = []
    for suffix, read in readers.items():
        command(f"predict --run_dir run --output out.{suffix}")
        found.append(np.ravel(read(f"out.{suffix}")))
    np.testing.assert_allclose(found, [found[0]] * len(found), rtol=1e-12)


def test_a_read_only_run_is_left_as_it_is(monkeypatch):
    stored("mlp_inputs", "tank.csv")
    temporary = tempfile.TemporaryFile

    def refusing(dir):  # the superuser could write there whatever the permissions
        if Path(dir).name == "run":
            raise PermissionError(dir)
        return temporary(dir=dir)

    monkeypatch.setattr(tempfile, "TemporaryFile", refusing)
    before = contents()
    command("predict --run_dir run --output out.nc")
    assert not Path("runs").exists()
    command("predict --run_dir run")
    assert {file: Path(file).read_bytes() for file in before} == before
    assert (Path("out.nc").exists(), Path("runs/run_1/predictions.nc").exists()) == (True, True)


def test_a_prediction_never_shows_beside_an_earlier_ones_scores():
    stored("mlp_inputs", "tank.csv")
    table = pd.read_csv("tank.csv")
    pd.DataFrame({"time": table.t, "value": table.level}).to_csv("readings.csv", index=False)
    command("predict --run_dir run --sensors readings.csv --start_time 0")
    assert "held-back readings" in Path("run/report.html").read_text()
    command("predict --run_dir run")
    assert "held_back" not in summary("run")
    assert "held-back readings" not in Path("run/report.html").read_text()


@pytest.mark.parametrize("result", ["test", "explain", "assimilation"])
def test_a_new_result_removes_only_its_own_figures(result):
    folder = RunFolder(Path("run"))
    folder.update_summary(finished=True)
    stale, edited, mine, old = (folder.figure(f"{result}_{name}") for name in "abcd")
    for file in (stale, edited):
        write_text(file, "drawn")
    for file in (edited, mine, old):  # release 0.2.0 wrote no receipts either
        file.write_text("kept")
    folder.begin(result.replace("assimilation", "assimilate"), {})
    assert not stale.exists()
    assert [file.read_text() for file in (edited, mine, old)] == ["kept"] * 3
    write_text(old, "drawn again")
    assert folder.figures(f"{result}_*") == [old]


def test_predict_reads_its_own_table_with_its_units():
    layout = Layout(Geometry.single_point(), ("a", "b [m]"), ("u",), {"a": "m", "u": "W"})
    states, inputs = np.array([[1.5, 2], [3, 4], [5, 7]]), np.array([[1.0], [2], [4]])
    result = Trajectory("y", np.arange(3.0), states, layout, inputs)
    write_one(Path("y.csv"), result, "prediction", Diagnostics({}, {}, None))
    text = Path("y.csv").read_text()
    assert text.startswith("time,a [m],b [m],u [W]")
    Path("y.csv").write_text(text.replace("[W]", "[kW]"))
    for options in ({}, {"variables": ["a", "b [m]"]}, {"variables": ["a [m]", "b [m]"]}):
        (found,) = read_initial_state(Path("y.csv"), layout, options)
        np.testing.assert_allclose(found.states, states)
        np.testing.assert_allclose(found.inputs, 1000 * inputs)
    Path("y.csv").write_text(text.replace("a [m]", "c"))
    with pytest.raises(UserError, match="The model needs 'a'"):
        read_initial_state(Path("y.csv"), layout, {"variables": ["a"]})


def test_only_drafts_are_cleared_from_a_run():
    Path("run").mkdir()
    draft, mine = Path("run/.summary.123.partial.json"), Path("run/.notes.partial.txt")
    draft.touch()
    mine.touch()
    with RunFolder(Path("run")).locked():
        assert (draft.exists(), mine.exists()) == (False, True)


def test_no_result_outlives_its_data():
    folder = RunFolder(Path("run"))
    folder.update_summary(finished=True)
    folder.begin("explain", {"data": "a.csv", "fingerprint": "1"})
    write_text(Path("run/findings.txt"), "found")
    folder.begin("test", {"data": "b.csv", "fingerprint": "2"})
    write_text(Path("run/figures/test_b_error.png"), "drawn")
    assert Path("run/findings.txt").exists()
    folder.begin("test", {"data": "a.csv", "fingerprint": "3"})
    assert list(contents()) == [Path("run/summary.json")]


@pytest.mark.parametrize("name", ["predict", "assimilate", "explain", "simulate"])
def test_help_opens_with_the_commands_own_options(name, capsys):
    with pytest.raises(SystemExit):
        command(f"{name} --help")
    own = {"assimilate": "--sweep.case", "explain": "--run_dir"}.get(name, "--output")
    printed = capsys.readouterr().out
    assert printed.index(own) < printed.index("--trainer.")


def test_a_log_that_cannot_be_written_is_written_later(monkeypatch, capsys):
    folder = RunFolder(Path("run"))
    folder.update_summary(finished=False)
    logger = MetricsFile(folder)
    logger.log_metrics({"loss": 1.0}, 0)

    def locked(self, target):
        raise PermissionError("open in a spreadsheet")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", locked)
        logger.save()
    assert "metrics.csv could not be written" in capsys.readouterr().err
    logger.log_metrics({"loss": 0.5}, 1)
    logger.save()
    assert [row["loss"] for row in folder.metrics()] == [1, 0.5]


def test_a_later_test_replaces_the_logged_scores_of_the_last():
    logger = MetricsFile(RunFolder(Path("run")))
    for case in ("first", "second"):
        logger.log_metrics({"test/mean_error": 1.0, f"test/{case}/mean_error": 1.0}, 5)
    assert list(logger.rows[5]) == ["step", "test/mean_error", "test/second/mean_error"]
