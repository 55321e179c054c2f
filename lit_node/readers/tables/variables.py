"""Which columns are states, which are inputs, and which are left out."""

from collections import defaultdict

import numpy as np
import pandas as pd

from lit_node.readers.notes import left_out, note
from lit_node.readers.tables.keys import Keys
from lit_node.readers.tables.stamps import Times
from lit_node.readers.tables.steps import is_counter
from lit_node.readers.tables.table import Table
from lit_node.readers.tables.words import QUALITY, called, names_time
from lit_node.support.errors import require

# How PIV programs and ParaView mark bad vectors, and points outside the domain.
_BAD = {
    "chc": lambda marks: marks <= 0,
    "flags?|mask": lambda marks: marks != 0,
    "vtk valid point mask|(is ?)?valid|vector type": lambda marks: marks == 0,
}
# 2 GB of the long form, once every variable has a column.
_MOST_VALUES = 2**28
_REASONS = {"text": "text, not numbers", "date": "dates, but not the time", "empty": "empty"}


def read_values(table: Table, times: Times, keys: Keys) -> dict[str, np.ndarray]:
    """The columns that may be states or inputs, by name, with a value for every row."""
    options = table.options
    if keys.variable and keys.value:
        others = [n for n in table.names if n not in (*times.columns, *keys.columns, keys.value)]
        left_out(others, f"the table is in the long form, with its values under {keys.value!r}")
        return _spread(table, keys.variable, keys.value)
    wanted = [table.find(name, "variables") for name in options.variables or ()]
    wanted += [table.find(name, "inputs") for name in _inputs(table, table.names)]
    for name in wanted:
        require(
            table.kind(name) != "empty",
            f"The column {name!r} of {table.path} is empty. Leave it out of the options.",
        )
    wanted += set(table.expected) & set(table.of_kind("number"))
    taken, reasons = {*times.columns, *keys.columns, *wanted}, defaultdict(list)
    bad = np.zeros(len(table), bool)
    for name in (name for name in table.names if name not in taken):
        if keys.axes and (marked := _marked_bad(table, name)) is not None:
            bad |= marked
            reasons["marks of bad points"].append(name)
        elif options.variables is not None:
            reasons["not in `variables`"].append(name)
        else:
            reasons[_reason(table, name, times, keys)].append(name)
    kept = {*reasons.pop("", []), *wanted}
    for reason, names in reasons.items():
        left_out(names, reason)
    values = {n: table.without_sentinels(n, table.numbers(n)) for n in table.names if n in kept}
    if bad.any() and options.missing != []:
        note(
            f"Took the {bad.mean():.0%} of points that are marked as bad to be missing. "
            "Set the option `missing` to [] to keep them."
        )
        values = {name: np.where(bad, np.nan, each) for name, each in values.items()}
    return values


def _inputs(table: Table, offered: list[str]) -> list[str]:
    """The inputs that the options name. A state to start a trained model from may lack them."""
    inputs = table.options.inputs or []
    return (
        [name for name in inputs if name in offered or name.isdigit()] if table.expected else inputs
    )


def _spread(table: Table, variable: str, value: str) -> dict[str, np.ndarray]:
    """A column per variable, NaN on the rows of the others."""
    labels = table.text(variable)
    table.require_filled(labels.isna(), variable)
    codes, names = pd.factorize(labels)
    require(
        len(names) * len(table) <= _MOST_VALUES,
        f"{table.path} has {len(names)} variables in the long form. Give each a column.",
    )
    note(
        f"Took {variable!r} to name the variables. "
        "If it names separate series, give it as the option `series`."
    )
    return {
        name: table.without_sentinels(name, np.where(codes == n, table.numbers(value), np.nan))
        for n, name in enumerate(names)
    }


def _marked_bad(table: Table, name: str) -> np.ndarray | None:
    test = next((test for pattern, test in _BAD.items() if called(name, pattern)), None)
    if test is None or table.kind(name) != "number" or (table.numbers(name) % 1 > 0).any():
        return None
    return test(table.numbers(name))


def _reason(table: Table, name: str, times: Times, keys: Keys) -> str:
    """Why a column is no variable, or nothing if it is one."""
    if reason := _REASONS.get(table.kind(name)):
        return reason
    if is_counter(table, name):
        return "a counter or a label"
    values = table.numbers(name)
    if called(name, QUALITY) and not (values % 1 > 0).any():
        return "quality codes"
    if keys.axes and called(name, "arc length"):
        return "a distance along the line"
    if names_time(name) or called(name, ".*(cpu|wall|execution|clock) ?time"):
        # Another clock moves whenever the time does, and the same way.
        ticks = np.sign(np.diff(values)) * np.sign(np.diff(times.values))
        if np.ptp(values) > 0 and (ticks >= 0).all():
            return "another clock"
    return ""


def _is_constant(values: np.ndarray, groups: np.ndarray) -> bool:
    """Whether each group has one value, on however many of its rows."""
    first = values[groups == groups[0]]
    if np.fmin.reduce(first) != np.fmax.reduce(first):
        return False
    grouped = pd.Series(values).groupby(groups)
    return bool((grouped.min() == grouped.max()).all())


def choose_roles(
    table: Table, values: dict[str, np.ndarray], groups: np.ndarray | None, field: bool = False
) -> tuple[list[str], list[str]]:
    """The states and the inputs. By default an input has one value within each of the groups."""
    options = table.options

    def named(option: str, given: list[str]) -> list[str]:
        found = [name if name in values else table.find(name, option) for name in given]
        require(
            set(found) <= set(values),
            f"`{option}` is {given}, but {table.path} offers {list(values)}.",
        )
        return found

    inputs = named("inputs", _inputs(table, list(values)))
    if options.variables is not None:
        return named("variables", options.variables), inputs
    free = [name for name in values if name not in inputs]
    empty = {name for name in free if np.isnan(values[name]).all()}
    left_out([name for name in free if name in empty], "empty")
    free = [name for name in free if name not in empty]
    if options.inputs is None and groups is not None and free:
        inputs = [name for name in free if _is_constant(values[name], groups)]
        # A field that is the same always and everywhere, as a third velocity may be, stays a state.
        inputs = [n for n in inputs if not field or np.nanmin(values[n]) < np.nanmax(values[n])]
        what = "in space" if field else "within each series"
        if inputs:
            note(f"Took {', '.join(map(repr, inputs))} as known inputs, being constant {what}.")
    variables = [name for name in free if name not in inputs]
    require(
        variables, f"{table.path} has no column of numbers that changes in time. Check `variables`."
    )
    return variables, inputs
