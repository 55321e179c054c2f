"""Rollouts and DEIM points in space."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from lit_node.data.layout import Layout
from lit_node.data.mesh import Mesh
from lit_node.evaluation.diagnosis import TRUTH, Diagnosis
from lit_node.evaluation.watchers import Snapshots
from lit_node.plots.space import (
    aspect_for,
    colour_scale,
    draw_field,
    label_plane,
    panel_size,
    plane,
)
from lit_node.plots.style import COLOURS, GREY, panels, plain, styled

# How far the colour scale may reach below and above the truth's range, as shares of that range.
_BELOW, _ABOVE = 0.1, 0.3


def _within_reach(fields: Mapping[str, np.ndarray]) -> np.ndarray:
    """The values, clipped so that a rollout far from the truth does not take over the colours."""
    low, high = np.nanmin(fields[TRUTH]), np.nanmax(fields[TRUTH])
    return np.stack([*fields.values()]).clip(
        low - _BELOW * (high - low), high + _ABOVE * (high - low)
    )


@styled
def comparison(snapshots: Snapshots, layout: Layout, channel: int, title: str) -> Figure:
    """Truth, prediction and error, and the last corrected rollout if there is one."""
    geometry, label = layout.geometry, plain(layout.label(layout.names[channel]))
    kept = list(snapshots.states.items())
    states = dict(kept[round((len(kept) - 1) * third / 3)] for third in (1, 2, 3))
    names = list({name: None for each in states.values() for name in each} | {"free": None})
    nudged = [name for name in names if name not in (TRUTH, "free")][-1:]
    shown = ["free", *nudged]
    absent = np.full(layout.shape, np.nan)
    fields = {
        name: np.stack([each.get(name, absent)[..., channel] for each in states.values()])
        for name in [TRUTH, *shown]
    }
    errors = {f"{name} - truth": fields[name] - fields[TRUTH] for name in shown}
    if geometry.ndim == 1:
        figure, grid = panels(2, len(states), panel_size(geometry), sharex=True, sharey="row")
        for column, time in enumerate(states):
            for row, (group, colours) in enumerate(
                [(fields, ["black", *COLOURS]), (errors, COLOURS)]
            ):
                for (name, values), colour in zip(group.items(), colours, strict=False):
                    grid[row, column].plot(geometry.points, values[column], c=colour, label=name)
            grid[0, column].set_title(f"t = {layout.clock.show(time)}")
            grid[1, column].set_xlabel(plain(layout.label(geometry.axis_names[0])))
        grid[0, 0].set_ylabel(label)
        grid[1, 0].set_ylabel(f"error in {label}")
        grid[0, 0].legend()
    else:
        count, size = len(fields) + len(errors), panel_size(geometry)
        # A long domain reads better with the times side by side.
        wide = size[0] > 2 * size[1]
        shape = (count, len(states)) if wide else (len(states), count)
        figure, grid = panels(shape[0], shape[1], size, sharex=True, sharey=True)
        label_plane(grid, layout)
        grid = grid.T if wide else grid
        groups = [
            (fields, grid[:, : len(fields)], colour_scale(_within_reach(fields)), label),
            (
                errors,
                grid[:, len(fields) :],
                colour_scale(np.stack([*errors.values()]), True),
                f"error in {label}",
            ),
        ]
        for group, block, scale, bar in groups:
            for (name, values), column in zip(group.items(), block.T, strict=True):
                for axes, time, field in zip(column, states, values, strict=True):
                    image = draw_field(axes, geometry, field, **scale)
                    note = ": blew up" if np.isnan(field).all() and name != TRUTH else ""
                    axes.set_title(f"{name}, t = {layout.clock.show(time)}{note}")
            figure.colorbar(image, ax=block, label=bar, shrink=0.7, aspect=30)
    figure.suptitle(title)
    return figure


@styled
def point_trajectories(diagnosis: Diagnosis, title: str, zoom: Any = None) -> Figure:
    """The DEIM points of every window, coloured by time, for the truth and each rollout.

    `zoom` adds a second view, with these limits of x and y.
    """
    layout, geometry = diagnosis.layout, diagnosis.layout.geometry
    names, views, size = (
        list(diagnosis.windows),
        [None, zoom] if zoom else [None],
        panel_size(geometry, 6),
    )
    wide = geometry.ndim > 1 and size[0] > 2 * size[1]
    shape = (len(names), len(views)) if wide else (len(views), len(names))
    if wide and zoom:
        ratios = [size[0] / size[1], np.ptp(zoom[0]) / np.ptp(zoom[1])]
        figure, grid = panels(len(names), 2, (4.6, 1.5), width_ratios=ratios)
    else:
        figure, grid = panels(shape[0], shape[1], size)
    coordinates = geometry.points.numpy()
    # Corrections add POD modes, and so DEIM points. Show only as many points as the truth has.
    leading = max(len(window.points) for window in diagnosis.windows[TRUTH])
    span = {"vmin": diagnosis.times[0], "vmax": diagnosis.times[-1]}
    for row, name in zip(grid if wide else grid.T, names, strict=True):
        points = [window.points[:leading].cpu().numpy() for window in diagnosis.windows[name]]
        times = np.repeat(diagnosis.window_times(name), list(map(len, points)))
        places = coordinates[np.concatenate(points) // layout.channels]
        for axes, view in zip(row, views, strict=True):
            if geometry.ndim == 1:
                across, up = places[:, 0], times
                axes.set_xlabel(plain(layout.label(geometry.axis_names[0])))
            else:
                pair = list(plane(geometry))
                across, up = places[:, pair].T
                limits = view or np.stack([coordinates.min(0), coordinates.max(0)], 1)[pair]
                if isinstance(geometry, Mesh) and geometry.ndim == 2:
                    axes.plot(
                        *coordinates[geometry.outline.numpy()].transpose(2, 0, 1), c=GREY, lw=1
                    )
                axes.set(xlim=limits[0], ylim=limits[1])
                axes.set_aspect(aspect_for(np.ptp(limits[0]), np.ptp(limits[1])))
            dots = axes.scatter(across, up, c=times, s=7, linewidths=0, cmap="viridis", **span)
            axes.set_title(plain(name) + (", zoomed" if view else ""))
    if geometry.ndim == 1:
        grid[0, 0].set_ylabel(plain(layout.label("time")))
    else:
        label_plane(grid, layout)
    figure.colorbar(dots, ax=grid, label=plain(layout.label("time")), shrink=0.9)
    figure.suptitle(f"The first {leading} DEIM points of each window: {title}")
    return figure
