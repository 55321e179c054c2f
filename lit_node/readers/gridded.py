"""Labelled arrays as trajectories: NetCDF and Zarr, and whatever other readers have labelled."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from lit_node.data.geometry import Geometry, Grid
from lit_node.data.layout import Layout
from lit_node.data.mesh import Mesh
from lit_node.data.trajectory import LazyStates, Trajectory
from lit_node.data.ugrid import read_mesh
from lit_node.readers.options import Options
from lit_node.readers.periodicity import wraps
from lit_node.support.errors import UserError, require
from lit_node.support.files import require_known_format

TIME_NAMES = {"time", "times", "t", "valid_time"}
_SERIES_NAMES = {"trajectory", "traj", "series", "sample", "case", "run", "member", "batch", "sim"}
_CHANNEL_NAMES = {"channel", "channels", "component", "variable", "species", "field"}
_UNDECODED: Any = {"decode_times": False, "decode_timedelta": False, "cache": False}
_SPACE_NAMES = {"x", "y", "z", "lat", "lon", "latitude", "longitude"}


def read_file(path: Path, options: Options) -> list[Trajectory]:
    if path.suffix.lower() != ".zarr":
        return trajectories_in(open_netcdf(path), path, options)
    try:
        dataset = xr.open_dataset(path, engine="zarr", consolidated=False, **_UNDECODED)
    except (OSError, ValueError, KeyError) as error:
        raise UserError(
            f"{path} is not a whole Zarr store. Write it with xarray's to_zarr."
        ) from error
    return trajectories_in(dataset, path, options)


def trajectories_in(
    dataset: xr.Dataset, path: Path, options: Options, mesh: Mesh | None = None
) -> list[Trajectory]:
    escaped = {k: v.attrs.get("lit_node_name") for k, v in dataset.data_vars.items()}
    dataset = dataset.rename({k: v for k, v in escaped.items() if v and v not in dataset})
    time = _find_time(dataset, options.time, path)
    time_dim, times = str(dataset[time].dims[0]), _read_times(dataset[time], path)
    if (np.diff(times) < 0).any():
        dataset, times = dataset.isel({time_dim: np.argsort(times)}), np.sort(times)
    known = options.inputs or list(map(str, dataset.filter_by_attrs(lit_node_role="input")))
    require(
        set(known) <= set(dataset.variables),
        f"`inputs` is {known}, but {path} holds {list(dataset)}.",
    )

    fields = _find_fields(dataset.drop_vars(known), time_dim, options.variables, path)
    dims = [str(dim) for dim in next(iter(fields.values())).dims if dim != time_dim]
    series = _find_series(dims, options.series, path)
    space = [dim for dim in dims if dim != series]
    require(
        len(space) <= 2 or set(space) <= _SPACE_NAMES,
        f"{path} has the dimensions {space} besides time. If one of them runs over trajectories, "
        "name it with the option `series`.",
    )
    selections = [{series: i} for i in range(dataset.sizes[series])] if series else [{}]
    members = [
        partial(
            _read_rows, [f.variable.isel(each) for f in fields.values()], [time_dim, *space], path
        )
        for each in selections
    ]
    geometry, kept, coordinates = _find_geometry(
        dataset, space, members, len(times), path, options, mesh
    )
    described = {**fields, **coordinates, "time": dataset[time]}
    units = {
        name: str(item.attrs["units"]) for name, item in described.items() if "units" in item.attrs
    }
    layout = Layout(geometry, tuple(fields), tuple(known), units)

    ours = series and "length" in dataset and "lit_node_format" in dataset.attrs
    lengths = dataset["length"].to_numpy() if ours else [len(times)] * len(members)
    trajectories = []
    for number, name in enumerate(_series_names(dataset, series, path)):
        length, inputs = lengths[number], None
        if known:
            columns = [
                dataset[key].isel(selections[number], missing_dims="ignore") for key in known
            ]
            require(
                all(set(each.dims) <= {time_dim} for each in columns),
                f"The inputs {known} of {path} may vary with time and trajectory, not in space.",
            )
            inputs = np.stack([np.broadcast_to(each, times.shape) for each in columns], 1)[
                :length
            ].astype(float)
        states = LazyStates(partial(members[number], kept), range(length), layout.shape)
        trajectories.append(
            Trajectory(
                name,
                times[:length],
                states,
                layout,
                inputs,
                time_source=dataset[time].attrs.get("source", time),
            )
        )
    return trajectories


def _find_geometry(
    dataset: xr.Dataset,
    space: list[str],
    members: Sequence[Callable[..., np.ndarray]],
    length: int,
    path: Path,
    options: Options,
    mesh: Mesh | None,
) -> tuple[Geometry, tuple[slice, ...], dict[str, xr.DataArray]]:
    """Also the part of each axis to keep, and the coordinate variables."""
    if found := (mesh, []) if mesh else read_mesh(dataset, path):
        sizes = [dataset.sizes[dim] for dim in space]
        require(sizes == [found[0].size], f"The variables of {path} must lie on its mesh's nodes.")
        return found[0], (), dict(zip("xy", found[1], strict=False))
    if not space:
        return Geometry.single_point(), (), {}
    picks = np.unique(np.linspace(0, len(members) * length - 1, 16).astype(int))
    rows = zip(*np.divmod(picks, length), strict=True)
    sample = np.concatenate([members[member]((), slice(row, row + 1)) for member, row in rows])
    axes = {dim: _read_axis(dataset, dim, path) for dim in space}
    kept, wrapping = _find_periodic(dataset, axes, sample, options.periodic, path)
    mask = ~np.isnan(sample[:, *kept]).all((0, -1))
    require(mask.any(), f"{path} holds only missing values.")
    grid = Grid({dim: axes[dim][k] for dim, k in zip(space, kept, strict=True)}, wrapping, mask)
    return grid, kept, {dim: dataset[dim] for dim in space}


def open_netcdf(path: Path) -> xr.Dataset:
    require(path.is_file(), f"There is no file {path}. Check the path.")
    try:
        dataset = xr.open_dataset(path, engine="netcdf4", **_UNDECODED)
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
    found = [key for key in lines if key.lower() in TIME_NAMES] or [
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


def _read_rows(
    channels: list[xr.Variable], dims: list[str], path: Path, kept: tuple[slice, ...], rows: slice
) -> np.ndarray:
    try:
        # Turned after reading: xarray reads a lazily turned array value by value.
        parts = [each.isel({dims[0]: rows}).load().transpose(*dims).to_numpy() for each in channels]
        values = np.stack(parts, -1)[:, *kept]
    except (OSError, RuntimeError) as error:
        raise UserError(f"{path} is damaged ({error}). Copy it again.") from error
    require(not np.isinf(values).any(), f"{path} holds infinite values. Mark them as missing.")
    return np.ascontiguousarray(values, np.float32 if values.dtype.str[1:] == "f4" else np.float64)
