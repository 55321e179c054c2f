"""The user's physics beside a FieldNetwork's terms, with the same walls, pressure and solver."""

import json
import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from lit_node.data.geometry import Geometry
from lit_node.data.layout import Layout
from lit_node.networks.field.rate import Rate
from lit_node.networks.field.terms import Entry, Factor, Term, orders_along
from lit_node.networks.physics import Physics
from lit_node.numerics.exponential import Semilinear, Stepper
from lit_node.support.errors import require


class FieldPhysics(Physics):
    """`likeness` is the physics as the network's own terms, as far as those can express it. The
    solver takes its stiff part from there. The network may not use the terms in `left_out`."""

    def __init__(self, module: nn.Module, layout: Layout) -> None:
        super().__init__(module, layout)
        require(
            not self.hidden,
            "Only the physics of a table can have hidden states. Take `hidden` out of the module.",
        )
        self.likeness: dict[Entry, float] = {}
        self.left_out: set[Term] = set()

    def get_extra_state(self) -> Tensor:
        content = [[*self.likeness.items()], [Entry(0, 0, term) for term in sorted(self.left_out)]]
        return torch.tensor(list(json.dumps(content).encode()), dtype=torch.uint8)

    def set_extra_state(self, state: Tensor) -> None:
        likeness, left_out = json.loads(bytes(state.tolist()))
        self.likeness = {Entry.from_plain(entry): weight for entry, weight in likeness}
        self.left_out = {Entry.from_plain(entry).term for entry in left_out}

    def standardised(
        self, rate: Rate, geometry: Geometry, state: Tensor, inputs: Tensor | None
    ) -> Tensor:
        """The rates (batch, channel, *space) of standardised states, before any constraint."""
        factors, ndim = rate.factors(state.movedim(-1, 1), inputs), geometry.ndim
        lengths = (rate.structure.lengths * ndim)[:ndim]  # a mesh has one for all axes

        def derive(channel: int, orders: tuple[int, ...]) -> Tensor:
            term = Term(orders, (Factor("channel", channel, orders_along(ndim)),))
            unit = math.prod(length**n for length, n in zip(lengths, orders, strict=True))
            return factors.terms([term])[:, 0].double() * (self.scale[channel] / unit)

        points = geometry.on(state.device, "points").reshape(*geometry.shape, ndim)
        places = dict(zip(geometry.axis_names, points.unbind(-1), strict=True))
        rates = self(torch.addcmul(self.mean, state, self.scale), inputs, places, derive)
        return torch.where(rate.parts.free, (rates / self.scale).movedim(-1, 1), 0).to(state.dtype)


class KnownRate(Semilinear):
    """A `Rate` plus the physics. In all else it is that `Rate`."""

    def __init__(self, own: Rate, physics: FieldPhysics, geometry: Geometry) -> None:
        self.own, self.physics, self.geometry = own, physics, geometry

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("own"), name)

    def known(self, state: Tensor, inputs: Tensor | None) -> Tensor:
        rates = self.physics.standardised(self.own, self.geometry, state, inputs)
        return self.own.constrained(rates).movedim(1, -1)

    def __call__(self, state: Tensor, time: Tensor, inputs: Tensor | None) -> Tensor:
        return self.own(state, time, inputs) + self.known(state, inputs)

    @cached_property
    def _alike(self) -> Rate:
        own, likeness = self.own, self.physics.likeness
        entries, weights = own.structure.entries, own.parts.weights
        weights = torch.cat([weights[: len(entries)], weights.new_tensor([*likeness.values()])])
        structure = replace(own.structure, entries=(*entries, *likeness))
        parts = own.parts._replace(weights=weights)
        return type(own)(structure, own.calculus, own.projection, parts)

    def matrix(self, inputs: Tensor | None) -> Tensor:
        return self._alike.matrix(inputs)

    def stepper(self, inputs: Tensor | None, step: Tensor, order: int) -> Stepper:
        return self._alike.stepper(inputs, step, order)

    def settled(self, state: Tensor, increment: Tensor, inputs: Tensor | None) -> Tensor:
        return self.own.settled(state, increment, inputs)


def with_physics(rate: Rate, physics: Any, geometry: Geometry) -> Any:
    return rate if physics is None else KnownRate(rate, physics, geometry)
