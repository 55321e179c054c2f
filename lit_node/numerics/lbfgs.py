"""Minimisation by L-BFGS, for costs that are infinite where a rollout blows up."""

import math
from collections import deque
from collections.abc import Callable

from torch import Tensor

# The pairs of steps and gradient changes that stand for the Hessian.
_MEMORY = 50
# Armijo's condition, with its customary constant.
_SUFFICIENT_DECREASE = 1e-4
_BACKTRACKS = 8
# Progress is judged over several steps, since a single one can be short by chance.
_PATIENCE = 5


def minimise(
    cost: Callable[[Tensor], tuple[float, Tensor]],
    start: Tensor,
    iterations: int,
    negligible: Callable[[float], float],
) -> tuple[Tensor, float]:
    """The best point found and its cost, by the two-loop recursion with a backtracking search.

    `cost` gives a value and its gradient. The search ends once several steps together have gained
    less than `negligible(value)`. The line searches of SciPy and torch give up at an infinite
    value, where this one takes a shorter step.
    """
    point, (value, gradient) = start, cost(start)
    pairs: deque[tuple[Tensor, Tensor, float]] = deque(maxlen=_MEMORY)
    values = deque([value], maxlen=_PATIENCE + 1)
    for _ in range(iterations if math.isfinite(value) else 0):
        direction = -_inverse_hessian_times(gradient, pairs)
        slope = float(gradient @ direction)
        if not slope < 0:
            break
        # A sum of squares cannot fall by more than its value, which bounds a first step.
        length = 1.0 if pairs else min(1.0, value / -slope)
        for _ in range(_BACKTRACKS):
            trial, trial_gradient = cost(point + length * direction)
            if trial <= value + _SUFFICIENT_DECREASE * length * slope:
                break
            parabola = -slope * length / (2 * (trial - value - slope * length))
            length *= min(0.5, max(0.1, parabola)) if math.isfinite(trial) else 0.1
        else:
            break
        step, change = length * direction, trial_gradient - gradient
        if (curvature := float(step @ change)) > 0:
            pairs.append((step, change, curvature))
        point, value, gradient = point + step, trial, trial_gradient
        values.append(value)
        if len(values) > _PATIENCE and values[0] - value < negligible(value):
            break
    return point, value


def _inverse_hessian_times(vector: Tensor, pairs: deque[tuple[Tensor, Tensor, float]]) -> Tensor:
    shares = []
    for step, change, curvature in reversed(pairs):
        shares.append(float(step @ vector) / curvature)
        vector = vector - shares[-1] * change
    if pairs:
        vector = vector * (pairs[-1][2] / float(pairs[-1][1].square().sum()))
    for (step, change, curvature), share in zip(pairs, reversed(shares), strict=True):
        vector = vector + (share - float(change @ vector) / curvature) * step
    return vector
