"""Matching the axes of a bare array to the coordinates that are stored beside it."""

import math
from collections.abc import Mapping
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from lit_node.data.geometry import Grid
from lit_node.readers.dimensions import SPACE_NAME
from lit_node.readers.notes import note
from lit_node.readers.options import Options
from lit_node.readers.stores import values
from lit_node.readers.time_axis import TIME_NAME
from lit_node.support.errors import require

SPACE = ("x", "y", "z")
_MOST_CHANNELS = 8  # a longer axis that nothing explains is as likely space or trajectories
LARGEST_COORDINATE = 2**25


def along_one_axis(array: np.ndarray) -> tuple[int, np.ndarray] | None:
    """The axis and the values of a vector, however `meshgrid` or MATLAB has spread it."""
    varying = (
        [axis for axis in range(array.ndim) if np.ptp(array.real, axis=axis).any()]
        if array.size
        else []
    )
    if len(varying) != 1:
        return None
    return varying[0], np.moveaxis(array.real, varying[0], -1)[(0,) * (array.ndim - 1)]


def is_axis(line: np.ndarray) -> bool:
    return bool((line[1:] > line[:-1]).all() or (line[1:] < line[:-1]).all())


def find_coordinates(
    arrays: Mapping[str, Any], time: str | None, shape: tuple[int, ...]
) -> tuple[dict[str, np.ndarray], dict[str, int]]:
    """The coordinates by name, and the axis of the states of each that `meshgrid` has placed."""
    lines, spread = {}, {}
    named = [key for key in arrays if key == time or SPACE_NAME.fullmatch(key)]
    for key, array in arrays.items():
        size = math.prod(array.shape)
        vector = size in array.shape
        if size > LARGEST_COORDINATE or not (key in named or vector) or array.dtype.kind == "b":
            continue
        along = along_one_axis(values(array))
        starts = [i for i in range(len(shape)) if shape[i : i + len(array.shape)] == array.shape]
        if along and (key == time or is_axis(along[1])):
            lines[key] = along[1]
            if starts and not vector:
                spread[key] = starts[-1] + along[0]
        elif key.lower() in SPACE and starts and not vector:
            # A curvilinear grid: its axes have no coordinates of their own.
            spread |= {"ijk"[i]: starts[-1] + i for i in range(min(3, len(array.shape)))}
    # Beside axes named x or y, another rising vector is a parameter or a counter.
    if set(named) & set(lines) - {time}:
        lines = {key: line for key, line in lines.items() if key in named}
    return lines, spread


def match_axes(
    shape: tuple[int, ...],
    known: dict[str, int],
    spread: dict[str, int],
    time: str | None,
    snapshot: bool,
) -> list[str] | None:
    """By the coordinates' lengths, or None if that leaves a doubt."""
    if time is None and not snapshot:
        return None
    space = sorted(key for key in known if key != time and key not in spread)
    dims: list[str | None] = [None] * len(shape)
    for key, axis in spread.items():
        dims[axis] = key
    if time and time not in spread:
        lengths = tuple(known[key] for key in space)
        # PDEBench: trajectory, time, space in order, and perhaps components.
        if space and shape[2 : 2 + len(space)] == lengths and known[time] - shape[1] in (0, 1):
            dims[:2] = ["trajectory", time]
        elif not space and len(shape) == 5 and (shape[1], shape[4]) == (known[time], 2):
            return ["trajectory", time, "x", "y", "channel"]
        elif not space and len(shape) == 4 and shape[3] == known[time] and shape[1] == shape[2]:
            return None if shape[1] == shape[3] else ["trajectory", "x", "y", time]  # FNO
        else:
            free = [i for i, size in enumerate(shape) if size == known[time] and not dims[i]]
            if len(free) != 1:
                return None
            dims[free[0]] = time
    for key in space:
        if free := [i for i, size in enumerate(shape) if size == known[key] and not dims[i]]:
            dims[free[0]] = key
    for axis, size in enumerate(shape):
        dims[axis] = dims[axis] or (f"single{axis}" if size == 1 else None)
    placed = any(dim in (*space, *spread) for dim in dims if dim != time)
    if not dims[0] and placed and not snapshot:
        dims[0] = "trajectory"
    if dims.count(None) == 1 and (placed or len(shape) == 2):
        axis = dims.index(None)
        dims[axis] = "channel" if shape[axis] <= _MOST_CHANNELS else None
    return None if None in dims else [str(dim) for dim in dims]


def unambiguous(
    dims: list[str],
    shape: tuple[int, ...],
    lines: Mapping[str, np.ndarray],
    spread: Mapping[str, int],
    options: Options,
    ordered: bool,
    key: str,
    path: Path,
) -> list[str]:
    """Lengths cannot tell two axes of a square apart, and `meshgrid` swaps them by default."""
    model = options.expected.geometry if options.expected else None
    if ordered or (isinstance(model, Grid) and set(model.axes) <= set(dims)):
        return dims
    space = [
        dim for dim in dims if dim in lines and dim not in spread and not TIME_NAME.fullmatch(dim)
    ]
    for first, second in combinations(space, 2):
        if len(lines[first]) == len(lines[second]):
            swapped = [{first: second, second: first}.get(dim, dim) for dim in dims]
            require(
                np.array_equal(lines[first], lines[second]),
                f"{first!r} and {second!r} are equally long, so the axes of {key!r}, of shape "
                f"{shape}, in {path} may be in either order. Set the option `axes` to "
                f"[{','.join(dims)}], or to [{','.join(swapped)}] as from numpy.meshgrid.",
            )
            note(f"The axes of {key!r} are taken in the order {dims}. The option `axes` sets it.")
    return dims
