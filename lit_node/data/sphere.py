"""Grids on a sphere. Lengths are degrees of arc, and cell sizes square degrees."""

import math
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from lit_node.data.geometry import Grid

_RADIUS = 180 / math.pi


class SphericalGrid(Grid):
    """A grid of two axes whose points have a latitude and a longitude.

    Distances are along great circles, and kernels go by the chord through the sphere, which keeps
    a Gaussian positive definite.

    Args:
        axes: As for `Grid`.
        periodic: As for `Grid`.
        mask: As for `Grid`.
        angles: The names of the latitude and the longitude.
        curved: Their values at every point, (2, *shape), if they are not the axes themselves.
    """

    def __init__(
        self,
        axes: Mapping[str, ArrayLike | Tensor],
        periodic: Collection[str] = (),
        mask: ArrayLike | Tensor | None = None,
        angles: Sequence[str] = ("lat", "lon"),
        curved: ArrayLike | Tensor | None = None,
    ) -> None:
        super().__init__(axes, periodic, mask)
        self.angles, self._tabled = list(angles), False
        self.curved = None if curved is None else torch.as_tensor(curved).double()
        if self.curved is None:
            self.weights = self._band_areas().flatten()
        else:
            self.axis_names, self.points = tuple(angles), self.curved.flatten(1).T.nan_to_num()
            self.weights = _cell_areas(on_sphere(*self.curved)).flatten().nan_to_num()
            self.mask = self.mask & (self.weights > 0)

    def _band_areas(self) -> Tensor:
        """R^2 (sin north - sin south) times the width in longitude, between the points' middles."""
        latitude, longitude = (self.axes[name] for name in self.angles)
        beyond = torch.cat(
            [2 * latitude[:1] - latitude[1], latitude, 2 * latitude[-1:] - latitude[-2]]
        )
        edges = ((beyond[1:] + beyond[:-1]) / 2).clamp(-90, 90).deg2rad()
        areas = torch.outer(_RADIUS * edges.sin().diff(), torch.gradient(longitude)[0]).abs()
        return areas if self.axis_names[0] == self.angles[0] else areas.T

    def _embedded(self, places: Tensor) -> Tensor:
        return on_sphere(*(places[:, self.axis_names.index(name)] for name in self.angles))

    @cached_property
    def _rolled(self) -> Tensor:
        return self._embedded(self.points)

    def has_points(self, points: Tensor) -> bool:
        """A region elsewhere on the sphere is another domain, so no shift is allowed."""
        misses = (self._embedded(points) - self._rolled).norm(dim=1)
        return bool((misses < 0.01 * self.spacing(self.size)).all())

    def squared_distances(self, first: Tensor, second: Tensor) -> Tensor:
        points = self.on(first.device, "_rolled")
        chords = torch.cdist(
            points[first], points[second], compute_mode="donot_use_mm_for_euclid_dist"
        )
        return (2 * _RADIUS * (chords / (2 * _RADIUS)).clamp(max=1).asin()).square()

    def nearest(self, places: np.ndarray) -> np.ndarray:
        inside = self.mask.nonzero()[:, 0].numpy()
        wanted = self._embedded(torch.tensor(places, dtype=torch.float64)).nan_to_num(1e30)
        distances, found = _tree(self._rolled[inside]).query(wanted.numpy())
        points = inside[found.clip(max=len(inside) - 1)]
        # Cells near a pole are thin but no shorter, so the reach is at least the usual cell's.
        reach = 2 * self.weights[points].clamp(min=self.weights[self.mask].mean()).sqrt()
        real = np.abs(places[:, self.axis_names.index(self.angles[0])]) <= 90
        return np.where(real & (distances < reach.numpy()), points, -1)

    @cached_property
    def tour(self) -> Tensor:
        return torch.from_numpy(_tree(self._rolled).indices).long()

    @cached_property
    def _neighbours(self) -> Tensor:
        return torch.from_numpy(_tree(self._rolled).query(self._rolled, min(9, self.size))[1])

    def describe(self) -> str:
        curved = "" if self.curved is None else ", curvilinear,"
        return f"{super().describe()}{curved} on a sphere"

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"angles": self.angles, "curved": self.curved}


def on_sphere(latitude: Tensor, longitude: Tensor) -> Tensor:
    """Positions (..., 3) on the sphere on which a degree of arc has length 1."""
    north, east = latitude.deg2rad(), longitude.deg2rad()
    ring = north.cos()
    return _RADIUS * torch.stack([ring * east.cos(), ring * east.sin(), north.sin()], -1)


def _cell_areas(positions: Tensor) -> Tensor:
    """The cross product of the steps to the next point along each axis.

    Of the two steps the shorter counts, since ocean models give land points made-up positions.
    """
    sides = []
    for axis in (0, 1):
        steps = positions.diff(dim=axis)
        before = torch.cat([steps.narrow(axis, 0, 1), steps], axis)
        after = torch.cat([steps, steps.narrow(axis, -1, 1)], axis)
        back, ahead = (s.norm(dim=-1, keepdim=True).nan_to_num(math.inf) for s in (before, after))
        sides.append(torch.where(back < ahead, before, after))
    return torch.linalg.cross(*sides).norm(dim=-1)


def _tree(points: Tensor) -> Any:
    from scipy.spatial import KDTree

    return KDTree(points.numpy())
