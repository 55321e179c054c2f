"""A field's physics, fitted between the rounds that choose the network's terms."""

from dataclasses import replace
from itertools import combinations_with_replacement as multisets
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_node.data.calculus import Scheme
from lit_node.explain.equation import selection
from lit_node.networks.field.known import FieldPhysics
from lit_node.networks.field.terms import Entry, library, local_terms
from lit_node.numerics.integrate import inputs_within
from lit_node.support.errors import require
from lit_node.training.field import maps
from lit_node.training.field.linearisation import linearise
from lit_node.training.field.shooting import Shots, all_misses
from lit_node.training.field.stages import FieldTraining, Stage
from lit_node.training.method import Position

# Of a parameter, for differences of rollouts in single precision.
_NUDGE = 1e-2
# The values on which the physics is likened to the network's terms.
_LIKENED, _FEWEST_SAMPLES = 2**14, 6
# The intervals from which the standard errors are found.
_ERROR_SAMPLES = 32
# Gauss-Newton steps of the physics alone, until one gains less than this share.
_ITERATIONS, _SETTLED = 30, 1e-3
# Beside the network's terms, no step moves a parameter by more than this share of itself.
_TRUSTED = 0.5


class PhysicsTraining(FieldTraining):
    """Before each round, the parameters take a Gauss-Newton step in which the network's weights
    and maps are free too (variable projection). The closure and the modal correction could mimic
    the physics, so the parameters are held while those train."""

    @property
    def physics(self) -> FieldPhysics:
        return self.network.physics  # type: ignore[return-value]

    @property
    def finished(self) -> bool:
        return bool(self.best.weights) if self.settings.physics_only else super().finished

    def _round(self, stage: Stage, position: Position) -> bool:
        if not self.best.weights:
            self._alone(self._shots(stage))
            if self.settings.physics_only:
                self.solver = self.validation.judge(self.solver, self.best)[0]
                return True
        elif self.attempt.rounds and stage.name != "modes" and len(self.physics.guesses):
            shots, starts = self._shots(stage), self.attempt.starts
            step = self._estimate(shots, shots.states[:, 0] if starts is None else starts)
            reach = _TRUSTED * self._sizes()
            self._put(self.physics.values + step / (step / reach).abs().max().clamp(min=1), shots)
        return super()._round(stage, position)

    def _back_to_best(self) -> None:
        """Each stage ends here, so the errors are those of the model that is kept."""
        super()._back_to_best()
        if len(self.physics.guesses) and not len(self.network.modal.forcing):
            shots = self.source.draw(_ERROR_SAMPLES, 1, self.generator(0))
            self._estimate(shots, shots.states[:, 0])
            self.best.weights["known.errors"] = self.physics.errors.clone()

    def _sizes(self) -> Tensor:
        return torch.maximum(self.physics.values.abs(), 1e-3 * self.physics.sizes)

    def _misses(self, shots: Shots, starts: Tensor) -> Tensor:
        return all_misses(self.network, self.solver, shots, starts.to(self.device))

    def _loss(self, shots: Shots) -> float:
        loss = (shots.weights * self._misses(shots, shots.states[:, 0]).square()).sum()
        return float(loss.nan_to_num(torch.inf, torch.inf))

    def _alone(self, shots: Shots) -> None:
        """Fit the physics with no network, under the scheme and solver that suit it."""
        network, physics = self.network, self.physics
        self._liken(shots, True)
        for _ in range(_ITERATIONS):
            tried = []
            for compact in (False, True):
                network.structure = replace(network.structure, scheme=Scheme(compact))
                for solver in self.ladder.near(own := self.solver, 0, 1, 3):
                    self.solver = solver
                    loss = self._loss(shots)
                    tried.append(
                        (self.ladder.priced(loss, self.solver), loss, compact, self.solver)
                    )
                self.solver = own
            _, loss, compact, self.solver = min(tried, key=lambda each: each[0])
            network.structure = replace(network.structure, scheme=Scheme(compact))
            require(
                np.isfinite(loss),
                "The physics blows up within one snapshot interval. Check its signs, and give its "
                "parameters closer first values.",
            )
            self.epoch_losses[:] = [torch.tensor(loss**0.5)]
            if not len(physics.guesses):
                return
            before, step = physics.values, self._estimate(shots, shots.states[:, 0])
            for share in (1, 0.3, 0.1, 0.01, 0):
                self._put(before + share * step, shots)
                if (lower := self._loss(shots)) < loss:
                    break
            if not lower < (1 - _SETTLED) * loss:
                return

    def _put(self, values: Tensor, shots: Shots) -> None:
        self.physics.put(values)
        self._liken(shots, False)

    @torch.no_grad()
    def _liken(self, shots: Shots, leave_out: bool) -> None:
        """Regress the physics on the network's terms, and find those that a parameter scales."""
        network, physics = self.network, self.physics
        count = max(_FEWEST_SAMPLES, _LIKENED // network.centre.numel())
        part = shots[next(iter(shots.by_mesh()))][:count]
        rate: Any = part.rate(network)
        states = part.states[:, 0]
        inputs = None if part.inputs is None else inputs_within(part.inputs[:, 0], 0)
        terms = library(network.grid.ndim, len(network.pace), [])
        terms = terms if leave_out else [each for each in terms if each.is_linear]
        values = rate.factors(states.movedim(-1, 1), inputs).terms(terms).flatten(2)
        scalings = rate.scalings(inputs).expand(len(states), -1)
        columns = torch.einsum("btp,bs->bpst", values, scalings).flatten(2)
        pairs = [(s, term) for s in range(scalings.shape[1]) for term in terms]
        complexity = np.array([term.complexity + bool(s) for s, term in pairs])

        def rates(values: Tensor) -> Tensor:
            before = physics.values
            physics.put(values)
            found = physics.standardised(rate.own, rate.geometry, states, inputs) / rate.pace
            physics.put(before)
            return found.flatten(2)

        def like(target: Tensor, channel: int) -> tuple[dict[Entry, float], float]:
            free = rate.parts.free[channel].flatten()
            tensors = columns[:, free].flatten(0, 1), target[:, channel, free].flatten()
            table, goal = (each.double().cpu().numpy() for each in tensors)
            fit = selection.shortest(
                table, goal, complexity, selection.LEARNED, selection.MOST_TERMS
            )
            found = zip(pairs, fit.weights.tolist(), strict=True)
            return {Entry(channel, *pair): weight for pair, weight in found if weight}, fit.left

        whole, channels = rates(physics.values), range(len(network.pace))
        require(
            whole.isfinite().all(),
            "The physics gives NaN or infinity at some of the data. Clamp what goes into its "
            "roots, logarithms and quotients.",
        )
        physics.likeness = {e: weight for c in channels for e, weight in like(whole, c)[0].items()}
        for nudge in (_NUDGE * physics.sizes).diag() if leave_out else ():
            effect = rates(physics.values + nudge) - whole
            for entries, left in (like(effect, channel) for channel in channels):
                # About the data's mean, a product also has terms of lower degree. Those stay.
                degree = max((len(each.term.factors) for each in entries), default=0)
                if left <= selection.MOST_LEFT:
                    physics.left_out |= {e.term for e in entries if len(e.term.factors) == degree}

    @torch.no_grad()
    def _estimate(self, shots: Shots, starts: Tensor) -> Tensor:
        """The Gauss-Newton step of the parameters. It also sets their standard errors."""
        physics, values, sizes = self.physics, self.physics.values, _NUDGE * self._sizes()
        sets = [self._misses(shots, starts)]
        for nudge in sizes.diag():
            ends = []
            for sign in (-1, 1):
                physics.put(values + sign * nudge)
                ends.append(self._misses(shots, starts))
            sets.append((ends[0] - ends[1]) / 2)
        physics.put(values)
        missed = torch.stack(sets, 1)
        if not missed.isfinite().all():
            return torch.zeros_like(values)
        weighted = (missed * shots.weights[:, None].sqrt()).flatten(2).double()
        by_segment = weighted @ weighted.mT
        gram = by_segment.sum(0)
        if self.network.structure.entries:
            gram = self._profiled(shots, starts.to(self.device), missed, gram.diagonal())
        lengths = gram.diagonal()[1:].sqrt()
        inverse = torch.linalg.pinv(
            gram[1:, 1:] / lengths.outer(lengths).clamp(min=1e-300), rtol=1e-8
        )
        inverse = inverse / lengths.outer(lengths).clamp(min=1e-300)
        # Misses within a segment are alike, so each segment counts as one draw (Huber and White).
        pulls = by_segment[:, 1:, 0] - by_segment[:, 1:, 0].mean(0)
        sandwich = (inverse @ pulls.T @ pulls @ inverse).diagonal()
        independent = inverse.diagonal() * gram[0, 0] / (shots.weights[:, 1:] > 0).sum()
        errors = torch.maximum(sandwich, independent).sqrt() * sizes
        physics.errors.copy_(torch.where(lengths > 0, errors, torch.inf))
        return inverse @ gram[1:, 0] * sizes

    def _profiled(self, shots: Shots, starts: Tensor, missed: Tensor, squares: Tensor) -> Tensor:
        """The sets' products with each other, once the weights and maps have taken what they can.

        The normal equations give each set's square, so products come from squares of sums.
        """
        network, structure = self.network, self.network.structure
        mapped = structure.mapped if shots.times.shape[1] == 2 else ()
        local = [
            t
            for t in local_terms(network.grid.ndim, len(network.pace))
            if t in {e.term for e in mapped}
        ]
        terms = list(dict.fromkeys([*local, *(each.term for each in structure.entries)]))
        gains = (squares[0] / squares.clamp(min=1e-300)).sqrt().clamp(max=1e6)
        pairs = list(multisets(range(len(squares)), 2))
        sums = [
            (missed[:, a] * float(gains[a]) + missed[:, b] * float(gains[b])) / 2 for a, b in pairs
        ]
        found = linearise(
            self.dynamics, self.solver, shots, starts, torch.stack(sums, 1), terms, len(local), True
        )
        gram, moments, totals = found.gram, found.moments, found.totals
        if points := found.points:
            places = [(e.channel, e.scaling * len(local) + local.index(e.term)) for e in mapped]
            taken = maps.absorbed(maps.ridged(points.gram), points.moments, points.cross, places)
            gram, moments, totals = gram - taken[0], moments - taken[1], totals - taken[2]
        scalings = 1 + len(structure.scalings)
        # A mapped term's weight is only its map's mean, which is free already.
        own = [e for e in structure.entries if e not in mapped]
        rows = [(e.channel * scalings + e.scaling) * len(terms) + terms.index(e.term) for e in own]
        ridged = gram[rows][:, rows] + 1e-6 * found.sizes[rows].diag()
        totals = totals - (moments[rows] * torch.linalg.solve(ridged, moments[rows])).sum(0)
        left, result = (
            dict(zip(pairs, totals, strict=True)),
            totals.new_zeros(len(gains), len(gains)),
        )
        for a, b in pairs:
            result[a, b] = result[b, a] = 2 * left[a, b] - (left[a, a] + left[b, b]) / 2
        return result / gains.outer(gains)
