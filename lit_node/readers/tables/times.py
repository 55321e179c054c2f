"""Which columns hold the time, going by their values as well as their names."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lit_node.readers.notes import note, some
from lit_node.readers.tables.dates import compact_format, is_clock, since_first, to_times
from lit_node.readers.tables.table import Table
from lit_node.readers.tables.words import (
    COUNTER,
    VALUE,
    axis_of,
    called,
    names_time,
    plain,
    time_unit,
)
from lit_node.support.errors import UserError, require

# The share of steps that must agree. The rest are gaps, or the starts of other series.
_MOST = 0.75
# Times printed with few digits make even steps differ by this much.
_ROUNDING = 0.05
# A spreadsheet's numbers for the years 1950 to 2050.
_SERIALS = 18_264, 54_789
_PARTS = {
    "year": "year|yr|yyyy|yy|jahr",
    "month": "month|mon|mo|mm|monat",
    "day": "day|dy|dd|tag",
    "hour": "hour|hr|hh",
    "minute": "minute|min|mi",
    "second": "second|sec|ss",
}


@dataclass(frozen=True)
class Times:
    """A time for each row, and the columns that it came from. `stacked` rows were snapshots."""

    values: np.ndarray
    unit: str | None
    columns: tuple[str, ...]
    stacked: bool = False

    @property
    def source(self) -> str | None:
        return " and ".join(self.columns) or None


def find_times(table: Table) -> Times | None:
    """None if the table has no column that could be the time."""
    # A state to start from need not have the training data's column of times.
    if table.options.time is not None and (len(table) > 1 or table.options.time in table.names):
        return read_times(table, table.find(table.options.time, "time"))
    kinds = {name: table.kind(name) for name in table.names}
    if found := _from_parts(table, kinds):
        return found
    name = _choose(table, kinds)
    return None if name is None else read_times(table, name)


def is_snapshot(table: Table) -> bool:
    """Whether a table with no times has a row per point, and not one per step of an orbit."""
    if table.options.axes is not None:
        return bool(table.options.axes)
    if table.options.expected:
        return table.options.expected.geometry.ndim > 0
    axes = [name for name in table.names if axis_of(name)]
    if table.corners is not None or any(called(name, r"points? ?\d") for name in axes):
        return True
    counts = table.frame[axes].nunique()
    return (
        1 < len(axes) < len(table.names)
        and counts.max() <= len(table) / 2
        and not table.frame[axes].duplicated().any()
    )


def counted_rows(table: Table) -> Times:
    """For a table with no times: by an interval that it states once, or else from 0."""
    for name in table.names:
        rate = called(name, "fs|(sampl(e|ing) )(rate|frequency)")
        if rate or called(name, "ts|dt|delta t|time ?step|(sampl(e|ing) )?(interval|period)"):
            stated = table.numbers(name) if table.kind(name) == "number" else np.zeros(1)
            if np.nanmin(stated) == np.nanmax(stated) > 0:
                step = 1 / np.nanmax(stated) if rate else np.nanmax(stated)
                note(
                    f"No column holds the times, so the rows are {step:g} apart, as {name!r} says."
                )
                return Times(step * np.arange(len(table)), None, (name,))
    note("No column holds the times, so the rows count from 0. The option `time` names one.")
    return Times(np.arange(len(table), dtype=float), None, ())


def is_even(values: np.ndarray) -> bool:
    """Whether the values go in equal steps, in the file's order or each as often as the others."""
    steps = np.diff(values[~np.isnan(values)])
    if _mostly_equal(steps):
        return True
    distinct, counts = np.unique(values, return_counts=True)
    return len(distinct) > 2 and np.ptp(counts) == 0 and _mostly_equal(np.diff(distinct))


def _mostly_equal(steps: np.ndarray) -> bool:
    usual = np.median(steps) if len(steps) else 0
    return bool(usual and (np.abs(steps - usual) <= _ROUNDING * abs(usual)).mean() >= _MOST)


def _rises(values: np.ndarray) -> bool:
    steps = np.diff(values[~np.isnan(values)])
    return bool((steps > 0).sum() >= max(1, _MOST * np.count_nonzero(steps)))


def _choose(table: Table, kinds: dict[str, str]) -> str | None:
    options = table.options
    taken = {*table.expected, *(options.variables or ()), *(options.inputs or ()), options.series}
    numeric = [name for name in kinds if kinds[name] == "number" and name not in taken]
    dated = [name for name in kinds if kinds[name] == "date"]

    def values(name: str) -> np.ndarray:
        try:
            return table.numbers(name)
        except UserError:  # The chosen column's typo is reported when it is read.
            return pd.to_numeric(table.frame[name], errors="coerce").to_numpy(float)

    def having(test: Callable[[np.ndarray], bool], names: list[str]) -> list[str]:
        return [name for name in names if test(values(name))]

    def orderly(x: np.ndarray) -> bool:
        return _rises(x) or _rises(-x) or is_even(x)

    def varies(names: list[str]) -> list[str]:
        return [name for name in names if (table.frame[name] != table.frame[name].iloc[0]).any()]

    exact = [name for name in numeric + dated if plain(name) == "time"]
    named = [name for name in numeric if names_time(name)]
    letter = [name for name in numeric if plain(name) == "t" and name.startswith("t")]
    counters = [name for name in numeric if is_counter(table, name)]
    others = [name for name in numeric if name not in counters and not axis_of(name)]
    unitless = [name for name in others if name in ("T", "0", table.names[0]) and "(" not in name]
    # From the surest sign to the weakest. T is as often a temperature, and so is t at times.
    sure: list[Callable[[], list[str]]] = [
        lambda: varies(exact),
        lambda: having(is_even, letter) if len(named + dated) else having(orderly, letter),
        lambda: having(orderly, named),
        lambda: varies(dated),
        lambda: varies(letter),
        lambda: having(is_even, [name for name in others if plain(name) == "t"]),
    ]
    for find in sure:
        if found := find():
            return found[0] if len(found) == 1 else _finest(table, found)
    # One time all through is a snapshot.
    fixed = [name for name in (*exact, *letter, *named, *dated) if not varies([name])]
    if fixed and (
        exact
        or len(table) == 1
        or any(map(axis_of, numeric))
        or any(called(name, VALUE) for name in numeric)
    ):
        return fixed[0]
    if is_snapshot(table) and not having(is_even, others) and "zone number" not in kinds:
        return None
    guesses: list[Callable[[], list[str]]] = [
        lambda: having(lambda x: _rises(x) and is_even(x), others),
        lambda: having(_rises, [name for name in unitless if name in ("T", "0")]),
        lambda: [
            name
            for name in counters
            if called(name, "(.* )?(time ?step|step|iter.*|frame|cycle|zone number)")
        ],
        lambda: having(
            lambda x: bool((np.diff(x) > 0).all()),
            [n for n in numeric if n in unitless or (n == table.names[0] and n not in counters)],
        ),
    ]
    for find in guesses:
        if found := find():
            require(len(found) == 1, _question(table, found))
            note(f"Took {found[0]!r} as the time, by its values. The option `time` changes that.")
            return found[0]
    doubtful = named + having(lambda x: bool((np.diff(x) > 0).all()), others)
    doubtful += [name for name in kinds if kinds[name] == "text" and names_time(name)]
    require(not doubtful, _question(table, doubtful))
    return None


def _question(table: Table, names: list[str]) -> str:
    return (
        f"Cannot tell which column of {table.path} holds the times. Set the option `time` to one "
        f"of [{some(map(repr, names))}]."
    )


def _finest(table: Table, names: list[str]) -> str:
    """Of several clocks, the first that tells the most rows apart."""
    return max(names, key=lambda name: table.frame[name].nunique())


def is_counter(table: Table, name: str) -> bool:
    """Whether a column numbers the rows, the points or the solver's steps."""
    bare = name.isdigit() or called(name, "|n|i|unnamed.*")
    if not (bare or called(name, COUNTER)) or table.kind(name) != "number":
        return False
    values = pd.to_numeric(table.frame[name], errors="coerce").dropna().to_numpy(float)
    if not len(values) or (values % 1).any():
        return False
    distinct = np.unique(values)
    if bare:
        return (
            distinct[0] in (0, 1)
            and len(distinct) > 1
            and bool((np.diff(distinct) == 1).all())
            and is_even(values)
        )
    return len(distinct) > 1 and (
        called(name, "(.* )?ids?") or is_even(values) or bool((np.diff(values) > 0).all())
    )


def _from_parts(table: Table, kinds: dict[str, str]) -> Times | None:
    """Dates spread over columns: a date beside a clock or an hour, or year, month and day."""
    form = table.options.time_format
    heads = {
        n: " ".join(table.frame[n].head(5).dropna().astype(str))
        for n in kinds
        if kinds[n] == "date"
    }
    clocks = [name for name in heads if is_clock(str(table.frame[name].iloc[0]))]
    days = [
        name
        for name in heads
        if name not in clocks and ":" not in heads[name].replace(" 00:00:00", "")
    ]
    days += [
        n
        for n in kinds
        if kinds[n] == "number"
        and plain(n) == "date"
        and clocks
        and compact_format(table.numbers(n))
    ]
    if clocks and days:
        cells = (
            _filled(table, days[0]).str.removesuffix(" 00:00:00") + " " + _filled(table, clocks[0])
        )
        return Times(*to_times(cells, form, table.path), (days[0], clocks[0]))
    parts: dict[str, str] = {}
    for name in (name for name in kinds if kinds[name] == "number"):
        # MM is the month where it comes first, and the minute after that.
        for part, pattern in _PARTS.items():
            if part not in parts and called(name, pattern + "|mm" * (part == "minute")):
                parts[part] = name
                break
    ordinal = next(
        (n for n in kinds if kinds[n] == "number" and called(n, "doy|day of year|jday|julian day")),
        None,
    )
    if days and "hour" in parts and table.numbers(parts["hour"]).max() <= 24:
        used = [days[0]]
        offsets, unit = to_times(_filled(table, days[0]), form, table.path)
        stamps = pd.Timestamp(str(unit).partition("since ")[2]) + pd.to_timedelta(offsets, "D")
    elif "year" in parts and ("month" in parts or ordinal):
        used = [parts[part] for part in ("year", "month", "day") if part in parts][
            : 1 if ordinal and "day" not in parts else 3
        ]
        date = dict(zip(("year", "month", "day"), [*map(table.numbers, used), 1, 1], strict=False))
        date["year"] = (
            date["year"]
            + 2000 * (date["year"] < 70)
            + 1900 * ((date["year"] >= 70) & (date["year"] < 100))
        )
        stamps = pd.DatetimeIndex(pd.to_datetime(pd.DataFrame(date), errors="coerce"))
        if ordinal and len(used) == 1:
            used, stamps = (
                [*used, ordinal],
                stamps + pd.to_timedelta(table.numbers(ordinal) - 1, "D"),
            )
    else:
        return None
    monthly = "day" not in parts and not ordinal and not days
    for part in ("hour", "minute", "second"):
        if monthly or part not in parts:
            break
        values = table.numbers(parts[part])
        # Some loggers write half past one as 130.
        values = (
            values // 100 + values % 100 / 60 if part == "hour" and values.max() > 24 else values
        )
        used, stamps = [*used, parts[part]], stamps + pd.to_timedelta(values, part)
    require(
        not stamps.hasnans,
        f"Line {table.lines[stamps.isna().argmax()]} of {table.path} has no valid date under "
        f"{used}. Mend it, or name the column of times with the option `time`.",
    )
    return Times(*since_first(pd.Series(stamps), monthly), tuple(used))


def _require_filled(table: Table, missing: np.ndarray) -> None:
    require(
        not missing.any(),
        f"Line {table.lines[missing.argmax()]} of {table.path} has no time. "
        "Give it one, or remove the line.",
    )


def _filled(table: Table, name: str) -> pd.Series:
    _require_filled(table, table.frame[name].isna().to_numpy())
    return table.text(name)


def read_times(table: Table, name: str) -> Times:
    column, form = table.frame[name], table.options.time_format
    _require_filled(table, column.isna().to_numpy())
    if column.dtype.kind == "M":
        return Times(
            *since_first(column if column.dt.tz is None else column.dt.tz_convert("UTC")), (name,)
        )
    if column.dtype.kind == "m":
        return Times(column.dt.total_seconds().to_numpy(), "s", (name,))
    if form is None and table.kind(name) != "date":
        values = table.numbers(name)
        _require_filled(table, np.isnan(values))
        unit = time_unit(table.units.get(name, "")) or time_unit(name)
        form = None if unit and not called(name, "days?") else compact_format(values)
        if (
            called(name, "date( ?time)?|datum")
            and _SERIALS[0] < values.min() <= values.max() < _SERIALS[1]
        ):
            note(f"Read the numbers under {name!r} as a spreadsheet's dates.")
            unit = "days since 1899-12-30 00:00:00"
        if form is None:
            return Times(values, unit, (name,))
        note(f"Read the numbers under {name!r} as dates of the form {form}.")
    return Times(*to_times(table.text(name), form, table.path), (name,))
