"""Mesh files as solvers write them, each against what was written or an independent reading.

tests/cavity is a lid-driven cavity of 4 x 3 x 1 cells, made with OpenFOAM v1912 by blockMesh,
icoFoam and `postProcess -func writeCellCentres -time 0`. Its comments are stripped.
"""

import re
import shutil
from pathlib import Path

import meshio
import netCDF4
import numpy as np
import pytest
import pyvista as pv
import xarray as xr
from helpers import QUIET, SHARED, command, needs_shared

from lit_node import UserError, read
from lit_node.data.geometry import Grid
from lit_node.data.layout import Layout
from lit_node.data.paraview import write_pvd
from lit_node.data.writer import write_trajectories
from lit_node.readers.initial import read_initial_state
from lit_node.readers.meshes import snapshots

CAVITY = Path(__file__).parent / "cavity"
TIMES = [0, 0.1, 0.3]
# A unit square, a triangle and a pentagon side by side, of area 2.75 in all.
POINTS = np.c_[[0, 1, 1, 0, 2, 2, 2.5, 3, 3], [0, 0, 1, 1, 0, 1, 1.5, 1, 0], np.full(9, 7.0)]
CELLS = [("quad", [[0, 1, 2, 3]]), ("triangle", [[1, 4, 2]]), ("polygon", [[4, 8, 7, 6, 5]])]


def wave(places, time):
    return np.sin(np.asarray(places)[:, 0] + time) + np.asarray(places)[:, 1]


def filled(mesh, time, location="node"):
    mesh = mesh.copy()
    if location == "node":
        mesh.point_data["u"] = wave(mesh.points, time)
    else:
        mesh.cell_data["u"] = wave(mesh.cell_centers().points, time)
    mesh.field_data["TimeValue"] = np.float32([time])
    return mesh


def plate(kind="vtu"):
    image = pv.ImageData(dimensions=(6, 5, 1), spacing=(0.5, 1, 1), origin=(1, 2, 0))
    casts = {"vtr": "cast_to_rectilinear_grid", "vts": "cast_to_structured_grid", "vti": "copy"}
    if kind == "vtp":
        return image.extract_surface(algorithm=None)
    return getattr(image, casts.get(kind, "cast_to_unstructured_grid"))()


def assert_is_wave(run, times=TIMES):
    assert run.times.tolist() == times
    expected = [wave(run.layout.geometry.points, time) for time in times]
    np.testing.assert_allclose(run.states[:].reshape(len(times), -1), expected, atol=1e-6)


def write_index(name, entries):
    lines = "".join(f'<DataSet timestep="{time}" file="{file}"/>' for time, file in entries)
    Path(name).write_text(f"<VTKFile><Collection>{lines}</Collection></VTKFile>")


@pytest.mark.parametrize("location", ["node", "cell"])
@pytest.mark.parametrize("kind", ["vtu", "vtp", "vtk", "vtm", "vti", "vtr", "vts"])
def test_a_folder_of_snapshots(kind, location):
    for step, time in zip((8, 9, 10), TIMES, strict=True):
        mesh = filled(plate(kind), time, location)
        (pv.MultiBlock([mesh]) if kind == "vtm" else mesh).save(f"s_{step}.{kind}", binary=step % 2)
    (run,) = read(".")
    assert_is_wave(run)
    assert isinstance(run.layout.geometry, Grid) == (kind in ("vti", "vtr", "vts"))
    write_pvd(Path("out/back.pvd"), run)
    back = pv.read(sorted(Path("out/back_vtu").iterdir())[-1])
    np.testing.assert_array_equal(back.points, mesh.points)
    np.testing.assert_allclose(back["u"], mesh["u"], rtol=1e-9)


@pytest.mark.parametrize("form", ["appended", "inline", "legacy", "none"])
def test_a_long_series_opens_without_loading_it(form, monkeypatch):
    from vtkmodules.vtkIOXML import vtkXMLUnstructuredGridWriter

    mesh, writer = plate(), vtkXMLUnstructuredGridWriter()
    for step in range(12):
        frame = filled(mesh, step / 10)
        if form == "none":
            frame.field_data.clear()
        if form == "appended":
            writer.SetInputData(frame)
            writer.SetFileName(f"s{step}.vtu")
            writer.Write()
        else:
            frame.save(f"s{step}.vt{'k' if form == 'legacy' else 'u'}")
    loaded, load = set(), snapshots.read_frame
    monkeypatch.setattr(snapshots, "read_frame", lambda file: loaded.add(file) or load(file))
    (run,) = read(".")
    assert len(loaded) == 4
    assert run.times.tolist() == [n if form == "none" else n / 10 for n in range(12)]
    assert ("count from 0" in "".join(run.notes)) == (form == "none")


@pytest.mark.parametrize("location", ["node", "cell"])
def test_the_parts_of_a_snapshot_join_without_their_ghosts(location):
    for time in TIMES:
        mesh = filled(plate(), time, location)
        mesh.cell_data["vtkGhostType"] = np.uint8(np.arange(20) >= 10)
        mesh.extract_cells(range(15)).save(f"{time}_a.vtu")
        mesh.cell_data["vtkGhostType"] = np.zeros(20, np.uint8)
        mesh.extract_cells(range(10, 20)).save(f"{time}_b.vtu")
    write_index("run.pvd", [(time, f"{time}_{part}.vtu") for time in TIMES for part in "ab"])
    (run,) = read(".")
    assert_is_wave(run)
    mesh = run.layout.geometry
    assert (mesh.size, mesh.volume) == (30 if location == "node" else 20, pytest.approx(10))
    assert location == "node" or mesh.edges.shape[1] == 2 * 31


@pytest.mark.parametrize("location", ["node", "cell"])
def test_a_renumbered_mesh_is_matched_and_a_moving_one_refused(location):
    random, grid = np.random.default_rng(0), plate()
    for step in range(9):
        order, cells = random.permutation(30), random.permutation(grid.cells_dict[8])
        mesh = pv.UnstructuredGrid({8: order.argsort()[cells]}, grid.points[order])
        filled(mesh, step, location).save(f"s{step}.vtu")
    assert_is_wave(read(".")[0], list(range(9)))
    for step in (1, 8):  # one that is sampled on opening, and one that is not
        filled(grid.scale(1.001), step, location).save(f"s{step}.vtu")
        with pytest.raises(UserError, match=rf"moves.*s{step}\.vtu"):
            read(".")[0].states[:]


def test_variables_return_to_the_users_own_cells():
    for step in range(3):
        on_nodes = {"U": POINTS * [1, step, 0], "id": np.arange(9)}
        meshio.Mesh(POINTS, CELLS, on_nodes, {"p": [[step], [2.0], [3.5]]}).write(f"s{step}.vtu")
    (run,) = read(".")
    assert (run.names, run.layout.geometry.volume) == (["U_x", "U_y", "p"], pytest.approx(2.75))
    assert "'id'" in "".join(run.notes)
    write_trajectories(Path("out/run.nc"), [run])
    (again,) = read("out/run.nc")
    np.testing.assert_array_equal(again.layout.geometry.weights, run.layout.geometry.weights)
    write_pvd(Path("out/run.pvd"), again)
    back = meshio.read("out/run_vtu/000002.vtu")
    np.testing.assert_array_equal(back.points, POINTS)
    assert [(block.type, block.data.tolist()) for block in back.cells] == CELLS
    assert (list(back.point_data), np.ravel(back.cell_data["p"]).tolist()) == (["U"], [2, 2, 3.5])
    np.testing.assert_array_equal(back.point_data["U"], POINTS * [1, 2, 0])


def test_numbers_that_differ_between_runs_are_inputs():
    for speed in (1, 2):
        for step in range(3):
            mesh = filled(plate(), step)
            mesh.field_data.update({"Re": [100.0 * speed], "gravity": [9.8], "valve": [step % 2]})
            mesh.cell_data["k"] = np.full(20, speed / 4)
            mesh.save(f"case{speed}_{step}.vtu")
    first, second = read(".")
    assert (second.name, second.names, second.layout.input_names) == ("case2", ["u"], ("Re", "k"))
    assert (first.inputs[0].tolist(), second.inputs[2].tolist()) == ([100, 0.25], [200, 0.5])
    assert "'gravity', 'valve'" in "".join(first.notes)
    assert read(".", inputs="valve")[0].inputs.ravel().tolist() == [0, 1, 0]


@pytest.mark.parametrize(("kind", "binary"), [("vtu", 1), ("vtu", 0), ("vtk", 1), ("vtk", 0)])
@pytest.mark.parametrize("share", [0, 0.5, 0.9])
def test_a_file_that_is_cut_short_is_named(kind, binary, share, capfd):
    for time in range(2):
        filled(plate(), time).save(file := Path(f"s{time}.{kind}"), binary=binary)
    file.write_bytes(file.read_bytes()[: int(share * file.stat().st_size)])
    with pytest.raises(UserError, match=file.name):
        read(".")
    assert capfd.readouterr().err == ""


def test_runs_in_folders_with_a_series_per_variable_and_a_stray_mesh():
    for folder in map(Path, "ab"):
        folder.mkdir()
        plate().save(folder / "domain.vtu")
        for step, time in enumerate(TIMES):
            filled(plate(), time).save(folder / f"u{step}.vtu")
    for path in (".", "?", "?/*.vtu"):
        assert [run.name for run in read(path)] == ["a/u", "b/u"]
    for step, time in enumerate(TIMES):
        mesh = filled(plate(), time)
        mesh.rename_array("u", "p")
        mesh.save(f"a/p{step}.vtu")
    (run,) = read("a")
    assert (run.name, run.names, "domain.vtu" in "".join(run.notes)) == ("a", ["p", "u"], True)


def test_a_prediction_comes_back_on_the_cells_from_the_checkpoint_alone():
    Path("data").mkdir()
    for step in range(16):
        filled(plate(), step / 4, "cell").save(f"data/s{step}.vtu")
    command(
        f"fit --config mesh.yaml --data.path data --run_dir run {QUIET} --trainer.max_epochs 1",
        "--data.batches_per_epoch 2 --model.substeps 1",
    )
    command("predict --run_dir run --initial_state data/s3.vtu --horizon 1")
    start = pv.read("run/predictions_vtu/000000.vtu")
    assert (start.celltypes.tolist(), start.n_points) == ([pv.CellType.PIXEL] * 20, 30)
    np.testing.assert_allclose(start.cell_data["u"], pv.read("data/s3.vtu")["u"], rtol=1e-6)
    assert len(read("run/predictions.nc")[0]) == 5


def test_a_field_that_differs_only_between_runs_is_given():
    for run in (1, 2):
        for step in range(2):
            mesh = filled(plate(), step)
            mesh.point_data["K"] = run * np.arange(30.0)
            mesh.save(f"case{run}_{step}.vtu")
    layout = read(".")[0].layout
    assert (layout.names, layout.given) == (("u", "K"), ("K",))


def test_a_periodic_image_gets_its_last_column_back():
    image = pv.ImageData(dimensions=(9, 2, 1), spacing=(np.pi / 4, 1, 1))
    for step in range(20):
        filled(image, step / 2).save(f"s{step}.vti")
    (run,) = read(".", periodic="x")
    assert run.layout.geometry.shape == (8, 2)
    write_pvd(Path("out/run.pvd"), run)
    np.testing.assert_allclose(pv.read("out/run_vtu/000019.vtr")["u"], wave(image.points, 9.5))


def test_one_snapshot_starts_a_model_whatever_its_numbering_and_its_zeros():
    slab = pv.ImageData(dimensions=(4, 2, 3)).cast_to_unstructured_grid()
    for step in range(2):
        slab.cell_data["U"] = np.arange(18.0).reshape(6, 3) * [1, step, 1]
        slab.save(f"s{step}.vtu")
    layout = Layout.from_dict(read(".")[0].layout.to_dict())
    assert (layout.names, layout.geometry.axis_names) == (("U_x", "U_y", "U_z"), ("x", "z"))
    first = pv.read("s0.vtu")
    turned = pv.UnstructuredGrid({11: first.cells_dict[11][::-1]}, first.points)
    turned.cell_data.update({"U": first["U"][::-1], "other": np.arange(6.0)})
    turned.save("start.vtu")
    (start,) = read_initial_state(Path("start.vtu"), layout, {})
    np.testing.assert_array_equal(start.states[0], first["U"])
    assert read("s?.vtu", variables=["U_z"])[0].states[0].ravel().tolist() == [2, 5, 8, 11, 14, 17]


@pytest.mark.parametrize("chosen", [["h"], ["p"], ["h", "p"]], ids="+".join)
@pytest.mark.parametrize("container", ["nc", "npz"])
def test_arrays_on_the_nodes_and_the_faces_of_mixed_cells(container, chosen):
    corners = np.array([(each + [-1] * 2)[:5] for _, (each,) in CELLS])
    times = np.arange(4.0)
    fields = {"h": ("n", times[:, None] + POINTS[:, 0]), "p": ("f", times[:, None] * [1, 2, 3])}
    if container == "npz":
        np.savez(
            "m.npz", points=POINTS, cells=corners, t=times, **{k: fields[k][1] for k in chosen}
        )
    else:
        marks = {"cf_role": "mesh_topology", "topology_dimension": 2, "node_coordinates": "mx my"}
        dataset = xr.Dataset({k: (("time", fields[k][0]), fields[k][1]) for k in chosen})
        dataset.assign(
            time=times,
            grid=((), 0, marks | {"face_node_connectivity": "faces", "face_dimension": "f"}),
            mx=("n", POINTS[:, 0], {"units": "m"}),
            my=("n", POINTS[:, 1]),
            faces=(("k", "f"), corners.T + 1, {"start_index": 1, "_FillValue": 0}),
            flux=(("time", "edge"), np.ones((4, 11)), {"mesh": "grid", "location": "edge"}),
        ).to_netcdf("m.nc")
    (run,) = read(f"m.{container}")
    assert (run.names, run.layout.geometry.volume) == (chosen, pytest.approx(2.75))
    assert container == "npz" or ("'flux'" in "".join(run.notes) and run.layout.units == {"x": "m"})
    write_pvd(Path("m.pvd"), run)
    back = pv.read("m_vtu/000003.vtu")
    assert back.celltypes.tolist() == [9, 5, 7]
    for name in chosen:
        np.testing.assert_array_equal(back[name], fields[name][1][-1])


@pytest.mark.parametrize("dim", ["node", "face"])
def test_a_global_ugrid_mesh_weighs_areas_on_the_sphere(dim):
    globe = pv.Icosphere(nsub=3).rotate_vector((1, 2, 3), 20)
    x, y, z = np.array(globe.points, float).T
    marks = {"cf_role": "mesh_topology", "topology_dimension": 2, "node_coordinates": "lon lat"}
    xr.Dataset(
        {
            "grid": ((), 0, marks | {"face_node_connectivity": "faces"}),
            "lon": ("node", np.degrees(np.arctan2(y, x))),
            "lat": ("node", np.degrees(np.arcsin(z))),
            "faces": (("face", "corner"), globe.regular_faces),
            "h": (("time", dim), np.ones((3, len(x) if dim == "node" else globe.n_cells))),
        },
        {"time": TIMES},
    ).to_netcdf("m.nc")
    mesh = read("m.nc")[0].layout.geometry
    assert mesh.volume == pytest.approx(4 * np.pi * np.degrees(1) ** 2, rel=0.01)
    polar = float(mesh.weights[mesh.points[:, 1].abs() > 60].sum()) / mesh.volume
    assert polar == pytest.approx(1 - np.sin(np.pi / 3), abs=0.01)
    assert float(mesh.areas.sum()) < 360 * 180


def foam_values(file):
    rows = re.search(r"(?s)internalField.*?\d+\n\(\n(.*?)\n\)\n;", file.read_text())[1]
    return np.loadtxt(re.sub("[()]", "", rows).splitlines())


def test_an_openfoam_case_is_a_flat_field_on_its_cells():
    (run,) = read(CAVITY)
    mesh = run.layout.geometry
    assert (run.names, run.times.tolist()) == (["U_x", "U_y", "p"], [0, 0.005, 0.01])
    assert (mesh.volume, run.layout.units["U_x"]) == (pytest.approx(0.01), "m/s")
    np.testing.assert_allclose(mesh.points, foam_values(CAVITY / "0/C")[:, :2], rtol=1e-6)
    last = np.c_[foam_values(CAVITY / "0.01/U")[:, :2], foam_values(CAVITY / "0.01/p")]
    np.testing.assert_allclose(run.states[-1], last, rtol=1e-6)
    assert all(name in "".join(run.notes) for name in ("'phi'", "'C'", "'U_z'", "one cell thick"))
    write_pvd(Path("back.pvd"), run)
    back = meshio.read("back_vtu/000002.vtu")
    assert (back.cells[0].type, len(back.points)) == ("hexahedron", 40)
    np.testing.assert_allclose(back.cell_data["U"][0], foam_values(CAVITY / "0.01/U"), rtol=1e-6)


def test_openfoam_cases_that_differ_in_viscosity_have_it_as_an_input():
    for name, entry in (("a", "nu 0.01;"), ("b", "// nu 5;\nnu [0 2 -1 0 0 0 0] 2e-3;")):
        (shutil.copytree(CAVITY, Path(name)) / "constant/transportProperties").write_text(entry)
    assert [(run.name, *run.inputs[0]) for run in read(".")] == [("a", 0.01), ("b", 0.002)]


def test_ensight():
    def column(values, form):
        return "".join(f"{value:{form}}\n" for value in np.ravel(values))

    part, corners = f"part\n{1:10}\n", "".join(f"{n:10}" for n in (1, 2, 3, 4))
    Path("mesh").write_text(
        f"a\nb\nnode id off\nelement id off\n{part}plate\ncoordinates\n{4:10}\n"
        f"{column(POINTS[:4].T, '12.5e')}quad4\n{1:10}\n{corners}\n"
    )
    for step, time in enumerate(TIMES):
        Path(f"u{step}").write_text(
            f"u\n{part}coordinates\n{column(POINTS[:4, 0] + time, '12.5e')}"
        )
    Path("run.case").write_text(
        "FORMAT\ntype: ensight gold\nGEOMETRY\nmodel: mesh\nVARIABLE\nscalar per node: 1 u u*\n"
        "TIME\ntime set: 1\nnumber of steps: 3\nfilename start number: 0\n"
        "filename increment: 1\ntime values: 0 0.1 0.3\n"
    )
    (run,) = read(".")
    assert run.times.tolist() == TIMES
    np.testing.assert_allclose(run.states[:][..., 0], np.c_[TIMES] + POINTS[:4, 0], rtol=1e-6)


def test_the_ranks_of_an_exodus_run_join():
    """Each rank has one triangle of the unit square, in a block of its own."""
    for rank, nodes in enumerate(([0, 1, 2], [0, 2, 3])):
        marks = {"floating_point_word_size": np.int32(8), "file_size": np.int32(1), "title": "t"}
        marks |= dict.fromkeys(("version", "api_version"), np.float32(5))
        with netCDF4.Dataset(f"run.e.2.{rank}", "w", format="NETCDF3_64BIT_OFFSET") as file:
            file.setncatts(marks)
            sizes = {"len_string": 33, "len_name": 33, "time_step": None, "num_dim": 2}
            sizes |= dict.fromkeys(("num_nodes", "num_nod_per_el1"), 3)
            sizes |= dict.fromkeys(("num_elem", "num_el_blk", "num_el_in_blk1", "num_nod_var"), 1)
            for name, size in sizes.items():
                file.createDimension(name, size)
            for name, kind, dims, values in (
                ("time_whole", "f8", "time_step", TIMES),
                ("eb_status", "i4", "num_el_blk", 1),
                ("eb_prop1", "i4", "num_el_blk", 1),
                ("coordx", "f8", "num_nodes", POINTS[nodes, 0]),
                ("coordy", "f8", "num_nodes", POINTS[nodes, 1]),
                ("node_num_map", "i4", "num_nodes", np.add(nodes, 1)),
                ("connect1", "i4", "num_el_in_blk1 num_nod_per_el1", [[1, 2, 3]]),
                ("name_nod_var", "S1", "num_nod_var len_name", [[b"u"] + [b""] * 32]),
                (
                    "vals_nod_var1",
                    "f8",
                    "time_step num_nodes",
                    [wave(POINTS[nodes], t) for t in TIMES],
                ),
            ):
                file.createVariable(name, kind, dims.split())[:] = values
            file["connect1"].elem_type = "TRI3"
            file["eb_prop1"].setncattr("name", "ID")
    (run,) = read(".")
    assert_is_wave(run)
    assert (run.name, run.layout.geometry.size, len(run.layout.geometry.cells)) == ("run", 4, 2)


def item(values):
    values = np.asarray(values)
    size, text = " ".join(map(str, values.shape)), " ".join(map(str, values.ravel()))
    return f'<DataItem Format="XML" Precision="8" Dimensions="{size}">{text}</DataItem>'


def write_xdmf(name, mesh, field, times=TIMES):
    grids = "".join(f'<Grid><Time Value="{time}"/>{mesh}{field(time)}</Grid>' for time in times)
    collection = f'<Grid GridType="Collection" CollectionType="Temporal">{grids}</Grid>'
    Path(name).write_text(f'<Xdmf Version="2.0"><Domain>{collection}</Domain></Xdmf>')


def test_xdmf_with_mixed_cells_in_a_file_per_time():
    codes = [5, 0, 1, 2, 3, 4, 1, 4, 2, 2, 2, 0, 1]
    mesh = f'<Topology Type="Mixed">{item(codes)}</Topology><Geometry>{item(POINTS)}</Geometry>'
    centres = [[0.5, 0.5], [4 / 3, 1 / 3], [0, 0]]
    field = '<Attribute Name="u" Center="Cell">{}</Attribute>'.format
    for step, time in enumerate(TIMES):
        write_xdmf(f"s{step}.xmf", mesh, lambda t: field(item(wave(centres, t))), [time])
    (run,) = read(".")
    assert_is_wave(run)
    assert run.layout.geometry.weights.tolist() == pytest.approx([1, 0.5])


def test_xdmf_finite_element_functions_follow_their_own_numbering():
    triangles, order = np.array([[0, 1, 2], [0, 2, 3]]), np.array([2, 0, 3, 1])
    mesh = f'<Topology TopologyType="Triangle">{item(triangles)}</Topology>'
    mesh += f'<Geometry GeometryType="XY">{item(POINTS[:4, :2])}</Geometry>'
    start = '<Attribute Name="u" Center="Other" ItemType="FiniteElementFunction" ElementFamily="CG"'
    start += f' ElementDegree="1">{item(order.argsort()[triangles])}'
    write_xdmf("u.xdmf", mesh, lambda t: f"{start}{item(wave(POINTS[order], t))}</Attribute>")
    assert_is_wave(read("u.xdmf")[0])


def test_structured_xdmf_is_a_grid():
    x, y, z = np.r_[0, 1, 3, 4.0], np.arange(5.0), np.arange(3.0)
    mesh = '<Topology TopologyType="3DRectMesh" Dimensions="3 5 4"/>'
    mesh += f'<Geometry GeometryType="VXVYVZ">{item(x)}{item(y)}{item(z)}</Geometry>'
    points = pv.RectilinearGrid(x, y, z).points
    field = '<Attribute Name="u" Center="Node">{}</Attribute>'.format
    write_xdmf("u.xdmf", mesh, lambda t: field(item(wave(points, t).reshape(3, 5, 4))))
    (run,) = read("u.xdmf")
    assert run.layout.geometry.shape == (4, 5, 3)
    assert_is_wave(run)


@needs_shared
def test_the_parallel_run_of_opengeosys():
    folder = SHARED / "exports" / "ogs_parallel"
    (run,) = read(folder)
    mesh = run.layout.geometry
    assert (run.names, mesh.size, round(mesh.volume, 9)) == (["pressure", "v_x", "v_y"], 16, 1)
    for file in folder.glob("*_ts_1_*.vtu"):
        piece = pv.read(file)
        ours = run.states[1][mesh.nearest(np.array(piece.points[:, :2]))]
        np.testing.assert_allclose(ours, np.c_[piece["pressure"], piece["v"]], atol=1e-9)


@needs_shared
def test_exodus_against_its_raw_netcdf():
    path = SHARED / "exports" / "exodus" / "noh.exo"
    (run,) = read(path)
    with netCDF4.Dataset(path) as file:
        raw = {name: np.array(each[:]) for name, each in file.variables.items()}
    np.testing.assert_array_equal(run.times, raw["time_whole"])
    nodes = np.c_[raw["coordx"], raw["coordy"]]
    np.testing.assert_array_equal(run.layout.geometry.original.shape.points[:, :2], nodes)
    centres = nodes[np.r_[raw["connect1"], raw["connect2"]] - 1].mean(1)
    density = np.c_[raw["vals_elem_var1eb1"], raw["vals_elem_var1eb2"]]
    checks = ("VELOCITY_x", nodes, raw["vals_nod_var3"]), ("DENSITY", centres, density)
    for name, places, values in checks:
        ours = run.states[:][:, run.layout.geometry.nearest(places), run.names.index(name)]
        np.testing.assert_array_equal(ours, values)
