"""Tables as they are measured: noise, outliers, gaps, hidden states, stiffness and inputs."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import QUIET, command, last_weights, summary
from scipy.integrate import solve_ivp
from scipy.linalg import expm
from scipy.stats import multivariate_normal

import lit_node
from lit_node.data.gaps import within_gaps, without_gaps
from lit_node.data.geometry import Geometry
from lit_node.data.layout import Layout
from lit_node.data.trajectory import Case, Trajectory
from lit_node.data.variables import Kinds
from lit_node.networks import MlpNetwork, TableNetwork
from lit_node.numerics.collocation import START_SPREAD, Smoother
from lit_node.numerics.nodes import Nodes, Series
from lit_node.numerics.subsets import best_subset
from lit_node.support.errors import UserError
from lit_node.training.building import new_model, training_for
from lit_node.training.method import Position, Task
from lit_node.training.module import NeuralODE
from lit_node.training.segments import Segments


def table(times, states, inputs=None):
    names = tuple("abc"[: states.shape[1]]), () if inputs is None else ("u",)
    return Trajectory("table", times, states, Layout(Geometry.single_point(), *names), inputs)


def solved(rate, start, times):
    span = times[0], times[-1]
    return solve_ivp(rate, span, start, "LSODA", times, rtol=1e-9, atol=1e-13).y.T


def method_for(train, network=None):
    """With the last trajectory for validation too."""
    network, segments = network or TableNetwork(), Segments(without_gaps(train))
    model, profile = new_model(network, segments, 0, True)
    task = Task(model.dynamics, profile, segments, [within_gaps(Case(train[-1], "train"))], 1, 0)
    return model, training_for(network, None)(task, NeuralODE(solver="auto").settings, model.solver)


def fitted(train):
    model, method = method_for(train)
    while not method.finished:
        method.step(None, Position(0, 0, 0, 1, 0, 0, 1))
    return replace(model, solver=method.solver)


def test_the_smoother_is_exact_for_a_linear_system():
    """Its path and evidence are those of the Gaussian model that has no drift."""
    matrix, times = np.array([[-0.1, 1], [-1, -0.2]]), np.arange(30) / 5
    flows = np.array([expm(matrix * time) for time in times])
    readings = flows[:, 0] @ [1, 0.5] + 0.1 * np.random.default_rng(0).normal(size=30)
    covariance = START_SPREAD**2 * flows[:, 0] @ flows[:, 0].T + 0.01 * np.eye(30)
    start = START_SPREAD**2 * flows[:, 0].T @ np.linalg.solve(covariance, readings)

    def field(states, inputs):
        return states @ matrix.T, np.tile(matrix, (len(states), 1, 1))

    nodes, guess = Nodes.of(
        [Series(times, readings[:, None], np.zeros((30, 0)), np.zeros((30, 1)))], ()
    )
    smoother = Smoother(nodes, np.full((30, 1), 0.1), np.full(2, 1e-5))
    point = smoother.solve(field, np.c_[guess, 0 * guess], 20, 1e-9)
    np.testing.assert_allclose(point.path[nodes.rows], flows @ start, atol=1e-4)
    exact = multivariate_normal(cov=covariance).logpdf(readings) + 15 * np.log(2 * np.pi)
    assert point.evidence() == pytest.approx(exact, abs=0.01)


def test_the_terms_derivatives_are_autograds():
    random, times = np.random.default_rng(0), np.arange(40.0)
    states = np.c_[np.exp(times / 4), (times / 2) % (2 * np.pi), np.sin(times)]
    network = method_for([table(times, states, np.cos(times)[:, None])])[1].network
    assert (network.kinds.positive, list(network.kinds.angles)) == (["a"], ["b"])
    terms = network.terms.resized(3, 2, speed=0.5)
    network.hold(terms := terms.moved(random.normal(size=len(terms.weights))))
    latent, inputs = torch.tensor(random.normal(size=(1, 4)) / 3), torch.ones(1, 1).double()
    scaled = ((inputs - network.input_mean) / network.input_scale).numpy()

    def rate(latent, weights):
        return torch.func.functional_call(network, {"weights": weights}, (latent, None, inputs))[0]

    by_state, by_weights = torch.autograd.functional.jacobian(rate, (latent, network.weights))
    rates, jacobians = terms(latent.numpy(), scaled)
    free = np.ones(len(terms.weights), bool)
    np.testing.assert_allclose(rates[0], rate(latent, network.weights).detach())
    np.testing.assert_allclose(rates, terms.rate(latent.numpy(), scaled))
    np.testing.assert_allclose(jacobians[0], by_state[:, 0])
    slopes = terms.sensitivities(latent.numpy(), scaled, free, np.ones((1, 4)))
    np.testing.assert_allclose(slopes[0], by_weights, atol=1e-12)


def test_the_best_subset_is_found_among_alike_columns():
    random = np.random.default_rng(0)
    columns = random.normal(size=(200, 1)) + 0.2 * random.normal(size=(200, 12))
    readings = columns[:, [2, 7]] @ [3, -2] + 0.1 * random.normal(size=200)
    problem = columns.T @ columns / 0.01, columns.T @ readings / 0.01
    chosen, weights = best_subset(*problem, np.full(12, 0.1), np.ones(12), np.zeros(12, bool))
    assert np.flatnonzero(chosen).tolist() == [2, 7]
    np.testing.assert_allclose(weights[chosen], [3, -2], atol=0.1)


def test_noise_is_found_despite_outliers_gaps_and_no_complete_snapshot():
    def rate(t, y):
        return [y[0] * (1 - y[1]), y[1] * (y[0] - 1)]

    random, times = np.random.default_rng(0), np.arange(300) / 10
    states = solved(rate, [2, 1], times) + [0.02, 0.08] * random.normal(size=(300, 2))
    states[::2, 0] = states[1::2, 1] = np.nan
    states[51, 0], states[100, 1], states[171, 0] = -999, 3, 2.5
    model = fitted([table(times + 1e6 * (times > 20), states)])
    np.testing.assert_allclose(model.noise, [0.02, 0.08], rtol=0.2)
    assert model.dynamics.hidden == 0
    unseen = solved(rate, [0.7, 1], times[:100])
    np.testing.assert_allclose(model.rollout(unseen[0], times[:100]), unseen, atol=0.03)


def test_stiff_chemistry_is_learned_from_times_over_ten_decades():
    def rate(t, y):
        made, lost = 0.04 * y[0] - 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
        return [-made, made - lost, lost]

    times = np.r_[0, np.logspace(-5, 5, 50)]
    *train, unseen = (table(times, solved(rate, [a, 0, 1 - a], times)) for a in (0.8, 0.97, 0.9))
    model = fitted(train)
    assert model.solver.method == "rosenbrock"
    path = model.rollout(unseen.states[0], times[::10])
    np.testing.assert_allclose(path, unseen.states[::10], rtol=0.01, atol=1e-9)
    np.testing.assert_allclose(path.sum(1), 1, rtol=1e-12)
    with pytest.raises(UserError, match="longest interval"):
        method_for(train, MlpNetwork())


def test_a_saturated_reading_is_only_a_bound():
    random, times = np.random.default_rng(0), np.arange(200) / 10
    states = np.c_[np.sin(times), np.cos(times)] + 0.01 * random.normal(size=(200, 2))
    assert not Kinds.of([table(times, (3 + np.sin(times / 2)).round(1)[:, None])]).limits
    model = fitted([table(times, states.clip(max=[0.6, 9]))])
    exact = np.c_[np.sin(times).clip(max=0.6), np.cos(times)]
    np.testing.assert_allclose(model.rollout(exact[0], times), exact, atol=0.01)
    np.testing.assert_allclose(model.noise, 0.01, rtol=0.2)


def test_kinds_of_variable_need_evidence_and_can_be_given():
    random, times = np.random.default_rng(0), np.arange(200) / 10
    heading, wave = (40 * times) % 360, np.sin(times)
    plain = table(times, np.c_[3.1 * wave, 2 + np.cos(times), times + 1])
    assert Kinds.of([plain]) == Kinds([], {}, [])
    assert Kinds.of([table(times, np.c_[heading, np.exp(-times)])]) == Kinds(["b"], {"a": 360}, [])
    shares = np.c_[2 + wave, 2 + np.cos(times), 5 - wave - np.cos(times)]
    noisy = table(times, shares + 0.03 * random.normal(size=shares.shape))
    assert Kinds.of([noisy]).totals == [{"a": 1, "b": 1, "c": 1}]
    assert Kinds.of([table(times, shares * [1, 0.5, 1])]).totals == [{"a": 1, "b": 2, "c": 1}]
    assert Kinds.of([noisy], ["a"], totals=[]) == Kinds(["a"], {}, [])
    with pytest.raises(UserError, match="not positive"):
        Kinds.of([plain], positive=["a"])


def test_a_hidden_state_is_found_resumed_and_started_from_a_history(capsys):
    def force(t):
        return np.sin(0.7 * t) + np.cos(1.9 * t)

    times = np.arange(140) / 5
    x = solved(lambda t, y: [y[1], force(t) - 2 * y[0] - 0.4 * y[1]], [1, 0], times)[:, 0]
    data = pd.DataFrame({"t": times, "x": x, "force": force(times)})
    data[:100].to_csv("spring.csv", index=False)
    data[95:][["t", "force"]].to_csv("future.csv", index=False)
    fit = f"fit --data.path spring.csv --data.inputs force {QUIET} --data.batches_per_epoch 2"
    fit += " --portraits.every_n_epochs 0"
    command(fit, "--run_dir whole")
    assert "1 hidden state" in capsys.readouterr().out
    assert summary("whole")["noise"]["x"] < 1e-3

    command("predict --run_dir whole --start_time 19.8 --inputs future.csv --interval 0.1",
            "--output ahead.csv")  # fmt: skip
    np.testing.assert_allclose(pd.read_csv("ahead.csv")["x"][::2], x[99:], atol=2e-3)
    model = lit_node.load("whole")
    past = np.where(np.arange(30) % 3, x[:30], np.nan)[:, None]
    row, latent = model.start_from(past, times, data[["force"]].to_numpy())
    assert float(model.dynamics.decode(latent)) == pytest.approx(x[row], abs=1e-3)

    spring = lit_node.read("spring.csv", inputs=["force"])[0].between(0, 70)
    (_, first), (_, second) = method_for([spring]), method_for([spring])
    first.step(None, start := Position(0, 0, 0, 1, 0, 0, 1))
    torch.save([first.state_dict(), first.dynamics.state_dict()], "stopped.pt")
    state, weights = torch.load("stopped.pt", weights_only=True)
    second.load_state_dict(state)
    second.dynamics.load_state_dict(weights)
    for method in first, second:
        method.step(None, start._replace(epoch=1))
    assert first.dynamics.hidden == 1
    assert torch.equal(first.network.weights, second.network.weights)
    assert last_weights("whole")["dynamics.network.needs_history"]
