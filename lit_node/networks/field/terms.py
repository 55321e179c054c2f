"""The terms that the network may use, and their values."""

from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement as multisets
from itertools import product
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from lit_node.data.calculus import Calculus, Orders

# The work of choosing among terms grows with the square of their number.
_MOST_TERMS = 420


class Factor(NamedTuple):
    """A derivative of channel `index`, or of its potential, or the marker of wall `index`.

    A channel's potential is its inverse Laplacian. A marker is 1 beside its wall and 0 elsewhere.
    """

    kind: Literal["channel", "potential", "wall"]
    index: int  # type: ignore[assignment]
    orders: Orders


class Term(NamedTuple):
    """The derivative `outer` of a product of factors. With no factors, it is the constant 1."""

    outer: Orders
    factors: tuple[Factor, ...] = ()

    @property
    def is_linear(self) -> bool:
        """Whether it is a derivative of one channel."""
        return len(self.factors) == 1 and self.factors[0].kind == "channel"

    @property
    def complexity(self) -> int:
        inner = (1 + sum(each.orders) + 2 * (each.kind != "channel") for each in self.factors)
        return sum(self.outer) + sum(inner)


class Entry(NamedTuple):
    """A term in the rate of `channel`, times the function number `scaling` of the inputs."""

    channel: int
    scaling: int
    term: Term

    @property
    def is_mild(self) -> bool:
        """Whether it is no stiffer than transport, or is a decay or a diffusion."""
        outer, factors = self.term
        if (
            self.term.is_linear
            and factors[0].index == self.channel
            and sum(outer) <= 2
            and not any(n % 2 for n in outer)
        ):
            return True
        inner = max((sum(each.orders) for each in factors if each.kind == "channel"), default=0)
        return sum(outer) + inner + any(each.kind == "wall" for each in factors) <= 1

    @staticmethod
    def from_plain(stored: Any) -> "Entry":
        channel, scaling, (outer, factors) = stored
        parts = tuple(Factor(kind, index, tuple(orders)) for kind, index, orders in factors)
        return Entry(channel, scaling, Term(tuple(outer), parts))


def orders_along(ndim: int, *axes: int) -> Orders:
    return tuple(axes.count(axis) for axis in range(ndim))


def local_terms(ndim: int, channels: int) -> list[Term]:
    """Those whose coefficient may depend on place: a source, a rate, a speed, a diffusivity."""
    none = orders_along(ndim)
    orders = [none, *(orders_along(ndim, *[a] * n) for n in (1, 2) for a in range(ndim))]
    return [
        Term(none),
        *(Term(each, (Factor("channel", c, none),)) for each in orders for c in range(channels)),
    ]


def library(ndim: int, channels: int, walls: Sequence[int]) -> list[Term]:
    """Linear terms to fourth order, and products of up to three factors.

    With many channels, the later groups are left out once there would be too many terms.
    """
    terms: list[Term] = []
    for group in _groups(ndim, channels, walls):
        if len(terms) + len(group) <= _MOST_TERMS or not terms:
            terms += group
    return terms


def _groups(ndim: int, channels: int, walls: Sequence[int]) -> Iterator[list[Term]]:
    none, axes = orders_along(ndim), range(ndim)
    first, second = ([orders_along(ndim, *[a] * n) for a in axes] for n in (1, 2))

    def factors(orders: Sequence[Orders], kind: Any = "channel") -> list[Factor]:
        return [Factor(kind, channel, each) for channel in range(channels) for each in orders]

    def products(outer: Sequence[Orders], groups: Any) -> list[Term]:
        return [Term(each, tuple(group)) for group in groups for each in outer]

    values, slopes = factors([none]), factors(first)
    mixed = [orders_along(ndim, *pair) for pair in multisets(axes, 2) if pair[0] != pair[1]]
    third = [orders_along(ndim, a, b, b) for a in axes for b in axes]
    fourth = [orders_along(ndim, a, a, b, b) for a, b in multisets(axes, 2)]
    yield local_terms(ndim, channels)
    yield products([none], multisets(values, 2))
    yield products([none], product(values, slopes))
    for wall in walls:
        marker, normal = Factor("wall", wall, none), first[wall // 2 % ndim]
        beside = [[marker], *product([marker], values + factors([normal]))]
        yield products([none], beside)
    yield products(first, multisets(values, 2))
    yield products(mixed + third + fourth, zip(values))
    yield products([none], multisets(values, 3))
    if ndim > 1:
        drifts = factors(first, "potential")
        yield products([none], zip(drifts))
        yield products([none], product(drifts, slopes))
    yield products([none], multisets(slopes, 2))
    yield products([none], product(values, factors(second)))
    yield products(second, multisets(values, 2))
    yield products(first + second, multisets(values, 3))


class Factors:
    """The padded values of factors at a batch of states, each worked out when first asked for."""

    def __init__(self, calculus: Calculus, padded: Tensor, markers: Tensor) -> None:
        self.calculus, self.padded, self.markers = calculus, padded, markers
        self.spectrum = calculus.spectrum(padded)
        self._spectra, self._found = {"channel": self.spectrum.split(1, 1)}, {}  # type: ignore[var-annotated]

    def __call__(self, factor: Factor, dealiased: bool = False) -> Tensor:
        """(batch, 1, *padded)."""
        calculus, (kind, index, orders) = self.calculus, factor
        dealiased = dealiased and bool(calculus.scheme.dealiased)
        if kind == "wall":
            return self.markers[:, index, None].expand_as(self.padded[:, :1])
        if (factor, dealiased) not in self._found:
            if kind == "channel" and not (dealiased or any(orders)):
                found = self.padded[:, index, None]
            else:
                if kind not in self._spectra:
                    self._spectra[kind] = calculus.potential(self.spectrum).split(1, 1)
                spectrum = calculus.derive(self._spectra[kind][index], orders, dealiased)
                found = calculus.values(spectrum)
            self._found[factor, dealiased] = found
        return self._found[factor, dealiased]

    def product(self, factors: Sequence[Factor]) -> Tensor:
        if not factors:
            return torch.ones_like(self.padded[:, :1])
        result, *others = (self(each, is_product(factors)) for each in factors)
        for other in others:
            result = result * other
        return result

    def terms(self, terms: Sequence[Term]) -> Tensor:
        """(batch, term, *space)."""
        calculus, columns = self.calculus, []
        for outer, factors in terms:
            reacts = calculus.scheme.reactions and Term(outer, factors).is_linear and not any(outer)
            column = self(factors[0], dealiased=True) if reacts else self.product(factors)
            filtered = calculus.scheme.filtered and is_product(factors)
            if filtered or any(outer):
                column = calculus.values(
                    calculus.derive(calculus.spectrum(column), outer, filtered)
                )
            columns.append(calculus.crop(column))
        return torch.cat(columns, 1)


def is_product(factors: Sequence[Factor]) -> bool:
    """Whether it is nonlinear in the state."""
    return sum(each.kind != "wall" for each in factors) > 1
