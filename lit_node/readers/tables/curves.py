"""The rows of a table with no coordinates, as trajectories."""

import numpy as np
import pandas as pd

from lit_node.data.geometry import Geometry
from lit_node.data.layout import Layout
from lit_node.data.trajectory import Trajectory
from lit_node.readers.notes import note, some
from lit_node.readers.tables.keys import Keys
from lit_node.readers.tables.series import numbered, split_series
from lit_node.readers.tables.stamps import Times
from lit_node.readers.tables.table import Table
from lit_node.readers.tables.variables import choose_roles, read_values
from lit_node.support.errors import UserError, require


def to_curves(table: Table, times: Times, keys: Keys) -> list[Trajectory]:
    series, columns = split_series(table, times, keys), read_values(table, times, keys)
    variables, inputs = choose_roles(
        table, columns, numbered(series, len(table)) if len(series) > 1 or keys.series else None
    )
    values = np.stack([columns[name] for name in (*variables, *inputs)], 1)
    events = _events(table, times, keys, values)
    units = {name: table.units[name] for name in (*variables, *inputs) if name in table.units}
    units |= {"time": times.unit} if times.unit else {}
    layout = Layout(Geometry.single_point(), tuple(variables), tuple(inputs), units)

    trajectories, any_events = [], events.any()
    for name, rows in series.items():
        if any_events:
            rows = np.arange(len(table))[rows][~events[rows]]
        own, merged = _in_order(table, times.values[rows], values[rows], table.lines[rows], keys)
        require(len(own), f"{name} in {table.path} has no values. Remove it.")
        states, known = np.ascontiguousarray(merged[:, : len(variables)]), None
        if inputs:
            known = held(merged[:, len(variables) :], name, table)
        trajectories.append(Trajectory(name, own, states, layout, known, time_source=times.source))
    return trajectories


def held(inputs: np.ndarray, series: str, table: Table) -> np.ndarray:
    """Inputs (time, input) with each gap filled by the value before it."""
    if np.isnan(inputs).any():
        note("Where an input is missing, it keeps the value that it had last.")
        inputs = pd.DataFrame(inputs).ffill().bfill().to_numpy()
    require(
        np.isfinite(inputs).all(),
        f"An input is missing all through {series} in {table.path}. Fill it in.",
    )
    return inputs.copy()


def _events(table: Table, times: Times, keys: Keys, values: np.ndarray) -> np.ndarray:
    """Rows that have a time and a remark, such as `Stopped`, and no value."""
    events = np.isnan(values[:, 0])
    if events.any():
        events = np.isnan(values).all(1)
        others = [
            n
            for n in table.names
            if n not in (*times.columns, *keys.columns) and table.kind(n) == "text"
        ]
        remarks = table.frame[others].notna()
        events &= remarks.loc[:, remarks[~events].mean() < 0.5].any(axis=1).to_numpy()
    if events.any():
        note(f"Left out the lines that record an event and no value: {some(table.lines[events])}.")
    return events


def _in_order(
    table: Table, times: np.ndarray, values: np.ndarray, lines: pd.Index, keys: Keys
) -> tuple[np.ndarray, np.ndarray]:
    """Sorted by time. Rows of one time become one, unless they contradict each other."""
    if (times[1:] > times[:-1]).all():
        return times.copy(), values
    if (times[1:] < times[:-1]).any() and not keys.variable:
        note("The rows were not in order of time, and have been sorted.")
    order = np.argsort(times, kind="stable")
    times, values = times[order], values[order]
    starts = np.flatnonzero(np.r_[True, times[1:] > times[:-1]])
    low, high = (each.reduceat(values, starts) for each in (np.fmin, np.fmax))
    if (clash := (low < high).any(1)).any():
        rows = np.flatnonzero(times == times[starts[clash.argmax()]])
        column = values[rows, (low < high)[clash.argmax()].argmax()]
        first, second = sorted(lines[order[rows[[np.nanargmin(column), np.nanargmax(column)]]]])
        raise UserError(
            f"Lines {first} and {second} of {table.path} have the same time. Remove one, or name "
            "the column that tells them apart with the option `series`."
        )
    if len(starts) < len(times) and not keys.variable:
        note(f"Merged {len(times) - len(starts)} rows into others of the same time and values.")
    return times[starts], low
