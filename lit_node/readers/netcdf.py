"""Opening NetCDF files and Zarr stores, without reading their values."""

from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from lit_node.readers.notes import left_out
from lit_node.readers.packing import decoded
from lit_node.support.errors import UserError, require
from lit_node.support.files import require_known_format

# Times stay numbers on the file's own clock, and `decoded` takes the place of xarray's masking.
_RAW: Any = {
    "decode_times": False,
    "decode_timedelta": False,
    "mask_and_scale": False,
    "cache": False,
    "create_default_indexes": False,
}


def open_netcdf(path: Path) -> xr.Dataset:
    require(path.is_file(), f"There is no file {path}. Check the path.")
    try:
        store = xr.backends.NetCDF4DataStore.open(path.resolve())
        dataset, groups = xr.open_dataset(store, **_RAW), list(store.ds.groups)
        if len(groups) == 1 and not dataset.data_vars:
            inner = xr.open_dataset(path, engine="netcdf4", group=groups.pop(), **_RAW)
            dataset = inner.assign_coords({**dataset.coords.variables, **inner.coords.variables})
    except (OSError, ValueError) as error:
        raise UserError(
            f"{path} is not a whole NetCDF file ({error.args[-1]}). "
            "Copy it again, or write it with xarray's to_netcdf."
        ) from error
    require(
        dataset.data_vars or not groups,
        f"{path} keeps its data in the groups {groups}. Save each as a file of its own.",
    )
    left_out(groups, "it is a group, and only the file's top level is read")
    require_known_format(int(dataset.attrs.get("lit_node_format", 0)), path)
    # The library reads zeros past the end of a classic file.
    if np.fromfile(path, "S3", count=1)[0] == b"CDF":
        stored = sum(v.size * v.encoding["dtype"].itemsize for v in dataset.variables.values())
        require(stored <= path.stat().st_size, f"{path} is cut short. Copy it again.")
    result = decoded(dataset, path, netcdf=True)
    result.set_close(store.close)
    return result


def open_zarr(path: Path) -> xr.Dataset:
    try:
        dataset = xr.open_dataset(path, engine="zarr", consolidated=False, **_RAW)
    except (OSError, ValueError, KeyError) as error:
        raise UserError(
            f"{path} is not a whole Zarr store. Write it with xarray's to_zarr."
        ) from error
    return decoded(dataset, path)
