"""Tuning reduced models on the validation data."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import torch

from lit_node.evaluation.reduced import references
from lit_node.evaluation.reduced.inference import Intervals, Operators, Scheme, Terms, term_pairs
from lit_node.evaluation.reduced.projection import Projection, Trial
from lit_node.numerics.inputs import find_smooth
from lit_node.numerics.reduced import InputMap, Reference

_RANKS = (2, 4, 8, 12, 16, 24, 32, 48, 64, 96, 128)
# The cost of a fit grows as the cube of this number.
_MOST_TERMS = 400
# Rates at which what has no dynamics of its own may fade, per interval. An ODE's solver can follow
# the first ones; at the last, that part is gone after one interval.
FADINGS, _AT_ONCE = (0, 1 / 256, 1 / 64, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1, 2), 1e9
# Where the data cannot tell the rates apart, as when all runs start alike, a gentle one is taken.
_GENTLE, _INDIFFERENT = 1 / 16, 1e-4


@dataclass(frozen=True)
class Candidate:
    """A reduced model, and its error in tuning. `fading` is per unit of the data's time."""

    reference: Reference
    inputs: InputMap
    settings: dict[str, Any] = field(default_factory=dict)
    operators: Operators | None = None
    fading: float = math.inf
    error: float = math.inf

    @property
    def rank(self) -> int:
        return self.operators.rank if self.operators else 0

    def mapped(self, inputs: np.ndarray) -> np.ndarray:
        return self.inputs.apply(torch.from_numpy(inputs)).numpy()

    def path(self, times: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """The reference's coefficients. It depends only on inputs that keep their first value."""
        known = torch.from_numpy(self.mapped(inputs[:1]))
        return self.reference.at(torch.tensor(times), known)[0].numpy()


def best(candidates: Iterable[Candidate]) -> Candidate | None:
    return min(candidates, key=lambda each: each.error, default=None)


class Search:
    """Finds the best model of each family. `tried` counts the models that it has scored."""

    def __init__(self, projection: Projection) -> None:
        self.projection, self.maps, self.tried = (
            projection,
            references.input_maps(projection.series),
            0,
        )

    @cached_property
    def mean(self) -> Candidate:
        return self.scored(Candidate(references.mean(self.projection), self.maps["plain"]))

    @cached_property
    def cycle(self) -> Candidate | None:
        """None unless a cycle does better than the mean."""
        found = best(
            self.scored(Candidate(reference, self.maps["plain"], settings))
            for reference, settings in references.cycles(self.projection)
        )
        return found if found and found.error < self.mean.error else None

    @cached_property
    def interpolation(self) -> Candidate | None:
        found = references.interpolations(self.projection, self.maps)
        return best(self.scored(Candidate(*each)) for each in found)

    def dynamics(
        self, base: Candidate, quadratic: bool, scheme: Scheme, ode: bool = False
    ) -> Candidate | None:
        """The best operators for the anomalies about `base`. An `ode` is for a solver to step."""
        series, modes = self.projection.series, self.projection.modes
        constant = references.constant_inputs(series)
        terms: Terms = "quadratic" if quadratic else "bilinear" if constant.any() else "linear"
        anomalies = [s.coefficients - base.path(s.times, s.inputs) for s in series]
        smooth = np.array(find_smooth([each.inputs for each in series]), dtype=bool)
        if ode:  # a solver holds a given field over each interval
            smooth[len(self.projection.layout.input_names) :] = False
        holdings = [smooth, np.zeros_like(smooth)] if smooth.any() else [smooth]
        ranks = [
            rank
            for rank in sorted({min(each, modes) for each in _RANKS})
            if rank and term_pairs(terms, len(constant), rank).shape[1] <= _MOST_TERMS
        ]
        found: list[Candidate] = []
        for (name, inputs), holding in product(self.maps.items(), holdings):
            own = replace(base, inputs=inputs)
            mapped = [
                replace(each, coefficients=values, inputs=own.mapped(each.inputs))
                for each, values in zip(series, anomalies, strict=True)
            ]
            intervals = Intervals(mapped, self.projection.interval)
            for rank in ranks:
                settings = base.settings | {"terms": terms, "modes": rank, "scheme": scheme}
                settings |= {"inputs": name} if len(self.maps) > 1 else {}
                operators = intervals.infer(terms, rank, scheme, holding)
                fadings = FADINGS if ode else (*FADINGS, _AT_ONCE)
                found.append(
                    self.scored(replace(own, settings=settings, operators=operators), fadings)
                )
            # The other forms of the inputs are tried only at the rank that did best.
            ranks = [winner.rank] if (winner := best(found)) else []
        return best(found)

    def relaxation(self, base: Candidate) -> Candidate:
        """`base`, with an anomaly that fades. One or two validation starts say little of how fast,
        so starts along the training data count too."""
        trials = self.projection.trials + self.projection.training_trials()
        fading = self.scored(base, FADINGS, trials).fading
        return self.scored(base, [fading * self.projection.interval])

    def luck(self, values: float) -> float:
        """The least of k errors that each rest on n values is too low by about this factor,
        exp sqrt(log k / n)."""
        return math.exp(math.sqrt(math.log(self.tried + 1) / max(values, 1)))

    def clearly_beats(self, first: Candidate, second: Candidate) -> bool:
        snapshots = sum(len(trial.rows) - 1 for trial in self.projection.trials)
        return first.error * self.luck(self.projection.dimension * snapshots) < second.error

    def scored(
        self,
        candidate: Candidate,
        fadings: Sequence[float] = (_AT_ONCE,),
        trials: Sequence[Trial] = (),
    ) -> Candidate:
        """With its best operators and rate of fading, by the mean error on the validation trials.

        The squared error is that of the leading coefficients plus that of the rest, so the two
        choices can be made together without forming a single state.
        """
        trials = trials or self.projection.trials
        rank, operators = candidate.rank, candidate.operators
        rates = np.array(fadings) / self.projection.interval
        anomalies = [t.coefficients - candidate.path(t.times[t.rows], t.inputs) for t in trials]
        paths = [np.zeros((1, len(trial.times), 0)) for trial in trials]
        if operators:
            starts, known = (
                [a[0, :rank] for a in anomalies],
                [candidate.mapped(t.inputs) for t in trials],
            )
            paths = operators.rollouts(starts, [trial.times for trial in trials], known)
        errors = np.zeros((len(paths[0]), len(rates)))
        for trial, anomaly, path in zip(trials, anomalies, paths, strict=True):
            rest = trial.rest + np.square(anomaly[:, rank:]).sum(1)
            overlap = trial.overlap + anomaly[:, rank:] @ anomaly[0, rank:]
            left = np.exp(-rates[:, None] * (trial.times[trial.rows] - trial.times[0]))
            trailing = (rest - 2 * left * overlap + left**2 * rest[0]).clip(0)
            size = np.mean((trial.rest + np.square(trial.coefficients).sum(1))[1:]) + 1e-300
            with np.errstate(all="ignore"):
                leading = np.square(path[:, trial.rows] - anomaly[:, :rank]).sum(-1)
                errors += np.sqrt((leading[:, None] + trailing)[..., 1:] / size).mean(-1)
        errors = np.where(np.isnan(errors), np.inf, errors / len(trials))
        self.tried += len(errors)
        biased = errors + _INDIFFERENT * (np.array(fadings) != _GENTLE)
        which, rate = np.unravel_index(biased.argmin(), errors.shape)
        if operators:
            operators = replace(operators, weights=operators.weights[which, None])
        error = float(errors[which, rate])
        return replace(candidate, operators=operators, fading=float(rates[rate]), error=error)
