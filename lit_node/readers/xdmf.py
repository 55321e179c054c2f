"""The mesh and the nodal time series of an XDMF file.

meshio keeps only the last temporal collection, and rejects OpenGeoSys's and some FEniCS output.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from xml.etree import ElementTree

import h5py
import numpy as np

from lit_node.support.errors import UserError, require

_CELLS = {"triangle": ("triangle", 3), "quadrilateral": ("quad", 4), "tetrahedron": ("tetra", 4)}
# A mixed topology's codes. Codes 1 and 2 are followed by their own count.
_MIXED = {1: ("vertex", 0), 2: ("line", 0), 4: ("triangle", 3), 5: ("quad", 4), 6: ("tetra", 4)}
Snapshots = dict[float, dict[str, Callable[[], np.ndarray]]]


def read_xdmf(path: Path) -> tuple[np.ndarray, dict[str, np.ndarray], Snapshots]:
    """The points, the cells by kind, and for each time a way to read each field."""
    root, opened = ElementTree.parse(path).getroot(), cache(h5py.File)

    def load(holder: ElementTree.Element) -> np.ndarray:
        item = holder.find("DataItem")
        assert item is not None
        shape = [int(size) for size in item.get("Dimensions", "-1").split()]
        text, form = (item.text or "").strip(), item.get("Format", "XML")
        if item.get("ItemType", "").lower() == "hyperslab":
            selection, source = item.findall("DataItem")
            numbers = np.array((selection.text or "").split()).reshape(3, -1)
            text, form = f"{(source.text or '').strip()}|{':'.join(map(' '.join, numbers))}", "HDF"
        require(form in ("XML", "HDF"), f"{path} stores its data as {form}. Save it with HDF5.")
        if form == "XML":
            return np.array(text.split(), float).reshape(shape)
        place, _, slab = text.partition("|")
        file, _, key = place.rpartition(":")
        parts = [map(int, part.split()) for part in slab.split(":")[:3]] if slab else []
        index = tuple(slice(a, a + step * n, step) for a, step, n in zip(*parts, strict=True))
        return opened(path.parent / file)[key][index].reshape(shape)

    geometries, topology = root.findall(".//Geometry"), root.find(".//Topology")
    if not geometries or topology is None:
        raise UserError(f"{path} has no mesh. Save its Geometry and Topology in the same file.")
    points = load(geometries[0])
    require(
        np.array_equal(points, load(geometries[-1])), f"The mesh of {path} moves. Give a fixed one."
    )
    kind, corners = (
        (topology.get("TopologyType") or topology.get("Type", "")).lower(),
        load(topology),
    )
    require(
        kind in (*_CELLS, "mixed"), f"{path} has {kind} cells. Give triangles, quads or tetrahedra."
    )
    corners = corners.astype(np.int64).ravel()
    cells = (
        _unmixed(corners, path)
        if kind == "mixed"
        else {_CELLS[kind][0]: corners.reshape(-1, _CELLS[kind][1])}
    )

    snapshots: Snapshots = defaultdict(dict)
    for grid in root.iter("Grid"):
        if (time := grid.find("Time")) is not None and time.get("Value"):
            for field in grid.findall("Attribute"):
                if field.get("Center", "Node") == "Node":
                    snapshots[float(time.attrib["Value"])][field.attrib["Name"]] = partial(
                        load, field
                    )
    return points.reshape(len(points), -1), cells, snapshots


def _unmixed(codes: np.ndarray, path: Path) -> dict[str, np.ndarray]:
    cells, position, numbers = defaultdict(list), 0, codes.tolist()
    while position < len(numbers):
        require(
            numbers[position] in _MIXED,
            f"{path} has cells other than triangles, quads or tetrahedra.",
        )
        kind, count = _MIXED[numbers[position]]
        position += 1 if count else 2
        size = count or numbers[position - 1]
        if count:
            cells[kind].append(numbers[position : position + size])
        position += size
    return {kind: np.array(each) for kind, each in cells.items()}
