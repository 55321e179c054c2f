"""What the training states show of their walls and constraints, before any fitting."""

from collections.abc import Iterator, Sequence
from itertools import permutations, product

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from lit_node.data.axes import Wall, WallKind
from lit_node.data.calculus import Calculus, wraps
from lit_node.data.geometry import Grid
from lit_node.data.profile import Profile
from lit_node.networks.field.terms import orders_along

# Of a channel's standard deviation: a change this small is round-off.
ROUND_OFF = 1e-6
# A still region is held only if a neighbour moves by this share of the typical movement. If none
# does, it is merely quiet: no disturbance happened to reach it in training.
ACTIVE_NEIGHBOUR = 1e-3
# The end point follows its neighbour by 1/3 or 1/2 at a wall that holds a value half a cell or
# a whole cell away, and by about 1 at a wall that holds the flux.
_VALUE_WALL, _HALF_CELL = 0.7, 5 / 12
# Beside a wall with no flux, the first two differences from the end point are as 1 to 4 if that
# point lies on the wall, and as 1 to 3 if it lies half a cell inside.
_ON_THE_WALL = 7 / 24
# An end point is a copy of its neighbour if they differ by this share of the next difference.
_COPIED = 1e-3
# A divergence under this share of its parts is taken for the error of measuring a zero.
_SOLENOIDAL = 0.15
_MOST_CHANNELS_SEARCHED = 8


def _blocks(profile: Profile) -> Iterator[tuple[Tensor, Tensor, Tensor | None]]:
    """Standardised states (time, channel, *space), their trajectory's first, and their inputs."""
    statistics = profile.statistics

    def standardised(states: np.ndarray) -> Tensor:
        return ((torch.from_numpy(states) - statistics.mean) / statistics.scale).movedim(-1, 1)

    for trajectory in profile.trajectories:
        first = standardised(trajectory.states[:1])
        for rows in trajectory.blocks():
            states = standardised(trajectory.states[rows])
            first = torch.where(first.isnan(), states.nanmedian(0, keepdim=True).values, first)
            yield states, first, trajectory.input_tensor(rows)


def held_and_conserved(profile: Profile, grid: Grid) -> tuple[Tensor, list[bool]]:
    """The values (channel, *space) that never change in time, and the totals that never do."""
    weights = (grid.weights * grid.mask / grid.volume).reshape(grid.shape)
    evolving = profile.statistics.evolving.movedim(-1, 0)
    movement, drift = torch.zeros(evolving.shape).double(), torch.zeros(len(evolving)).double()
    for states, first, _ in _blocks(profile):
        change = states - first
        movement = torch.maximum(movement, change.nan_to_num().abs().amax(0))
        # A total with a missing value in it is no evidence that it is conserved.
        totals = torch.where(evolving, change * weights, 0).flatten(2).sum(2)
        drift = torch.maximum(drift, totals.abs().nan_to_num(torch.inf).amax(0))
    held = ~evolving
    for channel, moved in enumerate(movement.numpy()):
        nearby = ndimage.maximum_filter(moved, 3)
        # A wall at which the data is sin(pi) moves by round-off.
        still = moved <= 10 * ROUND_OFF * nearby
        regions, count = ndimage.label(still & evolving[channel].numpy())
        beside = ndimage.maximum(nearby, regions, range(1, count + 1))
        active = np.r_[False, np.asarray(beside) > ACTIVE_NEIGHBOUR * moved.mean()]
        held[channel] |= torch.from_numpy(active[regions])
    return held, ((drift < 10 * ROUND_OFF) & ~held.flatten(1).all(1)).tolist()


def driven_values(profile: Profile, held: Tensor) -> tuple[Tensor, Tensor]:
    """The moving values that are an affine function of the inputs, as a wall's signal is.

    It returns them, and the gains (1 + input, channel, *space) on the standardised inputs.
    """
    mean, scale = profile.conditions_mean[:-1], profile.conditions_scale[:-1]
    gram = torch.zeros(len(mean) + 1, len(mean) + 1).double()
    moments, squares = torch.zeros(len(gram), held.numel()).double(), torch.zeros(()).double()
    for states, _, inputs in _blocks(profile):
        assert inputs is not None
        design = torch.nn.functional.pad((inputs - mean) / scale, (1, 0), value=1)
        gram, moments = gram + design.T @ design, moments + design.T @ states.flatten(1)
        squares = squares + states.flatten(1).square().sum(0)
    gains = torch.linalg.pinv(gram, hermitian=True) @ moments.nan_to_num()
    left = (squares - (gains * moments).sum(0)) / gram[0, 0]
    spread = squares / gram[0, 0] - (moments[0] / gram[0, 0]) ** 2
    driven = ((left < ROUND_OFF * spread) & (spread > ROUND_OFF)).view_as(held) & ~held
    return driven, gains.view(-1, *held.shape) * driven


def find_walls(grid: Grid, states: Tensor, given: Tensor) -> list[tuple[Wall, Wall] | None]:
    """For states (sample, channel, *space), of which the values `given` are held or driven."""
    departures, inside = states - states.mean(0), grid.mask.reshape(grid.shape)
    walls: list[tuple[Wall, Wall] | None] = []
    for axis, (line, periodic) in enumerate(zip(grid.axes.values(), wraps(grid), strict=True)):
        ends = []
        for rows in torch.arange(3).clamp(max=len(line) - 1), -1 - torch.arange(3) % len(line):
            own = inside.select(axis, int(rows[0]))
            near = departures.movedim(2 + axis, 0)[rows][..., own].movedim(2, 0).flatten(2)
            fixed = given.select(1 + axis, int(rows[0]))[:, own].float().reshape(len(near), -1)
            spacings = line[rows].diff().abs()
            even = bool((spacings[0] - spacings[1]).abs() < 0.01 * spacings[0])
            ends.append(_wall(near, (fixed.mean(1).nan_to_num(1) > 0.5).tolist(), even, given))
        walls.append(None if periodic else (ends[0], ends[1]))
    return walls


def _wall(near: Tensor, held: list[bool], even: bool, given: Tensor) -> Wall:
    """From the departures (channel, depth, sample) at the three points nearest to it."""
    # A channel that is given everywhere says nothing of where the wall is.
    moving = ~given.flatten(1).all(1)
    end, second, third = near.double().unbind(1)
    tied = (end - second).norm(dim=1) < _COPIED * (third - second).norm(dim=1)
    if ((torch.tensor(held) | tied) & moving).any() or not moving.any():
        pairs = zip(held, tied, strict=True)
        return Wall(
            0, tuple("held" if still else "tied" if copy else "flux" for still, copy in pairs)
        )
    follows = ((end * second).sum(1) / second.square().sum(1)).nan_to_num(1)
    valued = (follows < _VALUE_WALL) & moving
    kinds: tuple[WallKind, ...] = tuple("value" if each else "flux" for each in valued)
    if valued.any():
        # A channel that meets the wall with no slope follows less, and would misplace it.
        share = float(follows[valued].max().clamp(min=0.01))
        return Wall((0.5 if share < _HALF_CELL else 1) if even else share / (1 - share), kinds)
    ratio = ((second - end) * (third - end))[moving].sum() / (third - end)[moving].square().sum()
    return Wall(0 if ratio < _ON_THE_WALL else 0.5, kinds)


def typical_lengths(grid: Grid, states: Tensor) -> list[float]:
    """Per axis, the states' RMS over their RMS slope, and at most the domain's length."""
    lengths, states = [], states - states.mean([0, *range(2, states.ndim)], keepdim=True)
    for axis, line in enumerate(grid.axes.values()):
        slopes = states.movedim(2 + axis, -1).diff() / line.diff()
        length = float(states.square().mean().sqrt() / slopes.square().mean().sqrt())
        extent = float((line[-1] - line[0]).abs())
        lengths.append(length if 0 < length < extent else extent)
    return lengths


def solenoidal_components(
    calculus: Calculus, padded: Tensor, free: Tensor
) -> list[tuple[int, float]]:
    """A channel for each axis, with factors that make their divergence zero in the data."""
    ndim, moving = calculus.ndim, free.flatten(1).any(1)
    channels = moving.nonzero()[:_MOST_CHANNELS_SEARCHED, 0].tolist()
    if ndim < 2 or len(channels) < ndim:
        return []
    # Stencils that reach a wall or an obstacle are not to be trusted.
    modes = ["wrap" if axis in calculus.periodic else "constant" for axis in range(ndim)]
    clear = torch.from_numpy(ndimage.minimum_filter(free[moving].all(0).numpy(), 5, mode=modes))
    if not clear.any():
        return []
    spectrum = calculus.spectrum(padded)
    slopes = [
        calculus.crop(calculus.values(calculus.derive(spectrum, orders_along(ndim, axis))))
        for axis in range(ndim)
    ]
    best: tuple[float, list[tuple[int, float]]] = (_SOLENOIDAL**2, [])
    for chosen in permutations(channels, ndim):
        parts = torch.stack([slopes[a][:, c, clear].flatten() for a, c in enumerate(chosen)])
        sizes = parts.double().norm(dim=1)
        if sizes.min() <= ROUND_OFF * sizes.max():
            continue
        unit = parts / sizes[:, None]
        values, vectors = torch.linalg.eigh(unit @ unit.T)
        # Every component must take part, or this is a relation among fewer of them.
        if values[0] < best[0] and vectors[:, 0].abs().min() > _SOLENOIDAL:
            factors = vectors[:, 0] / sizes
            best = float(values[0]), list(zip(chosen, (factors / factors[0]).tolist(), strict=True))
    return best[1]


def occupied_waves(calculus: Calculus, states: Tensor) -> list[int]:
    """Per periodic axis, the highest wave at which the states stand above round-off."""
    highest = []
    for axis in calculus.periodic:
        spectrum = torch.fft.rfft(states.double().movedim(2 + axis, -1), norm="forward")
        above = spectrum.abs().flatten(0, -2).square().mean(0).sqrt() > ROUND_OFF
        highest.append(int(above.nonzero().max()) if above.any() else 0)
    return highest


def input_scalings(profile: Profile) -> list[tuple[int, int, float]]:
    """(input, power, size) for each function (input / size)^power that may multiply a term.

    A positive input also gets its reciprocal, since terms scale as often with 1 / Re as with Re.
    """
    inputs: Sequence[np.ndarray] = [t.inputs for t in profile.trajectories if t.inputs is not None]
    scalings = []
    for column, values in enumerate(np.concatenate(inputs).T if inputs else []):
        if np.ptp(values) > 0:
            scalings.append((column, 1, float(np.sqrt(np.square(values).mean()))))
            if values.min() > 0:
                scalings.append((column, -1, float(1 / np.sqrt(np.square(1 / values).mean()))))
    return scalings


def wall_markers(grid: Grid, walls: Sequence[tuple[Wall, Wall] | None], free: Tensor) -> Tensor:
    """The first free points beside each end of each axis, then beside each face of any obstacle."""
    moving = free[free.flatten(1).any(1)].all(0)
    markers = torch.zeros(2, grid.ndim, 2, *grid.shape, dtype=torch.bool)
    for axis, pair in enumerate(walls):
        for side, shift in enumerate((1, -1)):
            edges, obstacles = markers[:, axis, side].movedim(1 + axis, 1)
            obstacles.copy_((moving & ~moving.roll(shift, axis)).movedim(axis, 0))
            if pair:
                depth = int(not moving.select(axis, -side).any() or "tied" in pair[side].kinds)
                edges[-1 - depth if side else depth] = True
                obstacles[-side] = False
                obstacles &= ~edges
    return markers.flatten(0, 2)


def obstacle_fill(grid: Grid, states: Tensor) -> tuple[Tensor, list[float]]:
    """The mean state, carried straight on into any obstacle, and how each channel behaves there.

    That is 1 if the obstacle follows the flow beside it, as an insulated one does, and 0 if it
    holds its value.
    """
    inside, centre = grid.mask.reshape(grid.shape), states.mean(0)
    departures, count = states - centre, torch.zeros(grid.shape)
    total, shared, squares = torch.zeros_like(centre), *torch.zeros(2, len(centre)).double()
    for axis, shift in product(range(-grid.ndim, 0), (1, -1)):
        faces = ~inside & inside.roll(shift, axis) & inside.roll(2 * shift, axis)
        total += faces * (2 * centre.roll(shift, axis) - centre.roll(2 * shift, axis))
        count += faces
        first, second = (departures.roll(n * shift, axis)[:, :, faces] for n in (1, 2))
        shared += (first * second).sum((0, 2))
        squares += second.square().sum((0, 2))
    centre = torch.where(count > 0, total / count, centre)
    follows = (shared > _VALUE_WALL * squares).double().tolist()
    return centre.flatten(1)[:, nearest(inside | (count > 0))].view_as(centre), follows


def nearest(known: Tensor) -> Tensor:
    """For every point of a grid, the flat index of the nearest that is `known`."""
    found = ndimage.distance_transform_edt(
        ~known.numpy(), return_distances=False, return_indices=True
    )
    return torch.from_numpy(np.ravel_multi_index(found, known.shape)).flatten()
