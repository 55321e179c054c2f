"""Fields that are stored as tables."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import SHARED, needs_shared

import lit_node
from lit_node.data.mesh import Mesh
from lit_node.readers.tables.points import triangulate
from lit_node.support.errors import UserError

TIMES, X, Y = np.arange(12) / 4, np.arange(6) / 5, np.arange(5) ** 1.5 / 8


def wave(t, x, y):
    return np.sin(3 * x - t) + y * (1 + x)


T3, X3, Y3 = np.meshgrid(TIMES, X, Y, indexing="ij")
U = wave(T3, X3, Y3)
LONG = pd.DataFrame({"t": T3.ravel(), "x": X3.ravel(), "y": Y3.ravel(), "u": U.ravel()})
FRAMES = [frame for _, frame in LONG.groupby("t")]


def write(name, text):
    Path(name).parent.mkdir(exist_ok=True, parents=True)
    Path(name).write_text(text)


def numbers(frame, columns="xyu"):
    return frame[list(columns)].to_csv(sep=" ", header=False, index=False)


def stored(kind):
    """Writes the wave, and gives the path to read."""
    whole = {
        "long": lambda: LONG.sample(frac=1, random_state=0).assign(z=0.5).to_csv(index=False),
        "melted": lambda: LONG.melt(["t", "x", "y"]).to_csv(index=False),
        "comsol": lambda: (
            "% Model: m.mph\n% X  Y  "
            + " ".join(f"u @ t={t:g}" for t in TIMES)
            + "\n"
            + numbers(pd.DataFrame(np.c_[FRAMES[0][["x", "y"]], U.reshape(12, -1).T]), range(14))
        ),
        "zones": lambda: (
            'VARIABLES="X","Y","u"\n'
            + "".join(
                f"ZONE I=5, J=6, F=POINT, SOLUTIONTIME={t}\n{numbers(f)}"
                for t, f in zip(TIMES, FRAMES, strict=True)
            )
        ),
        "shared blocks": lambda: (
            "VARIABLES = x y u\n"
            + "".join(
                f'ZONE T="a zone"\n I=5, J=6, DATAPACKING=BLOCK\n SOLUTIONTIME={t} '
                f"{'VARSHARELIST=([1-2]=1)' if t else ''}\n"
                + numbers(f[list("u" if t else "xyu")].T, f.index)
                for t, f in zip(TIMES, FRAMES, strict=True)
            )
        ),
    }
    if kind in whole:
        write("field.dat", whole[kind]())
        return "field.dat"
    for n, (t, frame) in enumerate(zip(TIMES, FRAMES, strict=True)):
        paraview = frame.assign(z=0, TimeStep=n).rename(
            columns={"t": "Time", "x": "Points:0", "y": "Points:1", "z": "Points:2"}
        )
        name, text = {
            "paraview": (f"a_{n}.csv", paraview.iloc[::-1, ::-1].to_csv(index=False)),
            "time in the header": (f"a{n}.txt", f"# Time = {t}\n# x y u\n{numbers(frame)}"),
            "time in the name": (f"u_t{t:g}.txt", f"x y u\n{numbers(frame)}"),
            "time in the folder": (f"{t:g}/line.xy", f"# x y u\n{numbers(frame)}"),
            "counted": (
                f"B{n + 1:04}.vec",
                f'TITLE="a" VARIABLES="X mm", "Y mm", "u", '
                f"ZONE I=5, J=6, F=POINT\n{numbers(frame)}",
            ),
            "bare": (f"pair{n}.txt", numbers(frame)),
        }[kind]
        write(f"frames/{name}", text)
    return "frames"


@pytest.mark.parametrize(
    "kind",
    [
        "long",
        "melted",
        "comsol",
        "zones",
        "shared blocks",
        "paraview",
        "time in the header",
        "time in the name",
        "time in the folder",
        "counted",
        "bare",
    ],
)
def test_a_lattice_becomes_a_grid(kind):
    (field,) = lit_node.read(stored(kind))
    counted = kind in ("counted", "bare")
    assert field.times.tolist() == (TIMES * (4 if counted else 1)).tolist()
    assert any("count from 0" in note for note in field.notes) == counted
    assert (field.names, field.layout.input_names) == (["2" if kind == "bare" else "u"], ())
    np.testing.assert_allclose(field.states[:][..., 0], U, atol=1e-14)
    np.testing.assert_allclose(field.layout.geometry.axes["y"], Y)


def test_rounding_splits_no_line_of_a_lattice_and_staggered_points_make_none():
    LONG.assign(x=LONG.x + 1e-5 * (LONG.y > 0.5), id=np.arange(len(LONG)) % 30).to_csv(
        "a.csv", index=False
    )
    assert lit_node.read("a.csv")[0].states.shape == (*U.shape, 1)
    LONG.assign(x=LONG.x + 0.1 * LONG.y.isin(Y[::2])).to_csv("b.csv", index=False)
    assert isinstance(lit_node.read("b.csv")[0].layout.geometry, Mesh)


def test_a_missing_frame_leaves_a_gap_in_time():
    stored("bare")
    Path("frames/pair3.txt").unlink()
    assert lit_node.read("frames")[0].times[:5].tolist() == [0, 1, 2, 4, 5]


def test_runs_with_a_parameter_and_an_obstacle():
    outside = LONG[(LONG.x != X[2]) | (LONG.y != Y[2])]
    pd.concat(outside.assign(run=n, Re=50 * n, u=outside.u * n) for n in (1, 2)).to_csv(
        "runs.csv", index=False
    )
    first, second = lit_node.read("runs.csv")
    assert (first.layout.input_names, first.inputs[3, 0], second.inputs[3, 0]) == (("Re",), 50, 100)
    assert (~first.layout.geometry.mask).nonzero().tolist() == [[2 * len(Y) + 2]]
    np.testing.assert_allclose(second.states[:][:, 0, :, 0], 2 * U[:, 0], atol=1e-14)


def test_a_sweep_with_a_column_per_time():
    columns = {f"u @ t={t:g}, k={k}": k * wave(t, X, 0) for k in (1, 3) for t in TIMES}
    write("sweep.csv", "% " + pd.DataFrame({"X": X, **columns}).to_csv(index=False))
    _, second = lit_node.read("sweep.csv")
    assert (second.layout.input_names, second.inputs[0, 0]) == (("k",), 3)
    np.testing.assert_allclose(second.states[:][..., 0], 3 * U[:, :, 0], atol=1e-14)


def test_a_finite_element_zone_keeps_its_cells():
    nodes = "0 0 {0}\n1 0 {0}\n1 1 2\n0 1 3\n2 0.5 4\n"
    write(
        "fe.dat",
        "VARIABLES=x,y,u\n"
        + "".join(
            f"ZONE N=5, E=2, F=FEPOINT, ET=QUADRILATERAL\n{nodes.format(n)}1 2 3 4\n2 5 3 3\n"
            for n in range(3)
        ),
    )
    (field,) = lit_node.read("fe.dat")
    assert (field.states[:][:, 0, 0].tolist(), field.layout.geometry.volume) == (
        [0, 1, 2],
        pytest.approx(1.5),
    )


def around_a_hole(kind, random):
    """Points in a square of side 2, outside a circle of radius 0.4."""
    if kind == "graded":
        radii, angles = np.meshgrid(
            0.4 + 0.6 * np.linspace(0, 1, 14) ** 3, np.arange(40) * np.pi / 20
        )
        return np.c_[(radii * np.cos(angles)).ravel(), (radii * np.sin(angles)).ravel()]
    points = random.uniform(-1, 1, (1500, 2))
    if kind == "even":
        points = np.mgrid[-1:1:21j, -1:1:21j].reshape(2, -1).T + random.uniform(
            -0.02, 0.02, (441, 2)
        )
    return points[np.hypot(*points.T) > 0.4]


@pytest.mark.parametrize("kind", ["even", "random", "graded"])
def test_scattered_points_bridge_no_hole(kind):
    points = around_a_hole(kind, np.random.default_rng(0))
    mesh = Mesh(points, triangulate(points))
    area = (np.pi if kind == "graded" else 4) - np.pi * 0.4**2
    assert mesh.points[mesh.cells].mean(1).norm(dim=1).min() > 0.33
    assert mesh.mask.all() and mesh.volume == pytest.approx(area, rel=0.08)


def test_scattered_points_are_matched_by_position():
    random = np.random.default_rng(0)
    x, y = random.random((2, 50))
    for n, t in enumerate(TIMES):
        frame = pd.DataFrame({"x": x, "y": y, "u": wave(t, x, y)}).sample(frac=1, random_state=n)
        write(f"frames/{n}.csv", frame.assign(time=t).to_csv(index=False))
        write(f"moving/{n}.csv", frame.assign(time=t, x=frame.x + t).to_csv(index=False))
    (field,) = lit_node.read("frames")
    x, y = field.layout.geometry.points.numpy().T
    np.testing.assert_allclose(field.states[:][..., 0], wave(TIMES[:, None], x, y), atol=1e-12)
    with pytest.raises(UserError, match="differ from time to time"):
        lit_node.read("moving")


@needs_shared
@pytest.mark.parametrize(
    ("folder", "separator", "good"), [("piv_insight", ",", 1), ("openpiv", None, 0)]
)
def test_piv_frames(folder, separator, good):
    files = sorted((SHARED / "exports" / folder).iterdir())
    (field,) = lit_node.read(files[0].parent)
    assert field.times.tolist() == list(range(len(files)))
    for state, file in zip(field.states[:], files, strict=True):
        rows = np.loadtxt(file, delimiter=separator, skiprows=1)
        rows = rows[np.lexsort((rows[:, 1], rows[:, 0]))]
        np.testing.assert_allclose(field.layout.geometry.points, rows[:, :2])
        np.testing.assert_allclose(
            state.reshape(-1, 2), np.where(rows[:, 4:5] == good, rows[:, 2:4], np.nan)
        )


@needs_shared
def test_comsols_burgers():
    path = SHARED / "exports" / "comsol" / "burgers1d.dat"
    (field,), rows = lit_node.read(path), np.loadtxt(path, comments="%", encoding="utf-8")
    np.testing.assert_allclose(field.times, np.arange(11) / 10)
    np.testing.assert_allclose(field.states[:][..., 0].T, rows[:, 1:], atol=1e-15)
