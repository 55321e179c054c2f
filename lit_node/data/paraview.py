"""A time series as ParaView opens it: on the user's own cells, and as their own variables."""

import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from lit_node.data.cells import Cells, Lattice
from lit_node.data.geometry import Geometry
from lit_node.data.layout import Layout
from lit_node.data.mesh import Mesh
from lit_node.data.original import Original, Variable
from lit_node.data.trajectory import Trajectory
from lit_node.support.files import replacing
from lit_node.support.receipts import RESULT


def opens_in_paraview(geometry: Geometry) -> bool:
    """Meshes do, and the grids that came from a mesh format. ParaView reads the others' NetCDF."""
    return isinstance(geometry, Mesh) or geometry.original is not None


def write_pvd(path: Path, trajectory: Trajectory, purpose: str = RESULT) -> None:
    """`path` lists a VTK file per snapshot, in a folder beside it."""
    layout, folder = trajectory.layout, path.with_name(f"{path.stem}_vtu")
    original = layout.geometry.original or _as_original(layout.geometry)
    variables, grid = _variables(layout, original), original.shape.to_vtk()
    root = ElementTree.Element("VTKFile", type="Collection", version="0.1")
    collection = ElementTree.SubElement(root, "Collection")
    with replacing(path, purpose) as index, replacing(folder, purpose) as draft:
        draft.mkdir()
        for row, state in enumerate(trajectory.snapshots()):
            columns = dict(
                zip(layout.names, state.numpy().reshape(-1, layout.channels).T, strict=True)
            )
            zero = np.zeros_like(columns[layout.names[0]])
            for name, (location, channels) in variables.items():
                points = original.points[location]
                values = np.stack([columns[each] if each else zero for each in channels], 1)[points]
                values[points < 0] = np.nan
                (grid.point_data if location == "node" else grid.cell_data)[name] = values
            file = f"{row:06d}{'.vtr' if isinstance(original.shape, Lattice) else '.vtu'}"
            grid.save(draft / file, compression=None)
            time = str(trajectory.times[row])
            ElementTree.SubElement(
                collection, "DataSet", timestep=time, file=f"{folder.name}/{file}"
            )
        ElementTree.ElementTree(root).write(index, xml_declaration=True)


def _as_original(mesh: Geometry) -> Original:
    assert isinstance(mesh, Mesh)
    cells = Cells.of(mesh.points.numpy(), mesh.cells.numpy(), solid=mesh.dimension == 3)
    return Original(cells, {"node": np.arange(mesh.size)})


def _variables(layout: Layout, original: Original) -> dict[str, Variable]:
    """The user's variables, then every other channel, then the vectors that channels form.

    NetCDF and NumPy have no vectors, so u and v also form `velocity`, and U_x and U_y form `U`.
    """
    variables = {
        name: (location, channels)
        for name, (location, channels) in original.variables.items()
        if set(channels) <= {*layout.names, None}
    }
    covered = {each for _, channels in variables.values() for each in channels}
    for name in (each for each in layout.names if each not in covered):
        stem = original.variables.get(name.rpartition("_")[0])
        variables[name] = (stem[0] if stem else max(original.points), [name])
    vectors = {"velocity": ["u", "v", "w"]}
    for name in variables:
        if found := re.fullmatch(r"(.+)_([x0])", name):
            vectors[found[1]] = [f"{found[1]}_{n}" for n in ("xyz" if found[2] == "x" else "012")]
    for name, parts in vectors.items():
        present = [each for each in parts if each in variables and each in layout.names]
        if present == parts[: layout.geometry.ndim] and len(present) > 1:
            variables.setdefault(name, (variables[parts[0]][0], [*present, None][:3]))
    return variables
