"""Dynamics are `encode`, `rhs` and `decode`; everything that is stepped in time is one."""

import numpy as np
import torch
from torch import Tensor, nn

from lit_node.data.statistics import Statistics
from lit_node.networks.base import Network, Reduced
from lit_node.numerics.integrate import VectorField


class Dynamics(nn.Module):
    """States are (batch, *space, channel) in the data's units; latents are (batch, ...)."""

    # Whether they have `through`, and whether one state is too little to start from.
    follows_history = needs_history = False

    def encode(self, state: Tensor) -> Tensor:
        return state

    def start(self, state: Tensor, inputs: Tensor | None) -> Tensor:
        """`encode` at the start of a rollout, whose inputs may tell of its hidden states."""
        return self.encode(state)

    def rhs(self, latent: Tensor, time: Tensor, inputs: Tensor | None) -> Tensor:
        """d latent / dt, for times (batch,) and known inputs (batch, input)."""
        raise NotImplementedError

    def decode(self, latent: Tensor) -> Tensor:
        return latent

    def revise(self, latent: Tensor, state: Tensor) -> Tensor:
        """`encode`, keeping whatever of `latent` a state does not show."""
        return self.encode(state)

    def decode_rate(self, rate: Tensor) -> Tensor:
        """d state / dt from d latent / dt: the linear part of `decode`."""
        return self.decode(rate)

    def state_rate(self, latent: Tensor, rate: Tensor) -> Tensor:
        """d state / dt at a latent. Only a nonlinear `decode` needs the latent."""
        return self.decode_rate(rate)

    def through(
        self, states: np.ndarray, times: np.ndarray, inputs: np.ndarray, smooth: tuple[bool, ...]
    ) -> Tensor:
        """The latents at these times that best fit both the dynamics and these noisy readings."""
        raise NotImplementedError

    def bind(self) -> VectorField:
        """`rhs`, with the work that no state enters done once for a whole rollout."""
        return self.rhs

    def reduced(self, state: Tensor) -> Reduced | None:
        """A cheaper way to roll this one state out freely, if there is one."""
        return None

    def bound_state_rate(self) -> VectorField:
        """`bind`, from states to their rates in the data's units."""
        field = self.bind()

        def rate(state: Tensor, time: Tensor, inputs: Tensor | None) -> Tensor:
            latent = self.encode(state)
            return self.state_rate(latent, field(latent, time, inputs))

        return rate


class NeuralDynamics(Dynamics):
    """A network on states and rates that the training data's statistics scale to order one.

    `hidden` more channels start at zero and are never seen.
    """

    def __init__(self, network: Network, statistics: Statistics, hidden: int = 0) -> None:
        super().__init__()
        self.network, self.statistics, self.hidden = network, statistics, hidden

    def visible(self, latent: Tensor) -> Tensor:
        return latent[..., : -self.hidden] if self.hidden else latent

    def encode(self, state: Tensor) -> Tensor:
        statistics = self.statistics
        latent = ((state - statistics.mean) / statistics.scale).to(statistics.rate_scale.dtype)
        return nn.functional.pad(latent, (0, self.hidden)) if self.hidden else latent

    def revise(self, latent: Tensor, state: Tensor) -> Tensor:
        return torch.cat([self.visible(self.encode(state)), latent[..., state.shape[-1] :]], -1)

    def decode(self, latent: Tensor) -> Tensor:
        return torch.addcmul(self.statistics.mean, self.visible(latent), self.statistics.scale)

    def decode_rate(self, rate: Tensor) -> Tensor:
        return self.visible(rate) * self.statistics.scale

    def rhs(self, latent: Tensor, time: Tensor, inputs: Tensor | None) -> Tensor:
        return self.bind()(latent, time, inputs)

    def reduced(self, state: Tensor) -> Reduced | None:
        evolving = self.statistics.evolving
        found = None if self.hidden else self.network.reduced(self.encode(state), evolving)
        return found and found._replace(expand=lambda path: self.decode(found.expand(path)))

    def bind(self) -> VectorField:
        if self.network.gives_true_rates:
            return self.network.bind()
        # Constant channels and points outside the domain stay as they are.
        buffers = self.statistics.padded(self.hidden)
        speed = buffers["rate_scale"] * buffers["evolving"]
        network = self.network.bind()
        return lambda latent, time, inputs: network(latent, time, inputs) * speed
