"""The rows of a table with coordinates, as fields on a grid or a mesh."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from lit_node.data.mesh import Mesh
from lit_node.data.trajectory import Trajectory
from lit_node.readers.gridded import trajectories_in
from lit_node.readers.notes import left_out, note
from lit_node.readers.tables.curves import held
from lit_node.readers.tables.keys import Keys
from lit_node.readers.tables.points import Places, place
from lit_node.readers.tables.series import numbered, split_series
from lit_node.readers.tables.stamps import Times
from lit_node.readers.tables.table import Table
from lit_node.readers.tables.variables import choose_roles, read_values
from lit_node.readers.tables.words import axis_of
from lit_node.support.errors import require

# Rows must fill this share of all pairs of a time and a point. Fewer mean that the points move.
_FILLED = 0.2


def to_fields(table: Table, times: Times, keys: Keys) -> list[Trajectory]:
    series, columns = split_series(table, times, keys), read_values(table, times, keys)
    places = _places(table, keys)
    frames = (
        pd.DataFrame({"series": numbered(series, len(table)), "time": times.values})
        .groupby(["series", "time"])
        .ngroup()
        .to_numpy()
    )
    require(
        len(table) >= _FILLED * (frames.max() + 1) * len(np.unique(places.index)),
        f"The points of {table.path} differ from time to time. Export every time on the same "
        "points. If they are particles, name the column that tells them apart in `series`.",
    )
    variables, inputs = choose_roles(table, columns, frames, field=True)
    mesh = None
    if places.simplices is not None:
        mesh = Mesh(places.points, places.simplices, axes=places.names)
    options = replace(
        table.options, time="time", variables=variables, inputs=inputs, series=None, axes=None
    )
    trajectories: list[Trajectory] = []
    for name, rows in series.items():
        own, frame = np.unique(times.values[rows], return_inverse=True)
        dataset = xr.Dataset(coords={"time": own, **places.axes})
        dims = ("time", *(places.axes or ["node"]))
        for axis in places.axes:
            dataset[axis].attrs["axis"] = axis
        for key in variables:
            values = _gathered(table, columns[key][rows], frame, places, places.index[rows])
            dataset[key] = (dims, values.reshape(-1, *places.shape))
        for key in inputs:
            known = pd.Series(columns[key][rows]).groupby(frame).first().to_numpy()
            dataset[key] = ("time", held(known[:, None], name, table)[:, 0])
        for key, unit in {**table.units, **places.units, "time": times.unit}.items():
            if unit and key in dataset.variables:
                dataset[key].attrs["units"] = unit
        (found,) = trajectories_in(dataset, table.path, options, mesh)
        layout = trajectories[0].layout if trajectories else found.layout
        trajectories.append(replace(found, name=name, layout=layout, time_source=times.source))
    return trajectories


def _places(table: Table, keys: Keys) -> Places:
    coordinates = {name: table.numbers(name) for name in keys.axes}
    for name, values in coordinates.items():
        table.require_filled(np.isnan(values), name)
    # A plane cut out of a solid keeps its third coordinate, up to round-off.
    extent = max(np.ptp(values) for values in coordinates.values())
    require(
        extent > 0, f"All the rows of {table.path} are at one point. Set the option `axes` to []."
    )
    flat = [name for name, values in coordinates.items() if np.ptp(values) <= 1e-9 * extent]
    left_out(flat, "a coordinate that is the same everywhere")
    names = {name: axis_of(name) or name for name in coordinates if name not in flat}
    if len(set(names.values())) < len(names):
        names = {name: name for name in names}
    if table.options.axes is None:
        note(f"Took {', '.join(map(repr, names))} as coordinates. The option `axes` changes that.")
    places = place(
        {axis: coordinates[name] for name, axis in names.items()}, table.corners, table.path
    )
    units = {axis: table.units.get(name) or _unit_in(name) for name, axis in names.items()}
    return replace(places, units={axis: unit for axis, unit in units.items() if unit})


def _unit_in(name: str) -> str | None:
    found = re.search(r"[ _(\[]([nuµμmck]?m|px)[)\]]?$", name)
    return found[1] if found else None


def _gathered(
    table: Table, values: np.ndarray, frame: np.ndarray, places: Places, index: np.ndarray
) -> np.ndarray:
    """(time, point), NaN where no row has a value."""
    size, seen = int(np.prod(places.shape)), ~np.isnan(values)
    slots, total = (frame * size + index)[seen], (frame.max() + 1) * size
    counts = np.bincount(slots, minlength=total)
    with np.errstate(invalid="ignore"):
        means = np.bincount(slots, values[seen], total) / counts
    if counts.max() > 1:
        # Solvers list the points on the seams between their blocks once for each block.
        differing = ~np.isclose(means[slots], values[seen], rtol=1e-6, atol=0)
        require(
            differing.mean() < 0.5,
            f"{table.path} has several values for the same time and point. Name every coordinate "
            "in the option `axes`, or the column that tells them apart in `series`.",
        )
        note("Where a point is listed more than once at a time, its values are averaged.")
    return means.reshape(-1, size)
