"""Users' files as trajectories."""

from pathlib import Path

from lit_node.data.trajectory import Trajectory
from lit_node.readers.options import Codes, Names, Options
from lit_node.readers.several import read_files


def read(
    path: str | Path,
    time: str | int | None = None,
    variables: Names = None,
    series: str | int | None = None,
    inputs: Names = None,
    axes: Names = None,
    periodic: Names = None,
    time_format: str | None = None,
    decimal: str | None = None,
    missing: Codes = None,
    sheet: str | int | None = None,
) -> list[Trajectory]:
    """The trajectories in a file, folder or pattern. States are read as they are sliced.

    Each trajectory's `notes` say what was left out, reordered or assumed.

    Args:
        path: A table, a grid or a mesh.
        time: The column or key of the times.
        variables: The states.
        series: The column or dimension that names the trajectory.
        inputs: Known forcing or constants.
        axes: The axis order of a bare array, such as [x, t], or a table's columns of coordinates.
        periodic: The axes that wrap.
        time_format: How a table writes its dates or clock times, as a format of strptime.
        decimal: A table's decimal mark, '.' or ','.
        missing: A table's codes for a missing value. [] keeps -999 and flagged points as data.
        sheet: The sheet of a workbook, by its name.
    """
    for_tables = time_format, decimal, missing, sheet
    return read_files(
        path, Options.of(time, variables, series, inputs, axes, periodic, *for_tables)
    )
