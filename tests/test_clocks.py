"""Times keep their unit, origin and calendar, and other units are converted or refused."""

from pathlib import Path

import cftime
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import waves
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import lit_node
from lit_node.assimilation.measurements import read_measurements
from lit_node.data.clock import Clock
from lit_node.data.units import convert
from lit_node.data.writer import write_trajectories
from lit_node.readers.initial import read_for, read_initial_state
from lit_node.support.errors import UserError

UNITS = st.builds(
    "{} since {}-0{}-1{} 06:30:00".format,
    st.sampled_from(["seconds", "minutes", "hours", "days"]),
    st.integers(1850, 2100),
    *[st.integers(1, 9)] * 2,
)


def saved(dataset, path):
    dataset.to_netcdf(path)
    return lit_node.read(path)[0]


def timed(dataset, values, **attrs):
    return dataset.assign_coords(time=("time", values, attrs))


@given(UNITS, UNITS, st.sampled_from(["standard", "noleap", "360_day", "julian"]))
def test_clocks_convert_as_cftime_does(first, second, calendar):
    times, clock = np.array([0, 1.5, 400]), Clock(first, calendar)
    dates = cftime.num2date(times, first, calendar)
    assert_allclose(
        clock.convert(times, Clock(second, calendar)), cftime.date2num(dates, second), atol=1e-6
    )
    assert [clock.parse(text) for text in clock.dates(times)] == pytest.approx(times)
    assert clock.dates(times) == list(map(str, dates))


def test_dates_zones_and_plain_numbers():
    clock = Clock("hours since 2024-01-01T01:00+01:00")
    assert (clock.show(24), clock.show(6.5), Clock("s").show(6.5)) == (
        "2024-01-02",
        "2024-01-01 06:30",
        "6.5",
    )
    assert Clock("min").convert([90], Clock("h")).tolist() == [1.5]
    with pytest.raises(UserError, match="plain numbers"):
        clock.convert([0], Clock("h"))
    with pytest.raises(UserError, match="2024-02-29, which the calendar 'noleap' lacks"):
        Clock("days since 2024-01-01", "noleap").parse("2024-02-29")


def test_a_file_in_days_is_read_in_the_hours_of_the_model():
    dates = pd.date_range("2024-01-01", periods=12, freq="6h")
    model = saved(timed(waves(12), dates), "six_hourly.nc").layout
    timed(waves(12), dates).isel(time=[4, 8]).to_netcdf("daily.nc")
    (found,) = read_for(model, "daily.nc", {})
    assert (found.times.tolist(), found.layout) == ([24, 48], model)
    assert "from days to the model's hours" in found.notes[-1]


def test_a_start_keeps_its_own_dates_where_the_model_has_none_or_other_ones():
    start = timed(waves(1), [2.0], units="days since 2030-02-29", calendar="360_day").squeeze()
    start.to_netcdf("start.nc")
    for number, units in enumerate(("hours", "hours since 2000-01-01")):
        model = saved(timed(waves(9), np.arange(9), units=units), f"{number}.nc").layout
        (found,) = read_initial_state(Path("start.nc"), model, {})
        assert (found.times[0], found.layout.clock.show(found.times[0])) == (48, "2030-03-01")


@pytest.mark.parametrize("calendar", ["noleap", "360_day"])
def test_a_calendar_reaches_the_output_and_the_sensors(calendar):
    units = "days since 1850-01-01"
    first = cftime.date2num(cftime.datetime(2000, 1, 1, calendar=calendar), units)
    found = saved(timed(waves(9), first + np.arange(9), units=units, calendar=calendar), "d.nc")
    write_trajectories(Path("out.nc"), [found])
    with xr.open_dataset("out.nc") as out:
        assert out.time[0].item() == cftime.datetime(2000, 1, 1, calendar=calendar)
    Path("s.csv").write_text("time,x,y,value\n2000-01-05,0,0,280\n2000-03-01,0,0,281\n")
    readings = read_measurements(Path("s.csv"), found.layout)
    assert (readings.times - first).tolist() == [4, 59 if calendar == "noleap" else 60]


def test_readings_are_put_in_the_units_of_the_model():
    data = timed(waves(9), np.arange(9), units="hours since 2000-02-29", calendar="360_day")
    data["x"].attrs["units"] = "km"
    layout = saved(data, "d.nc").layout
    Path("a.csv").write_text("time,x,y,value\nmin,m,-,degC\n90,785,0,7\n120,785,0,8\n")
    Path("b.csv").write_text("time,x,y,value\n2000-02-30,0,0,7\n2000-03-01,0,0,8\n")
    found = read_measurements(Path("a.csv"), layout)
    assert (found.times.tolist(), found.sensors.tolist()) == ([1.5, 2], [24, 24])
    assert_allclose(found.values, [280.15, 281.15])
    assert read_measurements(Path("b.csv"), layout).times.tolist() == [24, 48]


def test_dated_tables_share_a_clock():
    for name, start in (("a", "2024-01-01"), ("b", "2025-06-01")):
        dates = pd.date_range(start, periods=5).strftime("%Y-%m-%d")
        pd.DataFrame({"date": dates, "u": np.cos(np.arange(5))}).to_csv(f"{name}.csv", index=False)
    (later,) = read_initial_state(Path("b.csv"), lit_node.read("a.csv")[0].layout, {})
    assert (later.times[0], later.layout.clock.show(later.times[0])) == (517, "2025-06-01")
    assert_array_equal(lit_node.read("*.csv")[1].times, later.times)


@pytest.mark.parametrize(
    ("unit", "to", "expected"),
    [
        ("degree_C", "K", 275.15),
        ("km h-1", "m/s", 2 / 3.6),
        ("m s**-1", "cm s^-1", 200),
        ("mb", "Pa", 200),
        ("kg m-2 s-1", "g/m2/day", 2000 * 86400),
        ("%", "1", 0.02),
        ("PSU", "psu", 2),
        (None, "K", 2),
    ],
)
def test_known_units_convert(unit, to, expected):
    assert convert(2.0, unit, to, "u") == pytest.approx(expected)


@pytest.mark.parametrize("unit", ["m", "widgets", "K**9**9**9", "9**9**9", "(("])
def test_other_units_are_refused(unit):
    with pytest.raises(UserError, match="cannot be converted to 'K'"):
        convert(2.0, unit, "K", "u")


def test_a_file_is_put_in_the_units_and_the_order_of_the_model():
    data = waves(9).assign(v=-waves(9)["T"])
    data["x"].attrs["units"] = "km"
    model = saved(data, "trained.nc")
    other = data[["v", "T"]].isel(y=slice(None, None, -1)).transpose("y", "time", "x")
    other["T"] = (other["T"] - 273.15).assign_attrs(units="degC")
    other.assign_coords(x=("x", data.x.values * 1000, {"units": "m"})).to_netcdf("other.nc")
    (found,) = read_for(model.layout, "other.nc", {})
    assert found.layout == model.layout
    assert_allclose(found.states[:], model.states[:])


def test_a_single_run_gives_a_model_the_inputs_that_it_was_trained_with():
    data = waves(9, series=3).assign(Re=("trajectory", [1.0, 2, 3]))
    model = saved(data, "trained.nc").layout
    data.isel(trajectory=1).to_netcdf("one.nc")
    data.isel(trajectory=1, time=0, drop=True)[["T"]].to_netcdf("start.nc")
    assert read_for(model, "one.nc", {})[0].inputs[0].tolist() == [2]
    (start,) = read_initial_state(Path("start.nc"), model, {})
    assert (start.inputs, start.layout) == (None, model)
