"""Real sensors: a table of readings, with no full truth behind it."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lit_node.assimilation.outliers import wild_readings
from lit_node.data.layout import Layout
from lit_node.readers.tables.sources import read_table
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

    def where(self, rows: np.ndarray) -> Measurements:
        return Measurements(*(column[rows] for column in vars(self).values()))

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


def read_measurements(path: Path, layout: Layout) -> Measurements:
    """Columns: the time, one per axis, `variable` (needless with one channel) and `value`."""
    table, geometry = read_table(path), layout.geometry
    columns = {name.lower(): name for name in table.names}
    needed = [*geometry.axis_names, *(["variable"] if layout.channels > 1 else []), "value"]
    require(
        all(name.lower() in columns for name in needed),
        f"{path} has the columns {table.names}. Besides the time it needs {needed}.",
    )
    table = table.rows(~np.isnan(table.numbers(columns["value"])))
    require(len(table), f"{path} has no readings.")
    if (found := find_times(table)) is None:
        raise UserError(f"{path} has no column of times. Add one named time.")
    times, unit = found.values, found.unit
    if unit and " since " in unit:
        times = _on_the_models_clock(times, unit, layout, path)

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
        places = np.stack([table.numbers(columns[n.lower()]) for n in geometry.axis_names], 1)
        points = geometry.nearest(places)
        require(
            (points >= 0).all(),
            f"Line {table.lines[points.argmin()]} of {path} lies outside the domain. "
            "Check its position and units.",
        )
    values, lines = table.numbers(columns["value"]), table.lines.to_numpy()
    return Measurements(times, points * layout.channels + channels, values, places, lines)


def _on_the_models_clock(days: np.ndarray, unit: str, layout: Layout, path: Path) -> np.ndarray:
    import cftime

    own = layout.units.get("time", "")
    require(
        " since " in own, f"{path} has dates, but the model's times are plain numbers. Give those."
    )
    return cftime.date2num(cftime.num2date(days, unit), own).astype(float)
