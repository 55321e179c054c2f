"""Time series on a mesh: the VTK family, XDMF, Exodus, EnSight and OpenFOAM.

Each format is opened as runs of frames (`frames`), from which `series` makes trajectories.
"""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from lit_node.data.trajectory import Trajectory
from lit_node.readers.formats import EXODUS, suffix_of
from lit_node.readers.joining import Part, joined
from lit_node.readers.meshes.exodus import open_exodus
from lit_node.readers.meshes.foam import open_case
from lit_node.readers.meshes.frames import Frame, Run
from lit_node.readers.meshes.series import trajectories_of
from lit_node.readers.meshes.snapshots import grouped, open_index, open_snapshots
from lit_node.readers.meshes.vtk import open_series
from lit_node.readers.meshes.xdmf import open_xdmf
from lit_node.readers.notes import note, some
from lit_node.readers.options import Options
from lit_node.support.errors import UserError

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
    runs = _with_all_variables(_open(files, options))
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
        first = replace(found[0].layout, own_mesh=len(each) > 1)
        first.require_same(each.layout, found[0].name, each.name)
    parts = [Part(each, each.name) for each in found]
    return joined(parts, files[0].absolute().parent.name) if len(found) > 1 else found


def _open(files: list[Path], options: Options) -> list[Run]:
    if files[0].is_dir():
        return [open_case(folder) for folder in files]
    if (opener := _OPENERS.get(suffix_of(files[0]))) is None:
        return [open_snapshots(path, each, options) for path, each in _runs(files).items()]
    if opener is open_exodus:
        # One rank's file stands for those of all ranks.
        files = list({re.sub(r"\.\d+\.\d+$", "", str(file)): file for file in files}.values())
    runs = {file: opener(file) for file in files}
    if len(runs) == 1 or any(len(run.frames) != 1 for run in runs.values()):
        return list(runs.values())
    return [_in_sequence(path, [runs[f] for f in each]) for path, each in _runs(files).items()]


def _runs(files: list[Path]) -> dict[Path, list[Path]]:
    runs = grouped(files)
    lone = [each[0].name for each in runs.values() if len(each) == 1]
    if len(lone) in (0, len(runs)):
        return runs
    note(f"Left out {some(lone)}: no part of a numbered series.")
    return {path: each for path, each in runs.items() if len(each) > 1}


def _with_all_variables(runs: list[Run]) -> list[Run]:
    """Series with the same times and no variable in common, as u.pvd and p.pvd, are one run."""
    first, seen = runs[0], set[str]()
    if len(runs) == 1 or any(
        (r.times, len(r.frames)) != (first.times, len(first.frames)) for r in runs
    ):
        return runs
    for run in runs:
        names = {
            name for (name, _), each in run.frames[0]().values.items() if each.dtype.kind == "f"
        }
        if names & seen:
            return runs
        seen |= names
    note(
        f"{some(run.path.name for run in runs)} hold different variables, and are read as one run."
    )
    frames = [
        partial(_overlaid, loads) for loads in zip(*(run.frames for run in runs), strict=True)
    ]
    return [replace(first, frames=frames)]


def _overlaid(loads: Sequence[Callable[[], Frame]]) -> Frame:
    whole, *others = (load() for load in loads)
    for other in others:
        if (aligned := other.on(whole.shape)) is None:
            raise UserError(
                f"{other.source} is on another mesh than {whole.source}. Give one of them."
            )
        whole = replace(whole, values=whole.values | aligned.values)
    return whole


def _in_sequence(path: Path, parts: list[Run]) -> Run:
    """One run from files that hold a snapshot each."""
    times = [time for part in parts for time in part.times or ()]
    known = len(times) == len(parts) and len(set(times)) > 1
    if times and not known:
        note("Left out the files' times: they are all the same, or some are missing.")
    frames = [part.frames[0] for part in parts]
    return replace(parts[0], path=path, frames=frames, times=times if known else None)
