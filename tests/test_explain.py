import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import command, summary
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import solve_ivp

import lit_node
from lit_node.explain.constraints import linear_invariants, parse_sum, written
from lit_node.simulators import ChemicalReaction, LotkaVolterra, RcCircuit


def explain_truth(system, trajectories=None, **settings):
    def rhs(states):
        return system.rhs(torch.tensor(states), None, None).numpy()

    trajectories = trajectories or system.trajectories()[:1]
    return lit_node.explain_model(rhs, trajectories, batched=True, **settings)


def eigenvalues(equilibrium):
    return np.array(equilibrium.eigenvalues) @ [1, 1j]


def test_rc_circuit():
    findings = explain_truth(RcCircuit())
    (found,) = findings.equilibria
    assert (found.kind, found.shape, found.outside_data) == ("attractor", "node", False)
    np.testing.assert_allclose([found.state, eigenvalues(found)], [[1, 1], [-10, -2.5]], rtol=1e-6)
    assert findings.behaviour[0]["kind"] == "settles"
    assert findings.behaviour[0]["rate"] == pytest.approx(2.5, rel=0.02)
    assert findings.solvers["stiffness"] == pytest.approx(4)
    assert findings.solvers["lipschitz"] == pytest.approx(
        np.linalg.norm([[-10, 0], [2.5, -2.5]], 2)
    )


def test_lotka_volterra():
    centre, saddle = explain_truth(LotkaVolterra()).equilibria
    assert (centre.kind, saddle.kind, saddle.outside_data) == ("centre", "saddle", True)
    np.testing.assert_allclose([centre.state, saddle.state], [[30, 5], [0, 0]], atol=1e-6)
    np.testing.assert_allclose(eigenvalues(saddle), [-0.3, 0.1], atol=1e-6)
    np.testing.assert_allclose(
        sorted(eigenvalues(centre).imag), [-(0.03**0.5), 0.03**0.5], atol=1e-6
    )


def test_chemical_reaction():
    findings = explain_truth(ChemicalReaction(), positive=["A"], conserved=["A + B"])
    assert [each.kind for each in findings.equilibria] == ["non-isolated"]
    assert {each["constraint"]: each["broken"] for each in findings.constraints} == {
        "A + D is conserved": False,
        "B + C is conserved": False,
        "A + B is conserved": True,
        "A is not negative": False,
    }


def test_lorenz():
    def lorenz(t, u):
        x, y, z = u
        return np.array([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])

    findings = lit_node.explain_model(lorenz, np.ones(3), np.linspace(0, 20, 2001), spans=2)
    arm = 72**0.5
    left, origin, right = sorted(findings.equilibria, key=lambda each: each.state[0])
    expected = [[-arm, -arm, 27], [0, 0, 0], [arm, arm, 27]]
    np.testing.assert_allclose([left.state, origin.state, right.state], expected, atol=1e-6)
    kinds = [(each.kind, each.shape) for each in (left, origin, right)]
    assert kinds == [("saddle", "spiral"), ("saddle", "node"), ("saddle", "spiral")]
    assert findings.behaviour[0]["kind"] == "wanders"


def test_van_der_pol_under_inference_mode():
    def van_der_pol(u):
        return torch.stack([u[1], (1 - u[0] ** 2) * u[1] - u[0]])

    with torch.inference_mode():
        start = torch.tensor([0.5, 0], dtype=torch.float64)
        findings = lit_node.explain_model(van_der_pol, start, np.linspace(0, 15, 151), spans=5)
    assert [(each.kind, each.shape) for each in findings.equilibria] == [("repeller", "spiral")]
    (run,) = findings.behaviour
    assert run["period"] == pytest.approx(6.6633, rel=1e-4)
    assert run["amplitude"][0] == pytest.approx(2.0086, rel=1e-3)
    assert abs(run["drift_per_period"]) < 1e-4


def test_damping_is_reported_as_drift_and_growth_as_divergence():
    matrix = np.array([[-0.01, 1], [-1, -0.01]])
    (run,) = lit_node.explain_model(matrix.dot, np.ones(2), np.linspace(0, 10, 50)).behaviour
    assert run["drift_per_period"] == pytest.approx(np.expm1(-0.02 * np.pi), rel=0.01)
    (run,) = lit_node.explain_model(lambda u: u**2, np.ones(1), np.linspace(0, 0.5, 50)).behaviour
    assert (run["kind"], run["time"]) == ("diverges", pytest.approx(1, abs=0.02))


def test_equilibria_move_with_time_and_with_an_input():
    times = np.linspace(0, 4, 41)
    findings = lit_node.explain_model(
        lambda u, t, supply: 2 * supply + t - u,
        [np.zeros((41, 1)) + times[:, None]] * 2,
        times,
        inputs=[[1], [3]],
    )
    assert {level["parameter"] for level in findings.moving_equilibria} == {"time", "input0"}
    for level in findings.moving_equilibria:
        expected = 2 + level["value"] if level["parameter"] == "time" else 2 * level["value"]
        assert level["equilibria"][0].state == pytest.approx([expected])


def test_planted_outliers_are_the_top_anomalies():
    clean = LotkaVolterra().trajectories()[0]
    states, planted = clean.states.copy(), [0, 17, 40, 41, 88]
    states += np.random.default_rng(0).normal(0, 0.005, states.shape)
    states[planted] += [[2, 0], [0, 0.6], [-2, 0], [1, 1], [0, -0.5]]
    anomalies = explain_truth(LotkaVolterra(), [replace(clean, states=states)]).anomalies
    assert sorted(each["index"] for each in anomalies if each["flagged"]) == planted


@given(st.integers(0, 999))
def test_a_planted_invariant_is_recovered_and_reads_back(seed):
    generator = np.random.default_rng(seed)
    weights = np.r_[1, generator.integers(-3, 4, 3)]
    paths = generator.normal(size=(2, 30, 4))
    paths[..., 0] = generator.normal(size=(2, 1)) - paths[..., 1:] @ weights[1:]
    if weights[1:].any():
        (found,) = linear_invariants(list(paths))
        names = ["a", "a b", "c", "d"]
        np.testing.assert_allclose(parse_sum(written(found, names), names), weights)


@pytest.mark.parametrize("size", [1, 50])
def test_one_variable_or_fifty_gives_readable_output(size):
    rates, times = np.linspace(1, 3, size), np.linspace(0, 5, 60)
    findings = lit_node.explain_model(
        lambda u: rates * (1 - u), np.zeros(size), times, output="out", batched=True
    )
    np.testing.assert_allclose(findings.equilibria[0].state, 1)
    lines = Path("out/findings.txt").read_text().splitlines()
    assert len(lines) < 18
    assert max(map(len, lines)) < 250
    assert Path("out/vector_field.png").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"conserved": ["prey + wolves"]}, "Cannot read"),
        ({"positive": ["wolves"]}, "Choose from"),
        ({"hold": {"wolves": 1}}, "no variable"),
        ({"probes": [7]}, "must be distinct"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(lit_node.UserError, match=message):
        explain_truth(LotkaVolterra(), **settings)


FAST = "--wandb.mode disabled --trainer.max_epochs 4 --data.batches_per_epoch 300"


def test_a_learned_model_is_explained_alike_by_every_command():
    command(f"fit --config lotka_volterra.yaml --run_dir run {FAST}")
    assert summary("run")["test"]["train_0"]["mse"] < 54e-3
    assert list(Path("run/figures").glob("train_vector_field_epoch_*.png"))
    findings = Path("run/findings.json")
    first = json.loads(findings.read_text())
    assert first["equilibria"][0]["state"] == pytest.approx([30, 5], rel=0.05)
    system = LotkaVolterra()
    lap = solve_ivp(
        lambda t, u: system.rates(u, None),
        (0, 99),
        [40, 9],
        events=lambda t, u: u[0] - 30,
        rtol=1e-9,
    ).t_events[0]
    assert first["behaviour"][0]["period"] == pytest.approx(lap[2] - lap[0], rel=0.01)
    for name in ("test", "explain"):
        findings.unlink()
        command(f"{name} --run_dir run")
        assert json.loads(findings.read_text()) == first
    assert json.loads(Path("run/equilibria.json").read_text()) == first["equilibria"]


@pytest.mark.usefixtures("blank_figures")
def test_one_trajectory_is_doubted_and_many_are_not():
    doubts = []
    for starts in (0, 63):
        command(
            f"fit --config chemical.yaml --run_dir run{starts} {FAST} --portraits.every_n_epochs 0",
            f"--data.simulator.random_starts {starts}",
        )
        command(f"explain --run_dir run{starts} --explain.triples [[A,B,C]] --explain.starts 1")
        doubts.append(json.loads(Path(f"run{starts}/findings.json").read_text())["doubts"])
    assert summary("run0")["test"]["train_0"]["mse"] < 2.8e-5
    assert (
        summary("run0")["test"]["other_0"]["mse"] > 100 * summary("run63")["test"]["other_0"]["mse"]
    )
    assert summary("run0")["test"]["other_0"]["time_to_warning"] < 10
    assert doubts[0]
    assert not doubts[1]


@pytest.mark.usefixtures("blank_figures")
def test_a_model_that_has_learned_its_solvers_error_is_caught():
    command(
        f"fit --config lotka_volterra.yaml --run_dir run {FAST} --model.solver euler",
        "--model.substeps 1 --model.derivative_epochs 0 --trainer.max_epochs 2",
        "--portraits.every_n_epochs 9",
    )
    assert json.loads(Path("run/findings.json").read_text())["solvers"]["learned_solver_error"]


@pytest.mark.usefixtures("blank_figures")
def test_a_known_input_goes_through_files_training_and_prediction():
    command("simulate --config rc.yaml --data.simulator.input_voltages [0.5,2] --output rc.nc")
    assert lit_node.read("rc.nc")[1].inputs[0].tolist() == [2]
    command(
        f"fit --config rc.yaml --data.path rc.nc --run_dir run {FAST}",
        "--baselines.fallback false",
        "--portraits.every_n_epochs 0",
    )
    command("predict --run_dir run --state [0,0] --inputs [1.3] --horizon 8 --interval 4")
    np.testing.assert_allclose(lit_node.read("run/predictions.nc")[0].states[-1], 1.3, rtol=0.02)


@pytest.mark.parametrize("case", ["rc", "lotka_volterra", "chemical"])
@pytest.mark.usefixtures("blank_figures")
def test_paper_configs_train_on_the_whole_unscaled_trajectory(case):
    command(
        f"fit --config {case}_paper.yaml --run_dir run --wandb.mode disabled",
        "--trainer.max_epochs 1 --data.batches_per_epoch 1 --portraits.every_n_epochs 0",
    )
    loss = pd.read_csv("run/metrics.csv")["train/loss"][0]
    assert summary("run")["test"]["train_0"]["mse"] == pytest.approx(loss, rel=0.1)
