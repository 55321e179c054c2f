"""Time series on a mesh: the VTK family, XDMF, Exodus, EnSight and OpenFOAM.

Each format is opened as runs of frames (`frames`), from which `series` makes trajectories.
"""

import os
import re
from dataclasses import replace
from pathlib import Path

from lit_node.data.trajectory import Trajectory
from lit_node.readers.formats import EXODUS, suffix_of
from lit_node.readers.joining import Part, joined
from lit_node.readers.meshes.exodus import open_exodus
from lit_node.readers.meshes.foam import open_case
from lit_node.readers.meshes.frames import Run
from lit_node.readers.meshes.series import trajectories_of
from lit_node.readers.meshes.snapshots import grouped, open_index, open_snapshots
from lit_node.readers.meshes.vtk import open_series
from lit_node.readers.meshes.xdmf import open_xdmf
from lit_node.readers.notes import note
from lit_node.readers.options import Options

_OPENERS = {
    **dict.fromkeys((".pvd", ".series"), open_index),
    **dict.fromkeys((".xdmf", ".xmf"), open_xdmf),
    **dict.fromkeys((".case", ".encas", ".vtkhdf"), open_series),
    **dict.fromkeys((".foam", ".openfoam"), lambda path: open_case(path.absolute().parent)),
    **dict.fromkeys(EXODUS, open_exodus),
}


def read_file(path: Path, options: Options) -> list[Trajectory]:
    return read_files([path], options)


def read_files(files: list[Path], options: Options) -> list[Trajectory]:
    """A run for each file, case folder, or sequence of files that hold a snapshot each."""
    runs = _open(files, options)
    paths = [Path(os.path.normpath(run.path.absolute())) for run in runs]
    if len(runs) == 1:
        # A lone run of snapshots is named after its folder.
        whole = len(files) == 1 or suffix_of(files[0]) in EXODUS
        names = [(paths[0] if whole else Path(os.path.commonpath(files)).resolve()).stem]
    else:
        folder = os.path.commonpath([path.parent for path in paths])
        names = [path.relative_to(folder).as_posix() for path in paths]
        names = [
            name.removesuffix(suffix_of(files[0]) if files[0].is_file() else "") for name in names
        ]
    found = trajectories_of(dict(zip(names, runs, strict=True)), options)
    for each in found[1:]:
        found[0].layout.require_same(each.layout, found[0].name, each.name)
    parts = [Part(each, each.name) for each in found]
    return joined(parts, files[0].absolute().parent.name) if len(found) > 1 else found


def _open(files: list[Path], options: Options) -> list[Run]:
    if files[0].is_dir():
        return [open_case(folder) for folder in files]
    if (opener := _OPENERS.get(suffix_of(files[0]))) is None:
        return [open_snapshots(path, each, options.time) for path, each in grouped(files).items()]
    if opener is open_exodus:
        # One rank's file stands for those of all ranks.
        files = list({re.sub(r"\.\d+\.\d+$", "", str(file)): file for file in files}.values())
    runs = {file: opener(file) for file in files}
    if len(runs) == 1 or any(len(run.frames) != 1 for run in runs.values()):
        return list(runs.values())
    return [_in_sequence(path, [runs[f] for f in each]) for path, each in grouped(files).items()]


def _in_sequence(path: Path, parts: list[Run]) -> Run:
    """One run from files that hold a snapshot each."""
    times = [time for part in parts for time in part.times or ()]
    known = len(times) == len(parts) and len(set(times)) > 1
    if times and not known:
        note("Left out the files' times: they are all the same, or some are missing.")
    frames = [part.frames[0] for part in parts]
    return replace(parts[0], path=path, frames=frames, times=times if known else None)
