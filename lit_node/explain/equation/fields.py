"""The equation of a field: derivatives and their products, fitted to the model's rate.

A FieldNetwork with no closure evaluates the terms, so they get its walls, its pressure and its
solver. If the model is one itself, only its own terms and maps are candidates.
"""

import copy
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lit_node.data.mesh import Mesh
from lit_node.data.profile import Profile
from lit_node.data.trajectory import Trajectory
from lit_node.explain.equation import selection
from lit_node.explain.equation.expansion import Naming, shifted
from lit_node.explain.equation.formula import Equation, Monomial, Symbol
from lit_node.model.dynamics import NeuralDynamics
from lit_node.model.model import Model
from lit_node.networks.field.mesh.features import counts
from lit_node.networks.field.mesh.network import MeshFieldNetwork
from lit_node.networks.field.network import FieldNetwork
from lit_node.networks.field.terms import Entry, library

# The values in the sampled states, and the bounds on their number.
_VALUES, _FEWEST, _MOST = 2**16, 8, 64
# Intervals that the model runs from a sample. Noise would swamp the derivatives, and this damps it.
_SETTLING = 6
# Points that are regressed on, and the candidates of a model that has no terms of its own.
_ROWS, _MOST_CANDIDATES = 20_000, 600
Samples = tuple[Tensor, Tensor, Tensor | None]


def _samples(model: Model, trajectories: Sequence[Trajectory]) -> Samples:
    count = min(max(_FEWEST, _VALUES // model.layout.dof), _MOST)
    places = [(each, row) for each in trajectories for row in range(max(1, len(each) - _SETTLING))]
    states, times, inputs = [], [], []
    for at in np.unique(np.linspace(0, len(places) - 1, count).round().astype(int)):
        trajectory, row = places[at]
        part = trajectory.between(row, row + _SETTLING + 1)
        start, known = torch.tensor(part.states[:1]), part.input_tensor()
        steps = model.driven_by(part).stream(start, torch.tensor(part.times), known)
        sound = [step for step in steps if step.alive[0]]
        states.append(model.statistics.fill(sound[-1].states if sound else start))
        times.append(part.times[max(len(sound) - 1, 0)])
        inputs += [] if known is None else [known[max(len(sound) - 1, 0)]]
    return torch.cat(states), torch.tensor(times), torch.stack(inputs) if inputs else None


class _Student:
    """A FieldNetwork that takes any terms. Theirs are the data's own zeros, not its means."""

    def __init__(self, model: Model, trajectories: Sequence[Trajectory], samples: Samples) -> None:
        own, self.layout = getattr(model.dynamics, "network", None), model.layout
        self.has_own_terms = isinstance(own, FieldNetwork) and bool(own.structure.entries)
        if self.has_own_terms:
            self.dynamics: Any = copy.deepcopy(model.dynamics)
        else:
            kind = MeshFieldNetwork if isinstance(self.layout.geometry, Mesh) else FieldNetwork
            profile = Profile.of(trajectories[:_MOST])
            self.dynamics = NeuralDynamics(kind(maps=0, width=0), profile.statistics)
            self.dynamics.network.build(self.layout)
            self.dynamics.network.calibrate(self.dynamics.encode(samples[0]), profile)
            self.dynamics.double()
        self.network, statistics = self.dynamics.network, self.dynamics.statistics
        self.scales, self.offsets = statistics.scale, (statistics.mean / statistics.scale).tolist()
        self.physics = self.network._modules.pop("known", None)
        self.network.modal.forcing = self.network.modal.forcing[:0]
        self.markers = self.network.bind().parts.markers
        self.structure, self.samples = self.network.structure, samples
        weights = dict(zip(self.structure.entries, self.network.weights.tolist(), strict=False))
        maps = zip(self.structure.mapped, self.network.bind().maps, strict=True)
        self.maps = {entry: values + weights.get(entry, 0) for entry, values in maps}
        # Terms that act only beside a wall are its boundary condition, and stay as they are.
        self.at_walls = {entry: weight for entry, weight in weights.items() if self._walls(entry)}
        walls = [wall for entry in self.at_walls for wall in self._walls(entry)]
        self.inside = (self.network.free & ~self.markers[walls].bool().any(0)).movedim(0, -1)

    def _walls(self, entry: Entry) -> list[int]:
        """On a mesh, the markers after the walls' are features that make up a coefficient."""
        geometry = self.layout.geometry
        count = counts(geometry.ndim)[0] if isinstance(geometry, Mesh) else len(self.markers)
        return [f.index for f in entry.term.factors if f.kind == "wall" and f.index < count]

    def candidates(self) -> list[tuple[Entry, bool]]:
        """Each with whether it stands for the term times its map."""
        structure, channels = self.structure, self.layout.channels
        if self.has_own_terms:
            back = [-each for each in self.offsets]
            entries = (*structure.entries, *(self.physics.likeness if self.physics else ()))
            own = (e._replace(term=t) for e in entries for t in shifted(e.term, back))
            own = (each for each in own if not self._walls(each))
            return [*((e, False) for e in dict.fromkeys(own)), *((e, True) for e in self.maps)]
        scalings = range(1 + len(structure.scalings))
        terms = library(self.layout.geometry.ndim, channels, [])
        every = [Entry(c, s, term) for term in terms for s in scalings for c in range(channels)]
        return [(each, False) for each in every[:_MOST_CANDIDATES]]

    def hold(
        self, chosen: Mapping[tuple[Entry, bool], float], walls: bool, **structure: Any
    ) -> None:
        weights: dict[Entry, float] = defaultdict(float, self.at_walls if walls else {})
        maps = {e: weight * self.maps[e] for (e, mapped), weight in chosen.items() if mapped}
        for (entry, mapped), weight in chosen.items():
            # The network takes a map's mean from the term's weight.
            mean = {entry.term: float(self.maps[entry].mean())} if mapped else None
            for term, size in (mean or shifted(entry.term, self.offsets)).items():
                weights[entry._replace(term=term)] += weight * size
        network = self.network
        network.structure = replace(
            self.structure, entries=tuple(weights), mapped=tuple(maps), closed=False, **structure
        )
        network.weights = nn.Parameter(network.weights.new_tensor([*weights.values()]))
        network.maps = nn.Parameter(torch.stack([*maps.values()])) if maps else network.maps

    def rates(self, chosen: Mapping[tuple[Entry, bool], float]) -> Tensor:
        # With no waves marked as unseen, the rate is linear in the weights.
        self.hold(chosen, False, occupied=())
        return self.dynamics.bound_state_rate()(*self.samples)

    def fit(self, target: Tensor) -> dict[tuple[Entry, bool], float]:
        """Channel by channel, except that a pressure ties a vector's components together."""
        tied = [channel for channel, _ in self.structure.components]
        groups = [[c] for c in range(self.layout.channels) if c not in tied] + [tied] * bool(tied)
        chosen: dict[tuple[Entry, bool], float] = {}
        candidates = self.candidates()
        for group in groups:
            free = self.inside[..., group].expand_as(target[..., group])
            rows = free.flatten().nonzero()[:, 0]
            rows = rows[torch.from_numpy(np.random.default_rng(0).permutation(len(rows))[:_ROWS])]
            own = [each for each in candidates if each[0].channel in group]
            if not own or not len(rows):
                continue
            goal, *columns = (
                (rates / self.scales)[..., group].flatten()[rows].numpy()
                for rates in _each(target, self, own)
            )
            complexity = np.array([e.term.complexity + bool(e.scaling) for e, _ in own])
            most = selection.MOST_TERMS * len(group)
            fit = selection.shortest(
                np.stack(columns, 1), goal, complexity, selection.LEARNED, most
            )
            chosen |= {each: float(w) for each, w in zip(own, fit.weights, strict=True) if w}
        return chosen

    def equation(
        self, chosen: Mapping[tuple[Entry, bool], float], channel: int, explained: float
    ) -> Equation:
        naming = Naming(self.layout, self.structure, self.scales.tolist())
        unit, back = float(self.scales[channel] * self.network.pace[channel]), self.offsets
        sums: dict[Monomial, Any] = defaultdict(float)
        for (entry, mapped), weight in chosen.items():
            if entry.channel == channel:
                terms = shifted(entry.term, [-x for x in back]) if mapped else {entry.term: 1}
                size = weight * unit * (self.maps[entry].numpy() if mapped else 1)
                for term, share in terms.items():
                    for feature in (each for each in term.factors if each.kind == "wall"):
                        share = share * self.markers[feature.index].numpy()
                    term = term._replace(factors=tuple(f for f in term.factors if f.kind != "wall"))
                    for factors, value in naming.monomials(term, entry.scaling, size * share):
                        sums[factors] = sums[factors] + value
        equation = Equation({}, explained, naming.where)
        assert equation.terms is not None
        free = self.inside[..., channel].numpy()
        for factors, value in sorted(sums.items(), key=lambda each: _order(each[0])):
            if np.ndim(value):
                name = naming.unused(f"{chr(ord('a') + channel % 26)}{len(equation.maps) + 1}")
                equation.maps[name] = np.where(free, value, np.nan)
                low, high = np.quantile(value[free], [0.05, 0.95])
                equation.where[name] = f"depends on place, mostly between {low:.3g} and {high:.3g}"
                factors, value = ((Symbol(name), 1), *factors), 1
            equation.terms[factors] = float(value)
        if channel in dict(self.structure.components):
            name = naming.unused("p")
            axis = self.layout.geometry.axis_names[
                [*dict(self.structure.components)].index(channel)
            ]
            equation.terms[((Symbol(name, axis), 1),)] = -1.0
            equation.where[name] = "is the pressure that keeps the divergence at zero"
        return equation


def _each(target: Tensor, student: _Student, candidates: Sequence[tuple[Entry, bool]]) -> Any:
    yield target
    yield from (student.rates({each: 1}) for each in candidates)


def _order(factors: Monomial) -> tuple[Any, ...]:
    return sum(len(s.subscript) * p for s, p in factors), sum(p for _, p in factors), factors


def field_equations(
    model: Model, trajectories: Sequence[Trajectory]
) -> tuple[list[Equation], Model]:
    """An equation for each channel, and the model that they make alone."""
    if isinstance(getattr(model.dynamics, "network", None), FieldNetwork):
        # A fourth derivative of single precision's round-off can be as large as the rate.
        dynamics: Any = copy.deepcopy(model.dynamics).double()
        model = replace(model, dynamics=dynamics, statistics=dynamics.statistics)
    trajectories = [t for t in trajectories if t.layout.shape == model.layout.shape]
    samples = _samples(model, trajectories)
    student = _Student(model, trajectories, samples)
    target = model.dynamics.bound_state_rate()(*samples).double().nan_to_num(0, 0, 0)
    free = student.inside
    totals = (target * free).square().flatten(0, -2).sum(0)

    # Another network may have learned the differences of the solver that made the data.
    own, fits = student.structure, []
    for compact in [own.scheme.compact] if student.has_own_terms else [False, True]:
        student.structure = replace(own, scheme=own.scheme._replace(compact=compact))
        chosen = student.fit(target)
        left = ((target - student.rates(chosen)) * free).square().flatten(0, -2).sum(0)
        left = torch.where(totals > 0, left / totals, 0)
        cost = float((left + selection.LEARNED).log().sum()) + math.log(2) * len(chosen)
        fits.append((cost, student.structure, chosen, left))
    _, student.structure, chosen, left = min(fits, key=lambda each: each[0])

    equations = [student.equation(chosen, c, 1 - float(share)) for c, share in enumerate(left)]
    student.hold(chosen, True)
    solver = model.solver if student.has_own_terms else replace(model.solver, method="etdrk4")
    statistics = student.dynamics.statistics
    return equations, replace(
        model, dynamics=student.dynamics, statistics=statistics, solver=solver
    )
