"""Which reader takes a file, going by its suffix or else by its first bytes.

A reader is a module with `read_file(path, options)`. One whose files may each hold a single
snapshot also has `read_files(files, options)`, which returns None if they do not.
"""

from importlib import import_module
from pathlib import Path
from types import ModuleType

SUFFIXES = {
    "tables": (".csv", ".tsv", ".txt", ".dat", ".xlsx"),
    "gridded": (".nc", ".nc4", ".cdf", ".zarr"),
    "arrays": (".npy", ".npz", ".mat", ".h5", ".hdf5", ".hdf"),
    "meshes": (".xdmf", ".xmf", ".pvd", ".vtu"),
}
# An index stands for the files that it points to, so a folder that has one is read through it.
INDEXES = {".xdmf", ".xmf", ".pvd"}
_SIGNATURES = {
    b"CDF": "gridded",
    b"\x89HDF": "arrays",
    b"\x93NUMPY": "arrays",
    b"MATLAB": "arrays",
    b"# vtk DataFile": "meshes",
}
_BY_SUFFIX = {suffix: kind for kind, suffixes in SUFFIXES.items() for suffix in suffixes}


def kind_of_folder(folder: Path) -> str | None:
    """The reader of a folder that is one data set in itself, such as a Zarr store."""
    if folder.suffix.lower() == ".zarr":
        return "gridded"
    return None


def kind_of(path: Path) -> str:
    """Loggers give text any suffix, so whatever nothing else claims is tried as a table."""
    if path.is_dir():
        return kind_of_folder(path) or "tables"
    kind = _BY_SUFFIX.get(path.suffix.lower(), "tables")
    if kind != "tables":
        return kind
    with path.open("rb") as file:
        start = file.read(32)
    return next((kind for mark, kind in _SIGNATURES.items() if start.startswith(mark)), "tables")


def reader_of(path: Path) -> ModuleType:
    return import_module(f"lit_node.readers.{kind_of(path)}")
