from pathlib import Path

import h5py
import meshio
import numpy as np
import pytest
import scipy.io
from helpers import SHARED, command, needs_shared, waves

import lit_node
from lit_node.support.errors import UserError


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
    said = " ".join(capsys.readouterr().out.split())
    assert "Known inputs: Wt, Dose" in said and "Left out 'rownames'" in said
    assert "Subject_8. Validation uses Subject_9" in said and "The test uses Subject_11" in said
    assert Path("Theoph_inspect.png").exists()
