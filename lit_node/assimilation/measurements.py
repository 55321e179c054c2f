"""Real sensors: a table of readings, with no full truth behind it."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lit_node.assimilation.outliers import wild_readings
from lit_node.data.clock import Clock
from lit_node.data.layout import Layout
from lit_node.data.units import convert
from lit_node.model.estimation.readings import Readings
from lit_node.readers.options import Options
from lit_node.readers.tables.sources import read_table
from lit_node.readers.tables.table import Table, tidied
from lit_node.readers.tables.times import find_times
from lit_node.support.errors import UserError, require

# With fewer sensors than this, holding one back would blind the estimate to a whole region.
_LEAST_SENSORS = 5


@dataclass(frozen=True)
class Measurements:
    """Per reading: its time, the nearest (point, channel) pair, its value, its own position
    (reading, axis), and its line in the table."""

    times: np.ndarray
    sensors: np.ndarray
    values: np.ndarray
    places: np.ndarray
    lines: np.ndarray

    def __len__(self) -> int:
        return len(self.times)

    def where(self, rows: np.ndarray | slice) -> Measurements:
        return Measurements(*(column[rows] for column in vars(self).values()))

    def joined(self, other: Measurements) -> Measurements:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Measurements(*map(np.concatenate, pairs))

    def as_readings(self, layout: Layout) -> Readings:
        """In order of time, and each at its own place between the points."""
        channels = self.sensors % layout.channels
        return Readings.at_places(layout, self.times, self.places, channels, self.values)

    def hold_back(self, share: float) -> np.ndarray:
        """The readings to score on: whole sensors, or with fewer than five, whole times."""
        require(0 <= share < 1, f"hold_back is {share}; give a share from 0 up to 1.")
        groups = self.sensors if len(np.unique(self.sensors)) >= _LEAST_SENSORS else self.times
        shuffled = np.random.default_rng(0).permutation(np.unique(groups))
        return np.isin(groups, shuffled[: round(share * len(shuffled))])

    def wild(self, scales: np.ndarray) -> np.ndarray:
        """Which readings are gross errors, given each channel's deviation in the training data."""
        wild = np.zeros(len(self), bool)
        for channel in np.unique(self.sensors % len(scales)):
            rows = self.sensors % len(scales) == channel
            own = self.where(rows)
            wild[rows] = wild_readings(own.times, own.sensors, own.values, scales[channel])
        return wild

    def describe(self, limit: int = 5) -> str:
        """The first few readings, as "-999 on line 303"."""
        named = [
            f"{v:g} on line {n}" for v, n in zip(self.values, self.lines[:limit], strict=False)
        ]
        return ", ".join(named) + (f" and {len(self) - limit} more" if len(self) > limit else "")

    def scores(
        self, layout: Layout, corrected: np.ndarray, free: np.ndarray
    ) -> dict[str, dict[str, Any]]:
        """By variable, the RMS miss of two predictions of these readings, in the data's units."""
        scores = {}
        for channel, name in enumerate(layout.names):
            rows = self.sensors % layout.channels == channel
            if rows.any():
                scores[name] = {"readings": int(rows.sum())} | {
                    label: float(np.sqrt(np.square(predicted - self.values)[rows].mean()))
                    for label, predicted in (("corrected", corrected), ("free", free))
                }
        return scores


def read_measurements(source: Any, layout: Layout) -> Measurements:
    """A file or DataFrame whose columns are the time, one per axis, `variable` and `value`.

    `variable` may be left out if there is only one.
    """
    table, geometry = _table(source), layout.geometry
    path = table.path
    columns = {name.lower(): name for name in table.names}
    needed = [*geometry.axis_names, *(["variable"] if layout.channels > 1 else []), "value"]
    require(
        all(name.lower() in columns for name in needed),
        f"{path} has the columns {table.names}. Besides the time it needs {needed}.",
    )
    table = table.rows(~np.isnan(table.numbers(columns["value"])))
    require(len(table), f"{path} has no readings.")
    times = _times(table, layout.clock)

    channels = np.zeros(len(table), int)
    if "variable" in columns:
        given = table.text(columns["variable"])
        unknown = given[~given.isin(layout.names)]
        require(
            unknown.empty,
            f"Line {unknown.index.min()} of {path} names an unknown variable. "
            f"Choose from {list(layout.names)}.",
        )
        channels = given.map(layout.names.index).to_numpy(int)
    points, places = np.zeros(len(table), int), np.zeros((len(table), 0))
    if geometry.ndim:
        places = np.stack(
            [_numbers(table, columns[n.lower()], layout, n) for n in geometry.axis_names], 1
        )
        points = geometry.nearest(places)
        require(
            (points >= 0).all(),
            f"Line {table.lines[points.argmin()]} of {path} lies outside the domain. "
            "Check its position and units.",
        )
    values, lines = np.zeros(len(table)), table.lines.to_numpy()
    for channel in np.unique(channels):
        rows = channels == channel
        values[rows] = _numbers(table, columns["value"], layout, layout.names[channel])[rows]
    return Measurements(times, points * layout.channels + channels, values, places, lines)


def _table(source: Any) -> Table:
    import pandas as pd

    if isinstance(source, str | Path):
        return read_table(Path(source).expanduser())
    require(isinstance(source, pd.DataFrame), "Give the readings as a DataFrame or a file's path.")
    require(len(source), "The table of readings is empty.")
    frame = source.reset_index(drop=not any(source.index.names)).rename(columns=str)
    return Table(tidied(frame, None), Path("the table of readings"), Options())


def _times(table: Table, clock: Clock) -> np.ndarray:
    """The readings' times on the rollout's clock."""
    dates = [table.text(name) for name in table.names if table.kind(name) == "date"]
    # No library of real dates reads the 30th of February, which a climate model's calendar has.
    if clock.dated and len(dates) == 1 and dates[0].str.match(r"\d{4}-02-(29|30)").any():
        return dates[0].map({d: clock.parse(d, table.path) for d in set(dates[0])}).to_numpy(float)
    if (found := find_times(table)) is None:
        raise UserError(f"{table.path} has no column of times. Add one named time.")
    return Clock(found.unit).convert(found.values, clock, table.path)


def _numbers(table: Table, column: str, layout: Layout, name: str) -> np.ndarray:
    """A column in the unit that the model has for `name`."""
    units = table.units.get(column), layout.units.get(name)
    return convert(table.numbers(column), *units, f"{column!r} of {table.path}")
