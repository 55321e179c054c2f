from pathlib import Path

import h5py
import meshio
import numpy as np
import pandas as pd
import pytest
import scipy.io
from helpers import SHARED, command, needs_shared, waves
from hypothesis import given
from hypothesis import strategies as st

import lit_node
from lit_node.support.errors import UserError

CLEAN = "t,a,b\n0,1.5,10\n0.5,2.25,20\n1,-3,35\n1.5,4,30\n"
VALUES = [[1.5, 10], [2.25, 20], [-3, 35], [4, 30]]


def table(text, name="data.csv", **options):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return lit_node.read(name, **options)


SAVED = {
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "   "),
    "padded": CLEAN.replace(",", " , "),
    "title and comment": "Results of run 3\n# made on 2024-01-01, by me\n\n" + CLEAN + "\n\n",
    "commented header": "# " + CLEAN.replace(",", " "),
    "units row": CLEAN.replace("b\n", "b\n[s],[m],[kg]\n"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "row counter": ",t,a,b\n" + "".join(f"{i},{r}\n" for i, r in enumerate(CLEAN.split()[1:])),
    "unsorted": "t,a,b\n" + "\n".join(CLEAN.split()[:0:-1]),
    "joined": CLEAN.replace("1,-3", "t,a,b\n1,-3"),
    "a column of remarks": "".join(f"{row},note\n" for row in CLEAN.split()).replace(
        "b,note", "b,why"
    ),
}


@pytest.mark.parametrize("saved", SAVED)
def test_tables_as_people_save_them(saved):
    (trajectory,) = table(SAVED[saved])
    assert (trajectory.names, trajectory.times.tolist()) == (["a", "b"], [0, 0.5, 1, 1.5])
    assert trajectory.states.tolist() == VALUES


@given(st.integers(0, 999), st.sampled_from([",", ";", "\t", " ", "|"]), st.booleans())
def test_any_table_reads_back(tmp_path_factory, seed, separator, comma):
    generator, path = np.random.default_rng(seed), tmp_path_factory.mktemp("table") / "data.txt"
    values = generator.normal(size=(6, 3)) * 10.0 ** generator.integers(-9, 9, 3)
    frame = pd.DataFrame(values, pd.Index(np.arange(6) / 4, name="time"), ["p", "q", "r"])
    frame.to_csv(path, sep=separator, decimal="," if comma and separator != "," else ".")
    np.testing.assert_allclose(lit_node.read(path)[0].states, values, rtol=1e-10)


def test_no_header_empty_cells_dates_and_sheets():
    (bare,) = table(CLEAN.partition("\n")[2], time=0, variables=[2])
    assert (bare.names, bare.states[:, 0].tolist()) == (["2"], [10, 20, 35, 30])
    (dated,) = table("day;x;y\n30.01.2024;1;\n31.01.2024;NA;2\n02.02.2024;3;4\n")
    assert dated.times.tolist() == [0, 1, 3]
    np.testing.assert_array_equal(dated.states, [[1, np.nan], [np.nan, 2], [3, 4]])
    frame = pd.DataFrame({"when": pd.date_range("2024-01-01", periods=4, freq="12h")})
    frame.assign(a=np.array(VALUES)[:, 0]).to_excel(
        "data.xlsx", startrow=2, startcol=1, index=False
    )
    (sheet,) = lit_node.read("data.xlsx")
    assert (sheet.times.tolist(), sheet.states[:, 0].tolist()) == (
        [0, 0.5, 1, 1.5],
        [1.5, 2.25, -3, 4],
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        (CLEAN + "2,5", "cut short"),
        (CLEAN + "1.5,0,0\n", "Lines 5 and 6 .* same time"),
        (CLEAN.replace("2.25", "2.2.5"), "Line 3 .*not a plain number"),
        (CLEAN.replace("2.25", "2,25"), "Line 3|fewer names"),
        ('t,a\n0,"1,234"\n1,"2,500"\n', "thousands"),
        ("t,a,b\n0,1,\n1,2,\n", "'b' .* is empty"),
        ("t,a,a\n0,1,2\n1,2,3\n", "more than one column"),
        ("date,a\n01/02/2024,1\n03/02/2024,2\n", "day or the month"),
        ("p,q\n1,2\n2,4\n3,6\n", r"`time` to one of \['p', 'q'\]"),
        (CLEAN.encode("utf-16"), "UTF-8"),
    ],
)
def test_unclear_tables_name_the_cause(text, message):
    with pytest.raises(UserError, match=message):
        table(text)


def test_a_folder_or_pattern_is_several_trajectories():
    Path("runs").mkdir()
    for number in (10, 2):
        Path(f"runs/run{number}.csv").write_text(CLEAN)
    for path in ("runs", "runs/*.csv"):
        assert [each.name for each in lit_node.read(path)] == ["run2", "run10"]


def save_h5(name, arrays, attributes=None):
    with h5py.File(name, "w") as file:
        for key, array in arrays.items():
            file[key] = array
        for key, values in (attributes or {}).items():
            file.require_group(key).attrs.update(values) if key not in file else file[
                key
            ].attrs.update(values)
    return name, {}


def in_each_layout(kind):
    data = waves(20, series=2)
    u, t, x, y = (data[name].values for name in ("T", "time", "x", "y"))
    if kind == "zarr":
        data.to_zarr("d.zarr", consolidated=False)
        return "d.zarr", {}
    if kind == "npy":
        np.save("d.npy", u.transpose(2, 3, 0, 1))
        return "d.npy", {"axes": ["x", "y", "trajectory", "t"]}
    if kind in ("npz", "mat"):
        arrays = {"u": u.transpose(0, 2, 3, 1), "t": t, "x": x, "y": y}
        np.savez("d.npz", **arrays) if kind == "npz" else scipy.io.savemat("d.mat", arrays)
        return f"d.{kind}", {}
    if kind == "mat 7.3":
        return save_h5("d.mat", {"u": u.T, "t": t[None], "x": x[None], "y": y[None]})
    if kind == "pdebench":
        times = np.r_[t, 2]
        return save_h5(
            "d.h5", {"density": u, "t-coordinate": times, "x-coordinate": x, "y-coordinate": y}
        )
    if kind == "pdebench groups":
        parts = {"grid/t": [t, t], "grid/x": [x, x], "grid/y": [y, y], "data": u[..., None]}
        return save_h5(
            "d.h5", {f"000{i}/{key}": part[i] for key, part in parts.items() for i in (0, 1)}
        )
    arrays = {"t0_fields/T": u, "dimensions/time": t, "dimensions/x": x, "dimensions/y": y}
    condition = {"bc_type": "PERIODIC", "associated_dims": ["x", "y"]}
    return save_h5("d.hdf5", arrays, {"boundary_conditions/all": condition})


@pytest.mark.parametrize(
    "kind", ["zarr", "npy", "npz", "mat", "mat 7.3", "pdebench", "pdebench groups", "the well"]
)
def test_grids_in_each_layout(kind):
    path, options = in_each_layout(kind)
    _, second = lit_node.read(path, **options)
    np.testing.assert_array_equal(second.states[3:9][..., 0], waves(20, series=2)["T"][1, 3:9])
    assert second.layout.geometry.periodic == ["x", "y"]
    assert second.times[1] == (1 if kind == "npy" else 0.1)


def test_unclear_or_unsafe_arrays():
    np.savez("square.npz", u=np.ones((9, 9)), t=np.arange(9), x=np.arange(9))
    with pytest.raises(UserError, match="option `axes`"):
        lit_node.read("square.npz")
    np.save("objects.npy", np.array([{}, {}]))
    np.savez("objects.npz", u=np.array([{}, {}]))
    Path("half.npz").write_bytes(Path("square.npz").read_bytes()[:500])
    for file in ("objects.npy", "objects.npz", "half.npz"):
        with pytest.raises(UserError, match="pickled"):
            lit_node.read(file)


CUBE = np.array([[x, y, z] for z in (0.0, 1) for y in (0, 1) for x in (0, 1)])
TETRAHEDRA = [[0, 1, 2, 4], [1, 2, 3, 7], [1, 4, 5, 7], [2, 4, 6, 7], [1, 2, 4, 7]]


@pytest.mark.parametrize("container", ["pvd", "xdmf", "npz"])
@pytest.mark.parametrize(
    ("kind", "cells"),
    [("triangle", [[0, 1, 2], [1, 2, 3]]), ("quad", [[0, 1, 3, 2]]), ("tetra", TETRAHEDRA)],
)
def test_meshes(container, kind, cells):
    points, times = CUBE[: np.max(cells) + 1], np.array([0, 0.5, 2])
    fields = times[:, None] + points[:, 0]
    if container == "npz":
        np.savez("m.npz", points=points, cells=cells, t=times, p=fields)
    elif container == "xdmf":
        with meshio.xdmf.TimeSeriesWriter("m.xdmf") as writer:
            writer.write_points_cells(points, [(kind, np.array(cells))])
            for time, field in zip(times, fields, strict=True):
                writer.write_data(time, point_data={"p": field})
    else:
        for time, field in zip(times, fields, strict=True):
            meshio.write(f"{time}.vtu", meshio.Mesh(points, [(kind, cells)], {"p": field}))
        entries = "".join(f'<DataSet timestep="{t}" file="{t}.vtu"/>' for t in times)
        Path("m.pvd").write_text(f"<VTKFile><Collection>{entries}</Collection></VTKFile>")
    (trajectory,) = lit_node.read(f"m.{container}")
    np.testing.assert_array_equal(trajectory.states[:][..., 0], fields)
    assert trajectory.times.tolist() == times.tolist()
    assert trajectory.layout.geometry.volume == pytest.approx(1)


@needs_shared
def test_the_public_files(capsys):
    for name in ("hudson-bay-lynx-hare.csv", "Lynx_Hare.csv"):
        (pelts,) = lit_node.read(SHARED / name)
        assert (pelts.names, pelts.states[0].tolist(), pelts.times[-1]) == (
            ["Lynx", "Hare"],
            [4, 30],
            1920,
        )
    subjects = lit_node.read(SHARED / "Theoph.csv")
    assert (len(subjects), len(subjects[0]), subjects[0].names) == (12, 11, ["conc"])
    assert subjects[0].inputs[5].tolist() == [79.6, 4.02]
    (burgers,) = lit_node.read(SHARED / "burgers.mat")
    assert (burgers.states.shape, burgers.layout.geometry.periods) == ((101, 256, 1), (16,))
    (fracture,) = lit_node.read(next(SHARED.glob("*.xdmf")))
    assert fracture.states.shape == (97, 190, 4)
    command(f"inspect {SHARED / 'Theoph.csv'}")
    assert "Known inputs: Wt, Dose" in capsys.readouterr().out
    assert Path("Theoph_inspect.png").exists()
