"""Tables in which time runs across the columns."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from lit_node.readers.notes import note
from lit_node.readers.tables.numbers import REAL
from lit_node.readers.tables.stamps import Times
from lit_node.readers.tables.table import Table
from lit_node.readers.tables.words import axis_of, names_time, time_unit

# COMSOL's "u (m/s) @ t=0.1, Re=10", and the plainer "t=0.1" or "u_t=0.1".
_AT_TIME = re.compile(
    r"(?P<variable>.*?)[ _]*(?:@ *(?:\d+: )?(?P<before>.*?))?(?<![^\W_])(?:t|[Tt]ime) ?= ?"
    rf"(?P<time>{REAL}) ?(?P<unit>[^\W\d]*)(?P<after>,.*)?"
)
# Fewer numbers than this in a header are more likely the names of channels.
_FEWEST_TIMES = 4


def column_per_time(table: Table) -> tuple[Table, Times] | None:
    """A table with a row per point and columns headed by times, as one with a row per value."""
    found = {name: match for name in table.names if (match := _AT_TIME.fullmatch(name))}
    found = found or _bare_times(table)
    if not found:
        return None
    fixed = {name: table.frame[name] for name in table.names if name not in found}
    snapshots: dict[tuple[str, float], dict[str, object]] = {}
    for name, match in found.items():
        settings = re.findall(rf"(\w+) ?= ?({REAL})", f"{match['before']} {match['after']}")
        run = ",".join(f"{key}={value}" for key, value in settings)
        swept = {"run": run, **{key: float(value) for key, value in settings}} if settings else {}
        snapshot = snapshots.setdefault((run, float(match["time"])), fixed | swept)
        snapshot[match["variable"] or "value"] = table.numbers(name)
    frame = pd.concat([pd.DataFrame(each, table.lines) for each in snapshots.values()])
    times = np.repeat([time for _, time in snapshots], len(table))
    unit = time_unit(next(iter(found.values()))["unit"])
    return replace(table, frame=frame), Times(times, unit, stacked=True)


def _bare_times(table: Table) -> dict[str, re.Match[str]]:
    """Plain numbers head the columns that follow the coordinates."""
    if table.options.time is not None or not axis_of(table.names[0]):
        return {}
    others = [name for name in table.names if not axis_of(name)]
    found = {name: match for name in others if (match := _AT_TIME.fullmatch(f"t={name}"))}
    if len(found) < max(len(others), _FEWEST_TIMES):
        return {}
    note("Took the numbers that head the columns as times.")
    return found


def row_per_variable(table: Table) -> Table:
    """A table whose first column holds the names, and the time's among them, turned upright."""
    first = table.names[0]
    if first != "0" or table.kind(first) != "text":
        return table
    names = table.text(first)
    timed = any(name == "t" or names_time(name) for name in names.dropna())
    if not timed or names.hasnans or not names.is_unique:
        return table
    note("Took each row as a variable, and each column as a time.")
    values = np.stack([table.numbers(name) for name in table.names[1:]])
    return replace(table, frame=pd.DataFrame(values, range(2, len(values) + 2), names.tolist()))
