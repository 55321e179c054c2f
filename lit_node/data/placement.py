"""Where the state of a user's mesh lives: at its nodes, at its cells' centres, or at both."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from lit_node.data.cells import PYRAMID, TETRA, Cells, Lattice, Location
from lit_node.data.geometry import Geometry, Grid
from lit_node.data.mesh import Mesh
from lit_node.data.original import Original, Variable
from lit_node.data.sphere import on_sphere
from lit_node.data.topology import Sides, over_centres, over_nodes, solid
from lit_node.support.errors import require

# Coordinates that differ by less than this share of the domain's size differ by round-off.
_COINCIDENT = 1e-12
# Values that differ by less than this share of their range are one value, written twice.
_AGREEING = 1e-5
# Centres that spread over less than this share of a cell's thickness lie in one layer.
_ONE_LAYER = 1e-2


@dataclass(frozen=True)
class Placement:
    """A geometry for the numerics, and the ways to it and back.

    Attributes:
        gather: By location, the matrix that takes the user's values to the geometry's points.
        back: By location, the geometry's point for each node or cell, or -1 if it has none.
    """

    shape: Cells | Lattice
    geometry: Geometry
    gather: dict[Location, sparse.csr_array]
    back: dict[Location, np.ndarray]

    def at_points(self, location: Location, values: np.ndarray) -> np.ndarray:
        """The user's values (node or cell, ...) at the geometry's points."""
        matrix = self.gather[location]
        # Picking keeps every bit, even the sign of a zero, and so keeps the data's fingerprint.
        picks = matrix.nnz == matrix.shape[0] and (matrix.data == 1).all()
        return values[matrix.indices] if picks else matrix @ values

    def with_variables(self, variables: Mapping[str, Variable]) -> Geometry:
        """The geometry, which from now on remembers the user's cells and these variables."""
        self.geometry.original = Original(self.shape, self.back, dict(variables))
        return self.geometry


def place(
    shape: Cells | Lattice, locations: Collection[Location], samples: np.ndarray | None = None
) -> Placement:
    """The geometry for values at these locations.

    With both locations, the points are the nodes followed by the centres. Each variable is then
    exact where the user had it, and interpolated at the other points.

    Args:
        samples: Some of the values at the nodes, (node, sample). Nodes are merged only where these
            agree, so without them nodes that carry values are never merged.
    """
    if "node" not in locations:
        samples = np.zeros((shape.count("node"), 0))
    elif samples is not None:
        ranges = np.fmax.reduce(samples) - np.fmin.reduce(samples)
        samples = np.nan_to_num(samples / np.where(ranges > 0, ranges, 1), nan=np.pi * 1e30)
    if isinstance(shape, Lattice):
        return _on_lattice(shape, locations, samples)
    chosen = np.flatnonzero(shape.dimensions == shape.dimensions.max(initial=0))
    require(shape.dimensions.any(), "The mesh has points but no cells. Save it with its cells.")
    axes = np.flatnonzero(np.ptp(shape.points, axis=0) > _COINCIDENT * _extent(shape.points))
    require(
        len(axes) >= shape.dimensions.max(),
        "The cells of the mesh have no volume. Check its coordinates and its cell types.",
    )
    on = _on_nodes if "node" in locations else _on_centres
    placement = on(shape, chosen, axes, "cell" in locations, samples)
    return _as_line(placement) if placement.geometry.ndim == 1 else placement


def place_on_sphere(cells: Cells, locations: Collection[Location]) -> Placement:
    """For polygons by longitude and latitude, which remain the coordinates.

    The weights are areas on the sphere, in square degrees at the equator. Simplices that would
    reach across the whole map, at its seam, are dropped.
    """
    east, north = torch.tensor(cells.points[:, :2]).T
    curved = place(replace(cells, points=on_sphere(north, east).numpy()), locations)
    mesh = curved.geometry
    if not isinstance(mesh, Mesh) or mesh.ndim < 3:
        return place(cells, locations)
    x, y, z = mesh.points.numpy().T
    points, west = (
        np.degrees([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))]).T,
        float(east.min()),
    )
    points[:, 0] = (points[:, 0] - west) % 360 + west
    if "node" in locations:
        points[curved.back["node"]] = cells.points[:, :2]
    simplices = mesh.cells.numpy()
    whole = solid(points, simplices[np.ptp(points[simplices, 0], axis=1) < 180])
    flat = Mesh(points, whole, mesh.weights, mesh.neighbours)
    return replace(curved, shape=cells, geometry=flat)


def _on_centres(
    cells: Cells, chosen: np.ndarray, axes: np.ndarray, _: bool, samples: np.ndarray | None
) -> Placement:
    require(len(chosen) > 1, "The mesh has one cell, so it holds no field. Save it as a table.")
    sides = _sides(cells, chosen, _twins(cells.points, samples))
    weights, centres = sides.measure(cells.points[:, axes], cells.middles[chosen][:, axes])
    starts = (cells.sizes.cumsum() - cells.sizes)[cells.sizes > 0]
    corners = cells.points[cells.nodes][:, axes]
    widths = (np.maximum.reduceat(corners, starts) - np.minimum.reduceat(corners, starts)).mean(0)
    thin = np.ptp(centres, axis=0) < _ONE_LAYER * widths
    centres, weights = centres[:, ~thin], weights / widths[thin].prod()
    simplices, neighbours = over_centres(sides, centres)
    require(len(simplices), "No two cells of the mesh share a face. Check its connectivity.")
    mesh = Mesh(centres, simplices, weights, neighbours, _names(axes[~thin]))
    back = _numbering(chosen, cells.count("cell"))
    return Placement(cells, mesh, {"cell": _picking(chosen, len(back))}, {"cell": back})


def _on_nodes(
    cells: Cells, chosen: np.ndarray, axes: np.ndarray, centred: bool, samples: np.ndarray | None
) -> Placement:
    thin = _thin_axis(cells, chosen, samples)
    axes = axes[axes != thin]
    first = _twins(cells.points[:, axes], samples)
    kept, numbers = np.unique(first, return_inverse=True)
    points, gather = cells.points[kept][:, axes], _picking(kept, len(first))
    if thin is not None:
        floor = _floor(cells, chosen, thin).renumbered(numbers)
        simplices = floor.corners
    elif not centred:
        simplices = numbers[over_nodes(cells, chosen)]
    if not centred:
        mesh = Mesh(points, simplices, axes=_names(axes))
        return Placement(cells, mesh, {"node": gather}, {"node": numbers})

    sides = _rim(floor) if thin is not None else _sides(cells, chosen, first).renumbered(numbers)
    volumes, centres = sides.measure(points, cells.middles[chosen][:, axes])
    back = _numbering(chosen, cells.count("cell"))
    inside = back[cells.owners] >= 0
    links = (back[cells.owners][inside], numbers[cells.nodes][inside])
    holds = sparse.csr_array((np.ones(inside.sum()), links), (len(chosen), len(kept)))
    to_centres, picking = _averaging(holds), _picking(chosen, len(back))
    to_nodes = _averaging(holds.T * volumes)
    # The nodes and the centres each stand for half of the volume.
    weights = np.r_[volumes @ to_centres, volumes] / 2
    cones = sides.cones(len(kept) + np.arange(len(chosen)))
    mesh = Mesh(np.r_[points, centres], cones, weights, axes=_names(axes))
    return Placement(
        cells,
        mesh,
        {
            "node": sparse.vstack([gather, to_centres @ gather], "csr"),
            "cell": sparse.vstack([to_nodes @ picking, picking], "csr"),
        },
        {"node": numbers, "cell": np.where(back < 0, -1, back + len(kept))},
    )


def _sides(cells: Cells, chosen: np.ndarray, first: np.ndarray) -> Sides:
    """Twins are merged before the faces are cut, so that both cells of a face cut it alike."""
    merged = replace(cells, nodes=first[cells.nodes], face_nodes=first[cells.face_nodes])
    return Sides.of(merged, chosen).renumbered(np.arange(len(first)))


def _twins(points: np.ndarray, samples: np.ndarray | None) -> np.ndarray:
    """For each node, the first one at the same place with the same values."""
    if samples is None:
        return np.arange(len(points))
    pairs = KDTree(points).query_pairs(_COINCIDENT * _extent(points), output_type="ndarray")
    pairs = pairs[_agree(samples[pairs[:, 0]], samples[pairs[:, 1]]).all(1)]
    links = sparse.csr_array((np.ones(len(pairs)), tuple(pairs.T)), (len(points),) * 2)
    groups = connected_components(links, directed=False)[1]
    return np.unique(groups, return_index=True)[1][groups]


def _thin_axis(cells: Cells, chosen: np.ndarray, samples: np.ndarray | None) -> int | None:
    """The axis along which solid cells form one layer, with the same values on both its faces."""
    if cells.dimensions.max() < 3 or np.isin(cells.types[chosen], (TETRA, PYRAMID)).any():
        return None
    for axis in np.ptp(cells.points, axis=0).argsort(kind="stable").tolist():
        line = cells.points[:, axis]
        low, high = (abs(line - end) < _ONE_LAYER * np.ptp(line) for end in (min(line), max(line)))
        if (low | high).all():
            first = _twins(np.delete(cells.points, axis, 1), samples)
            if set(first[low]) == set(first[high]):
                return axis
    return None


def _floor(cells: Cells, chosen: np.ndarray, axis: int) -> Sides:
    """The triangles of one layer's lower face."""
    sides, line = Sides.of(cells, chosen), cells.points[:, axis]
    low = (line < (line.min() + line.max()) / 2)[sides.corners].all(1)
    return Sides(sides.corners[low], sides.cells[low])


def _rim(triangles: Sides) -> Sides:
    """The edges of each cell, from the triangles that it is cut into."""
    edges = triangles.corners[:, [[0, 1], [0, 2], [1, 2]]].reshape(-1, 2)
    rows, counts = np.unique(np.c_[triangles.cells.repeat(3), edges], axis=0, return_counts=True)
    return Sides(rows[counts == 1, 1:], rows[counts == 1, 0])


def _as_line(placement: Placement) -> Placement:
    """A mesh along one axis is a grid, once it is sorted."""
    line = placement.geometry.points[:, 0].numpy()
    order = line.argsort(kind="stable")
    require(
        np.diff(line[order]).all(),
        "The mesh has two values at one place on its line. Save a continuous field, or choose "
        "`variables` that all lie on the nodes or all on the cells.",
    )
    grid = Grid({placement.geometry.axis_names[0]: line[order]})
    gather = {key: matrix[order] for key, matrix in placement.gather.items()}
    back = {key: np.append(order.argsort(), -1)[each] for key, each in placement.back.items()}
    return Placement(placement.shape, grid, gather, back)


def _on_lattice(
    lattice: Lattice, locations: Collection[Location], samples: np.ndarray | None
) -> Placement:
    axes: dict[str, np.ndarray] = {}
    factors: dict[Location, list[sparse.csr_array]] = {key: [] for key in locations}
    places: dict[Location, list[np.ndarray]] = {key: [] for key in locations}
    for axis, (name, line) in enumerate(lattice.arrays().items()):
        thin = len(line) == 1
        if len(line) == 2 and samples is not None:
            layers = samples.reshape(*lattice.shape("node")[::-1], samples.shape[1])
            thin = bool(_agree(*np.moveaxis(layers, 2 - axis, 0)).all())
        # Counted in half cells, the nodes are at even places and the centres at odd ones.
        halves = np.arange(2 * len(line) - 1)
        own = {"node": halves[::2], "cell": halves[1::2]}
        used = np.sort(np.concatenate([own[key] for key in locations]))
        if not thin:
            axes[name] = np.interp(used, own["node"], line)
        for key in locations:
            count = lattice.shape(key)[axis]
            spots = np.zeros(1) if thin else np.interp(used, own[key], np.arange(count))
            ends = [_picking(each(spots).astype(int), count) for each in (np.floor, np.ceil)]
            factors[key].append((ends[0] + ends[1]) / 2)
            places[key].append(np.zeros(count, int) if thin else used.searchsorted(own[key]))
    require(axes, "The grid has one cell, so it holds no field. Save it as a table.")
    gather, back = {}, {}
    for key in locations:
        sizes = [factor.shape[0] for factor in factors[key]]
        # The grid numbers its last axis fastest, and VTK its first.
        order = np.arange(np.prod(sizes)).reshape(sizes[::-1]).T.ravel()
        gather[key] = reduce(lambda a, b: sparse.kron(b, a, "csr"), factors[key])[order]
        back[key] = np.ravel_multi_index(np.ix_(*places[key]), sizes).T.ravel()
    return Placement(lattice, Grid(axes), gather, back)


def _agree(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.abs(first - second) <= _AGREEING


def _extent(points: np.ndarray) -> float:
    return float(np.ptp(points, axis=0).max())


def _names(axes: np.ndarray) -> list[str]:
    return ["xyz"[axis] for axis in axes]


def _picking(chosen: np.ndarray, count: int) -> sparse.csr_array:
    rows = np.arange(len(chosen) + 1)
    return sparse.csr_array((np.ones(len(chosen)), chosen, rows), (len(chosen), count))


def _numbering(chosen: np.ndarray, count: int) -> np.ndarray:
    numbers = np.full(count, -1)
    numbers[chosen] = np.arange(len(chosen))
    return numbers


def _averaging(weights: sparse.sparray) -> sparse.csr_array:
    return sparse.csr_array(weights / weights.sum(1).clip(min=1e-300)[:, None])
