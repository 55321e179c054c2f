"""The rows of each series."""

from dataclasses import replace

import numpy as np

from lit_node.readers.notes import note
from lit_node.readers.tables.keys import SHORTEST, Keys
from lit_node.readers.tables.stamps import Times
from lit_node.readers.tables.table import Table
from lit_node.support.errors import UserError


def split_series(table: Table, times: Times, keys: Keys) -> dict[str, np.ndarray | slice]:
    """The rows of each series, by its name."""
    if not keys.series:
        return _restarts(table, times, keys)
    for name in keys.series:
        table.require_filled(table.frame[name].isna(), name)
    groups = table.frame.groupby(keys.series, sort=False).ngroup().to_numpy()
    found: dict[str, np.ndarray | slice] = {}
    members = np.split(np.argsort(groups, kind="stable"), np.bincount(groups).cumsum()[:-1])
    firsts = replace(table, frame=table.frame.iloc[[rows[0] for rows in members]])
    labels = [[f"{name}_{cell}" for cell in firsts.text(name)] for name in keys.series]
    for rows, *parts in zip(members, *labels, strict=True):
        label = "_".join(parts)
        if len(rows) == 1:
            raise UserError(
                f"Line {table.lines[rows[0]]} of {table.path} is alone in its series, {label!r}. "
                "If it is a total or a typo, remove or mend it."
            )
        # A slice saves copying the rows of a series that lie together.
        found[label] = slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] < len(rows) else rows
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
    """With no label, a time that falls back starts another run, or resumes this one."""
    values, whole = times.values, table.path.stem
    starts = np.flatnonzero(values[1:] <= values[:-1]) + 1
    edges = np.r_[0, starts, len(table)]
    if keys.columns or not len(starts) or np.diff(edges).min() < SHORTEST:
        return {whole: slice(None)}
    # Rows that were pasted twice are no second run, and are merged later.
    pasted = table.frame.iloc[: edges[2]].duplicated().iloc[starts[0] :].all()
    if (values[starts] == values[0]).all() and not pasted:
        note(f"The time starts anew {len(starts)} times, so each stretch is a series of its own.")
        return {f"run_{n}": slice(*edges[n : n + 2]) for n in range(len(edges) - 1)}
    # A solver that resumes from its last saved state writes some steps again, and then goes on.
    ends = values[edges[1:] - 1]
    again = (values[starts] < values[starts - 1]) & np.isin(
        values[starts + 1], values[: starts[-1]]
    )
    if again.all() and (np.diff(values[edges[:-1]]) > 0).all() and (np.diff(ends) > 0).all():
        lowest_later = np.r_[np.minimum.accumulate(values[:0:-1])[::-1], np.inf]
        kept = np.flatnonzero(values < lowest_later)
        note(
            f"The time falls back at line {table.lines[starts[0]]}, as after a restart. Left out "
            f"the {len(values) - len(kept)} rows whose times were written again."
        )
        return {whole: kept}
    return {whole: slice(None)}
