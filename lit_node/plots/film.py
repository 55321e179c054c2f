"""A rollout as an animation, with its DEIM points and sensors."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from PIL import Image

from lit_node.data.layout import Layout
from lit_node.evaluation.diagnosis import TRUTH, Diagnosis
from lit_node.evaluation.watchers import Snapshots
from lit_node.plots.space import colour_scale, draw_field, label_plane, panel_size, plane
from lit_node.plots.style import COLOURS, panels, plain, styled
from lit_node.support.files import replacing

_MARKS: dict[str, dict[str, Any]] = {
    "sensors": {"marker": ".", "ms": 4, "mfc": "white", "mec": "black", "mew": 0.3, "ls": ""},
    "DEIM points": {
        "marker": "X",
        "ms": 6,
        "mfc": COLOURS[4],
        "mec": "black",
        "mew": 0.5,
        "ls": "",
    },
}
# How long each frame is shown.
_MILLISECONDS = 200


@dataclass
class Film:
    """The truth, the free rollout and the last corrected one, in one channel."""

    snapshots: Snapshots
    diagnosis: Diagnosis | None
    layout: Layout
    channel: int
    title: str

    def save(self, file: Path) -> None:
        states = self.snapshots.states
        corrected = [name for name in next(iter(states.values())) if name not in (TRUTH, "free")]
        names = [TRUTH, "free", *corrected[-1:]]
        scale = colour_scale(np.stack([each[TRUTH][..., self.channel] for each in states.values()]))
        figure = self._frame(names, scale)
        # Axes and labels are most of the work, so they are drawn once.
        canvas: Any = FigureCanvasAgg(figure)
        canvas.draw()
        background, images = canvas.copy_from_bbox(figure.bbox), []
        for time in states:
            canvas.restore_region(background)
            artists = [figure.text(0.01, 0.99, f"t = {self.layout.clock.show(time)}", va="top")]
            for axes, name in zip(figure.axes, names, strict=False):
                artists += self._content(axes, name, time, scale) if name in states[time] else []
            for artist in artists:
                figure.draw_artist(artist)
                artist.remove()
            images.append(Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"))
        with replacing(file) as draft:
            # At a lower quality, WebP reuses blocks that change little, and fields look coarse.
            encoding: Any = {"duration": _MILLISECONDS, "method": 0, "quality": 95}
            images[0].save(draft, append_images=images[1:], save_all=True, **encoding)

    @styled
    def _frame(self, names: list[str], scale: dict[str, Any]) -> Figure:
        layout, geometry = self.layout, self.layout.geometry
        size, label = panel_size(geometry, 6), plain(layout.label(layout.names[self.channel]))
        shape = (len(names), 1) if size[0] > 2 * size[1] else (1, len(names))
        figure, grid = panels(*shape, (size[0], size[1] + 0.3), sharex=True, sharey=True)
        for axes, name in zip(grid.flat, names, strict=True):
            axes.set_title(name)
            if geometry.ndim > 1:
                image = draw_field(axes, geometry, np.full(geometry.shape, np.nan), **scale)
            else:
                axes.set(
                    xlabel=plain(layout.label(geometry.axis_names[0])),
                    xlim=(float(geometry.points.min()), float(geometry.points.max())),
                    ylim=np.array([[1.1, -0.1], [-0.1, 1.1]])
                    @ [scale["vmin"], scale["vmax"] + 1e-30],
                )
        # The limits are fixed, so that the marks drawn in a frame cannot move them.
        axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())
        if geometry.ndim > 1:
            label_plane(grid, layout)
            figure.colorbar(image, ax=grid, label=label, shrink=0.8)
        else:
            grid[0, 0].set_ylabel(label)
        handles = [Line2D([], [], label=kind, **style) for kind, style in _MARKS.items()]
        figure.legend(handles=handles, loc="outside lower center", ncols=2)
        figure.suptitle(self.title)
        return figure

    def _content(self, axes: Any, name: str, time: float, scale: dict[str, Any]) -> list[Any]:
        geometry, points = self.layout.geometry, self.layout.geometry.points.numpy()
        values = self.snapshots.states[time][name][..., self.channel]
        if geometry.ndim > 1:
            artists, places = (
                [draw_field(axes, geometry, values, **scale)],
                points[:, plane(geometry)],
            )
        else:
            artists, places = axes.plot(points, values, c=COLOURS[0]), np.c_[points, values]
        marked = self.snapshots.sensors[time].get(name), self._deim_points(name, time)
        for indices, style in zip(marked, _MARKS.values(), strict=True):
            if indices is not None:
                artists += axes.plot(*places[indices // self.layout.channels].T, **style)
        return artists

    def _deim_points(self, name: str, time: float) -> np.ndarray | None:
        """Of the latest window, and no more than the truth has."""
        if self.diagnosis is None:
            return None
        windows = self.diagnosis.windows
        latest = int(np.searchsorted(self.diagnosis.window_times(name), time, side="right")) - 1
        if latest < 0:
            return None
        return windows[name][latest].points[: len(windows[TRUTH][latest].points)].cpu().numpy()
