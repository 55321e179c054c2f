"""Calibrating a model's error bands on data that it was not trained on."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lit_node.data.trajectory import Case, Trajectory, sample_states
from lit_node.evaluation.scores import Norm
from lit_node.model.estimation.bands import COVERAGE, HALF_WIDTH
from lit_node.model.estimation.drift import drift
from lit_node.model.estimation.ensemble import spreads
from lit_node.model.estimation.forecast import estimates, flow_of
from lit_node.model.estimation.system import ErrorModel, affordable
from lit_node.model.model import Model
from lit_node.support.precision import full_precision

# The work of all the validation rollouts, and the least and most of them.
_ROLLOUT_WORK = (2**13, 3, 8)
# A rollout's most snapshots; those of them that are compared; and the points compared in each.
_SNAPSHOTS, _COMPARED_TIMES, _COMPARED_POINTS = 400, 48, 512
# The snapshots before a rollout from which a noisy or hidden start is estimated.
_HISTORY = 24
# The amplitude of the first ensemble, which is small enough to spread linearly, and the least and
# greatest that are believed.
_TRIAL, _LEAST, _GREATEST = 0.01, 1e-7, 1.0
# In training deviations. Beyond this error a rollout has lost the truth, and grows no further.
_SATURATED = 0.3
# Factors are fitted at up to this many leads, and stay within this ratio of one.
_LEADS, _FACTOR_RANGE = 4, 30
# A few variables give so few independent values that a smaller factor would be luck.
_LEAST_FOR_TABLES = 0.7
# Where noise hides the model's error, this share of the squared misses still counts as error.
_HIDDEN_ERROR = 0.1
# The share of a Gaussian that lies within one deviation.
_ONE_DEVIATION = 0.68
# The data conserves its means if their drift is under this share of the RMS rate.
_CONSERVED = 0.01
# The training states that a small model keeps, to tell how far a state is from them.
_KEPT_STATES = 400
# The training starts that a field's model keeps for the twin's prior, and their most values.
_KEPT_STARTS, _START_VALUES = 24, 2**21


class _Samples(NamedTuple):
    """Per compared time: the lead, and (time, point, channel) in training deviations: the squared
    miss, the variance that the start and the noise explain, and the ensemble's own variance."""

    leads: np.ndarray
    misses: np.ndarray
    explained: np.ndarray
    variances: np.ndarray


@torch.no_grad()
def calibrate(
    model: Model, train: Sequence[Trajectory], val: Sequence[Case], norm: Norm
) -> ErrorModel:
    """Scale the ensemble's perturbations to the validation errors, then conformalise its spread.

    The amplitude makes the ensemble's variance equal to the typical squared miss. At each of a few
    lead times, the width is then the least factor for which the band holds 90% of the validation
    values. With n validation trajectories it is widened by sqrt(1 + 1 / n), since a new one may be
    harder than those, and since they also chose the checkpoint.
    """
    with full_precision(model.device):
        known = _experience(replace(model, calibration=None, error_model=None), train, norm)
        parts = list(islice(_stretches(model, val), affordable(model, *_ROLLOUT_WORK)))
        if not parts:
            return known
        samples = _sampled(replace(model, error_model=known), parts)
        ratio = _ratio(samples, np.nanmean(samples.misses, (1, 2)) < _SATURATED**2)
        known = replace(known, amplitude=float(np.clip(_TRIAL * ratio, _LEAST, _GREATEST)))
        if np.nanmax(samples.variances.mean((1, 2))) * max(1, ratio**2) > (_SATURATED / 3) ** 2:
            samples = _sampled(replace(model, error_model=known), parts)
        else:
            samples = samples._replace(
                variances=samples.variances * (known.amplitude / _TRIAL) ** 2
            )
    edges = np.unique(np.quantile(np.log(samples.leads), np.linspace(0, 1, _LEADS + 1)[:-1]))
    bins = np.searchsorted(edges, np.log(samples.leads), "right") - 1
    groups = [_Samples(*(each[bins == number] for each in samples)) for number in np.unique(bins)]
    channels = [
        [_Samples(g.leads, *(x[..., [c]] for x in g[1:])) for c in range(model.layout.channels)]
        for g in groups
    ]
    margin = np.sqrt(1 + 1 / len(val))
    least = 1 / _FACTOR_RANGE if model.layout.geometry.ndim else _LEAST_FOR_TABLES
    return replace(
        known,
        leads=[float(np.exp(np.log(group.leads).mean())) for group in groups],
        widths=[
            [float(margin * max(least, _conformal(each))) for each in group] for group in channels
        ],
        sizes=[[max(least, _bounded(_ratio(each))) for each in group] for group in channels],
    )


def _experience(model: Model, train: Sequence[Trajectory], norm: Norm) -> ErrorModel:
    """What training saw, and the step that an ensemble may take."""
    statistics, layout, first = model.statistics, model.layout, train[0].between(0, _SNAPSHOTS)
    states = sample_states(train, min(_KEPT_STATES, 1 + 2**23 // layout.dof)).to(model.device)
    flow = flow_of(model, first.times, first.input_tensor())
    start = model.dynamics.encode(statistics.fill(states[:1]))
    # An ensemble needs several steps in even a short forecast.
    step = flow.longest_step(flow.vectors(start)[0], first.times[0], np.ptp(first.times) / 16)
    inputs = [each.inputs for each in train if each.inputs is not None]
    known = ErrorModel(
        _TRIAL,
        norm,
        step and float(step),
        state_range=_ranges(states.cpu().numpy(), layout.channels),
        input_range=_ranges(np.concatenate(inputs), len(layout.input_names)) if inputs else [],
    )
    if not layout.geometry.ndim and not getattr(model.dynamics, "hidden", 0):
        latents = model.dynamics.encode(states[states.isfinite().all(1)])
        return replace(known, latents=latents.tolist() if len(latents) > 2 else [])
    if not layout.geometry.ndim:
        return known
    firsts = [each.states[0] for each in train[: min(_KEPT_STARTS, _START_VALUES // layout.dof)]]
    if firsts := [each for each in firsts if each.shape == layout.shape]:
        known = replace(known, starts=torch.from_numpy(np.stack(firsts)).float())
    # The model's drift at its own training states, where the data's means must stand still.
    pairs = [
        t.between(row, row + 2)
        for t in train[:4]
        if not layout.is_on_another_mesh(t.layout)
        for row in np.linspace(0, len(t) - 2, 8, dtype=int)
    ]
    drifts = torch.stack([_drifts(model, pair) for pair in pairs]).nan_to_num()
    theirs, own = drifts.square().sum(2).mean(0).sqrt().tolist()
    if theirs > _CONSERVED:
        return known
    ranges = _ranges(drifts[:, 1].cpu().numpy(), layout.channels)
    return replace(known, drift_range=ranges, typical_drift=max(own, _LEAST))


def _drifts(model: Model, pair: Trajectory) -> Tensor:
    """The drift of the data over one interval, and that of the model at its start."""
    states, inputs = (
        model.statistics.fill(torch.from_numpy(pair.states[:]).to(model.device)),
        pair.input_tensor(),
    )
    rate = model.rhs(states[0], pair.times[0], None if inputs is None else inputs[0]).nan_to_num()
    changes = states[1] - states[0], rate
    return torch.stack([drift(model, each / model.statistics.scale) for each in changes])


def _ranges(values: np.ndarray, columns: int) -> list[list[float]]:
    flat = values.reshape(-1, columns)
    return np.nan_to_num([np.fmin.reduce(flat), np.fmax.reduce(flat)]).T.tolist()


def _stretches(model: Model, val: Sequence[Case]) -> Iterator[tuple[Trajectory, int]]:
    """Held-out stretches, each after its history's number of snapshots: whole cases first."""
    noise = 0 if model.noise is None else model.noise / model.statistics.scale.cpu().numpy()
    needed = getattr(model.dynamics, "hidden", 0) or (
        np.max(noise) > 1e-3 and not model.layout.geometry.ndim
    )
    for share in (0, 1 / 2, 1 / 4, 3 / 4, 1 / 8, 3 / 8, 5 / 8):
        for case in val:
            whole, first = case.trajectory, case.scored_from - 1
            row = first + int(share * (len(whole) - first))
            row = max(row, min(_HISTORY, len(whole) // 4)) if needed else row
            history = min(row + 1, _HISTORY) if needed else 1
            part = whole.between(row + 1 - history, row + _SNAPSHOTS)
            if len(part) > history and np.isfinite(part.states[:history]).any():
                yield part, history


def _sampled(model: Model, parts: Sequence[tuple[Trajectory, int]]) -> _Samples:
    assert model.error_model
    scale, rows = model.statistics.scale, []
    count = min(_COMPARED_POINTS, *(int(part.layout.geometry.mask.sum()) for part, _ in parts))
    noise = 0 * scale if model.noise is None else scale.new_tensor(model.noise)
    for part, history in parts:
        geometry = part.layout.geometry
        inside = geometry.mask.nonzero()[:, 0]
        order = torch.randperm(len(inside), generator=torch.Generator().manual_seed(0))
        points = inside[order[:count]]
        flow = flow_of(model.driven_by(part), part.times, part.input_tensor())
        past = torch.from_numpy(part.states[:history]).to(scale)
        start = estimates(flow, past, part.times)[0][-1]
        times = part.times[part.times >= start.start]
        ahead = len(part) - history
        # Even steps show the long leads, and geometric ones the short.
        wanted = {
            *np.linspace(1, ahead, _COMPARED_TIMES // 2, dtype=int),
            *np.geomspace(1, ahead, _COMPARED_TIMES // 2).astype(int),
        }
        path = flow.with_step(None).path(start.vector[None], times)
        ensemble = spreads(flow, start.vector, start.departures, times, model.error_model.amplitude)
        for row, (vector, spread) in enumerate(
            zip(path, ensemble, strict=True), len(part) - len(times)
        ):
            if row - history + 1 not in wanted:
                continue
            truth = torch.from_numpy(part.states[row]).to(scale)
            miss = (
                (flow.states(vector)[0].nan_to_num(torch.inf) - truth).abs().clamp(max=1e3 * scale)
            )
            values = (
                torch.stack([miss, torch.hypot(spread.of_start, noise), spread.of_model]) / scale
            )
            squares = values.reshape(3, geometry.size, -1)[:, points].square().cpu().numpy()
            rows.append((part.times[row] - start.start, *squares))
    return _Samples(*map(np.array, zip(*rows, strict=True)))


def _ratio(samples: _Samples, rows: np.ndarray | None = None) -> float:
    """The typical ratio of the RMS error that is the model's own to the ensemble's RMS spread."""
    seen = np.isfinite(samples.misses + samples.explained + samples.variances)
    misses, explained, variances = (np.where(seen, each, 0).sum((1, 2)) for each in samples[1:])
    usable = variances > 0
    if rows is not None and (usable & rows).any():
        usable &= rows
    if not usable.any():
        return 1.0
    # A quantile over the times, since one rollout that turns the wrong way would rule a mean.
    own, total = (each[usable] / variances[usable] for each in (misses - explained, misses))
    return float(np.sqrt(max(np.quantile(own, _ONE_DEVIATION), _HIDDEN_ERROR * np.median(total))))


def _bounded(factor: float) -> float:
    return float(np.clip(factor, 1 / _FACTOR_RANGE, _FACTOR_RANGE))


def _conformal(samples: _Samples) -> float:
    """The least factor on the spread for which the band holds its share of the values."""
    seen = np.isfinite(samples.misses + samples.explained) & (samples.variances > 0)
    if not seen.any():
        return 1.0
    needed = (samples.misses / HALF_WIDTH**2 - samples.explained)[seen] / samples.variances[seen]
    factor = np.sqrt(max(0, np.quantile(needed, COVERAGE, method="higher")))
    # Noise alone may fill the band, which says nothing of how narrow the model's part could be.
    return _bounded(max(factor, _ratio(samples) / 2))
