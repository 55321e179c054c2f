"""A forecast with its error bands, and the error against the number of sensors."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from lit_node.assimilation.measurements import Measurements
from lit_node.data.trajectory import Trajectory
from lit_node.plots.space import draw_field, label_plane
from lit_node.plots.style import COLOURS, GREY, log_scale, panels, plain, styled

_DRAWN_CHANNELS, _DRAWN_TIMES = 4, 2000


@styled
def forecast_bands(
    forecast: Trajectory, widths: np.ndarray, readings: Measurements | None, distrust: float | None
) -> Figure:
    """A row for each variable: its band in time, and for a field the band's width at the end.

    A field is shown at a sensor if there are any, and else where its band ends widest.
    """
    layout, geometry = forecast.layout, forecast.layout.geometry
    rows = np.unique(np.linspace(0, len(forecast) - 1, _DRAWN_TIMES, dtype=int))
    last = max((row for row in rows if np.isfinite(widths[row]).any()), default=0)
    names = [name for name in layout.names if name not in layout.given][:_DRAWN_CHANNELS]
    figure, grid = panels(len(names), 2 if geometry.ndim else 1, (4.2 if geometry.ndim else 7, 2.3))
    for name, (series, *maps) in zip(names, grid, strict=True):
        channel = layout.names.index(name)
        final = np.asarray(widths[last], float).reshape(-1, layout.channels)[:, channel]
        index = int(np.nan_to_num(final).argmax()) * layout.channels + channel
        own = readings and readings.where(readings.sensors % layout.channels == channel)
        if own:
            index = int(own.sensors[np.abs(own.values - np.median(own.values)).argmax()])
            own = own.where(own.sensors == index)
            series.plot(own.times, own.values, ".", color=COLOURS[1], ms=3, label="readings")
        times = forecast.times[rows]
        mean, width = (
            np.reshape(each, (len(forecast), -1))[rows, index] for each in (forecast.states, widths)
        )
        series.plot(times, mean, color=COLOURS[0], label="forecast")
        series.fill_between(
            times, mean - width, mean + width, alpha=0.25, lw=0, color=COLOURS[0], label="90% band"
        )
        if distrust is not None:
            series.axvline(distrust, color=GREY, ls=":", label="distrusted from")
        place = zip(
            geometry.axis_names, geometry.points[index // layout.channels].tolist(), strict=True
        )
        series.set_title(plain(", ".join(f"{axis} = {value:.3g}" for axis, value in place)))
        series.set_ylabel(plain(layout.label(name)))
        for axes in maps:
            axes.set_title(plain(f"Half-width at t = {layout.clock.show(forecast.times[last])}"))
            if geometry.ndim == 1:
                axes.plot(geometry.points[:, 0].numpy(), final, ".", ms=3)
                axes.set_xlabel(plain(layout.label(geometry.axis_names[0])))
            else:
                figure.colorbar(
                    draw_field(
                        axes, geometry, final.reshape(geometry.shape), cmap="viridis", vmin=0
                    ),
                    ax=axes,
                )
    if geometry.ndim > 1:
        label_plane(grid[:, 1:], layout)
    grid[0, 0].legend()
    grid[-1, 0].set_xlabel(plain(layout.label("time")))
    return figure


@styled
def sensor_counts(rows: Sequence[Mapping[str, Any]], norm_label: str) -> Figure:
    figure, ((axes,),) = panels(1, 1, (4.5, 3))
    for method in dict.fromkeys(row["placement"] for row in rows):
        own = [(row["sensors"], row["mean_error"]) for row in rows if row["placement"] == method]
        axes.plot(*np.array(own).T, "o-", ms=3, label=method)
    counts = sorted({row["sensors"] for row in rows})
    axes.set_xscale("log", base=2)
    axes.set_xticks(counts, [str(count) for count in counts])
    log_scale(axes)
    axes.set(xlabel="fixed sensors", ylabel=f"mean {norm_label}")
    axes.legend()
    return figure
