"""The named arrays in NumPy, MATLAB and HDF5 files, read lazily where the format allows."""

import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io
import xarray as xr
from xarray.core import indexing

from lit_node.support.errors import UserError, require

# .npz and old .mat files cannot be read in part.
_MAX_WHOLE_BYTES = 2**31


class LazyArray(xr.backends.BackendArray):
    def __init__(self, shape: tuple[int, ...], dtype: Any, read: Callable[[Any], Any]) -> None:
        self.shape, self.dtype, self.read = shape, np.dtype(dtype), read

    def __getitem__(self, key: Any) -> np.ndarray:
        support = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(
            key, self.shape, support, lambda k: np.asarray(self.read(k))
        )


def variable(dims: Any, array: Any) -> xr.Variable:
    if isinstance(array, h5py.Dataset):
        array = LazyArray(array.shape, array.dtype, array.__getitem__)
    return xr.Variable(
        dims, indexing.LazilyIndexedArray(array) if isinstance(array, LazyArray) else array
    )


def values(array: Any) -> np.ndarray:
    return variable([str(axis) for axis in range(len(array.shape))], array).to_numpy()


def open_arrays(path: Path) -> dict[str, Any]:
    try:
        return _open(path)
    except UserError:
        raise
    except (
        ValueError,
        OSError,
        EOFError,
        zipfile.BadZipFile,
        scipy.io.matlab.MatReadError,
    ) as error:
        raise UserError(
            f"{path} is cut short, or holds pickled objects, which could run code "
            f"({str(error)[:70]}). Save it again as plain arrays of numbers."
        ) from error


def _open(path: Path) -> dict[str, Any]:
    suffix = path.suffix.lower()
    if suffix == ".npy":
        mapped = np.lib.format.open_memmap(path, "r")
        # Mapped anew for each read, so that the pages read do not pile up in memory.
        return {
            "u": LazyArray(
                mapped.shape,
                mapped.dtype,
                lambda key: np.array(np.lib.format.open_memmap(path, "r")[key]),
            )
        }
    if suffix == ".npz" or (suffix == ".mat" and not h5py.is_hdf5(path)):
        require(
            path.stat().st_size <= _MAX_WHOLE_BYTES,
            f"{path} is over 2 GB and cannot be read in parts. Save it as HDF5 or NetCDF.",
        )
        whole = np.load(path, allow_pickle=False) if suffix == ".npz" else scipy.io.loadmat(path)
        return {
            key: each
            for key, each in whole.items()
            if isinstance(each, np.ndarray) and each.dtype.kind in "fiuc"
        }

    arrays = {}

    def collect(name: str, item: Any) -> None:
        if not isinstance(item, h5py.Dataset) or name.startswith("#"):
            return
        if item.dtype.names == ("real", "imag"):
            arrays[name] = (item["real"] + 1j * item["imag"]).T
        elif item.dtype.kind in "fiuc" and suffix == ".mat":
            # MATLAB stores its axes in reverse.
            arrays[name] = LazyArray(item.shape[::-1], item.dtype, lambda key: item[key[::-1]].T)
        elif item.dtype.kind in "fiuc":
            arrays[name] = item

    h5py.File(path).visititems(collect)
    return arrays
