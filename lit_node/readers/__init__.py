"""Users' files as trajectories."""

import glob
import re
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from lit_node.data.trajectory import Trajectory
from lit_node.readers.options import Options, as_names
from lit_node.support.errors import UserError, require

_READERS = {
    "tables": (".csv", ".tsv", ".txt", ".dat", ".xlsx"),
    "gridded": (".nc", ".nc4", ".cdf", ".zarr"),
    "arrays": (".npy", ".npz", ".mat", ".h5", ".hdf5", ".hdf"),
    "meshes": (".xdmf", ".xmf", ".pvd"),
}
_BY_SUFFIX = {suffix: module for module, suffixes in _READERS.items() for suffix in suffixes}
Names = Sequence[str | int] | str | int | None


def read(
    path: str | Path,
    time: str | int | None = None,
    variables: Names = None,
    series: str | int | None = None,
    inputs: Names = None,
    axes: Names = None,
    periodic: Names = None,
) -> list[Trajectory]:
    """The trajectories in a file, folder or pattern. States are read as they are sliced.

    Args:
        path: A table, a grid or a mesh.
        time: The column or key of the times.
        variables: The states.
        series: The column or dimension that names the trajectory.
        inputs: Known forcing or constants.
        axes: The axis order of a bare array, by coordinate key, such as [x, t].
        periodic: The axes that wrap.
    """
    time, series = (None if each is None else str(each) for each in (time, series))
    options = Options(time, as_names(variables), series, *map(as_names, (inputs, axes, periodic)))
    files = _files(Path(path).expanduser())
    if all(file.suffix.lower() == ".vtu" for file in files):
        return import_module("lit_node.readers.meshes").read_snapshots(files, options)
    found: list[Trajectory] = []
    for file in files:
        part = _read_file(file, options)
        if found:
            layout = found[0].layout
            layout.require_same(part[0].layout, str(files[0]), str(file))
            part = [replace(each, layout=layout) for each in part]
        if len(files) > 1:
            label = str(file.relative_to(_common_folder(files)).with_suffix(""))
            part = [replace(t, name=f"{label}_{t.name}" if len(part) > 1 else label) for t in part]
        found += part
    return found


def _common_folder(files: list[Path]) -> Path:
    return next(each for each in files[0].parents if all(f.is_relative_to(each) for f in files))


def _read_file(file: Path, options: Options) -> list[Trajectory]:
    module = _BY_SUFFIX.get(file.suffix.lower())
    if module is None:
        raise UserError(f"Cannot read {file}. Its name must end in one of {' '.join(_BY_SUFFIX)}.")
    return import_module(f"lit_node.readers.{module}").read_file(file, options)


def _files(path: Path) -> list[Path]:
    if path.is_file() or (path.is_dir() and path.suffix.lower() == ".zarr"):
        return [path]
    if not path.is_dir():
        files = [Path(name) for name in glob.glob(str(path))]  # noqa: PTH207
        require(files, f"There is no file {path}. Check the path.")
    else:
        # Spreadsheets leave ~$ files beside the open ones.
        files = [each for each in path.iterdir() if not each.name.startswith((".", "~$"))]
        suffixes = {each.suffix.lower() for each in files} & {*_BY_SUFFIX, ".vtu"}
        # A mesh's index file stands for the files that it points to.
        suffixes = suffixes & set(_READERS["meshes"]) or suffixes
        require(
            len(suffixes) == 1,
            f"{path} must hold data files of one kind, and has {sorted(suffixes) or 'none'}. "
            f"Give a pattern such as '{path}/*.csv'.",
        )
        files = [each for each in files if each.suffix.lower() in suffixes]
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(20), str(file)))
