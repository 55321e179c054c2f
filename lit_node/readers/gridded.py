"""Labelled arrays as trajectories: NetCDF and Zarr, and whatever other readers have labelled."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from lit_node.data.geometry import Geometry
from lit_node.data.layout import Layout
from lit_node.data.trajectory import LazyStates, Trajectory
from lit_node.readers.channels import Channels, StateReader
from lit_node.readers.dimensions import find_roles, require_space
from lit_node.readers.drafts import Draft
from lit_node.readers.grids import Space, find_space
from lit_node.readers.lazy import lazy_variable
from lit_node.readers.netcdf import open_netcdf, open_zarr
from lit_node.readers.notes import note, some
from lit_node.readers.options import Options
from lit_node.readers.selection import Selection, changing, measured, select
from lit_node.readers.time_axis import TimeAxis, find_time_axis, in_order
from lit_node.readers.unstructured import from_ugrid
from lit_node.support.errors import require

_MOST_TRAJECTORIES, _MOST_VALUES = 10**5, 2**28
# Even a single entry of these dimensions is part of its channel's name.
_NAMING = ("channel", "channels", "component", "variable", "species", "field")


def read_file(path: Path, options: Options) -> list[Trajectory]:
    return trajectories_in(open_zarr(path) if path.is_dir() else open_netcdf(path), path, options)


def trajectories_in(
    dataset: xr.Dataset, path: Path, options: Options, mesh: Geometry | None = None
) -> list[Trajectory]:
    """Drafts, which `read` settles once it has seen every file."""
    escaped = {k: v.attrs.get("lit_node_name") for k, v in dataset.data_vars.items()}
    dataset = dataset.rename({k: v for k, v in escaped.items() if v and v not in dataset})
    if options.expected and "lit_node_format" in dataset.attrs:
        # Our own files name the channels, where `variables` may name the vectors they came from.
        options = replace(options, variables=None)
    units: dict[str, xr.Variable] = {}
    if mesh is None:
        dataset, mesh, units = from_ugrid(dataset, path, options)
    time = find_time_axis(dataset, options, path)
    # A single depth, level or member is no axis.
    kept = (time.dim, *_NAMING)
    single = {dim: 0 for dim, size in dataset.sizes.items() if size == 1 and dim not in kept}
    dataset = _merged_releases(dataset.isel(single))
    time = replace(time, values=time.values.isel(single, missing_dims="ignore"))
    options = replace(options, series=None) if options.series in single else options
    dataset = _with_named_attributes(dataset, options.inputs or ())

    names = measured(dataset, time)
    fields = [dataset.variables[name] for name in changing(dataset, names, time)]
    roles = find_roles(dataset, fields, time, options, path, mesh.size if mesh else None)
    chosen = select(dataset, names, time, roles, options, path)
    if mesh:
        sizes = [dataset.sizes[dim] for dim in chosen.axes]
        require(sizes == [mesh.size], f"The variables of {path} must lie on its mesh's nodes.")
        space = Space(mesh, units)
    else:
        require_space(dataset, chosen.axes, path)
        space = find_space(dataset, chosen.axes, options, path)
    layout = _layout(space, chosen, time, path)

    used = {dim for each in (*chosen.states, *chosen.given) for dim in each.variable.dims}
    series = [dim for dim in roles.series if dim in used]
    axes = {dim: dataset.sizes[dim] for dim in chosen.axes}
    ours = "length" in dataset and "lit_node_format" in dataset.attrs
    shared = in_order(time.values.to_numpy(), path) if time.values.ndim < 2 else None
    drafts: list[Trajectory] = []
    for name, member in _members(dataset, series, path):
        times, rows = shared or in_order(time.values.isel(member).to_numpy(), path)
        if ours:
            length = int(dataset.variables["length"].isel(member))
            times, rows = times[:length], rows[:length]
        channels = [*chosen.states, *chosen.given]
        read = StateReader(channels, member, time.dim, rows, axes, layout.shape, path)
        along = {time.dim: dataset.sizes.get(time.dim, 1)}
        inputs = [each.read(member, along)[rows] for each in chosen.inputs]
        drafts.append(
            Draft(
                name,
                times,
                LazyStates(read, range(len(times)), layout.shape),
                layout,
                _held(np.concatenate(inputs, 1), layout, path) if inputs else None,
                time_source=time.source,
                wraps=space.wraps,
                steady={
                    each.key: partial(_if_steady, each, member, time.dim) for each in chosen.steady
                },
            )
        )
    return drafts


def _layout(space: Space, chosen: Selection, time: TimeAxis, path: Path) -> Layout:
    def names(channels: Sequence[Channels]) -> tuple[str, ...]:
        return tuple(name for each in channels for name in each.names)

    every = (*chosen.states, *chosen.given, *chosen.inputs)
    described = {name: each.variable for each in every for name in each.names} | space.coordinates
    units = {name: str(v.attrs["units"]) for name, v in described.items() if "units" in v.attrs}
    given = names(chosen.given)
    if given:
        note(f"Given to the model as further channels: {some(map(repr, given))}.")
    layout = Layout(
        space.geometry, names(chosen.states) + given, names(chosen.inputs), units, given=given
    )
    require(
        layout.dof <= _MOST_VALUES,
        f"A snapshot of {path} has {layout.dof:,} values, and the limit is {_MOST_VALUES:,}. "
        "Choose fewer with `variables`, or save every n-th point.",
    )
    return layout.with_clock(time.clock)


def _members(
    dataset: xr.Dataset, series: Sequence[str], path: Path
) -> list[tuple[str, dict[str, int]]]:
    """Each trajectory's name, and its place along the dimensions `series`."""
    sizes = [dataset.sizes[dim] for dim in series]
    require(
        0 < math.prod(sizes) <= _MOST_TRAJECTORIES,
        f"{path} has {math.prod(sizes):,} trajectories. Give from 1 to {_MOST_TRAJECTORIES:,}.",
    )
    labels = []
    for dim in series:
        note(f"Each entry of the dimension {dim!r} is a trajectory.")
        own = dataset[dim].to_numpy()
        numbered = own.dtype.kind in "fiu" or len(set(own)) < len(own)
        labels.append([f"{dim}_{i}" for i in range(len(own))] if numbered else own.astype(str))
    return [
        (
            "_".join(each[i] for each, i in zip(labels, index, strict=True)) or path.stem,
            dict(zip(series, index, strict=True)),
        )
        for index in np.ndindex(*sizes)
    ]


def _held(inputs: np.ndarray, layout: Layout, path: Path) -> np.ndarray:
    """A missing input keeps its last value, or at the start takes its first."""
    seen = np.isfinite(inputs)
    for name, column in zip(layout.input_names, seen.T, strict=True):
        require(column.any(), f"The input {name!r} is missing all through a run of {path}.")
        if not column.all():
            note(f"Where the input {name!r} is missing, it keeps its last value.")
    rows = np.where(seen, np.arange(len(inputs))[:, None], seen.argmax(0))
    return np.take_along_axis(inputs, np.maximum.accumulate(rows), 0).astype(np.float64)


def _if_steady(each: Channels, member: Mapping[str, int], time: str | None) -> np.ndarray | None:
    variable = each.variable.isel(member, missing_dims="ignore")
    values = variable.to_numpy()
    if time not in variable.dims:
        return values
    first = values.take([0], variable.dims.index(time))
    return first.squeeze() if (values == first).all() else None


def _with_named_attributes(dataset: xr.Dataset, names: Sequence[str]) -> xr.Dataset:
    """Solvers often keep a parameter in an attribute of the file, which `inputs` may name."""
    values = {name: np.ravel(dataset.attrs.get(name, ())) for name in names if name not in dataset}
    return dataset.assign({k: v[0] for k, v in values.items() if v.size == 1})


def _merged_releases(dataset: xr.Dataset) -> xr.Dataset:
    """ECMWF keeps final and preliminary data along `expver`, each missing where the other is."""
    if "expver" not in dataset.dims:
        return dataset
    note("The releases along 'expver' are merged, and the first counts where they overlap.")
    merged = {}
    for name, variable in dataset.data_vars.variables.items():
        if "expver" in variable.dims and variable.dtype.kind == "f":
            parts = [variable.isel(expver=index) for index in range(dataset.sizes["expver"])]
            read = partial(_first_present, parts)
            merged[name] = lazy_variable(
                parts[0].dims, parts[0].shape, variable.dtype, read, variable.attrs
            )
    return dataset.assign(merged).drop_dims("expver", errors="ignore")


def _first_present(parts: Sequence[xr.Variable], key: Any) -> np.ndarray:
    values = parts[0][key].to_numpy()
    for part in parts[1:]:
        values = np.where(np.isnan(values), part[key].to_numpy(), values)
    return values
