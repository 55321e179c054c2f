"""The normal equations of all the candidate terms."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lit_node.data.projection import Projection
from lit_node.model.dynamics import NeuralDynamics
from lit_node.networks.field.terms import Term
from lit_node.numerics.integrate import Solver, inputs_within
from lit_node.support.ranks import summed
from lit_node.training.field.responses import Linearisation
from lit_node.training.field.shooting import Shots, field_of

# Of a column's own square, and of a constant's: it keeps round-off from passing for a term.
_RIDGE = 1e-11
# Single precision leaves this share of what the projection takes away unsure.
_CANCELLED = 1e-6
# Of each term's values, that are held at once.
_COPIES = 8


class PointEquations(NamedTuple):
    """The normal equations of a few `columns` of each channel, kept apart for every point.

    `gram` is (channel, point, few, few), `moments` (channel, point, few, set), and `cross`
    (channel, point, few, column of that channel).
    """

    columns: list[int]
    gram: Tensor
    moments: Tensor
    cross: Tensor


class Equations(NamedTuple):
    """The normal equations over columns (channel, scaling, term), for several sets of misses r.

    `gram` is J'J, `moments` has J'r for each set, and `totals` each r'r. `sizes` are the columns'
    squares before any projection, less what a constant could cancel.
    """

    gram: Tensor
    moments: Tensor
    totals: Tensor
    sizes: Tensor
    points: PointEquations | None


def linearise(
    dynamics: NeuralDynamics,
    solver: Solver,
    shots: Shots,
    starts: Tensor,
    missed: Tensor,
    terms: Sequence[Term],
    local: int,
    collocated: bool,
) -> Equations:
    """For misses (sample, set, snapshot, *space, channel). The first `local` terms may get maps."""
    network = field_of(dynamics)
    sets = missed.shape[1]
    shape = channels, scalings, _ = (
        len(network.pace),
        1 + len(network.structure.scalings),
        len(terms),
    )
    gram = missed.new_zeros(*shape, *shape, dtype=torch.float64)
    removed, moments, totals = (
        torch.zeros_like(gram),
        gram.new_zeros(*shape, sets),
        gram.new_zeros(sets),
    )
    few = (channels, network.grid.size, scalings * local)
    point_gram, point_moments = gram.new_zeros(*few, few[2]), gram.new_zeros(*few, sets)
    cross = missed.new_zeros(*few, scalings * len(terms))

    for rows in shots.chunks(_COPIES * len(terms)):
        part = shots[rows]
        rate = part.rate(network)
        # No projection can be taken apart by points, so maps are chosen as if there were none.
        projection = None if local else rate.projection
        about = Linearisation(rate, solver, part, starts[rows], missed[rows], terms)
        exact = collocated or local or not rate.structure.entries
        for index, (found, misses) in enumerate(
            about.collocated() if exact else about.propagated()
        ):
            inputs = None if part.inputs is None else inputs_within(part.inputs[:, index], 0.5)
            sizes = rate.scalings(inputs).expand(len(part), -1)
            roots = part.weights[:, index + 1].movedim(-1, 1).flatten(2).sqrt()
            misses = misses.flatten(3)
            for c in range(channels):
                columns, own = (
                    each * roots[:, c, None] for each in (found[c].flatten(2), misses[c])
                )
                precise = columns.double()
                gram[c, :, :, c] += _scaled_gram(precise, precise, sizes)
                moments[c] += _scaled_moments(precise, own, sizes)
                totals += own.double().square().sum((0, 2))
                if local:
                    every = columns.permute(2, 0, 1).contiguous()[:, :, None] * sizes[..., None]
                    some = every[..., :local].flatten(2).mT
                    point_gram[c].baddbmm_(some.double(), some.double().mT)
                    point_moments[c] += some @ own.permute(2, 0, 1)
                    cross[c].baddbmm_(some, every.flatten(2))
            if projection:
                # It takes away each column's gradient part, and with it the product of any two.
                vector = projection.channels
                columns, own = (_pressures(projection, each, roots) for each in (found, misses))
                for c, first in zip(vector, columns, strict=True):
                    moments[c] -= _scaled_moments(first, own.sum(0), sizes)
                    for d, second in zip(vector, columns, strict=True):
                        removed[c, :, :, d] += _scaled_gram(first, second, sizes)

    gram, removed, moments, totals, *points = summed(
        [gram, removed, moments, totals, point_gram, point_moments, cross]
    )
    gram, removed = (each.reshape(math.prod(shape), -1) for each in (gram, removed))
    ridge = _RIDGE * (gram.diagonal() + 1) + _CANCELLED * removed.diagonal()
    sizes = gram.diagonal().clone()
    if not terms[0].factors:
        own = torch.arange(len(gram), device=gram.device)
        constant = own - own % len(terms)
        sizes = (sizes - gram[own, constant].square() / (sizes + ridge)[constant]).clamp(min=0)
    numbers = [s * len(terms) + term for s in range(scalings) for term in range(local)]
    return Equations(
        gram - removed + ridge.diag(),
        moments.flatten(0, 2),
        totals,
        sizes,
        PointEquations(numbers, *points) if local else None,
    )


def _scaled_gram(first: Tensor, second: Tensor, scalings: Tensor) -> Tensor:
    """A scaling is one number per sample, so it can be applied after the sum over points."""
    pairs = scalings.double()[:, :, None] * scalings[:, None]
    return torch.einsum("bfg,bst->fsgt", pairs, first @ second.mT)


def _scaled_moments(columns: Tensor, misses: Tensor, scalings: Tensor) -> Tensor:
    return torch.einsum("bf,bts->fts", scalings.double(), columns @ misses.double().mT)


def _pressures(projection: Projection, fields: Any, roots: Tensor) -> Tensor:
    """`Projection.pressure` of each component of fields (channel, sample, field, ...), weighted."""
    calculus, lead = projection.calculus, projection.channels[0]
    unit = (roots[:, lead] / calculus.volumes.flatten().sqrt()).amax(1) / abs(projection.factors[0])
    parts = (fields[c].reshape(*fields[c].shape[:2], *calculus.shape) for c in projection.channels)
    found = [calculus.values(projection.pressure(part, axis)) for axis, part in enumerate(parts)]
    return (torch.stack(found).flatten(3) * unit[:, None, None]).double()
