"""The geometry of a labelled dataset: a grid that is straight or curved, flat or on a sphere."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

import numpy as np
import torch
import xarray as xr

from lit_node.data.cells import Cells
from lit_node.data.geometry import Geometry, Grid
from lit_node.data.placement import place
from lit_node.data.sphere import SphericalGrid, on_sphere
from lit_node.readers.dimensions import angle
from lit_node.readers.notes import note
from lit_node.readers.options import Options
from lit_node.support.errors import require

_MOST_POINTS = 2**25
# The corners of a quad or a hexahedron in VTK's order, among those that count in binary.
_ROUND_THE_CELL = {2: [0, 2, 3, 1], 3: [0, 4, 6, 2, 1, 5, 7, 3]}


@dataclass(frozen=True)
class Space:
    """`wraps` holds the axes of which the file says whether they are periodic."""

    geometry: Geometry
    coordinates: dict[str, xr.Variable] = field(default_factory=dict)
    wraps: dict[str, bool] = field(default_factory=dict)


def find_space(dataset: xr.Dataset, axes: Sequence[str], options: Options, path: Path) -> Space:
    if not axes:
        return Space(Geometry.single_point())
    points = math.prod(dataset.sizes[dim] for dim in axes)
    require(
        points <= _MOST_POINTS,
        f"{path} has a grid of {points:,} points, and the limit is {_MOST_POINTS:,}. "
        "Save a part of it, or every n-th point.",
    )
    lines = {dim: line for dim in axes if (line := _line_along(dataset, dim)) is not None}
    # A model of release 0.2.0 counted the points of a curved grid, and goes on doing so.
    counted = options.expected is not None and type(options.expected.geometry) is Grid
    if not counted and all(_counts(line) for line in lines.values()):
        curved = _curved(dataset, axes, path)
        if curved:
            return curved
    for dim in axes:
        if dim not in lines:
            note(f"The dimension {dim!r} has no coordinates, so its points count from 0.")
    values = {
        dim: _ordered(dim, lines[dim], path) if dim in lines else np.arange(dataset.sizes[dim])
        for dim in axes
    }
    wraps = {dim: said for dim, line in lines.items() if (said := _marked(line)) is not None}
    angles = {angle(dim, line): dim for dim, line in lines.items()}
    if "longitude" in angles:
        east = values[angles["longitude"]]
        step = np.ptp(east) / (len(east) - 1)
        # A circle whose end point is there twice is left for the values to show.
        if abs(np.ptp(east) - 360) > step / 4:
            wraps.setdefault(angles["longitude"], bool(abs(np.ptp(east) + step - 360) < step / 4))
    if "latitude" in angles and np.abs(values[angles["latitude"]]).max() <= 90.001:
        wraps.setdefault(angles["latitude"], False)
        if "longitude" in angles and len(axes) == 2:
            names = [angles["latitude"], angles["longitude"]]
            return Space(SphericalGrid(values, angles=names), lines, wraps)
    return Space(Grid(values), lines, wraps)


def _line_along(dataset: xr.Dataset, dim: str) -> xr.Variable | None:
    """The dimension's own coordinate, or else the one variable that places its points."""
    if dim in dataset.variables and dataset.variables[dim].dims == (dim,):
        return dataset.variables[dim]
    found = []
    for name, each in dataset.variables.items():
        kind = angle(name, each)
        if each.dims == (dim,) and (kind or str(name).lower() in ("x", "y", "z")):
            attrs = each.attrs | ({"standard_name": kind} if kind else {})
            found.append(xr.Variable(dim, each.to_numpy(), attrs))
    return found[0] if len(found) == 1 else None


def _counts(line: xr.Variable) -> bool:
    return bool(line.to_numpy()[0] in (0, 1) and (np.diff(line.to_numpy()) == 1).all())


def _marked(line: xr.Variable) -> bool | None:
    """By our own attribute, or by those of Ferret and of the COARDS conventions."""
    if "periodic" in line.attrs:
        return str(line.attrs["periodic"]).lower() in ("1", "1.0", "true", "yes")
    return True if line.attrs.get("topology") == "circular" else None


def _ordered(dim: str, line: xr.Variable, path: Path) -> np.ndarray:
    values = line.to_numpy().astype(np.float64)
    if angle(dim, line) == "longitude":
        values = np.unwrap(values, period=360)
    require(
        (np.diff(values) > 0).all() or (np.diff(values) < 0).all(),
        f"The coordinate {dim!r} of {path} is not in order. Sort the file along it, or if it "
        "runs over trajectories, name it with the option `series`.",
    )
    return values


def _curved(dataset: xr.Dataset, axes: Sequence[str], path: Path) -> Space | None:
    """From coordinates that are given at every point, if there are any."""
    found: dict[str, tuple[str, xr.Variable]] = {}
    for name, each in dataset.variables.items():
        kind = angle(name, each) or str(name).lower().removesuffix("c")
        placed = kind in ("latitude", "longitude", "x", "y", "z") and set(axes) <= set(each.dims)
        others = [dim for dim in each.dims if dim not in axes]
        if placed and len(axes) > 1 and (not others or angle(name, each)):
            first = each.isel(dict.fromkeys(others, 0)).load().transpose(*axes).astype(np.float64)
            found.setdefault(kind, (str(name), first))
    if {"latitude", "longitude"} <= set(found) and len(axes) == 2:
        places = dict(found[kind] for kind in ("latitude", "longitude"))
        curved = torch.tensor(np.stack([each.to_numpy() for each in places.values()]))
        counts = {dim: np.arange(dataset.sizes[dim]) for dim in axes}
        grid = SphericalGrid(counts, angles=list(places), curved=curved)
        wraps = {dim: _closes(on_sphere(*curved).movedim(i, 0)) for i, dim in enumerate(axes)}
        return Space(grid, places, wraps)
    places = {kind: found[kind][1] for kind in "xyz" if kind in found}
    if len(places) < len(axes):
        return None
    points = np.stack([each.to_numpy().ravel() for each in places.values()], 1)
    require(np.isfinite(points).all(), f"Some coordinates of {path} are missing. Fill them in.")
    numbers = np.arange(len(points)).reshape([dataset.sizes[dim] for dim in axes])
    sides = product((slice(-1), slice(1, None)), repeat=len(axes))
    corners = np.stack([numbers[each].ravel() for each in sides], 1)[:, _ROUND_THE_CELL[len(axes)]]
    note("The grid is curvilinear, so it is read as a mesh.")
    return Space(place(Cells.of(points, corners, len(axes) == 3), {"node"}).geometry, places)


def _closes(positions: torch.Tensor) -> bool:
    """Whether the last row of points lies beside the first."""
    seam, step = ((positions[row] - positions[0]).norm(dim=-1).nanmedian() for row in (-1, 1))
    return bool(seam < 1.5 * step)
