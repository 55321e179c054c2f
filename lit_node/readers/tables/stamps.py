"""The times that a column holds, or that several hold between them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from lit_node.readers.notes import note
from lit_node.readers.tables.clocks import is_clock
from lit_node.readers.tables.dates import compact_format, since_first, to_times
from lit_node.readers.tables.table import Table
from lit_node.readers.tables.words import called, time_unit

# A spreadsheet's numbers for the years 1950 and 2050.
_SERIALS = 18_264, 54_789
_PARTS = {
    "year": "year|yr|yyyy|yy|jahr",
    "month": "month|mon|mo|mm|monat",
    "day": "day|dy|dd|tag",
    "day of year": "doy|day of year|jday|julian day",
    "hour": "hour|hr|hh",
    # MM is the month where it comes first, and the minute after that.
    "minute": "minute|min|mi|mn|mm",
    "second": "second|sec|ss",
}


@dataclass(frozen=True)
class Times:
    """A time for each row, and the columns that it came from. `stacked` rows were snapshots."""

    values: np.ndarray
    unit: str | None = None
    columns: tuple[str, ...] = ()
    stacked: bool = False

    @property
    def source(self) -> str | None:
        return " and ".join(self.columns) or None


def read_times(table: Table, name: str) -> Times:
    column, form = table.frame[name], table.options.time_format
    table.require_filled(column.isna(), "time")
    if column.dtype.kind == "M":
        stamps = column if column.dt.tz is None else column.dt.tz_convert("UTC")
        return Times(*since_first(stamps), (name,))
    if column.dtype.kind == "m":
        return Times(column.dt.total_seconds().to_numpy(), "s", (name,))
    if form is None and table.kind(name) != "date":
        values = table.numbers(name)
        table.require_filled(np.isnan(values), "time")
        unit = time_unit(table.units.get(name, "")) or time_unit(name)
        serial = _SERIALS[0] < values.min() and values.max() < _SERIALS[1]
        if serial and called(name, "date( ?time)?|datum"):
            note(f"Read the numbers under {name!r} as a spreadsheet's dates.")
            unit = "days since 1899-12-30 00:00:00"
        form = None if unit and not called(name, "day") else compact_format(values)
        if form is None:
            return Times(values, unit, (name,))
        note(f"Read the numbers under {name!r} as dates of the form {form}.")
    return Times(*to_times(table.text(name), form, table.path), (name,))


def read_parts(table: Table) -> Times | None:
    """Dates spread over columns: a date beside a clock or an hour, or year, month and day."""
    dated, numeric = table.of_kind("date"), table.of_kind("number")
    clocks = [name for name in dated if is_clock(str(table.frame[name].iloc[0]))]
    days = [name for name in dated if not _days(table.frame[name].head()).str.contains(":").any()]
    days += [
        n for n in numeric if clocks and called(n, "date") and compact_format(table.numbers(n))
    ]
    if days and clocks:
        table.require_filled(table.frame[[days[0], clocks[0]]].isna().any(axis=1), "time")
        cells = _days(table.text(days[0])) + " " + table.text(clocks[0])
        return Times(*to_times(cells, table.options.time_format, table.path), (days[0], clocks[0]))

    parts: dict[str, str] = {}
    for name in numeric:
        free = (part for part in _PARTS if part not in parts and called(name, _PARTS[part]))
        if part := next(free, None):
            parts[part] = name
    if days and "hour" in parts and table.numbers(parts["hour"]).max() <= 24:
        found, used = read_times(table, days[0]), [days[0]]
        origin = pd.Timestamp(str(found.unit).partition("since ")[2])
        stamps = origin + pd.to_timedelta(found.values, "D")
    elif "year" in parts and parts.keys() & {"month", "day of year"}:
        stamps, used = _from_numbers(table, parts)
    else:
        return None
    monthly = used[-1] == parts.get("month")
    for part in ("hour", "minute", "second"):
        if monthly or part not in parts:
            break
        values = table.numbers(parts[part])
        if part == "hour" and values.max() > 24:  # half past one as 130
            values = values // 100 + values % 100 / 60
        stamps, used = stamps + pd.to_timedelta(values, part).round("us"), [*used, parts[part]]
    table.require_filled(stamps.isna(), f"valid date under {used}")
    return Times(*since_first(pd.Series(stamps), monthly), tuple(used))


def _days(column: pd.Series) -> pd.Series:
    return column.astype("str").str.removesuffix(" 00:00:00")


def _from_numbers(table: Table, parts: dict[str, str]) -> tuple[pd.DatetimeIndex, list[str]]:
    ordinal = "day of year" in parts and not {"month", "day"} <= parts.keys()
    chosen: list[str] = (
        ["year"] if ordinal else [part for part in ("year", "month", "day") if part in parts]
    )
    date = pd.DataFrame({"month": 1, "day": 1} | {p: table.numbers(parts[p]) for p in chosen})
    # Two digits stand for 1969 to 2068, as in POSIX.
    date["year"] += np.select([date.year < 69, date.year < 100], [2000, 1900])
    stamps = pd.DatetimeIndex(pd.to_datetime(date, errors="coerce"))
    if ordinal:
        chosen.append("day of year")
        stamps += pd.to_timedelta(table.numbers(parts["day of year"]) - 1, "D")
    return stamps, [parts[part] for part in chosen]
