"""The stiff solver, smooth inputs, and the bound on a solver's work."""

import numpy as np
import pytest
import torch
from scipy.integrate import solve_ivp

from lit_node.numerics import rosenbrock
from lit_node.numerics.inputs import find_smooth, resample
from lit_node.numerics.integrate import Solver, SolverError
from lit_node.support.errors import UserError


def test_a_rosenbrock_step_is_of_order_four():
    def error(length):
        start = torch.zeros(1, dtype=torch.float64)
        end, _ = rosenbrock.step(
            lambda t, x: x**2 * t[:, None].cos(), start, start[None] + 0.5, start + length
        )
        return abs(float(end) - 1 / (2 - np.sin(length)))

    assert np.log2(error(0.04) / error(0.02)) > 4.7


def test_rosenbrock_crosses_ten_decades_of_robertsons_chemistry():
    def rate(a, b, c):
        return [1e4 * b * c - 0.04 * a, 0.04 * a - 1e4 * b * c - 3e7 * b**2, 3e7 * b**2]

    scale, times = torch.tensor([1, 1e-5, 1], dtype=torch.float64), np.r_[0, np.logspace(-4, 5, 10)]
    start = torch.tensor([[1, 0, 0], [0.8, 0, 0.2]], dtype=torch.float64)
    steps = Solver("rosenbrock").segment(
        lambda x, t, u: torch.stack(rate(*(x * scale).T), 1) / scale,
        start,
        torch.tensor(times).expand(2, -1),
    )
    exact = solve_ivp(
        lambda t, y: rate(*y), (0, 1e5), start[1], "LSODA", times[1:], rtol=1e-9, atol=1e-13
    )
    np.testing.assert_allclose(torch.stack(list(steps))[:, 1] * scale, exact.y.T, rtol=1e-3)


def test_no_interval_takes_unbounded_work():
    with pytest.raises(UserError, match="limit"):
        Solver("rk4", 0.1).substeps(1e9)
    one = torch.ones(1, dtype=torch.float64)
    with pytest.raises(SolverError, match="diverges"):
        Solver("rosenbrock", rtol=0.1).advance(lambda x, t, u: x.exp(), one[None], one, one, 1)


@pytest.mark.parametrize("method", ["rk4", "dopri5", "rosenbrock"])
def test_smooth_inputs_are_interpolated_and_others_held(method):
    times = torch.linspace(0, 3, 16, dtype=torch.float64)
    inputs = torch.stack([times.cos(), (times > 0.99).double()], 1)
    solver = Solver(method, 0.1, smooth_inputs=(True, False))
    *_, end = solver.segment(lambda x, t, u: u, 0 * inputs[:1], times[None], inputs[None])
    np.testing.assert_allclose(end[0], [np.sin(3), 2], atol=1e-4)


def test_the_data_tells_smooth_inputs_from_switched_ones():
    random, times = np.random.default_rng(0), np.arange(400.0)
    steps = np.repeat(random.uniform(0, 1, 20), 20)
    columns = [np.sin(times / 3), steps, steps + 1e-3 * random.normal(size=400)]
    inputs = np.stack([*columns, random.normal(size=400), 0 * times], 1)
    smooth = find_smooth([inputs])
    assert smooth == (True, False, False, False, False)
    found = resample(times, inputs, smooth, np.array([19.5, 500]))
    np.testing.assert_allclose(found[0, :2], [np.sin(6.5), steps[0]], atol=1e-4)
    np.testing.assert_array_equal(found[1], inputs[-1])
