"""The times of a labelled dataset: which variable holds them, and on what clock."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xarray as xr

from lit_node.data.clock import Clock
from lit_node.readers.drafts import COUNTED
from lit_node.readers.notes import note
from lit_node.readers.options import Options
from lit_node.support.errors import UserError, require

TIME_NAME = re.compile(
    r"tt|ts|(t|times?)(_?(star|span|eval|vec|grid|vals|values|list|array|points|counter))?"
    r"|(valid|sim|ocean|physical|flow)_?times?|xtime",
    re.IGNORECASE,
)
_LEAD_TIMES = ("step", "lead", "lead_time", "leadtime", "forecast_period")
_MOST_SNAPSHOTS = 10**7


@dataclass(frozen=True)
class TimeAxis:
    """`dim` is None for a single snapshot. `values` may also run over the trajectories."""

    source: str
    dim: str | None
    values: xr.Variable
    clock: Clock


def find_time_axis(dataset: xr.Dataset, options: Options, path: Path) -> TimeAxis:
    name = options.time or _best_candidate(dataset, path)
    if name is None or name not in dataset.variables:
        return _counted(dataset, options, path)
    variable = dataset.variables[name]
    lines = [str(key) for key, each in dataset.variables.items() if each.ndim == 1]
    require(
        variable.ndim <= 2, f"{path} has no 1-D variable {name!r}. `time` may be one of {lines}."
    )
    # Each of a set of forecasts is a trajectory along its lead time.
    named = [str(dim) for dim in variable.dims if dim in _LEAD_TIMES]
    named = named or [str(dim) for dim in variable.dims if TIME_NAME.fullmatch(str(dim))]
    dim = str((named or variable.dims)[-1]) if variable.ndim else None
    require(
        variable.sizes.get(dim, 1) <= _MOST_SNAPSHOTS,
        f"{path} has {variable.sizes.get(dim, 1):,} snapshots, and the limit is "
        f"{_MOST_SNAPSHOTS:,}. Save a part of them, or every n-th.",
    )
    values = variable.to_numpy()
    clock = Clock(*(str(variable.attrs.get(key, "")) or None for key in ("units", "calendar")))
    if values.dtype.kind == "m":
        values, clock = values / np.timedelta64(1, "s"), Clock("s")
    elif values.dtype.kind not in "fiu" and values.size:
        texts = values.astype(str).ravel().tolist()
        dated = Clock(f"days since {texts[0][:10]} 00:00:00", clock.calendar)
        clock = dated if dated.dated else clock
        values = np.reshape([clock.parse(text, path) for text in texts], values.shape)
    source = variable.attrs.get("lit_node_source", name)
    return TimeAxis(source, dim, xr.Variable(variable.dims, values), clock)


def _best_candidate(dataset: xr.Dataset, path: Path) -> str | None:
    """Archives hold several times, such as when a forecast was issued and when it is valid."""
    ranks = {}
    for key, variable in dataset.variables.items():
        name, attrs = str(key), variable.attrs
        clock, own = Clock(str(attrs.get("units", ""))), variable.dims == (key,)
        standard = attrs.get("standard_name") == "time"
        # T and Ts are temperatures as often as they are times.
        named = bool(TIME_NAME.fullmatch(name)) and (own or name not in ("T", "Ts", "TS", "ts"))
        marked = standard or attrs.get("axis") == "T" or clock.dated or (own and clock.seconds)
        fits = variable.ndim < 2 or (variable.ndim == 2 and name.lower() in ("time", "valid_time"))
        if fits and (named or marked):
            ranks[name] = (variable.ndim > 0, standard, clock.dated, named, own, name == "time")
    best = [name for name, rank in ranks.items() if rank == max(ranks.values())]
    require(
        len(best) < 2,
        f"Cannot tell which variable of {path} holds the times. Set the option `time` to one of "
        f"{best}.",
    )
    return best[0] if best else None


def _counted(dataset: xr.Dataset, options: Options, path: Path) -> TimeAxis:
    dims = [str(dim) for dim in dataset.dims if TIME_NAME.fullmatch(str(dim))]
    if options.time:
        dims = [options.time] if options.time in dataset.dims else []
    if len(dims) == 1:
        note(f"The dimension {dims[0]!r} has no times, so its snapshots count from 0.")
        steps = xr.Variable(dims, np.arange(dataset.sizes[dims[0]]))
        return TimeAxis(COUNTED, dims[0], steps, Clock())
    for key, value in dataset.attrs.items():
        stamp = np.ravel(value)
        if (
            TIME_NAME.fullmatch(key)
            and key != "T"
            and stamp.size == 1
            and stamp.dtype.kind in "fiu"
        ):
            return TimeAxis(key, None, xr.Variable((), stamp[0]), Clock())
    if options.expected or (options.one_of_several and not options.time):
        return TimeAxis(COUNTED, None, xr.Variable((), 0.0), Clock())
    lines = [str(key) for key, each in dataset.variables.items() if each.ndim == 1]
    if options.time:
        raise UserError(
            f"{path} has no 1-D variable {options.time!r}. `time` may be one of {lines}."
        )
    raise UserError(
        f"Cannot tell which variable of {path} holds the times. Set the option `time` to one of "
        f"{list(dict.fromkeys([*lines, *map(str, dataset.dims)]))}, or add a time coordinate."
    )


def in_order(stored: np.ndarray, path: Path) -> tuple[np.ndarray, np.ndarray]:
    """One trajectory's times, increasing and in float64, and the row in the file of each."""
    stored = np.atleast_1d(stored)
    rows = np.flatnonzero(np.isfinite(stored))
    require(len(rows), f"{path} holds no snapshot with a time. Write it again.")
    if len(rows) < len(stored):
        note("Snapshots whose time is missing are left out.")
    if (stored[rows][1:] < stored[rows][:-1]).any():
        note("The snapshots are not stored in order of time, and were sorted.")
        rows = rows[np.argsort(stored[rows], kind="stable")]
    times = stored[rows].astype(np.float64)
    if len(twice := times[1:][np.diff(times) == 0]):
        raise UserError(f"{path} holds the time {twice[0]:g} twice. Remove one copy.")
    if stored.dtype == np.float32 and len(times) > 1:
        # Even steps that float32 has rounded would otherwise put noise into every derivative.
        even = np.linspace(times[0], times[-1], len(times))
        if np.abs(times - even).max() <= np.spacing(np.float32(np.abs(times).max())):
            times = even
    return times, rows
