"""Dynamics are `encode`, `rhs` and `decode`; everything that is stepped in time is one."""

import torch
from torch import Tensor, nn

from lit_node.data.statistics import Statistics
from lit_node.integrate import VectorField
from lit_node.networks.base import Network


class Dynamics(nn.Module):
    """States are (batch, *space, channel) in the data's units; latents are (batch, ...)."""

    def encode(self, state: Tensor) -> Tensor:
        return state

    def rhs(self, latent: Tensor, time: Tensor, inputs: Tensor | None) -> Tensor:
        """d latent / dt, for times (batch,) and known inputs (batch, input)."""
        raise NotImplementedError

    def decode(self, latent: Tensor) -> Tensor:
        return latent

    def decode_rate(self, rate: Tensor) -> Tensor:
        """d state / dt from d latent / dt: the linear part of `decode`."""
        return self.decode(rate)

    def bind(self) -> VectorField:
        """`rhs`, with the work that no state enters done once for a whole rollout."""
        return self.rhs

    def state_rate(self, state: Tensor, time: Tensor, inputs: Tensor | None) -> Tensor:
        return self.decode_rate(self.rhs(self.encode(state), time, inputs))


class NeuralDynamics(Dynamics):
    """A network on states and rates that the training data's statistics scale to order one."""

    def __init__(self, network: Network, statistics: Statistics) -> None:
        super().__init__()
        self.network, self.statistics = network, statistics

    def encode(self, state: Tensor) -> Tensor:
        statistics = self.statistics
        return ((state - statistics.mean) / statistics.scale).to(statistics.rate_scale.dtype)

    def decode(self, latent: Tensor) -> Tensor:
        return torch.addcmul(self.statistics.mean, latent, self.statistics.scale)

    def decode_rate(self, rate: Tensor) -> Tensor:
        return rate * self.statistics.scale

    def rhs(self, latent: Tensor, time: Tensor, inputs: Tensor | None) -> Tensor:
        return self.bind()(latent, time, inputs)

    def bind(self) -> VectorField:
        network = self.network.bind()
        # Constant channels and points outside the domain stay as they are.
        speed = self.statistics.rate_scale * self.statistics.evolving
        return lambda latent, time, inputs: network(latent, time, inputs) * speed
