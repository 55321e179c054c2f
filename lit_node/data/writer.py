"""Trajectories as NetCDF, written as they are computed."""

import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import quote

import netCDF4
import numpy as np
import torch
from torch import Tensor

from lit_node.data.geometry import Grid
from lit_node.data.layout import Layout
from lit_node.data.mesh import Mesh
from lit_node.data.sphere import SphericalGrid
from lit_node.data.trajectory import Trajectory
from lit_node.data.ugrid import write_mesh
from lit_node.support.errors import require
from lit_node.support.files import FORMAT_VERSION, replacing
from lit_node.support.receipts import RESULT

_RESERVED = ("time", "trajectory", "length", "mesh", "estimated_error")


@contextmanager
def creating(
    path: Path,
    layout: Layout,
    times: np.ndarray,
    attributes: Mapping[str, Any],
    dtype: Any = "f4",
    series: Sequence[str] = (),
    purpose: str = RESULT,
) -> Iterator[netCDF4.Dataset]:
    """A file with its coordinates and an empty variable per channel. It appears when complete."""
    require_room(path, max(1, len(series)) * len(times) * layout.dof * np.dtype(dtype).itemsize)
    with replacing(path, purpose) as draft, netCDF4.Dataset(draft, "w") as file:
        file.setncatts({"lit_node_format": FORMAT_VERSION, **attributes})
        if series:
            file.createDimension("trajectory", len(series))
            file.createVariable("trajectory", str, ("trajectory",))[:] = np.array(series, object)
        dims = (*file.dimensions, "time")
        _write_axis(file, "time", times)
        file["time"].setncatts(layout.clock.attributes)
        geometry, marks = layout.geometry, {}
        if isinstance(geometry, Mesh):
            dims += write_mesh(file, geometry)
            marks = {"mesh": "mesh", "location": "node"}
        elif isinstance(geometry, Grid):
            dims += tuple(geometry.axes)
            for name, axis in geometry.axes.items():
                _write_axis(file, name, axis.numpy())
                file[name].periodic = int(name in geometry.periodic)
        if isinstance(geometry, SphericalGrid):
            marks = _write_angles(file, geometry)
        for name in layout.names:
            _create(file, name, dtype, dims).setncatts(marks)
        for name, unit in layout.units.items():
            key = _key(name) if name in layout.names else name
            if key in file.variables:
                file[key].units = unit
        yield file


def _key(name: str) -> str:
    """A user's name, escaped if NetCDF forbids it or the file needs it for something else."""
    if re.fullmatch(r"\w[^/\x00-\x1f]*(?<! )", name) and name not in _RESERVED:
        return name
    return f"var_{quote(name, safe='')}"


def _create(file: netCDF4.Dataset, name: str, dtype: Any, dims: Sequence[str]) -> Any:
    variable = file.createVariable(_key(name), dtype, dims, fill_value=np.nan)
    if _key(name) != name:
        variable.lit_node_name = name
    return variable


def _write_axis(file: netCDF4.Dataset, name: str, values: np.ndarray) -> None:
    file.createDimension(name, len(values))
    file.createVariable(name, "f8", (name,))[:] = values


def _write_angles(file: netCDF4.Dataset, grid: SphericalGrid) -> dict[str, str]:
    """Returns the attributes of a field on the grid."""
    for index, (name, unit) in enumerate(zip(grid.angles, ("north", "east"), strict=True)):
        if grid.curved is not None:
            file.createVariable(name, "f8", tuple(grid.axes))[:] = grid.curved[index].numpy()
        file[name].units = f"degrees_{unit}"
    return {} if grid.curved is None else {"coordinates": " ".join(grid.angles)}


def write_states(
    file: netCDF4.Dataset, layout: Layout, states: Iterable[Tensor], series: int | None = None
) -> None:
    leading = () if series is None else (series,)
    # A write costs as much as thousands of values, so small states go in blocks.
    remaining, row = iter(states), 0
    while block := list(islice(remaining, min(1000, max(1, 2**18 // layout.dof)))):
        for name, values in zip(layout.names, torch.stack(block).cpu().unbind(-1), strict=True):
            file[_key(name)][*leading, row : row + len(block)] = values.numpy()
        row += len(block)


def write_bands(file: netCDF4.Dataset, trajectory: Trajectory, half_widths: np.ndarray) -> None:
    """Beside each variable NAME, the ends of its 90% band as NAME_low and NAME_high."""
    for channel, name in enumerate(trajectory.names):
        own = file[_key(name)]
        for end, sign in ("low", -1), ("high", 1):
            key = f"{own.name}_{end}"
            while key in file.variables:  # one of the user's variables has that name
                key += "_"
            band = file.createVariable(key, own.dtype, own.dimensions, fill_value=np.nan)
            shared = set(own.ncattrs()) & {"units", "mesh", "location", "coordinates"}
            band.setncatts({each: own.getncattr(each) for each in shared})
            band.lit_node_role, band.long_name = (
                "diagnostic",
                f"{end} end of the 90% band of {name}",
            )
            for rows in trajectory.blocks():
                band[rows] = (trajectory.states[rows] + sign * half_widths[rows])[..., channel]


def write_trajectories(
    path: Path, trajectories: Sequence[Trajectory], purpose: str = RESULT
) -> None:
    """Trajectories on one geometry and clock. NaN pads the shorter ones, and `length` says so."""
    longest, names = max(trajectories, key=len), [each.name for each in trajectories]
    layout = longest.layout
    with creating(path, layout, longest.times, {}, longest.states[0].dtype, names, purpose) as file:
        file.createVariable("length", "i8", ("trajectory",))[:] = list(map(len, trajectories))
        for name in layout.input_names:
            _create(file, name, "f8", ("trajectory", "time")).lit_node_role = "input"
        for number, trajectory in enumerate(trajectories):
            for column, name in enumerate(layout.input_names):
                file[_key(name)][number, : len(trajectory)] = np.asarray(trajectory.inputs)[
                    :, column
                ]
            write_states(file, layout, trajectory.snapshots(), number)


def require_room(path: Path, size: int) -> None:
    free = shutil.disk_usage(next(each for each in path.resolve().parents if each.exists())).free
    require(
        size < free,
        f"{path} would take {size / 1e9:.3g} GB, and its disk has {free / 1e9:.3g} GB free. "
        "Save fewer snapshots, or write to another disk.",
    )
