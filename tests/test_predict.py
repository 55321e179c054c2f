"""What `predict` computes does not depend on what it saves, and a failed fit says so first."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import command, model_of

import lit_node
from lit_node.data.geometry import Geometry
from lit_node.data.layout import Layout
from lit_node.data.trajectory import Trajectory
from lit_node.model.model import Model
from lit_node.model.prediction import carried_through, free_steps
from lit_node.numerics.integrate import Solver
from lit_node.report.failure import failure
from lit_node.support.errors import UserError, out_of_memory_explained

STORED = Path(__file__).with_name("stored_runs")


def stored(name, data):
    shutil.copytree(STORED / name, "run")
    shutil.copy(STORED / data, data)
    return lit_node.load("run")


def predicted(options):
    command(f"predict --run_dir run {options}")
    (result,) = lit_node.read("run/predictions.nc")
    return result.states[:]


def test_the_interval_only_chooses_what_is_saved():
    model = stored("mlp_inputs", "tank.csv")
    table = pd.read_csv("tank.csv")
    expected = model.rollout(table.level[:1], table.t, table[["inflow"]])[:51]
    span = "--start_time 0 --horizon 5"
    np.testing.assert_allclose(predicted(f"{span} --interval 1"), expected[::10], atol=1e-12)
    fine = predicted(f"{span} --interval 0.04")
    np.testing.assert_allclose(fine[::5], expected[::2], atol=1e-12)
    between = model.rollout(expected[1], [0.1, 0.12], table.inflow[1:2])[1]
    np.testing.assert_allclose(fine[3], between, atol=1e-12)


def test_a_later_start_keeps_the_hidden_states():
    model = stored("mlp_hidden", "position.csv")
    times = pd.read_csv("position.csv").t.to_numpy()
    whole = model.rollout(np.ones(1), times)
    pd.DataFrame({"t": times, model.layout.names[0]: whole[:, 0]}).to_csv("own.csv", index=False)
    later = predicted(f"--initial_state own.csv --start_time {times[12]}")
    np.testing.assert_allclose(later, whole[12:], atol=1e-9)
    assert np.abs(model.rollout(whole[12], times[12:]) - whole[12:]).max() > 1e-4


def test_a_missing_value_at_the_start_is_estimated_from_the_past():
    layout, times = Layout(Geometry.single_point(), ("a", "b")), np.arange(9) / 10
    model = model_of(lambda u: u.flip(-1) * torch.tensor([-1, 1]), layout, Solver("rk4", 0.01))
    states = np.c_[np.cos(times), np.sin(times)]
    states[5:, 0] = np.nan
    step = carried_through(model, Trajectory("circle", times, states, layout), None)
    np.testing.assert_allclose(step.states[0], [np.cos(0.8), np.sin(0.8)], atol=1e-8)


def test_predict_says_what_it_does_about_a_start_with_gaps(capsys):
    stored("mlp_inputs", "tank.csv")
    table = pd.read_csv("tank.csv")
    table.assign(level=table.level.mask(table.index.isin([0, 20]))).to_csv("gaps.csv", index=False)
    assert predicted("--initial_state gaps.csv")[0, 0] == pytest.approx(table.level[1])
    assert "It starts at t = 0.1 instead" in capsys.readouterr().out
    estimate = predicted("--initial_state gaps.csv --start_time 2")[0]
    assert "has estimated 1 missing value" in capsys.readouterr().out
    step = lit_node.load("run").rollout(table.level[19:20], table.t[19:21], table.inflow[19:20])
    np.testing.assert_allclose(estimate, step[1])


def test_a_reduced_model_takes_its_quick_path(monkeypatch):
    model, data = stored("pod", "grid.nc"), np.load(STORED / "pod" / "rollout.npz")
    start, times = torch.from_numpy(data["start"]), data["times"]
    slow = list(model.stream(start[None], torch.tensor(times)))
    monkeypatch.delattr(Model, "stream")
    for one, other in zip(free_steps(model, start, times, None, None), slow, strict=True):
        torch.testing.assert_close(one.states, other.states, atol=1e-4, rtol=0)
        torch.testing.assert_close(one.rates, other.rates, atol=1e-3, rtol=0, check_dtype=False)
    assert np.isfinite(predicted("")).all()


_CAPPED = """
import resource, sys
from lit_node import UserError, cli
resource.setrlimit(resource.RLIMIT_DATA, (3 * 2**30, 3 * 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
for line in sys.argv[1:]:
    try:
        cli.run(["predict", "--run_dir", "run", *line.split()])
    except UserError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")
def test_endless_work_is_refused_under_a_cap_on_memory_and_time():
    stored("mlp_inputs", "tank.csv")
    Path("gap.csv").write_text("t,level,inflow\n0,0,1\n1e12,1,1\n")
    lines = [
        "--horizon 1e9 --interval 1e9",
        "--interval 1e-12",
        "--horizon .inf",
        "--initial_state gap.csv",
        "--model.hidden_states 1000000000",
        "--model.substeps 1000000",
    ]
    printed = subprocess.check_output([sys.executable, "-c", _CAPPED, *lines], text=True)
    assert printed.count("the limit is") == len(lines)


def test_a_refused_allocation_is_explained():
    with pytest.raises(UserError, match="not enough memory"), out_of_memory_explained():
        torch.empty(2**55)


def test_a_fit_that_always_blows_up_says_so_first_and_fails(capsys, monkeypatch, tmp_path):
    Path("wild.py").write_text(
        "import torch\n"
        "class Wild(torch.nn.Linear):\n"
        "    def __init__(self): super().__init__(1, 1)\n"
        "    def forward(self, y): return 1e3 * y + super().forward(y)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    options = "--model.network wild.Wild --wandb.mode disabled --run_dir run"
    with pytest.raises(UserError, match="no epoch gave a finite validation rollout"):
        command(
            f"fit --data.path {STORED / 'position.csv'} {options} --model.substeps 1",
            "--trainer.max_epochs 1 --data.batches_per_epoch 1 --portraits.every_n_epochs 0",
        )
    printed, report = capsys.readouterr().out, Path("run/report.html").read_text()
    assert printed.index("This fit failed") < printed.index("Free rollout")
    assert report.index("This fit failed") < report.index("How accurate")
    command(f"explain {options}")
    assert capsys.readouterr().out.startswith("This fit failed")
    assert "--model.substeps" in Path("run/findings.txt").read_text().splitlines()[0]


@pytest.mark.parametrize(("early", "failed"), [(0.9, True), (0.01, False)])
def test_chaos_is_no_failure_but_a_model_without_skill_is(early, failed):
    result = {"split": "test", "blow_up_time": None, "mean_error": 1.3}
    result |= {"persistence/mean_error": 1.4, "early_error_over_persistence": early}
    found = failure({"test": {"case": result}, "error": "fluctuation", "is_table": True})
    assert ("--model.hidden_states" in (found or "")) == failed
