"""HDF5 files that describe their own axes: by dimension scales, as The Well, or as PDEBench."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xarray as xr

from lit_node.readers.lazy import LazyArray
from lit_node.readers.notes import left_out
from lit_node.readers.packing import require_bounded
from lit_node.readers.selection import ROLE
from lit_node.readers.stacking import stacked
from lit_node.readers.stores import attributes, text, values, variable
from lit_node.readers.time_axis import TIME_NAME
from lit_node.support.errors import require

Arrays = Mapping[str, LazyArray]


def is_netcdf(file: h5py.File) -> bool:
    """NetCDF-4 is HDF5, and goes by either suffix."""
    items = (file.get(name) for name in file)
    marked = (each is not None and "_Netcdf4Dimid" in each.attrs for each in items)
    return "_NCProperties" in file.attrs or any(marked)


def self_described(file: h5py.File, arrays: Arrays, path: Path) -> xr.Dataset | None:
    require_bounded({key: max(each.shape, default=1) for key, each in arrays.items()}, path)
    if "dimensions/time" in arrays:
        return _the_well(file, arrays)
    groups = [key.removesuffix("/data") for key in arrays if key.endswith("/data")]
    if groups and all(f"{group}/grid/t" in arrays for group in groups):
        return _pdebench_groups(arrays, groups, path)
    scaled = [key for key in arrays if "DIMENSION_LIST" in file[key].attrs]
    return _by_scales(file, arrays, scaled) if scaled else None


def numbers_in_groups(file: h5py.File) -> dict[str, np.ndarray]:
    """The numbers that numbered groups have as attributes, such as a step's time, as arrays."""
    found = {}

    def collect(name: str, item: Any) -> None:
        if name[-1].isdigit():
            for key, value in attributes(item).items():
                wanted = isinstance(item, h5py.Group) or TIME_NAME.fullmatch(key)
                if wanted and np.size(value) == 1 and np.asarray(value).dtype.kind in "fiu":
                    found[f"{name}/{key}"] = np.reshape(value, ())

    file.visititems(collect)
    return found


def _by_scales(file: h5py.File, arrays: Arrays, keys: Sequence[str]) -> xr.Dataset:
    """Each axis is named by its label or its scale. Dedalus writes these, among others."""
    fields = {}
    lines: dict[str, xr.Variable] = {}
    short = [key.rpartition("/")[2] for key in keys]
    for name, key in zip(short if len(set(short)) == len(short) else keys, keys, strict=True):
        dims = []
        for number, (axis, size) in enumerate(zip(file[key].dims, arrays[key].shape, strict=True)):
            scales = {
                title or scale.name.rpartition("/")[2]: scale for title, scale in axis.items()
            }
            # Dedalus also attaches the iteration and the wall time.
            title = next(filter(TIME_NAME.fullmatch, scales), next(iter(scales), None))
            scale = arrays.get(scales[title].name.lstrip("/")) if title else None
            if scale is None or scale.shape != (size,) or (size == 1 and number > 0):
                dim = axis.label if size > 1 and axis.label else f"component_{number}{size}"
            else:
                dim = str(title if TIME_NAME.fullmatch(str(title)) else axis.label or title)
                # Tasks may be saved at different resolutions.
                dim = f"{dim}_{size}" if dim in lines and lines[dim].size != size else dim
                lines[dim] = variable([dim], scale)
            dims.append(dim)
        fields[name] = variable(dims, arrays[key])
    others = [key for key in arrays if key not in keys and not file[key].is_scale]
    single = {key.rpartition("/")[2]: arrays[key] for key in others if not arrays[key].shape}
    left_out([key for key in others if arrays[key].shape], "it has no dimension scales")
    return xr.Dataset({k: variable([], array) for k, array in single.items()} | fields, lines)


def _pdebench_groups(arrays: Arrays, groups: Sequence[str], path: Path) -> xr.Dataset:
    """A group per trajectory, with `data` (time, *space, channel) and `grid`."""
    parts = [arrays[f"{group}/data"] for group in groups]
    dims = ["time", *"xyz"[: len(parts[0].shape) - 2], "channel"]
    require(
        len({part.shape for part in parts}) == 1 and len(dims) == len(parts[0].shape),
        f"The groups of {path} must all hold `data` of one shape, (time, *space, channel).",
    )
    lines: dict[str, Any] = {"trajectory": list(groups)}
    for dim, size in zip(dims[1:-1], parts[0].shape[1:], strict=False):
        if (key := f"{groups[0]}/grid/{dim}") in arrays:
            lines[dim] = values(arrays[key])[:size]
    times = [values(arrays[f"{group}/grid/t"])[: parts[0].shape[0]] for group in groups]
    lines["time"] = (["trajectory", "time"], np.stack(times))
    return xr.Dataset({"data": variable(["trajectory", *dims], stacked(parts))}, lines)


def _the_well(file: h5py.File, arrays: Arrays) -> xr.Dataset:
    """Scalars and fields that are constant in time are inputs, and the other fields states."""
    dimensions = file["dimensions"]
    space = list(
        map(text, dimensions.attrs.get("spatial_dims", sorted(set(dimensions) - {"time"})))
    )
    wrapping = {
        text(dim)
        for condition in file.get("boundary_conditions", {}).values()
        if text(condition.attrs.get("bc_type", "")).lower() == "periodic"
        for dim in np.atleast_1d(condition.attrs.get("associated_dims", ()))
    }
    lines: dict[str, Any] = {}
    for dim in space:
        line = values(arrays[f"dimensions/{dim}"])
        lines[dim] = (dim, line.reshape(-1, line.shape[-1])[0], {"periodic": int(dim in wrapping)})
    times = values(arrays["dimensions/time"])
    lines["time"] = (["trajectory", "time"][2 - times.ndim :], times)
    fields = {}
    for key, array in arrays.items():
        group, _, name = key.partition("/")
        if group not in ("scalars", "t0_fields", "t1_fields", "t2_fields"):
            continue
        axes, order = ([], 0) if group == "scalars" else (space, int(group[1]))
        flags = {"trajectory": "sample_varying", "time": "time_varying"}
        said = attributes(file[key])
        leading = [dim for dim, flag in flags.items() if said.get(flag, bool(axes))]
        dims = [*leading, *axes, *"ij"[:order]]
        whole = variable(dims + [f"spare{i}" for i in range(len(array.shape) - len(dims))], array)
        # A field that does not vary along an axis is stored with one entry there.
        whole = whole.isel({d: 0 for d, n in whole.sizes.items() if n == 1 and d not in leading})
        role = {ROLE: "input"} if "time" not in leading else {ROLE: "state"} if axes else {}
        for index in np.ndindex(*[len(space)] * order):
            part = whole.isel(dict(zip("ij", index, strict=False)), missing_dims="ignore")
            part.attrs = role
            fields["_".join([name, *(space[i] for i in index)])] = part
    return xr.Dataset(fields, lines)
