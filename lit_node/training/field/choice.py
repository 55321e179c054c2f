"""The linear problem of a round: which terms and maps would best explain the data's change.

Maps are random effects and weights fixed effects, as in a linear mixed model. Each is chosen in
turn, with the other fitted.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lit_node.networks.field.terms import Entry
from lit_node.numerics.sparse_regression import Selection, eliminate, select
from lit_node.training.field import maps
from lit_node.training.field.linearisation import Equations

# A term must explain this share of what is left, and a little more for each factor or derivative,
# so that of two terms that fit alike the simpler wins.
WORTH_A_TERM, _PER_COMPLEXITY = 0.01, 0.05
# The prior on the coefficients. A term this many times the data's change costs as much as the
# present misses do, so large terms may cancel each other only in a model that fits closely.
_LARGEST_TERM = 30
_FAR_BETTER = 0.1
_BARRED = 1e12
_ALTERNATIONS = 3
# The per-point sums are in single precision, which leaves this much of a column's square unsure.
_UNSURE = 1e-6


class Choice(NamedTuple):
    """Weights and maps (point,) by their terms, and the squared miss that they should leave."""

    weights: dict[Entry, float]
    maps: dict[Entry, Tensor]
    residual: float


@dataclass
class LinearProblem:
    """`columns` names those of the equations, and `present` is the model that they linearise.

    `change` is the data's own squared change, and `floor` the miss that round-off would leave.
    """

    equations: Equations
    columns: Sequence[Entry]
    present: Choice
    change: float
    floor: float

    def __post_init__(self) -> None:
        own, self.numbers = self.equations, {entry: n for n, entry in enumerate(self.columns)}
        self.channels = self.columns[-1].channel + 1
        self._expect(self.present.residual)
        complexity = np.array([e.term.complexity + bool(e.scaling) for e in self.columns])
        self.prices = WORTH_A_TERM / self.channels * (1 + _PER_COMPLEXITY * complexity)
        # From here on the target is the misses plus what the present model explains.
        weights = self._dense(self.present.weights)
        explained = own.gram @ weights
        self.totals = own.totals + weights @ (2 * own.moments + explained[:, None])
        if points := own.points:
            self.values = torch.zeros_like(points.moments[..., 0])
            for entry, values in self.present.maps.items():
                channel, column = self.place(entry)
                self.values[channel, :, column] = values
            mapped, shared = (points.gram @ self.values[..., None]), self._shared(weights)
            self.point_moments = points.moments + mapped + shared
            added = self.values[..., None] * (2 * points.moments + mapped + 2 * shared)
            self.totals = self.totals + added.sum((0, 1, 2))
            crossed = torch.einsum("cpk,cpkn->cn", self.values.to(points.cross), points.cross)
            explained = explained + crossed.flatten()
            self.point_gram = maps.ridged(points.gram, self.shrinkage)
        self.moments = own.moments + explained[:, None]

    def _expect(self, residual: float) -> None:
        """Set the prior, for a model that will leave this much unexplained."""
        self.shrinkage = residual / self.change / _LARGEST_TERM**2
        self.prior = self.shrinkage * self.equations.sizes

    def solve_boldly(self, choices: list[Choice], most_terms: int) -> list[Choice]:
        """Choices of up to `most_terms` with no prior to speak of, or none unless far better.

        Channels that move together need many large terms that cancel, and neither a small budget
        nor a prior that is scaled by the present misses lets those in. It changes the prior.
        """
        self._expect(_FAR_BETTER**2 * choices[0].residual)
        gram = (self.equations.gram + self.prior.diag()).cpu().numpy()
        moments, count = self.moments[:, 0].cpu().numpy(), 2 * most_terms * self.channels
        start = [self.columns[n] for n in eliminate(gram, moments, self.prices, count)]
        found = self._select([], start, most_terms, len(choices))
        if min(each.residual for each in found) < _FAR_BETTER * min(c.residual for c in choices):
            return [self._choice(each, [], n) for n, each in enumerate(found)]
        return []

    def bar(self, unwanted: Callable[[Entry], bool]) -> None:
        self.prices[[unwanted(entry) for entry in self.columns]] = _BARRED

    def _dense(self, weights: dict[Entry, float]) -> Tensor:
        dense = torch.zeros_like(self.equations.sizes)
        dense[[self.numbers[each] for each in weights]] = dense.new_tensor([*weights.values()])
        return dense

    def _shared(self, weights: Tensor) -> Tensor:
        """What these weights explain of each point's moments."""
        assert self.equations.points
        cross = self.equations.points.cross
        return (cross @ weights.view(self.channels, 1, -1, 1).to(cross)).double()

    def place(self, entry: Entry) -> tuple[int, int]:
        """A mapped term's channel, and its column among each point's."""
        assert self.equations.points
        own = self.numbers[entry] % (len(self.columns) // self.channels)
        return entry.channel, self.equations.points.columns.index(own)

    def solve(self, most_terms: int, most_maps: int, room: int) -> list[Choice]:
        """A choice for each set of misses, with at most so many terms and maps a channel."""
        weights, picks = self.present.weights, []
        if points := self.equations.points:
            for _ in range(_ALTERNATIONS):
                dense = self._dense(weights)
                left = self.totals[0] - dense @ (
                    2 * self.moments[:, 0] - self.equations.gram @ dense
                )
                moments = (self.point_moments - self._shared(dense))[..., 0]
                found = maps.choose(self.point_gram, moments, float(left), most_maps)[:room]
                every = len(self.columns) // self.channels
                picks = [self.columns[c * every + points.columns[k]] for c, k in found]
                weights = self._weights(self._select(picks, weights, most_terms, 1)[0])
        selections = self._select(picks, weights, most_terms, len(self.totals))
        return [self._choice(each, picks, n) for n, each in enumerate(selections)]

    def _weights(self, selection: Selection) -> dict[Entry, float]:
        entries = (self.columns[number] for number in selection.columns)
        return dict(zip(entries, selection.weights.tolist(), strict=True))

    def _select(
        self, mapped: list[Entry], start: Iterable[Entry], most: int, sets: int
    ) -> list[Selection]:
        """The terms, once the maps have taken what they can (Frisch and Waugh, 1933)."""
        gram, moments, totals = self.equations.gram + self.prior.diag(), self.moments, self.totals
        if mapped:
            assert self.equations.points
            places, cross = [self.place(each) for each in mapped], self.equations.points.cross
            taken = maps.absorbed(self.point_gram, self.point_moments, cross, places)
            gram = gram - taken[0] + _UNSURE * gram.diagonal().diag()
            moments, totals = moments - taken[1], totals - taken[2]
        prices, gram_array = self.prices.copy(), gram.cpu().numpy()
        # A mapped term always has a weight too, for its map's mean.
        prices[[self.numbers[each] for each in mapped]] = 0
        first = [self.numbers[each] for each in dict.fromkeys([*start, *mapped])]
        most = most * self.channels + len(mapped)
        return [
            select(gram_array, own, total, prices, first, most, self.floor)
            for own, total in zip(moments.T.cpu().numpy()[:sets], totals.tolist(), strict=False)
        ]

    def _choice(self, selection: Selection, mapped: list[Entry], number: int) -> Choice:
        """Each map moves on from where it is, so that one that already fits stays put."""
        weights = self._weights(selection)
        found: dict[Entry, Tensor] = {}
        for channel in {entry.channel for entry in mapped}:
            assert self.equations.points
            own = [entry for entry in mapped if entry.channel == channel]
            rows = [self.place(entry)[1] for entry in own]
            start = self.values[channel][:, rows]
            for column, entry in enumerate(own):
                if entry in self.present.maps:
                    start[:, column] += self.present.weights[entry] - weights[entry]
            left = self.point_moments[..., number] - self._shared(self._dense(weights))[..., 0]
            gram, ridged = (
                g[channel][:, rows][:, :, rows]
                for g in (self.equations.points.gram, self.point_gram)
            )
            values = start + torch.linalg.solve(
                ridged, left[channel][:, rows] - (gram @ start[..., None])[..., 0]
            )
            found |= dict(zip(own, values.T, strict=True))
        for entry, values in found.items():
            weights[entry] += float(values.mean())
        return Choice(
            weights, {e: values - values.mean() for e, values in found.items()}, selection.residual
        )
