"""Which column holds the time, going by its values as well as its name."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from lit_node.readers.notes import note, some
from lit_node.readers.tables.stamps import Times, read_parts, read_times
from lit_node.readers.tables.steps import is_counter, is_even, rises
from lit_node.readers.tables.table import Table
from lit_node.readers.tables.words import STEP, VALUE, axis_of, called, names_time, plain
from lit_node.support.errors import UserError, require

_RATE = "fs|sampl(e|ing) (rate|frequency)"
_INTERVAL = "ts|dt|delta t|time ?step|sampl(e|ing) (interval|period)|interval"


def find_times(table: Table) -> Times | None:
    """None if the table has no column that could be the time."""
    given = table.options.time
    # A single state to start from need not have the training data's column of times.
    if given is not None and (len(table) > 1 or given in table.names):
        return read_times(table, table.find(given, "time"))
    if spread := read_parts(table):
        return spread
    options = table.options
    taken = {*table.expected, *(options.variables or ()), *(options.inputs or ()), options.series}
    numeric = [name for name in table.of_kind("number") if name not in taken]
    if named := next(filter(None, _by_name(table, numeric)), None):
        return read_times(table, named[0] if len(named) == 1 else _finest(table, named))
    guess = _by_values(table, numeric)
    return None if guess is None else read_times(table, guess)


def _values(table: Table, name: str) -> np.ndarray:
    try:
        return table.numbers(name)
    except UserError:  # A typo is reported if its column is read.
        return pd.to_numeric(table.frame[name], errors="coerce").to_numpy(float)


def _by_name(table: Table, numeric: list[str]) -> Iterator[list[str]]:
    """The candidates for the time, the surest first."""

    def varies(name: str) -> bool:
        return bool((table.frame[name] != table.frame[name].iloc[0]).any())

    def orderly(name: str) -> bool:
        values = _values(table, name)
        return rises(values) or rises(-values) or is_even(values)

    dated = table.of_kind("date")
    exact = [name for name in numeric + dated if plain(name) == "time"]
    named = [name for name in numeric if names_time(name)]
    letter = [name for name in numeric if plain(name) == "t" and name.startswith("t")]
    yield [name for name in exact if varies(name)]
    # A small t is a temperature at times, so beside another clock it must go in even steps.
    yield [name for name in letter if named + dated and is_even(_values(table, name))]
    yield [name for name in named if orderly(name)]
    yield [name for name in dated if varies(name)]
    yield [name for name in letter if varies(name)]
    # One time all through is that of a snapshot, or of some readings.
    if exact or len(table) == 1 or any(axis_of(name) or called(name, VALUE) for name in numeric):
        yield [name for name in (*exact, *letter, *named, *dated) if not varies(name)][:1]


def _finest(table: Table, names: list[str]) -> str:
    """Of several clocks, the first that tells the most rows apart."""
    return max(names, key=lambda name: table.frame[name].nunique())


def _by_values(table: Table, numeric: list[str]) -> str | None:
    """A column that only rises may be a state, so it takes more than that to be the time."""
    counters = [name for name in numeric if is_counter(table, name)]
    rising = [name for name in numeric if name not in counters and rises(_values(table, name))]
    from_zero = [name for name in rising if _starts_near_zero(_values(table, name))]
    even = [
        name
        for name in rising
        if is_even(_values(table, name))
        and not axis_of(name)
        and (name in from_zero or not called(name, "t|temp.*"))
    ]
    steps = [name for name in counters if called(name, STEP)]
    if is_snapshot(table) and not even and not steps:
        return None
    first = table.names[0]
    leading = [first] if first in from_zero or (first == "0" and first in rising) else []
    if found := even or steps or leading:
        require(len(found) == 1, _question(table, found))
        note(f"Took {found[0]!r} as the time, by its values. The option `time` changes that.")
        return found[0]
    doubtful = [name for name in (*numeric, *table.of_kind("text")) if names_time(name)]
    doubtful += [name for name in rising if not axis_of(name) or name == first]
    require(not doubtful, _question(table, list(dict.fromkeys(doubtful))))
    return None


def _starts_near_zero(values: np.ndarray) -> bool:
    """Within two steps of it, as an elapsed time does and a temperature hardly does."""
    distinct = np.unique(values)
    return bool(0 <= distinct[0] <= 2 * (distinct[1] - distinct[0]))


def _question(table: Table, names: list[str]) -> str:
    return (
        f"Cannot tell which column of {table.path} holds the times. Set the option `time` to one "
        f"of [{some(map(repr, names))}], or add a column named time."
    )


def is_snapshot(table: Table) -> bool:
    """Whether a table with no times has a row per point, and not one per step of an orbit."""
    if table.options.axes is not None:
        return bool(table.options.axes)
    if table.options.expected:
        return table.options.expected.geometry.ndim > 0
    axes = [name for name in table.names if axis_of(name)]
    if table.corners is not None or any(called(name, r"points? ?\d") for name in axes):
        return True
    points = table.frame[axes]
    return (
        1 < len(axes) < len(table.names)
        and points.nunique().max() <= len(table) / 2
        and not points.duplicated().any()
    )


def counted_rows(table: Table) -> Times:
    """For a table with no times: by a sampling interval or rate that it states, or else from 0."""
    for name in table.of_kind("number"):
        if called(name, f"{_RATE}|{_INTERVAL}"):
            low, high = np.nanmin(table.numbers(name)), np.nanmax(table.numbers(name))
            if low == high > 0:
                step = 1 / high if called(name, _RATE) else high
                note(f"No column holds the times. The rows are {step:g} apart, as {name!r} says.")
                return Times(step * np.arange(len(table)), None, (name,))
    note("No column holds the times, so the rows count from 0. The option `time` names one.")
    return Times(np.arange(len(table), dtype=float))
