"""A new model for a training split, and the way to train it."""

import torch

from lit_node.data.layout import Layout
from lit_node.data.modes import PodModes
from lit_node.data.profile import Profile
from lit_node.model.model import Model
from lit_node.model.physics import attach, dynamics_for
from lit_node.networks import FieldNetwork, MlpNetwork, Network, TableNetwork
from lit_node.networks.table import MAX_COLUMNS
from lit_node.numerics.integrate import Solver
from lit_node.support.errors import require
from lit_node.support.terminal import say
from lit_node.training.descent import GradientDescent
from lit_node.training.field.stages import FieldTraining
from lit_node.training.method import Training
from lit_node.training.physics.fields import PhysicsTraining
from lit_node.training.physics.tables import PhysicsIdentification
from lit_node.training.segments import Segments
from lit_node.training.tables.identification import Identification

# Enough states for a network to find its POD modes or its spectrum.
_CALIBRATION_STATES = 400


def training_for(network: Network, hidden: int) -> type[Training]:
    """The default networks have better ways to train than gradient descent."""
    if isinstance(network, TableNetwork):
        return PhysicsIdentification if network.physics else Identification
    if isinstance(network, FieldNetwork) and network.physics:
        return PhysicsTraining
    # Terms cannot be chosen by regression on channels that were never measured.
    return FieldTraining if isinstance(network, FieldNetwork) and not hidden else GradientDescent


def network_for_table(network: Network, layout: Layout) -> Network:
    """An MLP stands in for a default TableNetwork where the state is too large for one."""
    if TableNetwork.suits(layout) or any(each is not None for each in network.settings.values()):
        return network
    say(f"TableNetwork suits up to {MAX_COLUMNS} variables and inputs. MlpNetwork trains instead.")
    return MlpNetwork(layers=[64])


def new_model(
    network: Network,
    segments: Segments,
    hidden: int,
    scaling: bool,
    physics: torch.nn.Module | None = None,
) -> tuple[Model, Profile]:
    """Build the network and calibrate it. The model takes one step per snapshot interval."""
    train, layout = segments.trajectories, segments.trajectories[0].layout
    require(
        network.takes_inputs or not layout.input_names,
        f"{type(network).__name__} takes no known inputs. Drop them, or use another network.",
    )
    require(
        not layout.own_mesh or (network.takes_several_meshes and not hidden),
        "The runs have different meshes, which only MeshFieldNetwork takes, and only without "
        "hidden states. Use mesh.yaml, or give runs on one mesh.",
    )
    profile = Profile.of(train)
    statistics = profile.statistics
    modes = PodModes.of(train, statistics)
    network.size_for(profile)
    network.build(layout.with_hidden(hidden))
    known = None if physics is None else attach(physics, network, layout)
    dynamics = dynamics_for(network, statistics, hidden)
    if network.keeps_zero:
        statistics.keep_zero()
    if not scaling:
        statistics.drop_scaling()
    with torch.no_grad():
        sample = statistics.fill(segments.spread(_CALIBRATION_STATES).states[:, 0])
        # A table's network finds its own coordinates as it is calibrated.
        own = isinstance(network, TableNetwork)
        network.calibrate(sample if own else dynamics.encode(sample), profile)
        if known:
            known.calibrate(dynamics.encode(sample) if not own else sample, profile)
    if (held := network.held()) is not None:
        # So that no correction moves such a value either.
        statistics.evolving &= ~dynamics.visible(held)
    solver = Solver(max_step=float(statistics.interval))
    return Model(dynamics, layout, solver, statistics, modes=modes), profile
