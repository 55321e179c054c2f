"""Space as points: what DEIM, sensors, scores and plots know about a domain."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from lit_node.data.original import Original


class Geometry:
    """A cloud of points.

    Attributes:
        shape: the spatial part of a state's shape.
        points: coordinates, (point, axis).
        periods: the length after which each axis wraps, or None.
        weights: cell sizes, (point,).
        mask: True where a point belongs to the domain, (point,).
        dimension: of the domain itself, which is less than `ndim` for a surface in space.
        original: the user's own cells and variables, if a mesh file had them.
    """

    original: Original | None = None

    def __init__(
        self,
        points: ArrayLike | Tensor,
        periods: tuple[float | None, ...] | None = None,
        weights: ArrayLike | Tensor | None = None,
        mask: ArrayLike | Tensor | None = None,
    ) -> None:
        self.points = torch.as_tensor(points, dtype=torch.float64)
        self.size, self.ndim = self.points.shape
        self.dimension = self.ndim
        self.shape: tuple[int, ...] = (self.size,) if self.ndim else ()
        self.axis_names = tuple("xyz"[: self.ndim])
        self.periods = periods or (None,) * self.ndim
        ones = torch.ones(self.size, dtype=torch.float64)
        self.weights = ones if weights is None else torch.as_tensor(weights).double().flatten()
        self.mask = ones.bool() if mask is None else torch.as_tensor(mask).bool().flatten()
        self._copies: dict[tuple[torch.device, str], Tensor] = {}

    @staticmethod
    def single_point() -> Geometry:
        """For states that have channels and no space."""
        return Geometry(torch.zeros(1, 0))

    def on(self, device: torch.device, name: str) -> Tensor:
        """One of its tensors, copied to a device once."""
        if (device, name) not in self._copies:
            self._copies[device, name] = getattr(self, name).to(device)
        return self._copies[device, name]

    @cached_property
    def volume(self) -> float:
        return float(self.weights[self.mask].sum())

    def spacing(self, count: float) -> float:
        """The distance between neighbours when `count` points cover the domain evenly."""
        return float((self.volume / count) ** (1 / max(self.dimension, 1)))

    def has_points(self, points: Tensor) -> bool:
        """Whether these are its points, in order, apart from a shift and from rounding."""
        own, other = self.points - self.points[0], points - points[0]
        return torch.allclose(own, other, atol=1e-3 * float(own.norm(dim=1).max()), rtol=0)

    def usable(self, channels: int) -> Tensor:
        """Which (point, channel) pairs may hold a sensor."""
        return self.mask.repeat_interleave(channels)

    def squared_distances(self, first: Tensor, second: Tensor) -> Tensor:
        """Between two lists of point indices, the short way round periodic axes."""
        points = self.on(first.device, "points")
        total = points.new_zeros(len(first), len(second))
        for axis, period in enumerate(self.periods):
            total += _offsets(points[first, axis], points[second, axis], period).square()
        return total

    def nearest(self, places: np.ndarray) -> np.ndarray:
        """The nearest point of the domain to each place, or -1 if it is over two cells away."""
        inside, places = self.mask.nonzero()[:, 0].numpy(), places.copy()
        for axis, period in enumerate(self.periods):
            if period:
                middle = float(self.points[:, axis].min() + self.points[:, axis].max()) / 2
                places[:, axis] -= period * np.round((places[:, axis] - middle) / period)
        distances, found = _kd_tree(self.points[inside]).query(np.nan_to_num(places, nan=1e30))
        points = inside[found.clip(max=len(inside) - 1)]
        widths = self.weights.numpy()[points] ** (1 / self.dimension)
        return np.where(distances < 2 * widths, points, -1)

    @cached_property
    def _rolled(self) -> Tensor:
        """The points, with each periodic axis rolled into a circle.

        The chord in place of the arc keeps a Gaussian kernel positive definite.
        """
        columns = [self.points.new_zeros(self.size)]
        for line, period in zip((self.points - self.points[0]).T, self.periods, strict=True):
            columns += [line] if period is None else _circle(line, period)
        return torch.stack(columns, 1)

    def squared_chords(self, first: Tensor, second: Tensor | slice = slice(None)) -> Tensor:
        """The squared distances that kernels go by, between two lists of point indices."""
        points = self.on(first.device, "_rolled")
        return _squared_distances(points[first], points[second])

    def kernel(self, centres: Tensor, width: float) -> Tensor:
        """Gaussians about the points `centres`, at every point: (centre, point)."""
        return bell(self.squared_chords(centres), width)

    def kernel_between(self, centres: Tensor, width: float) -> Tensor:
        """The columns of `kernel` at its own centres."""
        return bell(self.squared_chords(centres, centres), width)

    def kernel_sum(self, centres: Tensor, heights: Tensor, width: float) -> Tensor:
        """`heights @ kernel(centres, width)`, for heights (..., centre)."""
        return heights @ self.kernel(centres, width).to(heights.dtype)

    @cached_property
    def tour(self) -> Tensor:
        """Every point once, in an order in which any stretch is a compact patch."""
        if self.ndim == 0:
            return torch.arange(self.size)
        return torch.from_numpy(_kd_tree(self.points).indices).long()

    @cached_property
    def _neighbours(self) -> Tensor:
        nearest = range(1, min(self.size, 3**self.ndim) + 1)
        return torch.from_numpy(_kd_tree(self.points).query(self.points, list(nearest))[1])

    def smooth(self, values: Tensor, width: float) -> Tensor:
        """Values (point, channel), averaged over about `width`."""
        if self.ndim:
            for _ in range(min(8, math.ceil(1.5 * (width / self.spacing(self.size)) ** 2))):
                values = values[self.on(values.device, "_neighbours")].mean(1)
        return values

    def describe(self) -> str:
        return f"{self.size} points"

    def to_dict(self) -> dict[str, Any]:
        return {
            "points": self.points,
            "periods": self.periods,
            "weights": self.weights,
            "mask": self.mask,
        }


class Grid(Geometry):
    """A rectilinear grid, in C order. A periodic axis leaves out its end point."""

    def __init__(
        self,
        axes: Mapping[str, ArrayLike | Tensor],
        periodic: Collection[str] = (),
        mask: ArrayLike | Tensor | None = None,
    ) -> None:
        self.axes = {name: torch.as_tensor(axis).double() for name, axis in axes.items()}
        self.periodic = [name for name in axes if name in periodic]
        lines = list(self.axes.values())
        self.steps = tuple(float(line[-1] - line[0]) / (len(line) - 1) for line in lines)
        widths = [torch.gradient(line)[0].abs() for line in lines]
        super().__init__(
            torch.stack(torch.meshgrid(*lines, indexing="ij"), -1).reshape(-1, len(lines)),
            tuple(
                abs(step) * len(line) if name in periodic else None
                for (name, line), step in zip(self.axes.items(), self.steps, strict=True)
            ),
            torch.stack(torch.meshgrid(*widths, indexing="ij")).prod(0),
            mask,
        )
        self.shape = tuple(len(line) for line in lines)
        self.axis_names = tuple(self.axes)
        # An axis's table has its length squared, which a long thin grid cannot afford.
        self._tabled = self.ndim > 1 and max(self.shape) ** 2 <= 32 * self.size
        self._tables: dict[tuple[float, torch.device], list[Tensor]] = {}

    @property
    def is_even(self) -> bool:
        return all(
            bool(((line.diff() - step).abs() < 0.01 * abs(step)).all())
            for line, step in zip(self.axes.values(), self.steps, strict=True)
        )

    def _factors(self, centres: Tensor, width: float) -> list[tuple[Tensor, Tensor]]:
        """A Gaussian is a product over axes: per axis, its table and the centres' rows in it."""
        key = (width, centres.device)
        if key not in self._tables:
            if len(self._tables) > 64:
                self._tables.clear()
            self._tables[key] = [
                _gaussian(line, period, width).to(centres.device)
                for line, period in zip(self.axes.values(), self.periods, strict=True)
            ]
        rows = [
            centres // math.prod(self.shape[axis + 1 :]) % size
            for axis, size in enumerate(self.shape)
        ]
        return list(zip(self._tables[key], rows, strict=True))

    def kernel(self, centres: Tensor, width: float) -> Tensor:
        if not self._tabled:
            return super().kernel(centres, width)
        total = torch.ones(len(centres), 1, dtype=torch.float64, device=centres.device)
        for table, rows in self._factors(centres, width):
            total = (total[:, :, None] * table[rows][:, None, :]).flatten(1)
        return total

    def kernel_sum(self, centres: Tensor, heights: Tensor, width: float) -> Tensor:
        if self.ndim != 2 or not self._tabled:
            return super().kernel_sum(centres, heights, width)
        first, second = (t.to(heights.dtype)[rows] for t, rows in self._factors(centres, width))
        return ((first.T * heights[..., None, :]) @ second).flatten(-2)

    def smooth(self, values: Tensor, width: float) -> Tensor:
        if self.ndim != 2 or not self._tabled:
            return super().smooth(values, width)
        tables = self._factors(torch.zeros(0, dtype=torch.long, device=values.device), width)
        first, second = ((t / t.sum(1, keepdim=True)).to(values.dtype) for t, _ in tables)
        return (first @ values.T.unflatten(1, self.shape) @ second.T).flatten(1).T

    def describe(self) -> str:
        kinds = (f"{n} {'periodic' if n in self.periodic else 'bounded'}" for n in self.axes)
        return f"a grid of {' x '.join(map(str, self.shape))} ({', '.join(kinds)})"

    def to_dict(self) -> dict[str, Any]:
        return {"axes": self.axes, "periodic": self.periodic, "mask": self.mask}


def _kd_tree(points: Tensor) -> Any:
    from scipy.spatial import KDTree

    return KDTree(points.numpy(), leafsize=1)


def _offsets(first: Tensor, second: Tensor, period: float | None) -> Tensor:
    offsets = first[:, None] - second[None, :]
    return offsets if period is None else offsets - period * torch.round(offsets / period)


def _circle(line: Tensor, period: float) -> list[Tensor]:
    radius = period / (2 * math.pi)
    return [radius * (line / radius).cos(), radius * (line / radius).sin()]


def _squared_distances(first: Tensor, second: Tensor) -> Tensor:
    lengths = first.square().sum(1, keepdim=True) + second.square().sum(1)
    return lengths.addmm_(first, second.T, alpha=-2)


def _gaussian(line: Tensor, period: float | None, width: float) -> Tensor:
    points = torch.stack([line - line[0]] if period is None else _circle(line, period), 1)
    return bell(_squared_distances(points, points), width)


def bell(squared_distances: Tensor, width: float) -> Tensor:
    # The floor keeps products clear of subnormal numbers, which are slow.
    return (squared_distances * (-0.5 / width**2)).clamp_(-30, 0).exp_()
