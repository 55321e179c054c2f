"""A field on its geometry."""

from typing import Any, Literal

import numpy as np
from matplotlib.tri import Triangulation
from scipy import sparse

from lit_node.data.geometry import Geometry, Grid
from lit_node.data.layout import Layout
from lit_node.data.mesh import Mesh
from lit_node.data.sphere import SphericalGrid
from lit_node.plots.style import plain

# With 1, 2 or 3 of a tetrahedron's corners below a plane, and the corners in order of height:
# the lower and the upper ends of the edges that cross it, in order round the cut.
_CROSSING = np.array(
    [[[0, 0, 0, 0], [0, 0, 1, 1], [0, 1, 2, 2]], [[1, 2, 3, 3], [2, 3, 3, 2], [3, 3, 3, 3]]]
)

# A domain is drawn to scale unless one side is more than this many times the other.
_MOST_ELONGATED = 8
# The bounds on a panel's width over its height.
_PANEL_ASPECTS = 0.5, 5
# A field gets a diverging colour map if its lowest value is below minus this share of its highest.
_SIGNED = 0.2


def aspect_for(width: float, height: float) -> Literal["equal", "auto"]:
    return "equal" if 1 / _MOST_ELONGATED < width / height < _MOST_ELONGATED else "auto"


def panel_size(geometry: Geometry, area: float = 4.4) -> tuple[float, float]:
    """In inches, with the domain's shape."""
    if geometry.ndim < 2:
        return 3.2, 2.2
    width, height = np.ptp(geometry.points.numpy(), axis=0)[list(plane(geometry))]
    aspect = float(np.clip(width / height, *_PANEL_ASPECTS))
    return (area * aspect) ** 0.5, (area / aspect) ** 0.5 + 0.1


def plane(geometry: Geometry) -> tuple[int, int]:
    """The horizontal and the vertical axis of a picture."""
    if isinstance(geometry, SphericalGrid):
        return (1, 0) if geometry.axis_names[0] == geometry.angles[0] else (0, 1)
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
    axes.set_aspect(aspect_for(width, height))
    if isinstance(geometry, Mesh):
        return _draw_mesh(axes, geometry, values, **colours)
    assert isinstance(geometry, Grid)
    if isinstance(geometry, SphericalGrid) and geometry.curved is not None:
        # Its cells may straddle the date line or a pole, where a quad would be smeared out.
        inside = geometry.mask.numpy()
        latitude, longitude = geometry.points.numpy()[inside].T
        size, shown = max(0.5, 2e4 / geometry.size), values.ravel()[inside]
        axes.margins(0)
        return axes.scatter(longitude, latitude, size, shown, marker="s", linewidths=0, **colours)
    values = np.where(geometry.mask.reshape(geometry.shape), values, np.nan)
    lines = [line.numpy() for line in geometry.axes.values()]
    across, up = plane(geometry)
    shown = values[..., values.shape[2] // 2] if geometry.ndim == 3 else values
    return axes.pcolormesh(lines[across], lines[up], shown.transpose(up, across), **colours)


def _draw_mesh(axes: Any, mesh: Mesh, values: np.ndarray, **colours: Any) -> Any:
    """A solid is cut, a surface in space is seen along the last axis, and a curve is dotted."""
    points, cells, across = mesh.points.numpy(), mesh.cells.numpy(), list(plane(mesh))
    dots = (mesh.mask if mesh.dimension == 1 else mesh.stray).numpy() & (mesh.dimension < 3)
    if mesh.dimension == 1 or dots.any():
        drawn = axes.scatter(*points[dots][:, across].T, c=values[dots], s=8, **colours)
        if mesh.dimension == 1:
            return drawn
    if mesh.dimension == 3:
        section, cells = _section(points, cells)
        points, values = section @ points, section @ values
    elif mesh.ndim == 3:
        hidden = next(axis for axis in range(3) if axis not in across)
        cells = cells[points[cells, hidden].mean(1).argsort()]
    axes.margins(0)
    triangles = Triangulation(points[:, across[0]], points[:, across[1]], cells)
    return axes.tripcolor(triangles, np.ma.masked_invalid(values), shading="gouraud", **colours)


def _section(points: np.ndarray, tetrahedra: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
    """The cut halfway along z: a matrix that interpolates to its vertices, and its triangles.

    The plane meets a tetrahedron where the edges cross it that join a corner below to one above.
    """
    heights = points[:, 2][tetrahedra]
    middles = (heights.min(1) + heights.max(1)) / 2
    level = (heights.min() + heights.max()) / 2
    if not ((heights.min(1) <= level) & (level < heights.max(1))).any():
        level = middles[np.abs(middles - level).argmin()]
    below = (heights <= level).sum(1)
    crossed = (below > 0) & (below < 4)
    corners = np.take_along_axis(tetrahedra[crossed], heights[crossed].argsort(1), 1)
    low, high = np.take_along_axis(corners[None], _CROSSING[:, below[crossed] - 1], 2).reshape(
        2, -1
    )
    share = (level - points[low, 2]) / (points[high, 2] - points[low, 2])
    rows = np.arange(len(low))
    entries = np.r_[1 - share, share], (np.r_[rows, rows], np.r_[low, high])
    triangles = rows.reshape(-1, 4)[:, [[0, 1, 2], [0, 2, 3]]].reshape(-1, 3)
    return sparse.csr_array(entries, (len(rows), len(points))), triangles


def colour_scale(values: np.ndarray, centred: bool = False) -> dict[str, Any]:
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 1)
    if centred or low < -_SIGNED * high < 0:
        limit = max(-low, high) or 1
        return {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit}
    return {"cmap": "viridis", "vmin": low, "vmax": high}
