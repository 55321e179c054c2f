"""Tables: a column of times, a column per variable, and perhaps one that names the series."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from lit_node.data.geometry import Geometry
from lit_node.data.layout import Layout
from lit_node.data.trajectory import Trajectory
from lit_node.readers.cells import looks_like_dates, looks_numeric, read_cells, to_numbers, to_times
from lit_node.readers.options import Options
from lit_node.support.errors import UserError, require

_TIME = re.compile(
    r"(t|times?|date|datetime|timestamp|years?|months?|days?|hours?|minutes?|seconds?|zeit)"
    r"(\s*[(\[].*[)\]]|[_ ]\w{1,7})?",
    re.IGNORECASE,
)
_SERIES = re.compile(
    r"(subject|series|trajectory|run|case|patient|experiment|replicate|id)(\W?_?id)?", re.I
)
_COUNTER = re.compile(r"\d+|rownames|row|index|no\.?|#|n|i|id|step|unnamed.*", re.IGNORECASE)


def find_column(table: pd.DataFrame, given: str, option: str, path: Path) -> str:
    names = list(table.columns)
    if given not in names and given.isdigit() and int(given) < len(names):
        return names[int(given)]
    require(given in names, f"`{option}` names {given!r}, but the columns of {path} are {names}.")
    return given


def _is_counter(column: pd.Series) -> bool:
    if not _COUNTER.fullmatch(str(column.name)):
        return False
    numbers = pd.to_numeric(column, errors="coerce").sort_values()
    return bool(numbers.min() in (0, 1) and (numbers.diff()[1:] == 1).all())


def find_time(table: pd.DataFrame, given: str | None, path: Path) -> str:
    if given is not None:
        return find_column(table, given, "time", path)
    names = [name for name in table if _TIME.fullmatch(name)]
    # "t" beside "T", or "time" beside "t_in": the plainer name is the time.
    names = [n for n in names if n.lower() == "time"] or [n for n in names if n == "t"] or names
    names = names or [name for name in table if looks_like_dates(table[name])]
    if not names:
        numbers = {n: pd.to_numeric(table[n].str.replace(",", "."), errors="coerce") for n in table}
        names = [name for name, column in numbers.items() if (column.diff()[1:] > 0).all()]
        # A time is stepped evenly, where a state that only grows is not.
        names = [
            n for n in names if np.ptp(numbers[n].diff()[1:]) < 0.01 * numbers[n].diff().mean()
        ] or names
    require(
        len(names) == 1,
        f"Cannot tell which column of {path} holds the times. Set the option `time` to one of "
        f"{names or list(table.columns)}.",
    )
    return names[0]


def _find_series(
    table: pd.DataFrame, times: np.ndarray, given: str | None, path: Path
) -> str | None:
    if given is not None:
        return find_column(table, given, "series", path)
    few = [
        name
        for name in table
        if 1 < table[name].nunique() <= len(table) / 3 and table[name].notna().all()
    ]
    named = [name for name in few if _SERIES.fullmatch(name)]
    if len(named) == 1:
        return named[0]
    if len(np.unique(times)) == len(times):
        return None
    apart = [
        n for n in few if not pd.DataFrame({"name": table[n], "time": times}).duplicated().any()
    ]
    labels = [name for name in apart if not looks_numeric(table[name])]
    require(
        not apart or len(labels) == 1,
        f"The times of {path} repeat. If it has several series, set the option `series` "
        f"to one of {apart}.",
    )
    return labels[0] if labels else None


def read_file(path: Path, options: Options) -> list[Trajectory]:
    table = read_cells(path)
    time = find_time(table, options.time, path)
    times, unit = to_times(table[time], table, path)
    given = None if options.series is None else find_column(table, options.series, "series", path)
    series = _find_series(table.drop(columns=time), times, given, path)
    labels = table[series].fillna("") if series else pd.Series(path.stem, table.index)
    require(
        labels.ne("").all(), f"Line {labels.eq('').idxmax()} of {path} has no {series}. Fill it in."
    )

    variables, inputs = (
        None if names is None else [find_column(table, name, option, path) for name in names]
        for option, names in (("variables", options.variables), ("inputs", options.inputs))
    )
    free = [
        name for name in table if name not in (time, series, *(variables or ()), *(inputs or ()))
    ]
    for name in [*(free if variables is None else variables), *(inputs or ())]:
        require(
            table[name].notna().any(),
            f"The column {name!r} of {path} is empty. Remove it, or set `variables`.",
        )
    if variables is None:
        variables = [
            name for name in free if looks_numeric(table[name]) and not _is_counter(table[name])
        ]
        if inputs is None and series:
            counts = table[variables].groupby(labels).nunique()
            inputs = [name for name in variables if (counts[name] == 1).all()]
            variables = [name for name in variables if name not in inputs]
    require(variables, f"{path} has no column of numbers that changes in time. Check `variables`.")
    columns = [*variables, *(inputs or ())]
    values = np.stack([to_numbers(table[name], table, path) for name in columns], 1)

    units = {"time": unit} if unit else {}
    layout = Layout(Geometry.single_point(), tuple(variables), tuple(inputs or ()), units)
    trajectories = []
    for name, rows in labels.groupby(labels, sort=False).indices.items():
        require(
            len(rows) > 1 or not series,
            f"Line {table.index[rows[0]]} of {path} is alone in its series, {name!r}. If it is a "
            "total or a typo, remove or mend it.",
        )
        rows = rows[np.argsort(times[rows], kind="stable")]
        if len(same := np.flatnonzero(np.diff(times[rows]) == 0)):
            first, second = table.index[rows[same[0] : same[0] + 2]]
            raise UserError(
                f"Lines {first} and {second} of {path} have the same time. Remove one, or name the "
                "column that tells them apart with the option `series`."
            )
        states, known = np.split(values[rows], [len(variables)], 1)
        known = pd.DataFrame(known).ffill().bfill().to_numpy()
        require(
            np.isfinite(known).all(),
            f"An input is missing all through {name} in {path}. Fill it in.",
        )
        label = f"{series}_{name}" if series else str(name)
        trajectories.append(
            Trajectory(
                label,
                times[rows],
                states.copy(),
                layout,
                known.copy() if inputs else None,
                time_source=time,
            )
        )
    return trajectories
