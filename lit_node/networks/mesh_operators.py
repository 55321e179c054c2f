"""Linear finite-element operators on a mesh, and the lowest eigenvectors of its Laplacian."""

import numpy as np
import torch
from scipy import linalg, sparse
from torch import Tensor

from lit_node.data.elements import assembled, hat_slopes
from lit_node.data.mesh import Mesh
from lit_node.numerics.sparse import factorised, to_torch

# Up to this size, a dense eigensolver is the quicker.
_DENSE_VERTICES = 3000
# Subspace iteration converges slowest at the end of its block, so the block has spare vectors.
_SPARE_VECTORS, _ITERATIONS = 50, 3
# The sparse solver is quickest on so few right-hand sides that they stay in the cache.
_SOLVED_TOGETHER = 16


def passed(operator: Tensor, values: Tensor) -> Tensor:
    """Apply stacked operators to (batch, vertex, channel). They become the first axis."""
    batch, size, channels = values.shape
    result = operator @ values.transpose(0, 1).reshape(size, -1)
    return result.reshape(-1, size, batch, channels).transpose(1, 2)


def message_tables(mesh: Mesh) -> dict[str, Tensor]:
    """The operators that the graph pathway passes its messages with.

    `slopes` is the gradient, with its axes stacked, and `gathering` its transpose, a weak
    divergence. `roughness` is the graph Laplacian: the neighbours' mean minus a vertex's own value.
    `cell` is the mean length of a vertex's edges, and `area` its quadrature weight.
    """
    hats, per_area = (
        hat_slopes(mesh),
        sparse.diags_array(1 / mesh.shares.clamp(min=1e-300).numpy()),
    )
    slopes = sparse.vstack(
        [
            per_area @ assembled(mesh, hats[:, None, :, a] / (mesh.dimension + 1))
            for a in range(mesh.ndim)
        ]
    )
    source, target = mesh.edges
    degree = target.bincount(minlength=mesh.size).clamp(min=1)
    mean = sparse.csr_array(
        ((1 / degree[target]).numpy(), (target, source)), (mesh.size, mesh.size)
    )
    lengths = (mesh.points[source] - mesh.points[target]).norm(dim=1)
    cell = torch.zeros_like(mesh.weights).index_add(0, target, lengths) / degree
    return {
        "slopes": to_torch(slopes),
        "gathering": to_torch(slopes.T),
        "roughness": to_torch(mean - sparse.eye_array(mesh.size)),
        "cell": cell.masked_fill(cell == 0, 1).float()[:, None],
        "area": mesh.weights.float()[:, None],
    }


def long_waves(mesh: Mesh, pinned: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The mesh Laplacian's lowest eigenvalues and modes (mode, vertex), zero where `pinned`."""
    hats, kept = hat_slopes(mesh), np.flatnonzero(~pinned & (mesh.shares > 0))
    scaling = sparse.diags_array(mesh.weights.numpy()[kept] ** -0.5)
    matrix = scaling @ assembled(mesh, hats @ hats.mT)[kept][:, kept] @ scaling
    count = min(count, len(kept))
    if len(kept) <= _DENSE_VERTICES:
        values, vectors = (
            part[..., :count] for part in linalg.eigh(matrix.toarray(), driver="evd")
        )
    else:
        values, vectors = _ritz_pairs(matrix, count, mesh.volume ** (-2 / mesh.dimension))
    modes = torch.zeros(count, mesh.size)
    modes[:, kept] = torch.from_numpy((scaling @ vectors).T).float()
    return torch.from_numpy(values).float().clamp(min=0.01 / mesh.volume), modes


def _ritz_pairs(matrix: sparse.sparray, count: int, shift: float) -> tuple[np.ndarray, np.ndarray]:
    """Shift-and-invert subspace iteration, with a Rayleigh-Ritz step.

    The last modes stay inexact, which a smooth filter can bear. ARPACK would take many times as
    long to converge them.
    """
    factors = factorised(matrix + shift * sparse.eye_array(matrix.shape[0]))
    vectors = np.random.default_rng(0).standard_normal((matrix.shape[0], count + _SPARE_VECTORS))
    for _ in range(_ITERATIONS):
        vectors = np.hstack(
            [
                factors.solve(part)
                for part in np.array_split(vectors, 1 + count // _SOLVED_TOGETHER, 1)
            ]
        )
        values, mixing = linalg.eigh(vectors.T @ (matrix @ vectors), vectors.T @ vectors)
        vectors = vectors @ mixing
    return values[:count], vectors[:, :count]
