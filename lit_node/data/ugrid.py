"""Meshes in NetCDF, by the UGRID conventions."""

from pathlib import Path

import netCDF4
import numpy as np
import xarray as xr

from lit_node.data.mesh import Mesh
from lit_node.support.errors import require


def write_mesh(file: netCDF4.Dataset, mesh: Mesh) -> tuple[str, ...]:
    """Returns the dimensions of a field on the mesh."""
    for name, size in (("node", mesh.size), ("face", len(mesh.cells)), ("corner", mesh.ndim + 1)):
        file.createDimension(name, size)
    role = "face_node_connectivity" if mesh.ndim == 2 else "volume_node_connectivity"
    file.createVariable("mesh", "i4").setncatts(
        {
            "cf_role": "mesh_topology",
            "topology_dimension": mesh.ndim,
            "node_coordinates": " ".join(mesh.axis_names),
            role: "face_nodes",
        }
    )
    for name, values in zip(mesh.axis_names, mesh.points.T, strict=True):
        file.createVariable(name, "f8", ("node",))[:] = values.numpy()
    faces = file.createVariable("face_nodes", "i4", ("face", "corner"))
    faces.setncatts({"cf_role": role, "start_index": 0})
    faces[:] = mesh.cells.numpy()
    return ("node",)


def read_mesh(dataset: xr.Dataset, path: Path) -> tuple[Mesh, list[xr.DataArray]] | None:
    """The file's mesh and its coordinate variables, if it has one."""
    for variable in dataset.variables.values():
        if variable.attrs.get("cf_role") == "mesh_topology":
            break
    else:
        return None
    names = variable.attrs.get("node_coordinates", "").split()
    names.append(variable.attrs.get(f"{'volume' if len(names) == 3 else 'face'}_node_connectivity"))
    require(
        len(names) in (3, 4) and all(name in dataset.variables for name in names),
        f"The mesh of {path} lacks its node_coordinates or its face_node_connectivity. Add them.",
    )
    *axes, faces = (dataset[name] for name in names)
    cells = faces.to_numpy() - faces.attrs.get("start_index", 0)
    cells = cells.T if faces.dims[-1] == variable.attrs.get("face_dimension") else cells
    require(
        cells.shape[1:] == (len(names),) and ((cells >= 0) & (cells < axes[0].size)).all(),
        f"The mesh of {path} must be of triangles or tetrahedra, numbered from its start_index.",
    )
    return Mesh(np.stack(axes, 1), cells.astype(np.int64)), axes
