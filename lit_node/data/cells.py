"""A user's own cells, as VTK describes them. The numerics see `Mesh` and `Grid` instead."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from lit_node.support.errors import require

Location = Literal["node", "cell"]
# VTK's numbers for its cell types.
LINE, TRIANGLE, POLYGON, QUAD, TETRA, HEXAHEDRON, WEDGE, PYRAMID = 3, 5, 7, 9, 10, 12, 13, 14
POLYHEDRON = 42
_FLAT = {2: LINE, 3: TRIANGLE, 4: QUAD}
_SOLID = {4: TETRA, 5: PYRAMID, 6: WEDGE, 8: HEXAHEDRON}
_DIMENSIONS = {**dict.fromkeys((TRIANGLE, QUAD), 2), **dict.fromkeys(_SOLID.values(), 3)}


def _nothing() -> np.ndarray:
    return np.zeros(0, np.int64)


@dataclass(frozen=True, eq=False)
class Cells:
    """Cells of any VTK type.

    Attributes:
        points: The nodes' coordinates, (node, 3).
        types: Each cell's VTK type.
        sizes: How many nodes each cell has.
        nodes: The nodes of all cells, one cell after another.
        face_cells: For each face of a polyhedron, its cell. Other types imply their faces.
        face_sizes: How many nodes each such face has.
        face_nodes: The nodes of those faces, in order round each.
    """

    points: np.ndarray
    types: np.ndarray
    sizes: np.ndarray
    nodes: np.ndarray
    face_cells: np.ndarray = field(default_factory=_nothing)
    face_sizes: np.ndarray = field(default_factory=_nothing)
    face_nodes: np.ndarray = field(default_factory=_nothing)

    @staticmethod
    def of(points: ArrayLike, corners: ArrayLike, solid: bool = False) -> Cells:
        """From a row of nodes for each polygon, or each solid. Negative numbers pad short rows."""
        corners = np.asarray(corners, np.int64)
        sizes = (corners >= 0).sum(1)
        known, other = (_SOLID, -1) if solid else (_FLAT, POLYGON)
        types = np.array([known.get(n, other) for n in range(corners.shape[1] + 1)])[sizes]
        return Cells(in_space(points), types, sizes, corners[corners >= 0])

    @staticmethod
    def joined(pieces: Sequence[Cells]) -> Cells:
        """The pieces one after another. Nodes that they have in common stay separate."""
        parts: dict[str, list[np.ndarray]] = {name: [] for name in pieces[0].arrays()}
        nodes = cells = 0
        for piece in pieces:
            shifts = {"nodes": nodes, "face_nodes": nodes, "face_cells": cells}
            for name, values in piece.arrays().items():
                parts[name].append(values + shifts.get(name, 0))
            nodes, cells = nodes + piece.count("node"), cells + piece.count("cell")
        return Cells(**{name: np.concatenate(each) for name, each in parts.items()})

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def count(self, location: Location) -> int:
        return len(self.points if location == "node" else self.types)

    def require_whole(self, source: str) -> None:
        """VTK would crash on cells that do not hold together."""
        require(
            len(self.types) and self.types.min() >= 0 and self.sizes.sum() == len(self.nodes) > 0,
            f"{source} has no cells, or cells of no known kind. Check its connectivity.",
        )
        for nodes in (self.nodes, self.face_nodes):
            require(
                nodes.min(initial=0) >= 0 and nodes.max(initial=0) < len(self.points),
                f"The cells of {source} name points that it does not have. Check their numbering.",
            )
        require(np.isfinite(self.points).all(), f"{source} has missing coordinates. Fill them in.")

    @property
    def dimension(self) -> int:
        return int(self.dimensions.max())

    @cached_property
    def owners(self) -> np.ndarray:
        """The cell of each entry of `nodes`."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @cached_property
    def middles(self) -> np.ndarray:
        """The mean of each cell's nodes."""
        sums = [np.bincount(self.owners, x[self.nodes], len(self.sizes)) for x in self.points.T]
        return np.stack(sums, 1) / self.sizes.clip(min=1)[:, None]

    @cached_property
    def dimensions(self) -> np.ndarray:
        """Of each cell: 1 for a line, 2 for a polygon, 3 for a solid."""
        table = np.zeros(256, np.int8)
        for kind in np.flatnonzero(np.bincount(self.types)).tolist():
            table[kind] = _DIMENSIONS.get(kind) or _vtk_dimension(kind)
        return table[self.types]

    @staticmethod
    def from_vtk(dataset: Any) -> Cells:
        from vtkmodules.util.numpy_support import vtk_to_numpy

        def lists(array: Any) -> tuple[np.ndarray, np.ndarray]:
            offsets, entries = array.GetOffsetsArray(), array.GetConnectivityArray()
            return np.diff(vtk_to_numpy(offsets)), np.array(vtk_to_numpy(entries), np.int64)

        grid = (
            dataset if dataset.IsA("vtkUnstructuredGrid") else dataset.cast_to_unstructured_grid()
        )
        types, faces = np.array(grid.celltypes), ()
        if (types == POLYHEDRON).any():
            counts, which = lists(grid.GetPolyhedronFaceLocations())
            sizes, nodes = lists(grid.GetPolyhedronFaces())
            cells = np.repeat(np.arange(len(counts)), counts)
            faces = (cells, sizes[which], nodes[entries_of(sizes, which)])  # type: ignore[assignment]
        return Cells(in_space(grid.points), types, *lists(grid.GetCells()), *faces)

    def to_vtk(self) -> Any:
        import pyvista
        from vtkmodules.util.numpy_support import numpy_to_vtk

        def lists(sizes: np.ndarray, entries: np.ndarray) -> Any:
            offsets = np.r_[0, sizes.cumsum()]
            entries = entries.astype(np.int64)
            return pyvista.CellArray.from_arrays(offsets, entries, deep=True)

        grid = pyvista.UnstructuredGrid()
        grid.points = self.points
        types = numpy_to_vtk(self.types.astype(np.uint8), deep=True)
        if len(self.face_cells):
            counts = np.bincount(self.face_cells, minlength=len(self.types))
            which = lists(counts, self.face_cells.argsort(kind="stable"))
            faces = lists(self.face_sizes, self.face_nodes)
            grid.SetPolyhedralCells(types, lists(self.sizes, self.nodes), which, faces)
        else:
            grid.SetCells(types, lists(self.sizes, self.nodes))
        return grid


@dataclass(frozen=True, eq=False)
class Lattice:
    """The boxes between three lines of node coordinates. As in VTK, x is numbered fastest."""

    x: np.ndarray
    y: np.ndarray
    z: np.ndarray

    def arrays(self) -> dict[str, np.ndarray]:
        return {"x": self.x, "y": self.y, "z": self.z}

    @property
    def dimension(self) -> int:
        return sum(len(line) > 1 for line in self.arrays().values())

    def shape(self, location: Location) -> list[int]:
        return [max(1, len(line) - (location == "cell")) for line in self.arrays().values()]

    def count(self, location: Location) -> int:
        return int(np.prod(self.shape(location)))

    def to_vtk(self) -> Any:
        import pyvista

        return pyvista.RectilinearGrid(self.x, self.y, self.z)


def in_space(points: ArrayLike) -> np.ndarray:
    """As (node, 3) in float64, with zeros for the coordinates that are not given."""
    points = np.asarray(points, np.float64)
    return np.pad(points, ((0, 0), (0, 3 - points.shape[1])))


def entries_of(sizes: np.ndarray, which: np.ndarray) -> np.ndarray:
    """Where the lists `which` lie among lists of these sizes that are stored end to end."""
    starts, chosen = (sizes.cumsum() - sizes)[which], sizes[which]
    return np.repeat(starts - (chosen.cumsum() - chosen), chosen) + np.arange(chosen.sum())


def _vtk_dimension(kind: int) -> int:
    from vtkmodules.vtkCommonDataModel import vtkGenericCell

    cell = vtkGenericCell()
    cell.SetCellType(kind)
    return cell.GetCellDimension()
