"""Constant linear maps of a tensor's last axis, by sparse products or sparse solves."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import SuperLU, splu
from torch import Tensor

OnArrays = Callable[[np.ndarray], np.ndarray]


class LinearMap(NamedTuple):
    """A map and its transpose, which is all that differentiating it takes."""

    forward: Callable[[Tensor], Tensor]
    adjoint: Callable[[Tensor], Tensor]

    def __call__(self, values: Tensor) -> Tensor:
        return _Applied.apply(values, self.forward, self.adjoint)


class _Applied(torch.autograd.Function):
    @staticmethod
    def forward(values: Tensor, forward: Any, adjoint: Any) -> Tensor:
        with torch.autocast(values.device.type, enabled=False):
            return forward(values)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.maps = inputs[1:]

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        return _Applied.apply(gradients[0], *ctx.maps[::-1]), None, None

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> Tensor:
        return _Applied.apply(tangents[0], *ctx.maps)

    @staticmethod
    def vmap(info: Any, in_dims: Any, *args: Any) -> tuple[Tensor, int]:
        return _Applied.apply(args[0].movedim(in_dims[0], 0), *args[1:]), 0


def to_torch(matrix: sparse.sparray, dtype: torch.dtype = torch.float32) -> Tensor:
    matrix = matrix.tocsr().sorted_indices()
    rows, columns, values = map(torch.from_numpy, (matrix.indptr, matrix.indices, matrix.data))
    with warnings.catch_warnings(action="ignore"):  # that CSR tensors are in beta
        return torch.sparse_csr_tensor(rows, columns, values.to(dtype), matrix.shape)


def by_columns(work: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """A map of the last axis, from one of matrices (point, column)."""

    def mapped(values: Tensor) -> Tensor:
        columns = work(values.reshape(-1, values.shape[-1]).T.contiguous())
        return columns.T.contiguous().view(*values.shape[:-1], -1)

    return mapped


# The wrapper lets `export` put a matrix in its place.
@torch.overrides.wrap_torch_function(lambda work, values: (values,))
def applied_on_host(work: OnArrays, values: Tensor) -> Tensor:
    found = np.ascontiguousarray(work(values.detach().numpy()))
    return torch.from_numpy(found).to(values.dtype)


def on_host(forward: OnArrays, adjoint: OnArrays | None = None) -> LinearMap:
    """From maps of NumPy arrays. Without an adjoint, the map is symmetric."""

    def mapped(work: OnArrays, values: Tensor) -> Tensor:
        return applied_on_host(work, values.cpu()).to(values.device)

    return LinearMap(partial(mapped, forward), partial(mapped, adjoint or forward))


def factorised(matrix: sparse.sparray) -> SuperLU:
    """Of a symmetric positive definite matrix, which needs no pivots."""
    return splu(matrix.tocsc(), "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})


def chained(*steps: sparse.sparray | SuperLU) -> OnArrays:
    """Multiply the last axis by each matrix, or solve with each factorisation, in turn."""

    def mapped(values: np.ndarray) -> np.ndarray:
        columns = values.reshape(-1, values.shape[-1]).T
        for step in steps:
            columns = step.solve(columns) if isinstance(step, SuperLU) else step @ columns
        return columns.T.reshape(*values.shape[:-1], -1)

    return mapped
