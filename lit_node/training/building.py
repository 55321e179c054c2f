"""A new model for a training split, and the way to train it."""

import torch

from lit_node.data.modes import PodModes
from lit_node.data.profile import Profile
from lit_node.model.dynamics import NeuralDynamics
from lit_node.model.model import Model
from lit_node.networks import Network
from lit_node.numerics.integrate import Solver
from lit_node.support.errors import require
from lit_node.training.descent import GradientDescent
from lit_node.training.method import Training
from lit_node.training.segments import Segments

# Enough states for a network to find its POD modes or its spectrum.
_CALIBRATION_STATES = 400
# Networks that have a better way to train than gradient descent.
_METHODS: dict[type[Network], type[Training]] = {}


def training_for(network: Network) -> type[Training]:
    return _METHODS.get(type(network), GradientDescent)


def new_model(
    network: Network, segments: Segments, hidden: int, scaling: bool
) -> tuple[Model, Profile]:
    """Build the network and calibrate it. The model takes one step per snapshot interval."""
    train, layout = segments.trajectories, segments.trajectories[0].layout
    require(
        network.takes_inputs or not layout.input_names,
        f"{type(network).__name__} takes no known inputs. Drop them, or use another network.",
    )
    profile = Profile.of(train)
    statistics = profile.statistics
    modes = PodModes.of(train, statistics)
    network.size_for(profile)
    network.build(layout.with_hidden(hidden))
    dynamics = NeuralDynamics(network, statistics, hidden)
    if not scaling:
        statistics.drop_scaling()
    with torch.no_grad():
        sample = segments.spread(_CALIBRATION_STATES).states[:, 0]
        network.calibrate(dynamics.encode(statistics.fill(sample)), profile)
    if (held := network.held()) is not None:
        # So that no correction moves such a value either.
        statistics.evolving &= ~dynamics.visible(held)
    solver = Solver(max_step=float(statistics.interval))
    return Model(dynamics, layout, solver, statistics, modes=modes), profile
