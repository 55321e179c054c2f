"""A field on its geometry."""

from typing import Any

import numpy as np
from matplotlib.tri import Triangulation

from lit_node.data.geometry import Geometry, Grid
from lit_node.data.layout import Layout
from lit_node.data.mesh import Mesh
from lit_node.plots.style import plain


def panel_size(geometry: Geometry, area: float = 4.4) -> tuple[float, float]:
    """In inches, with the domain's shape."""
    if geometry.ndim < 2:
        return 3.2, 2.2
    width, height = np.ptp(geometry.points.numpy(), axis=0)[list(plane(geometry))]
    aspect = float(np.clip(width / height, 0.5, 5))
    return (area * aspect) ** 0.5, (area / aspect) ** 0.5 + 0.1


def plane(geometry: Geometry) -> tuple[int, int]:
    """The horizontal and the vertical axis of a picture."""
    return (1, 0) if geometry.axis_names[0].lower() in ("y", "lat", "latitude") else (0, 1)


def label_plane(grid: Any, layout: Layout) -> None:
    geometry = layout.geometry
    across, up = (plain(layout.label(geometry.axis_names[axis])) for axis in plane(geometry))
    for axes in grid[-1]:
        axes.set_xlabel(across)
    for axes in grid[:, 0]:
        axes.set_ylabel(up)


def draw_field(axes: Any, geometry: Geometry, values: np.ndarray, **colours: Any) -> Any:
    """In three dimensions, the slice halfway along the last axis."""
    width, height = np.ptp(geometry.points.numpy(), axis=0)[list(plane(geometry))]
    axes.set_aspect("equal" if 1 / 8 < width / height < 8 else "auto")
    if isinstance(geometry, Mesh) and geometry.ndim == 3:
        points = geometry.points.numpy()
        offsets = np.abs(points[:, 2] - (points[:, 2].min() + points[:, 2].max()) / 2)
        near = offsets <= offsets.min() + geometry.spacing(geometry.size) / 2
        return axes.scatter(*points[near, :2].T, c=values[near], s=12, **colours)
    if isinstance(geometry, Mesh):
        axes.margins(0)
        x, y = geometry.points.T.numpy()
        triangles = Triangulation(x, y, geometry.cells.numpy())
        return axes.tripcolor(triangles, np.ma.masked_invalid(values), shading="gouraud", **colours)
    assert isinstance(geometry, Grid)
    values = np.where(geometry.mask.reshape(geometry.shape), values, np.nan)
    lines = [line.numpy() for line in geometry.axes.values()]
    across, up = plane(geometry)
    shown = values[..., values.shape[2] // 2] if geometry.ndim == 3 else values
    return axes.pcolormesh(lines[across], lines[up], shown.transpose(up, across), **colours)


def colour_scale(values: np.ndarray, centred: bool = False) -> dict[str, Any]:
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 1)
    if centred or low < -0.2 * high < 0:
        limit = max(-low, high, 1e-30)
        return {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit}
    return {"cmap": "viridis", "vmin": low, "vmax": high}
