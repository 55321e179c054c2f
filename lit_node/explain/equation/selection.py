"""How many terms an equation gets, and which."""

import math
from typing import Any, NamedTuple

import numpy as np

from lit_node.numerics.subsets import best_subset

# An equation is short if it has at most this many terms a variable.
MOST_TERMS = 12
# It stands for the model if it leaves no more than this share of the rate's mean square.
MOST_LEFT = 0.01
# Detail under 1% of a learned rate, RMS, is more likely the model's error than the system's law.
LEARNED = 1e-4
# For a model whose training has already chosen a few terms, detail counts down to 0.1%.
CHOSEN = 1e-6
# Each term must divide what is left by this, and by a little more for each factor or derivative.
_GAIN, _PER_COMPLEXITY = 2, 0.05
# In nats. It outweighs the share of the evidence that depends on how alike the columns are.
_PRICE = 1e3
_RIDGE = 1e-13


class Shortest(NamedTuple):
    """A weight for each column, most of them zero, and the share of the square that is left."""

    weights: np.ndarray
    left: float


def shortest(
    columns: np.ndarray, target: np.ndarray, complexity: np.ndarray, floor: float, most: int
) -> Shortest:
    """The subset of at most `most` columns that minimises log(left + floor) + terms x log 2.

    Stepwise regression at a ladder of prices gives the Pareto front of error against terms, and
    this is its knee (Mangan et al., 2017). Columns are (row, term).
    """
    sizes, total = np.linalg.norm(columns, axis=0), float(np.linalg.norm(target))
    weights, usable = np.zeros(len(sizes)), np.flatnonzero(np.isfinite(sizes) & (sizes > 0))
    if not total or not len(usable):
        return Shortest(weights, float(total > 0))
    # The triangular factor has the same least-squares problems, in far fewer rows.
    scaled: np.ndarray = np.c_[columns[:, usable] / sizes[usable], target / total]
    factor: Any = np.linalg.qr(scaled, "r")
    matrix, goal = factor[:, :-1], factor[:, -1]
    gram, moments = matrix.T @ matrix, matrix.T @ goal
    prices = 1 + _PER_COMPLEXITY * complexity[usable]
    chosen, best, least = np.zeros(len(usable), bool), Shortest(weights, 1.0), math.inf
    for worth in np.geomspace(0.1, floor, 1 + round(2 * math.log10(0.1 / floor))):
        gain = 2 * _PRICE / worth
        ridge = np.full(len(usable), gain * _RIDGE)
        chosen = best_subset(gain * gram, gain * moments, ridge, _PRICE * prices, chosen)[0]
        if chosen.sum() > most:
            break
        found = np.linalg.lstsq(matrix[:, chosen], goal)[0]
        left = float(np.square(goal - matrix[:, chosen] @ found).sum())
        # Any equation that stands for the model comes before any that does not.
        cost = math.log(left + floor) + math.log(_GAIN) * prices[chosen].sum()
        cost = cost if left <= MOST_LEFT else _PRICE + left
        if cost < least:
            weights = np.zeros(len(sizes))
            weights[usable[chosen]] = found * total / sizes[usable[chosen]]
            best, least = Shortest(weights, left), cost
        if left < floor:
            break
    return best
