"""Arrays that are read as they are sliced."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import xarray as xr
from xarray.core import indexing


class LazyArray(xr.backends.BackendArray):
    """`read` is given an integer or a slice for every axis."""

    def __init__(
        self,
        shape: tuple[int, ...],
        dtype: Any,
        read: Callable[[Any], Any],
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        self.shape, self.dtype, self.read = shape, np.dtype(dtype), read
        self.attrs = dict(attrs or {})

    def __getitem__(self, key: Any) -> np.ndarray:
        support = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(
            key, self.shape, support, lambda k: np.asarray(self.read(k))
        )


def lazy_variable(
    dims: Any,
    shape: tuple[int, ...],
    dtype: Any,
    read: Callable[[Any], Any],
    attrs: Mapping[str, Any] | None = None,
) -> xr.Variable:
    return xr.Variable(dims, indexing.LazilyIndexedArray(LazyArray(shape, dtype, read)), attrs)
