import numpy as np
import pytest

import lit_node
from lit_node.evaluation.baselines import LastPeriod
from lit_node.simulators.step import SAMPLE, BackwardStep
from lit_node.simulators.step_solver import Channel, StepFlow, triangulate

pytestmark = pytest.mark.dolfinx


@pytest.mark.parametrize(("reynolds", "erturk"), [(100, 2.922), (200, 4.982)])
def test_reattachment(reynolds, erturk):
    flow = StepFlow(Channel(height=2, cell_size=0.1, walled=True), 2 / reynolds, 0.1)
    flow.run(80)
    assert flow.reattachment() == pytest.approx(erturk, rel=0.03)


def test_the_mesh_is_as_fine_as_the_papers():
    assert len(triangulate(Channel())[1]) == pytest.approx(5253, rel=0.02)


def test_shedding_period():
    shedding = BackwardStep(snapshots=410).trajectories()[0]
    assert shedding.times[1] == pytest.approx(1e-4)
    assert LastPeriod(shedding, 0).period / 1e-4 == pytest.approx(54.8, rel=0.03)


def test_the_shipped_sample_is_the_solvers():
    made = BackwardStep(cell_size=0.16, steps_per_snapshot=2, snapshots=410).trajectories()[0]
    np.testing.assert_allclose(lit_node.read(SAMPLE)[0].states[:100], made.states[:100], atol=0.1)
