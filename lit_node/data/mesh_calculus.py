"""Derivatives, the inverse Laplacian and implicit steps on a mesh, by linear finite elements."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from lit_node.data.calculus import Calculus, Orders, Scheme
from lit_node.data.elements import Elements, diagonal
from lit_node.numerics.sparse import (
    LinearMap,
    OnArrays,
    by_columns,
    chained,
    factorised,
    on_host,
    to_torch,
)

# Terms of the series for the consistent mass matrix's inverse. Each gains a factor of about
# (k h)^2 / 8 for a wave number k (Guermond and Pasquetti, 2013).
_CORRECTIONS = 3
_KEPT_FACTORISATIONS = 24
# Of the slowest wave's eigenvalue. It makes the Laplacian of a closed surface invertible.
_SHIFT = 1e-6


class MeshCalculus(Calculus):
    """Fields are (batch, field, point), with no ghost points, and are their own spectra and modes.

        du/dx = M^-1 G u,    d2u/dxdy = -M^-1 K u,

    for the mass matrix M and the weak forms G and K, which let nothing through a free boundary.
    A compact scheme lumps M, as finite volumes and differences do, and the other is Galerkin's.
    `free` (channel, point) marks the values that move. `ndim` counts the axes of a field's array.
    """

    def __init__(self, elements: Elements, free: np.ndarray, scheme: Scheme, like: Tensor) -> None:
        self.elements, self.free, self.scheme = elements, free, scheme
        self.shape, self.ndim, self.periodic = (len(elements.mass),), 1, {}
        self.bounded: Any = {0: None}
        self.dtype, self.device, self._tables = like.dtype, like.device, {}
        self._implicit = lru_cache(_KEPT_FACTORISATIONS)(self._factorise)

    def _kept(self, key: Any, make: Callable[[], LinearMap]) -> LinearMap:
        if key not in self._tables:
            self._tables[key] = make()
        return self._tables[key]

    def _sparse(self, matrix: sparse.sparray) -> Tensor:
        matrix = sparse.csr_array(matrix)
        matrix.indptr, matrix.indices = (
            x.astype(np.int32) for x in (matrix.indptr, matrix.indices)
        )
        with torch.inference_mode(False):
            return to_torch(matrix, self.dtype).to(self.device)

    @property
    def volumes(self) -> Tensor:
        mass, inside = self.elements.mass, self.elements.inside
        return self.table("volumes", lambda: np.where(inside, mass / mass[inside].mean(), 1e-20))

    @cached_property
    def edges(self) -> Tensor:
        with torch.inference_mode(False):
            return torch.from_numpy(self.elements.edges).to(self.device)

    def _unchanged(self, fields: Tensor, *_: Any, **__: Any) -> Tensor:
        return fields

    extend = tie = pad = crop = spectrum = values = to_modes = from_modes = _unchanged  # type: ignore[assignment]

    @cached_property
    def _lumping(self) -> sparse.csr_array:
        """As in Galerkin's method, a vertex that is held has no rate to share with its neighbours.

        If only some channels are held there, the others still need one, so its mass is lumped.
        """
        moving, elements = self.free[self.free.any(1)], self.elements
        whole = diagonal(np.asarray(moving.all(0)))
        kept = whole @ elements.lumping @ whole
        return kept + whole @ diagonal(elements.lumping @ (moving.any(0) & ~moving.all(0)))

    @cached_property
    def _corrections(self) -> list[Tensor]:
        # Where the weights are not the simplices' own, the larger keeps the series convergent.
        mass = np.maximum(self.elements.mass, self.elements.shares)
        matrix = diagonal(1 / mass) @ self._lumping
        return [self._sparse(matrix), self._sparse(matrix.T)]

    def _derivative(self, axes: tuple[int, ...]) -> LinearMap:
        own = self.elements
        if len(axes) == 1:
            matrix = diagonal(1 / own.shares) @ own.gradients[axes[0]]
        else:
            # At a held vertex, the weak form would give the flux through the wall.
            matrix = diagonal(self.free.any(0) / -own.mass) @ own.stiffness((axes[0], axes[1]))
        lumped, transposed = self._sparse(matrix), self._sparse(matrix.T)

        def corrected(columns: Tensor, way: int) -> Tensor:
            total = columns
            for _ in range(0 if self.scheme.compact else _CORRECTIONS):
                total = torch.addmm(columns, self._corrections[way], total)
            return total

        return LinearMap(
            by_columns(lambda columns: corrected(lumped @ columns, 0)),
            by_columns(lambda columns: transposed @ corrected(columns, 1)),
        )

    def derive(self, spectrum: Tensor, orders: Orders, dealiased: bool = False) -> Tensor:
        """Those above the second are taken two at a time."""
        steps: list[tuple[int, ...]] = [(a, a) for a, n in enumerate(orders) for _ in range(n // 2)]
        for axes in (*steps, tuple(axis for axis, n in enumerate(orders) if n % 2)):
            if axes:
                spectrum = self._kept(axes, lambda a=axes: self._derivative(a))(spectrum)  # type: ignore[misc]
        return spectrum

    def potential(self, spectrum: Tensor) -> Tensor:
        """p, where Laplacian(p) = -field and p is zero on the walls."""

        def make() -> LinearMap:
            own, extent = self.elements, np.ptp(self.elements.points, axis=0).max()
            walls = own.rim / np.where(own.depth > 0, own.depth, np.inf)
            inner = diagonal(own.inside & (~own.boundary | (own.depth > 0)))
            shift = diagonal(walls + _SHIFT * own.mass / extent**2)
            solver, mass = factorised(inner @ own.laplacian @ inner + shift), inner * own.mass
            return on_host(chained(mass, solver), chained(solver, mass))

        if not self.elements.boundary.any():
            spectrum = spectrum - (spectrum * self.volumes).sum(-1, True) / self.volumes.sum()
        return self._kept("potential", make)(spectrum)

    def blur(self, fields: Tensor, cells: float) -> Tensor:
        """One implicit step of diffusion along the edges. As a matrix it is symmetric."""

        def make() -> LinearMap:
            own, size = self.elements, self.shape[0]
            links = sparse.csr_array((np.ones(own.edges.shape[1]), tuple(own.edges)), (size, size))
            links = links + links.T
            degrees = links.sum(1)
            strength = cells**2 * own.mesh.dimension / degrees.mean()
            matrix = diagonal(1 + strength * degrees) - strength * links
            return on_host(chained(factorised(matrix)))

        return self._kept(("blur", cells), make)(fields)

    def implicit(self, channel: int, damping: np.ndarray) -> tuple[OnArrays, OnArrays]:
        """The inverse of 1 + a - div(b grad) + c Laplacian^2 on a channel, and its transpose.

        `damping` is (a, b, c) at every point. The latest factorisations are kept.
        """
        return self._implicit(self.free[channel].tobytes(), damping.tobytes())

    def _factorise(self, moving: bytes, damping: bytes) -> tuple[OnArrays, OnArrays]:
        own, free = self.elements, np.frombuffer(moving, bool)
        decay, diffusion, fourth = np.frombuffer(damping).reshape(3, -1).copy()
        mass = diagonal(own.mass)
        if not self.scheme.compact:
            mass = diagonal(np.maximum(own.mass, own.shares)) - self._lumping
            # The mass correction enters a fourth derivative twice.
            fourth = fourth * _CORRECTIONS
        matrix = mass + diagonal(decay * own.mass) + own.stiffness(conductivity=diffusion)
        if fourth.any():
            matrix = matrix + own.laplacian @ diagonal(fourth * free / own.mass) @ own.laplacian
        kept = diagonal(free)
        solver, mass = factorised(kept @ matrix @ kept + diagonal(~free)), kept @ mass @ kept
        return chained(mass, solver), chained(solver, mass)
