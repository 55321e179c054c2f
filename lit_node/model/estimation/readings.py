"""Readings, and the observation operator that gives their values for a state."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lit_node.data.geometry import Geometry, Grid
from lit_node.data.layout import Layout

# The points that a reading is interpolated from, by the number of axes: two rings around it.
_STENCIL = {1: 4, 2: 12, 3: 24}
# A Gaussian's square passes this many of its medians once in a thousand, so only outliers do.
_CLIPPED = 24


@dataclass(frozen=True)
class Readings:
    """Readings in order of time. Each is a weighted sum of the values of a flattened state.

    `indices` and `weights` are (reading, stencil). The first index is the nearest value, and
    tells one sensor from another.
    """

    times: np.ndarray
    values: np.ndarray
    indices: np.ndarray
    weights: np.ndarray

    def __len__(self) -> int:
        return len(self.times)

    @property
    def sensors(self) -> np.ndarray:
        return self.indices[:, 0]

    def where(self, rows: np.ndarray | slice) -> Readings:
        return Readings(*(column[rows] for column in vars(self).values()))

    def until(self, time: float) -> Readings:
        return self.where(slice(np.searchsorted(self.times, time, "right")))

    def joined(self, other: Readings) -> Readings:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        both = Readings(*map(np.concatenate, pairs))
        return both.where(np.argsort(both.times, kind="stable"))

    def of(self, states: Tensor) -> Tensor:
        """What these sensors read (batch, reading) in states (batch, *space, channel)."""
        indices = torch.as_tensor(self.indices, device=states.device)
        weights = torch.as_tensor(self.weights, device=states.device)
        return (states.flatten(1)[:, indices] * weights).sum(-1)

    @staticmethod
    def at_places(
        layout: Layout,
        times: np.ndarray,
        places: np.ndarray,
        channels: np.ndarray,
        values: np.ndarray,
    ) -> Readings:
        points, weights = np.zeros((len(times), 1), int), np.ones((len(times), 1))
        if layout.geometry.ndim:
            distinct, which = np.unique(places, axis=0, return_inverse=True)
            points, weights = (part[which.ravel()] for part in stencils(layout.geometry, distinct))
        readings = Readings(times, values, points * layout.channels + channels[:, None], weights)
        return readings.where(np.argsort(times, kind="stable"))

    @staticmethod
    def of_snapshots(times: np.ndarray, states: np.ndarray, usable: np.ndarray) -> Readings:
        """Every `usable` value of the states (time, ...) that is not NaN."""
        flat = states.reshape(len(states), -1).astype(np.float64)
        rows, indices = np.nonzero(np.isfinite(flat) & usable)
        return Readings(times[rows], flat[rows, indices], indices[:, None], np.ones((len(rows), 1)))


def stencils(geometry: Geometry, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The points (place, stencil) around each place, and the weights that interpolate there.

    The interpolant is a cubic polyharmonic spline, s(x) = sum of c_i |x - x_i|^3 plus a quadratic.
    It needs no grid and no length scale, and at one of the points it gives that point's value.
    """
    from scipy.spatial import KDTree

    inside = geometry.mask.nonzero()[:, 0].numpy()
    cell = np.abs(geometry.steps) if isinstance(geometry, Grid) else np.ones(geometry.ndim)
    origin = geometry.points.amin(0).numpy()
    periods = np.array([period or 0 for period in geometry.periods]) / cell

    def in_cells(positions: np.ndarray) -> np.ndarray:
        cells, divisors = (positions - origin) / cell, np.where(periods > 0, periods, 1)
        # The second remainder mends the first, which rounds a tiny negative up to the period.
        return np.where(periods > 0, cells % divisors % divisors, cells)

    points, places = in_cells(geometry.points.numpy()[inside]), in_cells(places)
    count = min(len(inside), _STENCIL[geometry.ndim])
    tree = KDTree(points, boxsize=periods if periods.any() else None)
    distances, found = tree.query(places, np.arange(count) + 1)
    offsets = points[found] - places[:, None]
    offsets -= periods * np.round(offsets / np.where(periods > 0, periods, np.inf))
    offsets /= distances[:, -1:, None].clip(min=1e-300)

    first, second = np.triu_indices(geometry.ndim)
    terms = [np.ones((*found.shape, 1)), offsets, offsets[..., first] * offsets[..., second]]
    polynomial = np.concatenate(terms, -1)
    size = count + polynomial.shape[-1]
    system, target = np.zeros((len(places), size, size)), np.zeros((len(places), size, 1))
    system[:, :count, :count] = np.linalg.norm(offsets[:, None] - offsets[:, :, None], axis=-1) ** 3
    system[:, :count, count:], system[:, count:, :count] = polynomial, polynomial.swapaxes(1, 2)
    target[:, :count, 0], target[:, count] = np.linalg.norm(offsets, axis=-1) ** 3, 1
    # Points on a surface or along a wall leave some terms of the quadratic undetermined.
    weights = (np.linalg.pinv(system, 1e-9, hermitian=True) @ target)[:, :count, 0]
    return inside[found], weights / weights.sum(1, keepdims=True)


def white_noise(readings: Readings, values: np.ndarray, channels: int) -> np.ndarray:
    """Per channel, the sum of squares and the count (2, channel) that estimate the noise variance.

    Second differences along each sensor's series remove what is smooth in time, as a model's error
    is, and leave white noise with six times its variance.
    """
    order = np.lexsort((readings.times, readings.sensors))
    sensors, sums = readings.sensors[order], np.zeros((2, channels))
    own = sensors[2:] == sensors[:-2]
    squares, channel = np.diff(values[order], 2)[own] ** 2 / 6, sensors[2:][own] % channels
    for each in np.unique(channel):
        part = squares[channel == each]
        sums[:, each] = np.minimum(part, _CLIPPED * np.median(part)).sum(), len(part)
    return sums
