"""What tells the rows of one time apart: the series, the variable, or the point in space."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from lit_node.readers.notes import note, some
from lit_node.readers.tables.table import Table
from lit_node.readers.tables.times import Times
from lit_node.readers.tables.words import SERIES, VALUE, VARIABLE, axis_of, called
from lit_node.support.errors import UserError, require

# A series has this many rows at least, on average. Fewer are more likely remarks or readings.
_SHORTEST = 3
# Labels that sort a jagged curve into this much smoother ones are taken to name series.
_SMOOTHER = 0.5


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
    options, frame = table.options, table.frame
    keys = Keys(
        []
        if options.series is None
        or (options.expected and options.series not in table.names and not options.series.isdigit())
        else [table.find(options.series, "series")],
        [table.find(name, "axes") for name in options.axes or ()],
    )
    keys.axes = [name for name in keys.axes if name not in times.columns]
    chosen = {*times.columns, *keys.columns, *(options.variables or ()), *table.expected}
    kinds = {name: table.kind(name) for name in table.names if name not in chosen}
    rising = bool((times.values[1:] > times.values[:-1]).all())

    def repeats(*more: str) -> bool:
        columns = list(dict.fromkeys([*keys.columns, *more]))
        if rising:
            return False
        # Series that lie one under the other, each in order, need no search.
        if len(columns) == 1 and frame[columns[0]].is_monotonic_increasing:
            falls = np.flatnonzero(times.values[1:] <= times.values[:-1])
            before, after = (frame[columns[0]].iloc[falls + n].to_numpy() for n in (0, 1))
            if (before != after).all():
                return False
        return bool(frame[columns].assign(**{"": times.values}).duplicated().any())

    def few(name: str) -> bool:
        column = frame[name]
        return not column.hasnans and 1 < column.nunique() <= len(table) / _SHORTEST

    texts = [name for name in kinds if kinds[name] in ("text", "date") and few(name)]
    if not keys.series:
        keys.series = [name for name in kinds if called(name, SERIES) and few(name)]
        if len(keys.series) > 1 and not rising:
            both, keys.series = keys.series, []
            keys.series = next(([name] for name in both if not repeats(name)), both)
    _find_long_form(table, kinds, keys)
    texts = [name for name in texts if name not in keys.columns]
    if not repeats():
        if not keys.series and not keys.variable and not keys.axes:
            keys.series = [name for name in texts if _sorts_into_curves(table, times, name)][:1]
        if times.values.min() < times.values.max() or len(table) == 1:
            return keys
    if not keys.series and (apart := [name for name in texts if not repeats(name)]):
        keys.series = _one_grouping(table, apart)
        return keys
    if options.axes is None and (not options.expected or options.expected.geometry.ndim):
        keys.axes = _coordinates(
            table, times, [n for n in kinds if kinds[n] == "number" and n not in keys.columns]
        )
    if not repeats():
        return keys
    labels = texts + [n for n in kinds if kinds[n] == "number" and n not in keys.columns and few(n)]
    if apart := [name for name in labels if not repeats(name)]:
        keys.series += _one_grouping(table, apart)
    elif texts and not repeats(*texts):
        keys.series += texts
    return keys


def _find_long_form(table: Table, kinds: dict[str, str], keys: Keys) -> None:
    """One column of values, and one that says which variable each is."""
    numeric = [name for name in kinds if kinds[name] == "number" and name not in keys.columns]
    values = [name for name in numeric if called(name, VALUE)]
    labels = [name for name in kinds if kinds[name] == "text" and name not in keys.columns]
    named = [name for name in labels if called(name, VARIABLE) and not table.frame[name].is_unique]
    if not values and called("".join(named[:1]), "variables?|var|parameter|quantity"):
        values = [name for name in numeric if not axis_of(name)]
    if len(values) == 1 and named:
        keys.variable, keys.value = (
            min(named, key=lambda n: not called(n, "variables?|parameter")),
            values[0],
        )


def _coordinates(table: Table, times: Times, numeric: list[str]) -> list[str]:
    """Columns named like axes, as long as the same points come back from time to time."""
    axes: dict[str, str] = {}
    for name in numeric:
        if axis := axis_of(name):
            axes.setdefault(axis, name)
    names = [
        axes[axis]
        for axis in sorted(axes, key=lambda axis: (axis not in "xyz", axis * (axis in "xyz")))
    ]
    names = names[: min(3, len(numeric) + len(table.options.variables or table.expected) - 1)]
    if times.stacked or times.values.min() == times.values.max():
        return names
    # The y of (t, x, y) may be the state, and (t, x, y, z) may be several orbits.
    while names and (~table.frame[names].duplicated()).sum() > 0.75 * len(table):
        names.pop()
    return names


def _one_grouping(table: Table, names: list[str]) -> list[str]:
    """The label of the series. A measured quantity might be a coordinate, so it gets a question."""

    def is_label(name: str) -> bool:
        if table.kind(name) != "number":
            return True
        distinct = np.unique(table.numbers(name))
        return distinct[0] in (0, 1) and bool((np.diff(distinct) == 1).all())

    labels = [name for name in names if is_label(name)]
    groupings = {pd.factorize(table.frame[name])[0].tobytes() for name in labels}
    if len(groupings) != 1:
        raise UserError(
            f"The times of {table.path} repeat. If it has several series, set the option `series` "
            f"to one of [{some(map(repr, names))}]. If that is a coordinate, name it in `axes`."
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


def split_series(table: Table, times: Times, keys: Keys) -> dict[str, np.ndarray | slice]:
    """The rows of each series, by its name."""
    if not keys.series:
        return _restarts(table, times, keys)
    for name in keys.series:
        empty = table.frame[name].isna()
        require(
            not empty.any(), f"Line {empty.idxmax()} of {table.path} has no {name}. Fill it in."
        )
    groups = table.frame.groupby(keys.series, sort=False).ngroup().to_numpy()
    found: dict[str, np.ndarray | slice] = {}
    members = np.split(np.argsort(groups, kind="stable"), np.bincount(groups).cumsum()[:-1])
    firsts = replace(table, frame=table.frame.iloc[[rows[0] for rows in members]])
    labels = [[f"{name}_{cell}" for cell in firsts.text(name)] for name in keys.series]
    for rows, *parts in zip(members, *labels, strict=True):
        label = "_".join(parts)
        require(
            len(rows) > 1,
            f"Line {table.lines[rows[0]]} of {table.path} is alone in its series, {label!r}. "
            "If it is a total or a typo, remove or mend it.",
        )
        found[label] = rows
    if table.options.series is None:
        note(
            f"Took {' and '.join(map(repr, keys.series))} to name the series. "
            "The option `series` changes that."
        )
    return found


def numbered(series: dict[str, np.ndarray | slice], length: int) -> np.ndarray:
    """The number of each row's series."""
    numbers = np.zeros(length, int)
    for number, rows in enumerate(series.values()):
        numbers[rows] = number
    return numbers


def _restarts(table: Table, times: Times, keys: Keys) -> dict[str, np.ndarray | slice]:
    """Unlabelled runs, one under the other, that each start at the same time."""
    starts = np.flatnonzero(np.diff(times.values) <= 0) + 1
    edges = np.r_[0, starts, len(table)]
    if (
        keys.columns
        or not len(starts)
        or (times.values[starts] != times.values[0]).any()
        or np.diff(edges).min() < _SHORTEST
        or table.frame.duplicated().mean() > 0.25
    ):
        return {table.path.stem: slice(None)}
    note(f"The time starts anew {len(starts)} times, so each stretch is a series of its own.")
    return {f"run_{n}": slice(*edges[n : n + 2]) for n in range(len(edges) - 1)}
