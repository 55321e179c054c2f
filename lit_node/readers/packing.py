"""Missing and packed values by the CF conventions, in whatever format carries their attributes."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from lit_node.readers.lazy import lazy_variable
from lit_node.support.errors import require

_LONGEST = 2**25
_PACKING = ("scale_factor", "add_offset")
_MARKS = ("_FillValue", "missing_value", "valid_range", "valid_min", "valid_max", "_Unsigned")
# What NetCDF leaves wherever nothing was written. Bytes have no such value.
_UNWRITTEN = {"i2": -32767, "u2": 65535, "i4": -2147483647, "u4": 4294967295}
_UNWRITTEN_FLOAT = 9.969209968386869e36


def decoded(dataset: xr.Dataset, path: Path, netcdf: bool = False) -> xr.Dataset:
    """The dataset with `unpacked` variables. Coordinates are read here, so sizes come first."""
    require_bounded(dataset.sizes, path)
    variables = {name: unpacked(each, netcdf) for name, each in dataset.variables.items()}
    coordinates = {name: variables.pop(name) for name in dataset.coords}
    return xr.Dataset(variables, coordinates, dataset.attrs)


def require_bounded(lengths: Mapping[Any, int], path: Path) -> None:
    for name, size in lengths.items():
        require(
            size <= _LONGEST,
            f"{name!r} of {path} is {size:,} entries long, and the limit is {_LONGEST:,}. "
            "Save a part of it, or every n-th entry.",
        )


def unpacked(variable: xr.Variable, netcdf: bool = False) -> xr.Variable:
    """value = stored * scale_factor + add_offset, and NaN where the attributes mark it missing.

    xarray does the same, but for valid ranges and NetCDF's default fill, which netCDF4 honours.
    """
    dtype, attrs = variable.dtype, variable.attrs
    rules = {key: np.ravel(attrs[key]) for key in (*_PACKING, *_MARKS) if key in attrs}
    rules = {k: v for k, v in rules.items() if v.size and (v.dtype.kind in "fiu" or k[1] == "U")}
    if dtype.names in (("r", "i"), ("real", "imag")):
        dtype = np.result_type(dtype[0], np.complex64)
    elif dtype.kind not in "fiu":
        return variable
    else:
        # Whole numbers that count or index something stay whole.
        field = netcdf and variable.ndim > 1 and "cf_role" not in attrs
        unwritten = _UNWRITTEN.get(dtype.str[1:]) if field else None
        if fill := _UNWRITTEN_FLOAT if dtype.kind == "f" and dtype.itemsize > 2 else unwritten:
            rules.setdefault("_FillValue", np.array([fill], dtype))
        if not rules:
            return variable
        factors = [rules[key].dtype for key in _PACKING if key in rules]
        dtype = np.result_type(dtype, np.float32, *factors)
    kept = {key: value for key, value in attrs.items() if key not in rules}
    return lazy_variable(
        variable.dims, variable.shape, dtype, partial(_read, variable, rules, dtype), kept
    )


def _read(variable: xr.Variable, rules: Mapping[str, Any], dtype: np.dtype, key: Any) -> np.ndarray:
    stored = variable[key].to_numpy()
    if stored.dtype.names:
        return stored[stored.dtype.names[0]] + 1j * stored[stored.dtype.names[1]]
    missing = np.zeros(stored.shape, bool)
    for mark in (*rules.get("_FillValue", ()), *rules.get("missing_value", ())):
        # A mark such as 1e20 is often a double beside values that are single.
        with np.errstate(over="ignore"):
            missing |= stored == (mark.astype(stored.dtype) if stored.dtype.kind == "f" else mark)
    unsigned = str(rules.get("_Unsigned", [""])[0]).lower() == "true" and stored.dtype.kind == "i"
    stored = stored.astype(f"u{stored.itemsize}") if unsigned else stored
    values = stored.astype(dtype)
    for name, apply in (("scale_factor", np.multiply), ("add_offset", np.add)):
        if name in rules:
            apply(values, rules[name][0], out=values)
    limits = rules.get("valid_range", ())
    for name, end, beyond in (("valid_min", 0, np.less), ("valid_max", 1, np.greater)):
        limit = limits[end] if len(limits) == 2 else rules.get(name, [None])[0]
        if limit is not None:
            # A limit of the stored type is for the stored values, and any other for the true ones.
            packed = limit.dtype.kind != "f" or stored.dtype.kind == "f"
            limit = limit.astype(stored.dtype) if unsigned and packed else limit
            missing |= beyond(stored if packed else values, limit)
    np.putmask(values, missing, np.nan)
    return values
