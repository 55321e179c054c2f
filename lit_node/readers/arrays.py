"""Bare arrays: which axis is which? The Well's, PDEBench's and the FNO layouts are known."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xarray as xr

from lit_node.data.trajectory import Trajectory
from lit_node.readers import meshes
from lit_node.readers.gridded import TIME_NAMES, trajectories_in
from lit_node.readers.options import Options
from lit_node.readers.stores import open_arrays, values, variable
from lit_node.support.errors import require

_SPACE = ("x", "y", "z")
_USUAL = ("t", *_SPACE, "trajectory", "channel")


def read_file(path: Path, options: Options) -> list[Trajectory]:
    arrays = open_arrays(path)
    require(arrays, f"{path} holds no arrays of numbers. Save the states as one.")
    if any(key.startswith("dimensions/") for key in arrays):
        return trajectories_in(_the_well(path), path, options)
    groups = [key.removesuffix("/data") for key in arrays if key.endswith("/data")]
    if groups and all(f"{group}/grid/t" in arrays for group in groups):
        return _pdebench_groups(arrays, groups, path, options)
    short = [key.rpartition("/")[2].removesuffix("-coordinate") for key in arrays]
    if len(set(short)) == len(short):
        arrays = dict(zip(short, arrays.values(), strict=True))
    if mesh := meshes.mesh_among(arrays, path):
        return meshes.from_arrays(mesh, arrays, path, options)
    return trajectories_in(
        labelled(arrays, path, options), path, replace(options, variables=None, time=None)
    )


def _line(array: Any) -> np.ndarray | None:
    """The values of an array with one long axis; MATLAB has no other kind of vector."""
    size = math.prod(array.shape)
    return values(array).ravel().real if size > 1 and size in array.shape else None


def labelled(arrays: dict[str, Any], path: Path, options: Options, nodes: int = 0) -> xr.Dataset:
    """The fields, with their axes named. `nodes` is the length of a mesh's axis, if any."""
    lines = {key: line for key, array in arrays.items() if (line := _line(array)) is not None}
    time = options.time or next((key for key in arrays if key.lower() in TIME_NAMES), None)
    require(time is None or time in arrays, f"`time` is {time!r}, but {path} holds {list(arrays)}.")
    if time and time not in lines:
        clocks = values(arrays[time])
        require(
            clocks.ndim == 2
            and np.allclose(clocks - clocks[:, :1], clocks[0] - clocks[0, 0], rtol=1e-3),
            f"The times {time!r} of {path} differ between trajectories. Save each as its own file.",
        )
        lines[time] = clocks[0]
    for key in [*(options.variables or ()), *(options.inputs or ())]:
        require(key in arrays, f"{path} has no array {key!r}. It holds {list(arrays)}.")
    others = {k: a for k, a in arrays.items() if k != time and k not in (options.inputs or ())}
    require(others, f"{path} holds only times. Save the states too.")
    largest = max(others.values(), key=lambda array: math.prod(array.shape)).shape
    keys = options.variables or [key for key, array in others.items() if array.shape == largest]
    shape = arrays[keys[0]].shape
    require(
        all(arrays[key].shape == shape for key in keys),
        f"The arrays {keys} of {path} differ in shape. Choose with `variables`.",
    )
    known = {k: len(v) for k, v in lines.items() if k not in keys and (k == time or _is_axis(v))}
    known |= {"node": nodes} if nodes else {}
    dims = options.axes or _match_axes(shape, known, time, keys)
    require(
        dims and len(dims) == len(set(dims)) == len(shape),
        f"Cannot tell the axes of {keys[0]!r}, of shape {shape}, in {path}. Set the option `axes` "
        f"to their {len(shape)} names in order, from {list(dict.fromkeys([*known, *_USUAL]))}.",
    )
    assert dims
    clock = time if time in dims else next((dim for dim in dims if dim.lower() in TIME_NAMES), None)
    require(clock, f"`axes` must name the time axis, as {time or 't'}.")
    coordinates = {}
    for dim, size in zip(dims, shape, strict=True):
        line = lines.get(str(time) if dim == clock else dim)
        # PDEBench stores one time more than it has snapshots.
        line = line[:size] if line is not None and dim == clock and len(line) == size + 1 else line
        require(
            line is None or len(line) == size,
            f"The axis {dim!r} of {path} has {size} values, unlike its coordinates. Check `axes`.",
        )
        if line is not None or dim == clock:
            coordinates["time" if dim == clock else dim] = np.arange(size) if line is None else line
    dims = ["time" if dim == clock else dim for dim in dims]
    fields = {
        name: variable(dims, part) for key in keys for name, part in _real(key, arrays[key]).items()
    }
    for key in options.inputs or ():
        given = values(arrays[key]).squeeze()
        along = [
            d
            for d, n in zip(dims, shape, strict=True)
            if d in ("time", "trajectory") and n in given.shape
        ]
        require(
            len(along) == given.ndim,
            f"The input {key!r} of {path} must run over time or trajectories.",
        )
        fields[key] = xr.Variable(along, given)
    dataset = xr.Dataset(fields, coordinates)
    dataset["time"].attrs["source"] = time or "the index"
    return dataset


def _is_axis(line: np.ndarray) -> bool:
    return bool((np.diff(line) > 0).all() or (np.diff(line) < 0).all())


def _real(key: str, array: Any) -> dict[str, Any]:
    if array.dtype.kind != "c":
        return {key: array}
    whole = values(array)
    if np.abs(whole.imag).max() <= 1e-6 * np.abs(whole.real).max():
        return {key: whole.real}
    return {f"{key}_real": whole.real, f"{key}_imag": whole.imag}


def _match_axes(
    shape: tuple[int, ...], known: dict[str, int], time: str | None, keys: list[str]
) -> list[str] | None:
    """By the coordinates' lengths, or None if that leaves a doubt."""
    if time is None:
        return None
    if keys == ["velocity"] and len(shape) == 5 and shape[1] == known[time]:
        return ["trajectory", time, "x", "y", "channel"]
    space = sorted(key for key in known if key != time)
    # PDEBench: trajectory, time, then space in order.
    if (
        shape[2:] == tuple(known[key] for key in space)
        and space
        and known[time] - shape[1] in (0, 1)
    ):
        return ["trajectory", time, *space]
    if shape.count(known[time]) != 1:
        return None
    dims: list[str | None] = [time if size == known[time] else None for size in shape]
    for key in space:
        if free := [i for i, size in enumerate(shape) if size == known[key] and not dims[i]]:
            dims[free[0]] = key
    if not space and len(shape) == 4 and dims[-1] == time and shape[1] == shape[2]:
        return ["trajectory", "x", "y", time]
    for axis, size in enumerate(shape):
        dims[axis] = dims[axis] or (f"single{axis}" if size == 1 else None)
    placed = any(dim in space for dim in dims)
    if not dims[0] and placed:
        dims[0] = "trajectory"
    if dims.count(None) == 1 and (placed or len(shape) == 2) and shape[dims.index(None)] <= 8:
        dims[dims.index(None)] = "channel"
    return None if None in dims else [str(dim) for dim in dims]


def _pdebench_groups(
    arrays: dict[str, Any], groups: list[str], path: Path, options: Options
) -> list[Trajectory]:
    trajectories: list[Trajectory] = []
    for group in groups:
        data = arrays[f"{group}/data"]
        dims = ["time", *_SPACE[: len(data.shape) - 2], "channel"]
        lines = [values(arrays[f"{group}/grid/{dim[0]}"]) for dim in dims[:-1]]
        coordinates = {dim: line[:n] for dim, line, n in zip(dims, lines, data.shape, strict=False)}
        (one,) = trajectories_in(
            xr.Dataset({"data": variable(dims, data)}, coordinates), path, options
        )
        if not trajectories:
            options = replace(options, periodic=getattr(one.layout.geometry, "periodic", None))
        trajectories.append(replace(one, name=group, layout=(trajectories or [one])[0].layout))
    return trajectories


def _the_well(path: Path) -> xr.Dataset:
    file = h5py.File(path)
    dimensions = file["dimensions"]
    space = [
        _text(name)
        for name in dimensions.attrs.get("spatial_dims", sorted(set(dimensions) - {"time"}))
    ]
    dataset = xr.Dataset(
        coords={
            k: dimensions[k][()].reshape(-1, dimensions[k].shape[-1])[0] for k in ["time", *space]
        }
    )
    wrapping = {
        _text(dim)
        for condition in file.get("boundary_conditions", {}).values()
        if _text(condition.attrs["bc_type"]).lower() == "periodic"
        for dim in np.atleast_1d(condition.attrs["associated_dims"])
    }
    for dim in space:
        dataset[dim].attrs["periodic"] = int(dim in wrapping)
    for order in range(3):
        for name, item in file.get(f"t{order}_fields", {}).items():
            varies = [item.attrs.get(key, True) for key in ("sample_varying", "time_varying")]
            leading = [
                dim for dim, flag in zip(("trajectory", "time"), varies, strict=True) if flag
            ]
            whole = variable([*leading, *space, *"ij"[:order]], item)
            for index in np.ndindex(*[len(space)] * order):
                label = "_".join([name, *(space[i] for i in index)])
                dataset[label] = whole[(..., *index)]
    return dataset


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)
