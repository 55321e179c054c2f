"""An axis wraps only where the file says so, or the data is seen to cross the seam."""

import numpy as np
import pytest
import xarray as xr
from helpers import SHARED, needs_shared
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import solve_ivp

import lit_node

T, X = np.arange(60)[:, None] / 20, (np.arange(64) + 0.5) / 64


def read(values, x=None, path="u.nc", attrs=None, **options):
    x = np.arange(values.shape[1]) / values.shape[1] if x is None else x
    coordinates = {"time": np.arange(len(values)), "x": ("x", x, attrs)}
    xr.Dataset({"u": (("time", "x"), values)}, coordinates).to_netcdf(path)
    return lit_node.read(path, **options)[0]


def wraps(values, **more):
    return read(values, **more).layout.geometry.periodic == ["x"]


def noisy(values, share):
    return values + share * values.std() * np.random.default_rng(0).normal(size=values.shape)


def lorenz_96():
    def rate(_, u):
        return (np.roll(u, -1) - np.roll(u, 2)) * np.roll(u, 1) - u + 8

    start = 8 + np.random.default_rng(0).normal(size=40)
    return solve_ivp(rate, (0, 10), start, t_eval=np.linspace(5, 10, 100)).y.T


WAVE = np.sin(2 * np.pi * X - 3 * T)
PULSE = np.exp(-(((X - T / 3) % 1 - 0.5) ** 2) / 0.003)
STRING = sum(np.sin(k * np.pi * X) * np.cos(3 * k * T + k) / k for k in (1, 2, 3))
PERIODIC = {
    "a wave": WAVE,
    "a noisy wave": noisy(WAVE, 0.2),
    "a pulse that comes round": PULSE,
    "a shock": (X - T / 2.9) % 1,
    "a standing wave": np.sin(2 * np.pi * (X - X[0])) * np.exp(-T),
    "a wave with gaps": np.where(np.random.default_rng(0).random(WAVE.shape) < 0.3, np.nan, WAVE),
}
BOUNDED = {
    "a pulse that has not reached the outlet": np.exp(-((X - 0.3 - T / 8) ** 2) / 0.003),
    "the same under noise": noisy(PULSE[:15], 0.05),
    "a string between walls": STRING,
    "a noisy string": noisy(STRING, 0.03),
    "an odd mode between walls": np.sin(2 * np.pi * X) * np.cos(3 * T),
    "an even mode between insulating walls": np.cos(2 * np.pi * X) * np.exp(-T),
    "a nearly even one": np.cos(2 * np.pi * X) * np.exp(-T) + 0.01 * np.cos(np.pi * X) * T,
    "a window on a longer wave": np.sin(5.5 * X - 3 * T),
    "a wave on a slope": WAVE + 3 * X,
    "places that share a season": noisy(np.sin(4 * T) + 0 * X, 0.5),
    "a ring of noise": noisy(WAVE, 1) - WAVE,
}


@pytest.mark.parametrize("name", [*PERIODIC, *BOUNDED])
def test_an_axis_wraps_if_the_data_crosses_the_seam(name):
    assert wraps((PERIODIC | BOUNDED)[name]) == (name in PERIODIC)


def test_a_rough_ring_wraps_and_a_part_of_it_does_not():
    ring = lorenz_96()
    assert wraps(ring)
    assert not wraps(ring[:, :30])


@settings(max_examples=10)
@given(st.integers(0, 999), st.sampled_from([0, 0.05]), st.integers(-9, 9))
def test_random_waves_wrap_until_they_are_cropped(tmp_path_factory, seed, noise, decades):
    random, path = np.random.default_rng(seed), tmp_path_factory.mktemp("waves") / "u.nc"
    modes = (
        np.sin(2 * np.pi * (k * X + random.random()) - random.uniform(2, 9) * T) / k
        for k in range(1, 6)
    )
    values = noisy(sum(modes), noise) * 10.0**decades
    assert wraps(values, path=path)
    assert not wraps(values[:, :45], path=path.with_name("part.nc"))


def test_the_option_then_the_file_then_the_data_decide_and_it_is_reported():
    assert wraps(STRING, attrs={"periodic": 1})
    assert not wraps(WAVE, path="a.nc", attrs={"periodic": 1}, periodic=[])
    assert not wraps(WAVE, path="b.nc", x=X**1.5)
    assert "taken as periodic" in read(WAVE, path="c.nc").notes[0]
    assert "bounded" in read(STRING, path="d.nc").notes[0]


def test_a_repeated_end_point_is_left_out():
    found = read(np.c_[WAVE, WAVE[:, :1]], x=np.linspace(0, 1, 65))
    np.testing.assert_array_equal(found.states[:][..., 0], WAVE)
    assert found.layout.geometry.periods == (1,)
    assert "repeats the first" in found.notes[-1]


@needs_shared
@pytest.mark.parametrize(
    ("file", "axis"),
    [("burgers.mat", "x"), ("exports/NLS.mat", "x"), ("ostia_monthly.nc", "longitude")],
)
def test_the_public_files_wrap(file, axis):
    assert lit_node.read(SHARED / file)[0].layout.geometry.periodic == [axis]
