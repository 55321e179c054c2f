"""A forcing field is given to the model at every snapshot, and is not its to predict."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import case_of, grid_layout, model_of
from numpy.testing import assert_allclose

from lit_node.assimilation.method import Method
from lit_node.data.statistics import Statistics
from lit_node.evaluation.evaluation import Evaluation
from lit_node.model.dynamics import NeuralDynamics
from lit_node.networks import Network
from lit_node.numerics.integrate import Solver
from lit_node.training.losses import Losses
from lit_node.training.segments import Batch

# u_t = v, where v is drawn anew at each snapshot and held in between.
LAYOUT = replace(grid_layout(8, channels=2), given=("v",))
PUSH = np.random.default_rng(0).normal(size=(6, 8))
STATES = np.stack([PUSH.cumsum(0) - PUSH, PUSH], -1)
CASE = case_of(STATES, range(6), LAYOUT)


def rate(state):
    return torch.stack([state[..., 1], 0 * state[..., 1]], -1)


class Exact(Network):
    def forward(self, state, time, inputs):
        return rate(state)


def test_a_rollout_follows_the_forcing_and_holds_it_beyond_the_data():
    model = model_of(rate, LAYOUT)
    found = model.driven_by(CASE.trajectory).rollout(STATES[0], np.arange(8.0))
    assert_allclose(found[:6], STATES, atol=1e-12)
    assert_allclose(found[7, :, 0], STATES[5, :, 0] + 2 * PUSH[5])
    scored = Evaluation(model, CASE, "fluctuation", {"free": Method("none")}).run()
    assert scored.curves["free"].errors.max() < 1e-6


def test_training_sees_the_forcing_at_each_snapshot():
    states = torch.tensor(STATES)[None]
    batch = Batch(
        states, torch.arange(6.0)[None].double(), states.isfinite(), None, torch.zeros(1, 2)
    )
    losses = Losses(NeuralDynamics(Exact(), Statistics(LAYOUT)), False, given=1)
    # All that is left is the model's miss of the next forcing.
    expected = np.square(np.diff(PUSH, axis=0)).mean() / 2
    assert losses.rollout(batch, Solver("rk4")).item() == pytest.approx(expected, rel=1e-5)
