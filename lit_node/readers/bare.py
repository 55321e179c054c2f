"""Bare arrays: which is the time, which are the states, and which axis is which?"""

import math
from collections.abc import Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from lit_node.readers.axis_order import (
    LARGEST_COORDINATE,
    SPACE,
    along_one_axis,
    find_coordinates,
    is_axis,
    match_axes,
    unambiguous,
)
from lit_node.readers.drafts import COUNTED
from lit_node.readers.notes import left_out, note
from lit_node.readers.options import Options
from lit_node.readers.packing import require_bounded
from lit_node.readers.selection import ROLE
from lit_node.readers.stores import values, variable
from lit_node.readers.time_axis import TIME_NAME
from lit_node.support.errors import require

_USUAL = ("t", *SPACE, "trajectory", "channel")


def labelled(
    arrays: dict[str, Any], path: Path, options: Options, nodes: int = 0, ordered: bool = False
) -> xr.Dataset:
    """The arrays, with their axes named. The times are then called `time`.

    Args:
        nodes: The length of a mesh's axis, if there is one.
        ordered: Whether the format puts its axes in the order trajectory, time, x, y, z.
    """
    for key, array in arrays.items():
        require_bounded(dict.fromkeys([key], max(array.shape, default=1)), path)
    time = _find_time(arrays, options, path)
    keys = _find_states(arrays, time, options, path)
    shape = arrays[keys[0]].shape
    lines, spread = find_coordinates(
        {k: a for k, a in arrays.items() if k not in keys}, time, shape
    )
    known = {key: len(line) for key, line in lines.items()} | ({"node": nodes} if nodes else {})
    clocks = values(arrays[time]).real.squeeze() if time and time not in lines else None
    if time and clocks is not None and clocks.ndim:
        known[time] = clocks.shape[-1]
    snapshot = time not in known and bool(time or options.one_of_several or options.expected)
    dims = options.axes or match_axes(shape, known, spread, None if snapshot else time, snapshot)
    if not options.axes and dims:
        dims = unambiguous(dims, shape, lines, spread, options, ordered, keys[0], path)
    if snapshot and dims and len(dims) == len(shape) + 1:
        dims = [dim for dim in dims if not TIME_NAME.fullmatch(dim)]
    require(
        dims and len(dims) == len(set(dims)) == len(shape),
        f"Cannot tell the axes of {keys[0]!r}, of shape {shape}, in {path}. Set the option `axes` "
        f"to their {len(shape)} names in order, from {list(dict.fromkeys([*known, *_USUAL]))}.",
    )
    assert dims
    clock = time if time in dims else next((d for d in dims if TIME_NAME.fullmatch(d)), None)
    require(clock or snapshot, f"`axes` must name the time axis, as {time or 't'}.")
    sizes = {"time" if dim == clock else dim: n for dim, n in zip(dims, shape, strict=True)}

    dataset = xr.Dataset({key: variable(list(sizes), arrays[key]) for key in keys})
    for dim, size in sizes.items():
        key = str(time) if dim == "time" else dim
        if key in lines:
            # PDEBench stores one time more than it has snapshots.
            line = lines[key][:size] if dim == "time" and known[key] == size + 1 else lines[key]
            require(
                len(line) == size,
                f"The axis {key!r} of {path} has {size} values, unlike its coordinates. "
                "Check `axes`.",
            )
            dataset.coords[dim] = (dim, line, _attrs(arrays[key]))
    if clocks is not None:
        along = ["trajectory", "time"][2 - clocks.ndim :]
        require(
            clocks.shape == tuple(sizes.get(dim) for dim in along),
            f"The times {time!r} of {path} need a row per trajectory. Check `time` and `axes`.",
        )
        dataset.coords["time"] = (along, clocks, _attrs(arrays[str(time)]))
    elif clock and not time:
        note("The file has no times, so its snapshots count from 0.")
        dataset.coords["time"] = np.arange(sizes["time"])
    if "time" in dataset.coords:
        dataset["time"].attrs["lit_node_source"] = time or COUNTED
    for key, array in arrays.items():
        if key not in (*keys, *sizes, time):
            dataset = _with_extra(dataset, key, array, sizes, options)
    return dataset


def _attrs(array: Any) -> dict[str, Any]:
    attrs = getattr(array, "attrs", {})
    return {key: attrs[key] for key in ("units", "calendar", "periodic") if key in attrs}


def _find_time(arrays: Mapping[str, Any], options: Options, path: Path) -> str | None:
    if options.time in arrays:
        return options.time
    require(
        options.time is None or options.expected,
        f"`time` is {options.time!r}, but {path} holds {list(arrays)}.",
    )
    # T is the time only if nothing else is, and if it rises as a time does.
    for key in sorted(filter(TIME_NAME.fullmatch, arrays), key=lambda key: key[0] == "T"):
        if math.prod(arrays[key].shape) <= LARGEST_COORDINATE:
            times = values(arrays[key]).real.squeeze()
            rising = times.ndim == 2 and (np.diff(times) > 0).all()
            along = along_one_axis(times)
            if key[0] != "T" or rising or (along and is_axis(along[1])):
                return key
    return None


def _find_states(
    arrays: Mapping[str, Any], time: str | None, options: Options, path: Path
) -> list[str]:
    """The arrays that `variables` names, or else the largest, less coordinates and inputs."""
    others = {k: a for k, a in arrays.items() if k != time and k not in (options.inputs or ())}
    require(others, f"{path} holds only times. Save the states too.")
    fields = {k: a for k, a in others.items() if k.lower() not in SPACE}
    largest = max(others.values(), key=lambda array: math.prod(array.shape)).shape
    keys = [key for key, array in others.items() if array.shape == largest]
    # Beside a field, x and y of its shape come from meshgrid. In a table they are states.
    if sum(size > 1 for size in largest) > 1 and set(keys) & set(fields):
        keys = [key for key in keys if key in fields or not _is_steady(others[key])]
    if options.variables:
        named = [k for k in others if any(f"{v}_".startswith(f"{k}_") for v in options.variables)]
        keys = [key for key in options.variables if key in others] or named
        require(keys, f"{path} has no array {options.variables[0]!r}. It holds {list(arrays)}.")
    require(
        len({arrays[key].shape for key in keys}) == 1,
        f"The arrays {keys} of {path} differ in shape. Choose with `variables`.",
    )
    return keys


def _is_steady(array: Any) -> bool:
    return math.prod(array.shape) <= LARGEST_COORDINATE and bool(along_one_axis(values(array)))


def _with_extra(
    dataset: xr.Dataset, key: str, array: Any, sizes: Mapping[str, int], options: Options
) -> xr.Dataset:
    """An array other than the states, on the axes that its shape fits."""
    long = [size for size in array.shape if size > 1]
    fits: Sequence[tuple[str, ...]] = [
        dims for dims in combinations(sizes, len(long)) if [sizes[dim] for dim in dims] == long
    ]
    if len(fits) > 1 and key in (options.inputs or ()):
        fits = [dims for dims in fits if set(dims) <= {"time", "trajectory"}]
    if len(fits) != 1:
        left_out(key, "its shape does not say which axes of the states it lies on")
        return dataset
    whole = variable([f"axis{i}" for i in range(len(array.shape))], array)
    part = whole[tuple(0 if size == 1 else slice(None) for size in array.shape)]
    part.dims = fits[0]
    # The FNO files call the first state `a`.
    first = key == "a" and list(sizes) == ["trajectory", "x", "y", "time"]
    part.attrs |= {ROLE: "start"} if first else {}
    return dataset.assign({key: part})
