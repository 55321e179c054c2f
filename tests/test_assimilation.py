import numpy as np
import pytest
import torch
from helpers import case_of, grid_layout, model_of, moving_blob, transport
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import solve_ivp
from scipy.interpolate import RBFInterpolator
from sklearn.neighbors import KernelDensity

import lit_node
from lit_node.assimilation.corrector import Corrector
from lit_node.assimilation.method import FREE, POLICIES, SPREADINGS, Method
from lit_node.assimilation.nudging import SimulatedSensors
from lit_node.data.modes import PodModes
from lit_node.evaluation.evaluation import Evaluation
from lit_node.evaluation.sweep import expand
from lit_node.model.outside import wrap


def frames_of(model, case, method):
    frames = []
    evaluation = Evaluation(model, case, "relative_l2", {"it": method})
    evaluation.watchers.append(lambda index, truth, now: frames.append(now["it"]))
    evaluation.run()
    return frames


def test_nudging_converges_to_a_direct_integration_of_equation_21():
    layout, gamma = grid_layout(16), 4.0
    x, wrong = layout.geometry.points.numpy(), transport(0.5)

    def gap(steps):
        times = np.linspace(0, 1, steps + 1)
        case = case_of(np.sin(x - times[:, None, None]), times, layout)
        method = Method("uniform", "none", gain=gamma / steps, budget=4)
        last = frames_of(model_of(wrong, layout), case, method)[-1]
        observed = np.isin(np.arange(16), last.sensors)

        def equation_21(t, u):
            pull = gamma * observed * (np.sin(x[:, 0] - t) - u)
            return wrong(torch.tensor(u)[None])[0].numpy() + pull

        direct = solve_ivp(equation_21, (0, 1), np.sin(x[:, 0]), rtol=1e-10, atol=1e-10).y[:, -1]
        return np.abs(last.state[:, 0].numpy() - direct).max()

    assert gap(400) < 1e-3
    assert gap(200) / gap(400) == pytest.approx(2, rel=0.05)


def test_kde_ranks_points_as_scikit_learn_does():
    layout = grid_layout(20, 17, periodic=False)
    policy, plain = (
        Corrector(Method(name, budget=40, window=5, kde="ranked"), model_of(None, layout)).policy
        for name in ("deim_kde", "deim")
    )
    for rate in torch.randn(5, 340, generator=torch.Generator().manual_seed(0)):
        policy.add_rate(rate)
        plain.add_rate(rate)
    points, seeds = layout.geometry.points.numpy(), plain.select().numpy()
    kde = KernelDensity(bandwidth=Method.bandwidth * policy.space.spacing).fit(points[seeds])
    density, chosen = kde.score_samples(points), policy.select().numpy()
    assert set(seeds) < set(chosen)
    assert density[np.setdiff1d(chosen, seeds)].min() >= np.delete(density, chosen).max() - 1e-6


def test_rbf_is_scipys_smoothed_interpolant():
    layout = grid_layout(12, 9, periodic=False)
    corrector = Corrector(Method("random", "rbf", gain=50, budget=10), model_of(None, layout))
    spreading, sensors = corrector.spreading, corrector.policy.select()
    readings, points = torch.linspace(-1, 2, 10).double(), layout.geometry.points
    epsilon = 1 / (spreading.width * 2**0.5)
    expected = RBFInterpolator(
        points[sensors], readings, None, Method.ridge, "gaussian", epsilon, degree=-1
    )
    found = spreading.correct(torch.zeros(1, 108).double(), sensors, readings)
    np.testing.assert_allclose(found[0], expected(points), atol=1e-9)


def holed_layout():
    mask = np.ones((12, 10), bool)
    mask[3:6, 2:7] = False
    return grid_layout(12, 10, channels=2, mask=mask)


def walled(model):
    """Both channels are held along the first row, and one along the last."""
    model.statistics.evolving[0] = model.statistics.evolving[-1, :, 1] = False
    return model


@pytest.mark.parametrize("policy", POLICIES)
@given(
    budget=st.integers(1, 180), seed=st.integers(0, 99), kde=st.sampled_from(["ranked", "sampled"])
)
def test_exactly_the_budget_of_distinct_sensors_on_values_that_move(policy, budget, seed, kde):
    layout = holed_layout()
    method = Method(policy, budget=budget, window=4, seed=seed, kde=kde)
    corrector = Corrector(method, walled(model_of(None, layout)))
    for rate in corrector.space.normal(6, 240) ** 7:
        corrector.add_rate(rate)
    sensors = corrector.policy.select()
    assert len(sensors) == len(sensors.unique()) == (4 if policy == "deim" else budget)
    assert layout.geometry.mask[sensors // 2].all()
    assert corrector.space.statistics.evolving.flatten()[sensors].all()


@pytest.mark.parametrize("spreading", SPREADINGS)
def test_a_reading_on_a_wall_changes_nothing(spreading):
    def corrected(*sensors):
        method = Method("adaptive", spreading, budget=3, members=4)
        corrector = Corrector(method, walled(model_of(None, holed_layout())))
        corrector.add_rate(torch.ones(240))
        states = corrector.spreading.forecast(corrector.spreading.start(torch.zeros(240).double()))
        return corrector.correct(states, torch.tensor(sensors), torch.ones(len(sensors)).double())

    assert corrected(30, 45).mean(0)[30] > 0
    torch.testing.assert_close(corrected(4, 30, 45), corrected(30, 45))


def test_uniform_sensors_form_a_lattice():
    corrector = Corrector(Method("uniform", budget=16), model_of(None, grid_layout(16, 16)))
    rows, columns = np.divmod(corrector.policy.select().numpy(), 16)
    assert len(set(rows % 4)) == len(set(columns % 4)) == 1


@pytest.mark.parametrize("moving", [True, False])
@pytest.mark.parametrize("spreading", SPREADINGS)
@pytest.mark.parametrize("policy", POLICIES)
def test_the_truth_away_from_the_sensors_changes_nothing(policy, spreading, moving):
    layout = grid_layout(12, 10, channels=2)
    case, model = moving_blob(layout, snapshots=9), model_of(transport(0.5), layout)
    method = Method(policy, spreading, budget=9, window=3, interval=2, moving=moving, noise=0.01)
    before = frames_of(model, case, method)
    truth = case.trajectory.states
    altered = np.random.default_rng(0).normal(size=truth.shape)
    altered[0] = truth[0]
    for index, frame in enumerate(before):
        assert (frame.sensors is not None) == (index > 0 and index % 2 == 0)
        if frame.sensors is not None:
            altered[index].flat[frame.sensors] = truth[index].flat[frame.sensors]
    after = frames_of(model, case_of(altered, case.trajectory.times, layout), method)
    assert all(torch.equal(a.state, b.state) for a, b in zip(before, after, strict=True))
    assert not torch.allclose(before[-1].state, frames_of(model, case, FREE)[-1].state)
    if not moving:
        assert torch.equal(before[2].sensors, before[-1].sensors)


def mean_errors(methods, speed=0.5, case=None):
    layout = grid_layout(24, 24)
    case = case or moving_blob(layout, snapshots=60)
    evaluation = Evaluation(model_of(transport(speed), layout), case, "relative_l2", methods)
    return {name: curve.mean for name, curve in evaluation.run().curves.items()}


@pytest.mark.parametrize("gain", [0.1, 1, 1e6])
def test_no_gain_is_unstable_and_adaptive_wins(gain):
    errors = mean_errors({name: Method(name, gain=gain, budget=12) for name in ["none", *POLICIES]})
    assert max(errors[name] for name in POLICIES) < 1.05 * errors["none"]
    assert errors["adaptive"] < 0.6 * min(errors[name] for name in POLICIES if name != "adaptive")


def test_round_off_does_not_alter_the_adaptive_outcome():
    first, second = (mean_errors({"it": Method(budget=12)}, s)["it"] for s in (0.5, 0.5 + 1e-7))
    assert first == pytest.approx(second, rel=1e-3)


def test_noisy_readings_do_not_spoil_a_good_model():
    errors = mean_errors({"free": FREE, "it": Method(budget=12, noise=0.02)}, speed=0.95)
    assert errors["it"] < errors["free"]


def test_training_modes_help_a_familiar_flow_and_leave_a_new_one_be():
    layout = grid_layout(24, 24)
    case, model = moving_blob(layout, snapshots=120), model_of(transport(0.5), layout)
    states = case.trajectory.states
    new = case_of(np.roll(states, 12, 2), case.trajectory.times, layout)

    def errors():
        runs = [Evaluation(model, c, "relative_l2", {"it": Method(budget=16)}) for c in (case, new)]
        return np.array([each.run().curves["it"].mean for each in runs])

    without = errors()
    model.modes = PodModes.of([case.trajectory], model.statistics)
    familiar, unfamiliar = errors() / without
    assert familiar < 0.3
    assert unfamiliar == pytest.approx(1, abs=0.05)


def test_a_rollout_does_not_depend_on_its_batch():
    methods = {"a": Method("random", noise=0.1), "b": Method("uniform", "enkf", members=4)}
    together = mean_errors(methods)
    for name, method in methods.items():
        assert mean_errors({name: method})[name] == pytest.approx(together[name], rel=1e-9)


def test_readings_have_the_stated_noise_and_losses():
    method = Method("uniform", gain=50, budget=2000, noise=0.3, missing=0.25)
    corrector = Corrector(method, model_of(None, grid_layout(2000)))
    nudging = SimulatedSensors(corrector, lambda sensors: torch.full(sensors.shape, 5.0))
    states = nudging(1, torch.zeros(1, 2000).double())
    heard = states[states != 0]
    assert len(heard) / 2000 == pytest.approx(0.75, abs=0.03)
    assert float(heard.std()) == pytest.approx(0.3, rel=0.05)


def lorenz_63(u):
    x, y, z = u.T
    return np.stack([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z], -1)


def lorenz_96(u):
    return (np.roll(u, -1, -1) - np.roll(u, 2, -1)) * np.roll(u, 1, -1) - u + 8


@pytest.mark.parametrize(
    ("rhs", "size", "interval", "substeps", "variance", "members", "inflation", "score"),
    [(lorenz_63, 3, 0.25, 25, 2, 100, 1.01, 0.56), (lorenz_96, 40, 0.05, 1, 1, 40, 1.06, 0.22)],
)
def test_enkf_matches_dapper(rhs, size, interval, substeps, variance, members, inflation, score):
    times, start = np.arange(1100) * interval, 1 + np.eye(size)[0]
    truth = wrap(rhs, start, times, substeps=substeps, batched=True).rollout(start, times)[100:]
    result = lit_node.assimilate(
        rhs,
        truth,
        times[100:],
        substeps=substeps,
        batched=True,
        policy="uniform",
        spreading="enkf",
        budget=size,
        noise=variance**0.5,
        members=members,
        inflation=inflation,
        model_noise=0,
        initial_spread=0.5,
    )
    error = np.sqrt(np.square(result.states - truth).mean(1))[80:].mean()
    assert error == pytest.approx(score, rel=0.1)
    assert result.spread[80:].mean() == pytest.approx(error, rel=0.3)


@pytest.mark.parametrize(
    ("rhs", "kind"),
    [
        (lambda u: -u, np.asarray),
        (lambda u, t: -u + 0 * t, np.asarray),
        (lambda t, y: torch.neg(y), torch.tensor),
    ],
)
def test_any_function_can_be_nudged(rhs, kind):
    truth = kind(np.ones((3, 5, 1)))
    result = lit_node.assimilate(rhs, truth, [0, 0.1, 0.2], policy="uniform", budget=5, gain=1)
    assert type(result.states) is type(truth)
    np.testing.assert_allclose(result.states[1], 1 - (1 - np.exp(-0.1)) / np.e, rtol=1e-6)


def test_settings_without_effect_run_once():
    axes = {"policy": ["top_rhs", "random"], "seed": [0, 1], "bandwidth": [0.3, 0.6]}
    assert [(each.policy, each.seed) for each in expand(axes)] == [
        ("none", 0),
        ("top_rhs", 0),
        ("random", 0),
        ("random", 1),
    ]
