"""Clock times and durations, such as 23:59:58 or 1:05 PM, as seconds."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from lit_node.readers.notes import note
from lit_node.support.errors import UserError, require

CLOCK = r"(?:(\d+) days?,? \+?)?(\d+):(\d\d)(?::(\d\d))?([.,]\d+)? ?([AaPp][Mm])?"
SECONDS_A_DAY = 86400
# Rows that fall back more often than this share of them are shuffled.
_SHUFFLED = 0.1


def is_clock(cell: str) -> bool:
    return bool(re.fullmatch(CLOCK, cell))


def clock_seconds(cells: pd.Series, form: str | None, path: Path) -> np.ndarray:
    """`form` says what a pair of numbers is, or is "date" for clocks that follow a date."""
    codes, distinct = pd.factorize(cells)
    parts = pd.Series(distinct).str.extract(f"^{CLOCK}$")
    if (bad := parts[1].isna().to_numpy()[codes]).any():
        raise UserError(
            f"Line {cells.index[bad.argmax()]} of {path} has the time "
            f"{cells.iloc[bad.argmax()]!r}. Write it as 13:05:00."
        )
    half = parts[5].str.lower()
    parts[4] = parts[4].str.replace(",", ".")
    days, hours, minutes, seconds, fraction = parts.iloc[:, :5].astype(float).fillna(0).to_numpy().T
    hours = np.where(half.isna(), hours, hours % 12 + 12 * half.eq("pm"))
    total = (SECONDS_A_DAY * days + 3600 * hours + 60 * minutes + seconds)[codes]
    if form == "date":
        return total + fraction[codes]
    if form is None and parts[3].isna().all() and half.isna().all():
        form = _pair_format(cells, total, parts[4].notna().any(), path)
    if form == "%M:%S":
        return past_midnight(total / 60 + fraction[codes], 3600)
    return past_midnight(total + fraction[codes], SECONDS_A_DAY)


def _pair_format(cells: pd.Series, as_hours: np.ndarray, fractions: bool, path: Path) -> str:
    """Whether 12:30 is in hours and minutes, or in minutes and seconds."""
    name = str(cells.name).lower()
    if re.search(r"\bh+:m|hour", name):
        return "%H:%M"
    if fractions or re.search(r"\bm+(in)?:s", name):
        return "%M:%S"
    # A time of day stays under 24 hours, and a stopwatch starts from 0.
    require(
        as_hours.max() < SECONDS_A_DAY and (as_hours[0] > 0 or as_hours.max() >= 23 * 3600),
        f"The times of {path}, such as {cells.iloc[-1]!r}, may be hours and minutes, or minutes "
        "and seconds. Set the option `time_format` to '%H:%M' or '%M:%S'.",
    )
    note(
        f"Read the time {cells.iloc[-1]!r} as hours and minutes. "
        "Set the option `time_format` to '%M:%S' for minutes and seconds."
    )
    return "%H:%M"


def past_midnight(seconds: np.ndarray, period: int) -> np.ndarray:
    """Keep counting where a clock falls back by more than half of its round."""
    steps = np.diff(seconds)
    if not len(steps) or seconds.max() >= period:
        return seconds
    direction = 1 if (steps > 0).sum() >= (steps < 0).sum() else -1
    steps = direction * steps
    # A fall back to the very first time, after a pause, starts another series instead.
    restarts = (seconds[1:] == seconds[0]) & (steps + period > 1.5 * steps.max())
    wraps = (steps < -period / 2) & ~restarts
    if not wraps.any() or ((steps < 0) & ~wraps & ~restarts).mean() > _SHUFFLED:
        return seconds
    note("The clock goes round within the table, so the times count on from there.")
    rounds = direction * np.r_[0, wraps.cumsum()]
    return seconds + period * (rounds - rounds.min())
