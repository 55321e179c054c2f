"""One round of fitting the terms: linearise, choose a few, and fit those through the solver."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from lit_node.data.calculus import Scheme
from lit_node.model.dynamics import NeuralDynamics
from lit_node.networks.field.terms import Entry, Term, local_terms
from lit_node.numerics.integrate import Solver
from lit_node.numerics.quasi_newton import minimise
from lit_node.training.field.choice import Choice, LinearProblem
from lit_node.training.field.discretisation import Ladder, schemes
from lit_node.training.field.linearisation import linearise
from lit_node.training.field.maps import map_steps
from lit_node.training.field.shooting import Shots, all_misses, calls, field_of, loss_of

# Another scheme must do this much better, so that the choice does not flicker.
_WORTH_A_SCHEME = 0.97
# The linearised problem has a column for every term, so it takes fewer values than the fit.
_LINEARISED_VALUES, _FEWEST_SAMPLES = 2**16, 3
# Entries of the per-point matrices. A grid that would need more gets maps of its sources alone.
_POINT_ENTRIES = 2**26
# The linear problem's answer is taken whole unless its loss is this many times too large.
_TOO_LARGE = 4
_SCREENED_VALUES = 2**15
_SHARES = (1, 0.5, 0.1)
_FEWEST_ITERATIONS, _ITERATIONS, _TOLERANCE = 4, 20, 0.03
# Values times calls of the network, over all of a round's iterations.
_REFINING_WORK = 2**25


@dataclass(frozen=True)
class Limits:
    """What a round may do. `terms` and `maps` are the most for each channel.

    A `cautious` round adds no term that could make the step stiff. A `collocated` one linearises
    the equation error, as one with maps always does.
    """

    terms: int
    maps: int
    needs_maps: bool
    keeps_scheme: bool
    cautious: bool
    collocated: bool


@dataclass
class Round:
    """It changes the network, `solver` and `starts`.

    `floor` is the loss that round-off alone would leave. If `free_starts`, each segment's start is
    fitted too (multiple shooting), so that its noise does not pass for dynamics.
    """

    dynamics: NeuralDynamics
    ladder: Ladder
    solver: Solver
    shots: Shots
    starts: Tensor
    floor: float
    free_starts: bool = False

    def __post_init__(self) -> None:
        self.network = field_of(self.dynamics)

    def loss(self, solver: Solver | None = None) -> float:
        return loss_of(self.network, solver or self.solver, self.shots, self.starts)[0]

    def run(self, limits: Limits) -> bool:
        """False if the present model blows up, or if maps are needed and none would help."""
        if not self.reweigh() or not (found := self._linearised(limits)):
            return False
        problem, variants = found
        if limits.maps and self.shots.times.shape[1] > 2:
            # Maps can be chosen only from single intervals.
            self._refine(problem)
            return True
        if limits.cautious:
            problem.bar(lambda entry: not entry.is_mild and entry not in problem.present.weights)
        choices = problem.solve(limits.terms, limits.maps, len(self.network.maps))
        moved = False
        if problem.present.weights and not limits.maps:
            bold = copy.copy(problem)
            if daring := bold.solve_boldly(choices, self.network.most_terms):
                moved = self._move(problem.present, *self._cheapest(daring, variants), (1,))
                problem = bold if moved else problem
        if not moved:
            choice, scheme, solver = self._cheapest(choices, variants)
            if limits.needs_maps and not choice.maps:
                return False
            moved = self._move(problem.present, choice, scheme, solver, _SHARES)
        if moved or not limits.needs_maps:
            self._refine(problem)
        return moved or not limits.needs_maps

    def screen(self, limits: Limits) -> bool:
        """Start afresh under each scheme, and keep a start that fits far better than the present.

        Near a steady state the terms all but cancel, and only the data's own scheme shows them.
        """
        network, (shots, starts) = self.network, (self.shots, self.starts)
        kept, before = copy.deepcopy(network.state_dict()), self.loss()
        structure, found = replace(network.structure, entries=()), []
        self.shots = shots.first(max(1, _SCREENED_VALUES // starts[0].numel()))
        self.starts = starts[: len(self.shots)]
        for scheme in schemes(network.calculus()[0]):
            network.structure = replace(structure, scheme=scheme)
            if linear := self._linearised(limits):
                problem = linear[0]
                bold = problem.solve_boldly([problem.present], network.most_terms)
                found += [(each.residual, scheme, each) for each in bold]
        self.shots, self.starts = shots, starts
        if found:
            _, scheme, choice = min(found, key=lambda each: each[0])
            network.structure = replace(structure, scheme=scheme)
            self._set((1, choice))
            for solver in self.ladder.near(self.solver, 0, 2, 4, 6):
                if self.loss(solver) < before:
                    self.solver = solver
                    return True
        network.load_state_dict(kept)
        return False

    def _cheapest(
        self, choices: list[Choice], variants: list[tuple[Scheme, Solver]]
    ) -> tuple[Choice, Scheme, Solver]:
        present = self.network.structure.scheme
        prices = [
            self.ladder.priced(each.residual, solver)
            / (1 if scheme == present else _WORTH_A_SCHEME)
            for each, (scheme, solver) in zip(choices, variants, strict=True)
        ]
        best = int(np.argmin(prices))
        return choices[best], *variants[best]

    def reweigh(self) -> bool:
        """Weigh each segment down by its own miss, so that a few violent ones cannot decide alone.

        Over the rounds, that is iteratively reweighted least squares for a Cauchy loss.
        """
        shots = self.shots
        missed = all_misses(self.network, self.solver, shots, self.starts)
        squares = (shots.weights * missed.square()).flatten(1).sum(1)
        shares = 1 / (
            squares + (squares.mean() * squares.median()).sqrt() / 2 + self.floor / len(shots)
        )
        shares = (shares / shares.mean()).reshape(-1, *[1] * (shots.weights.ndim - 1))
        self.shots = replace(shots, weights=shots.weights * shares)
        return bool(squares.isfinite().all())

    def _variants(self, limits: Limits) -> list[tuple[Scheme, Solver]]:
        """The present scheme and solver, and then those that differ in one or the other."""
        scheme, calculus = self.network.structure.scheme, self.network.calculus()[0]
        variants = [(scheme, self.solver)]
        # The misses from fitted starts would favour whatever those were fitted under.
        if self.network.structure.entries and not self.free_starts:
            others = [] if limits.keeps_scheme else schemes(calculus)
            variants += [(each, self.solver) for each in others if each != scheme]
            variants += [(scheme, each) for each in self.ladder.near(self.solver, -1, 1, 3)]
        return variants

    def _linearised(
        self, limits: Limits
    ) -> tuple[LinearProblem, list[tuple[Scheme, Solver]]] | None:
        network, structure = self.network, self.network.structure
        count = max(_FEWEST_SAMPLES, _LINEARISED_VALUES // self.shots.states[0, 1:].numel())
        shots = self.shots if limits.maps else self.shots.first(count)
        starts, variants, sets = self.starts[: len(shots)], [], []
        for scheme, solver in self._variants(limits):
            network.structure = replace(structure, scheme=scheme)
            if (missed := all_misses(network, solver, shots, starts)).isfinite().all():
                variants.append((scheme, solver))
                sets.append(missed)
        network.structure, ndim, channels = structure, network.grid.ndim, len(network.pace)
        # Terms of the same kind as the user's physics would absorb its parameters.
        taken: set[Term] = getattr(network.physics, "left_out", set())
        scalings = 1 + len(structure.scalings)
        terms = [each for each in network.library() if each not in taken]
        # The library opens with the terms that may have maps, and those with the source.
        local = len(set(local_terms(ndim, channels)) - taken) if limits.maps else 0
        if network.centre.numel() * scalings**2 * local * len(terms) > _POINT_ENTRIES:
            local = 1
        missed = torch.stack(sets, 1)
        equations = linearise(
            self.dynamics, self.solver, shots, starts, missed, terms, local, limits.collocated
        )
        if not equations.gram.isfinite().all():
            return None
        columns = [
            Entry(c, s, term) for c in range(channels) for s in range(scalings) for term in terms
        ]
        weights = dict(zip(structure.entries, network.weights.tolist(), strict=False))
        maps = dict(zip(structure.mapped, network.bind().maps.detach().flatten(1), strict=True))
        present = Choice(weights, maps, float((shots.weights * sets[0].square()).sum()))
        return LinearProblem(
            equations, columns, present, shots.change() + self.floor, self.floor
        ), variants

    def _set(self, *parts: tuple[float, Choice]) -> None:
        """Make the network this weighted sum of choices."""
        network = self.network
        entries = tuple({entry: None for _, each in parts for entry in each.weights})
        mapped = tuple({entry: None for _, each in parts for entry in each.maps})
        network.structure = replace(network.structure, entries=entries, mapped=mapped)
        weights = [sum(share * each.weights.get(e, 0) for share, each in parts) for e in entries]
        network.weights.data.zero_()[: len(entries)] = network.weights.new_tensor(weights)
        for values, entry in zip(network.maps.data.zero_(), mapped, strict=False):
            values.view(-1).add_(sum(share * each.maps.get(entry, 0) for share, each in parts))

    def _move(
        self, old: Choice, new: Choice, scheme: Scheme, solver: Solver, shares: Sequence[float]
    ) -> bool:
        """Take the linear problem's answer, or as much of the way there as does no harm, if any."""
        network, before = self.network, (self.network.structure.scheme, self.solver)
        network.structure = replace(network.structure, scheme=scheme)
        self._set((1, new))
        self.solver, loss = solver, self.loss(solver)
        # New terms may need shorter steps than the old ones did.
        for shorter in (
            self.ladder.near(solver, 1, 3, 5) if loss > _TOO_LARGE * new.residual else []
        ):
            lower = self.loss(shorter)
            if self.ladder.priced(lower, shorter) < self.ladder.priced(loss, self.solver):
                self.solver, loss = shorter, lower
            elif math.isfinite(loss):
                break
        for share in (*shares[1:], 0):
            if loss < _TOO_LARGE * old.residual:
                return True
            fits = len(old.weights | new.weights) <= len(network.weights)
            if share and fits and len(old.maps | new.maps) <= len(network.maps):
                self._set((share, new), (1 - share, old))
            else:
                break
            loss = self.loss()
        network.structure = replace(network.structure, scheme=before[0])
        self.solver = before[1]
        self._set((1, old))
        return False

    def _refine(self, problem: LinearProblem) -> None:
        """Fit the weights, the maps and any free starts by L-BFGS, with the exact gradient."""
        network, structure, equations = self.network, self.network.structure, problem.equations
        starts = self.starts.clone().requires_grad_(self.free_starts)
        variables = [network.weights, network.maps, starts][: 2 + self.free_starts]
        active = [problem.numbers[each] for each in structure.entries]
        parts = [network.weights.data[: len(active)], network.maps.data[: len(structure.mapped)]]
        parts += [starts.data] * self.free_starts
        sizes = [part.numel() for part in parts]
        first = torch.cat([part.flatten() for part in parts]).double()
        priors = torch.zeros_like(first).split(sizes)
        priors[0].copy_(problem.prior[active])
        inverse = torch.linalg.inv(equations.gram[active][:, active] + priors[0].diag())
        steps = [lambda gradient: inverse @ gradient, lambda gradient: gradient]
        if equations.points and structure.mapped:
            places = [problem.place(each) for each in structure.mapped]
            steps[1] = map_steps(network.calculus()[0], problem.point_gram, places)
            shares = (
                problem.prior[[problem.numbers[e] for e in structure.mapped]] / network.grid.size
            )
            priors[1].view(len(places), -1).copy_(shares[:, None])
        # A start is seen in its own snapshot, and fades from the later ones.
        seen = self.shots.weights.mean((0, 1)) * self.shots.states.shape[1] / 2
        steps.append(lambda gradient: torch.where(seen > 0, gradient / seen, 0))
        prior = torch.cat(priors)

        def write(point: Tensor) -> None:
            for part, values in zip(parts, point.split(sizes), strict=True):
                part.copy_(values.view_as(part))

        def loss_and_gradient(point: Tensor) -> tuple[float, Tensor]:
            write(point)
            loss, found = loss_of(network, self.solver, self.shots, starts, variables)
            used = [g[: len(part)].flatten() for g, part in zip(found, parts, strict=True)]
            return loss + float(prior @ point.square()), torch.cat(used) / 2 + prior * point

        def precondition(gradient: Tensor) -> Tensor:
            pieces = zip(steps, gradient.split(sizes), parts, strict=False)
            return torch.cat(
                [step(own.view(p.shape)).flatten().double() for step, own, p in pieces]
            )

        work = self.starts.numel() * calls(self.solver, self.shots)
        iterations = min(max(_FEWEST_ITERATIONS, _REFINING_WORK // work), _ITERATIONS)
        write(
            minimise(loss_and_gradient, first, precondition, iterations, _TOLERANCE, self.floor)[0]
        )
        self.starts = starts.detach()
