"""Forecasts with bands, from estimates of the state or from a history of measured ones."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_node.model.estimation.bands import HALF_WIDTH, Bands, Forecast, outside_training
from lit_node.model.estimation.cycling import Estimator, Stretch
from lit_node.model.estimation.drift import DriftMonitor
from lit_node.model.estimation.ensemble import members
from lit_node.model.estimation.flow import Flow, Inputs
from lit_node.model.estimation.prior import FULL_RANK, smooth_noise
from lit_node.model.estimation.readings import Readings
from lit_node.model.estimation.system import System, Verdict, error_model_of
from lit_node.support.arrays import like, to_tensor
from lit_node.support.errors import require

# In training deviations. A state that lies this far from the mean has blown up.
_BLOWN_UP = 1e6
# The snapshots of a history that are fitted, for a small state and for a large one. Earlier ones
# would add time, and little else.
_FITTED_ROWS, _FITTED_ROWS_IF_LARGE = 200, 12
# A history is exact if the model predicts its last snapshot from the one before to this share of a
# deviation, or within this many times its own expected error.
_EXACT, _EXACT_ERRORS = 1e-3, 3
# Three arrays of this many float64 values take 6 GB.
_MOST_VALUES = 2**28


def checked_times(times: Any) -> np.ndarray:
    clock = to_tensor(times).double().cpu().numpy()
    require(
        clock.ndim == 1 and len(clock) and np.isfinite(clock).all() and (np.diff(clock) > 0).all(),
        "times must be a list of finite numbers that increase.",
    )
    return clock


@torch.no_grad()
def follow(
    stretches: Sequence[Stretch], times: np.ndarray, bands: Bands
) -> Iterator[tuple[Tensor, Tensor]]:
    """The state and the band's half-width at each time, from the latest estimate before it.

    Before the first estimate the state is held, and the band widens at the data's usual rate.
    """
    statistics, done = bands.model.statistics, 0
    while done < len(times):
        place = max(1, bisect_right(stretches, times[done], key=lambda each: each.start))
        own = stretches[place - 1]
        end = np.searchsorted(times, stretches[place].start) if stretches[place:] else len(times)
        clock = np.union1d(own.start, times[done:end][times[done:end] >= own.start])
        path = own.flow.with_step(None).path(own.vector[None], clock)
        widths = bands.along(own.flow, own.vector, own.departures, clock, own.amplitude)
        for time, vector, width in zip(clock, path, widths, strict=True):
            state = own.flow.states(vector)[0].double()
            if not ((state - statistics.mean) / statistics.scale).abs().max() < _BLOWN_UP:
                state = state * torch.nan
            while done < end and times[done] <= time:
                moved = (statistics.rate_scale * (time - times[done])).clamp(max=2**0.5)
                yield state, torch.hypot(width, HALF_WIDTH * moved * statistics.scale)
                done += 1


def gathered(
    model: System, pairs: Iterator[tuple[Tensor, Tensor]], count: int
) -> tuple[Tensor, Tensor]:
    require(
        count * model.layout.dof <= _MOST_VALUES,
        f"A forecast of {count} times would hold over {_MOST_VALUES:.1e} values. Ask for fewer "
        "times, or use `predict`, which writes them to a file as it goes.",
    )
    both = model.statistics.mean.new_empty(2, count, *model.layout.shape)
    for row, (state, width) in enumerate(pairs):
        both[0, row], both[1, row] = state, width
    return both[0], both[1]


def as_forecast(
    model: System,
    kind: Any,
    times: np.ndarray,
    mean: Tensor,
    width: Tensor,
    verdict: Verdict,
    known_until: float,
    notes: Sequence[str],
) -> Forecast:
    """In arrays like `kind`. Only the times from the last reading on can be distrusted."""
    errors = verdict.at(times)
    errors[mean.flatten(1).isnan().all(1).cpu().numpy()] = np.inf
    later = times >= known_until
    parts = (like(kind, model.masked(each)) for each in (mean, mean - width, mean + width))
    distrust_from = Verdict(times[later], errors[later]).distrust_from
    return Forecast(times, *parts, errors, distrust_from, tuple(notes))  # type: ignore[call-arg, arg-type]


def flow_of(model: System, times: np.ndarray, inputs: Tensor | None) -> Flow:
    """With the step that calibration found accurate enough for an ensemble."""
    known = None if inputs is None else Inputs(times, inputs.double().cpu().numpy())
    return Flow(model, model.solver, known).with_step(error_model_of(model).step)


def known_start(
    flow: Flow, latent: Tensor, time: float, noise: np.ndarray | None = None
) -> Stretch:
    """A start that is taken as it is. With `noise`, the band allows for that much error in it."""
    model, vector = flow.model, flow.vectors(latent)[0]
    departures = vector.new_zeros(0, len(vector))
    if noise is not None and (noise > _EXACT * model.statistics.scale.cpu().numpy()).any():
        shape, state = model.layout.shape, flow.states(vector[None])
        draws = smooth_noise(model, shape, members(model), seed=2, length=0) * state.new_tensor(
            noise
        )
        moved = model.dynamics.revise(latent.expand(len(draws), *latent.shape[1:]), state + draws)
        departures = (flow.vectors(moved) - vector).nan_to_num(0, 0, 0)
    return Stretch(time, flow, vector, departures, 0.0)


@torch.no_grad()
def estimates(flow: Flow, past: Tensor, times: np.ndarray) -> tuple[list[Stretch], np.ndarray]:
    """The estimates that the states `past`, at the first of `times`, give; and their noise level.

    A last snapshot that is whole and exact is the start. Hidden states start as the model's own
    training found them. Any other history is fitted by 4D-Var, as a twin's readings are.
    """
    model, count = flow.model, len(past)
    noise = np.zeros(model.layout.channels) if model.noise is None else model.noise
    if getattr(model.dynamics, "hidden", 0):
        row, latent = model.start_from(past, times[:count], flow.known_inputs(times[:count]))
        return [known_start(flow, latent, times[row])], noise
    inside = model.layout.geometry.usable(model.layout.channels)
    whole = past.flatten(1)[:, inside].isfinite().all(1)
    latest = model.dynamics.encode(model.statistics.fill(past[-2:]))
    if count > 1:
        noise = np.maximum(noise, _noise_in(flow, past[-2:], latest[:1], times[count - 2 : count]))
    if whole[-1] and (count == 1 or (noise <= _EXACT * model.statistics.scale.cpu().numpy()).all()):
        return [known_start(flow, latest[-1:], times[count - 1], noise)], noise

    small = model.layout.dof <= FULL_RANK
    rows = slice(max(0, count - (_FITTED_ROWS if small else _FITTED_ROWS_IF_LARGE)), count)
    readings = Readings.of_snapshots(times[rows], past[rows].cpu().numpy(), inside.numpy())
    require(len(readings), "The latest states of the past hold no value. Give at least one.")
    estimator = Estimator(
        flow, noise * np.nan, repairs=False, assumed=noise if noise.any() else None
    )
    estimator.observe(readings)
    found = estimator.stretches()
    if not small:
        found[-1:] = _with_detail(found[-1], past[-1], times[count - 1], estimator.noise_level)
    return found, estimator.noise_level


def _noise_in(flow: Flow, pair: Tensor, latent: Tensor, times: np.ndarray) -> np.ndarray:
    """The noise level that would explain how far the model misses the second of two snapshots."""
    model, statistics = flow.model, flow.model.statistics
    if pair[0].isnan().sum() > model.masked(statistics.mean_field).isnan().sum():
        return np.zeros(model.layout.channels)
    *_, end = flow.with_step(None).path(flow.vectors(latent), times)
    misses, moves = (
        (each - pair[1]).reshape(-1, model.layout.channels).square().nanmean(0).nan_to_num()
        for each in (flow.states(end)[0], pair[0])
    )
    expected = (_EXACT_ERRORS * error_model_of(model).amplitude) ** 2 * moves
    return torch.where(misses > expected, misses / 2, 0).sqrt().cpu().numpy()


def _with_detail(found: Stretch, last: Tensor, time: float, noise: np.ndarray) -> list[Stretch]:
    """The estimate, and one at the last snapshot that also has the detail which the prior lacks.

    That is a Wiener filter: of what the fit leaves, the share that is not noise is kept.
    """
    flow, times = found.flow, np.union1d(found.start, time)
    *_, ends = flow.path(torch.cat([found.vector[None], found.vector + found.departures]), times)
    state = flow.states(ends[:1])
    left = last - state
    power = left.reshape(-1, len(noise)).square().nanmean(0)
    share = (1 - power.new_tensor(noise) ** 2 / power).clamp(min=0)
    vector = flow.vectors(flow.model.dynamics.encode(state + (share * left).nan_to_num()))[0]
    return [found, replace(found, start=time, vector=vector, departures=ends[1:] - ends[0])]


@torch.no_grad()
def forecast(
    model: System, past: Tensor, times: np.ndarray, inputs: Tensor | None, kind: Any
) -> Forecast:
    """See `Model.forecast`, which has checked the arguments."""
    count, flow, bands = len(past), flow_of(model, times, inputs), Bands(model)
    found, noise = estimates(flow, past.double(), times)
    mean, width = gathered(model, follow(found, times, bands), len(times))
    # The snapshots that came before the fitted ones stand as they were measured.
    early = int(np.searchsorted(times, found[0].start))
    measured = past[:early].isfinite()
    mean[:early] = torch.where(measured, past[:early], mean[:early])
    width[:early] = torch.where(measured, HALF_WIDTH * mean.new_tensor(noise), width[:early])
    verdict = (
        _stored_verdict(model, times[count - 1 :], mean[count - 1 :], inputs) or bands.verdict()
    )
    notes = outside_training(model, mean[count - 1], inputs)
    return as_forecast(model, kind, times, mean, width, verdict, times[count - 1], notes)


def _stored_verdict(
    model: System, times: np.ndarray, states: Tensor, inputs: Tensor | None
) -> Verdict | None:
    """The warning of a run that release 0.2.0 stored."""
    if model.calibration is None:
        return None
    monitor, rate = DriftMonitor(model, times), model.dynamics.bound_state_rate()
    for row, state in enumerate(states):
        known = None if inputs is None else inputs[None, row - len(times)]
        monitor.see(
            row, state, rate(state[None], states.new_tensor(times[row : row + 1]), known)[0]
        )
    return monitor.verdict()
