"""What tells the rows of one time apart: the series, the variable, or the point in space."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from lit_node.readers.notes import some
from lit_node.readers.tables.stamps import Times
from lit_node.readers.tables.steps import counts_up
from lit_node.readers.tables.table import Table
from lit_node.readers.tables.words import SERIES, VALUE, VARIABLE, axis_of, called
from lit_node.support.errors import require

# A series has this many rows at least, on average. Fewer are more likely remarks or readings.
SHORTEST = 3
# Labels that sort a jagged curve into this much smoother ones are taken to name series.
_SMOOTHER = 0.5
# A field at two times has half of its rows at a point seen before. This allows for gaps.
_RECURRING = 0.25


@dataclass
class Keys:
    """The columns that name the series, give the coordinates, and in the long form the variable."""

    series: list[str] = field(default_factory=list)
    axes: list[str] = field(default_factory=list)
    variable: str | None = None
    value: str | None = None

    @property
    def columns(self) -> list[str]:
        return [*self.series, *self.axes, *([self.variable] if self.variable else [])]


def find_keys(table: Table, times: Times) -> Keys:
    """Names that speak of series count first, then text labels, coordinates and other labels."""
    options, keys = table.options, _stated(table, times)
    chosen = {*times.columns, *keys.columns, *(options.variables or ()), *table.expected}
    free = [name for name in table.names if name not in chosen]

    def repeats(*more: str) -> bool:
        return _repeats(table, times, list(dict.fromkeys([*keys.columns, *more])))

    def few(name: str) -> bool:
        column = table.frame[name]
        return not column.hasnans and 1 < column.nunique() <= len(table) / SHORTEST

    def unused(*kinds: str) -> list[str]:
        return [name for name in free if table.kind(name) in kinds and name not in keys.columns]

    if not keys.series:
        named = [name for name in free if called(name, SERIES) and few(name)]
        named = [name for name in named if not _numbers_points(table, name)]
        enough = [name for name in named if len(named) > 1 and not repeats(name)]
        keys.series = enough[:1] or named
    keys.variable, keys.value = _long_form(table, unused("text"), unused("number"))
    texts = [name for name in unused("text", "date") if few(name)]
    if not repeats():
        if not keys.columns:
            keys.series = [name for name in texts if _sorts_into_curves(table, times, name)][:1]
        return keys
    if not keys.series and (apart := [name for name in texts if not repeats(name)]):
        keys.series = _one_grouping(table, apart)
        return keys
    if options.axes is None and (not options.expected or options.expected.geometry.ndim):
        keys.axes = _coordinates(table, times, unused("number"))
    if not repeats():
        return keys
    labels = texts + [name for name in unused("number") if few(name)]
    if apart := [name for name in labels if not repeats(name)]:
        keys.series += _one_grouping(table, apart)
    elif texts and not repeats(*texts):
        keys.series += texts
    return keys


def _stated(table: Table, times: Times) -> Keys:
    series = table.options.series
    # Data for a trained model may be a single series, with no column to name it.
    if series and table.expected and series not in table.names and not series.isdigit():
        series = None
    axes = [table.find(name, "axes") for name in table.options.axes or ()]
    axes = [name for name in axes if name not in times.columns]
    return Keys([] if series is None else [table.find(series, "series")], axes)


def _repeats(table: Table, times: Times, columns: list[str]) -> bool:
    """Whether two rows have the same time, and the same cells in these columns."""
    falls = np.flatnonzero(times.values[1:] <= times.values[:-1])
    if not len(falls):
        return False
    # Series that lie one under the other, each in order, need no search.
    if len(columns) == 1 and (column := table.frame[columns[0]]).is_monotonic_increasing:
        before, after = (column.iloc[rows].to_numpy() for rows in (falls, falls + 1))
        if (before != after).all():
            return False
    return bool(table.frame[columns].assign(**{"": times.values}).duplicated().any())


def _numbers_points(table: Table, name: str) -> bool:
    """Whether a column named ID goes with a fixed x, and so numbers points and not series."""
    x = [other for other in table.names if axis_of(other) == "x"]
    return called(name, "id") and bool(x) and table.frame.groupby(name)[x[0]].nunique().max() == 1


def _long_form(table: Table, texts: list[str], numeric: list[str]) -> tuple[str | None, str | None]:
    """The column that says which variable each row has, and the one column of values."""
    labels = [name for name in texts if called(name, VARIABLE) and not table.frame[name].is_unique]
    plainly = [name for name in labels if called(name, "variables?|var|parameter|quantity")]
    values = [name for name in numeric if called(name, VALUE)]
    if plainly and not values:
        values = [name for name in numeric if not axis_of(name)]
    return ((plainly or labels)[0], values[0]) if labels and len(values) == 1 else (None, None)


def _coordinates(table: Table, times: Times, numeric: list[str]) -> list[str]:
    """Columns named like axes, as long as the same points come back from time to time."""
    axes: dict[str, str] = {}
    for name in numeric:
        if axis := axis_of(name):
            axes.setdefault(axis, name)
    # Beside x, y and z, a depth or a radius is more likely a value.
    names = [axes[axis] for axis in "xyz" if axis in axes]
    names += [name for name in axes.values() if name not in names]
    names = names[: min(3, len(numeric) + len(table.options.variables or table.expected) - 1)]
    if times.stacked or times.values.min() == times.values.max():
        return names
    # The y of (t, x, y) may be the state, and (t, x, y, z) may be several orbits.
    while names and table.frame[names].duplicated().mean() < _RECURRING:
        names.pop()
    return names


def _one_grouping(table: Table, names: list[str]) -> list[str]:
    """The label of the series. A measured quantity might be a coordinate, so it gets a question."""
    labels = [n for n in names if table.kind(n) != "number" or counts_up(table.numbers(n))]
    groupings = {pd.factorize(table.frame[name])[0].tobytes() for name in labels}
    require(
        len(groupings) == 1,
        f"The times of {table.path} repeat. If it has several series, set the option `series` "
        f"to one of [{some(map(repr, names))}]. If that is a coordinate, name it in `axes`.",
    )
    return [min(labels, key=lambda name: table.kind(name) == "number")]


def _sorts_into_curves(table: Table, times: Times, name: str) -> bool:
    """Whether a label names series that were each sampled at times of their own."""
    spans = pd.Series(times.values, table.lines).groupby(table.frame[name]).agg(["min", "max"])
    spans = spans.sort_values("min").to_numpy()
    if (spans[1:, 0] > spans[:-1, 1]).mean() > 0.5:
        return False
    codes = pd.factorize(table.frame[name])[0]
    if np.count_nonzero(np.diff(codes)) == codes.max():
        return True
    numeric = [n for n in table.names if n not in times.columns and table.kind(n) == "number"]
    pooled, grouped = np.argsort(times.values), np.lexsort((times.values, codes))
    same = np.diff(codes[grouped]) == 0
    return any(
        np.nansum(np.abs(np.diff(values[grouped]))[same])
        < _SMOOTHER * np.nansum(np.abs(np.diff(values[pooled])))
        for values in map(table.numbers, numeric)
    )
