"""Clocks: the unit, origin and calendar that give a number its meaning as a time."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lit_node.support.errors import UserError, require

_DAY = 86400.0
_SPELLINGS = {
    1e-15: "fs femtosecond",
    1e-12: "ps picosecond",
    1e-9: "ns nanosecond",
    1e-6: "us µs μs microsecond",
    1e-3: "ms msec millisecond",
    1.0: "s sec second",
    60.0: "min minute",
    3600.0: "h hr hour",
    _DAY: "d day",
    7 * _DAY: "wk week",
}
_SECONDS = {name: length for length, names in _SPELLINGS.items() for name in names.split()}
_YEARS = {"month": 1 / 12, "yr": 1.0, "year": 1.0}
# The calendars of climate models, by their year in days. All others name real dates.
_MODEL_YEARS = {"noleap": 365, "365_day": 365, "all_leap": 366, "366_day": 366, "360_day": 360}
_DATE = re.compile(
    r"(-?\d{1,5})-(\d\d?)-(\d\d?)(?:[ T_]+(\d\d?)(?::(\d\d?)(?::(\d\d?(?:\.\d*)?))?)?)?"
    r"\s*(?:Z|UTC|GMT)?\s*(?:([-+])(\d\d?):?(\d\d)?)?"
)


@dataclass(frozen=True)
class Clock:
    """`units` is as in the CF conventions: "s", or "hours since 2024-01-01". None is unknown."""

    units: str | None = None
    calendar: str | None = None

    @property
    def step(self) -> str | None:
        """The unit without its origin."""
        return self.units.partition(" since ")[0].strip() if self.units else None

    @property
    def origin(self) -> str:
        return (self.units or "").partition(" since ")[2].strip()

    @property
    def seconds(self) -> float | None:
        """The length of the unit, if it is a known one."""
        name = (self.step or "").lower()
        name = name if name in _SECONDS else name.removesuffix("s")
        if name in _YEARS:
            return _YEARS[name] * (self._model_year or 365.25) * _DAY
        return _SECONDS.get(name)

    @property
    def dated(self) -> bool:
        return bool(self.seconds and _DATE.fullmatch(self.origin))

    @property
    def attributes(self) -> dict[str, str]:
        """Those of a NetCDF time variable."""
        return {key: value for key, value in vars(self).items() if value}

    @property
    def _model_year(self) -> int | None:
        return _MODEL_YEARS.get((self.calendar or "").lower())

    def describe(self) -> str:
        return ", ".join(self.attributes.values()) or "plain numbers"

    def for_model(self, model: Clock) -> Clock:
        """The clock on which a model trained on `model` is to see times that are on this one.

        It is the model's own if the times can be put on it. If not, it has the model's unit,
        which sets the pace of the dynamics, and keeps this one's origin and calendar.
        """
        if not self.units or (self.dated and model.dated and self._model_year == model._model_year):
            return model
        if not (self.seconds and model.seconds):
            return self
        units = f"{model.step} since {self.origin}" if self.origin else model.step
        return Clock(units, self.calendar)

    def convert(self, times: ArrayLike, to: Clock, source: object = "The data") -> np.ndarray:
        """The same times on another clock. Numbers without a unit are taken to be on it already.

        A date keeps its year, month and day when it moves to or from a model's calendar.
        """
        times = np.asarray(times, np.float64)
        require(
            to.dated or not self.dated or self == to,
            f"{source} has dates, but the times that it joins are plain numbers. Give those.",
        )
        if self == to or not (self.seconds and to.seconds):
            return times
        if self.dated and self._model_year != to._model_year:
            distinct, which = np.unique(times, return_inverse=True)
            return np.array([to.parse(date, source) for date in self.dates(distinct)])[which]
        offset = to._elapsed(self._date(self.origin)) if self.dated else 0.0
        if self.seconds == to.seconds:
            return times + offset / to.seconds
        return (times * self.seconds + offset) / to.seconds

    def parse(self, text: str | float, source: object = "The time") -> float:
        """A number as it stands, or a date such as 2024-01-31 06:00."""
        try:
            return float(text)
        except ValueError:
            text = str(text).strip()
        require(
            self.dated and _DATE.fullmatch(text),
            f"{source} has {text!r} for a time. Give a number"
            + (", or a date such as 2024-01-31 06:00." if self.dated else "; there are no dates."),
        )
        assert self.seconds
        return self._elapsed(self._date(text, source)) / self.seconds

    def dates(self, times: ArrayLike) -> list[str]:
        """In the form 2024-01-31 06:00:00, on a clock that is `dated`."""
        assert self.seconds
        origin, elapsed = self._date(self.origin), np.ravel(times) * self.seconds
        # Digits beyond those that a float64 holds would turn midnight into 23:59:59.999999.
        digits = min(6, 14 - int(np.log10(np.abs(elapsed).max(initial=1))))
        try:
            return [str(origin + timedelta(seconds=each)) for each in elapsed.round(digits)]
        except OverflowError as error:
            raise UserError(
                f"The time {np.abs(times).max():g} {self.units} is no date. Check its unit."
            ) from error

    def show(self, time: float) -> str:
        """For a message: a date without trailing zeros, or else the number."""
        if not (self.dated and np.isfinite(time)):
            return f"{time:.8g}"
        return self.dates(time)[0].removesuffix(":00").removesuffix(" 00:00")

    def _elapsed(self, date: Any) -> float:
        """Seconds since the origin."""
        origin = self._date(self.origin)
        if date.calendar != origin.calendar:
            date = date.change_calendar(origin.calendar)
        return float((date - origin).total_seconds())

    def _date(self, text: str, source: object = "The time's unit") -> Any:
        import cftime

        match = _DATE.fullmatch(text)
        assert match
        *day, hour, minute, second, sign, zone_hours, zone_minutes = match.groups("0")
        calendar = (self.calendar or "standard").lower()
        parts: Any = map(int, (*day, hour, minute))
        try:
            date = cftime.datetime(*parts, calendar=calendar)  # type: ignore[misc]
        except ValueError as error:
            raise UserError(
                f"{source} has the date {text}, which the calendar {calendar!r} lacks. Check both."
            ) from error
        zone = timedelta(hours=int(zone_hours), minutes=int(zone_minutes))
        return date + timedelta(seconds=float(second)) + (zone if sign == "-" else -zone)
