"""Operations that ONNX lacks, each written with others that it has."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


def sparse_product(matrix: Tensor, values: Tensor) -> Tensor:
    """For a constant matrix, whose rows are padded to one length (the ELLPACK format)."""
    matrix = matrix.to_sparse_csr()
    starts, lengths = matrix.crow_indices()[:-1, None], matrix.crow_indices().diff()[:, None]
    steps = torch.arange(int(lengths.max()))
    places = torch.where(steps < lengths, starts + steps, 0)
    weights = matrix.values()[places] * (steps < lengths)
    picked = values.index_select(0, matrix.col_indices()[places].flatten())
    return (picked.view(*places.shape, -1) * weights[..., None]).sum(1)


def _index_add(base: Tensor, axis: int, places: Tensor, values: Tensor, alpha: Any = 1) -> Tensor:
    indices = torch.stack([places, torch.arange(len(places))])
    shape, lines = (base.shape[axis], len(places)), values.movedim(axis, 0)
    matrix = torch.sparse_coo_tensor(
        indices, values.new_ones(len(places)), shape, check_invariants=True
    )
    sums = sparse_product(matrix.coalesce(), lines.reshape(len(places), -1))
    return base + alpha * sums.view(-1, *lines.shape[1:]).movedim(0, axis)


def _scatter_add(base: Tensor, axis: int, places: Tensor, values: Tensor) -> Tensor:
    """As message passing uses it, with the same places for every feature."""
    lines = places.movedim(axis, 0).reshape(places.shape[axis], -1)
    if not (lines == lines[:, :1]).all():
        return NotImplemented
    return _index_add(base, axis, lines[:, 0], values)


def _inverse(matrix: Tensor, **_: Any) -> tuple[Tensor, Tensor, Tensor]:
    """In place of LU factors: Gauss-Jordan elimination with partial pivoting."""
    size = matrix.shape[-1]
    both = torch.cat([matrix, torch.eye(size).to(matrix).expand_as(matrix)], -1)
    # Unequal weights break ties between pivots.
    unused, order = 1 + 1e-6 * torch.arange(size).to(matrix)[:, None], []
    for at in range(size):
        column = both[..., at : at + 1]
        scores = column.abs() * unused
        pivot = (scores == scores.amax(-2, keepdim=True)).to(matrix.dtype)
        row = (pivot * both).sum(-2, keepdim=True) / (pivot * column).sum(-2, keepdim=True)
        both, unused = pivot * row + (1 - pivot) * (both - column * row), unused * (1 - pivot)
        order.append(pivot)
    return torch.cat(order, -1).mT @ both[..., size:], torch.zeros(0), torch.zeros(0)


def _clamp(values: Tensor, min: Any = None, max: Any = None) -> Tensor:
    for bound, tighter in ((min, torch.maximum), (max, torch.minimum)):
        if bound is not None:
            values = tighter(values, bound if torch.is_tensor(bound) else values.new_tensor(bound))
    return values


def _nan_to_num(values: Tensor, nan: Any = None, high: Any = None, low: Any = None) -> Tensor:
    largest = torch.finfo(values.dtype).max
    values = torch.where(values == math.inf, largest if high is None else high, values)
    values = torch.where(values == -math.inf, -largest if low is None else low, values)
    return torch.where(values.isnan(), nan or 0.0, values)


def _pad(values: Tensor, sizes: Sequence[int], fill: float = 0) -> Tensor:
    for at in range(len(sizes) // 2):
        axis, shape = values.ndim - 1 - at, values.shape
        before, after = (
            values.new_full((*shape[:axis], size, *shape[axis + 1 :]), fill)
            for size in sizes[2 * at : 2 * at + 2]
        )
        values = torch.cat([before, values, after], axis)
    return values


def _swapped(values: Tensor, first: int = 0, second: int = -1) -> Tensor:
    order = list(range(values.ndim))
    order[first], order[second] = order[second], order[first]
    return values.permute(order)


def _split(values: Tensor, sizes: Any, axis: int = 0) -> list[Tensor]:
    total = values.shape[axis]
    if isinstance(sizes, int):
        sizes = [min(sizes, total - start) for start in range(0, total, sizes)]
    return [values.narrow(axis, sum(sizes[:at]), size) for at, size in enumerate(sizes)]


def _mean(values: Tensor, *axes: Any, **options: Any) -> Tensor:
    total = values.sum(*axes, **options)
    return total * (total.numel() / values.numel())


def _affine(offset: Tensor, first: Tensor, second: Tensor, beta: Any = 1, alpha: Any = 1) -> Tensor:
    product = first @ second
    return (
        torch.add(product if alpha == 1 else alpha * product, offset, alpha=beta)
        if beta
        else alpha * product
    )


LOWERED: dict[str, Callable[..., Any]] = {
    "addcmul": lambda base, a, b, value=1: torch.add(base, a * b, alpha=value),
    "addmm": _affine,
    "baddbmm": _affine,
    "clamp": _clamp,
    "clamp_min": _clamp,
    "constant_pad_nd": _pad,
    "cos": lambda x: (x + math.pi / 2).sin(),
    "diag_embed": lambda x: x[..., None] * torch.eye(x.shape[-1]).to(x),
    "dot": lambda a, b: (a * b).sum(),
    "expm1": lambda x: x.exp() - 1,
    "index_add": _index_add,
    "linalg_lu_factor_ex": _inverse,
    "linalg_lu_solve": lambda inverse, pivots, right: inverse @ right,
    "masked_fill": lambda x, mask, value: torch.where(mask, value, x),
    "max": lambda x, *axis: NotImplemented if axis else x.amax(),
    "mean": _mean,
    "mv": lambda matrix, vector: (matrix @ vector[:, None])[:, 0],
    "nan_to_num": _nan_to_num,
    "ne": lambda a, b: ~(a == b),
    "reciprocal": lambda x: x**-1,
    "relu": lambda x: _clamp(x, 0),
    "rsqrt": lambda x: x**-0.5,
    "rsub": lambda a, b: -a + b,
    "scatter_add": _scatter_add,
    "select": lambda x, axis, at: x.narrow(axis, at, 1).squeeze(axis),
    "silu": lambda x: x * x.sigmoid(),
    "split": _split,
    "split_with_sizes": _split,
    "stack": lambda parts, axis=0: torch.cat([each.unsqueeze(axis) for each in parts], axis),
    "t": _swapped,
    "transpose": _swapped,
    "unbind": lambda x, axis=0: [x.select(axis, at) for at in range(x.shape[axis])],
}
