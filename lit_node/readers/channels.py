"""The channels that one variable of a labelled dataset gives, and how they are read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from lit_node.readers.dimensions import Roles
from lit_node.readers.notes import note
from lit_node.support.errors import UserError, require

# An imaginary part below this share of the real one is the round-off of a Fourier transform.
_ROUND_OFF = 1e-6


@dataclass(frozen=True)
class Channels:
    """A channel per entry of the dimensions `across`, and two if the variable is complex.

    `columns` says which of those `names` stands for.
    """

    key: str
    variable: xr.Variable
    across: tuple[str, ...]
    names: tuple[str, ...]
    columns: tuple[int, ...]

    @staticmethod
    def of(dataset: xr.Dataset, key: str, roles: Roles, wanted: Sequence[str] = ()) -> Channels:
        """`wanted` are names that someone asked for, which may keep a small imaginary part."""
        variable = dataset.variables[key]
        across = tuple(str(dim) for dim in variable.dims if dim in roles.channels)
        labels = product(*(_labels(dataset, dim) for dim in across))
        names = ["_".join([key, *each]) for each in labels]
        columns = range(len(names))
        if variable.dtype.kind == "c":
            if f"{names[0]}_imag" not in wanted and _is_real(variable, roles.time):
                note(f"{key!r} is stored as complex, but its imaginary part is round-off.")
                columns = range(0, 2 * len(names), 2)
            else:
                names = [f"{name}_{part}" for name in names for part in ("real", "imag")]
                columns = range(len(names))
        return Channels(key, variable, across, tuple(names), tuple(columns))

    def only(self, name: str) -> Channels:
        return replace(self, names=(name,), columns=(self.columns[self.names.index(name)],))

    def read(self, where: Mapping[Any, Any], sizes: Mapping[Any, int]) -> np.ndarray:
        """(*sizes, channel) at `where`. It is repeated along a dimension that it lacks."""
        part = self.variable.isel(where, missing_dims="ignore")
        # Turned after reading: xarray reads a lazily turned array value by value.
        order = [part.dims.index(dim) for dim in (*sizes, *self.across) if dim in part.dims]
        values = part.to_numpy().transpose(order)
        entries = int(np.prod([part.sizes[dim] for dim in self.across]))
        values = values.reshape(*(part.sizes.get(dim, 1) for dim in sizes), entries)
        if values.dtype.kind == "c":
            values = np.stack([values.real, values.imag], -1)
            values = values.reshape(*values.shape[:-2], 2 * entries)
        if len(self.columns) < values.shape[-1]:
            values = values[..., list(self.columns)]
        return np.broadcast_to(values, (*sizes.values(), len(self.names)))


@dataclass(frozen=True)
class StateReader:
    """Reads one trajectory, whose snapshots lie at `rows` of the dimension `time`."""

    channels: Sequence[Channels]
    member: Mapping[str, int]
    time: str | None
    rows: np.ndarray
    axes: Mapping[str, int]
    shape: tuple[int, ...]
    path: Path

    def __call__(self, which: slice) -> np.ndarray:
        rows = self.rows[which]
        steps = np.unique(np.diff(rows))
        if len(steps) > 1 or (steps < 0).any():
            return np.concatenate([self._block(slice(row, row + 1), 1) for row in rows])
        span = slice(rows[0], rows[-1] + 1, steps.max(initial=1)) if len(rows) else slice(0)
        return self._block(span, len(rows))

    def _block(self, rows: slice, count: int) -> np.ndarray:
        time = self.time or ""
        where, sizes = {**self.member, time: rows}, {time: count, **self.axes}
        try:
            parts = [each.read(where, sizes) for each in self.channels]
        except (OSError, RuntimeError) as error:
            raise UserError(f"{self.path} is damaged ({error}). Copy it again.") from error
        single = np.result_type(*parts).str[1:] in ("f2", "f4")
        values = np.empty((*sizes.values(), self.shape[-1]), np.float32 if single else np.float64)
        np.concatenate(parts, -1, out=values)
        require(
            not np.isinf(values).any(), f"{self.path} holds infinite values. Mark them as missing."
        )
        return values.reshape(count, *self.shape)


def _labels(dataset: xr.Dataset, dim: str) -> list[str]:
    """The entries' names if the file has them, or else their coordinates, or else their numbers."""
    along = {name: each for name, each in dataset.variables.items() if each.dims == (dim,)}
    named = [each for each in along.values() if each.attrs.get("cf_role") == "timeseries_id"]
    text = [each for each in along.values() if each.dtype.kind in "OSU"]
    own = [along[dim]] if dim in along else []
    for each in (*named, *(x for x in own if x.dtype.kind in "OSU"), *text, *own):
        labels = [_label(value) for value in each.to_numpy().tolist()]
        if len(set(labels)) == len(labels):
            return labels
    return list(map(str, range(dataset.sizes[dim])))


def _label(value: Any) -> str:
    value = value.decode(errors="replace") if isinstance(value, bytes) else value
    return f"{value:g}" if isinstance(value, float) else str(value).strip()


def _is_real(variable: xr.Variable, time: str | None) -> bool:
    every = max(1, variable.sizes.get(time, 1) // 4)
    values = variable.isel({time: slice(None, None, every)}, missing_dims="ignore").to_numpy()
    values = np.nan_to_num(values)
    return bool(np.abs(values.imag).max() <= _ROUND_OFF * np.abs(values.real).max())
