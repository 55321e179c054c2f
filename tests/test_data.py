from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import SHARED, grid_layout, needs_shared, waves
from hypothesis import given
from hypothesis import strategies as st

import lit_node
from lit_node.data.splits import split_trajectories
from lit_node.data.statistics import Statistics
from lit_node.data.trajectory import LazyStates, Trajectory
from lit_node.evaluation.scores import ErrorMeter
from lit_node.support.errors import UserError
from lit_node.training.segments import Segments, SegmentSampler


def read(dataset, saving=None, **options):
    dataset.to_netcdf("data.nc", **(saving or {}))
    return lit_node.read("data.nc", **options)


def counting(length, offset=0):
    times = np.arange(length, dtype=float)
    states = np.tile((times + offset)[:, None, None], (1, 4, 1))
    return Trajectory(str(offset), times, states, grid_layout(4))


def with_end_point(dataset):
    longer = dataset.isel(x=[*range(16), 0])
    return longer.assign_coords(x=np.arange(17) * np.pi / 8)


SAVED = {
    "clean": lambda d: d,
    "time last": lambda d: d.transpose("x", "y", "time"),
    "time reversed": lambda d: d.isel(time=slice(None, None, -1)),
    "time named t": lambda d: d.rename(time="t"),
    "time as a variable": lambda d: d.rename_dims(time="step").reset_index("time"),
    "float32 times": lambda d: d.assign_coords(time=d.time.astype("f4")),
    "single level": lambda d: d.expand_dims(depth=[5.0]),
    "a diagnostic beside": lambda d: d.assign(energy=d["T"].mean(("x", "y"))),
    "end point repeated": with_end_point,
}


@pytest.mark.parametrize("saved", SAVED)
def test_files_as_people_save_them(saved):
    (trajectory,) = read(SAVED[saved](waves()))
    np.testing.assert_allclose(trajectory.states[:][..., 0], waves()["T"])
    np.testing.assert_allclose(np.diff(trajectory.times), 0.1, rtol=1e-7)
    assert trajectory.names == ["T"]
    assert trajectory.layout.geometry.periodic == ["x", "y"]


def test_bounded_axes_series_and_mask():
    dataset = waves(series=3).isel(x=slice(11)).copy(deep=True)
    dataset["T"][:, :, 4, 5] = np.nan
    trajectories = read(dataset)
    geometry = trajectories[0].layout.geometry
    assert (len(trajectories), geometry.periodic) == (3, ["y"])
    assert (~geometry.mask).nonzero().tolist() == [[4 * 12 + 5]]
    assert lit_node.read("data.nc", periodic=[])[0].layout.geometry.periodic == []


@needs_shared
def test_sea_surface_temperature():
    (trajectory,) = lit_node.read(SHARED / "ostia_monthly.nc")
    geometry = trajectory.layout.geometry
    assert trajectory.states.shape == (54, 18, 432, 1)
    assert geometry.periodic == ["longitude"]
    assert float((~geometry.mask).double().mean()) == pytest.approx(0.26, abs=0.01)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda d: d.isel(time=[0, 1, 1, 2]), {}, "twice"),
        (lambda d: d.rename(time="k"), {}, "option `time`"),
        (lambda d: d, {"variables": ["rho"]}, r"offers \['T'\]"),
        (lambda d: d, {"periodic": ["z"]}, "axes"),
        (lambda d: d.expand_dims(k=5, axis=1), {}, "`series`"),
        (lambda d: d * np.nan, {}, "only missing"),
        (lambda d: d * np.inf, {}, "infinite"),
        (lambda d: d.assign_attrs(lit_node_format=99), {}, "Upgrade"),
    ],
)
def test_unclear_files_name_the_cause(change, options, message):
    with pytest.raises(UserError, match=message):
        read(change(waves()), **options)


@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_truncated_file(kind):
    waves().to_netcdf("whole.nc", format=kind)
    Path("half.nc").write_bytes(Path("whole.nc").read_bytes()[:30000])
    with pytest.raises(UserError, match="Copy it again"):
        lit_node.read("half.nc")


@given(st.slices(12), st.slices(12))
def test_lazy_states_slice_as_arrays_do(first, second):
    array = np.arange(36.0).reshape(12, 3)
    lazy = LazyStates(array.__getitem__, range(12), (3,))
    np.testing.assert_array_equal(lazy.view(first)[second], array[first][second])
    np.testing.assert_array_equal(lazy[-1, 1:], array[-1, 1:])
    np.testing.assert_array_equal(lazy[[5, 2], 1], array[[5, 2], 1])


@given(st.lists(st.integers(14, 60), min_size=1, max_size=7), st.integers(2, 8))
def test_segments_stay_inside_the_training_split(lengths, snapshots):
    splits = split_trajectories([counting(n, 100 * i) for i, n in enumerate(lengths)])
    segments = Segments(splits.train)
    batch = segments[segments.draw(200, snapshots, np.random.default_rng(0)), snapshots]
    values = batch.states[:, :, 0, 0]
    assert (values.diff() == 1).all()
    val, test = (
        {value for case in cases for value in case.trajectory.states[:, 0, 0]}
        for cases in (splits.val, splits.test)
    )
    assert val and test and not val & test
    assert not set(values.flatten().tolist()) & (val | test)


def test_ranks_share_out_one_list_that_changes_with_the_epoch():
    def origins(epoch, size, rank=0, ranks=1):
        segments = Segments([counting(500)])
        sampler = SegmentSampler(segments, lambda: (epoch, 0, 3), size, 1, 0, rank, ranks)
        return next(iter(sampler))[0][:, 1].tolist()

    assert sorted(origins(0, 2, 0, 2) + origins(0, 2, 1, 2)) == sorted(origins(0, 4))
    assert origins(0, 4) != origins(1, 4)


def test_statistics_of_a_small_fluctuation_on_a_large_mean():
    states = 1e8 + np.random.default_rng(0).normal(size=(30, 4, 2))
    states[..., 1], states[3, 2, 0] = 7, np.nan
    trajectory = Trajectory("a", np.arange(30) / 2, states, grid_layout(4, channels=2))
    statistics = Statistics.of([trajectory])
    np.testing.assert_allclose(statistics.scale, [np.nanstd(states[..., 0]), 1])
    speed = np.sqrt(np.nanmean(np.square(2 * np.diff(states[..., 0], axis=0))))
    assert float(statistics.rate_scale[0] * statistics.scale[0]) == pytest.approx(speed, rel=1e-6)
    assert statistics.evolving.all(0).tolist() == [True, False]


def test_time_differences_stand_in_for_a_solver():
    (trajectory,) = read(waves())
    exact = -np.cos(waves().x.values[:, None] - trajectory.times[:, None, None])
    exact = exact * (2 + np.cos(waves().y.values + 0.3))
    np.testing.assert_allclose(torch.stack(list(trajectory.rates()))[..., 0], exact, atol=0.011)


@pytest.mark.parametrize(("norm", "expected"), [("relative_l2", 1 / 282), ("fluctuation", 0.5)])
def test_error_norms(norm, expected):
    truth = torch.full((4, 1), 282.0, dtype=torch.float64)
    truth[0] = torch.nan
    meter = ErrorMeter(norm, grid_layout(4), torch.full((4, 1), 280.0).double(), (2, 2))
    for index in range(2):
        meter.update(index, torch.stack([truth + 1, truth * torch.nan]), truth)
    near, lost = meter.curves(np.array([5.0, 6.0]), 1)
    assert near.mean == pytest.approx(expected)
    assert (lost.mean, lost.blow_up_time) == (np.inf, 5)
