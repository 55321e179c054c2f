"""Keeping a vector field free of divergence, as a pressure does."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from lit_node.data.axes import BoundedAxis
from lit_node.data.calculus import Calculus, along

# For each axis, the channel that points along it and that channel's factor in the divergence.
Components = Sequence[tuple[int, float]]
_NULL = 1e-10


class Projection:
    """The discrete Leray projection, P = 1 - D* (D D*)^-1 D, for the divergence D.

    The adjoint is that of the kinetic energy, so P can only take energy away. D D* is a sum over
    the axes, and is solved in the product of their singular vectors (Lynch, Rice and Thomas, 1964).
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
        squares = np.zeros([1] * calculus.ndim)

        def table(name: str, number: int, array: np.ndarray) -> Tensor:
            return calculus.table(("projection", name, number), lambda: array)

        for number, waves in calculus.periodic.items():
            symbol = calculus.spread(number, waves.symbol(1, calculus.scheme.compact))
            symbol = symbol * ratios[number]
            self.slopes[number] = table("slope", number, symbol)
            self.gradients[number] = table("gradient", number, symbol.conj())
            squares = squares + np.abs(symbol) ** 2
        for number, axis in calculus.bounded.items():
            slope, rows = self._divergence(axis, number)
            roots = np.sqrt(axis.widths / axis.widths.mean())
            scaled = roots[:, None] * slope * ratios[number] / roots
            vectors, values = np.zeros((axis.size, axis.size)), np.zeros(axis.size)
            vectors[np.ix_(rows, rows)], values[rows], _ = np.linalg.svd(scaled[rows], False)
            into, back = vectors.T * roots, vectors / roots[:, None]
            self.turns[number] = table("into", number, into), table("back", number, back)
            self.slopes[number] = table("slope", number, vectors.T @ scaled * roots)
            self.gradients[number] = table("gradient", number, scaled.T @ vectors / roots[:, None])
            squares = squares + calculus.spread(number, values**2)
        kept = squares > _NULL * squares.max()
        self.whitening = table("whitening", 0, kept / np.sqrt(np.where(kept, squares, 1)))

    def _divergence(self, axis: BoundedAxis, number: int) -> tuple[np.ndarray, np.ndarray]:
        """The central difference of the normal component, and the points where it counts."""
        normal, rows = axis.kinds(self.channels[number]), np.ones(axis.size, bool)
        closure = tuple("value" if kind == "held" else kind for kind in normal)
        widths = axis.padded[3:-1] - axis.padded[1:-3]
        extension = axis.extension(closure)  # type: ignore[arg-type]
        slope = axis.direction * (extension[3:-1] - extension[1:-3]) / widths[:, None]
        for end, wall, kind in zip((0, -1), axis.walls, normal, strict=True):
            slope[:, end] *= kind != "held"
            # An open end has zero pressure, and a wall without slip has nothing left to correct.
            sticks = all(wall.kinds[channel] == "held" for channel in self.channels)
            rows[end] = kind in ("held", "value") and not sticks
        return slope, np.flatnonzero(rows)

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
