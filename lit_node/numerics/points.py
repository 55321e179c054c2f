"""Interpolation points for a basis."""

from typing import Any, Literal

import torch
from torch import Tensor

from lit_node.support.arrays import like, to_tensor
from lit_node.support.errors import require

Selection = Literal["greedy", "qdeim"]


def deim_points(basis: Any, method: Selection = "greedy", count: int | None = None) -> Any:
    """The rows at which to interpolate with a basis (dof, modes), in the order chosen.

    Args:
        basis: Linearly independent columns.
        method: The greedy algorithm of Chaturantabut and Sorensen, or Q-DEIM.
        count: How many points. By default, one per mode; more are added by oversampling.
    """
    matrix = to_tensor(basis).detach().double()
    require(
        matrix.ndim == 2 and matrix.shape[1] <= matrix.shape[0],
        f"The basis has shape {tuple(matrix.shape)}. Give (dof, modes), with modes <= dof.",
    )
    require(matrix.isfinite().all(), "The basis holds NaN or infinity. Remove those rows.")
    if matrix.shape[1]:
        unit = matrix / matrix.norm(dim=0).clamp(min=1e-300)
        rank = int(torch.linalg.matrix_rank(unit))
        require(
            rank == matrix.shape[1],
            f"The basis has {matrix.shape[1]} columns but rank {rank}. Drop the dependent ones.",
        )
    return like(basis, select_points(matrix, method, count))


def select_points(basis: Tensor, method: Selection = "greedy", count: int | None = None) -> Tensor:
    """`deim_points` for a float64 tensor that is known to be sound."""
    dof, modes = basis.shape
    require(method in ("greedy", "qdeim"), f"Unknown method {method!r}. Choose greedy or qdeim.")
    require(
        count is None or modes <= count <= dof,
        f"{count} points were asked for. Give between {modes} (the modes) and {dof} (the rows).",
    )
    if modes == 0:
        return torch.zeros(0, dtype=torch.long, device=basis.device)
    points = _greedy(basis) if method == "greedy" else _qdeim(basis)
    return points if count in (None, modes) else _oversample(basis, points, count or modes)


def _greedy(basis: Tensor) -> Tensor:
    """DEIM: point k is the peak of |u_k - U (P'U)^-1 P'u_k|, for the earlier modes U and points P.

    Each such residual is a column of Gaussian elimination, so the points are LU's pivots.
    """
    swaps = torch.linalg.lu_factor_ex(basis)[1] - 1
    moved: dict[int, int] = {}
    for row, other in enumerate(swaps.tolist()):
        moved[row], moved[other] = moved.get(other, other), moved.get(row, row)
    return torch.tensor([moved[row] for row in range(len(swaps))], device=basis.device)


def _qdeim(basis: Tensor) -> Tensor:
    """Q-DEIM: the points are the first column pivots of the factorisation U' P = Q R."""
    from scipy.linalg import qr

    order = qr(basis.T.cpu().numpy(), mode="r", pivoting=True, check_finite=False)[1]
    return torch.as_tensor(order[: basis.shape[1]], device=basis.device).long()


def _oversample(basis: Tensor, points: Tensor, count: int) -> Tensor:
    """Greedy D-optimal design: add the row that most raises det(B'B) of the sampled rows B."""
    whitened = torch.linalg.solve(basis[points], basis, left=False)
    leverage = whitened.square().sum(1)
    inverse = torch.eye(basis.shape[1]).to(basis)
    while len(points) < count:
        leverage[points] = -torch.inf
        best = leverage.argmax()
        direction = inverse @ whitened[best] / (1 + leverage[best]).sqrt()
        leverage -= (whitened @ direction).square()
        inverse -= torch.outer(direction, direction)
        points = torch.cat([points, best[None]])
    return points


def interpolate(basis: Tensor, points: Tensor, values: Tensor) -> Tensor:
    """The coefficients that match `values` (point, ...), by least squares if oversampled."""
    return torch.linalg.pinv(basis[points]) @ values
