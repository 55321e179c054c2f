"""Latitude and longitude lie on a sphere."""

from pathlib import Path

import numpy as np
import pytest
import torch
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics.pairwise import haversine_distances

import lit_node
from lit_node.data.geometry import Grid
from lit_node.data.layout import Layout
from lit_node.data.writer import write_trajectories
from lit_node.readers.initial import read_for, read_initial_state
from lit_node.support.errors import UserError

LAT, LON = np.linspace(-87.5, 87.5, 36), np.arange(72) * 5.0
SST = np.cos(np.radians(LAT))[:, None] + np.sin(np.radians(LON) - np.arange(5)[:, None, None])
GLOBE = xr.Dataset(
    {"sst": (("time", "lat", "lon"), SST)}, {"time": range(5), "lat": LAT, "lon": LON}
)


def saved(dataset, path="d.nc"):
    dataset.to_netcdf(path)
    return lit_node.read(path)[0]


@pytest.fixture(params=["lat, lon", "lon, lat", "curvilinear"])
def globe(request):
    if request.param != "curvilinear":
        return saved(GLOBE.transpose("time", *request.param.split(", ")))
    places = np.meshgrid(LAT, LON, indexing="ij")
    curved = {name: (("y", "x"), each) for name, each in zip(("lat", "lon"), places, strict=True)}
    return saved(xr.Dataset({"sst": (("time", "y", "x"), SST)}, curved | {"time": range(5)}))


def angles(geometry):
    return geometry.points[:, [geometry.axis_names.index(name) for name in ("lat", "lon")]].numpy()


def test_weights_are_areas(globe):
    geometry = globe.layout.geometry
    polar = geometry.weights[np.abs(angles(geometry)[:, 0]) > 60].sum() / geometry.volume
    assert polar == pytest.approx(1 - np.sin(np.pi / 3), rel=2e-3)
    assert geometry.volume == pytest.approx(360**2 / np.pi, rel=2e-3)
    assert geometry.periodic in (["lon"], ["x"])


def test_distances_are_great_circles_and_kernels_positive_definite(globe):
    geometry = globe.layout.geometry
    some = torch.randperm(geometry.size, generator=torch.Generator().manual_seed(0))[:200]
    arcs = haversine_distances(np.radians(angles(geometry)[some]))
    assert_allclose(geometry.squared_distances(some, some).sqrt(), np.degrees(arcs), atol=1e-4)
    chords = np.degrees(2 * np.sin(arcs / 2))
    assert_allclose(
        geometry.kernel(some, 40)[:, some], np.exp(-((chords / 40) ** 2) / 2), atol=1e-9
    )
    assert torch.linalg.eigvalsh(geometry.kernel_between(some, 90)).min() > -1e-9


def test_a_reading_finds_its_point_whichever_way_longitude_counts(globe):
    geometry = globe.layout.geometry
    places = np.array([[12, -91], [88, 359], [120, 0]], float)
    found = geometry.nearest(places if geometry.axis_names[0] == "lat" else places[:, ::-1].copy())
    assert (angles(geometry)[found[:2]].tolist(), found[2]) == ([[12.5, 270], [87.5, 0]], -1)


def test_a_checkpoint_and_an_output_keep_the_sphere(globe):
    write_trajectories(Path("out.nc"), [globe])
    for layout in (Layout.from_dict(globe.layout.to_dict()), lit_node.read("out.nc")[0].layout):
        assert layout.geometry.describe() == globe.layout.geometry.describe()
        assert_array_equal(layout.geometry.weights, globe.layout.geometry.weights)


def test_a_model_that_was_trained_on_flat_degrees_keeps_them():
    # Release 0.2.0 took the two poles, whose values are alike, for one repeated point.
    flat = Layout(Grid({"lat": LAT[:-1], "lon": LON}, ["lat", "lon"]), ("sst",))
    GLOBE.to_netcdf("d.nc")
    assert read_for(flat, "d.nc", {})[0].layout.geometry is flat.geometry


def test_a_map_about_another_meridian_is_rolled_and_another_region_refused():
    model = saved(GLOBE).layout
    turned = GLOBE.assign_coords(lon=(LON + 180) % 360 - 180).sortby("lon").sortby("lat", False)
    turned.to_netcdf("turned.nc")
    assert_array_equal(read_initial_state(Path("turned.nc"), model, {})[0].states[:][..., 0], SST)
    tropics = saved(GLOBE.isel(lat=slice(14, 22)), "tropics.nc").layout
    GLOBE.isel(lat=slice(28, 36)).to_netcdf("arctic.nc")
    with pytest.raises(UserError, match="other coordinates"):
        read_initial_state(Path("arctic.nc"), tropics, {})
