"""Values that depend on place alone, such as an equation's coefficients."""

import math
from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from lit_node.data.layout import Layout
from lit_node.explain.parts import Parts
from lit_node.plots.space import colour_scale, draw_field, label_plane, panel_size
from lit_node.plots.style import panels, plain, styled

_COLUMNS, _ROWS = 3, 8
# Where the data is quiet a coefficient is poorly known, so a few values must not set the colours.
_SHOWN = 0.01, 0.99


@styled
def draw_maps(maps: Mapping[str, np.ndarray], layout: Layout, title: str) -> Figure:
    geometry, columns = layout.geometry, min(len(maps), _COLUMNS)
    width, height = panel_size(geometry)
    figure, grid = panels(math.ceil(len(maps) / columns), columns, (width + 0.7, height + 0.3))
    for axes, (name, values) in zip(grid.flat, maps.items(), strict=False):
        axes.set_title(plain(name))
        if geometry.ndim == 1:
            axes.plot(geometry.points[:, 0].numpy(), values)
            axes.set_xlabel(plain(layout.label(geometry.axis_names[0])))
        else:
            scale = colour_scale(np.nanquantile(values, _SHOWN))
            figure.colorbar(draw_field(axes, geometry, values, **scale), ax=axes, shrink=0.8)
    if geometry.ndim > 1:
        label_plane(grid, layout)
    for axes in grid.flat[len(maps) :]:
        axes.set_axis_off()
    figure.suptitle(title)
    return figure


@styled
def draw_parts(parts: Parts, layout: Layout) -> Figure:
    """Where the network adds to the physics: over space for a field, and over time for a table."""
    labels, sizes = ("physics", "network"), np.sqrt(parts.squares)
    if layout.geometry.ndim:
        maps = {
            f"{name}: {label}": sizes[part, ..., at]
            for at, name in enumerate(parts.names)
            for part, label in enumerate(labels)
        }
        return draw_maps(maps, layout, "Each part's RMS rate, in deviations per unit of time")
    shown = parts.names[:_ROWS]
    figure, grid = panels(len(shown), 1, (6, 1.4), sharex=True)
    for at, (axes, name) in enumerate(zip(grid[:, 0], shown, strict=True)):
        axes.plot(parts.times, sizes[..., at].T, label=labels)
        axes.set_ylabel(plain(name))
    grid[0, 0].legend(ncols=2)
    grid[-1, 0].set_xlabel(plain(layout.label("time")))
    figure.suptitle("The size of each part's rate, in deviations per unit of time")
    return figure
