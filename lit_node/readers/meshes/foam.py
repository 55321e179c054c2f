"""An OpenFOAM case folder, reconstructed or still split between processors."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from vtkmodules.vtkIOParallel import vtkPOpenFOAMReader

from lit_node.readers.meshes.frames import Frame, Run, sporadic_among
from lit_node.readers.meshes.vtk import checked, frame_at, times_of
from lit_node.readers.notes import left_out, note, some
from lit_node.support.errors import require

_DECOMPOSED, _RECONSTRUCTED = 0, 1
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
# "nu 0.01;", "nu [0 2 -1 0 0 0 0] 0.01;", or the older "nu nu [0 2 -1 0 0 0 0] 0.01;"
_CONSTANT = re.compile(
    rf"(?:^|(?<=[;{{}}]))\s*(\w+)\s+(?:\1\s+)?(?:\[[^]]*]\s*)?({_NUMBER})\s*(?=;)"
)


def open_case(folder: Path) -> Run:
    split = folder / "processor0"
    decomposed = len(_time_folders(split)) > len(_time_folders(folder))
    written = _time_folders(split if decomposed else folder)
    require(
        written or not any(folder.glob("processors*")),
        f"{folder} is in OpenFOAM's collated format. Run reconstructPar in it.",
    )
    require(written, f"{folder} has no time folders. Run its solver first.")
    require(
        any(((split if decomposed else folder) / "constant").glob("**/polyMesh")),
        f"{folder} has no constant/polyMesh. Copy that folder too, or run blockMesh.",
    )
    reader = vtkPOpenFOAMReader()
    with checked(folder):
        # The reader goes by this file's folder, and never opens it.
        reader.SetFileName(str(folder.resolve() / "case.foam"))
        reader.SetCaseType(_DECOMPOSED if decomposed else _RECONSTRUCTED)
        reader.CreateCellToPointOff()
        reader.AddDimensionsToArrayNamesOn()
        reader.UpdateInformation()
        times = times_of(reader) or []
    offered = {reader.GetCellArrayName(n) for n in range(reader.GetNumberOfCellArrays())}
    offered |= {reader.GetPointArrayName(n) for n in range(reader.GetNumberOfPointArrays())}
    held = {
        float(time.name): {
            each.name.removesuffix(".gz") for each in time.iterdir() if each.is_file()
        }
        for time in written
    }
    left_out(sorted(held[max(held)] - offered), "not stored on the cells or the nodes")
    note("The values on the boundary patches are not read, only those of the cells.")
    if empty := [time for time in times if held.get(time) == set()]:
        note(f"Left out the times {some(f'{time:g}' for time in empty)}: they hold no fields.")
        times = [time for time in times if time not in empty]
    frames = [partial(_frame, reader, folder, time) for time in times]
    sporadic = sporadic_among([each for each in held.values() if each])
    return Run(folder, frames, times, "the time folders", _constants(folder), sporadic)


def _frame(reader: Any, folder: Path, time: float) -> Frame:
    """VTK gives each variable's dimensions after its name, as in "U [m/s]"."""
    frame, values, units = frame_at(reader, folder, time), {}, {}
    for (label, location), each in frame.values.items():
        name, _, unit = label.partition(" [")
        values[name, location] = each
        if unit.strip("-]"):
            units[name] = unit.removesuffix("]")
    return replace(frame, values=values, units=units, numbers={})


def _time_folders(folder: Path) -> list[Path]:
    found = [each for each in folder.glob("*/") if re.fullmatch(_NUMBER, each.name)]
    return sorted(found, key=lambda each: float(each.name))


def _constants(folder: Path) -> dict[str, float]:
    """The plain numbers in constant/*Properties, such as nu. A name that repeats is numbered."""
    constants: dict[str, float] = {}
    for file in sorted(each for each in folder.glob("constant/*Properties") if each.is_file()):
        text = file.read_text(encoding="utf-8", errors="replace")
        text = re.sub(r"(?s)/\*.*?\*/|//[^\n]*|FoamFile\s*\{.*?}", "", text)
        for name, value in _CONSTANT.findall(text):
            constants[f"{name}_{len(constants)}" if name in constants else name] = float(value)
    return constants
