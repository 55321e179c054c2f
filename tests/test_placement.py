"""Cells of any type as the points, weights and simplices that the numerics see."""

import io

import numpy as np
import pytest
import pyvista as pv
import torch
from matplotlib.figure import Figure
from scipy.spatial import ConvexHull

from lit_node.data.cells import Cells, Lattice
from lit_node.data.layout import Layout
from lit_node.data.mesh import Mesh
from lit_node.data.placement import place
from lit_node.networks.mesh_operators import long_waves, message_tables, passed
from lit_node.plots.space import draw_field

SLOPE = np.array([2.0, -3, 0.5])
LINEAR = ["TRIANGLE", "QUAD", "TETRA", "HEXAHEDRON", "WEDGE", "PYRAMID"]
CURVED = ["LAGRANGE_TRIANGLE", "QUADRATIC_QUAD", "QUADRATIC_TETRA"]
LOCATIONS = [["node"], ["cell"], ["node", "cell"]]


def block(kind):
    """A box of VTK's own making, filled with cells of one type and numbered at random."""
    from vtkmodules import vtkFiltersSources as sources

    source = sources.vtkCellTypeSource()
    source.SetCellType(pv.CellType[kind])
    source.SetCellOrder(2)
    source.SetBlocksDimensions(4, 3, 3)
    source.Update()
    cells = Cells.from_vtk(pv.wrap(source.GetOutput()))
    order = np.random.default_rng(0).permutation(len(cells.points))
    new = order.argsort()
    numbered = {"nodes": new[cells.nodes], "face_nodes": new[cells.face_nodes]}
    return Cells(**cells.arrays() | numbered | {"points": cells.points[order] * [1, 0.01, 2]})


def as_polyhedra(cells):
    stream = []
    for cell in cells.to_vtk().cell:
        faces = [n for face in cell.faces for n in (face.n_points, *face.point_ids)]
        stream += [len(faces) + 1, cell.n_faces, *faces]
    return Cells.from_vtk(pv.UnstructuredGrid(stream, [42] * len(cells.types), cells.points))


@pytest.mark.parametrize("locations", LOCATIONS, ids="+".join)
@pytest.mark.parametrize("kind", [*LINEAR, *CURVED, "polyhedra"])
def test_every_cell_type_keeps_its_volume_and_its_slopes(kind, locations):
    cells = as_polyhedra(block("WEDGE")) if kind == "polyhedra" else block(kind)
    placement = place(cells, locations)
    mesh = placement.geometry
    assert mesh.volume == pytest.approx(0.12 if mesh.ndim == 2 else 0.72)
    for key in locations:
        values = np.random.default_rng(0).random(cells.count(key))
        np.testing.assert_array_equal((placement.gather[key] @ values)[placement.back[key]], values)
    slope = torch.tensor(SLOPE[: mesh.ndim])
    slopes = passed(message_tables(mesh)["slopes"], (mesh.points @ slope).float()[None, :, None])
    reached = slopes[:, 0, mesh.shares > 0, 0].T
    np.testing.assert_allclose(reached, slope.expand_as(reached), atol=0.01)
    assert float(mesh.areas.sum()) <= 1.000001 * ConvexHull(mesh.points).volume


@pytest.mark.parametrize("kind", ["QUAD", "TETRA", "HEXAHEDRON", "WEDGE", "PYRAMID"])
def test_cells_are_neighbours_if_they_share_a_face(kind):
    grid = block(kind).to_vtk()
    mesh = place(Cells.from_vtk(grid), ["cell"]).geometry
    side = "edges" if kind == "QUAD" else "faces"
    expected = {(a, b) for a in range(grid.n_cells) for b in grid.cell_neighbors(a, side)}
    assert set(map(tuple, mesh.edges.T.tolist())) == expected
    sizes = grid.compute_cell_sizes()["Area" if kind == "QUAD" else "Volume"]
    np.testing.assert_allclose(mesh.weights, np.abs(sizes))
    if kind in ("QUAD", "HEXAHEDRON"):
        assert float(mesh.areas.sum()) == pytest.approx(ConvexHull(mesh.points).volume)


def test_the_centres_of_a_ring_one_cell_thick_leave_its_hole_open():
    radius, angle, z = np.meshgrid(1 + np.r_[0, 1e-4, 3e-4, 1], np.arange(25) * np.pi / 12, [0, 7])
    ring = pv.StructuredGrid(radius * np.cos(angle), radius * np.sin(angle), z.astype(float))
    mesh = place(Cells.from_vtk(ring), ["cell"]).geometry
    assert (mesh.ndim, len(mesh.cells), mesh.edges.shape[1]) == (2, 2 * 48, 2 * (48 + 72))
    assert mesh.volume == pytest.approx(3 * 12 * np.sin(np.pi / 12))
    assert mesh.points[mesh.cells].mean(1).norm(dim=1).min() > 0.97


@pytest.mark.parametrize("locations", [["node"], ["node", "cell"]], ids="+".join)
def test_a_layer_is_flat_only_if_its_faces_agree(locations):
    cells = Cells.from_vtk(pv.ImageData(dimensions=(4, 2, 3)))
    x, y, _ = cells.points.T
    flat, solid = (place(cells, locations, each[:, None]).geometry for each in (x, x + y))
    assert (flat.axis_names, solid.axis_names) == (("x", "z"), ("x", "y", "z"))
    assert flat.volume == pytest.approx(6) == solid.volume


@pytest.mark.parametrize("locations", LOCATIONS, ids="+".join)
def test_a_lattice_becomes_a_grid(locations):
    lattice = Lattice(np.r_[0, 1, 3, 7.0], np.r_[5.0], np.r_[0, 2, 3.0])
    placement, grid = place(lattice, locations), lattice.to_vtk()
    for key in locations:
        places = np.array(grid.points if key == "node" else grid.cell_centers().points)[:, ::2]
        points = placement.geometry.points.numpy()
        np.testing.assert_array_equal(points[placement.back[key]], places)
        np.testing.assert_array_equal((placement.gather[key] @ places)[placement.back[key]], places)


def test_a_surface_has_the_area_and_the_long_waves_of_a_sphere():
    mesh = place(Cells.from_vtk(pv.Icosphere(nsub=3)), ["node"]).geometry
    assert mesh.volume == pytest.approx(4 * np.pi, rel=0.01)
    values, _ = long_waves(mesh, mesh.on_boundary, 9)
    np.testing.assert_allclose(values, [0, 2, 2, 2, 6, 6, 6, 6, 6], atol=0.07)


def test_the_original_cells_survive_a_checkpoint():
    cells = as_polyhedra(block("HEXAHEDRON"))
    mesh = place(cells, ["cell"]).with_variables({"U": ("cell", ["U_x", None])})
    torch.save(Layout(mesh, ("U_x",)).to_dict(), stream := io.BytesIO())
    stream.seek(0)
    again = Layout.from_dict(torch.load(stream, weights_only=True)).geometry
    assert torch.equal(again.weights, mesh.weights) and torch.equal(again.edges, mesh.edges)
    assert again.original.variables == {"U": ("cell", ["U_x", None])}
    assert again.original.shape.to_vtk().volume == pytest.approx(0.72)


def test_a_solid_is_drawn_as_its_middle_section():
    mesh = place(block("TETRA"), ["node"]).geometry
    drawn = draw_field(Figure().subplots(), mesh, mesh.points.numpy() @ SLOPE)
    corners = np.array([path.vertices[:3] for path in drawn.get_paths()])
    section = Mesh(corners.reshape(-1, 2), np.arange(corners.size // 2).reshape(-1, 3))
    assert section.volume == pytest.approx(0.12)
    values = drawn.get_array()
    assert (values.min(), values.max()) == pytest.approx((1.5 - 0.09, 1.5 + 8))
