"""Which reader takes a file, going by its suffix or else by its first bytes.

A reader is a module with `read_file(path, options)`. One whose files may each hold a single
snapshot also has `read_files(files, options)`, which returns None if they do not.
"""

import re
from importlib import import_module
from pathlib import Path
from types import ModuleType

EXODUS = (".e", ".exo", ".ex2", ".exii", ".exodus")
# An index stands for the files that it points to, so a folder that has one is read through it.
# Those of a whole run come first, then those of a snapshot's blocks, then those of its pieces.
INDEXES = (
    (".pvd", ".series", ".xdmf", ".xmf", ".case", ".encas", ".foam", ".openfoam"),
    (".vtm", ".vtmb", ".vtpd"),
    (".pvtu", ".pvtp", ".pvti", ".pvtr", ".pvts", ".pvtk"),
)
_VTK = (".vtu", ".vtp", ".vti", ".vtr", ".vts", ".vtk", ".vtkhdf")
SUFFIXES = {
    "tables": (
        ".csv",
        ".tsv",
        ".txt",
        ".dat",
        ".xlsx",
        ".xls",
        ".ods",
        ".parquet",
        ".feather",
        ".vec",
    ),
    "gridded": (".nc", ".nc4", ".cdf", ".zarr"),
    "arrays": (".npy", ".npz", ".mat", ".h5", ".hdf5", ".hdf"),
    "meshes": (*(suffix for each in INDEXES for suffix in each), *_VTK, *EXODUS),
}
_SIGNATURES = {
    b"CDF": "gridded",
    b"\x89HDF": "arrays",
    b"\x93NUMPY": "arrays",
    b"MATLAB": "arrays",
    b"# vtk DataFile": "meshes",
}
_BY_SUFFIX = {suffix: kind for kind, suffixes in SUFFIXES.items() for suffix in suffixes}


def suffix_of(path: Path) -> str:
    """In lower case. A parallel Exodus run puts the number of ranks and the rank after it."""
    piece = re.fullmatch(r".*(\.\w+)\.\d+\.\d+", path.name.lower())
    return piece[1] if piece and piece[1] in EXODUS else path.suffix.lower()


def kind_of_folder(folder: Path) -> str | None:
    """The reader of a folder that is one data set in itself, such as a Zarr store."""
    if folder.suffix.lower() == ".zarr":
        return "gridded"
    marks = ("constant/polyMesh", "processor0/constant/polyMesh", "system/controlDict")
    return "meshes" if any((folder / each).exists() for each in marks) else None


def kind_of(path: Path) -> str:
    """Loggers give text any suffix, so whatever nothing else claims is tried as a table."""
    if path.is_dir():
        return kind_of_folder(path) or "tables"
    kind = _BY_SUFFIX.get(suffix_of(path), "tables")
    if kind != "tables":
        return kind
    with path.open("rb") as file:
        start = file.read(32)
    return next((kind for mark, kind in _SIGNATURES.items() if start.startswith(mark)), "tables")


def reader_of(path: Path) -> ModuleType:
    return import_module(f"lit_node.readers.{kind_of(path)}")
