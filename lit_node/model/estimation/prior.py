"""The background covariance: what the training data says of a state before any reading."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lit_node.data.geometry import Geometry
from lit_node.model.estimation.flow import Flow
from lit_node.model.estimation.system import System, error_model_of

# The share of the variance that is local. The rest lies in the training data's POD modes, which
# describe a state like those of training sharply and a new one not at all.
_LOCAL_SHARE = 0.5
# In correlation lengths: how far the local variance reaches beyond where training saw any. A few
# trajectories cover only some of the places where the same structures can occur.
_REACH = 3
# The variance, where the mean is one, of a point that never varied in training.
_VARIANCE_FLOOR = 0.005
# The local part's columns end when this share of its variance is left, or at a bound on memory.
_UNRESOLVED, _MOST_COLUMNS, _FACTOR_VALUES = 1e-4, 512, 2**25
# A state of up to this many values has a prior of full rank, which can hold any state at all.
FULL_RANK = 160
# The share of a small state's variance that is independent from point to point.
_NUGGET = 1e-3
# The share by which a new start may be larger or smaller than the training starts' mean.
_START_SIZE = 0.3
# The share of a column over which `encode` is linearised.
_PROBE = 0.1
# Distances between neighbours are taken from tables of this many points.
_PAIRS = 128


@dataclass(frozen=True)
class Gaussian:
    """The distribution of mean + factor z, for a standard normal z."""

    mean: Tensor
    factor: Tensor

    def at(self, controls: Tensor) -> Tensor:
        """The vectors (batch, size) for controls z (batch, column)."""
        return torch.addmm(self.mean, controls, self.factor.T)

    def draws(self, count: int) -> Tensor:
        """Departures (count, size) from the mean, whose covariance is exact if `count` allows."""
        columns, generator = self.factor.shape[1], torch.Generator().manual_seed(0)
        normal = torch.randn(max(count, columns), min(count, columns), generator=generator)
        rotation = torch.linalg.qr(normal.to(self.factor))[0] * math.sqrt(max(count, columns))
        return (rotation if count >= columns else rotation.T) @ self.factor.T


def principal(factor: Tensor) -> Tensor:
    """A factor of the same covariance whose columns are orthogonal, the largest first."""
    if factor.shape[1] >= factor.shape[0]:
        axes, sizes, _ = torch.linalg.svd(factor, full_matrices=False)
        return axes * sizes
    return factor @ torch.linalg.eigh(factor.T @ factor)[1].flip(1)


def climatology(flow: Flow) -> Gaussian:
    """The prior of a flow's vectors at any time. The first columns are its unknown inputs'."""
    model = flow.model
    if sample := error_model_of(model).latents:
        latents = model.statistics.mean.new_tensor(sample)
        # Independent, since the training states may fill only a corner of the state space.
        return _with_inputs(flow, latents.mean(0), latents.std(0).diag())
    return _encoded(flow, model.statistics.mean_field, state_factor(model))


def like_training_starts(flow: Flow) -> Gaussian | None:
    """The prior for readings that begin as the training runs did, if their starts are known.

    A start is often unlike any later state: at rest, say, or sharp before it has diffused.
    """
    model, starts = flow.model, error_model_of(flow.model).starts
    if starts is None or starts.shape[1:] != model.layout.shape:
        return None
    statistics = model.statistics
    starts = statistics.fill(starts.to(statistics.mean))
    mean = starts.mean(0)
    directions = torch.cat(
        [(starts - mean) / len(starts) ** 0.5, _START_SIZE * (mean - statistics.mean)[None]]
    )
    modes = (directions / statistics.scale * statistics.evolving).flatten(1).T
    return _encoded(flow, mean, state_factor(model, modes)) if modes.any() else None


def _encoded(flow: Flow, state: Tensor, columns: Tensor) -> Gaussian:
    model = flow.model
    moved = state + _PROBE * columns.T.reshape(-1, *state.shape) * model.statistics.scale
    latents = model.dynamics.encode(torch.cat([state[None], moved])).flatten(1).double()
    mean, factor = latents[0], (latents[1:] - latents[0]).T / _PROBE
    if not model.layout.geometry.ndim:
        # Training scales hidden states to order one.
        factor = torch.cat([factor, torch.eye(len(mean)).to(mean)[:, model.layout.channels :]], 1)
    return _with_inputs(flow, mean, factor)


def _with_inputs(flow: Flow, mean: Tensor, factor: Tensor) -> Gaussian:
    inputs = len(flow.unknown)
    factor = torch.block_diag(torch.eye(inputs).to(factor), factor).roll(-inputs, 0)
    return Gaussian(torch.nn.functional.pad(mean, (0, inputs)), factor)


def state_factor(model: System, modes: Tensor | None = None) -> Tensor:
    """L (dof, column) with L L' = B, the covariance of a standardised state about the mean field.

        B = (1 - s) U S^2 U' + s D C D

    U and S are the training data's POD modes and their sizes, unless `modes` gives U S. D^2 is
    their smoothed variance at each point, and C is a Gaussian correlation with the modes' own
    length scale. The second term is factored by a Cholesky decomposition with pivoting, which
    stops early on a large state.
    """
    layout, statistics = model.layout, model.statistics
    geometry, channels = layout.geometry, layout.channels
    inside = geometry.usable(channels).to(model.device)
    if not geometry.ndim:
        return torch.eye(channels, dtype=torch.float64, device=model.device)
    modes = _scaled_modes(model) if modes is None else modes
    length = correlation_length(model, modes)
    variance = torch.ones_like(inside, dtype=torch.float64).view(-1, channels)
    if modes.shape[1]:
        variance = _widened(geometry, modes.square().sum(1).view(-1, channels), _REACH * length)
        variance = variance + _VARIANCE_FLOOR * variance.mean(0)
    deviation = (variance.flatten() * inside * statistics.evolving.flatten()).sqrt()
    local = _pivoted_cholesky(model, deviation, length)
    parts = [math.sqrt(1 - _LOCAL_SHARE) * modes, math.sqrt(_LOCAL_SHARE) * local]
    if layout.dof <= FULL_RANK:
        parts.append((math.sqrt(_NUGGET) * deviation).diag())
    return principal(torch.cat(parts, 1))


def _widened(geometry: Geometry, values: Tensor, width: float) -> Tensor:
    """Values (point, channel) averaged under a wide Gaussian, from compact patches of points."""
    tour, count = geometry.tour.to(values.device), min(_MOST_COLUMNS, _FACTOR_VALUES // len(values))
    weights = (geometry.weights * geometry.mask).to(values)[:, None]
    weighted, patches = (
        torch.cat([values * weights, weights], 1),
        tour.split(-(-len(tour) // count)),
    )
    centres = torch.stack([patch[len(patch) // 2] for patch in patches])
    sums = geometry.kernel_sum(
        centres, torch.stack([weighted[each].sum(0) for each in patches], 1), width
    )
    return (sums[:-1] / sums[-1]).T


def _scaled_modes(model: System) -> Tensor:
    """The POD modes (dof, mode), sized to the training data's variance about its mean field."""
    statistics, known = model.statistics, model.modes
    if known is None or not known.singular_values.any():
        return statistics.mean.new_zeros(model.layout.dof, 0)
    modes = (known.basis.T * known.singular_values)[:, known.singular_values > 0].double()
    inside = model.layout.geometry.mask.to(model.device)
    steady = ((statistics.mean_field - statistics.mean) / statistics.scale).flatten(0, -2)[inside]
    # Each channel has a variance of one, and the mean field accounts for a part of it.
    total = (1 - steady.square().mean(0)).clamp(min=1e-6).sum() * len(steady)
    return modes * (total / modes.square().sum()).sqrt()


def correlation_length(model: System, modes: Tensor | None = None) -> float:
    """The width l of the Gaussian correlation that has the training data's mean square slope.

    For points a short distance h apart, the mean of (u_1 - u_2)^2 is the variance times h^2 / l^2.
    With no modes to go by, it is the distance between points.
    """
    geometry, modes = (
        model.layout.geometry,
        (_scaled_modes(model) if modes is None else modes).cpu(),
    )
    cell = geometry.spacing(int(geometry.mask.sum()))
    if not modes.shape[1] or not geometry.ndim:
        return cell
    # Neighbours along the tour of the domain lie close together, in every direction in turn.
    tour = geometry.tour[geometry.mask[geometry.tour]]
    values = modes.reshape(geometry.size, -1)[tour]
    blocks = (tour[first : first + _PAIRS + 1] for first in range(0, len(tour) - 1, _PAIRS))
    squares = torch.cat([geometry.squared_distances(part, part).diagonal(1) for part in blocks])
    near = (squares > 0) & (squares <= 2.01 * squares.median())
    slopes = (values.diff(dim=0).square().sum(1) / squares)[near].mean()
    return float((values.square().sum(1).mean() / slopes).sqrt().clamp(max=geometry.spacing(1)))


def _pivoted_cholesky(model: System, deviation: Tensor, length: float) -> Tensor:
    geometry, channels = model.layout.geometry, model.layout.channels
    left = deviation.square()
    enough = _UNRESOLVED * left.sum()
    rows = left.new_zeros(min(_MOST_COLUMNS, len(left), _FACTOR_VALUES // len(left)), len(left))
    for rank, row in enumerate(rows):
        if left.sum() <= enough:
            return rows[:rank].T
        # Single precision makes equal variances tie in any unit of length.
        pivot = (left / left.max()).float().argmax()
        row[int(pivot) % channels :: channels] = geometry.kernel(pivot[None] // channels, length)[0]
        row.mul_(deviation * deviation[pivot]).sub_(rows[:rank, pivot] @ rows[:rank])
        left = (left - row.div_(left[pivot].sqrt()).square()).clamp(min=0)
    return rows.T


def smooth_noise(
    model: System, shape: tuple[int, ...], count: int, seed: int, length: float
) -> Tensor:
    """Random fields (count, *shape) of variance one, with this correlation length or none."""
    geometry, generator = model.layout.geometry, torch.Generator().manual_seed(seed)
    size = int(np.prod(shape)) // geometry.size
    white = torch.randn(geometry.size, count * size, generator=generator).to(model.device)
    fields = (geometry.smooth(white, length / math.sqrt(2)) if length else white).double()
    fields = fields.view(geometry.size, count, size).transpose(0, 1)
    return (fields / fields.square().mean((0, 1)).sqrt()).reshape(count, *shape)
