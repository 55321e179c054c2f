"""From a FieldNetwork's terms, which are standardised, to monomials in the data's units."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

from lit_node.data.layout import Layout
from lit_node.explain.equation.formula import Monomial, Symbol, monomial
from lit_node.networks.field.structure import Structure
from lit_node.networks.field.terms import Factor, Term, orders_along


def shifted(term: Term, offsets: Sequence[float]) -> dict[Term, float]:
    """A term of the channels plus their `offsets`, multiplied out into terms of the channels."""
    choices = [
        [(each, 1.0), (None, offsets[each.index])]
        if each.kind == "channel" and not any(each.orders)
        else [(each, 1.0)]
        for each in term.factors
    ]
    found: dict[Term, float] = defaultdict(float)
    for picks in product(*choices):
        outer, factors = term.outer, tuple(sorted(f for f, _ in picks if f))
        if len(factors) == 1 and factors[0].kind == "channel":
            outer = tuple(map(sum, zip(outer, factors[0].orders, strict=True)))
            factors = (factors[0]._replace(orders=orders_along(len(outer))),)
        if factors or not any(outer):
            found[Term(outer, factors)] += math.prod(size for _, size in picks)
    return found


def _differentiated(term: Term) -> Iterator[list[Factor]]:
    """By the product rule, as products with no outer derivative. A product may come twice."""
    axes = [axis for axis, order in enumerate(term.outer) for _ in range(order)]
    for takers in product(range(len(term.factors)), repeat=len(axes)):
        yield [
            each._replace(
                orders=tuple(
                    own + list(zip(axes, takers, strict=True)).count((axis, at))
                    for axis, own in enumerate(each.orders)
                )
            )
            for at, each in enumerate(term.factors)
        ]


class Naming:
    """Names the factors of terms, and notes in `where` what any new name means."""

    def __init__(self, layout: Layout, structure: Structure, scales: Sequence[float]) -> None:
        self.layout, self.structure, self.scales = layout, structure, scales
        self.where: dict[str, str] = {}

    def unused(self, name: str) -> str:
        taken = (*self.layout.names, *self.layout.input_names)
        return self.unused(f"{name}0") if name in taken else name

    def _factor(self, factor: Factor) -> tuple[Symbol, float]:
        """Its symbol, and the number that this is multiplied by to give the factor."""
        layout, lengths, axes = self.layout, self.structure.lengths, self.layout.geometry.axis_names
        lengths = lengths if len(lengths) > 1 else lengths * len(axes)  # a mesh has one for all
        name, size = layout.names[factor.index], 1 / self.scales[factor.index]
        if factor.kind == "potential":
            source, name = name, self.unused("psi" if layout.channels == 1 else f"psi_{name}")
            laplacian = " + ".join(f"{name}_{axis}{axis}" for axis in axes)
            self.where[name] = (
                f"solves {laplacian} = -({source} - its mean), and is 0 on any wall: "
                "for a vorticity, the stream function"
            )
            size /= min(lengths) ** 2
        size *= math.prod(length**n for length, n in zip(lengths, factor.orders, strict=True))
        return Symbol(name, "".join(a * n for a, n in zip(axes, factor.orders, strict=True))), size

    def monomials(self, term: Term, scaling: int, weight: Any) -> Iterator[tuple[Monomial, Any]]:
        """Of a term of the channels over their scales, times a function of the inputs."""
        known: Monomial = ()
        if scaling:
            index, power, typical = self.structure.scalings[scaling - 1]
            known = ((Symbol(self.layout.input_names[index]), power),)
            weight = weight / typical**power
        for factors in _differentiated(term):
            named = [self._factor(each) for each in factors]
            yield (
                known + monomial(symbol for symbol, _ in named),
                weight * math.prod(size for _, size in named),
            )
