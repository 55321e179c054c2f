"""Dates as days since the first of them."""

import re
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.tseries.api import guess_datetime_format

from lit_node.readers.notes import note
from lit_node.readers.tables.clocks import (
    CLOCK,
    SECONDS_A_DAY,
    clock_seconds,
    is_clock,
    past_midnight,
)
from lit_node.support.errors import UserError, require

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DAY = (
    r"\d{1,4}[-/]\d{1,2}[-/]\d{1,4}|\d{1,2}\.\d{1,2}\.(?:\d\d){1,2}|\d{4}\.\d\d\.\d\d"
    rf"|\d{{4}}[-/]\d\d|\d\d?/\d{{4}}|(?:[a-z]+,? )?(?:\d+[-/ .]*)?{_MONTH}[-/ .,]*\d[-/ ,\d]*"
)
_DATE = re.compile(
    rf"(?:{_DAY}|\d\d/\d\d(?= ))(?:[T_ ,]+{CLOCK}[-+\w: ]*)?|{CLOCK}|\d{{8}}T\d{{4,6}}Z?", re.I
)
_MONTHS_ONLY = ("%Y-%m", "%Y/%m", "%m/%Y", "%b-%y", "%b %y", "%b-%Y", "%b %Y", "%B %Y", "%Y-%b")
_MONTH_NAMED = ("%d-%b-%y", "%d %b %y", "%d%b%Y", "%d%b%y")
_COMPACT = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_ZONES = {
    **{"UTC": 0, "GMT": 0, "BST": 1, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "MEZ": 1, "MESZ": 2},
    **{"EET": 2, "EEST": 3, "EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6},
    **{"PST": -8, "PDT": -7, "JST": 9, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13},
}
_DAYS_A_MONTH = 365.2425 / 12
# A wrong order of day and month scatters the dates: they then span many times their usual step.
_CLEARLY_WORSE = 3

Times = tuple[np.ndarray, str | None]


def is_date(cell: str) -> bool:
    return bool(_DATE.fullmatch(cell))


def compact_format(values: np.ndarray) -> str | None:
    """The format of whole numbers that all spell dates, such as 202401 or 20240131."""
    low, high = f"{values.min():.0f}", f"{values.max():.0f}"
    form = _COMPACT.get(len(low)) if len(low) == len(high) else None
    if form is None or not "1700" <= low <= high < "2200" or (values % 1).any():
        return None
    return form if _stamps(pd.Series(values).astype(int).astype(str), form).notna().all() else None


def to_times(cells: pd.Series, form: str | None, path: Path) -> Times:
    """`form` is a format of `datetime.strptime`, for where the cells leave a doubt."""
    if form in ("%H:%M", "%M:%S") or (form is None and is_clock(cells.iloc[0])):
        return clock_seconds(cells, form, path), "s"
    ends = cells.iloc[[0, -1]]
    form = form or next((f for f in _MONTHS_ONLY if _stamps(ends, f).notna().all()), None)
    stamps = _whole([_stamps(cells, form)], cells, path)[0] if form else _guessed(cells, path)
    if form and not re.search("%[YyFDxcs]", form) and re.search("%[HIM]", form):
        seconds = (stamps - stamps.min().normalize()).dt.total_seconds().to_numpy()
        return past_midnight(seconds, SECONDS_A_DAY), "s"
    return since_first(stamps, bool(form and re.fullmatch(r"(%[YymbB]|[^%])+", form)))


def since_first(stamps: pd.Series, monthly: bool = False) -> Times:
    start = stamps.min()
    require(start.year > 0, f"The date {start} lies before the year 1. Mend it.")
    if monthly:
        note(f"The dates name no day, so every month counts as {_DAYS_A_MONTH:.2f} days.")
        months = 12 * (stamps.dt.year - start.year) + stamps.dt.month - start.month
        days = months.to_numpy() * _DAYS_A_MONTH
    else:
        seconds = (stamps - start.floor("s")).dt.total_seconds().to_numpy()
        days = _without_summer_time(seconds, stamps) / SECONDS_A_DAY
    return days, f"days since {start:%Y-%m-%d %H:%M:%S}"


def _without_summer_time(seconds: np.ndarray, stamps: pd.Series) -> np.ndarray:
    """Undo an hour that an even log skips on a Sunday night in spring, or repeats in autumn."""
    steps = np.diff(seconds)
    if len(steps) < 3 or not 0 < (usual := np.median(steps[:99])) <= 3600:
        return seconds
    odd = np.flatnonzero(np.abs(steps - usual) == 3600)
    when, shift = stamps.iloc[odd + 1].dt, np.zeros(len(seconds))
    season = np.where(steps[odd] > usual, when.month.isin([3, 4]), when.month.isin([10, 11]))
    for row in odd[season & (when.day_of_week == 6) & when.hour.between(1, 4) & (when.tz is None)]:
        note(f"Took the jump of an hour at {stamps.iloc[row + 1]} as a change of summer time.")
        shift[row + 1 :] += usual - steps[row]
    return seconds + shift


def _stamps(cells: pd.Series, form: str) -> pd.Series:
    zoned = "%z" in form.lower() or bool(re.search(r":\d.*(Z|[-+][\d:]+)$", str(cells.iloc[0])))
    try:
        return pd.to_datetime(cells, format=form, errors="coerce", utc=zoned)
    except (ValueError, re.error) as error:
        raise UserError(
            f"Cannot read times such as {cells.iloc[0]!r} as {form}: {str(error).split('.')[0]}. "
            "Write them all alike, or check the option `time_format`."
        ) from error


def _whole(readings: list[pd.Series], cells: pd.Series, path: Path) -> list[pd.Series]:
    whole = [each for each in readings if each.notna().all()]
    if not whole:
        row = min(readings, key=lambda each: each.isna().sum()).isna().argmax()
        raise UserError(
            f"Line {cells.index[row]} of {path} has the date {cells.iloc[row]!r}. Write it as "
            "2024-01-31, or give its format in the option `time_format`."
        )
    return whole


def _guessed(cells: pd.Series, path: Path) -> pd.Series:
    first = cells.iloc[0]
    if (zone := first.rpartition(" ")[2]) in _ZONES:
        parts = cells.str.rpartition(" ")
        require(
            parts[2].isin(_ZONES).all(),
            f"Not every time in {path} ends in a known zone, as {zone} is. Write them as +01:00.",
        )
        local = _guessed(parts[0], path).dt.tz_localize("UTC")
        return local - pd.to_timedelta(parts[2].map(_ZONES), "h")
    # Arrow reads plain ISO dates five times as fast as pandas does.
    with suppress(ValueError):
        return pd.Series(
            pa.array(cells).cast(pa.timestamp("us")).to_numpy(zero_copy_only=False), cells.index
        )
    if re.match(r"\d{4}", first) and (stamps := _stamps(cells, "ISO8601")).notna().all():
        return stamps
    # A spreadsheet leaves the clock off at midnight, so days and clocks are read apart.
    parts = cells.str.extract(r"^(.*?)(?:[T_ ,]+(\d+:\d\d[\d:.,]*(?: ?[AaPp][Mm])?)( ?[-+Z].*)?)?$")
    codes, days = pd.factorize(parts[0].fillna(cells))
    days = pd.Series(days, cells.index[np.unique(codes, return_index=True)[1]])
    stamps = _days(days, parts[1].nunique() > 1, path).iloc[codes].set_axis(cells.index)
    stamps += pd.to_timedelta(clock_seconds(parts[1].fillna("0:00"), "date", path), "s")
    if parts[2].notna().all():
        offsets = _stamps("2000-01-01T00:00" + parts[2].str.strip(), "ISO8601")
        return _whole([offsets + (stamps - pd.Timestamp("2000-01-01"))], cells, path)[0]
    return stamps


def _days(days: pd.Series, timed: bool, path: Path) -> pd.Series:
    """Of the orders of day, month and year that fit every cell, the one that keeps dates close."""
    if re.fullmatch(r"\d\d/\d\d", days.iloc[0]):
        note("The dates name no year, so they are put in one that is no leap year, 2001.")
        days = days + "/2001"
    found = re.fullmatch(r"(\d+)([-/.])\d+\2(\d+)", days.iloc[0])
    if not found:
        with warnings.catch_warnings(action="ignore"):  # about the order of day and month
            forms = [guess_datetime_format(day) or "ISO8601" for day in days.iloc[[0, -1]]]
        return _whole([_stamps(days, form) for form in (*forms, *_MONTH_NAMED)], days, path)[0]
    year = "Y" if 4 in (len(found[1]), len(found[3])) else "y"
    # Nobody writes the month first between dots.
    orders = ["Ymd"] if len(found[1]) == 4 else [f"dm{year}", f"md{year}"][: 1 + (found[2] != ".")]
    orders += ["ymd"] if year == "y" else []
    forms = [found[2].join(f"%{letter}" for letter in order) for order in orders]
    readings = {form: _stamps(days, form) for form in forms}
    _whole(list(readings.values()), days, path)
    scatter = {form: _scatter(each, timed) for form, each in readings.items() if each.notna().all()}
    close = [form for form in scatter if scatter[form] < _CLEARLY_WORSE * min(scatter.values())]
    # A short year comes first too rarely to be worth a question.
    close = [form for form in close if not form.startswith("%y")] or close
    require(
        readings[close[0]].equals(readings[close[-1]]),
        f"The dates of {path}, such as {days.iloc[-1]!r}, may have the day or the month first. "
        f"Write them as 2024-01-31, or set the option `time_format`, as in '{close[0]}' or "
        f"'{close[-1]} %H:%M'.",
    )
    if len(scatter) > 1:
        note(
            f"Read the date {days.iloc[-1]!r} as {readings[close[0]].iloc[-1]:%Y-%m-%d}. "
            "The option `time_format` changes that."
        )
    return readings[close[0]]


def _scatter(days: pd.Series, timed: bool) -> float:
    """The mean step between dates over the usual one, which is a day if times of day are given."""
    steps = days.diff().dt.days.abs()
    return (
        float(steps.mean() / np.clip(steps.median(), 1, 1 if timed else 366))
        if len(days) > 1
        else 1.0
    )
