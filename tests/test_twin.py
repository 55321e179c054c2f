"""The twin and its estimator, against answers that are known in closed form."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import case_of, grid_layout, model_of, transport

import lit_node
from lit_node.assimilation.placement import NOISE, _least_variance
from lit_node.data.geometry import Geometry
from lit_node.data.layout import Layout
from lit_node.data.modes import PodModes
from lit_node.data.statistics import Statistics
from lit_node.model.dynamics import Dynamics
from lit_node.model.estimation.readings import stencils
from lit_node.model.estimation.repair import most_evident
from lit_node.model.estimation.system import ErrorModel
from lit_node.model.model import Model
from lit_node.numerics.integrate import Solver
from lit_node.numerics.lbfgs import minimise

TIMES = np.arange(60) * 0.2


class Oscillator(Dynamics):
    """dx/dt = A x, and a known input multiplies the rate."""

    def __init__(self, damping=0.0):
        super().__init__()
        self.matrix = torch.nn.Parameter(torch.tensor([[0, 1], [-1, -damping]]).double(), False)

    def rhs(self, latent, time, inputs):
        return latent @ self.matrix.T * (1 if inputs is None else inputs)


def oscillator(damping=0.0, inputs=()):
    layout = Layout(Geometry.single_point(), ("x", "v"), inputs)
    model = Model(Oscillator(damping), layout, Solver("rk4", 0.2), Statistics(layout))
    model.statistics.interval.fill_(0.2)
    model.error_model = ErrorModel(0.0, input_range=[[0.8, 1.6]] * len(inputs))
    return model


def positions(truth, noise=0.05, times=TIMES):
    values = truth[: len(times), 0] + noise * np.random.default_rng(0).normal(size=len(times))
    return pd.DataFrame({"time": times, "variable": "x", "value": values})


def test_a_linear_model_gives_the_kalman_smoothers_mean_and_band():
    model, times = oscillator(0.1), TIMES[:30]
    readings = positions(model.rollout(np.array([1.0, -0.5]), TIMES), times=times)
    ahead = lit_node.Twin(model, noise=0.05).observe(readings).forecast(TIMES)
    propagators = np.stack([model.rollout(column, TIMES) for column in np.eye(2)], -1)
    seen = propagators[:30, 0] / 0.05
    covariance = np.linalg.inv(np.eye(2) + seen.T @ seen)
    mean = propagators @ covariance @ seen.T @ readings.value.to_numpy() / 0.05
    deviation = np.sqrt(np.einsum("tij,jk,tik->ti", propagators, covariance, propagators))
    np.testing.assert_allclose(ahead.mean, mean, atol=1e-4)
    np.testing.assert_allclose(ahead.high - ahead.low, 2 * 1.645 * deviation, rtol=0.01)


def test_readings_may_arrive_in_pieces_and_old_ones_are_let_go():
    model, times = oscillator(), np.arange(130) * 0.2
    truth = model.rollout(np.array([1.0, 0]), times)
    twin, readings = lit_node.Twin(model), positions(truth, times=times)
    for first in range(0, 130, 26):
        twin.observe(readings[first : first + 26])
        assert len(twin.estimator.readings) <= 40
    whole = lit_node.Twin(model).observe(readings)
    np.testing.assert_allclose(twin.forecast(times).mean, whole.forecast(times).mean, atol=0.01)
    assert np.abs(twin.forecast(times).mean - truth)[60:].max() < 0.03
    assert twin.noise["x"] == pytest.approx(0.05, rel=0.2)
    assert twin.alarm is None
    with pytest.warns(UserWarning, match="from before that"):
        twin.observe(readings[:3])


def test_an_unknown_input_lies_inside_its_interval_despite_a_wild_reading():
    model = oscillator(inputs=("pace",))
    readings = positions(model.rollout(np.array([1.0, 0]), TIMES, [1.3]), times=TIMES[:40])
    readings.loc[17, "value"] = -999
    with pytest.warns(UserWarning, match="-999 on line 17"):
        twin = lit_node.Twin(model, 0.05, estimate=["pace"]).observe(readings)
    pace, deviation = twin.parameters["pace"]
    assert abs(pace - 1.3) < 2 * deviation < 0.02


def test_a_change_of_physics_raises_the_alarm_and_repairs_one_weight():
    model, truth = oscillator(), oscillator(0.3).rollout(np.array([2.0, 0]), TIMES)
    twin = lit_node.Twin(model, 0.02).observe(positions(truth, 0.02, TIMES[:40]))
    assert 0 < twin.alarm < 5
    eigenvalues = np.linalg.eigvals(twin.model.dynamics.matrix.numpy())
    assert eigenvalues.real == pytest.approx(-0.15, abs=0.01)
    assert np.abs(twin.forecast(TIMES).mean - truth)[40:, 0].max() < 0.03
    assert model.dynamics.matrix[1, 1] == 0


def test_an_understated_noise_level_is_not_repaired_away():
    model = oscillator()
    readings = positions(model.rollout(np.array([1.0, 0]), TIMES), 0.1, TIMES[:40])
    twin = lit_node.Twin(model, 0.02).observe(readings)
    assert twin.alarm is not None
    assert not twin.repaired


def test_a_function_can_be_the_model():
    truth = np.c_[np.cos(TIMES), -np.sin(TIMES)]
    twin = lit_node.Twin(lambda u: np.array([u[1], -u[0]]), 0.05, start=np.array([0.3, 0.6]))
    readings = positions(truth).assign(variable="x0")
    assert twin.observe(readings[:1]).forecast([0]).mean[0, 0] == pytest.approx(1, abs=0.1)
    twin.observe(readings[1:30])
    assert np.abs(twin.forecast(TIMES).mean - truth).max() < 0.05


@pytest.fixture(scope="module")
def carried():
    """A pulse on a ring that is too large for a prior of full rank, and a model that knows it."""
    layout, times = grid_layout(192), np.arange(31) * 0.1
    x, model = layout.geometry.points.numpy(), model_of(transport(1), layout, Solver("rk4", 0.05))
    train = [
        case_of(np.exp(3 * np.cos(x - shift - times[:, None, None]) - 3), times, layout).trajectory
        for shift in (0, 3)
    ]
    model.statistics = Statistics.of(train)
    model.modes = PodModes.of(train, model.statistics)
    return model, times, lambda t, x: 0.8 * np.exp(4 * np.cos(x - 1 - t) - 4)


def test_a_field_is_found_from_three_sensors_between_the_points(carried):
    model, times, field = carried
    t, x = (each.ravel() for each in np.meshgrid(times[:21], [0.51, 2.6, 4.77]))
    values = field(t, x) + 0.005 * np.random.default_rng(0).normal(size=len(t))
    twin = lit_node.Twin(model, 0.005).observe(pd.DataFrame({"t": t, "x": x, "value": values}))
    ahead = twin.forecast(times)
    truth = field(times[:, None, None], model.layout.geometry.points.numpy())
    assert np.linalg.norm(ahead.mean - truth) < 0.02 * np.linalg.norm(truth)
    assert ((ahead.low < truth) & (truth < ahead.high)).mean() > 0.8
    assert twin.alarm is None


def test_a_noisy_history_with_gaps_is_smoothed_and_a_clean_one_is_kept(carried):
    model, times, field = carried
    truth = model.rollout(field(0, model.layout.geometry.points.numpy()), times)
    np.testing.assert_allclose(model.forecast(truth[:3], times).mean, truth, atol=1e-12)
    generator = np.random.default_rng(0)
    past = truth[:6] + 0.05 * generator.normal(size=truth[:6].shape)
    past[generator.random(past.shape) < 0.3] = np.nan
    ahead = model.forecast(past, times)
    assert np.sqrt(np.square(ahead.mean - truth)[5:].mean()) < 0.015
    assert ((ahead.low < truth) & (truth < ahead.high))[5:].mean() > 0.75


@pytest.mark.parametrize("method", ["variance", "deim", "deim_kde", "qdeim", "random"])
def test_sensors_keep_to_their_region(carried, method):
    found = lit_node.place_sensors(carried[0], 9, {"x": [1, 3]}, method)
    assert found.x.nunique() == 9
    assert found.x.between(1, 3).all()


def test_each_placed_sensor_lowers_the_variance_most():
    factor = torch.randn(30, 8, generator=torch.Generator().manual_seed(0)).double()

    def trace(rows):
        seen = factor[rows] / NOISE
        return (factor @ torch.linalg.inv(torch.eye(8) + seen.T @ seen) @ factor.T).trace()

    chosen = _least_variance(factor, torch.arange(20), 6).tolist()
    for count in range(6):
        others = set(range(20)) - set(chosen[:count])
        assert chosen[count] == min(others, key=lambda row: trace([*chosen[:count], row]))


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_a_reading_between_scattered_points_is_exact_for_a_quadratic(axes):
    generator = np.random.default_rng(axes)
    points, places = generator.random((200, axes)), generator.uniform(0.2, 0.8, (9, axes))
    found, weights = stencils(Geometry(points), np.r_[places, points[:1]])
    values = (weights * (points.sum(1) ** 2)[found]).sum(1)
    np.testing.assert_allclose(values, np.r_[places, points[:1]].sum(1) ** 2, atol=1e-6)


def test_the_few_columns_that_matter_are_chosen():
    generator = torch.Generator().manual_seed(0)
    certain, optional, noise = (
        5 * torch.randn(80, n, generator=generator).double() for n in (6, 40, 1)
    )
    misses = noise / 5 - certain.sum(1, True) - optional[:, [7]] + 2 * optional[:, [30]]
    chosen, estimate = most_evident(misses, certain, optional)
    assert chosen == [30, 7]
    np.testing.assert_allclose(estimate, [1] * 6 + [-2, 1], atol=0.1)


def test_the_descent_steps_back_from_a_blow_up():
    def rosenbrock(point):
        point = point.clone().requires_grad_()
        value = (1 - point[0]) ** 2 + 100 * (point[1] - point[0] ** 2) ** 2
        cost = float(value.detach()) if point.abs().max() < 1.3 else np.inf
        return cost, torch.autograd.grad(value, point)[0]

    found, _ = minimise(rosenbrock, torch.tensor([-1.2, 1.0]).double(), 200, lambda value: 1e-14)
    np.testing.assert_allclose(found, [1, 1], atol=1e-5)
