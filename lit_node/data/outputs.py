"""Writing trajectories in the format that the file's suffix names."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from lit_node.data.geometry import Grid
from lit_node.data.layout import Layout
from lit_node.data.mesh import Mesh
from lit_node.data.paraview import opens_in_paraview, write_pvd
from lit_node.data.trajectory import Trajectory
from lit_node.data.writer import (
    creating,
    require_room,
    write_bands,
    write_states,
    write_trajectories,
)
from lit_node.support.errors import require
from lit_node.support.files import as_text, replacing
from lit_node.support.receipts import require_replaceable

# A NetCDF-4 file is an HDF5 file.
_NETCDF = (".nc", ".nc4", ".cdf", ".h5", ".hdf5")
_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
_TABLES = (*_SEPARATORS, ".xlsx")
_ARRAYS = (".npz", ".npy", ".mat")
# The rows of a worksheet, less the header; and the bytes of an array in a MATLAB 5 file.
_SHEET_ROWS = 2**20 - 1
_MAT_BYTES = 2**31


@dataclass(frozen=True)
class Diagnostics:
    """What a prediction says of itself. Only NetCDF has a place for it.

    `half_widths` has the shape of the states, and gives each variable a band.
    """

    curves: Mapping[str, np.ndarray] = field(default_factory=dict)
    attributes: Mapping[str, Any] = field(default_factory=dict)
    half_widths: np.ndarray | None = None


def with_sidecars(path: Path, layout: Layout) -> list[Path]:
    """All that writing one trajectory to `path` makes: on a mesh, NetCDF comes with a .pvd."""
    if opens_in_paraview(layout.geometry) and path.suffix.lower() in (*_NETCDF, ".pvd"):
        index = path if path.suffix.lower() == ".pvd" else path.with_suffix(".pvd")
        return list(dict.fromkeys([path, index, path.with_name(f"{path.stem}_vtu")]))
    return [path]


def require_writable(path: Path, layout: Layout, snapshots: int, purpose: str) -> None:
    """Refuse, before any work, an output that could not be written or would destroy a file."""
    suffix = path.suffix.lower()
    known = (*_NETCDF, *_TABLES, *_ARRAYS, *[".pvd"] * opens_in_paraview(layout.geometry))
    for each in with_sidecars(path, layout):
        require_replaceable(each, purpose)
    require(suffix in known, f"Cannot write {path}. Its name must end in one of {' '.join(known)}.")
    values = snapshots * layout.geometry.size
    require(
        values <= {".xlsx": _SHEET_ROWS, ".mat": _MAT_BYTES // 8 - 1}.get(suffix, values),
        f"{values:.3g} values of each variable are too many for {path}. Write a .nc file instead.",
    )


@contextmanager
def scratch_states(beside: Path, shape: tuple[int, ...], dtype: Any) -> Iterator[np.ndarray]:
    """An array on the output's disk, so that a long rollout needs little memory."""
    require_room(beside, 2 * int(np.prod(shape)) * np.dtype(dtype).itemsize)
    beside.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=beside.parent) as file:
        yield np.memmap(file, dtype, "w+", shape=shape)


def write_one(path: Path, trajectory: Trajectory, purpose: str, notes: Diagnostics) -> None:
    suffix, layout = path.suffix.lower(), trajectory.layout
    if suffix in _NETCDF:
        dtype = trajectory.states[0].dtype
        with creating(path, layout, trajectory.times, notes.attributes, dtype, (), purpose) as file:
            write_states(file, layout, trajectory.snapshots())
            if notes.half_widths is not None:
                write_bands(file, trajectory, notes.half_widths)
            for name, values in notes.curves.items():
                file.createVariable(name, "f4", ("time",))[:] = values
                file[name].lit_node_role = "diagnostic"
    elif suffix in _TABLES:
        _write_table(path, [trajectory], purpose)
    elif suffix in _ARRAYS:
        _write_arrays(path, trajectory, purpose)
    if len(files := with_sidecars(path, layout)) > 1:
        write_pvd(files[-2], trajectory, purpose)


def write_several(path: Path, trajectories: Sequence[Trajectory], purpose: str) -> None:
    suffix, known = path.suffix.lower(), (*_NETCDF, *_SEPARATORS)
    require_replaceable(path, purpose)
    require(suffix in known, f"Cannot write {path}. Its name must end in one of {' '.join(known)}.")
    (write_trajectories if suffix in _NETCDF else _write_table)(path, trajectories, purpose)


def _write_table(path: Path, trajectories: Sequence[Trajectory], purpose: str) -> None:
    """A row for each time and point, and a column for each coordinate and variable."""
    import pandas as pd

    frames = (
        pd.DataFrame(_columns(each.between(rows.start, rows.stop), len(trajectories) > 1))
        for each in trajectories
        for rows in each.blocks()
    )
    with replacing(path, purpose) as draft:
        if separator := _SEPARATORS.get(path.suffix.lower()):
            for number, frame in enumerate(frames):
                frame.to_csv(draft, sep=separator, index=False, header=not number, mode="a")
        else:
            pd.concat(frames).to_excel(draft, index=False, engine="openpyxl")


def _columns(part: Trajectory, named: bool) -> dict[str, Any]:
    layout, geometry = part.layout, part.layout.geometry
    columns: dict[str, Any] = {"trajectory": part.name} if named else {}
    if layout.clock.dated:
        columns["time"] = np.repeat(layout.clock.dates(part.times), geometry.size)
    else:
        columns[layout.label("time")] = np.repeat(part.times, geometry.size)
    for name, values in zip(geometry.axis_names, geometry.points.numpy().T, strict=False):
        columns[layout.label(name)] = np.tile(values, len(part))
    for name, values in zip(
        layout.names, part.states[:].reshape(-1, layout.channels).T, strict=True
    ):
        columns[layout.label(name)] = values
    if part.inputs is not None:
        for name, values in zip(layout.input_names, part.inputs.T, strict=True):
            columns[layout.label(name)] = np.repeat(values, geometry.size)
    return {as_text(name): as_text(values) for name, values in columns.items()}


def _write_arrays(path: Path, trajectory: Trajectory, purpose: str) -> None:
    """.npy has the states alone. The others have the times, the geometry and each variable."""
    geometry, states = trajectory.layout.geometry, np.asarray(trajectory.states)
    arrays: dict[str, Any] = {"time": trajectory.times}
    if isinstance(geometry, Grid):
        arrays |= {name: axis.numpy() for name, axis in geometry.axes.items()}
    elif isinstance(geometry, Mesh):
        arrays |= {"points": geometry.points.numpy(), "cells": geometry.cells.numpy()}
    arrays |= dict(zip(trajectory.names, np.moveaxis(states, -1, 0), strict=True))
    with replacing(path, purpose) as draft, draft.open("wb") as stream:
        if path.suffix.lower() == ".npy":
            np.save(stream, states)
        elif path.suffix.lower() == ".npz":
            np.savez(stream, **arrays)
        else:
            from scipy.io import savemat

            savemat(stream, arrays, long_field_names=True)
