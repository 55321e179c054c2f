"""Time series on a mesh: XDMF, PVD with VTU, and arrays of points and cells."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import meshio
import numpy as np

from lit_node.data.layout import Layout
from lit_node.data.mesh import Mesh
from lit_node.data.trajectory import LazyStates, Trajectory
from lit_node.readers.gridded import trajectories_in
from lit_node.readers.options import Options
from lit_node.readers.stores import values
from lit_node.readers.xdmf import Snapshots, read_xdmf
from lit_node.support.errors import UserError, require

_POINTS = ("points", "nodes", "vertices", "coordinates", "coords", "mesh_pos")
_CELLS = ("cells", "triangles", "elements", "connectivity", "faces", "quads", "tetrahedra")


def to_mesh(points: np.ndarray, cells: Mapping[str, np.ndarray], path: Path) -> Mesh:
    """Flat coordinates and lower-dimensional cells are dropped, and quads are cut in two."""
    points = points[:, np.ptp(points, axis=0) > 1e-12 * np.ptp(points)]
    parts = [cells["tetra"]] if "tetra" in cells else [cells.get("triangle", np.zeros((0, 3), int))]
    if "quad" in cells and "tetra" not in cells:
        parts += [cells["quad"][:, :3], cells["quad"][:, [0, 2, 3]]]
    corners = np.concatenate(parts).astype(np.int64)
    require(
        len(corners) and corners.shape[1] == points.shape[1] + 1,
        f"{path} needs flat triangles or quads, or tetrahedra; "
        f"it has {list(cells)} in {points.shape[1]}-D.",
    )
    require(
        corners.min() >= 0 and corners.max() < len(points),
        f"The cells of {path} name points that it does not have. Check their numbering.",
    )
    return Mesh(points, corners)


def mesh_among(arrays: dict[str, Any], path: Path) -> Mesh | None:
    """Takes the points and cells out of `arrays`, if it has both."""
    keys = [next((key for key in names if key in arrays), None) for names in (_POINTS, _CELLS)]
    if None in keys:
        return None
    points, cells = (values(arrays.pop(str(key))) for key in keys)
    require(points.ndim == cells.ndim == 2, f"{keys} of {path} must have a row per point and cell.")
    # MATLAB counts from 1.
    cells = cells - 1 if cells.min() == 1 and cells.max() == len(points) else cells
    solid = points.shape[1] == 3 and np.ptp(points, axis=0).all()
    kind = {3: "triangle", 4: "tetra" if solid else "quad"}.get(cells.shape[1], "other cells")
    return to_mesh(points, {kind: cells}, path)


def from_arrays(
    mesh: Mesh, arrays: dict[str, Any], path: Path, options: Options
) -> list[Trajectory]:
    from lit_node.readers.arrays import labelled

    dataset = labelled(arrays, path, options, mesh.size)
    return trajectories_in(dataset, path, replace(options, variables=None, time=None), mesh)


def read_file(path: Path, options: Options) -> list[Trajectory]:
    if path.suffix.lower() == ".vtu":
        return read_files([path], options) or []
    try:
        if path.suffix.lower() != ".pvd":
            points, cells, snapshots = read_xdmf(path)
            return _series(to_mesh(points, cells, path), snapshots, path, options)
        entries = list(ElementTree.parse(path).iter("DataSet"))
        times = [float(entry.attrib["timestep"]) for entry in entries]
        files = [path.parent / entry.attrib["file"] for entry in entries]
    except (ElementTree.ParseError, KeyError, OSError) as error:
        raise UserError(
            f"{path}, or a file that it names, is missing or cut short ({error})."
        ) from error
    require(
        len(set(times)) == len(times) > 0, f"{path} must list one file per time. Merge its parts."
    )
    return _vtu_series(dict(zip(times, files, strict=True)), path, options)


def read_files(files: list[Path], options: Options) -> list[Trajectory] | None:
    """VTU files with no PVD: their TimeValue is the time, or else their place in the order."""
    if any(file.suffix.lower() != ".vtu" for file in files):
        return None
    stamps = [_vtu(file).field_data.get("TimeValue", [number]) for number, file in enumerate(files)]
    times = [float(np.ravel(stamp)[0]) for stamp in stamps]
    require(
        len(set(times)) == len(times),
        f"Two files beside {files[0]} have the same time. Remove one.",
    )
    return _vtu_series(dict(zip(times, files, strict=True)), files[0].parent, options)


def _vtu(file: Path) -> meshio.Mesh:
    try:
        return meshio.vtu.read(file)
    except (meshio.ReadError, ElementTree.ParseError, OSError, ValueError) as error:
        raise UserError(f"{file} is missing or is not a whole VTU file. Write it again.") from error


def _vtu_series(files: dict[float, Path], path: Path, options: Options) -> list[Trajectory]:
    load = lru_cache(1)(_vtu)
    first = load(next(iter(files.values())))

    def field(file: Path, name: str) -> np.ndarray:
        require(name in load(file).point_data, f"{file} lacks {name!r}. Choose with `variables`.")
        return load(file).point_data[name]

    snapshots: Snapshots = {
        time: {name: partial(field, file, name) for name in first.point_data}
        for time, file in files.items()
    }
    return _series(to_mesh(first.points, first.cells_dict, path), snapshots, path, options)


def _series(mesh: Mesh, snapshots: Snapshots, path: Path, options: Options) -> list[Trajectory]:
    require(snapshots, f"{path} has no time series on its nodes. Save point data with times.")
    require(not options.inputs, f"Known inputs cannot be read from {path}. Convert it to NetCDF.")
    times = sorted(snapshots)
    shared = [
        name for name in snapshots[times[0]] if all(name in each for each in snapshots.values())
    ]
    last = {name: snapshots[times[-1]][name]() for name in shared}
    offered = [name for name in shared if last[name].dtype.kind == "f"]
    chosen = options.variables or offered
    require(
        chosen and set(chosen) <= set(offered),
        f"`variables` is {chosen}, but {path} offers {offered}.",
    )
    widths = {name: last[name].size // mesh.size for name in chosen}
    for name, width in widths.items():
        # A flat mesh's vectors are padded to three components.
        if width == 3 and mesh.ndim == 2 and not last[name].reshape(-1, 3)[:, 2].any():
            widths[name] = 2
    names = [
        n if w == 1 else f"{n}_{'xyz'[i] if w <= 3 else i}"
        for n, w in widths.items()
        for i in range(w)
    ]
    layout = Layout(mesh, tuple(names))

    def state(fields: Mapping[str, Callable[[], np.ndarray]]) -> np.ndarray:
        parts = [fields[name]() for name in widths]
        require(
            all(len(part) == mesh.size for part in parts),
            f"The mesh of {path} changes. Give a fixed one.",
        )
        columns = [
            p.reshape(mesh.size, -1)[:, :w] for p, w in zip(parts, widths.values(), strict=True)
        ]
        return np.concatenate(columns, 1)

    def rows(which: slice) -> np.ndarray:
        return np.array([state(snapshots[time]) for time in times[which]]).reshape(
            -1, *layout.shape
        )

    return [
        Trajectory(
            path.stem, np.array(times), LazyStates(rows, range(len(times)), layout.shape), layout
        )
    ]
