"""Users' files as trajectories."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from lit_node.data.trajectory import Trajectory
from lit_node.readers.formats import reader_of
from lit_node.readers.notes import collected
from lit_node.readers.options import Options, as_names
from lit_node.readers.paths import find_files
from lit_node.readers.several import read_each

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

    Each trajectory's `notes` say what was left out, reordered or assumed.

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
    with collected() as notes:
        found = _read_files(find_files(Path(path).expanduser()), options)
    return [replace(each, notes=tuple(notes)) for each in found]


def _read_files(files: list[Path], options: Options) -> list[Trajectory]:
    reader = reader_of(files[0])
    if len(files) == 1:
        return reader.read_file(files[0], options)
    snapshots = reader.read_files(files, options) if hasattr(reader, "read_files") else None
    return snapshots or read_each(files, options)
