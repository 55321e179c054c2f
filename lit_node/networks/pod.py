"""A Neural ODE on POD coefficients, for any geometry."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from lit_node.data.layout import Layout
from lit_node.data.profile import Profile
from lit_node.networks.base import Network, Reduced, Sample
from lit_node.numerics.pod import pod
from lit_node.support.errors import require_at_least

# The squared typical frequency is at most this many times the slowest channel's. Any stronger
# damping would leave N to cancel it finely.
_MAX_FREQUENCY_RATIO = 4
# The smoothness penalty perturbs each state this many times, by noise whose norm is this share of
# the leading mode's amplitude: about as far as a rollout strays before it is lost.
_PERTURBATIONS, _PERTURBATION_SIZE = 4, 0.3


class PodNetwork(Network):
    """da/dt = N(a, inputs) - damping a, for the coefficients a of the state's fluctuation.

    N is a bounded MLP. A penalty on its Jacobian makes it vary as little as the data allows, so
    the damping brings back a state that leaves the data. The residual, which is the part of the
    state that the modes cannot represent, decays in place.

    Args:
        modes: POD modes of the training split; fewer if the rest are round-off.
        width: The width of N's two hidden layers.
        damping: The coefficients' decay rate, as a share of the data's typical frequency.
        fading: The residual's decay rate, in the same unit.
        smoothness: Weight of the penalty on N's response to noise.
    """

    basis: Tensor
    centre: Tensor
    sizes: Tensor
    frequency: Tensor
    rate_scale: Tensor
    input_mean: Tensor
    input_scale: Tensor

    def __init__(
        self,
        modes: int = 48,
        width: int = 64,
        damping: float = 0.5,
        fading: float = 0.5,
        smoothness: float = 0.05,
    ) -> None:
        super().__init__()
        require_at_least(1, modes=modes, width=width)
        require_at_least(0, damping=damping, fading=fading, smoothness=smoothness)
        self.modes, self.width, self.smoothness = modes, width, smoothness
        self.damping, self.fading = damping, fading

    def build(self, layout: Layout) -> None:
        modes, width = self.modes, self.width
        self.register_buffer("basis", torch.zeros(modes, layout.dof))
        self.register_buffer("centre", torch.zeros(layout.shape))
        self.register_buffer("sizes", torch.ones(modes))
        self.register_buffer("frequency", torch.ones(()))
        self.register_buffer("rate_scale", torch.ones(layout.channels))
        known = len(layout.input_names)
        for name in ("input_mean", "input_scale"):
            self.register_buffer(name, torch.ones(known).double(), persistent=bool(known))
        self.forcing = nn.Sequential(
            nn.Linear(modes + known, width),
            nn.Tanh(),
            nn.Linear(width, width),
            nn.Tanh(),
            nn.Linear(width, modes),
        )

    def calibrate(self, states: Tensor, profile: Profile) -> None:
        self.input_mean.copy_(profile.conditions_mean[:-1])
        self.input_scale.copy_(profile.conditions_scale[:-1])
        self.centre.copy_(states.double().mean(0))
        fluctuations = states - self.centre
        found = pod(fluctuations, self.modes)
        count = min(found.significant, self.modes)
        modes = found.basis[:, :count].T
        # A mode's sign is arbitrary; this one does not depend on how the points are numbered.
        self.basis[:count] = modes * torch.where(modes.pow(3).sum(1, keepdim=True) < 0, -1, 1)
        self.sizes.zero_()[:count] = found.singular_values[:count] / len(states) ** 0.5
        self.rate_scale.copy_(profile.statistics.rate_scale)
        squares = fluctuations.square().reshape(-1, states.shape[-1]).mean(0)
        moving = profile.statistics.evolving.reshape(-1, states.shape[-1]).any(0) & (squares > 0)
        speeds, squares = self.rate_scale[moving].square(), squares[moving]
        self.frequency.copy_(
            torch.minimum(
                speeds.mean() / squares.mean(), _MAX_FREQUENCY_RATIO * (speeds / squares).min()
            ).sqrt()
        )

    def _forcing(self) -> Callable[[Tensor, Tensor | None], Tensor]:
        """N, as plain function calls, which for layers this small are much quicker than modules."""
        # Weak modes are scaled down at the input, so that an error in them has little effect.
        weights = (self.sizes / self.sizes[0]).sqrt()
        inward, outward = weights / self.sizes[0], weights * self.sizes[0]
        linears: Any = list(self.forcing)[::2]
        first, middle, last = ((layer.weight, layer.bias) for layer in linears)
        linear = nn.functional.linear

        def force(coefficients: Tensor, inputs: Tensor | None) -> Tensor:
            values = coefficients * inward
            if inputs is not None:
                known = (inputs - self.input_mean) / self.input_scale
                values = torch.cat([values, known.to(values.dtype)], 1)
            return linear(linear(linear(values, *first).tanh(), *middle).tanh(), *last) * outward

        return force

    def split(self, state: Tensor) -> tuple[Tensor, Tensor]:
        """The POD coefficients of a state, and its residual."""
        fluctuation = (state - self.centre).flatten(1)
        coefficients = fluctuation @ self.basis.T
        return coefficients, fluctuation.addmm(coefficients, self.basis, alpha=-1).view_as(state)

    def modal_rate(self, coefficients: Tensor, inputs: Tensor | None) -> Tensor:
        """The flattened state's rate within the modes, in units of the typical frequency."""
        return (self._forcing()(coefficients, inputs) - self.damping * coefficients) @ self.basis

    def forward(self, state: Tensor, time: Tensor, inputs: Tensor | None) -> Tensor:
        coefficients, rest = self.split(state)
        rate = self.modal_rate(coefficients, inputs).view_as(state) - self.fading * rest
        return rate * (self.frequency / self.rate_scale)

    def reduced(self, state: Tensor, evolving: Tensor) -> Reduced | None:
        """A system of the coefficients and one more number: the share of the residual left."""
        coefficients, rest = self.split(state)
        decay = rest.new_tensor([self.damping] * self.modes + [self.fading]) * -self.frequency
        force, pace = self._forcing(), self.frequency

        def field(small: Tensor, time: Tensor, inputs: Tensor | None) -> Tensor:
            return torch.addcmul(
                small * decay, nn.functional.pad(force(small[:, :-1], inputs), (0, 1)), pace
            )

        start = nn.functional.pad(coefficients, (0, 1), value=1)
        shapes = torch.cat([self.basis, rest.flatten(1)]) * evolving.flatten()
        return Reduced(
            start,
            field,
            lambda path: state.flatten(1).addmm(path - start, shapes).view(-1, *state.shape[1:]),
        )

    def side_loss(self, sample: Sample, generator: torch.Generator) -> Tensor:
        """Jacobian regularisation of N, estimated by finite random perturbations."""
        coefficients = (sample()[0] - self.centre).flatten(1) @ self.basis.T
        coefficients = coefficients.repeat(_PERTURBATIONS, 1)
        noise = torch.randn(coefficients.shape, generator=generator).to(coefficients)
        noise = noise * (_PERTURBATION_SIZE * self.sizes[0] / self.modes**0.5)
        force, usual = self._forcing(), self.input_mean.expand(len(noise), -1)
        response = force(coefficients + noise, usual) - force(coefficients, usual)
        return self.smoothness * response.norm() / noise.norm()
