"""The right-hand side of a FieldNetwork, bound to its weights for one rollout."""

from collections import defaultdict
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lit_node.data.calculus import Calculus, Orders
from lit_node.data.projection import Projection
from lit_node.networks.field.closure import Closure, WaveFilters
from lit_node.networks.field.modal import ModalCorrection
from lit_node.networks.field.structure import Structure
from lit_node.networks.field.terms import Factor, Factors, is_product
from lit_node.numerics.exponential import Semilinear, applied


class Parts(NamedTuple):
    """The network's tensors and modules. Fields are (channel, *space)."""

    weights: Tensor
    maps: Tensor
    closure: Closure | None
    filters: WaveFilters | None
    modal: ModalCorrection
    centre: Tensor
    free: Tensor
    driven: Tensor
    gains: Tensor
    limits: Tensor
    markers: Tensor
    nearest: Tensor
    pace: Tensor
    input_mean: Tensor
    input_scale: Tensor


class _Coefficients(NamedTuple):
    """What depends on the inputs alone. `mixes` has a (batch, channel, product) for each group."""

    inputs: Tensor | None
    scalings: Tensor
    mixes: list[Tensor]
    matrix: Tensor


class Rate(Semilinear):
    """Takes states (batch, *space, channel), and works with the channels first."""

    def __init__(
        self, structure: Structure, calculus: Calculus, projection: Projection | None, parts: Parts
    ) -> None:
        self.structure, self.calculus, self.projection = structure, calculus, projection
        self.parts, self.channels = parts, len(parts.pace)
        self.pace = parts.pace.reshape(-1, *[1] * calculus.ndim)
        self.free = parts.free.to(parts.pace.dtype)
        self.markers = calculus.pad(parts.markers[None].to(parts.pace.dtype))
        centre = parts.centre[None]
        self.wall_values = calculus.extend(centre, steady=True) - calculus.extend(centre)
        maps = parts.maps[: len(structure.mapped)]
        # A map's mean belongs to its term's weight, where the linear part can see it.
        self.maps = maps - maps.mean(list(range(1, maps.ndim)), keepdim=True)
        self.gain: Any = None
        self.symbol: Any = None
        if structure.closed and parts.filters:
            self.gain, self.symbol = parts.filters(calculus)
        # Products that share an outer derivative and a filter are summed before it is taken.
        self.groups: dict[tuple[Orders, bool], dict[tuple[Factor, ...], list[int]]] = {}
        for slot, (_, _, term) in enumerate(structure.entries):
            if calculus.bounded or not term.is_linear:
                key = term.outer, calculus.scheme.filtered and is_product(term.factors)
                self.groups.setdefault(key, defaultdict(list))[term.factors].append(slot)
        self._latest: _Coefficients | None = None

    def scalings(self, inputs: Tensor | None) -> Tensor:
        """(batch or 1, scaling): the constant 1, and then the functions of the inputs."""
        if inputs is None or not self.structure.scalings:
            return self.parts.pace.new_ones(1, 1)
        columns = [(inputs[:, i] / size) ** power for i, power, size in self.structure.scalings]
        return torch.stack([torch.ones_like(columns[0]), *columns], 1).to(self.parts.pace.dtype)

    def _standardised(self, inputs: Tensor | None) -> Tensor | None:
        parts = self.parts
        if inputs is None:
            return None
        return ((inputs - parts.input_mean) / parts.input_scale).to(parts.pace.dtype)

    def _coefficients(self, inputs: Tensor | None) -> _Coefficients:
        entries, latest = self.structure.entries, self._latest
        if latest and (latest.inputs is inputs or _equal(latest.inputs, inputs)):
            return latest
        scalings = self.scalings(inputs)
        scaled = any(entry.scaling for entry in entries)
        if latest and not scaled:
            return latest._replace(scalings=scalings)
        sizes = scalings if scaled else scalings[:1]
        weights = [
            weight * sizes[:, entry.scaling] * self.parts.pace[entry.channel]
            for weight, entry in zip(self.parts.weights.unbind(), entries, strict=False)
        ]
        zero, mixes = torch.zeros_like(sizes[:, 0]), []
        for products in self.groups.values():
            sums = [
                sum((weights[slot] for slot in slots if entries[slot].channel == channel), zero)
                for channel in range(self.channels)
                for slots in products.values()
            ]
            mixes.append(torch.stack(sums, 1).unflatten(1, (self.channels, -1)))
        self._latest = _Coefficients(inputs, scalings, mixes, self._matrix(weights, zero))
        return self._latest

    def _matrix(self, weights: list[Tensor], zero: Tensor) -> Tensor:
        calculus, channels = self.calculus, range(self.channels)
        broadcast = (-1, *[1] * calculus.ndim)
        nothing = zero.reshape(broadcast) * calculus.symbol((0,) * calculus.ndim, 0)
        blocks = {(channel, channel): nothing for channel in channels}
        for weight, (channel, _, term) in zip(weights, self.structure.entries, strict=True):
            if term.is_linear and calculus.share_modes(channel, source := term.factors[0].index):
                part = weight.reshape(broadcast) * calculus.symbol(term.outer, channel)
                blocks[channel, source] = blocks.get((channel, source), nothing) + part
        for channel in channels if not calculus.bounded else ():
            own = blocks[channel, channel]
            if self.symbol is not None:
                own = own + self.symbol[channel] * self.parts.pace[channel]
            # The data says nothing of the waves that it lacks, so none of those may grow.
            blocks[channel, channel] = own - own.real.relu() * self._unseen
        coupled = len(blocks) > self.channels
        rows = [
            [blocks.get((c, d), nothing) for d in (channels if coupled else [c])] for c in channels
        ]
        return torch.stack([torch.stack(torch.broadcast_tensors(*row), 1) for row in rows], 1)

    @cached_property
    def _unseen(self) -> Tensor:
        calculus, occupied = self.calculus, self.structure.occupied

        def make() -> np.ndarray:
            lines = zip(calculus.periodic.items(), occupied, strict=False)
            beyond = (calculus.spread(n, np.abs(a.waves) > most + 0.5) for (n, a), most in lines)
            return (sum(beyond, np.zeros([1] * calculus.ndim)) > 0).astype(float)

        return calculus.table(("unseen", occupied), make)

    def matrix(self, inputs: Tensor | None) -> Tensor:
        return self._coefficients(inputs).matrix

    def with_given(self, state: Tensor, data: Tensor) -> Tensor:
        """The state, with any forcing fields as the data has them."""
        if not self.structure.forced:
            return state
        return torch.where(self.parts.free.flatten(1).any(1), state, data)

    def _with_driven(self, fields: Tensor, inputs: Tensor | None) -> Tensor:
        if not self.structure.driven or (known := self._standardised(inputs)) is None:
            return fields
        given = self.parts.gains[0] + torch.tensordot(known, self.parts.gains[1:], 1)
        return torch.where(self.parts.driven, given, fields)

    @cached_property
    def _passed(self) -> Tensor:
        """The share of the nearest departure from the mean that each point takes, obstacles too."""
        own, nearest = self.structure.follows, self.parts.nearest
        follows = self.calculus.table(("follows", own), lambda: np.array(own)).view_as(self.pace)
        inside = nearest == torch.arange(len(nearest), device=nearest.device)
        return torch.where(inside.view(self.calculus.shape), 1, follows)

    def factors(self, fields: Tensor, inputs: Tensor | None) -> Factors:
        fields = self._with_driven(fields, inputs)
        if self.structure.follows:
            departures = (fields - self.parts.centre).flatten(2).index_select(2, self.parts.nearest)
            fields = torch.addcmul(self.parts.centre, departures.view(fields.shape), self._passed)
        if self.calculus.bounded:
            fields = self.calculus.extend(fields) + self.wall_values
        return Factors(self.calculus, fields, self.markers)

    def __call__(self, state: Tensor, time: Tensor, inputs: Tensor | None) -> Tensor:
        calculus, known = self.calculus, self._coefficients(inputs)
        fields = state.movedim(-1, 1)
        # A fitted closure knows nothing far outside the data, so it is never shown such a state.
        seen = fields.clamp(*self.parts.limits) if self.structure.closed else fields
        factors = self.factors(seen, inputs)
        plain: Any = torch.zeros_like(factors.padded)
        spectra = []
        for ((outer, filtered), products), mix in zip(
            self.groups.items(), known.mixes, strict=True
        ):
            stack = torch.cat([factors.product(each) for each in products], 1)
            summed = (mix @ stack.flatten(2)).view(factors.padded.shape)
            if filtered or any(outer) or self.gain is not None:
                spectra.append(calculus.derive(calculus.spectrum(summed), outer, filtered))
            else:
                plain = plain + summed
        if spectra and self.gain is not None:
            spectra = [self.gain * sum(spectra[1:], spectra[0])]
        if not calculus.bounded:
            spectrum = factors.spectrum if seen is fields else calculus.spectrum(fields)
            spectra.append(applied(known.matrix, spectrum))
        if spectra:
            plain = plain + calculus.values(sum(spectra[1:], spectra[0]))
        rate = calculus.crop(plain)
        if self.structure.mapped:
            rate = rate + self.pace * self._mapped(factors, known.scalings)
        if self.structure.closed and self.parts.closure:
            sources = not all(self.structure.conserved)
            rate = rate + self.pace * self.parts.closure(
                factors, self._standardised(inputs), sources
            )
            rate = rate - self.pace * (fields - seen)
        rate = self.constrained(rate)
        if len(self.parts.modal.forcing):
            correction = self.pace * self.parts.modal(self.modal_features(fields, known.scalings))
            if self.projection:
                # Nothing else damps a divergence, so the correction's errors would pile up in it.
                departures = (fields - self.parts.centre) * self.free
                divergent = departures - self.projection(departures)
                correction = correction - self.parts.modal.damping * divergent
            rate = rate + self.calculus.tie(self.balanced(correction))
        return rate.movedim(1, -1)

    def modal_features(self, fields: Tensor, scalings: Tensor) -> Tensor:
        return self.parts.modal.features(fields - self.parts.centre, scalings)

    def _mapped(self, factors: Factors, scalings: Tensor) -> Tensor:
        calculus, mapped = self.calculus, self.structure.mapped
        rates = [torch.zeros_like(calculus.crop(factors.padded[:, :1]))] * self.channels
        sizes = scalings.reshape(*scalings.shape, 1, *[1] * calculus.ndim).unbind(1)
        for values, (channel, scaling, term) in zip(self.maps.unbind(), mapped, strict=True):
            column = factors.product([each._replace(orders=term.outer) for each in term.factors])
            column = calculus.crop(column) * sizes[scaling] if scaling else calculus.crop(column)
            rates[channel] = torch.addcmul(rates[channel], values, column)
        return torch.cat(rates, 1)

    @cached_property
    def _shares(self) -> Tensor:
        """Each free value's share of its channel's total, or 0 if that total is not conserved."""
        volumes = self.calculus.volumes * self.free
        totals = volumes.flatten(1).sum(1).clamp(min=1e-30).view_as(self.pace)
        conserved = [float(each) for each in self.structure.conserved]
        kept = self.calculus.table(("conserved", *conserved), lambda: np.array(conserved))
        return volumes / totals * kept.view_as(self.pace)

    def balanced(self, rates: Tensor, channel: int | slice = slice(None)) -> Tensor:
        """Rates that move no held value and no conserved total, of every channel or of one."""
        if any(self.structure.conserved):
            space = list(range(2, rates.ndim))
            rates = rates - (rates * self._shares[channel]).sum(space, keepdim=True)
        return rates * self.free[channel]

    def constrained(self, rates: Tensor) -> Tensor:
        rates = self.balanced(rates)
        return self.calculus.tie(self.projection(rates) * self.free if self.projection else rates)

    def to_modes(self, increment: Tensor) -> Tensor:
        return self.calculus.to_modes(increment.movedim(-1, 1))

    def from_modes(self, modes: Tensor) -> Tensor:
        return (self.calculus.from_modes(modes) * self.free).movedim(1, -1)

    def settled(self, state: Tensor, increment: Tensor, inputs: Tensor | None) -> Tensor:
        """The rates are projected, and the step is not. Projecting both is unstable beside a stiff
        wall, and this is not (Liu, Liu and Pego, 2007)."""
        fields = state.movedim(-1, 1) + self.calculus.tie(self.balanced(increment.movedim(-1, 1)))
        return self._with_driven(fields, inputs).movedim(1, -1)


def _equal(first: Tensor | None, second: Tensor | None) -> bool:
    """Only on the CPU, since a GPU would have to wait for the host to find out. Inputs with
    gradients are never equal, or one time's would be given the gradients of the later times."""
    if first is None or second is None or second.requires_grad:
        return False
    return first.is_cpu and torch.equal(first, second)
