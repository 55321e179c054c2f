"""Meshes among a file's arrays: by the UGRID conventions, or by the names `points` and `cells`."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from lit_node.data.cells import Cells, Location
from lit_node.data.geometry import Geometry
from lit_node.data.placement import Placement, place, place_on_sphere
from lit_node.data.ugrid import CONNECTIVITIES, OWN, read_mesh
from lit_node.readers.bare import labelled
from lit_node.readers.dimensions import angle
from lit_node.readers.lazy import lazy_variable
from lit_node.readers.notes import left_out, note
from lit_node.readers.options import Options
from lit_node.readers.stores import values
from lit_node.support.errors import require

BOTH_LOCATIONS = (
    "Some variables lie on nodes and some on cells, so the state has both kinds of point. "
    "Each variable is exact at its own, and interpolated at the others."
)
_POINTS = ("points", "nodes", "vertices", "coordinates", "coords", "mesh_pos")
_CELLS = ("cells", "triangles", "elements", "connectivity", "faces", "quads", "tetrahedra")


def from_ugrid(
    dataset: xr.Dataset, path: Path, options: Options
) -> tuple[xr.Dataset, Geometry | None, dict[str, xr.Variable]]:
    """The data set with its fields along the points of its mesh, or as it was if it has none.

    With it come the mesh, and the coordinates by axis.
    """
    meshes = dataset.reset_coords().filter_by_attrs(cf_role="mesh_topology")
    if not meshes.data_vars:
        return dataset, None, {}
    wanted = _wanted(dataset.data_vars, options)
    name = max(meshes, key=lambda each: _rank(dataset, str(each), wanted))
    left_out([str(each) for each in meshes if each != name], "the file's other meshes")
    marks = meshes[name].attrs
    axes = marks.get("node_coordinates", "").split()
    dimension = int(marks.get("topology_dimension", len(axes)))
    role = CONNECTIVITIES.get(dimension, "face_node_connectivity")
    require(
        0 < len(axes) <= 3 and all(each in dataset.variables for each in (*axes, marks.get(role))),
        f"The mesh of {path} lacks its node_coordinates or its {role}. Add them.",
    )
    table, node_dim = dataset[marks[role]], str(dataset[axes[0]].dims[0])
    cell_dim = marks.get(role.replace("node_connectivity", "dimension"), table.dims[0])
    points = np.stack([dataset[axis] for axis in axes], 1)
    corners = np.nan_to_num(table.transpose(cell_dim, ...).to_numpy(), nan=-1).astype(np.int64)
    cells = Cells.of(points, corners - int(table.attrs.get("start_index", 0)), dimension == 3)
    cells.require_whole(str(path))
    lines = [dataset.variables[axis] for axis in axes]
    named = {each for text in marks.values() if isinstance(text, str) for each in text.split()}
    structure = [str(key) for key in dataset.variables if key in named or str(key).startswith(OWN)]
    rest = dataset.drop_vars([*structure, *meshes], errors="ignore")
    geometry: Geometry
    if "lit_node_format" in dataset.attrs:
        geometry = read_mesh(dataset, points, corners, axes)
    else:
        elsewhere = [
            str(key)
            for key, each in rest.data_vars.items()
            if each.attrs.get("mesh", name) != name
            or (
                each.ndim > 1 and not {node_dim, cell_dim} & set(each.dims) and "mesh" in each.attrs
            )
        ]
        left_out(elsewhere, "not stored on the cells or the nodes of the mesh that is read")
        dims: dict[Location, str] = {"node": node_dim, "cell": cell_dim}
        angles = [angle(name, line) for name, line in zip(axes, lines, strict=True)]
        spherical = dimension == 2 and angles == ["longitude", "latitude"]
        rest, geometry = on_points(rest.drop_vars(elsewhere), cells, dims, wanted, spherical)
        axes = "xyz"
    by_axis = dict(zip(axes, lines, strict=False))
    return rest, geometry, {axis: by_axis[axis] for axis in geometry.axis_names}


def _wanted(names: Collection[Any], options: Options) -> list[str] | None:
    """The arrays that the user or a trained model asks for, by their own names or a channel's."""
    asked = options.variables or (options.expected.names if options.expected else ())
    return [name for name in names if name in asked or name in map(stem_of, asked)] or None


def stem_of(channel: str) -> str:
    return channel.rpartition("_")[0]


def _rank(dataset: xr.Dataset, mesh: str, wanted: Collection[str] | None) -> tuple[bool, int]:
    holds = any(dataset[key].attrs.get("mesh") == mesh for key in wanted or () if key in dataset)
    return holds, int(dataset[mesh].attrs.get("topology_dimension", 0))


def cells_among(arrays: dict[str, Any], path: Path) -> Cells | None:
    """Takes the points and cells out of `arrays`, if it has both."""
    keys = [next((key for key in names if key in arrays), None) for names in (_POINTS, _CELLS)]
    if None in keys:
        return None
    points, corners = (values(arrays.pop(str(key))) for key in keys)
    require(
        points.ndim == corners.ndim == 2 and points.shape[1] <= 3 and corners.size,
        f"{keys} of {path} must have a row per point and cell.",
    )
    # MATLAB counts from 1.
    corners = corners - 1 if corners.min() >= 0 and corners.max() == len(points) else corners
    solid = corners.shape[1] > 3 and np.count_nonzero(np.ptp(points, axis=0)) == 3
    cells = Cells.of(points, corners, solid and keys[1] not in ("faces", "quads"))
    cells.require_whole(str(path))
    return cells


def from_arrays(
    arrays: dict[str, Any], cells: Cells, path: Path, options: Options
) -> tuple[xr.Dataset, Geometry]:
    """Bare arrays on a mesh, labelled, with their fields along the points of the geometry."""
    wanted = _wanted(arrays, options)
    groups = _by_location(arrays, cells, wanted)
    require(
        groups,
        f"No array of {path} has an axis as long as its {cells.count('node')} points or its "
        f"{cells.count('cell')} cells. Check the mesh.",
    )
    dataset = xr.Dataset()
    for location, keys in groups.items():
        others = {key for each in groups.values() if each is not keys for key in each}
        own = {key: array for key, array in arrays.items() if key not in others}
        part = labelled(own, path, replace(options, variables=keys), cells.count(location))
        dim = [d for d, n in part[keys[0]].sizes.items() if n == cells.count(location)][-1]
        part = part.rename({"node" if "node" in part.dims else dim: f"{location}s"})
        dataset = dataset.assign(part[[key for key in part if key not in dataset]])
    return on_points(dataset, cells, {location: f"{location}s" for location in groups}, wanted)


def _by_location(
    arrays: Mapping[str, Any], cells: Cells, wanted: Collection[str] | None
) -> dict[Location, list[str]]:
    """The fields on the nodes and on the cells: the largest, and those that are shaped like it."""
    found: dict[str, tuple[Location, list[int]]] = {}
    locations: tuple[Location, ...] = ("cell", "node")
    for key, array in arrays.items():
        for location in locations:
            if cells.count(location) in (sizes := list(array.shape)) and key in (wanted or arrays):
                sizes.remove(cells.count(location))
                found[key] = location, sizes
    most = max((sizes for _, sizes in found.values()), key=np.prod, default=None)
    groups: dict[Location, list[str]] = {}
    for key, (location, sizes) in found.items():
        if wanted or sizes == most:
            groups.setdefault(location, []).append(key)
    return groups


def on_points(
    dataset: xr.Dataset,
    cells: Cells,
    dims: Mapping[Location, str],
    wanted: Collection[str] | None,
    spherical: bool = False,
) -> tuple[xr.Dataset, Geometry]:
    """The data set with its fields along the dimension `node`, which counts the state's points."""
    placed = {
        str(key): location
        for key, each in dataset.data_vars.items()
        for location, dim in dims.items()
        if dim in each.dims and each.dtype.kind in "fiubc"
    }
    fields = [key for key in wanted or () if key in placed]
    fields = fields or [key for key in placed if dataset[key].ndim > 1] or list(placed)
    locations = sorted({placed[key] for key in fields}) or ["node"]
    placement = (place_on_sphere if spherical else place)(cells, locations)
    if spherical:
        note("The mesh's points weigh their areas on the sphere, but distances are in degrees.")
    if len(locations) > 1:
        note(BOTH_LOCATIONS)
    left_out([key for key in placed if placed[key] not in locations], "not where the states lie")
    moved = {
        key: _gathered(dataset[key].variable, dims[location], placement, location)
        for key, location in placed.items()
        if location in locations
    }
    geometry = placement.with_variables({key: (placed[key], [key]) for key in fields})
    return dataset.drop_dims(list(dims.values()), errors="ignore").assign(moved), geometry


def _gathered(
    field: xr.Variable, dim: str, placement: Placement, location: Location
) -> xr.Variable:
    others, size = [each for each in field.dims if each != dim], placement.geometry.size
    dtype = field.dtype if field.dtype.kind in "fc" else np.float64

    def read(key: Any) -> np.ndarray:
        block = field.isel(dict(zip(others, key, strict=False))).load().transpose(..., dim).values
        rows = placement.at_points(location, block.reshape(-1, block.shape[-1]).T).T
        return rows.reshape(*block.shape[:-1], size)[..., key[-1]].astype(dtype)

    shape = (*(field.sizes[each] for each in others), size)
    return lazy_variable([*others, "node"], shape, dtype, read, field.attrs)
