"""Meshes in lit_node's NetCDF files, by the UGRID conventions.

What UGRID has no place for, such as the user's own cells, goes into variables named lit_node_*.
"""

import json
from collections.abc import Sequence

import netCDF4
import numpy as np
import xarray as xr

from lit_node.data.mesh import Mesh
from lit_node.data.original import Original

OWN = "lit_node_"
CONNECTIVITIES = {
    1: "edge_node_connectivity",
    2: "face_node_connectivity",
    3: "volume_node_connectivity",
}


def write_mesh(file: netCDF4.Dataset, mesh: Mesh) -> tuple[str, ...]:
    """Returns the dimensions of a field on the mesh."""
    for name, size in zip(("node", "face", "corner"), (mesh.size, *mesh.cells.shape), strict=True):
        file.createDimension(name, size)
    role = CONNECTIVITIES[mesh.dimension]
    file.createVariable("mesh", "i4").setncatts(
        {
            "cf_role": "mesh_topology",
            "topology_dimension": mesh.dimension,
            "node_coordinates": " ".join(mesh.axis_names),
            role: "face_nodes",
        }
    )
    for name, values in zip(mesh.axis_names, mesh.points.T, strict=True):
        file.createVariable(name, "f8", ("node",))[:] = values.numpy()
    faces = file.createVariable("face_nodes", "i4", ("face", "corner"))
    faces.setncatts({"cf_role": role, "start_index": 0})
    faces[:] = mesh.cells.numpy()
    stored = mesh.to_dict()
    extras: list[str] = ["weights", "neighbours"]
    arrays = {name: stored[name].numpy() for name in extras if name in stored}
    if mesh.original:
        arrays |= {f"original_{name}": each for name, each in mesh.original.arrays().items()}
        file["mesh"].lit_node_variables = json.dumps(mesh.original.variables)
    for name, array in arrays.items():
        if array.size:
            dims = [file.createDimension(f"{OWN}{name}_{n}", s) for n, s in enumerate(array.shape)]
            file.createVariable(OWN + name, array.dtype, dims)[:] = array
    return ("node",)


def read_mesh(
    dataset: xr.Dataset, points: np.ndarray, cells: np.ndarray, axes: Sequence[str]
) -> Mesh:
    """The mesh that `write_mesh` wrote, given what UGRID itself holds of it."""
    own = {
        str(name).removeprefix(OWN): each.to_numpy()
        for name, each in dataset.variables.items()
        if str(name).startswith(OWN)
    }
    mesh = Mesh(points, cells, own.pop("weights", None), own.pop("neighbours", None), axes)
    if own:
        arrays = {name.removeprefix("original_"): each for name, each in own.items()}
        variables = json.loads(dataset["mesh"].attrs["lit_node_variables"])
        mesh.original = Original.from_dict(arrays | {"variables": variables})
    return mesh
