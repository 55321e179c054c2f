"""Real sensors: a table of readings, with no full truth behind it."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_node.assimilation.corrector import Corrector
from lit_node.assimilation.method import Method
from lit_node.assimilation.setting import Setting
from lit_node.data.layout import Layout
from lit_node.model.model import Model
from lit_node.readers.cells import read_cells, to_numbers, to_times
from lit_node.readers.tables import find_time
from lit_node.support.errors import require


@dataclass(frozen=True)
class Measurements:
    """Per reading: its time, the nearest (point, channel) pair, and its value."""

    times: np.ndarray
    sensors: np.ndarray
    values: np.ndarray

    def hold_back(self, share: float) -> np.ndarray:
        """The readings to score on: whole sensors, or with fewer than five, whole times."""
        groups = self.sensors if len(np.unique(self.sensors)) >= 5 else self.times
        shuffled = np.random.default_rng(0).permutation(np.unique(groups))
        return np.isin(groups, shuffled[: round(share * len(shuffled))])


def read_measurements(path: Path, layout: Layout) -> Measurements:
    """Columns: the time, one per axis, `variable` (needless with one channel) and `value`."""
    require(path.is_file(), f"There is no file {path}. Check the path.")
    table, geometry = read_cells(path), layout.geometry
    time = find_time(table, None, path)
    columns = {name.lower(): name for name in table}
    needed = [*geometry.axis_names, *(["variable"] if layout.channels > 1 else []), "value"]
    require(
        all(name.lower() in columns for name in needed),
        f"{path} has the columns {list(table.columns)}. Besides the time it needs {needed}.",
    )
    table = table.dropna(subset=columns["value"])
    require(len(table), f"{path} has no readings.")
    times, unit = to_times(table[time], table, path)
    if unit and " since " in unit:
        times = _on_the_models_clock(times, unit, layout, path)

    channels = np.zeros(len(table), int)
    if "variable" in columns:
        given = table[columns["variable"]]
        unknown = given[~given.isin(layout.names)]
        require(
            unknown.empty,
            f"Line {unknown.index.min()} of {path} names an unknown variable. "
            f"Choose from {list(layout.names)}.",
        )
        channels = given.map(layout.names.index).to_numpy(int)
    points = np.zeros(len(table), int)
    if geometry.ndim:
        places = np.stack(
            [to_numbers(table[columns[n.lower()]], table, path) for n in geometry.axis_names], 1
        )
        points = geometry.nearest(places)
        require(
            (points >= 0).all(),
            f"Line {table.index[points.argmin()]} of {path} lies outside the domain. "
            "Check its position and units.",
        )
    return Measurements(
        times, points * layout.channels + channels, to_numbers(table[columns["value"]], table, path)
    )


def _on_the_models_clock(days: np.ndarray, unit: str, layout: Layout, path: Path) -> np.ndarray:
    import cftime

    own = layout.units.get("time", "")
    require(
        " since " in own, f"{path} has dates, but the model's times are plain numbers. Give those."
    )
    return cftime.date2num(cftime.num2date(days, unit), own).astype(float)


class MeasuredCorrection:
    """Corrects a batch but for its last row, which runs free, to score both on held-back readings.

    Each reading counts at the rollout's nearest time.
    """

    def __init__(
        self, model: Model, readings: Measurements, times: np.ndarray, method: Method, share: float
    ) -> None:
        require(0 <= share < 1, f"hold_back is {share}; give a share from 0 up to 1.")
        edges = np.r_[
            1.5 * times[0] - times[1] / 2,
            (times[1:] + times[:-1]) / 2,
            1.5 * times[-1] - times[-2] / 2,
        ]
        steps = np.searchsorted(edges, readings.times) - 1
        self.within = (steps >= 0) & (steps < len(times))
        require(
            self.within.any(),
            f"No reading lies between t = {times[0]:g} and {times[-1]:g}. "
            "Check --start_time and --horizon.",
        )
        self.model, self.readings, self.held = model, readings, readings.hold_back(share)
        order = np.argsort(steps, kind="stable")
        self._at = np.split(order, np.searchsorted(steps[order], np.arange(len(times) + 1)))[1:-1]
        used = self.within & ~self.held
        busy = max(1, len(np.unique(steps[used])))
        budget = min(len(np.unique(readings.sensors)), max(1, round(used.sum() / busy)))
        method = replace(method, budget=budget, interval=max(1, len(times) // busy))
        self.corrector = Corrector(Setting(method, model))
        self.spreading = self.corrector.spreading
        self._predicted = np.full((2, len(steps)), np.nan)

    def start(self, state: Tensor) -> Tensor:
        state = self.model.statistics.fill(state.to(self.model.device))
        return torch.cat(
            [self.spreading.start(state.flatten()).view(-1, *state.shape), state[None]]
        )

    def __call__(self, index: int, states: Tensor, alive: Tensor) -> Tensor:
        flat = states.flatten(1).double().clone()
        flat[:-1] = self.spreading.forecast(flat[:-1])
        # The first state is given, so readings at its time wait for the next step.
        rows = np.concatenate(self._at[:2]) if index == 1 else self._at[index]
        rows = rows[~self.held[rows]]
        if len(rows) and alive[:-1].all():
            sensors, which = np.unique(self.readings.sensors[rows], return_inverse=True)
            means = np.bincount(which, self.readings.values[rows]) / np.bincount(which)
            flat[:-1] = self.corrector.correct(
                flat[:-1], *(torch.from_numpy(x).to(flat.device) for x in (sensors, means))
            )
        return flat.view_as(states)

    def see(self, index: int, states: Tensor, rates: Tensor) -> None:
        self.corrector.see(rates[:-1].mean(0).flatten())
        rows, both = self._at[index], torch.stack([states[:-1].mean(0), states[-1]])
        self._predicted[:, rows] = both.flatten(1)[:, self.readings.sensors[rows]].cpu().numpy()

    def scores(self) -> dict[str, dict[str, Any]]:
        """By variable, the RMS miss of the held-back readings, in the data's units."""
        layout, scores = self.model.layout, {}
        for channel, name in enumerate(layout.names):
            rows = self.held & self.within & (self.readings.sensors % layout.channels == channel)
            if rows.any():
                misses = np.sqrt(
                    np.square(self._predicted[:, rows] - self.readings.values[rows]).mean(1)
                )
                scores[name] = {
                    "readings": int(rows.sum()),
                    "corrected": misses[0],
                    "free": misses[1],
                }
        return scores
