"""An ensemble about a rollout, whose spread comes from the start and from the model's own error."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lit_node.model.estimation.drift import novelty
from lit_node.model.estimation.flow import Flow
from lit_node.model.estimation.prior import correlation_length, smooth_noise
from lit_node.model.estimation.system import System, affordable, error_model_of

# The work of one ensemble, and the least and most members. A field needs few, since its variance
# is also averaged over neighbouring points.
_ENSEMBLE_WORK = (2**14, 3, 32)
# A long interval between wanted times is perturbed in at most this many parts.
_MOST_PARTS = 16
# The share of a field's variance that is spread evenly: no model is exact where little happens.
_EVEN_SHARE = 0.02
# A member is at most this many deviations, or sizes of the state, from the centre. One that blows
# up says that the forecast is worthless, and not that the truth is infinite.
_FURTHEST = 2


class Spread(NamedTuple):
    """A rollout's state, and its standard deviation due to the start and due to the model."""

    state: Tensor
    of_start: Tensor
    of_model: Tensor


def members(model: System) -> int:
    return affordable(model, *_ENSEMBLE_WORK)


@torch.no_grad()
def spreads(
    flow: Flow, vector: Tensor, departures: Tensor, times: np.ndarray, amplitude: float
) -> Iterator[Spread]:
    """The spread at each of `times`, about the rollout from `vector` at the first of them.

    One group of members starts from `vector + departures`. Another has stochastically perturbed
    tendencies: after each step, in which the centre changed by d, member k gains

        amplitude novelty (a_k d + b_k |d|) / sqrt(2),

    where |d| is the local RMS of d, and a_k and b_k are smooth random fields that are constant in
    time, as a model's error is. The model's dynamics then carry, damp or amplify these errors.
    """
    knots = _knots(flow, times)
    steps = _spreads_at(flow, vector, departures, knots, amplitude)
    before = after = next(steps)
    reached = 0
    for time in times:
        while knots[reached] < time:
            before, after, reached = after, next(steps), reached + 1
        if knots[reached] == time:
            yield after
        else:
            share = (time - knots[reached - 1]) / (knots[reached] - knots[reached - 1])
            yield Spread(*(a.lerp(b, share) for a, b in zip(before, after, strict=True)))


def _knots(flow: Flow, times: np.ndarray) -> np.ndarray:
    """Times about one solver step or one training interval apart, whichever is longer."""
    usual = float(flow.model.statistics.interval)
    spacing, knots = max(usual, flow.solver.max_step or 0), [times[0]]
    for time, following in pairwise([*times[1:], math.inf]):
        if spacing == usual or following - knots[-1] > 1.01 * spacing:
            parts = min(_MOST_PARTS, max(1, round((time - knots[-1]) / spacing)))
            knots += [*np.linspace(knots[-1], time, parts + 1)[1:-1], time]
    return np.array(knots)


def _spreads_at(
    flow: Flow, vector: Tensor, departures: Tensor, times: np.ndarray, amplitude: float
) -> Iterator[Spread]:
    model, shape, size = flow.model, flow.example.shape, flow.example.numel()
    geometry, scale, length = (
        model.layout.geometry,
        model.statistics.scale,
        correlation_length(model),
    )
    count, starts = members(model) if amplitude else 0, slice(1, 1 + len(departures))
    batch = torch.cat([vector[None], vector + departures, vector.expand(count, -1)])
    patterns = smooth_noise(model, shape, 2 * max(count, 1), 1, length).flatten(1).chunk(2)
    step, novel = flow.stepper(times), novelty(model, error_model_of(model))

    def deviation(states: Tensor, centre: Tensor) -> Tensor:
        if not len(states):
            return torch.zeros_like(centre)
        sizes = (centre - model.statistics.mean).abs().reshape(-1, len(scale)).amax(0)
        limit = (_FURTHEST * torch.maximum(scale, sizes)).square()
        squares = torch.minimum((states - centre).square().nan_to_num(math.inf), limit).mean(0)
        if geometry.ndim:
            squares = geometry.smooth(squares.reshape(geometry.size, -1), length / 2)
            squares = squares.lerp(squares.mean(0, keepdim=True), _EVEN_SHARE).view_as(centre)
        return squares.sqrt()

    mean_square = torch.zeros_like(vector[:size])
    for index in range(len(times)):
        states = flow.states(batch).double()
        groups = states[starts], states[starts.stop :]
        yield Spread(states[0], *(deviation(group, states[0]) for group in groups))
        if index == len(times) - 1:
            return
        with np.errstate(all="ignore"):
            earlier, batch = batch[0, :size], step(batch, index)
        if count:
            change = batch[0, :size] - earlier
            squares = change.square()
            if geometry.ndim:
                local = geometry.smooth(squares.view(geometry.size, -1), length).flatten()
            else:
                # A single variable has no neighbours, so its RMS is taken over the time so far.
                local = mean_square = mean_square.lerp(squares, 1 / (index + 1))
            errors = patterns[0] * change + patterns[1] * local.sqrt() * (change != 0)
            share = novel(amplitude, earlier.view(shape), change.view(shape)).clamp(max=1)
            batch[-count:, :size] += errors * share / math.sqrt(2)
