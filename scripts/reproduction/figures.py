"""The papers' figures by number: the commands' own, from seed 0, and three of the data alone."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from lit_node.commands.trained import TrainedRun
from lit_node.data.mesh import Mesh
from lit_node.data.trajectory import Trajectory
from lit_node.plots.space import colour_scale, draw_field, label_plane
from lit_node.plots.style import GREY, panels, styled
from lit_node.report.page import Section
from lit_node.support.files import save_figure
from reproduction.plan import VORTEX_CASES

_PORTRAITS = ("explain_time_series", "explain_state_space", "explain_vector_field")


def _sources() -> Iterator[tuple[str, str, list[str]]]:
    """A figure's name, its caption, and its panels as MODEL/COMMAND/FIGURE."""
    vortex, step = (
        "vortex_0/{}/assimilation_symmetric".format,
        "step_0/{}/assimilation_shedding".format,
    )
    for number, case in zip((4, 5, 6), VORTEX_CASES, strict=True):
        yield (
            f"deim_{number:02}",
            f"Free rollout and DEIM points, {case}",
            [f"vortex_0/fit/test_{case}_{each}" for each in ("error", "deim_points")],
        )
    free, nudged = "step_0/fit/test_shedding_", "step_0/nudged/test_shedding_"
    yield "deim_07", "Step flow: free rollout", [f"{free}error", f"{free}field_u"]
    yield "deim_08", "Step flow: DEIM points", [f"{free}deim_points"]
    for number, case in zip((9, 12, 13), VORTEX_CASES, strict=True):
        yield (
            f"deim_{number:02}",
            f"Nudging, {case}",
            [
                f"vortex_0/enrichment/assimilation_{case}",
                f"vortex_0/nudged/test_{case}_deim_points",
            ],
        )
    yield "deim_10", "Vortex: gain, then sensors", [vortex("gain"), vortex("budget")]
    policies = ("policies", "sparse", "rbf")
    yield (
        "deim_11",
        "Vortex policies: every step, every tenth, then with RBF",
        [*map(vortex, policies)],
    )
    yield "deim_14", "Step flow: nudging", [step("ensemble"), f"{nudged}field_u"]
    yield "deim_15", "Step flow: DEIM points with nudging", [f"{nudged}deim_points"]
    yield (
        "deim_16",
        "Step flow: sensors, gain, then window",
        [*map(step, ("budget", "gain", "window"))],
    )
    yield (
        "deim_17",
        "Step policies: every step, every fourth, then with RBF",
        [*map(step, policies)],
    )
    # These draw the truth and the model together, so each stands for two of the paper's.
    both = "truth and the paper's recipe, then truth and our default"
    for name, system, kinds in (
        ("05_06", "rc", _PORTRAITS),
        ("07_08", "lotka_volterra", _PORTRAITS),
        ("09_12", "chemical", _PORTRAITS[:1]),
        ("10_13", "chemical", _PORTRAITS[1:2]),
        ("11_14", "chemical", _PORTRAITS[2:]),
    ):
        yield (
            f"xnode_{name}",
            f"{system}: {both}",
            [f"{system}_{who}_0/fit/{kind}" for who in ("paper", "ours") for kind in kinds],
        )


@styled
def _final_states(trajectories: list[Trajectory]) -> Figure:
    figure, grid = panels(1, len(trajectories), (2.8, 2.7), sharey=True)
    scale = colour_scale(np.stack([each.states[-1] for each in trajectories]))
    for axes, each in zip(grid.flat, trajectories, strict=True):
        image = draw_field(axes, each.layout.geometry, each.states[-1][..., 0], **scale)
        axes.set_title(f"{each.name}, t = {each.times[-1]:g}")
    label_plane(grid, each.layout)
    figure.colorbar(image, ax=grid, label=each.layout.label("vorticity"))
    return figure


@styled
def _mesh(shedding: Trajectory, zoom: tuple[tuple[float, float], ...]) -> Figure:
    mesh = shedding.layout.geometry
    assert isinstance(mesh, Mesh)
    figure, grid = panels(2, 1, (8, 2.3), height_ratios=[1, 2])
    for axes in grid.flat:
        axes.triplot(*mesh.points.T.numpy(), mesh.cells.numpy(), c=GREY, lw=0.3)
        axes.set_aspect("equal")
    grid[0, 0].set_title(f"Inlet on the left, outlet on the right: {mesh.describe()}")
    grid[1, 0].set(xlim=zoom[0], ylim=zoom[1], title="Near the step")
    label_plane(grid, shedding.layout)
    grid[0, 0].set_xlabel(shedding.layout.label("x"))
    return figure


@styled
def _shedding(shedding: Trajectory, probe: tuple[float, float]) -> Figure:
    layout, speeds = shedding.layout, shedding.states[:401][..., 0]
    figure, grid = panels(5, 1, (7, 1.5))
    for axes, row in zip(grid[:-1, 0], (0, 14, 28, 42), strict=True):
        image = draw_field(axes, layout.geometry, speeds[row], **colour_scale(speeds))
        axes.set_title(f"t = {shedding.times[row]:g} s")
    label_plane(grid[:-1], layout)
    figure.colorbar(image, ax=grid[:-1], label=layout.label("u"), aspect=40)
    point = layout.geometry.nearest(np.array([probe]))[0]
    grid[-1, 0].plot(shedding.times[: len(speeds)], speeds[:, point])
    grid[-1, 0].set(xlabel=layout.label("time"), ylabel=layout.label("u"), title="At (h, h)")
    return figure


def gather_figures(folder: Path) -> list[Section]:
    output = folder / "figures"
    vortex, step = (
        TrainedRun.open("test", [f"--run_dir={folder / name / 'fit'}"]).data
        for name in ("vortex_0", "step_0")
    )
    simulator, shedding = step.simulator, step.trajectories[0]
    assert simulator and simulator.zoom and simulator.probe
    drawn = {
        "deim_01": ("Final vorticity", _final_states(vortex.trajectories[:3])),
        "deim_02": ("The step and its mesh", _mesh(shedding, simulator.zoom)),
        "deim_03": ("Vortex shedding", _shedding(shedding, simulator.probe)),
    }
    found = {name: (caption, [output / f"{name}.png"]) for name, (caption, _) in drawn.items()}
    for name, (_, figure) in drawn.items():
        save_figure(figure, output / f"{name}.png")
    for name, caption, sources in _sources():
        files = [output / f"{name}{letter}.png" for letter in "abcdef"[: len(sources)]]
        for source, file in zip(map(Path, sources), files, strict=True):
            shutil.copy(folder / source.parent / "figures" / f"{source.name}.png", file)
        found[name] = caption, files
    return [
        Section(f"{name}. {caption}", images=files)
        for name, (caption, files) in sorted(found.items())
    ]
