"""Tables from loggers, solvers and spreadsheets, and fields that are stored as tables.

1. A file becomes a `Table`: sources, dialect, header, names, text, tecplot, numbers.
2. Snapshots that lie side by side or in several files are stacked: wide, frames.
3. Its columns are given their parts: times, stamps, dates, clocks, keys, series, variables.
4. Its rows become trajectories: curves, or fields and points.
"""

from pathlib import Path

import numpy as np

from lit_node.data.trajectory import Trajectory
from lit_node.readers.notes import note
from lit_node.readers.options import Options
from lit_node.readers.tables.curves import to_curves
from lit_node.readers.tables.frames import file_per_frame
from lit_node.readers.tables.keys import find_keys
from lit_node.readers.tables.sources import read_table
from lit_node.readers.tables.stamps import Times
from lit_node.readers.tables.table import Table
from lit_node.readers.tables.times import counted_rows, find_times, is_snapshot
from lit_node.readers.tables.wide import column_per_time, row_per_variable


def read_file(path: Path, options: Options) -> list[Trajectory]:
    table = row_per_variable(read_table(path, options))
    return _trajectories(*(column_per_time(table) or (table, None)))


def read_files(files: list[Path], options: Options) -> list[Trajectory] | None:
    """The run whose snapshots the files are, or None if each has a run of its own."""
    stacked = file_per_frame(files, read_table(files[0], options))
    return _trajectories(*stacked) if stacked else None


def _trajectories(table: Table, times: Times | None) -> list[Trajectory]:
    times = times or find_times(table)
    if times is None and is_snapshot(table):
        note("The file holds one snapshot and no time, so its time is 0.")
        times = Times(np.zeros(len(table)))
    times = times or counted_rows(table)
    keys = find_keys(table, times)
    if not keys.axes:
        return to_curves(table, times, keys)
    from lit_node.readers.tables.fields import to_fields  # xarray is slow to import

    return to_fields(table, times, keys)
