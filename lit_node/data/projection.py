"""Keeping a vector field free of divergence, as a pressure does."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from scipy.linalg import eigh
from torch import Tensor

from lit_node.data.axes import BoundedAxis
from lit_node.data.calculus import Calculus, along

# For each axis, the channel that points along it and that channel's factor in the divergence.
Components = Sequence[tuple[int, float]]
_NULL = 1e-10


class Projection:
    """The discrete Leray projection, P = 1 - D* (D D*)^-1 D, for the divergence D.

    The adjoint is that of the kinetic energy, so P can only take energy away. The pressure lies
    between the points of a bounded axis, so that odd and even points stay coupled. D D* is a sum of
    products over the axes, and is solved by fast diagonalisation (Lynch, Rice and Thomas, 1964).
    Obstacles are not part of it.
    """

    def __init__(self, calculus: Calculus, components: Components) -> None:
        self.calculus, self.channels = calculus, [channel for channel, _ in components]
        # With these factors the components share one unit of length, and so do the axes.
        common = min(calculus.lengths)
        ratios = [common / length for length in calculus.lengths]
        self.factors = [
            factor / ratio for (_, factor), ratio in zip(components, ratios, strict=True)
        ]
        self.slopes: dict[int, Tensor] = {}
        self.turns: dict[int, tuple[Tensor, Tensor]] = {}
        self.gradients: dict[int, Tensor] = {}
        # Per axis and mode, the squares of its difference and of its average.
        differences, averages = {}, {}

        def table(name: str, number: int, array: np.ndarray) -> Tensor:
            return calculus.table(("projection", name, number), lambda: array)

        for number, waves in calculus.periodic.items():
            symbol = calculus.spread(number, waves.symbol(1, calculus.scheme.compact))
            symbol = symbol * ratios[number]
            self.slopes[number] = table("slope", number, symbol)
            self.gradients[number] = table("gradient", number, symbol.conj())
            differences[number], averages[number] = np.abs(symbol) ** 2, np.ones(())
        for number, axis in calculus.bounded.items():
            roots = np.sqrt(axis.widths / axis.widths.mean())
            slope, mean = (each / roots for each in self._gaps(axis, number))
            slope *= ratios[number]
            weight = np.square(slope).mean() / np.square(mean).mean()
            both = slope @ slope.T + weight * mean @ mean.T
            vectors = eigh(slope @ slope.T, both + _NULL * np.diag(np.diag(both) + 1))[1]
            slope, mean = vectors.T @ slope, vectors.T @ mean
            self.turns[number] = (
                table("into", number, mean * roots),
                table("back", number, mean.T / roots[:, None]),
            )
            self.slopes[number] = table("slope", number, slope * roots)
            self.gradients[number] = table("gradient", number, slope.T / roots[:, None])
            for squares, matrix in (differences, slope), (averages, mean):
                squares[number] = calculus.spread(number, np.square(matrix).sum(1))
        total = sum(
            math.prod([own, *(averages[other] for other in averages if other != number)])
            for number, own in differences.items()
        )
        kept = total > _NULL * np.median(total)
        self.whitening = table("whitening", 0, kept / np.sqrt(np.where(kept, total, 1)))

    def _gaps(self, axis: BoundedAxis, number: int) -> tuple[np.ndarray, np.ndarray]:
        """The normal component's slope and the others' mean in each gap, times its width's root."""
        edges, rows = axis.points, np.eye(axis.size)
        normal, along_wall = rows.copy(), rows.copy()
        for end, wall in zip((0, -1), axis.walls, strict=True):
            kinds = [wall.kinds[channel] for channel in self.channels]
            own = kinds.pop(number)
            normal[:, end] *= own != "held"
            along_wall[:, end] *= kinds[0] != "held"
            if own == "value":
                # The gap between the wall and the first point counts too.
                at = len(edges) if end else 0
                position = edges[end] + wall.distance * (edges[end] - edges[-2 if end else 1])
                edges, normal = np.insert(edges, at, position), np.insert(normal, at, 0, 0)
                along_wall = np.insert(along_wall, at, rows[end] * (kinds[0] == "flux"), 0)
        widths = np.diff(edges)[:, None]
        roots = np.sqrt(widths / axis.widths.mean())
        slope = axis.direction * np.diff(normal, axis=0) / widths
        return roots * slope, roots * (along_wall[1:] + along_wall[:-1]) / 2

    def pressure(self, component: Tensor, axis: int) -> Tensor:
        """What fields along one axis add to q, where |q|^2 is the energy that P removes."""
        calculus = self.calculus
        for number, (into, _) in self.turns.items():
            component = along(component, self.slopes[number] if number == axis else into, number)
        modes = calculus.spectrum(component)
        if axis in calculus.periodic:
            modes = modes * self.slopes[axis]
        return modes * (self.factors[axis] * self.whitening)

    def __call__(self, fields: Tensor) -> Tensor:
        calculus, parts = self.calculus, list(fields.split(1, 1))
        sources = [
            self.pressure(parts[channel], axis) for axis, channel in enumerate(self.channels)
        ]
        pressure = sum(sources[1:], sources[0]) * self.whitening
        for axis, channel in enumerate(self.channels):
            push = calculus.values(
                pressure * self.gradients[axis] if axis in calculus.periodic else pressure
            )
            for number, (_, back) in self.turns.items():
                push = along(push, self.gradients[number] if number == axis else back, number)
            parts[channel] = parts[channel].sub(push, alpha=1 / self.factors[axis])
        return torch.cat(parts, 1)
