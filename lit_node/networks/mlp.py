"""A right-hand side for a few variables."""

from collections.abc import Callable, Sequence
from itertools import cycle, pairwise
from typing import Any, Literal

import torch
from torch import Tensor, nn

from lit_node.data.layout import Layout
from lit_node.data.profile import Profile
from lit_node.networks.base import Network, Sample
from lit_node.numerics.integrate import VectorField
from lit_node.support.errors import require, require_at_least

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": torch.tanh,
    "elu": nn.functional.elu,
    "silu": nn.functional.silu,
    "relu": torch.relu,
}
_MAX_VALUES = 10_000


class MlpNetwork(Network):
    """An MLP of the state, the known inputs and optionally the time, beside a linear map.

    Args:
        layers: Width of each hidden layer. null takes one layer of 32.
        activations: One per layer, or one for all.
        time_dependent: Let the time in. Only for a system with an unrecorded forcing.
        linear: Add the linear map.
        decay: Weight of the penalty on the MLP's weights.
        smoothness: Weight of the penalty on the field's third derivative, in and around the data.
            It fills the gaps between trajectories as a spline would.
        initial_std: Of normal initial weights, with zero biases. By default, torch's own start.
    """

    extra_mean: Tensor
    extra_scale: Tensor

    def __init__(
        self,
        layers: Sequence[int] | None = (32,),
        activations: Sequence[Literal["tanh", "elu", "silu", "relu"]] = ("silu",),
        time_dependent: bool = False,
        linear: bool = True,
        decay: float = 1e-6,
        smoothness: float = 0.03,
        initial_std: float | None = None,
    ) -> None:
        super().__init__()
        widths = [32] if layers is None else list(layers)
        require(widths and min(widths) > 0, "layers must list one or more positive widths.")
        require(len(activations) in (1, len(widths)), "Give one activation, or one per layer.")
        require_at_least(0, decay=decay, smoothness=smoothness, initial_std=initial_std)
        self.widths, self.activations = widths, list(activations)
        self.time_dependent = time_dependent
        self.smoothness = smoothness
        self.linear, self.decay, self.initial_std = linear, decay, initial_std

    def build(self, layout: Layout) -> None:
        require(
            layout.dof <= _MAX_VALUES,
            f"MlpNetwork suits states of up to {_MAX_VALUES} values, and these have {layout.dof}. "
            "Use PodNetwork.",
        )
        extras = len(layout.input_names) + self.time_dependent
        self.width_in = layout.dof + extras
        sizes = [self.width_in, *self.widths, layout.dof]
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(sizes))
        self.skip = nn.Parameter(torch.zeros(layout.dof, sizes[0])) if self.linear else None
        self.register_buffer("extra_mean", torch.zeros(extras, dtype=torch.float64))
        self.register_buffer("extra_scale", torch.ones(extras, dtype=torch.float64))
        if self.initial_std is not None:
            for name, parameter in self.layers.named_parameters():
                nn.init.normal_(parameter, std=self.initial_std if "weight" in name else 0)

    def calibrate(self, states: Tensor, profile: Profile) -> None:
        count = len(self.extra_mean)
        self.extra_mean.copy_(profile.conditions_mean[:count])
        self.extra_scale.copy_(profile.conditions_scale[:count])

    def _mapping(self) -> Callable[[Tensor], Tensor]:
        """Plain function calls, which for layers this small are much quicker than modules."""
        layers: list[Any] = list(self.layers)
        *hidden, last = ((layer.weight, layer.bias) for layer in layers)
        steps = list(zip(hidden, cycle(_ACTIVATIONS[name] for name in self.activations)))
        skip, linear = self.skip, nn.functional.linear

        def mapping(values: Tensor) -> Tensor:
            rate = values
            for layer, activation in steps:
                rate = activation(linear(rate, *layer))
            rate = linear(rate, *last)
            return rate if skip is None else rate + linear(values, skip)

        return mapping

    def bind(self) -> VectorField:
        mapping = self._mapping()

        def field(state: Tensor, time: Tensor, inputs: Tensor | None) -> Tensor:
            values = state if state.ndim == 2 else state.flatten(1)
            extras = [] if inputs is None else [inputs]
            if extras := extras + ([time[:, None]] if self.time_dependent else []):
                scaled = (torch.cat(extras, 1) - self.extra_mean) / self.extra_scale
                values = torch.cat([values, scaled.to(state.dtype)], 1)
            rate = mapping(values)
            return rate if state.ndim == 2 else rate.view_as(state)

        return field

    def forward(self, state: Tensor, time: Tensor, inputs: Tensor | None) -> Tensor:
        return self.bind()(state, time, inputs)

    def side_loss(self, sample: Sample, generator: torch.Generator) -> Tensor:
        weights = [p.flatten() for name, p in self.layers.named_parameters() if "weight" in name]
        size = self.width_in
        centres, directions = torch.randn(2, 32, size, generator=generator).to(weights[0])
        offsets = centres.new_tensor([-0.75, -0.25, 0.25, 0.75])[:, None, None]
        a, b, c, d = self._mapping()(centres + offsets * directions / size**0.5)
        bend = ((d - a + 3 * (b - c)) / 0.5**3).square().mean().add(1e-20).sqrt()
        # Good data may overrule the prior: a field that must bend sharply pays little more.
        roughness = self.smoothness * bend.log1p()
        return self.decay * torch.cat(weights).square().sum() + roughness
