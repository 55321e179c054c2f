"""Simplices from cells of any type: over their nodes, over their centres, or over both.

All three are pulling triangulations: a cell is cut into the cones from one point to its sides, and
a face into the fan from its lowest-numbered node. Two cells therefore cut the face between them
alike.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, permutations

import numpy as np

from lit_node.data.cells import LINE, POLYHEDRON, TETRA, TRIANGLE, Cells, entries_of

_SIMPLEX = {1: LINE, 2: TRIANGLE, 3: TETRA}
_POLYLINE = 4
_BLOCK = 2**14
# The types up to this number have nodes at their corners alone.
_LAST_LINEAR = 16
# A simplex with less than this share of its bounding box for a volume is flat but for round-off.
_FLAT = 1e-7


@dataclass(frozen=True)
class Sides:
    """The boundary of every cell as simplices: `corners` (side, corner), and each one's cell."""

    corners: np.ndarray
    cells: np.ndarray

    @staticmethod
    def of(cells: Cells, chosen: np.ndarray) -> Sides:
        """For the cells numbered `chosen`, which have one dimension. They are renumbered from 0."""
        parts = [
            (corners, owners)
            for polygons, owners in _faces(cells, chosen)
            for corners in _fan(polygons)
        ]
        return Sides(*(np.concatenate(each) for each in zip(*parts, strict=True)))

    def renumbered(self, numbers: np.ndarray) -> Sides:
        """With new node numbers. Sides that then repeat a node are dropped."""
        corners = np.sort(numbers[self.corners], 1)
        whole = _distinct_corners(corners)
        return Sides(corners[whole], self.cells[whole])

    def cones(self, tips: np.ndarray) -> np.ndarray:
        """The simplices from the point `tips[cell]` to each side of that cell."""
        return np.c_[tips[self.cells], self.corners]

    def measure(self, points: np.ndarray, inside: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's volume and centroid, given a point inside it."""
        both, cones = np.r_[points, inside], self.cones(len(points) + np.arange(len(inside)))
        parts = volumes(both, cones)
        total = np.bincount(self.cells, parts, len(inside))
        moments = [
            np.bincount(self.cells, parts * (x[cones].mean(1) - x[cones[:, 0]]), len(inside))
            for x in both.T
        ]
        return total, inside + np.stack(moments, 1) / total.clip(min=1e-300)[:, None]

    def shared(self) -> tuple[np.ndarray, np.ndarray]:
        """The corners of each side that two cells have, and those cells. Corners must be sorted."""
        order = np.lexsort(self.corners.T)
        corners, cells = self.corners[order], self.cells[order]
        same = (corners[1:] == corners[:-1]).all(1) & (cells[1:] != cells[:-1])
        return corners[1:][same], np.c_[cells[:-1], cells[1:]][same]


def over_nodes(cells: Cells, chosen: np.ndarray) -> np.ndarray:
    """Simplices that fill the cells numbered `chosen`, with no new point."""
    types, dimension = cells.types[chosen], int(cells.dimensions[chosen[0]])
    if (types == _SIMPLEX[dimension]).all():
        return cells.nodes[entries_of(cells.sizes, chosen)].reshape(len(chosen), -1)
    if dimension == 3 and ((types <= _LAST_LINEAR) | (types == POLYHEDRON)).all():
        sides = Sides.of(cells, chosen)
        simplices = sides.cones(_lowest(sides.cells, sides.corners.min(1)))
        return solid(cells.points, simplices[_distinct_corners(simplices)])
    # VTK also cuts polygons that are not convex, and cells of higher order through all their nodes.
    import pyvista
    from vtkmodules.vtkFiltersGeneral import vtkDataSetTriangleFilter

    cutter = vtkDataSetTriangleFilter()
    cutter.SetInputData(cells.to_vtk())
    cutter.Update()
    cut = Cells.from_vtk(pyvista.wrap(cutter.GetOutput()))
    return solid(cells.points, over_nodes(cut, np.flatnonzero(cut.types == _SIMPLEX[dimension])))


def over_centres(sides: Sides, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Simplices between the cells' centres, and the pairs of cells that share a side.

    They cut up the dual mesh, in which the cells round each node form one dual cell. So they bridge
    no hole, however stretched the cells are. A mesh that is one cell thick has a dual of lower
    dimension.
    """
    corners, pairs = sides.shared()
    dimension = corners.shape[1]
    # For a node, and in 3-D for an edge, the lowest-numbered cell round it is the tip of the cones.
    first = np.broadcast_to(pairs.min(1)[:, None], corners.shape)
    by_node = _lowest(corners.ravel(), first.ravel())[corners]
    candidates = [[pairs]]
    if dimension == 2:
        candidates += [[np.c_[tips, pairs] for tips in by_node.T]]
    elif dimension == 3:
        ends = list(combinations(range(3), 2))
        keys = corners[:, ends] @ [corners.max(initial=0) + 1, 1]
        edges = np.unique(keys.ravel(), return_inverse=True)[1]
        tips = _lowest(edges, first.ravel())[edges].reshape(-1, 3)
        by_edge = dict(zip(ends, tips.T, strict=True))
        candidates += [
            (np.c_[each, pairs] for each in by_edge.values()),  # type: ignore[list-item]
            (  # type: ignore[list-item]
                np.c_[by_node[:, a], by_edge[min(a, b), max(a, b)], pairs]
                for a, b in permutations(range(3), 2)
            ),
        ]
    for parts in reversed(candidates[: centres.shape[1]]):
        whole = np.concatenate([each[_distinct_corners(each)] for each in parts])
        if len(simplices := solid(centres, distinct(whole))):
            break
    return simplices, distinct(pairs)


def volumes(points: np.ndarray, simplices: np.ndarray) -> np.ndarray:
    """Lengths, areas or volumes, in a space of the same dimension or a higher one."""
    count, parts = simplices.shape[1] - 1, []
    choices = list(map(list, combinations(range(points.shape[1]), count)))
    for edges in _spans(points, simplices):
        # The Cauchy-Binet formula, which loses no digits on thin simplices as a Gram matrix would.
        parts.append(np.linalg.norm([np.linalg.det(edges[..., some]) for some in choices], axis=0))
    return np.concatenate(parts) / math.factorial(count)


def solid(points: np.ndarray, simplices: np.ndarray) -> np.ndarray:
    """The simplices that are not flat. A thin one along an axis, as at a wall, is not flat."""
    widths = np.concatenate([np.abs(edges).max(1) for edges in _spans(points, simplices)])
    spans = np.sort(widths, 1)[:, 1 - simplices.shape[1] :]
    floor = _FLAT * np.maximum(spans, _FLAT * spans[:, -1:]).prod(1)
    return simplices[volumes(points, simplices) > floor]


def distinct(rows: np.ndarray) -> np.ndarray:
    """Each set of numbers once."""
    rows = np.sort(rows, 1)
    rows = rows[np.lexsort(rows.T[::-1])]
    return rows[np.diff(rows, axis=0, prepend=-1).any(1)]


def _spans(points: np.ndarray, simplices: np.ndarray) -> Iterator[np.ndarray]:
    """The edges from each simplex's first corner, a block at a time."""
    for block in np.array_split(simplices, 1 + len(simplices) // _BLOCK):
        yield points[block[:, 1:]] - points[block[:, :1]]


def _distinct_corners(rows: np.ndarray) -> np.ndarray:
    return np.asarray(np.diff(np.sort(rows, 1), axis=1).all(1))


def _lowest(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    lowest = np.full(groups.max(initial=0) + 1, np.iinfo(np.int64).max)
    np.minimum.at(lowest, groups, values)
    return lowest


def _fan(polygons: np.ndarray) -> Iterator[np.ndarray]:
    """Triangles from each polygon's lowest node. Points, edges and triangles stay as they are."""
    size = polygons.shape[1]
    turned = np.take_along_axis(polygons, (polygons.argmin(1)[:, None] + range(size)) % size, 1)
    if size < 3:
        yield turned
    yield from (turned[:, [0, n, n + 1]] for n in range(1, size - 1))


def _faces(cells: Cells, chosen: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """In groups of one size: the faces' corners in order, and their cells' places in `chosen`."""
    kinds = cells.types[chosen].astype(np.int64) << 32 | cells.sizes[chosen]
    for key in np.unique(kinds[cells.types[chosen] != POLYHEDRON]).tolist():
        places = np.flatnonzero(kinds == key)
        nodes = cells.nodes[entries_of(cells.sizes, chosen[places])].reshape(len(places), -1)
        for face in _face_table(key >> 32, nodes.shape[1]):
            yield nodes[:, face], places
    for size in np.unique(cells.face_sizes).tolist():
        which = np.flatnonzero(cells.face_sizes == size)
        polygons = cells.face_nodes[entries_of(cells.face_sizes, which)].reshape(-1, size)
        yield polygons, np.searchsorted(chosen, cells.face_cells[which])


def _face_table(kind: int, size: int) -> list[list[int]]:
    """Which of a cell's nodes are the corners of each side. VTK lists corners first."""
    one = Cells(np.zeros((size, 3)), np.array([kind]), np.array([size]), np.arange(size))
    grid = one.to_vtk()
    cell = grid.GetCell(0)
    if cell.GetCellDimension() == 1:
        return [[0], [size - 1 if kind == _POLYLINE else 1]]
    if cell.GetCellDimension() == 2:
        edges = range(cell.GetNumberOfEdges())
        return [[cell.GetEdge(edge).GetPointId(end) for end in (0, 1)] for edge in edges]
    table = []
    for face in map(cell.GetFace, range(cell.GetNumberOfFaces())):
        corners = [face.GetPointId(corner) for corner in range(face.GetNumberOfEdges())]
        # A pixel's corners are in the order of a lattice, and not round it.
        table.append([corners[n] for n in (0, 1, 3, 2)] if face.IsA("vtkPixel") else corners)
    return table
