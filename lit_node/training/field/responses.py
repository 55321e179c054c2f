"""What each candidate term would do to the misses, to first order, in two approximations.

They serve only to choose terms and to precondition. The gradient that fits the terms is exact.
Each yields, for every snapshot after the first, each channel's columns (sample, term, *space), and
what those should explain: (channel, sample, set, *space).
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from lit_node.networks.field.rate import Rate
from lit_node.networks.field.terms import Term
from lit_node.numerics.exponential import phi_functions
from lit_node.numerics.integrate import Solver, inputs_within
from lit_node.training.field.shooting import Shots

Responses = Iterator[tuple[list[Tensor], Tensor]]
_SIMPSON = (1 / 6, 4 / 6, 1 / 6)


@dataclass(frozen=True)
class Linearisation:
    """About the model's rollouts from `starts`.

    `missed` is (sample, set, snapshot, *space, channel).
    """

    rate: Rate
    solver: Solver
    shots: Shots
    starts: Tensor
    missed: Tensor
    terms: Sequence[Term]

    def _intervals(self) -> Iterator[tuple[Tensor, list[tuple[Tensor, Tensor | None]], Tensor]]:
        """Each interval's length, the rollout's states and inputs at even nodes, and the misses."""
        shots, state, plan = self.shots, self.starts, self.solver.plan(self.shots.times)
        # A single interval gets a midpoint. A longer segment has enough nodes without.
        pieces = 1 if len(plan) > 1 else 2
        for index, substeps in enumerate(plan):
            inputs = None if shots.inputs is None else shots.inputs[:, index]
            time, span = shots.times[:, index], shots.times[:, index : index + 2].diff()[:, 0]
            nodes = [(state, inputs_within(inputs, 0))]
            for piece in range(pieces):
                held, count = (
                    inputs_within(inputs, (piece + 0.5) / pieces),
                    math.ceil(substeps / pieces),
                )
                state = self.solver.advance(self.rate, state, time, span / pieces, count, held)
                nodes.append((state, inputs_within(inputs, (piece + 1) / pieces)))
            yield span, nodes, self.missed[:, :, index + 1]
            state = self.rate.with_given(state, shots.states[:, index + 1])

    def _columns(self, state: Tensor, inputs: Tensor | None) -> list[Tensor]:
        values = self.rate.factors(state.movedim(-1, 1), inputs).terms(self.terms)
        return [self.rate.balanced(values, channel) for channel in range(self.rate.channels)]

    @torch.no_grad()
    def propagated(self) -> Responses:
        """Adding w T(u) to the rate moves the end of an interval h by about w J, where

            J = integral from 0 to h of exp(L (h - s)) T(u(s)) ds.

        That is right however stiff L is, but leaves out how the other terms carry the change along.
        """
        rate, calculus, channels = self.rate, self.rate.calculus, range(self.rate.channels)
        sums: list[Any] = [0.0] * rate.channels
        before: list[Tensor] = []
        for span, nodes, missed in self._intervals():
            own = rate.matrix(nodes[0][1])
            own = own if own.shape[2] == 1 else own.diagonal(0, 1, 2).movedim(-1, 1)[:, :, None]
            step = span.reshape(-1, *[1] * (own.ndim - 1)) / (len(nodes) - 1)
            decay, first, second, _ = phi_functions(step * own)
            pace = step * rate.pace[:, None]
            factors = [x.to(own.dtype) for x in (decay, pace * (first - second), pace * second)]
            for number, node in enumerate(nodes):
                if number or not before or rate.structure.forced:
                    after = [calculus.to_modes(x, c) for c, x in enumerate(self._columns(*node))]
                for c in channels if number else ():
                    decayed, early, late = (each[:, c] for each in factors)
                    sums[c] = (early * before[c]).addcmul_(late, after[c]).add_(decayed * sums[c])
                before = after
            yield (
                [calculus.from_modes(sums[c], c) * rate.free[c] for c in channels],
                missed.movedim(-1, 0),
            )

    @torch.no_grad()
    def collocated(self) -> Responses:
        """The equation error: bend the rollout v so that it meets the data, and ask that

            v(h) - v(0) = integral from 0 to h of f(v(s)) + w T(v(s)) ds.

        That holds point by point, so it suits maps, and it needs no model to start from.
        """
        rate, sums = self.rate, [0.0] * self.rate.channels
        time, sets = self.shots.times[:, 0], self.missed.shape[1]
        for span, nodes, missed in self._intervals():
            left, single = missed.clone(), len(nodes) == len(_SIMPSON)
            span = span.reshape(-1, *[1] * (missed.ndim - 2)).to(missed)
            for number, (state, inputs) in enumerate(nodes):
                weight, share = span * (_SIMPSON[number] if single else 0.5), single * number / 2
                columns = self._columns(state + share * missed[:, 0], inputs)
                sums = [
                    s + x * (weight * p) for s, x, p in zip(sums, columns, rate.pace, strict=True)
                ]
                own = rate(state, time, inputs) if share else 0
                for each in range(sets if share else 0):
                    left[:, each] -= weight * (
                        rate(state + share * missed[:, each], time, inputs) - own
                    )
            yield sums, left.movedim(-1, 0)  # type: ignore[misc]
