"""Exodus II: one file, or the files NAME.RANKS.RANK of a parallel run."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyvista
from vtkmodules.vtkIOExodus import vtkExodusIIReader

from lit_node.data.cells import Cells
from lit_node.readers.meshes.frames import Frame, Run, joined
from lit_node.readers.meshes.vtk import (
    arrays_of,
    as_written,
    blocks_of,
    checked,
    piece_of,
    times_of,
)
from lit_node.readers.notes import note
from lit_node.support.errors import require


def open_exodus(path: Path) -> Run:
    files = [path]
    if piece := re.fullmatch(r"(.*)\.(\d+)\.\d+", path.name):
        stem, ranks = piece.groups()
        files = [path.with_name(f"{stem}.{ranks}.{n:0{len(ranks)}}") for n in range(int(ranks))]
    if any(each.name.startswith(f"{path.name}-s") for each in path.parent.iterdir()):
        note("Left out the files that end in -s and a number: they continue on other meshes.")
    readers = [_reader(file, len(files) > 1) for file in files]
    times = [as_written(time) for time in times_of(readers[0]) or ()]
    frames = [partial(_frame, readers, path, step, len(times)) for step in range(len(times))]
    return Run(path.with_name(piece[1]) if piece else path, frames, times)


def _reader(file: Path, parallel: bool) -> Any:
    require(file.is_file(), f"There is no file {file}. Give the files of all ranks.")
    reader = vtkExodusIIReader()
    with checked(file):
        reader.SetFileName(str(file))
        reader.UpdateInformation()
    # The mesh stays where it started, and its displacement is a variable like any other.
    reader.ApplyDisplacementsOff()
    reader.GenerateObjectIdCellArrayOff()
    reader.SetGenerateGlobalNodeIdArray(parallel)
    reader.SetGenerateImplicitNodeIdArray(not parallel)
    for kind in (reader.NODAL, reader.ELEM_BLOCK, reader.GLOBAL):
        reader.SetAllArrayStatus(kind, 1)
    return reader


def _frame(readers: list[Any], path: Path, step: int, steps: int) -> Frame:
    pieces = []
    for reader in readers:
        with checked(path):
            reader.SetTimeStep(step)
            reader.Update()
        for name, block in blocks_of(pyvista.wrap(reader.GetOutput())["Element Blocks"], ""):
            # Each global variable comes with its whole history.
            numbers = {
                key: float(each[step, 0])
                for key, each in arrays_of(block.GetFieldData()).items()
                if each.shape == (steps, 1) and each.dtype.kind == "f"
            }
            pieces.append(replace(piece_of(name, block), numbers=numbers))
    return _with_own_nodes(joined(f"{path} at step {step + 1}", pieces))


def _with_own_nodes(frame: Frame) -> Frame:
    """VTK gives each block a copy of the nodes that it shares. Their numbers undo that."""
    cells = frame.shape
    assert isinstance(cells, Cells)
    ids = [key for key in frame.values if re.fullmatch("(Global|Implicit|Pedigree)NodeId", key[0])]
    _, kept, new = np.unique(frame.values[ids[0]][:, 0], return_index=True, return_inverse=True)
    numbered = {"nodes": new[cells.nodes], "face_nodes": new[cells.face_nodes]}
    values = {
        key: each[kept] if key[1] == "node" else each
        for key, each in frame.values.items()
        if key not in ids
    }
    return replace(
        frame, shape=replace(cells, points=cells.points[kept], **numbered), values=values
    )
