"""Repairing a model's weights so that it agrees with readings that contradict it."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lit_node.model.estimation.flow import Flow
from lit_node.model.estimation.system import affordable
from lit_node.model.estimation.variational import Window
from lit_node.model.estimation.weights import Weights
from lit_node.numerics.likelihood import robust_cost

# The share of the readings that a repair never sees, and the logarithm of the factor, about 20,
# by which it must make them likelier.
_HELD_BACK, _LOG_ODDS = 0.2, 3
# The work of differencing the candidate directions, and the least and most of them.
_CANDIDATE_WORK = (2**19, 0, 128)
# The shift by which a direction is differenced: well above round-off, and well below the prior.
_DIFFERENCE = 3e-3
# The states at which the weights' scales are measured.
_SAMPLED_STATES = 6
# A search by forward selection is made from this many first choices, up to this many directions.
_FIRST_CHOICES, _MOST_CHOSEN = 8, 16
_ITERATIONS, _ITERATIONS_FOR_ALL, _HALVINGS = 20, 60, 4


class Repair(NamedTuple):
    """The window on the repaired model, its controls, and the relative change of the rate."""

    window: Window
    controls: Tensor
    change: float


def repaired(
    window: Window,
    controls: Tensor,
    ends: Sequence[float],
    before: Tensor,
    contradicts: Callable[[Window, Tensor], bool],
) -> Repair | None:
    """The smallest change of the weights that explains the readings, if held-back ones confirm it.

    A change of physics is a large change of a few coefficients. So a few directions are chosen by
    their evidence in the linearised problem, and fitted together with the start. That is done for
    the readings up to each of `ends` in turn. Only if they still contradict the model are all the
    weights fitted. `before` has the misses of the best fit with the weights as they were.
    """
    model = copy.copy(window.flow.model)
    model.dynamics = copy.deepcopy(model.dynamics).requires_grad_(True)
    if not any(each.numel() for each in model.dynamics.parameters()):
        return None
    # A step at the edge of stability would wall off any repair that adds stiffness.
    longest = (window.flow.solver.max_step or 0) / 2
    window, count = (
        replace(window, flow=replace(window.flow, model=model).with_step(longest)),
        len(controls),
    )
    held = np.random.default_rng(0).random(len(window.readings)) < _HELD_BACK
    kept = replace(window, readings=window.readings.where(~held))
    if held.sum() < 2 or not len(kept.readings):
        return None
    times = np.linspace(window.start, window.readings.times[-1], _SAMPLED_STATES)
    with torch.no_grad():
        vectors = torch.cat([*window.flow.path(window.prior.at(controls[None]), times)])
    sound = vectors.isfinite().all(1)
    weights = Weights.of(window.flow, vectors[sound], vectors.new_tensor(times)[sound])
    if not weights.scales.any():
        return None

    ends = [end for end in ends if end >= kept.readings.times[0]]
    point = torch.cat([controls, torch.zeros_like(weights.scales)])
    gradient = kept.until(ends[0]).gradient(point, 1, weights)[1][count:]
    basis = weights.candidates(gradient, affordable(model, *_CANDIDATE_WORK))
    shifts = basis.new_zeros(basis.shape[1])
    for end in [*ends, ends[-1]][: max(2, len(ends))]:
        # Far from the solution, further directions would only mend the linearisation's own error.
        most = _MOST_CHOSEN if shifts.any() else 1
        flow, controls, shifts, root = _fit_few(
            kept.until(end), weights.along(basis), controls, shifts, most
        )
        if not shifts.isfinite().all():
            return None
        kept, window = replace(kept, flow=flow), replace(window, flow=flow)
    fitted, paces = weights.along(basis[:, shifts != 0]), None
    point = torch.cat([controls, shifts[shifts != 0]])
    if contradicts(kept, controls):
        fitted, paces = weights, _paces(kept, weights)
        root = kept.preconditioner(controls, kept.linearised(controls))
        point = torch.cat([controls, basis @ shifts])
        point = kept.descend(point, _ITERATIONS_FOR_ALL, root, fitted, paces)

    old, new = (
        robust_cost(each[torch.from_numpy(held)])
        for each in (before.nan_to_num(1e6), window.misses(point[:count]))
    )
    # Misses above the stated noise level would otherwise inflate the ratio.
    if not (old - new).sum() > _LOG_ODDS * (2 * new.mean()).clamp(min=1):
        return None
    point = window.descend(point, _ITERATIONS, root, fitted, paces)
    model.dynamics.requires_grad_(False)
    return Repair(
        window,
        point[:count],
        _rate_change(window, weights, vectors[sound], times[sound.cpu().numpy()]),
    )


def _fit_few(
    window: Window, weights: Weights, controls: Tensor, shifts: Tensor, most: int
) -> tuple[Flow, Tensor, Tensor, Tensor]:
    """Linearise about the present shifts, choose directions afresh, and fit them and the start.

    Returns the flow with a step that suits the new weights, the controls, all the shifts, and the
    preconditioner of the controls and the chosen shifts.
    """
    assert weights.basis is not None
    weights.assign(shifts)
    local, columns = window.linearised(controls), []
    for nudge in _DIFFERENCE * torch.eye(len(shifts)).to(shifts):
        weights.assign(shifts + nudge)
        columns.append((window.misses(controls) - local.misses) / _DIFFERENCE)
    by_shifts, known = torch.stack(columns, 1).nan_to_num(0, 0, 0), local.jacobian.shape[1]
    origin = local.misses - local.jacobian @ controls[:known] - by_shifts @ shifts
    parts = (each / local.excess[:, None] for each in (origin[:, None], local.jacobian, by_shifts))
    misses, certain, optional = (each.nan_to_num(0, 0, 0) for each in parts)
    chosen, estimate = most_evident(misses, certain, optional, most)

    few, now = weights.along(weights.basis[:, chosen]), torch.cat([controls, shifts[chosen]])
    aim = torch.cat([estimate[:known], controls[known:], estimate[known:]])
    times, best = np.union1d(window.start, window.readings.times), (math.inf, window, now)
    for halvings in range(_HALVINGS):
        point = now.lerp(aim, 0.5**halvings)
        few.assign(point[len(controls) :])
        # More diffusion, say, needs a shorter step.
        vector = window.prior.at(point[None, : len(controls)])[0]
        trial = replace(
            window, flow=window.flow.quickened(vector, times, window.flow.solver.max_step)
        )
        if (cost := trial.cost(point[: len(controls)])) < best[0]:
            best = cost, trial, point
        elif best[0] < math.inf:
            break
    _, window, point = best
    root = window.preconditioner(controls, local, by_shifts[:, chosen])
    point = window.descend(point, _ITERATIONS, root, few)
    shifts = torch.zeros_like(shifts)
    shifts[chosen] = point[len(controls) :]
    return window.flow, point[: len(controls)], shifts, root


def most_evident(
    misses: Tensor, certain: Tensor, optional: Tensor, most: int = _MOST_CHOSEN
) -> tuple[list[int], Tensor]:
    """Bayesian subset selection for misses (reading, 1) + certain z + optional u = noise.

    z, u and the noise are standard normal, but most of u is zero. Forward selection raises the
    marginal likelihood, and charges each column the logarithm of their number. Returns the chosen
    columns of `optional`, and the estimate of z followed by those entries of u.
    """
    columns = torch.cat([certain, optional, misses], 1)
    gram, known, count = columns.T @ columns, certain.shape[1], optional.shape[1]
    gram.diagonal()[:-1].add_(1)
    reduced = gram[known:, known:] - gram[known:, :known] @ torch.linalg.solve(
        gram[:known, :known], gram[:known, known:]
    )

    def gains(matrix: Tensor, taken: list[int]) -> Tensor:
        sizes = matrix.diagonal()[:-1].clamp(min=1)
        found = (matrix[-1, :-1].square() / sizes - sizes.log()) / 2 - math.log(count)
        found[taken] = -math.inf
        return found

    def search(column: int) -> tuple[float, list[int]]:
        matrix, total, taken = reduced, 0.0, list[int]()
        while not taken or (len(taken) < most and gains(matrix, taken)[column] > 0):
            total += float(gains(matrix, taken)[column])
            matrix = matrix - torch.outer(matrix[column], matrix[column]) / matrix[column, column]
            taken.append(column)
            column = int(gains(matrix, taken).argmax())
        return total, taken

    chosen = max(map(search, gains(reduced, []).topk(min(count, _FIRST_CHOICES)).indices.tolist()))[
        1
    ]
    rows = [*range(known), *(known + each for each in chosen)]
    return chosen, -torch.linalg.solve(gram[rows][:, rows], gram[rows, -1])


def _paces(window: Window, weights: Weights) -> Tensor:
    """The shift of each weight that changes the cost by about one."""
    statistics = window.flow.model.statistics
    span = window.readings.times[-1] - window.start
    travelled = min(1.0, span * float(statistics.rate_scale.mean()))
    precision = float((statistics.scale.cpu().numpy() / window.deviations).mean())
    return (1 + len(window.readings) * (travelled * precision * weights.effects) ** 2).rsqrt()


@torch.no_grad()
def _rate_change(window: Window, weights: Weights, vectors: Tensor, times: np.ndarray) -> float:
    old = copy.deepcopy(window.flow.model.dynamics)
    replace(weights, parameters=[p for p in old.parameters() if p.numel()]).assign(
        0 * weights.scales
    )
    flow, known = window.flow, window.flow.known_inputs(times)
    inputs = None if known is None else flow.input_values(vectors, known)
    arguments = flow.latents(vectors), vectors.new_tensor(times), inputs
    before, after = old.bind()(*arguments), flow.model.dynamics.bind()(*arguments)
    return float((after - before).norm() / after.norm().clamp(min=1e-30))
