"""A file for each snapshot, stacked into one long table."""

import os
import re
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd

from lit_node.readers.notes import left_out, note
from lit_node.readers.tables.numbers import REAL
from lit_node.readers.tables.sources import MAX_BYTES, read_table
from lit_node.readers.tables.stamps import Times, read_times
from lit_node.readers.tables.table import Table
from lit_node.readers.tables.wide import column_per_time
from lit_node.readers.tables.words import axis_of, called, names_time
from lit_node.support.errors import require

_IN_HEADER = re.compile(rf"(?i)\b(?:t|time)(?: ?[(\[]\w+[)\]])?\s*[=:]\s*({REAL})(?![\d:/-])")
_UNSIGNED = r"(\d+(?:\.\d+)?(?:e[-+]?\d+)?)"
# A number after t or time, or one with a decimal point that stands by itself.
_IN_NAME = re.compile(rf"(?:(?<![A-Za-z])(?:t|time)[=_]?|(?:^|[_=-])(?=\d+\.\d)){_UNSIGNED}")
# Numbers in file names that skip more frames than this are more likely stamps or codes.
_LONGEST_GAP = 10


def file_per_frame(files: list[Path], first: Table) -> tuple[Table, Times] | None:
    """The files as one table, if each is a snapshot. Each folder of several files is a run."""
    first = _with_named_axes(first)
    if column_per_time(first) or not _is_snapshot(first):
        return None
    second = _with_named_axes(read_table(files[1], first.options))
    time, axis = _time_column(first), _coordinates(first)[0]
    if axis not in second.names or not _is_snapshot(second):
        return None
    # Orbits have columns named x and y too, but do not come back to the same values.
    if time is None and np.isin(second.numbers(axis), first.numbers(axis)).mean() < 0.5:
        return None
    folder = Path(os.path.commonpath([file.parent for file in files]))
    require(
        sum(file.stat().st_size for file in files) <= 2 * MAX_BYTES,
        f"The tables in {folder} are over 2 GB together. Save them as NetCDF.",
    )
    tables = [first, second, *(_with_named_axes(read_table(f, first.options)) for f in files[2:])]
    whole = replace(first, frame=pd.concat(_like(first, each) for each in tables), path=folder)
    sizes, runs = list(map(len, tables)), [tables]
    if 1 < len({file.parent for file in files}) < len(files):
        runs = [list(run) for _, run in groupby(tables, lambda table: table.path.parent)]
        labels = [file.parent.relative_to(folder).as_posix() for file in files]
        whole = replace(whole, frame=whole.frame.assign(run=np.repeat(labels, sizes)))
    if time and whole.frame[time].nunique() > 1:
        return whole, replace(read_times(whole, time), stacked=True)
    if time:
        left_out(time, "the same in every file")
        whole = replace(whole, frame=whole.frame.drop(columns=time))
    return whole, Times(np.concatenate([_times(run) for run in runs]).repeat(sizes), stacked=True)


def _time_column(table: Table) -> str | None:
    if table.options.time is not None:
        return table.find(table.options.time, "time")
    names = [name for name in table.names if names_time(name) or name == "t"]
    return min(names, key=lambda name: not called(name, "time"), default=None)


def _coordinates(table: Table) -> list[str]:
    if table.options.axes is not None:
        return [table.find(name, "axes") for name in table.options.axes]
    return [name for name in table.of_kind("number") if axis_of(name)]


def _is_snapshot(table: Table) -> bool:
    time = _time_column(table)
    return (time is None or table.frame[time].nunique() == 1) and bool(_coordinates(table))


def _like(first: Table, table: Table) -> pd.DataFrame:
    """Text becomes numbers file by file, so that a typo is reported in its own."""
    require(
        set(table.names) == set(first.names),
        f"{table.path} has the columns {table.names}, but {first.path} has {first.names}. "
        "Give a pattern that matches the frames of one kind.",
    )
    texts = [name for name, dtype in table.frame.dtypes.items() if dtype.kind == "O"]
    numbers = {name: table.numbers(name) for name in texts if table.kind(name) == "number"}
    return table.frame.assign(**numbers) if numbers else table.frame


def _with_named_axes(table: Table) -> Table:
    """Coordinates for a file with no header, where its values or its folder show them."""
    stated = table.options.axes is not None or table.options.time is not None
    if stated or table.names[:2] != ["0", "1"] or table.of_kind("number")[:2] != ["0", "1"]:
        return table
    counts = table.frame[["0", "1"]].nunique()
    if len(table.names) > 2 and counts.min() > 1 and counts.prod() == len(table):
        note("Took the first two columns as x and y, since they form a lattice.")
        return replace(table, frame=table.frame.rename(columns={"0": "x", "1": "y"}))
    # OpenFOAM keeps what it samples along a line in a folder for each time.
    if table.path.suffix == ".xy" and re.fullmatch(REAL, table.path.parent.name):
        note("Took the first column as the distance x along a sampled line.")
        return replace(table, frame=table.frame.rename(columns={"0": "x"}))
    return table


def _times(tables: list[Table]) -> np.ndarray:
    """From the files' headers, their folders or their names, or else by counting."""
    files = [table.path for table in tables]
    in_names = [_IN_NAME.search(file.stem) for file in files]
    # Of u_0, u_0.5 and u_1, only some show that the numbers are times.
    if any(in_names) and not all(in_names):
        in_names = [re.search(rf"{_UNSIGNED}\D*$", file.stem) for file in files]
    sources = {
        "headers": [_IN_HEADER.search(table.preamble) for table in tables],
        "folders": [re.fullmatch(f"({REAL})", file.parent.name) for file in files],
        "names": in_names,
    }
    for source, found in sources.items():
        times = np.array([float(match[1]) for match in found if match])
        if len(np.unique(times)) == len(files):
            note(f"Took the times from the files' {source}.")
            return times
    note("The files hold no times, so the frames count from 0, in the order of their names.")
    return np.r_[0, np.cumsum(_gaps(files))].astype(float)


def _gaps(files: list[Path]) -> np.ndarray:
    """The frames from each file to the next: one, unless the number in their names skips some."""
    numbers = [[int(digits[-15:]) for digits in re.findall(r"\d+", file.stem)] for file in files]
    if len(set(map(len, numbers))) == 1:
        counters = [steps for steps in np.diff(numbers, axis=0).T if steps.any()]
        gaps = counters[0] / max(1, np.median(counters[0])) if len(counters) == 1 else np.ones(1)
        if not (gaps % 1).any() and gaps.min() == 1 < gaps.max() <= _LONGEST_GAP:
            note(f"The files' names skip {(gaps - 1).sum():g} frames, and so do the times.")
            return gaps
    return np.ones(len(files) - 1)
