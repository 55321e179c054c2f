"""NetCDF files, on a grid or a UGRID mesh, as trajectories."""

from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import xarray as xr

from lit_node.data.geometry import Geometry, Grid
from lit_node.data.layout import Layout
from lit_node.data.periodicity import wraps
from lit_node.data.trajectory import LazyStates, Trajectory
from lit_node.data.ugrid import read_mesh
from lit_node.errors import UserError, require
from lit_node.files import require_known_format

_TIME_NAMES = {"time", "times", "t", "valid_time"}
_SERIES_NAMES = {"trajectory", "traj", "series", "sample", "case", "run", "member", "batch", "sim"}
_CHANNEL_NAMES = {"channel", "channels", "component", "variable", "species", "field"}
_SPACE_NAMES = {"x", "y", "z", "lat", "lon", "latitude", "longitude"}


def read(
    path: str | Path,
    time: str | None = None,
    variables: Sequence[str] | None = None,
    series: str | None = None,
    periodic: Collection[str] | None = None,
) -> list[Trajectory]:
    """The trajectories in a NetCDF file. States are read as they are sliced.

    Args:
        path: The file.
        time: The time coordinate, if its name or units do not give it away.
        variables: The state. By default, every variable that spans time and the whole grid.
        series: The dimension that runs over trajectories, if its name does not give it away.
        periodic: The axes that wrap. By default, those along which the data joins up smoothly.
    """
    path = Path(path).expanduser()
    return trajectories_in(open_netcdf(path), path, time, variables, series, periodic)


def trajectories_in(
    dataset: xr.Dataset,
    path: Path,
    time: str | None,
    variables: Sequence[str] | None,
    series: str | None,
    periodic: Collection[str] | None,
) -> list[Trajectory]:
    time = _find_time(dataset, time, path)
    time_dim = str(dataset[time].dims[0])
    times = _read_times(dataset[time], path)
    order = np.argsort(times)
    if (np.diff(times) < 0).any():
        dataset, times = dataset.isel({time_dim: order}), times[order]

    fields = _find_fields(dataset, time_dim, variables, path)
    dims = [str(dim) for dim in next(iter(fields.values())).dims if dim != time_dim]
    series = _find_series(dims, series, path)
    space = [dim for dim in dims if dim != series]
    require(
        len(space) <= 2 or set(space) <= _SPACE_NAMES,
        f"{path} has the dimensions {space} besides time. If one of them runs over trajectories, "
        "name it with the option `series`.",
    )
    selections = [{series: i} for i in range(dataset.sizes[series])] if series else [{}]
    members = [
        [field.variable.isel(selection).transpose(time_dim, *space) for field in fields.values()]
        for selection in selections
    ]

    geometry: Geometry
    kept: tuple[slice, ...]
    if found := read_mesh(dataset, path):
        geometry, kept, coordinates = (
            found[0],
            (slice(None),),
            dict(zip("xy", found[1], strict=True)),
        )
        require(
            space == [*found[1][0].dims], f"The variables of {path} must lie on its mesh's nodes."
        )
    elif not space:
        geometry, kept, coordinates = Geometry.single_point(), (), {}
    else:
        sample = _sample(members, len(times), path)
        axes = {dim: _read_axis(dataset, dim, path) for dim in space}
        kept, wrapping = _find_periodic(dataset, axes, sample, periodic, path)
        mask = ~np.isnan(sample[:, *kept]).all((0, -1))
        require(mask.any(), f"{path} holds only missing values.")
        geometry = Grid(
            {dim: axes[dim][k] for dim, k in zip(space, kept, strict=True)}, wrapping, mask
        )
        coordinates = {dim: dataset[dim] for dim in space}
    described = {**fields, **coordinates, "time": dataset[time]}
    units = {
        name: str(item.attrs["units"]) for name, item in described.items() if "units" in item.attrs
    }
    known = dataset.filter_by_attrs(lit_node_role="input")
    layout = Layout(geometry, tuple(fields), tuple(map(str, known.data_vars)), units)
    inputs = [
        np.stack([each.isel(s) for each in known.values()], -1) if known else None
        for s in selections
    ]
    ours = series and "length" in dataset and "lit_node_format" in dataset.attrs
    lengths = dataset["length"].to_numpy() if ours else [len(times)] * len(members)
    return [
        Trajectory(
            name,
            times[:length],
            LazyStates(partial(_read_rows, member, kept, path), range(length), layout.shape),
            layout,
            held if held is None else held[:length],
        )
        for name, member, length, held in zip(
            _series_names(dataset, series, path), members, lengths, inputs, strict=True
        )
    ]


def open_netcdf(path: Path) -> xr.Dataset:
    require(path.is_file(), f"There is no file {path}. Check the path.")
    try:
        dataset = xr.open_dataset(
            path, engine="netcdf4", decode_times=False, decode_timedelta=False, cache=False
        )
    except (OSError, ValueError) as error:
        raise UserError(
            f"{path} is not a whole NetCDF file ({error.args[-1]}). "
            "Copy it again, or write it with xarray's to_netcdf."
        ) from error
    require_known_format(int(dataset.attrs.get("lit_node_format", 0)), path)
    # The library reads zeros past the end of a classic file.
    if np.fromfile(path, "S3", count=1)[0] == b"CDF":
        stored = sum(v.size * v.encoding["dtype"].itemsize for v in dataset.variables.values())
        require(stored <= path.stat().st_size, f"{path} is cut short. Copy it again.")
    return dataset


def _find_time(dataset: xr.Dataset, name: str | None, path: Path) -> str:
    lines = [str(key) for key, variable in dataset.variables.items() if variable.ndim == 1]
    if name is not None:
        require(
            name in lines, f"{path} has no 1-D variable {name!r}. `time` may be one of {lines}."
        )
        return name
    found = [key for key in lines if key.lower() in _TIME_NAMES] or [
        key
        for key in lines
        if dataset[key].attrs.get("axis") == "T"
        or " since " in str(dataset[key].attrs.get("units"))
    ]
    require(
        len(found) == 1,
        f"Cannot tell which variable of {path} holds the times. Set the option `time` to one of "
        f"{found or lines}, or add a time coordinate to the file.",
    )
    return found[0]


def _read_times(variable: xr.DataArray, path: Path) -> np.ndarray:
    require(variable.dtype.kind in "fiu", f"The times in {path} are text. Store them as numbers.")
    times = variable.to_numpy().astype(np.float64)
    require(np.isfinite(times).all(), f"{path} has missing times. Remove those snapshots.")
    unique, counts = np.unique(times, return_counts=True)
    if (counts > 1).any():
        raise UserError(f"{path} holds the time {unique[counts > 1][0]:g} twice. Remove one copy.")
    if variable.dtype == np.float32 and len(times) > 1:
        # Even steps that float32 has rounded would otherwise put noise into every derivative.
        even = np.linspace(times[0], times[-1], len(times))
        if np.abs(times - even).max() <= np.spacing(np.float32(np.abs(times).max())):
            times = even
    return times


def _find_fields(
    dataset: xr.Dataset, time_dim: str, names: Sequence[str] | None, path: Path
) -> dict[str, xr.DataArray]:
    """One array per channel, all with the same dimensions."""
    bounds = {variable.attrs.get("bounds") for variable in dataset.variables.values()}
    varying = {
        str(name): array
        for name, array in dataset.data_vars.items()
        if time_dim in array.dims
        and array.dtype.kind in "fiu"
        and name not in bounds
        and "lit_node_role" not in array.attrs
    }
    require(varying, f"No numeric variable of {path} runs along {time_dim!r}. Check `time`.")
    if names is None:
        most = max(array.ndim for array in varying.values())
        names = [name for name, array in varying.items() if array.ndim == most]
    names = [names] if isinstance(names, str) else names
    require(
        names and set(names) <= set(varying),
        f"`variables` is {list(names)}, but {path} offers {list(varying)}.",
    )
    fields = {}
    for name in names:
        array = varying[name]
        stacked = next((dim for dim in array.dims if str(dim).lower() in _CHANNEL_NAMES), None)
        if stacked is None:
            fields[name] = array
        else:
            for index, label in enumerate(array[stacked].to_numpy()):
                fields[f"{name}_{label}"] = array.isel({stacked: index})
    dims = {name: array.dims for name, array in fields.items()}
    require(
        len({frozenset(each) for each in dims.values()}) == 1,
        f"The variables of {path} lie on different grids: {dims}. Choose with `variables`.",
    )
    # A single depth or level is no axis.
    return {
        name: array.isel({d: 0 for d, size in array.sizes.items() if size == 1 and d != time_dim})
        for name, array in fields.items()
    }


def _find_series(dims: list[str], name: str | None, path: Path) -> str | None:
    if name is None:
        return next((dim for dim in dims if dim.lower() in _SERIES_NAMES), None)
    require(name in dims, f"{path} has no dimension {name!r}. `series` may be one of {dims}.")
    return name


def _series_names(dataset: xr.Dataset, series: str | None, path: Path) -> list[str]:
    if series is None:
        return [path.stem]
    labels = dataset[series].to_numpy()
    if labels.dtype.kind in "fiu" or len(set(labels)) < len(labels):
        return [f"{series}_{index}" for index in range(len(labels))]
    return list(labels.astype(str).tolist())


def _read_axis(dataset: xr.Dataset, dim: str, path: Path) -> np.ndarray:
    axis = dataset[dim].to_numpy()
    require(
        axis.dtype.kind in "fiu" and len(axis) >= 4,
        f"The dimension {dim!r} of {path} is no spatial axis: that needs 4 or more numeric "
        "coordinates. If it runs over trajectories, name it with the option `series`.",
    )
    axis = axis.astype(np.float64)
    require(
        (np.diff(axis) > 0).all() or (np.diff(axis) < 0).all(),
        f"The coordinate {dim!r} of {path} is not in order. Sort the file along it.",
    )
    return axis


def _find_periodic(
    dataset: xr.Dataset,
    axes: dict[str, np.ndarray],
    sample: np.ndarray,
    stated: Collection[str] | None,
    path: Path,
) -> tuple[tuple[slice, ...], list[str]]:
    """The part of each axis to keep, and the axes that wrap."""
    stated = [stated] if isinstance(stated, str) else stated
    require(
        set(stated or ()) <= set(axes),
        f"`periodic` is {list(stated or ())}, but the axes of {path} are {list(axes)}.",
    )
    kept, wrapping = [], []
    for index, dim in enumerate(axes, start=1):
        values = np.moveaxis(sample, index, 0)
        marked = dataset[dim].attrs.get("periodic")
        known = dim in stated if stated is not None else None if marked is None else marked == 1
        repeats_end = (
            marked is None
            and np.allclose(values[0], values[-1], rtol=1e-6, atol=0, equal_nan=True)
            and not np.allclose(values[0], values[1], rtol=1e-6, atol=0, equal_nan=True)
            and np.nanstd(values[0], axis=0).any()
        )
        periodic = wraps(values[:-1] if repeats_end else values) if known is None else known
        kept.append(slice(-1 if periodic and repeats_end else None))
        wrapping += [dim] if periodic else []
    return tuple(kept), wrapping


def _sample(members: list[list[xr.Variable]], length: int, path: Path) -> np.ndarray:
    """A few snapshots from all over the file."""
    picks = np.unique(np.linspace(0, len(members) * length - 1, 16).astype(int))
    return np.concatenate(
        [
            _read_rows(members[member], (), path, slice(row, row + 1))
            for member, row in zip(*np.divmod(picks, length), strict=True)
        ]
    )


def _read_rows(
    channels: list[xr.Variable], kept: tuple[slice, ...], path: Path, rows: slice
) -> np.ndarray:
    try:
        values = np.stack([channel[rows].to_numpy()[:, *kept] for channel in channels], -1)
    except (OSError, RuntimeError) as error:
        raise UserError(f"{path} is damaged ({error}). Copy it again.") from error
    require(not np.isinf(values).any(), f"{path} holds infinite values. Mark them as missing.")
    return values if values.dtype == np.float32 else values.astype(np.float64, copy=False)
