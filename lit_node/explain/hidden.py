"""A model with hidden states, seen as one whose state includes them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from lit_node.data.statistics import Statistics
from lit_node.data.trajectory import Case, Trajectory
from lit_node.model.dynamics import NeuralDynamics
from lit_node.model.history import start_of, with_history
from lit_node.model.model import Model
from lit_node.model.physics import dynamics_for


@torch.no_grad()
def uncovered(model: Model, trajectories: Sequence[Trajectory]) -> tuple[Model, list[Trajectory]]:
    """The hidden variables of the data are those of the model's own rollouts."""
    assert isinstance(model.dynamics, NeuralDynamics)
    layout, hidden = model.layout.with_hidden(model.dynamics.hidden), model.dynamics.hidden
    statistics = Statistics(layout).to(model.statistics.rate_scale)
    for name, value in model.statistics.padded(hidden).items():
        setattr(statistics, name, value)
    wider = Model(
        dynamics_for(model.dynamics.network, statistics), layout, model.solver, statistics
    )
    result = []
    for each in trajectories:
        states = np.pad(each.states[:], [(0, 0)] * len(layout.shape) + [(0, hidden)])
        start = states[0]
        if model.dynamics.follows_history:
            latent = start_of(model, with_history(model, Case(each, "train")))
            latent = (
                model.dynamics.start(torch.tensor(each.states[:1]), each.input_tensor(slice(1)))
                if latent is None
                else latent
            )
            start = wider.dynamics.decode(latent)[0].numpy()
        states[..., -hidden:] = wider.rollout(start, each.times, each.inputs)[..., -hidden:]
        result.append(replace(each, states=states, layout=layout, true_rhs=None))
    return wider, result
