"""The matrices of linear finite elements on a mesh, whose shape functions are the hats."""

from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import cg
from torch import Tensor

from lit_node.data.mesh import Mesh
from lit_node.data.topology import volumes

# Of a smooth field's equation. The field is a feature, and needs no more.
_TOLERANCE = 1e-8
# A side lies on the bounding box if it is within this share of the box's size.
_ON_THE_BOX = 1e-5


def hat_slopes(mesh: Mesh) -> Tensor:
    """The gradients of the linear shape functions, as (cell, corner, axis)."""
    corners = mesh.points[mesh.cells]
    if mesh.dimension < mesh.ndim:
        # On a surface, the slope is the one that lies within it.
        others = torch.linalg.pinv(corners[:, 1:] - corners[:, :1]).mT
        return torch.cat([-others.sum(1, keepdim=True), others], 1)
    return torch.linalg.inv(torch.cat([corners, torch.ones_like(corners[..., :1])], -1)).mT[
        ..., :-1
    ]


def assembled(mesh: Mesh, blocks: Tensor) -> sparse.csr_array:
    """The integrals of values (cell, corner, corner) that are constant within each cell."""
    rows, columns = torch.broadcast_tensors(mesh.cells[:, :, None], mesh.cells[:, None])
    values = (blocks * mesh.areas[:, None, None]).expand_as(rows)
    indices = rows.flatten().numpy(), columns.flatten().numpy()
    return sparse.csr_array((values.flatten().numpy(), indices), (mesh.size, mesh.size))


def diagonal(values: np.ndarray) -> sparse.csr_array:
    return sparse.diags_array(values.astype(float), format="csr")


class Elements:
    """With `length` as the unit of length.

    Attributes:
        mass: The volume that each vertex stands for, or 1 outside the domain.
        edges: (source, target), with each edge once.
        rim: Each vertex's share of the boundary's area.
        depth: For values on cells, how far the wall lies beyond each vertex. Otherwise 0.
    """

    def __init__(self, mesh: Mesh, length: float) -> None:
        self.inside, self.ndim = mesh.mask.numpy(), mesh.ndim
        self.mesh = Mesh(mesh.points / length, mesh.cells)
        self.points, self.sides = self.mesh.points.numpy(), mesh.outline.T.numpy()
        shares = self.mesh.shares.numpy()
        self.mass = np.where(self.inside, mesh.weights.numpy() / length**mesh.dimension, 1)
        self.hats = hat_slopes(self.mesh)
        self.edges = mesh.edges[:, mesh.edges[0] < mesh.edges[1]].numpy()
        areas = np.ones(len(self.sides))
        if mesh.dimension > 1 and len(areas):
            areas = volumes(self.points, self.sides)
        corners = self.sides.ravel()
        self.rim = np.bincount(corners, areas.repeat(mesh.dimension), mesh.size) / mesh.dimension
        self.boundary = self.rim > 0
        beyond = (self.mass - shares).clip(min=0) * self.boundary * (mesh.neighbours is not None)
        self.depth = beyond / np.where(self.boundary, self.rim, 1)
        self.shares = np.where(shares > 0, shares, 1)

    @cached_property
    def gradients(self) -> list[sparse.csr_array]:
        """Per axis, the integrals of hat i times the slope of hat j."""
        corners = self.mesh.dimension + 1
        return [assembled(self.mesh, each[:, None] / corners) for each in self.hats.unbind(2)]

    @cached_property
    def normals(self) -> np.ndarray:
        """(axis, point): the outward normal, times the vertex's share of the boundary."""
        return np.stack([each.sum(0) for each in self.gradients]) * self.boundary

    @cached_property
    def faces(self) -> np.ndarray:
        """(axis, end, point): whether a vertex lies on that face of the bounding box."""
        found = np.zeros((self.ndim, 2, len(self.points)), bool)
        for axis, line in enumerate(self.points.T):
            for end, place in enumerate((line.min(), line.max())):
                near = np.abs(line - place) < _ON_THE_BOX * np.ptp(line)
                found[axis, end, self.sides[near[self.sides].all(1)]] = True
        return found

    @cached_property
    def lumping(self) -> sparse.csr_array:
        """The lumped mass matrix less the consistent one."""
        corners = self.mesh.dimension + 1
        blocks = (corners * torch.eye(corners) - 1).double() / (corners * (corners + 1))
        return assembled(self.mesh, blocks)

    @cached_property
    def _parts(self) -> list[tuple[Mesh, Tensor, Tensor]]:
        """Simplices, their hats and their thickness. Those between the centres of a user's cells
        leave out a layer at the walls, for which the outline stands in."""
        parts = [(self.mesh, self.hats, torch.ones(len(self.hats), dtype=torch.float64))]
        if self.depth.any() and self.mesh.dimension > 1:
            layer, depths = Mesh(self.points, self.sides), self.depth[self.sides].min(1)
            parts.append((layer, hat_slopes(layer), torch.from_numpy(depths)))
        return parts

    def stiffness(
        self, axes: tuple[int, int] | None = None, conductivity: np.ndarray | None = None
    ) -> sparse.csr_array:
        """The integrals of the hats' slopes along two axes, or by default of their dot products."""
        total = sparse.csr_array((len(self.points),) * 2)
        for mesh, hats, sizes in self._parts:
            first, second = (hats, hats) if axes is None else (hats[..., [a]] for a in axes)
            if conductivity is not None:
                sizes = sizes * torch.from_numpy(conductivity)[mesh.cells].amax(1)
            blocks = first @ second.mT * (sizes[:, None, None] / 2)
            total = total + assembled(mesh, blocks + blocks.mT)
        return total

    @cached_property
    def laplacian(self) -> sparse.csr_array:
        return self.stiffness()

    def slopes(self, values: np.ndarray) -> np.ndarray:
        """(axis, point): the mean gradient in the cells round each vertex."""
        return np.stack([each @ values for each in self.gradients]) / self.shares

    def smooth_field(
        self, fixed: np.ndarray, values: np.ndarray, decay: float, source: float = 0
    ) -> np.ndarray:
        """Solve decay w - Laplacian(w) = source, with w = `values` where `fixed`, else no flux."""
        matrix, field = self.laplacian + diagonal(decay * self.mass), values * fixed
        free = np.flatnonzero(~fixed)
        if len(free):
            own, pushed = matrix[free][:, free], (source * self.mass - matrix @ field)[free]
            field[free] = cg(own, pushed, rtol=_TOLERANCE, M=diagonal(1 / own.diagonal()))[0]
        return field * self.inside
