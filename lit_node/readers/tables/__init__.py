"""Tables from loggers, solvers and spreadsheets, and fields that are stored as tables.

A file becomes a `Table` (sources, dialect, header, text, tecplot), and snapshots are stacked into
one (frames). Its columns are then given their parts (times, series, variables), and its rows
become trajectories (curves, or fields and points).
"""

from pathlib import Path

import numpy as np

from lit_node.data.trajectory import Trajectory
from lit_node.readers.notes import note
from lit_node.readers.options import Options
from lit_node.readers.tables.curves import to_curves
from lit_node.readers.tables.frames import column_per_time, file_per_frame
from lit_node.readers.tables.series import find_keys
from lit_node.readers.tables.sources import read_table
from lit_node.readers.tables.table import Table
from lit_node.readers.tables.times import Times, counted_rows, find_times, is_snapshot


def read_file(path: Path, options: Options) -> list[Trajectory]:
    table = read_table(path, options)
    return _trajectories(*(column_per_time(table) or (table, None)))


def read_files(files: list[Path], options: Options) -> list[Trajectory] | None:
    """The run whose snapshots the files are, or None if each has a run of its own."""
    stacked = file_per_frame(files, read_table(files[0], options))
    return _trajectories(*stacked) if stacked else None


def _trajectories(table: Table, times: Times | None) -> list[Trajectory]:
    times = times or find_times(table)
    if times is None and is_snapshot(table):
        note("The file holds one snapshot and no time, so its time is 0.")
        times = Times(np.zeros(len(table)), None, ())
    times = times or counted_rows(table)
    keys = find_keys(table, times)
    if not keys.axes:
        return to_curves(table, times, keys)
    from lit_node.readers.tables.fields import to_fields  # xarray is slow to import

    return to_fields(table, times, keys)
