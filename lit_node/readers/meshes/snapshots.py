"""Runs that are stored as a file per snapshot, with an index or without."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pyvista

from lit_node.readers.meshes.frames import Frame, Run, as_time, joined
from lit_node.readers.meshes.vtk import checked, read_frame, reader_for, times_of
from lit_node.readers.notes import note, some
from lit_node.readers.options import Options
from lit_node.support.errors import UserError, require

TIME_NAMES = ("timevalue", "time", "t")
_HEADER_BYTES = 2**16
_NUMBER = re.compile(r"(\d+(?:\.\d+)?(?:[eE][-+]\d+)?)")


def open_index(path: Path) -> Run:
    """ParaView's .pvd, or its .series. Files with the same time are parts of one snapshot."""
    try:
        if path.suffix.lower() == ".series":
            listed = [
                (each["time"], each["name"]) for each in json.loads(path.read_bytes())["files"]
            ]
        else:
            entries = ElementTree.parse(path).iter("DataSet")
            listed = [(each.get("timestep", 0), each.attrib["file"]) for each in entries]
        parts: dict[float, dict[Path, None]] = defaultdict(dict)
        for time, name in listed:
            parts[float(time)][path.parent / name.replace("\\", "/")] = None
    except (ElementTree.ParseError, KeyError, ValueError, TypeError) as error:
        raise UserError(f"{path} is cut short or damaged ({error}). Write it again.") from error
    missing = [file for files in parts.values() for file in files if not file.is_file()]
    require(
        not missing,
        f"{path} lists files that are missing: {some(missing[:3])}. Copy them too, "
        "or give a pattern for the snapshots in place of the index.",
    )
    return Run(path, [partial(_read_parts, list(files)) for files in parts.values()], list(parts))


def _read_parts(files: list[Path]) -> Frame:
    return joined(str(files[0]), [read_frame(file) for file in files])


def grouped(files: Sequence[Path]) -> dict[Path, list[Path]]:
    """The files of each run, in the order of the numbers in their names, by a name for the run.

    The files of a run lie in one folder and differ only in numbers. If no one number tells them
    apart, the last that varies counts the snapshots, and the others name the runs. Where each
    folder holds one file, the folders count the snapshots.
    """
    alone = len({file.parent for file in files}) == len(files) > 1
    families: dict[tuple[str, ...], list[tuple[Path, list[str]]]] = defaultdict(list)
    for file in files:
        parts = _NUMBER.split(str(file.with_suffix("")) if alone else file.stem)
        families["" if alone else str(file.parent), *parts[::2]].append((file, parts))
    runs: dict[Path, list[Path]] = defaultdict(list)
    for members in families.values():
        numbers = np.array([[float(each) for each in parts[1::2]] for _, parts in members])
        counts = np.array([len(set(column)) for column in numbers.T], int)
        counting = [*np.flatnonzero(counts == len(members))[:1], *np.flatnonzero(counts > 1)[::-1]]
        if len(members) == 1 or not counting:
            runs |= {file.with_suffix(""): [file] for file, _ in members}
            continue
        column = counting[0]
        for row in numbers[:, column].argsort(kind="stable"):
            file, parts = members[row]
            name = "".join(parts[: 2 * column + 1]).rstrip("_-. ")
            rest = parts[2 * column + 2] if len(families) > 1 else ""
            runs[Path(name + rest) if alone else file.parent / (name + rest)].append(file)
    return runs


def open_snapshots(path: Path, files: list[Path], options: Options) -> Run:
    """Only the start of each file is read, for its time."""
    frames, numbers = [partial(read_frame, file) for file in files], read_frame(files[0]).numbers
    time, model = options.time, options.expected
    if model and not model.geometry.original and not time and files[0].suffix == ".vtu":
        # A model of release 0.2.0 learned by TimeValue alone, and with every digit of a float32.
        if "TimeValue" not in numbers:
            return Run(path, frames, None)
        return Run(path, frames, [float(pyvista.read(f).field_data["TimeValue"][0]) for f in files])
    require(
        time is None or time in numbers,
        f"`time` is {time!r}, but the field data of {files[0]} holds {list(numbers)}.",
    )
    time = time or next((name for name in numbers if name.lower() in TIME_NAMES), None)
    times = [_time_of(file, time) for file in files] if time else []
    if len(set(times)) == len(files):
        return Run(path, frames, times, time)
    require(
        len(set(times)) <= 1,
        f"Several files beside {files[0]} have the same time. If they are the pieces of a parallel "
        "run, give its .pvtu or .pvd files. Otherwise remove the copies.",
    )
    if times:
        note(f"Left out {time!r}: it is the same in every file.")
    if len({tuple(np.round(step, 9)) for step in np.diff(_numbers_in(files), axis=0)}) > 1:
        note(
            "The numbers in the files' names are not evenly spaced, but the snapshots are taken to "
            "be. If they are not, list the files with their times in a .pvd file."
        )
    return Run(path, frames, None)


def _numbers_in(files: list[Path]) -> list[list[float]]:
    return [[float(each) for each in _NUMBER.findall(str(file))] for file in files]


def _time_of(file: Path, name: str) -> float:
    with checked(file):
        time = _time_in_header(file, name)
    time = read_frame(file).numbers.get(name) if time is None else time
    if time is None:
        raise UserError(f"{file} has no {name!r}, unlike the files before it. Write it again.")
    return time


def _time_in_header(file: Path, name: str) -> float | None:
    from vtkmodules.vtkIOXML import vtkXMLImageDataReader

    with file.open("rb") as stream:
        head = stream.read(_HEADER_BYTES)
    label = re.escape(name.encode())
    if head.startswith(b"# vtk"):
        found = re.search(rb"(?s)\n" + label + rb" 1 1 (float|double)\r?\n(.{32})", head)
        if found and head.splitlines()[2].strip().upper() == b"BINARY":
            return as_time(np.frombuffer(found[2], ">f4" if found[1] == b"float" else ">f8")[0])
        return float(found[2].split()[0]) if found else None
    array = re.search(rb"(?s)<DataArray[^>]*Name=.%s['\"][^>]*(/>|>.*?</DataArray>)" % label, head)
    if array is None:
        # An index of pieces may leave the time to them.
        piece = re.search(rb"""(?:Source|file)=['"]([^'"]+\.vt[uprsi])['"]""", head)
        return _time_in_header(file.parent / piece[1].decode(), name) if piece else None
    if b"appended" in array[0]:
        reader = reader_for(file)
    elif start := re.search(rb"<VTKFile[^>]*>", head):
        # VTK would parse all the values that follow, so it gets a file of this one array.
        reader = vtkXMLImageDataReader()
        reader.ReadFromInputStringOn()
        reader.SetInputString(
            re.sub(r"""\btype=['"]\w+['"]""", "type='ImageData'", start[0].decode())
            + f"<ImageData WholeExtent='0 0 0 0 0 0'><FieldData>{array[0].decode()}</FieldData>"
            + "<Piece Extent='0 0 0 0 0 0'/></ImageData></VTKFile>"
        )
    else:
        return None
    reader.SetActiveTimeDataArrayName(name)
    reader.UpdateInformation()
    times = times_of(reader)
    return as_time(np.float32(times[0]) if b"Float32" in array[0] else times[0]) if times else None
