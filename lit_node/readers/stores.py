"""The named arrays in NumPy, MATLAB and HDF5 files, read lazily where the format allows."""

import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io
import xarray as xr

from lit_node.readers.lazy import LazyArray, lazy_variable
from lit_node.readers.notes import left_out
from lit_node.readers.packing import unpacked
from lit_node.support.errors import UserError, require

# .npz and old .mat files cannot be read in part.
_MAX_WHOLE_BYTES = 2**31


def variable(dims: Any, array: Any) -> xr.Variable:
    """With missing and packed values decoded, if the array has attributes that describe them."""
    if isinstance(array, LazyArray):
        return unpacked(lazy_variable(dims, array.shape, array.dtype, array.read, array.attrs))
    return xr.Variable(dims, array)


def values(array: Any) -> np.ndarray:
    return variable([str(axis) for axis in range(len(array.shape))], array).to_numpy()


@contextmanager
def opening(path: Path) -> Iterator[None]:
    try:
        yield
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


def open_arrays(path: Path) -> dict[str, Any]:
    """By name. An array inside a group or a MATLAB struct is named like a path."""
    with opening(path):
        if h5py.is_hdf5(path):
            with h5py.File(path) as file:
                return hdf5_arrays(file, path)
        with path.open("rb") as raw:
            start = raw.read(6)
        if start == b"\x93NUMPY":
            mapped = np.lib.format.open_memmap(path, "r")
            return {"u": LazyArray(mapped.shape, mapped.dtype, partial(_read_npy, path))}
        if start.startswith(b"PK"):
            with np.load(path, allow_pickle=False) as archive:
                _require_small(sum(each.file_size for each in archive.zip.infolist()), path)
                return _numeric(archive)
        _require_small(path.stat().st_size, path)
        return _numeric(scipy.io.loadmat(path))


def _require_small(size: int, path: Path) -> None:
    require(
        size <= _MAX_WHOLE_BYTES,
        f"{path} is over 2 GB and cannot be read in parts. Save it as HDF5 or NetCDF.",
    )


def _read_npy(path: Path, key: Any) -> np.ndarray:
    # Mapped anew for each read, so that the pages read do not pile up in memory.
    return np.array(np.lib.format.open_memmap(path, "r")[key])


def _numeric(named: Mapping[str, Any]) -> dict[str, Any]:
    arrays = {}
    for key, each in named.items():
        if key.startswith("__"):  # MATLAB's header
            continue
        if not isinstance(each, np.ndarray):
            left_out(key, "it is no plain array")
        elif each.dtype.kind in "fiubc":
            arrays[key] = each
        elif each.dtype.names and each.size == 1:
            members = zip(each.dtype.names, each.item(), strict=True)
            arrays |= _numeric({f"{key}/{name}": np.asarray(part) for name, part in members})
        else:
            left_out(key, "it holds no plain numbers")
    return arrays


def hdf5_arrays(file: h5py.File, path: Path) -> dict[str, LazyArray]:
    """They outlive `file`, and share xarray's pool of open files, so any number of files fits."""
    manager = xr.backends.CachingFileManager(h5py.File, path.resolve(), mode="r")
    matlab, arrays = path.suffix.lower() == ".mat", {}

    def collect(name: str, item: Any) -> None:
        if not isinstance(item, h5py.Dataset) or name.startswith("#"):
            return
        numeric = item.dtype.kind in "fiubc" or item.dtype.names == ("real", "imag")
        if not numeric or item.shape is None or item.attrs.get("MATLAB_class") == b"char":
            left_out(name, "it holds no plain numbers")
            return
        read = partial(_read_hdf5, manager, name, matlab)
        shape = item.shape[::-1] if matlab else item.shape
        arrays[name] = LazyArray(shape, item.dtype, read, attributes(item))

    file.visititems(collect)
    return arrays


def _read_hdf5(manager: Any, name: str, matlab: bool, key: Any) -> np.ndarray:
    item = manager.acquire()[name]
    # MATLAB stores its axes in reverse.
    return item[key[::-1]].T if matlab else item[key]


def attributes(item: Any) -> dict[str, Any]:
    """Less the references by which HDF5 ties an array to its coordinates."""
    names = [name for name in item.attrs if not name.endswith("_LIST")]
    return {name: text(item.attrs[name]) for name in names}


def text(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value
