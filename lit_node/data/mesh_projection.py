"""Keeping a vector field on a mesh free of divergence, as a pressure does."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from lit_node.data.elements import diagonal
from lit_node.data.mesh_calculus import MeshCalculus
from lit_node.data.projection import Components, Projection
from lit_node.numerics.sparse import chained, factorised, on_host

# Linear velocities cannot feel a chequered pressure, so this share of its Laplacian holds it down
# (Brezzi and Pitkaranta, 1984). A far smaller share of its mass fixes its mean.
_STABILISING, _SHIFT = 1e-3, 1e-9


class MeshProjection(Projection):
    """P = 1 - M^-1 D' (D M^-1 D')^-1 D, for the weak divergence D and the lumped mass M.

    A boundary whose velocity is not held is open, with zero pressure. If `enclosed`, nothing
    crosses any boundary, which is how values on cells meet a wall.
    """

    calculus: MeshCalculus

    def __init__(self, calculus: MeshCalculus, components: Components, enclosed: bool) -> None:
        self.calculus, own = calculus, calculus.elements
        self.channels = [channel for channel, _ in components]
        self.factors = [factor for _, factor in components]
        parts = [-each.T if enclosed else each for each in own.gradients]
        divergence = sparse.hstack(parts, "csr") @ diagonal(calculus.free[self.channels].ravel())
        gradient = diagonal(np.tile(1 / own.mass, len(parts))) @ divergence.T
        shift = diagonal(_SHIFT * own.mass / np.ptp(own.points, axis=0).max() ** 2)
        solver = factorised(divergence @ gradient + _STABILISING * own.laplacian + shift)
        self._removed = on_host(
            chained(divergence, solver, gradient), chained(gradient.T, solver, divergence.T)
        )

    def pressure(self, component: Tensor, axis: int) -> Tensor:
        count, size = len(self.channels), component.shape[-1]
        vector = torch.nn.functional.pad(component, (axis * size, (count - 1 - axis) * size))
        return self._removed(vector * self.factors[axis]) * self.calculus.volumes.sqrt().repeat(
            count
        )

    def __call__(self, fields: Tensor) -> Tensor:
        parts, pairs = list(fields.split(1, 1)), list(zip(self.channels, self.factors, strict=True))
        pushes = self._removed(torch.cat([parts[channel] * factor for channel, factor in pairs], 2))
        for (channel, factor), push in zip(pairs, pushes.chunk(len(pairs), 2), strict=True):
            parts[channel] = parts[channel].sub(push, alpha=1 / factor)
        return torch.cat(parts, 1)
