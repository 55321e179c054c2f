import numpy as np
import pytest
import torch
from helpers import grid_layout, model_of, moving_blob, transport

from lit_node.assimilation.method import FREE
from lit_node.evaluation import diagnosis
from lit_node.evaluation.evaluation import Evaluation
from lit_node.evaluation.rom import PodDeim, PodGalerkin
from lit_node.numerics.windows import DeimSettings
from lit_node.simulators.vortex import CASES
from lit_node.simulators.vorticity import VorticityEquation


def diagnose(rhs):
    layout = grid_layout(48)
    case, model = moving_blob(layout, snapshots=80), model_of(rhs, layout)
    watcher = diagnosis.Diagnosis(model, case, DeimSettings(window=8, stride=4, modes=3))
    Evaluation(model, case, "relative_l2", {"free": FREE}, [watcher]).run()
    return watcher.scores["free"]


def test_scores_rank_models_and_see_a_collapse():
    exact, slow, frozen = (diagnose(transport(speed)) for speed in (1, 0.7, 0.01))
    for name in ("interpolation_error", "point_distance"):
        assert np.mean(exact[name]) < 0.2 * np.mean(slow[name]) < 0.2 * np.mean(frozen[name])
    assert exact["collapse"][-1] < 0.6 < frozen["collapse"][-1]


def test_a_blow_up_ends_the_windows():
    assert 0 < len(diagnose(torch.square)["effective_rank"]) < 6


def test_scores_on_known_values():
    assert diagnosis.effective_rank(torch.tensor([2.0, 2, 2, 0])) == pytest.approx(3)
    distance = diagnosis.point_distance(grid_layout(10), torch.tensor([0]), torch.tensor([9]))
    assert distance == pytest.approx(0.1)
    basis, snapshots = torch.tensor([[1.0], [1]]), torch.tensor([[3.0, 4]])
    assert diagnosis.interpolation_error(basis, torch.tensor([0]), snapshots) == pytest.approx(0.2)


@pytest.fixture(scope="module")
def flow():
    equation = VorticityEquation(24, 500)
    start = equation.gaussians(CASES["asymmetric"]["vortices"])
    return equation, torch.stack(list(equation.solve(start, 0.25, 33, 0.05)))


def test_galerkin_is_the_projected_solver(flow):
    equation, states = flow
    model = PodGalerkin(equation, states, 5)
    latent = model.encode(states[7:9])
    expected = model.encode(equation.rhs(model.decode(latent), None, None))
    torch.testing.assert_close(model.rhs(latent, None, None), expected)


def test_pod_deim_follows_the_flow_from_its_stencils_alone(flow):
    equation, states = flow
    reduced = PodDeim(equation, states, 10, 14)
    assert reduced.haloed.shape[1:] == (2, len(reduced.points), 3, 3)
    model = model_of(None, equation.layout)
    model.dynamics = reduced
    end = model.rollout(states[0], np.arange(33) * 0.25)[-1]
    assert (end - states[-1]).norm() < 1e-3 * states[-1].norm()
