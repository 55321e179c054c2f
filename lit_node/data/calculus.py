"""Derivatives, modes and the inverse Laplacian on a rectilinear grid.

Fields are (batch, field, *space). A *spectrum* is a field with ghost points on its bounded axes,
Fourier transformed along its periodic ones. Derivatives act on spectra, and products on the
padded *values* that `values` gives back.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lit_node.data.axes import GHOSTS, BoundedAxis, PeriodicAxis, Wall, WallKind
from lit_node.data.geometry import Grid

# The order of a derivative along each axis.
Orders = tuple[int, ...]
# By `Scheme.dealiased`: the share of the points under which the waves stay, and how many fewer.
# A third suits products of two, and a quarter those of three (Orszag, 1971). Solvers round
# differently, so each comes twice.
CUTOFFS = {1: (1 / 3, 1), 2: (1 / 3, 2), 3: (1 / 4, 0), 4: (1 / 4, 1)}


class Scheme(NamedTuple):
    """How derivatives and products are discretised.

    Attributes:
        compact: Second-order differences. If not, spectral along a periodic axis, and
            fourth-order differences along a bounded one.
        dealiased: If not 0, the factors of a product keep only the waves under this of `CUTOFFS`.
        filtered: The product itself loses those waves too.
        reactions: On a periodic grid, a linear term with no derivative counts as a product, as
            it does in a solver that evaluates all of a reaction at once.
    """

    compact: bool = False
    dealiased: int = 0
    filtered: bool = False
    reactions: bool = False


def wraps(grid: Grid) -> list[bool]:
    """Which axes have Fourier modes: those that are periodic and evenly spaced."""
    return [
        period is not None and bool(((line.diff() - step).abs() < 0.01 * abs(step)).all())
        for line, step, period in zip(grid.axes.values(), grid.steps, grid.periods, strict=True)
    ]


def along(values: Tensor, matrix: Tensor, axis: int) -> Tensor:
    """Multiply one axis of space by a real matrix, or by one matrix per field."""
    if values.is_complex():
        return torch.view_as_complex(along(torch.view_as_real(values), matrix, axis).contiguous())
    head, tail = values.shape[: 2 + axis], values.shape[3 + axis :]
    if matrix.ndim == 2 and not tail:
        return values @ matrix.T
    blocks = values.reshape(*head[:2], -1, values.shape[2 + axis], math.prod(tail))
    pattern = "mn,bfpnq->bfpmq" if matrix.ndim == 2 else "fmn,bfpnq->bfpmq"
    return torch.einsum(pattern, matrix, blocks).reshape(*head, -1, *tail)


class Calculus:
    """A grid's calculus under one scheme, with tensors of the type and device of `like`.

    `walls` has a pair for each bounded axis and None for a periodic one. Derivatives are taken
    per `lengths`, so that those of the data are of order one whatever its units and cells.
    """

    def __init__(
        self,
        grid: Grid,
        walls: Sequence[tuple[Wall, Wall] | None],
        lengths: Sequence[float],
        scheme: Scheme,
        like: Tensor,
    ) -> None:
        self.scheme, self.lengths, self.shape, self.ndim = scheme, lengths, grid.shape, grid.ndim
        self.dtype, self.device = like.dtype, like.device
        self.periodic: dict[int, PeriodicAxis] = {}
        self.bounded: dict[int, BoundedAxis] = {}
        last = max((axis for axis, pair in enumerate(walls) if pair is None), default=None)
        for axis, (line, pair) in enumerate(zip(grid.axes.values(), walls, strict=True)):
            if pair is None:
                step = grid.steps[axis] / lengths[axis]
                self.periodic[axis] = PeriodicAxis(len(line), step, axis == last)
            else:
                self.bounded[axis] = BoundedAxis(line.numpy() / lengths[axis], pair)
        self.axes = [(self.periodic | self.bounded)[axis] for axis in range(self.ndim)]
        self._dims = [2 + axis for axis in self.periodic]
        self._tables: dict[Any, Any] = {}

    def table(self, key: Any, make: Callable[[], np.ndarray]) -> Tensor:
        """An array that is worked out and moved to the device once."""
        if key not in self._tables:
            # Or a table first made while testing could never take part in a gradient.
            with torch.inference_mode(False):
                array = torch.from_numpy(np.ascontiguousarray(make()))
                dtype = self.dtype.to_complex() if array.is_complex() else self.dtype
                self._tables[key] = array.to(self.device, dtype)
        return self._tables[key]

    def spread(self, axis: int, line: np.ndarray) -> np.ndarray:
        """Values along one axis, shaped to broadcast over space."""
        return line.reshape([-1 if each == axis else 1 for each in range(self.ndim)])

    @property
    def volumes(self) -> Tensor:
        """Of each point's cell, with a mean of one."""

        def make() -> np.ndarray:
            widths = [self.spread(n, a.widths / a.widths.mean()) for n, a in enumerate(self.axes)]
            return reduce(np.multiply, widths)

        return self.table("volumes", make)

    def _by_channel(
        self, name: Any, axis: int, make: Callable[[tuple[WallKind, WallKind]], np.ndarray]
    ) -> Tensor:
        """A matrix for each channel's walls, or just one if all channels have the same."""

        def stacked() -> np.ndarray:
            kinds = list(zip(*(wall.kinds for wall in self.bounded[axis].walls), strict=True))
            return make(kinds[0]) if len(set(kinds)) == 1 else np.stack([make(k) for k in kinds])

        return self.table((name, axis), stacked)

    def extend(self, fields: Tensor, steady: bool = False) -> Tensor:
        """All the channels with their ghost points; see `BoundedAxis.extension`."""
        for number, axis in self.bounded.items():
            make = lambda kinds, axis=axis: axis.extension(kinds, steady)  # noqa: E731
            fields = along(fields, self._by_channel(("extend", steady), number, make), number)
        return fields

    def tie(self, fields: Tensor) -> Tensor:
        """All the channels, with each tied end a copy of its neighbour."""
        tied = any("tied" in wall.kinds for axis in self.bounded.values() for wall in axis.walls)
        return self.crop(self.extend(fields)) if tied else fields

    def pad(self, fields: Tensor) -> Tensor:
        """With zeros at the ghost points."""
        sizes = [GHOSTS * (axis in self.bounded) for axis in range(self.ndim)[::-1] for _ in "ab"]
        return torch.nn.functional.pad(fields, sizes) if self.bounded else fields

    def crop(self, values: Tensor) -> Tensor:
        for axis in self.bounded:
            values = values.narrow(2 + axis, GHOSTS, self.shape[axis])
        return values

    def spectrum(self, values: Tensor) -> Tensor:
        return torch.fft.rfftn(values, dim=self._dims) if self._dims else values

    def values(self, spectrum: Tensor) -> Tensor:
        sizes = [axis.size for axis in self.periodic.values()]
        return torch.fft.irfftn(spectrum, sizes, self._dims) if self._dims else spectrum

    def _wave_factor(self, orders: Orders, dealiased: bool) -> np.ndarray:
        factor = np.ones([1] * self.ndim, complex if self.periodic else float)
        for number, axis in self.periodic.items():
            line = axis.symbol(orders[number], self.scheme.compact)
            if dealiased:
                share, fewer = CUTOFFS[self.scheme.dealiased]
                limit = math.ceil(share * axis.size) - fewer
                line = line * (np.abs(axis.waves) < limit + 0.5)
            factor = factor * self.spread(number, line)
        return factor

    def derive(self, spectrum: Tensor, orders: Orders, dealiased: bool = False) -> Tensor:
        dealiased = dealiased and bool(self.scheme.dealiased and self.periodic)
        if dealiased or any(orders[axis] for axis in self.periodic):
            key = ("waves", orders, dealiased)
            spectrum = spectrum * self.table(key, lambda: self._wave_factor(orders, dealiased))
        for number, axis in self.bounded.items():
            if order := orders[number]:
                make = lambda a=axis, n=order: a.derivative(n, self.scheme.compact)  # noqa: E731
                spectrum = along(spectrum, self.table(("derive", number, order), make), number)
        return spectrum

    def _turn(self, fields: Tensor, part: int, channel: int | None) -> Tensor:
        for number, axis in self.bounded.items():
            make = lambda kinds, axis=axis: axis.modes(kinds, self.scheme.compact)[part]  # noqa: E731
            matrix = self._by_channel(("modes", part), number, make)
            own = matrix if channel is None or matrix.ndim == 2 else matrix[channel]
            fields = along(fields, own, number)
        return fields

    def to_modes(self, fields: Tensor, channel: int | None = None) -> Tensor:
        """Of all the channels, or of any number of fields that have one channel's walls."""
        return self.spectrum(self._turn(fields, 0, channel))

    def from_modes(self, modes: Tensor, channel: int | None = None) -> Tensor:
        return self._turn(self.values(modes), 1, channel)

    def share_modes(self, first: int, second: int) -> bool:
        return all(axis.kinds(first) == axis.kinds(second) for axis in self.bounded.values())

    def symbol(self, orders: Orders, channel: int) -> Tensor:
        """The part of a derivative that is diagonal in a channel's modes: (*mode,)."""

        def make() -> np.ndarray:
            symbol = self._wave_factor(orders, self.scheme.reactions and not any(orders))
            for number, axis in self.bounded.items():
                line = axis.symbol(orders[number], self.scheme.compact, axis.kinds(channel))
                symbol = symbol * self.spread(number, line)
            return symbol

        return self.table(("symbol", orders, channel), make)

    def potential(self, spectrum: Tensor) -> Tensor:
        """The spectrum of p, where Laplacian(p) = -field and p is zero on the walls."""
        kinds: dict[int, Any] = {
            number: tuple("value" if wall.distance else "held" for wall in axis.walls)
            for number, axis in self.bounded.items()
        }
        compact = self.scheme.compact

        def inverse() -> np.ndarray:
            lines = {n: axis.symbol(2, compact).real for n, axis in self.periodic.items()}
            lines |= {n: axis.symbol(2, compact, kinds[n]) for n, axis in self.bounded.items()}
            # The axes have lengths of their own, and the Laplacian needs one for all.
            common = min(self.lengths)
            total = sum(
                self.spread(n, x) * (common / self.lengths[n]) ** 2 for n, x in lines.items()
            )
            return np.divide(-1, total, out=np.zeros_like(total), where=total < 0)

        spectrum = self.crop(spectrum)
        for n, axis in self.bounded.items():
            into = self.table(
                ("potential", n),
                lambda a=axis, k=kinds[n]: a.modes(k, compact).analysis,  # type: ignore[misc]
            )
            spectrum = along(spectrum, into, n)
        spectrum = spectrum * self.table("inverse", inverse)
        for n, axis in self.bounded.items():
            make = lambda a=axis, k=kinds[n]: a.extension(k) @ a.modes(k, compact).synthesis  # noqa: E731
            spectrum = along(spectrum, self.table(("back", n), make), n)
        return spectrum

    def sides(self, values: Tensor, axis: int) -> tuple[Tensor, Tensor]:
        """Padded values before and after each face across an axis, both walls' faces included."""
        for other in self.bounded:
            margin = int(other == axis)
            values = values.narrow(2 + other, GHOSTS - margin, self.shape[other] + 2 * margin)
        dim, size = 2 + axis, self.shape[axis]
        if axis in self.periodic:
            values = torch.cat([values.narrow(dim, -1, 1), values, values.narrow(dim, 0, 1)], dim)
        return values.narrow(dim, 0, size + 1), values.narrow(dim, 1, size + 1)

    def net_inflow(self, flux: Tensor, axis: int) -> Tensor:
        """Minus the divergence of a flux through the faces that `sides` has."""
        widths = self.axes[axis].widths
        factor = self.table(("inflow", axis), lambda: self.spread(axis, -1 / widths))
        return flux.diff(dim=2 + axis) * factor

    def blur(self, fields: Tensor, cells: float) -> Tensor:
        """A Gaussian average over this many cells. As a matrix it is symmetric."""
        for number, axis in self.bounded.items():
            gaps = np.subtract.outer(*[np.arange(axis.size)] * 2) / cells
            make = lambda x=gaps: np.exp(-0.5 * x.clip(-8, 8) ** 2) / cells / 2.5066  # noqa: E731
            fields = along(fields, self.table(("blur", number, cells), make), number)
        spectrum = self.spectrum(fields)
        for number, waves in self.periodic.items():
            phase = self.spread(number, 2 * np.pi * cells * waves.waves / waves.size)
            make = lambda x=phase: np.exp(-0.5 * x.clip(-8, 8) ** 2)  # noqa: E731
            spectrum = spectrum * self.table(("blur", number, cells), make)
        return self.values(spectrum)
