"""Dynamics that are the sum of the user's physics and a network."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from lit_node.data.layout import Layout
from lit_node.data.mesh import Mesh
from lit_node.data.statistics import Statistics
from lit_node.model.dynamics import NeuralDynamics
from lit_node.model.table import TableDynamics
from lit_node.networks import FieldNetwork, MeshFieldNetwork, Network, TableNetwork
from lit_node.networks.base import Reduced
from lit_node.networks.field.known import FieldPhysics, KnownRate
from lit_node.networks.physics import Physics
from lit_node.numerics.integrate import VectorField
from lit_node.numerics.known_terms import KnownTerms
from lit_node.support.errors import require


def attach(module: nn.Module, network: Network, layout: Layout) -> Physics:
    """Make the user's module a part of a network that has been built."""
    physics = (FieldPhysics if layout.geometry.ndim else Physics)(module, layout)
    if not isinstance(network, TableNetwork | FieldNetwork):
        require(
            not physics.fitted and not physics.hidden,
            f"{type(network).__name__} could mimic the physics, so that its parameters and hidden "
            "states would mean nothing. Fit them with the default network first, and then give "
            "the values with requires_grad=False.",
        )
        if layout.geometry.ndim:
            # A field network with no terms lends its walls and its derivatives.
            kind = MeshFieldNetwork if isinstance(layout.geometry, Mesh) else FieldNetwork
            physics.carrier = kind(maps=0, width=0)
            physics.carrier.build(layout)
            physics.carrier.requires_grad_(False)
    network.add_module("known", physics)
    return physics


class KnownTableDynamics(TableDynamics):
    """A hidden state's latent is its value over its typical value."""

    @property
    def physics(self) -> Physics:
        return self.network.physics  # type: ignore[return-value]

    def known(self, latent: Tensor, inputs: Tensor | None) -> Tensor:
        coordinates, measured = self.network.coordinates, self._measured
        typical = latent.new_tensor([*self.physics.hidden.values()])
        values, slopes = coordinates._unscaled(latent[:, :measured])
        state = torch.cat([values @ coordinates.unmixing.T, latent[:, measured:] * typical], 1)
        rates = self.physics(state, inputs)
        own = rates[:, :measured] @ coordinates.mixing.T / slopes
        return torch.cat([own, rates[:, measured:] / typical], 1)

    def bind(self) -> VectorField:
        own = self.network.bind()
        return lambda latent, time, inputs: own(latent, time, inputs) + self.known(latent, inputs)

    @property
    def terms(self) -> KnownTerms:
        """Its parameters are the physics' departures from their guesses, over their sizes."""
        physics, network = self.physics, self.network
        guesses, sizes, device = physics.guesses, physics.sizes, physics.guesses.device

        @torch.no_grad()
        def known(states: np.ndarray, inputs: np.ndarray, parameters: np.ndarray) -> np.ndarray:
            before = physics.values
            physics.put(guesses + sizes * guesses.new_tensor(parameters))
            given = guesses.new_tensor(inputs) * network.input_scale + network.input_mean
            rates = self.known(torch.tensor(states, device=device), given if inputs.size else None)
            physics.put(before)
            return rates.cpu().numpy()

        return KnownTerms.of(
            network.terms, known, ((physics.values - guesses) / sizes).cpu().numpy()
        )

    def describe(self, layout: Layout) -> Iterator[str]:
        model, *others = super().describe(layout)
        if self.network.weights.any():
            yield model.replace("Model: ", "Model: the physics, and ")
        yield from others


class KnownDynamics(NeuralDynamics):
    """For a network that has no calculus of its own."""

    def known(self, latent: Tensor, inputs: Tensor | None) -> Tensor:
        physics, seen = self.network.physics, self.visible(latent)
        assert physics
        if isinstance(physics, FieldPhysics):
            carrier = physics.get_submodule("carrier")
            rate = KnownRate(carrier.bind(), physics, carrier.grid).known(seen, inputs)  # type: ignore[operator,arg-type]
        else:
            rate = (physics(self.decode(latent), inputs) / self.statistics.scale).to(latent.dtype)
        return nn.functional.pad(rate, (0, self.hidden))

    def bind(self) -> VectorField:
        own = super().bind()
        return lambda latent, time, inputs: own(latent, time, inputs) + self.known(latent, inputs)

    def reduced(self, state: Tensor) -> Reduced | None:
        return None


def dynamics_for(network: Network, statistics: Statistics, hidden: int = 0) -> NeuralDynamics:
    if isinstance(network, TableNetwork):
        kind = KnownTableDynamics if network.physics else TableDynamics
        return kind(network, statistics, hidden)
    added = network.physics and not isinstance(network, FieldNetwork)
    return (KnownDynamics if added else NeuralDynamics)(network, statistics, hidden)
