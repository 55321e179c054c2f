"""Snapshots that lie side by side or in a file each, stacked into one long table."""

import os
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from lit_node.readers.notes import left_out, note
from lit_node.readers.tables.sources import MAX_BYTES, read_table
from lit_node.readers.tables.table import Table
from lit_node.readers.tables.times import Times, read_times
from lit_node.readers.tables.words import axis_of, called, names_time, time_unit
from lit_node.support.errors import require

_REAL = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
# COMSOL's "u (m/s) @ t=0.1, Re=10", and the plainer "t=0.1" or "u_t=0.1".
_AT_TIME = re.compile(
    rf"(.*?)[ _]*(?:@ *(?:\d+: )?(.*?))?(?<![^\W_])(?:t|[Tt]ime) ?= ?({_REAL}) ?([^\W\d]*)(,.*)?"
)
# Numbers in file names that skip more frames than this are more likely stamps or codes.
_LONGEST_GAP = 10


def column_per_time(table: Table) -> tuple[Table, Times] | None:
    """A table with a row per point, if its columns are headed by times."""
    found = {name: match for name in table.names if (match := _AT_TIME.fullmatch(name))}
    others = [name for name in table.names if name not in found]
    if not found and table.options.time is None and len(table.names) > 4 and axis_of(others[0]):
        bare = {name: _AT_TIME.fullmatch(f"t={name}") for name in others if not axis_of(name)}
        found = (
            {name: match for name, match in bare.items() if match and not match[4]}
            if all(bare.values())
            else {}
        )
        others = [name for name in others if name not in found]
        if found:
            note("Took the numbers that head the columns as times.")
    if not found:
        return None
    fixed = {name: table.frame[name] for name in others}
    snapshots: dict[tuple[str, float], dict[str, object]] = {}
    for name, match in found.items():
        settings = re.findall(rf"(\w+) ?= ?({_REAL})", f"{match[2] or ''} {match[5] or ''}")
        run = ",".join(f"{key}={value}" for key, value in settings)
        extra = {"run": run, **{key: float(value) for key, value in settings}} if settings else {}
        snapshot = snapshots.setdefault((run, float(match[3])), fixed | extra)
        snapshot[match[1] or "value"] = table.numbers(name)
    frame = pd.concat([pd.DataFrame(each, table.lines) for each in snapshots.values()])
    times = np.repeat([time for _, time in snapshots], len(table))
    unit = time_unit(next(iter(found.values()))[4])
    return replace(table, frame=frame), Times(times, unit, (), stacked=True)


def _time_column(table: Table) -> str | None:
    if table.options.time is not None:
        return table.find(table.options.time, "time")
    names = [name for name in table.names if names_time(name) or name == "t"]
    return min(names, key=lambda name: not called(name, "time"), default=None)


def _coordinates(table: Table) -> list[str]:
    if table.options.axes is not None:
        return [table.find(name, "axes") for name in table.options.axes]
    return [name for name in table.names if axis_of(name) and table.kind(name) == "number"]


def _is_snapshot(table: Table) -> bool:
    time = _time_column(table)
    return (time is None or table.frame[time].nunique() == 1) and bool(_coordinates(table))


def file_per_frame(files: list[Path], first: Table) -> tuple[Table, Times] | None:
    """The files as one table, if each is a snapshot."""
    if column_per_time(first) or not _is_snapshot(first := _with_named_axes(first)):
        return None
    second = _with_named_axes(read_table(files[1], first.options))
    axis = _coordinates(first)[0]
    if axis not in second.names or not _is_snapshot(second):
        return None
    # Orbits have columns named x and y too, but do not come back to the same values.
    if (
        _time_column(first) is None
        and np.isin(second.numbers(axis), first.numbers(axis)).mean() < 0.5
    ):
        return None
    folder = Path(os.path.commonpath([file.absolute() for file in files]))
    folder = files[0].parent if files[0].parent.absolute() == folder else folder
    require(
        sum(file.stat().st_size for file in files) <= 2 * MAX_BYTES,
        f"The tables in {folder} are over 2 GB together. Save them as NetCDF.",
    )
    tables = [
        first,
        second,
        *(_with_named_axes(read_table(file, first.options)) for file in files[2:]),
    ]
    for table in tables:
        require(
            set(table.names) == set(first.names),
            f"{table.path} has the columns {table.names}, but {first.path} has {first.names}. "
            "Give a pattern that matches the frames of one kind.",
        )
    sizes = list(map(len, tables))
    whole = replace(first, frame=pd.concat(map(_in_numbers, tables)), path=folder)
    parents = [file.parent for file in files]
    runs = len(set(parents)) > 1 and len(set(parents)) < len(files)
    if runs:
        labels = [str(each.absolute().relative_to(folder.absolute())) for each in parents]
        whole = replace(whole, frame=whole.frame.assign(run=np.repeat(labels, sizes)))
    if (time := _time_column(first)) and (runs or whole.frame[time].nunique() > 1):
        return whole, replace(read_times(whole, time), stacked=True)
    if time:
        left_out(time, "the same in every file")
        whole = replace(whole, frame=whole.frame.drop(columns=time))
    groups = (
        [[t for t in tables if t.path.parent == p] for p in dict.fromkeys(parents)]
        if runs
        else [tables]
    )
    times = {t.path: time for group in groups for t, time in zip(group, _times(group), strict=True)}
    return whole, Times(np.repeat([times[file] for file in files], sizes), None, (), stacked=True)


def _in_numbers(table: Table) -> pd.DataFrame:
    """Converted file by file, so that a typo is reported in its own."""
    texts = [name for name, dtype in table.frame.dtypes.items() if dtype.kind == "O"]
    numbers = {name: table.numbers(name) for name in texts if table.kind(name) == "number"}
    return table.frame.assign(**numbers) if numbers else table.frame


def _with_named_axes(table: Table) -> Table:
    """With no header, leading columns that form a lattice are x and y, as PIV programs write."""
    if table.options.axes is not None or table.options.time is not None or len(table.names) < 3:
        return table
    if table.names[:2] != ["0", "1"] or not table.kind("0") == table.kind("1") == "number":
        return table
    counts = table.frame[["0", "1"]].nunique()
    if counts.min() < 2 or counts.prod() != len(table):
        return table
    note("Took the first two columns as x and y, since they form a lattice.")
    return replace(table, frame=table.frame.rename(columns={"0": "x", "1": "y"}))


def _times(tables: list[Table]) -> np.ndarray:
    """From the files' headers, their folders or their names, or else by counting."""
    files = [table.path for table in tables]
    sources = {
        "headers": [
            re.search(
                rf"(?i)\b(?:t|time)(?: ?[(\[]\w+[)\]])?\s*[=:]\s*({_REAL})(?![\d:/-])", t.preamble
            )
            for t in tables
        ],
        "folders' names": [re.fullmatch(f"({_REAL})", file.parent.name) for file in files],
        "names": [
            re.search(
                r"(?:(?<![A-Za-z])(?:t|time)[=_]?|[_=-](?=\d+\.\d)|^(?=\d+\.\d))(\d+(?:\.\d+)?(?:e[-+]?\d+)?)",
                file.stem,
            )
            for file in files
        ],
    }
    # In t_0, t_0.5 and t_1, only some of the names show that the numbers are times.
    if any(sources["names"]) and not all(sources["names"]):
        sources["names"] = [
            re.search(r"(\d+(?:\.\d+)?(?:e[-+]?\d+)?)\D*$", file.stem) for file in files
        ]
    for source, found in sources.items():
        times = np.array([float(match[1]) for match in found if match])
        if len(np.unique(times)) == len(files):
            note(f"Took the times from the files' {source}.")
            return times
    note("The files hold no times, so the frames count from 0, in the order of their names.")
    numbers = [[int(digits[-15:]) for digits in re.findall(r"\d+", file.stem)] for file in files]
    if len(set(map(len, numbers))) == 1:
        steps = np.diff(numbers, axis=0)
        steps = steps[:, steps.any(0)].ravel() if steps.any(0).sum() == 1 else np.ones(1, int)
        gaps = steps / max(1, np.median(steps))
        if not (gaps % 1).any() and gaps.min() == 1 < gaps.max() <= _LONGEST_GAP:
            note(f"The files' names skip {(gaps - 1).sum():g} frames, and so do the times.")
            return np.r_[0, gaps.cumsum()]
    return np.arange(len(files), dtype=float)
