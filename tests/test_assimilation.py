import numpy as np
import pytest
import torch
from helpers import case_of, grid_layout, model_of, transport
from scipy.integrate import solve_ivp
from sklearn.neighbors import KernelDensity

from lit_node.assimilation.corrector import POLICIES
from lit_node.assimilation.method import Method, Setting
from lit_node.evaluation import Evaluation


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
    setting = Setting(Method("deim_kde", budget=40, window=5), model_of(None, layout))
    policy, plain = POLICIES["deim_kde"](setting), POLICIES["deim"](setting)
    for rate in torch.randn(5, 340, generator=torch.Generator().manual_seed(0)):
        policy.see(rate)
        plain.see(rate)
    points, seeds = layout.geometry.points.numpy(), plain.select().numpy()
    kde = KernelDensity(bandwidth=setting.method.bandwidth * setting.spacing).fit(points[seeds])
    density, chosen = kde.score_samples(points), policy.select().numpy()
    assert set(seeds) < set(chosen)
    assert density[np.setdiff1d(chosen, seeds)].min() >= np.delete(density, chosen).max() - 1e-6
