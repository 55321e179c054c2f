"""A time series on a mesh, as ParaView opens it."""

from pathlib import Path
from xml.etree import ElementTree

import meshio
import numpy as np

from lit_node.data.mesh import Mesh
from lit_node.data.trajectory import Trajectory
from lit_node.support.files import replacing


def write_pvd(path: Path, trajectory: Trajectory) -> None:
    """`path` lists a VTU file per snapshot, in a folder beside it. u and v also form `velocity`."""
    mesh, folder = trajectory.layout.geometry, path.with_name(f"{path.stem}_vtu")
    assert isinstance(mesh, Mesh)
    folder.mkdir(exist_ok=True)
    points, cells = (
        np.pad(mesh.points.numpy(), ((0, 0), (0, 3 - mesh.ndim))),
        [("triangle" if mesh.ndim == 2 else "tetra", mesh.cells.numpy())],
    )
    root = ElementTree.Element("VTKFile", type="Collection", version="0.1")
    collection = ElementTree.SubElement(root, "Collection")
    for row, state in enumerate(trajectory.snapshots()):
        fields = dict(zip(trajectory.names, state.numpy().T, strict=True))
        if {"u", "v"} <= set(fields) and mesh.ndim == 2:
            fields.setdefault("velocity", np.stack([fields["u"], fields["v"], 0 * fields["u"]], 1))
        file = f"{folder.name}/{row:06d}.vtu"
        meshio.vtu.write(path.parent / file, meshio.Mesh(points, cells, fields), compression=None)
        ElementTree.SubElement(
            collection, "DataSet", timestep=str(trajectory.times[row]), file=file
        )
    with replacing(path) as draft:
        ElementTree.ElementTree(root).write(draft, xml_declaration=True)
