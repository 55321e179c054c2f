"""XDMF: unstructured time series here, and structured or nested ones by VTK.

VTK's reader does not know finite-element functions or OpenGeoSys's slices, and takes FEniCS's
collection per function for separate blocks.
"""

from collections import defaultdict
from functools import cache, lru_cache, partial
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import h5py
import numpy as np

from lit_node.data.cells import Cells, Location, in_space
from lit_node.readers.meshes.frames import Frame, Key, Run, joined, sporadic_among
from lit_node.readers.notes import left_out
from lit_node.support.errors import UserError, require

# By XDMF's name: its code in a mixed topology, VTK's type, and the number of nodes if it is fixed.
_CELLS = {
    "polyvertex": (1, 2, 0),
    "polyline": (2, 4, 0),
    "polygon": (3, 7, 0),
    "triangle": (4, 5, 3),
    "quadrilateral": (5, 9, 4),
    "tetrahedron": (6, 10, 4),
    "pyramid": (7, 14, 5),
    "wedge": (8, 13, 6),
    "hexahedron": (9, 12, 8),
    "edge_3": (34, 21, 3),
    "quadrilateral_9": (35, 28, 9),
    "triangle_6": (36, 22, 6),
    "quadrilateral_8": (37, 23, 8),
    "tetrahedron_10": (38, 24, 10),
    "pyramid_13": (39, 27, 13),
    "wedge_15": (40, 26, 15),
    "hexahedron_20": (48, 25, 20),
}
_SHORT = {"tri": "triangle", "quad": "quadrilateral", "tet": "tetrahedron", "hex": "hexahedron"}
_POLYHEDRON_CODE, _POLYHEDRON = 16, 42
_LOCATIONS: dict[str, Location] = {"node": "node", "cell": "cell"}


def open_xdmf(path: Path) -> Run:
    try:
        root = ElementTree.parse(path).getroot()
    except ElementTree.ParseError as error:
        raise UserError(f"{path} is cut short or damaged ({error}). Write it again.") from error
    require(
        root.find(".//Geometry") is not None and root.find(".//Topology") is not None,
        f"{path} has no mesh. Save its Geometry and Topology in the same file.",
    )
    if not _is_plain(root):
        from lit_node.readers.meshes.vtk import open_series

        return open_series(path)
    file, mesh = _File(path), [root.find(".//Geometry"), root.find(".//Topology")]
    parts: dict[float | None, list[tuple[Element, ...]]] = defaultdict(list)
    for grid in root.iter("Grid"):
        # A grid with no mesh of its own includes the one before it.
        for number, tag in enumerate(("Geometry", "Topology")):
            mesh[number] = mesh[number] if grid.find(tag) is None else grid.find(tag)
        if grid.find("Attribute") is not None:
            time = grid.find("Time[@Value]")
            parts[None if time is None else float(time.attrib["Value"])].append((grid, *mesh))  # type: ignore[arg-type]
    if len(parts) > 1:
        timeless = [grid for grid, *_ in parts.pop(None, [])]
        left_out(sorted(_names(timeless)), "stored once, with no time")
    frames = [partial(file.frame, time, grids) for time, grids in parts.items()]
    times = None if None in parts else [float(time or 0) for time in parts]
    listings = [_names([grid for grid, *_ in grids]) for grids in parts.values()]
    return Run(path, frames, times, sporadic=sporadic_among(listings))


def _names(grids: list[Element]) -> set[str]:
    return {each.get("Name", "") for grid in grids for each in grid.findall("Attribute")}


def _kind(element: Element) -> str:
    return (element.get(f"{element.tag}Type") or element.get("Type", "")).lower()


def _is_plain(root: Element) -> bool:
    return not (
        any(_kind(each).endswith("mesh") for each in root.iter("Topology"))
        or any(_kind(each) not in ("", "single") for each in root.iter("Time"))
        or any(grid.find("Time") is not None for grid in root.iterfind(".//Grid[Grid]"))
        or any(
            item.get("Format", "XML").upper() not in ("XML", "HDF", "HDF5")
            or item.get("ItemType", "").lower() not in ("", "uniform", "hyperslab")
            or item.get("Reference")
            for item in root.iter("DataItem")
        )
    )


class _File:
    def __init__(self, path: Path) -> None:
        self.path, self._opened = path, cache(h5py.File)
        self._cells = lru_cache(1)(self._read_cells)

    def frame(self, time: float | None, grids: list[tuple[Element, ...]]) -> Frame:
        source = str(self.path) if time is None else f"{self.path} at t = {time:g}"
        try:
            return joined(source, [self._piece(source, *each) for each in grids])
        except UserError:
            raise
        except (OSError, KeyError, ValueError, IndexError) as error:
            raise UserError(
                f"{self.path}, or a file that it names, is missing or cut short ({error})."
            ) from error

    def _piece(self, source: str, grid: Element, geometry: Element, topology: Element) -> Frame:
        cells = self._cells(geometry, topology)
        values: dict[Key, np.ndarray] = {}
        numbers = {}
        for field in grid.findall("Attribute"):
            name, centre = field.get("Name", "unnamed"), field.get("Center", "Node").lower()
            items = field.findall("DataItem")
            if field.get("ItemType") == "FiniteElementFunction":
                values |= self._function(name, field, cells)
            elif centre in _LOCATIONS:
                location, found = _LOCATIONS[centre], self._load(items[0])
                values[name, location] = found.reshape(cells.count(location), -1)
            elif centre == "grid" and (found := self._load(items[0])).size == 1:
                numbers[name] = float(found.item())
            else:
                left_out(name, "not stored on the cells or the nodes")
        return Frame(source, cells, values, numbers)

    def _function(self, name: str, field: Element, cells: Cells) -> dict[Key, np.ndarray]:
        """FEniCS lists each cell's coefficients a component at a time, with its vertices first."""
        dofs, coefficients = map(self._load, field.findall("DataItem")[:2])
        family, degree = field.get("ElementFamily"), int(field.get("ElementDegree") or 0)
        width = {"vector": cells.dimension, "tensor": cells.dimension**2}.get(_kind(field), 1)
        local = coefficients.ravel()[dofs.astype(int).reshape(cells.count("cell"), width, -1)]
        if family in ("DG", "DQ") and degree == 0:
            return {(name, "cell"): local[..., 0]}
        if family != "CG" or (cells.sizes != cells.dimension + 1).any():
            left_out(name, f"{family} {degree} elements are not read; project onto CG 1 or DG 0")
            return {}
        if degree > 1:
            left_out(name + " between the vertices", "a CG function is read at the vertices")
        values = np.full((cells.count("node"), width), np.nan)
        values[cells.nodes] = local[..., : cells.dimension + 1].swapaxes(1, 2).reshape(-1, width)
        return {(name, "node"): values}

    def _read_cells(self, geometry: Element, topology: Element) -> Cells:
        lines = [self._load(item) for item in geometry.findall("DataItem")]
        if len(lines) > 1:
            points = np.stack([line.ravel() for line in lines], 1)
        else:
            width = lines[0].shape[1] if lines[0].ndim == 2 else len(_kind(geometry) or "xyz")
            points = lines[0].reshape(-1, width)
        corners = self._load(topology.findall("DataItem")[0]).astype(np.int64)
        stem, joint, count = _kind(topology).partition("_")
        kind = _SHORT.get(stem, stem) + joint + count
        if kind == "mixed":
            return self._unmixed(in_space(points), corners.ravel().tolist())
        require(kind in _CELLS, f"{self.path} has {kind} cells. Save it with linear cells.")
        _, code, size = _CELLS[kind]
        size = size or int(topology.get("NodesPerElement") or corners.shape[-1])
        types, sizes = (np.full(corners.size // size, each) for each in (code, size))
        nodes = corners.ravel() - int(topology.get("BaseOffset", 0))
        return Cells(in_space(points), types, sizes, nodes)

    def _unmixed(self, points: np.ndarray, numbers: list[int]) -> Cells:
        known = {code: (kind, size) for code, kind, size in _CELLS.values()}
        lists: tuple[list[int], ...] = tuple([] for _ in range(6))
        types, sizes, nodes, face_cells, face_sizes, face_nodes = lists
        position = 0

        def take(count: int) -> list[int]:
            """So many numbers, or as many as the next one says."""
            nonlocal position
            count, position = (count, position) if count else (numbers[position], position + 1)
            position += max(count, 0)
            return numbers[position - count : position]

        while position < len(numbers):
            (code,) = take(1)
            if code == _POLYHEDRON_CODE:
                faces = [take(0) for _ in range(*take(1))]
                face_cells += [len(types)] * len(faces)
                face_sizes += map(len, faces)
                face_nodes += (node for face in faces for node in face)
                kind, corners = _POLYHEDRON, sorted(set().union(*faces))
            else:
                require(code in known, f"{self.path} has cells of type {code}. Save linear ones.")
                kind, corners = known[code][0], take(known[code][1])
            types.append(kind)
            sizes.append(len(corners))
            nodes += corners
        return Cells(points, *(np.array(each, np.int64) for each in lists))

    def _load(self, item: Element, index: tuple[slice, ...] = ()) -> np.ndarray:
        shape = [int(size) for size in item.get("Dimensions", "-1").split()]
        text = (item.text or "").strip()
        if item.get("ItemType", "").lower() == "hyperslab":
            selection, source = item.findall("DataItem")
            found = self._load(source, _slices(self._load(selection).reshape(3, -1).astype(int)))
        elif item.get("Format", "XML").upper() == "XML":
            found = np.array(text.split(), float).reshape(shape)[index]
        else:
            place, _, slab = text.partition("|")
            file, _, key = place.rpartition(":")
            parts = [part.split() for part in slab.split(":")[:3]]
            slices = _slices(np.array(parts, int)) if slab else index
            found = self._opened(self.path.parent / file)[key][slices]
        return found if index else found.reshape(shape)


def _slices(selection: np.ndarray) -> tuple[slice, ...]:
    """From the rows start, stride and count."""
    return tuple(slice(start, start + step * count, step) for start, step, count in selection.T)
