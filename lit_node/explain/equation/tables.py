"""The equation of a few variables: monomials, sines and cosines, fitted to the model's rate."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations_with_replacement as multisets

import numpy as np
import torch
from torch import Tensor

from lit_node.data.trajectory import Trajectory
from lit_node.explain.equation import selection
from lit_node.explain.equation.formula import Equation, Monomial, Symbol, monomial
from lit_node.model.dynamics import Dynamics
from lit_node.model.model import Model
from lit_node.networks.table import TableNetwork

_HIGHEST_DEGREE, _MOST_COLUMNS, _ROWS = 5, 130, 4000
# A variable may be an angle in radians if its range is between these.
_RADIANS = 1, 8 * math.pi
# A sine costs as much as a monomial of this degree, so that it cannot stand in for a line.
_SINE_DEGREE = 4


class Monomials(Dynamics):
    """A sum of monomials of the variables and the inputs, which `names` lists in that order."""

    def __init__(self, names: Sequence[str], terms: Sequence[Monomial], weights: Tensor) -> None:
        super().__init__()
        self.weights, self.symbols = weights, sorted({s for each in terms for s, _ in each})
        self.places = [names.index(symbol.name) for symbol in self.symbols]
        powers = [[dict(each).get(symbol, 0) for symbol in self.symbols] for each in terms]
        self.powers = torch.tensor(powers).reshape(len(terms), len(self.symbols))

    def columns(self, states: Tensor, inputs: Tensor | None) -> Tensor:
        values = (states if inputs is None else torch.cat([states, inputs], 1))[:, self.places]
        for at, symbol in enumerate(self.symbols):
            if symbol.function:
                values[:, at] = getattr(torch, symbol.function)(symbol.frequency * values[:, at])
        return (values[:, None] ** self.powers).prod(-1)

    def rhs(self, latent: Tensor, time: Tensor, inputs: Tensor | None) -> Tensor:
        return self.columns(latent, inputs) @ self.weights


def _library(names: Sequence[str], values: np.ndarray, turns: np.ndarray) -> list[Monomial]:
    bases, waves = [], []
    for name, extent, turn in zip(names, np.ptp(values, axis=0), turns, strict=True):
        frequency = 1.0 if not turn or math.isclose(turn, 2 * math.pi) else 2 * math.pi / turn
        pair = [Symbol(name, "", function, float(frequency)) for function in ("sin", "cos")]
        if extent:
            bases += pair if turn else [Symbol(name)]
            waves += pair if not turn and _RADIANS[0] < extent < _RADIANS[1] else []
    degrees = range(1, _HIGHEST_DEGREE + 1)
    highest = max((d for d in degrees if math.comb(len(bases) + d, d) <= _MOST_COLUMNS), default=1)
    products = [monomial(each) for d in range(highest + 1) for each in multisets(bases, d)]
    return [*products, *(monomial([each]) for each in waves)]


def _has_chosen_terms(network: object) -> bool:
    if not isinstance(network, TableNetwork) or (terms := network.terms).units:
        return False
    return not terms.parts[0][terms.speed > 0].all()


def table_equations(
    model: Model, trajectories: Sequence[Trajectory]
) -> tuple[list[Equation], Model]:
    """An equation for each variable, and the model that they make alone."""
    layout, network = model.layout, getattr(model.dynamics, "network", None)
    names, count = [*layout.names, *layout.input_names], layout.channels
    step = math.ceil(sum(map(len, trajectories)) / _ROWS)
    parts = [each.between(0, None, step) for each in trajectories]
    rows = np.concatenate(
        [
            np.c_[p.times, p.states[:], p.states[:][:, :0] if p.inputs is None else p.inputs]
            for p in parts
        ]
    )
    samples = torch.from_numpy(rows)
    states = model.statistics.fill(samples[:, 1 : 1 + count])
    inputs = samples[:, 1 + count :] if layout.input_names else None
    rates = model.dynamics.bound_state_rate()(states, samples[:, 0], inputs).double().numpy()
    sound = np.isfinite(rates).all(1)

    turns = np.zeros(len(names))
    if isinstance(network, TableNetwork):
        turns[: len(network.coordinates.turn)] = network.coordinates.turn.numpy()
    terms = _library(names, np.c_[states.numpy(), rows[:, 1 + count :]], turns)
    columns = Monomials(names, terms, torch.zeros(0)).columns(states, inputs).numpy()[sound]
    complexity = np.array(
        [
            sum(p if turns[names.index(s.name)] or not s.function else _SINE_DEGREE for s, p in t)
            for t in terms
        ]
    )
    floor = selection.CHOSEN if _has_chosen_terms(network) else selection.LEARNED
    fits = [
        selection.shortest(columns, target, complexity, floor, selection.MOST_TERMS)
        for target in rates[sound].T
    ]
    equations = [
        Equation({t: float(w) for t, w in zip(terms, fit.weights, strict=True) if w}, 1 - fit.left)
        for fit in fits
    ]
    weights = np.stack([fit.weights for fit in fits], 1)
    used = np.flatnonzero(weights.any(1))
    alone = Monomials(names, [terms[at] for at in used], torch.from_numpy(weights[used]))
    if turns.any():  # so that its angles wrap as the model's do
        alone.decode = lambda state: model.dynamics.decode(model.dynamics.encode(state))  # type: ignore[assignment,method-assign]
    # In the data's units, an absolute tolerance must follow the smallest variable.
    solver = replace(model.solver, atol=model.solver.atol * min(1, float(states.std(0).min())))
    return equations, replace(model, dynamics=alone, solver=solver)
