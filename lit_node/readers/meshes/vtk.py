"""The formats that VTK reads: its own, and EnSight."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyvista
from vtkmodules.vtkCommonCore import vtkOutputWindow, vtkStringOutputWindow

from lit_node.data.cells import Cells, Lattice, Location
from lit_node.readers.meshes.frames import Frame, Key, Run, as_time, joined
from lit_node.support.errors import UserError, require

# In vtkGhostType: a cell that another rank owns, and a cell that is blanked out.
_DUPLICATE, _HIDDEN = 1, 32
_HEADER_BYTES = 512


@contextmanager
def checked(path: Path) -> Iterator[None]:
    """VTK prints its errors and carries on with what it has. This raises them instead."""
    usual, log, failure = vtkOutputWindow.GetInstance(), vtkStringOutputWindow(), None
    vtkOutputWindow.SetInstance(log)
    try:
        with pyvista.vtk_verbosity("off"):
            yield
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        failure = error
    finally:
        vtkOutputWindow.SetInstance(usual)
    # Warnings count if they speak of an error: a legacy file that ends too soon gives no more.
    for message in re.split(r"(?m)^(?=ERROR:|(?:Generic )?Warning:)", log.GetOutput()):
        heading, _, text = message.partition("\n")
        if heading.startswith("ERROR") or re.search(r"\b(Error|EOF)\b", text):
            raise UserError(_damaged(path, re.sub(r"^\w+ \(\w+\): ", "", text))) from failure
    if isinstance(failure, UserError):
        raise failure
    if failure:
        raise UserError(_damaged(path, str(failure))) from failure


def _damaged(path: Path, cause: str) -> str:
    cause = " ".join(cause.split())[:160].rstrip(".")
    return f"{path}, or a file that it names, is missing or damaged ({cause}). Write it again."


def reader_for(path: Path) -> Any:
    """VTK's reader, which has read the file's header."""
    require(path.is_file(), f"There is no file {path}. Check the path.")
    if path.suffix.lower() == ".pvts":  # which pyvista does not list
        from vtkmodules.vtkIOXML import vtkXMLPStructuredGridReader

        reader = vtkXMLPStructuredGridReader()
        reader.SetFileName(str(path))
        reader.UpdateInformation()
        return reader
    with path.open("rb") as file:
        head = file.read(_HEADER_BYTES)
    legacy = head.startswith(b"# vtk")
    suffix = ".vtk" if legacy else {".xmf": ".xdmf", ".encas": ".case"}.get(path.suffix.lower())
    reader = pyvista.get_reader(path, force_ext=suffix).reader
    if legacy and re.search(rb"(?im)^ASCII\s*$", head):
        # VTK misses that a file is cut short, and returns stray memory, unless a line end follows.
        reader.SetInputString(path.read_bytes() + b"\n")
        reader.ReadFromInputStringOn()
    return reader


def times_of(reader: Any) -> list[float] | None:
    times = reader.GetOutputInformation(0).Get(reader.GetExecutive().TIME_STEPS())
    return list(times) if times else None


def read_frame(path: Path) -> Frame:
    with checked(path):
        reader = reader_for(path)
        reader.Update()
    return frame_of(reader, str(path))


def frame_of(reader: Any, source: str) -> Frame:
    """What the reader has just read, copied out of it."""
    whole = pyvista.wrap(reader.GetOutputDataObject(0), validate=False)
    frame = joined(source, [piece_of(name, block) for name, block in blocks_of(whole, source)])
    return replace(frame, numbers=frame.numbers | _numbers(whole))


def open_series(path: Path) -> Run:
    """A file that holds all its times: EnSight, VTKHDF, or XDMF."""
    with checked(path):
        reader = reader_for(path)
        times = times_of(reader)
    frames = [partial(frame_at, reader, path, time) for time in times or [0.0]]
    return Run(path, frames, times and list(map(as_written, times)))


def frame_at(reader: Any, path: Path, time: float) -> Frame:
    with checked(path):
        reader.UpdateTimeStep(time)
    return frame_of(reader, f"{path} at t = {time:g}")


def as_written(time: float) -> float:
    """VTK widens float32 times to float64, which shows their rounding as digits."""
    return as_time(np.float32(time)) if float(np.float32(time)) == time else time


def blocks_of(data: Any, name: str) -> Iterator[tuple[str, Any]]:
    if isinstance(data, pyvista.MultiBlock):
        for number, block in enumerate(data):
            yield from blocks_of(block, data.get_block_name(number) or str(number))
    elif isinstance(data, pyvista.PartitionedDataSet):
        for block in data:
            yield from blocks_of(block, name)
    elif isinstance(data, pyvista.DataSet) and data.n_cells:
        yield name, data


def piece_of(name: str, block: Any) -> Frame:
    shape, numbers = _lattice(block), _numbers(block)
    ghosts = arrays_of(block.GetCellData()).get("vtkGhostType", np.zeros((1, 1), int))[:, 0]
    if shape is None and (ghosts := ghosts & (_DUPLICATE | _HIDDEN)).any():
        block = block.extract_cells(np.flatnonzero(ghosts == 0))
    values: dict[Key, np.ndarray] = {}
    stores: dict[Location, Any] = {"node": block.GetPointData(), "cell": block.GetCellData()}
    for location, store in stores.items():
        arrays = arrays_of(store)
        # ParaView's resampling marks the points that lie outside the domain, and gives them 0.
        outside = arrays.get("vtkValidPointMask", np.ones((1, 1))) == 0
        if location == "cell" and shape:
            outside = outside | (ghosts[:, None] & _HIDDEN > 0)
        for key, each in arrays.items():
            if not key.startswith("vtk"):
                masked = outside.any() and each.dtype.kind == "f"
                values[key, location] = np.where(outside, np.nan, each) if masked else each.copy()
    return Frame(name, shape or Cells.from_vtk(block), values, numbers)


def _lattice(block: Any) -> Lattice | None:
    """The lines of a structured block, if they run along x, y and z in that order."""
    if isinstance(block, pyvista.RectilinearGrid):
        return Lattice(*(np.array(line, float) for line in (block.x, block.y, block.z)))
    if isinstance(block, pyvista.ImageData) and np.array_equal(block.direction_matrix, np.eye(3)):
        steps = zip(block.origin, block.spacing, block.extent[::2], block.dimensions, strict=True)
        return Lattice(*(start + step * (first + np.arange(n)) for start, step, first, n in steps))
    if not isinstance(block, pyvista.StructuredGrid):
        return None
    points = np.array(block.points, float).reshape(*block.dimensions[::-1], 3).T
    lines = points[0, :, 0, 0], points[1, 0, :, 0], points[2, 0, 0, :]
    offsets = np.abs(points - np.meshgrid(*lines, indexing="ij"))
    straight = offsets.max() <= 1e-6 * min(np.abs(np.diff(x)).min(initial=np.inf) for x in lines)
    return Lattice(*lines) if straight else None


def arrays_of(store: Any) -> dict[str, np.ndarray]:
    """The arrays of numbers, as (item, component)."""
    from vtkmodules.util.numpy_support import vtk_to_numpy

    arrays = [store.GetArray(number) for number in range(store.GetNumberOfArrays())]
    return {
        each.GetName() or "unnamed": vtk_to_numpy(each).reshape(-1, each.GetNumberOfComponents())
        for each in arrays
        if each is not None and not each.IsA("vtkBitArray")
    }


def _numbers(data: Any) -> dict[str, float]:
    arrays = arrays_of(data.GetFieldData())
    return {name: as_time(each[0, 0]) for name, each in arrays.items() if each.size == 1}
