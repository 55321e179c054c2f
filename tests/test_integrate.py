import numpy as np
import pytest
import torch
from helpers import grid_layout, model_of
from scipy.integrate import solve_ivp

from lit_node.numerics.integrate import Solver, choose_substeps
from lit_node.support.errors import UserError
from lit_node.training.losses import central_rate

START = torch.tensor([[1.0, 0.3]], dtype=torch.float64)


def forced_pendulum(state, time, inputs=None):
    return torch.stack([state[:, 1], torch.cos(2 * time) - torch.sin(state[:, 0])], 1)


def exact(start, end):
    def rhs(t, y):
        return [y[1], np.cos(2 * t) - np.sin(y[0])]

    return solve_ivp(rhs, (start, end), START[0], "DOP853", rtol=1e-13, atol=1e-13).y[:, -1]


def final(solver, times, field=forced_pendulum, **options):
    times = torch.tensor(times, dtype=torch.float64)
    return list(solver.segment(field, START.expand(len(times), 2), times, **options))[-1]


@pytest.mark.parametrize(
    ("method", "order"),
    [("euler", 1), ("ssprk3", 3), ("rk4", 4), ("torchdiffeq.midpoint", 2), ("torchdiffeq.rk4", 4)],
)
def test_order(method, order):
    errors = [
        np.linalg.norm(final(Solver(method, step), [[0, 1]])[0].numpy() - exact(0, 1))
        for step in (1 / 20, 1 / 40)
    ]
    assert np.log2(errors[0] / errors[1]) == pytest.approx(order, abs=0.15)


def test_ssprk3_is_shu_and_oshers():
    def euler(u):
        return u + 0.3 * torch.sin(u)

    expected = START / 3 + 2 / 3 * euler(3 / 4 * START + euler(euler(START)) / 4)
    found = final(Solver("ssprk3"), [[0, 0.3]], lambda u, t, i: torch.sin(u))
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("solver", [Solver("rk4", 0.02), Solver("dopri5", rtol=1e-9, atol=1e-9)])
def test_each_sample_has_its_own_uneven_times(solver):
    found = final(solver, [[0, 0.1, 1], [2, 2.7, 2.8]])
    np.testing.assert_allclose(found, [exact(0, 1), exact(2, 2.8)], atol=1e-6)


def test_small_steps_at_a_late_time():
    model = model_of(torch.ones_like, grid_layout(4))
    states = model.rollout(np.zeros((4, 1), "f4"), 1000 + 1e-4 * np.arange(11))
    np.testing.assert_allclose(states[-1], 1e-3, rtol=1e-5)


@pytest.mark.parametrize("way", ["adjoint", "recompute"])
def test_gradient_matches_the_closed_form(way):
    rate = torch.tensor(-0.7, dtype=torch.float64, requires_grad=True)
    options = {"adjoint_parameters": (rate,)} if way == "adjoint" else {"recompute": True}
    solver = Solver("dopri5", rtol=1e-9, atol=1e-9) if way == "adjoint" else Solver("rk4", 0.02)
    final(solver, [[0, 1, 2]], lambda u, t, i: rate * u, **options)[0, 0].backward()
    assert float(rate.grad) == pytest.approx(2 * np.exp(-1.4), rel=1e-6)


def test_a_stiff_problem_names_a_remedy():
    with pytest.raises(UserError, match="fixed-step"):
        final(Solver("dopri5", max_adaptive_steps=20), [[0, 1]], lambda u, t, i: -1e6 * u)


def test_substeps_cover_a_stiff_mode_that_the_state_lacks():
    rates, state = torch.tensor([-1e-3, -30.0]), torch.tensor([[1.0, 0.0]])
    count = choose_substeps("rk4", lambda u, t, i: rates * u, state, torch.zeros(1).double(), 1.0)
    assert 30 / 2.78 < count < 30


@pytest.mark.parametrize("method", ["rk4", "dopri5"])
def test_blow_up_is_reported_with_its_time(method):
    model = model_of(torch.square, grid_layout(4), Solver(method, 0.01))
    with pytest.warns(UserWarning, match=r"blew up at t = 1\.2"):
        states = model.rollout(np.ones((4, 1)), [0, 0.4, 0.8, 1.2, 1.6])
    np.testing.assert_allclose(states[:, 0, 0], [1, 1 / 0.6, 5, np.nan, np.nan], rtol=1e-3)


def test_central_rate_is_exact_for_a_quartic_at_uneven_times():
    times = torch.tensor([[1000, 1000.1, 1000.4, 1000.5, 1001.2]], dtype=torch.float64)
    rate = central_rate(((times - 1000) ** 4)[..., None], times)
    assert float(rate) == pytest.approx(4 * 0.4**3)


def test_the_rates_of_many_states_are_found_a_few_at_a_time():
    sizes = []

    def squared(u):
        sizes.append(len(u))
        return u**2

    states = np.random.default_rng(0).random((70, 100, 100, 1))
    np.testing.assert_allclose(model_of(squared, grid_layout(100, 100)).rhs(states), states**2)
    assert sizes == [26, 26, 18]
