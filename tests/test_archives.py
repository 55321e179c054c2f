"""NetCDF, HDF5, NumPy and MATLAB files as archives and solvers lay them out."""

from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pandas as pd
import pytest
import scipy.io
import xarray as xr
from helpers import SHARED, needs_shared
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import lit_node
from lit_node.data.layout import Layout
from lit_node.readers.initial import read_for
from lit_node.support.errors import UserError

T, X, Y = np.arange(12) / 4, np.linspace(0, 1, 6), np.linspace(0, 2, 5)
U = np.sin(3 * X[:, None] - T[:, None, None]) * (1 + Y)
RANDOM = np.random.default_rng(0)


def saved(dataset, path="d.nc", **options):
    dataset.to_netcdf(path)
    return lit_node.read(path, **options)


def runs(**more):
    values = U * np.arange(1, 4)[:, None, None, None]
    return xr.Dataset(
        {"u": (("run", "time", "x", "y"), values), **more}, {"time": T, "x": X, "y": Y}
    )


def says(trajectory, *words):
    return any(all(word in note for word in words) for note in trajectory.notes)


PACKINGS = {
    "the default fill": ("f4", {}),
    "a valid range": ("f4", {"valid_range": np.float32([-1, 2])}),
    "a valid minimum": ("f8", {"valid_min": 0.0}),
    "a missing value": ("f4", {"missing_value": np.float32(-999)}),
    "packed": ("i2", {"scale_factor": 0.01, "add_offset": 1.0, "_FillValue": np.int16(-99)}),
    "packed, with a range": ("i2", {"scale_factor": 0.01, "valid_range": np.int16([-50, 200])}),
    "unsigned": ("i1", {"scale_factor": 0.03, "add_offset": -3.5, "_Unsigned": "true"}),
}


@pytest.mark.parametrize("packing", PACKINGS)
def test_missing_and_packed_values_read_as_netcdf4_reads_them(packing):
    dtype, attrs = PACKINGS[packing]
    with netCDF4.Dataset("d.nc", "w") as file:
        for name, axis in zip("txy", (T, X, Y), strict=True):
            file.createDimension(name, len(axis))
            file.createVariable(name, "f8", (name,))[:] = axis
        u = file.createVariable("u", dtype, tuple("txy"), fill_value=attrs.get("_FillValue"))
        u.setncatts({key: value for key, value in attrs.items() if key != "_FillValue"})
        u[:] = U if dtype == "i1" else np.ma.masked_where((Y == 0) & (U < 9), U)
        expected = u[:].filled(np.nan)
        u.set_auto_maskandscale(False)
        stored = u[:]
    Path("copy.h5").write_bytes(Path("d.nc").read_bytes())
    with h5py.File("bare.h5", "w") as file:
        file.update(t=T, x=X, y=Y, u=stored)
        file["u"].attrs.update({"_FillValue": stored[0, 0, 0]} if dtype == "i2" else {})
        file["u"].attrs.update(attrs)
    for path in ("d.nc", "copy.h5", "bare.h5"):
        (found,) = lit_node.read(path)
        assert_allclose(found.states[:][..., 0], expected, rtol=1e-6)
        assert found.layout.geometry.mask.tolist() == np.isfinite(expected).any(0).ravel().tolist()


def test_levels_become_channels_beside_surface_fields():
    levels, dims = (
        U[:, None] * np.arange(1, 5)[:, None, None],
        ("valid_time", "latitude", "longitude"),
    )
    dataset = xr.Dataset(
        {"t": ((dims[0], "pressure_level", *dims[1:]), levels), "t2m": (dims, -U)},
        dict(zip(dims, (pd.date_range("2020", periods=12), X, Y), strict=True))
        | {"pressure_level": [1000.0, 850, 500, 250], "number": 0, "time": pd.Timestamp("2019")},
    )
    (found,) = saved(dataset)
    assert found.names == ["t_1000", "t_850", "t_500", "t_250", "t2m"]
    assert_array_equal(found.states[:], np.stack([*levels.swapaxes(0, 1), -U], -1))
    (one,) = lit_node.read("d.nc", variables=["t_500"])
    assert_array_equal(one.states[:][..., 0], 3 * U)
    assert says(one, "'t2m'", "`variables`")


def test_final_and_preliminary_releases_are_merged():
    both = np.stack([U, U], 1)
    both[8:, 0] = both[:8, 1] = np.nan
    dataset = xr.Dataset({"u": (("time", "expver", "x", "y"), both)}, {"time": T, "expver": [1, 5]})
    assert_array_equal(saved(dataset)[0].states[:][..., 0], U)


def test_members_are_series_and_stations_are_variables():
    values = RANDOM.normal(size=(12, 5, 4))
    dims, names = ("time", "realization", "place"), ["Oslo", "Rome", "Bern", "Riga"]
    found = saved(xr.Dataset({"T": (dims, values)}, {"time": T, "place": names}))
    assert found[0].names == [f"T_{name}" for name in names]
    assert_array_equal([each.states[:] for each in found], values.swapaxes(0, 1))
    placed = {"lat": ("n", X[:5]), "lon": ("n", Y), "time": T}
    (stations,) = saved(xr.Dataset({"T": (("n", "time"), values[..., 0].T)}, placed), "e.nc")
    assert_array_equal(stations.states[:], values[..., 0])


def test_what_is_constant_in_each_run_and_differs_between_runs_is_an_input():
    depth = RANDOM.random((3, 6, 5))
    dataset = runs(
        Re=("run", [10, 20, 40]),
        nu=(("run", "time"), np.outer([1, 2, 3], np.ones(12))),
        seed=("run", [7, 3, 5]),
        g=("run", [9.8] * 3),
        energy=(("run", "time"), RANDOM.random((3, 12))),
        depth=(("run", "x", "y"), depth),
        u0=(("run", "x", "y"), depth),
    )
    found = saved(dataset)
    layout = found[0].layout
    assert (layout.input_names, layout.names, layout.given) == (
        ("Re", "nu"),
        ("u", "depth"),
        ("depth",),
    )
    assert [each.inputs[-1].tolist() for each in found] == [[10, 1], [20, 2], [40, 3]]
    assert_array_equal(found[2].states[:][..., 1], np.broadcast_to(depth[2], U.shape))
    assert all(says(found[0], "Left out", repr(name)) for name in ("seed", "g", "energy", "u0"))


def test_signals_and_forcing_fields_are_inputs_when_named():
    dataset = runs(gust=("time", T**2), heat=(("time", "x"), U[..., 0])).isel(
        time=slice(None, None, -1)
    )
    found = saved(dataset, inputs=["gust", "heat"])[1]
    assert (found.layout.input_names, found.layout.given) == (("gust",), ("heat",))
    assert_array_equal(found.inputs[:, 0], T**2)
    assert_array_equal(found.states[:], np.stack([2 * U, U[..., :1] + 0 * U], -1))
    assert says(found, "sorted")


def test_a_parameter_may_label_the_runs_or_lie_in_each_file():
    sweep = runs().rename(run="Pe").assign_coords(Pe=[5.0, 1, 2])
    assert [each.inputs[0, 0] for each in saved(sweep)] == [5, 1, 2]
    np.savez("sweep.npz", u=sweep.u, t=T, x=X, y=Y, Pe=[1.0, 2, 5])
    assert [each.inputs[0, 0] for each in lit_node.read("sweep.npz")] == [1, 2, 5]
    for index, value in enumerate((5.0, 1.0)):
        sweep.isel(Pe=index, drop=True).assign(Pe=value).to_netcdf(f"r{index}.nc")
        scipy.io.savemat(f"r{index}.mat", {"u": U, "t": T, "x": X, "y": Y, "Pe": value})
        pd.DataFrame({"t": T, "u": np.cos(T), "Pe": value}).to_csv(f"r{index}.csv", index=False)
    for suffix in ("nc", "mat", "csv"):
        found = lit_node.read(f"r*.{suffix}")
        assert [(each.names, each.inputs[0, 0]) for each in found] == [(["u"], 5), (["u"], 1)]


@pytest.mark.parametrize("suffix", ["npz", "mat", "h5", "nc"])
def test_a_complex_field_is_two_channels(suffix):
    arrays = {"tt": T, "x": X, "psi": U[..., 0] + 2j * U[..., 1]}
    if suffix == "h5":
        with h5py.File("d.h5", "w") as file:
            file.update(arrays)
    elif suffix == "nc":
        dataset = xr.Dataset({"psi": (("tt", "x"), arrays["psi"])}, {"tt": T, "x": X})
        dataset.to_netcdf("d.nc", auto_complex=True)
    else:
        np.savez("d.npz", **arrays) if suffix == "npz" else scipy.io.savemat("d.mat", arrays)
    (found,) = lit_node.read(f"d.{suffix}")
    assert (found.names, found.times.tolist()) == (["psi_real", "psi_imag"], T.tolist())
    assert_array_equal(found.states[:], U[..., :2] * [1, 2])


def test_a_square_is_asked_about_unless_meshgrid_shows_its_order():
    y = np.linspace(0, 9, 6)
    u = np.meshgrid(X, y)[0] + T[:, None, None]
    np.savez("square.npz", t=T, x=X, y=y, u=u)
    np.savez("shown.npz", t=T, u=u, **dict(zip("xy", np.meshgrid(X, y), strict=True)))
    with pytest.raises(UserError, match=r"`axes` to \[t,x,y\], or to \[t,y,x\]"):
        lit_node.read("square.npz")
    for (found,) in (lit_node.read("square.npz", axes=["t", "y", "x"]), lit_node.read("shown.npz")):
        geometry = found.layout.geometry
        assert_allclose(found.states[0].ravel(), geometry.points[:, geometry.axis_names.index("x")])


@pytest.mark.parametrize("suffix", ["nc", "npz"])
def test_a_curvilinear_grid_keeps_its_places_and_its_area(suffix):
    radius, turn = np.meshgrid(1 + X, Y / 2, indexing="ij")
    places = {"x": radius * np.cos(turn), "y": radius * np.sin(turn)}
    u = places["x"] + T[:, None, None]
    np.savez("d.npz", u=u, t=T, **places)
    coordinates = {name: (("j", "i"), each) for name, each in places.items()}
    xr.Dataset({"u": (("t", "j", "i"), u)}, coordinates | {"t": T}).to_netcdf("d.nc")
    (found,) = lit_node.read(f"d.{suffix}")
    assert_allclose(found.states[0][:, 0], found.layout.geometry.points[:, 0])
    assert found.layout.geometry.volume == pytest.approx(4 * 1.5 * np.sin(0.25))


def test_dedalus_with_a_stretched_axis_and_a_vector():
    z = -np.cos(np.pi * (np.arange(5) + 0.5) / 5)
    with h5py.File("d.h5", "w") as file:
        scales = {"iteration": np.arange(12) * 9, "sim_time": T, "x_hash_1": X, "z_hash_2": z}
        for key, line in (scales | {"constant": [0.0]}).items():
            file.create_dataset(f"scales/{key}", data=line).make_scale(key.split("_hash")[0])
        tasks = {"b": U, "u": np.stack([2 * U, 3 * U], 1), "mean": U[:, :1, :1]}
        for name, values in tasks.items():
            dims = file.create_dataset(f"tasks/{name}", data=values).dims
            space = ["constant"] * 2 if name == "mean" else list(scales)[2:]
            for axis, key in zip((0, 0, -2, -1), [*list(scales)[:2], *space], strict=True):
                dims[axis % values.ndim].attach_scale(file[f"scales/{key}"])
                dims[axis % values.ndim].label = key.split("_hash")[0] if axis else "t"
    (found,) = lit_node.read("d.h5")
    assert (found.names, found.times.tolist()) == (["b", "u_0", "u_1"], T.tolist())
    assert_array_equal(found.states[:], U[..., None] * [1, 2, 3])
    assert_array_equal(found.layout.geometry.axes["z"], z)
    assert says(found, "'mean'", "`inputs`")


def test_the_wells_scalars_static_fields_and_uniform_axes():
    speed, pressure = RANDOM.random((2, 6, 5)), np.stack([U, -U])
    for reynolds in (100, 5000):
        with h5py.File(f"re{reynolds}.hdf5", "w") as file:
            file.update({"dimensions/time": T, "dimensions/x": X, "dimensions/y": Y})
            for key, values, varies in (
                ("scalars/Re", float(reynolds), (False, False)),
                ("t0_fields/c", pressure[..., :1], (True, True)),
                ("t0_fields/p", pressure, (True, True)),
                ("t0_fields/speed", speed, (True, False)),
            ):
                file[key] = values
                file[key].attrs.update(sample_varying=varies[0], time_varying=varies[1])
    found = lit_node.read("*.hdf5")
    assert [each.inputs[0, 0] for each in found] == [100, 100, 5000, 5000]
    assert (found[3].names, found[3].layout.given) == (["c", "p", "speed"], ("speed",))
    expected = np.broadcast_arrays(-U[..., :1], -U, speed[1])
    assert_array_equal(found[3].states[:], np.stack(expected, -1))


def test_the_fno_layout_and_pdebench_with_a_clock_per_run():
    u = RANDOM.random((3, 6, 6, 12))
    scipy.io.savemat("fno.mat", {"a": u[..., 0], "u": u, "t": T})
    found = lit_node.read("fno.mat")
    assert_array_equal(found[1].states[:], u[1].transpose(2, 0, 1)[..., None])
    velocity = RANDOM.random((3, 12, 6, 6, 2))
    with h5py.File("ns.h5", "w") as file:
        file.update(velocity=velocity, force=velocity[:, 0], t=T + np.arange(3)[:, None])
    found = lit_node.read("ns.h5")
    assert_array_equal(found[2].times, T + 2)
    assert_array_equal(found[2].states[5], np.concatenate([velocity[2, 5], velocity[2, 0]], -1))


def write_part(name, suffix, rows, values=U):
    t, u = T[rows], values[rows]
    if suffix == "csv":
        pd.DataFrame({"t": t, "a": u[:, 0, 0], "b": u[:, 1, 1]}).to_csv(f"{name}.csv", index=False)
    elif suffix == "npz":
        np.savez(name, t=t.squeeze(), x=X, y=Y, u=u[0] if len(t) == 1 else u)
    else:
        dataset = xr.Dataset({"u": (("time", "x", "y"), u)}, {"time": t, "x": X, "y": Y})
        dataset.squeeze().to_netcdf(f"{name}.nc")


@settings(max_examples=12)
@given(
    st.sampled_from(["nc", "npz", "csv"]), st.sampled_from([1, 3, 4]), st.booleans(), st.randoms()
)
def test_a_run_cut_into_files_reads_back_whole(tmp_path_factory, suffix, length, restarts, random):
    folder, length = tmp_path_factory.mktemp("parts"), max(length, 3 * (suffix == "csv"))
    starts = random.sample(range(0, 12, length), 12 // length)
    for number, start in enumerate(starts):
        rows = slice(max(0, start - (restarts and length > 1)), start + length)
        write_part(folder / f"part_{number}", suffix, rows)
    (found,) = lit_node.read(folder)
    expected = U[:, [0, 1], [0, 1]] if suffix == "csv" else U[..., None]
    assert_array_equal(found.times, T)
    assert_allclose(found.states[:], expected, atol=1e-12)
    assert_allclose(found.states[2:11:4], expected[2:11:4], atol=1e-12)


def test_only_files_that_follow_on_are_joined():
    for run, values in (("a", U), ("b", -U)):
        write_part(f"two_{run}_1", "nc", slice(6), values)
        write_part(f"two_{run}_2", "nc", slice(6, 12), values)
    first, second = lit_node.read("two_*.nc")
    assert (first.name, second.name) == ("two_a", "two_b")
    assert_array_equal(second.states[:][..., 0], -U)
    for name, rows, values in (("gap", slice(8, 12), U), ("jump", slice(6, 12), U + 9)):
        write_part(f"{name}_1", "nc", slice(6))
        write_part(f"{name}_2", "nc", rows, values)
        found = lit_node.read(f"{name}_*.nc")
        assert len(found) == 2
        assert says(found[0], "do not follow on")


def test_a_model_of_the_last_release_keeps_a_trajectory_per_file():
    write_part("part_1", "nc", slice(6))
    write_part("part_2", "nc", slice(6, 12))
    stored = lit_node.read("*.nc")[0].layout.to_dict()
    assert len(read_for(Layout.from_dict(stored), "*.nc", {})) == 1
    older = {key: stored[key] for key in ("geometry", "names", "input_names", "units")}
    found = read_for(Layout.from_dict(older), "*.nc", {})
    assert [each.name for each in found] == ["part_1", "part_2"]


def test_a_file_for_each_variable_and_period():
    for name, values in (("u", U), ("v", -U)):
        for number, start in enumerate(("2000-01-01", "2000-01-07")):
            clock = ("time", np.arange(6), {"units": f"days since {start}", "calendar": "noleap"})
            part = values[6 * number : 6 * number + 6]
            xr.Dataset({name: (("time", "x", "y"), part)}, {"time": clock}).to_netcdf(
                f"{name}{number}.nc"
            )
    (found,) = lit_node.read("*.nc")
    assert (found.names, found.times.tolist()) == (["u", "v"], list(range(12)))
    assert_array_equal(found.states[:], np.stack([U, -U], -1))
    Path("v1.nc").unlink()
    with pytest.raises(UserError, match="other runs or times"):
        lit_node.read("*.nc")


def test_hdf5_with_a_group_or_a_file_for_each_snapshot_or_run():
    with h5py.File("steps.h5", "w") as steps, h5py.File("runs.h5", "w") as several:
        for number, (time, state) in enumerate(zip(T, U, strict=True)):
            steps[f"step_{number}/u"] = state
            steps[f"step_{number}"].attrs["time"] = time
            with h5py.File(f"out{number}.h5", "w") as file:
                file.update(x=X, y=Y, u=state)
                file.attrs["time"] = time
        for number in range(3):
            several.update({f"run{number}/u": number * U, f"run{number}/Re": 10.0 * number})
        steps.update(x=X, y=Y)
        several.update(x=X, y=Y, t=T)
    for found in (
        *lit_node.read("steps.h5"),
        *lit_node.read("out*.h5"),
        lit_node.read("runs.h5")[1],
    ):
        assert_array_equal(found.times, T)
        assert_array_equal(found.states[:][..., 0], U)
    assert found.inputs[0].tolist() == [10]


def test_each_forecast_of_a_set_is_a_trajectory():
    valid = (("time", "step"), T + np.arange(3)[:, None], {"standard_name": "time"})
    dataset = runs().rename(time="step").rename(run="time")
    found = saved(dataset.assign_coords(time=[0, 1, 2], valid_time=valid))
    assert_array_equal(found[2].times, T + 2)
    assert_array_equal(found[2].states[:][..., 0], 3 * U)


def test_snapshots_without_times_count_from_zero():
    for number, state in enumerate(U):
        np.save(f"frame_{number}.npy", state)
    (found,) = lit_node.read("*.npy", axes=["x", "y"])
    assert found.times.tolist() == list(range(12))
    assert_array_equal(found.states[:][..., 0], U)
    assert says(found, "count from 0")


@pytest.mark.parametrize("sizes", [(9, 60000, 60000), (2 * 10**9, 8, 8), (10**6, 9, 8, 8)])
def test_a_file_past_the_limits_is_refused_before_it_is_read(sizes):
    dims = ("run", "time", "x", "y")[-len(sizes) :]
    with netCDF4.Dataset("d.nc", "w") as file:
        for dim, size in zip(dims, sizes, strict=True):
            file.createDimension(dim, size)
            line = file.createVariable(dim, "f8", (dim,), chunksizes=(8,) if size > 1e5 else None)
            line[: min(size, 60000) if size < 1e5 else 1] = np.arange(size if size < 1e5 else 1)
        file.createVariable("u", "f4", dims, chunksizes=(1,) * (len(dims) - 2) + (8, 8))
    with pytest.raises(UserError, match=r"limit is|from 1 to"):
        lit_node.read("d.nc")


@needs_shared
def test_the_public_archives():
    files = sorted((SHARED / "exports" / "nemo").iterdir())
    (ocean,) = lit_node.read(files[0].parent)
    assert ocean.layout.clock.dates(ocean.times) == [f"2015-0{m}-16 00:00:00" for m in (1, 2, 3)]
    for state, path in zip(ocean.states[:], files, strict=True):
        with netCDF4.Dataset(path) as file:
            assert_array_equal(state[..., 0], file["tos"][0].filled(np.nan))
    # The oceans cover 71% of the Earth.
    assert ocean.layout.geometry.volume / (360**2 / np.pi) == pytest.approx(0.71, abs=0.01)
    (wave,) = lit_node.read(SHARED / "exports" / "NLS.mat")
    stored = scipy.io.loadmat(SHARED / "exports" / "NLS.mat")
    assert_array_equal(wave.states[:] @ [1, 1j], stored["uu"].T)
    assert_array_equal(wave.times, stored["tt"][0])
