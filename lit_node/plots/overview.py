"""A first look at a data set."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from lit_node.data.trajectory import Trajectory
from lit_node.plots.space import colour_scale, draw_field, label_plane, panel_size
from lit_node.plots.style import panels, plain, styled

# The most of each that the figure shows.
_CHANNELS, _TRAJECTORIES, _TIMES = 6, 12, 2000


@styled
def overview(trajectories: Sequence[Trajectory]) -> Figure:
    first = trajectories[0]
    layout, geometry = first.layout, first.layout.geometry
    labels = [plain(layout.label(name)) for name in layout.names[:_CHANNELS]]
    if geometry.ndim > 1:
        rows = np.unique(np.linspace(0, len(first) - 1, 3).astype(int))
        states = first.states[rows]
        figure, grid = panels(
            len(labels), len(rows), panel_size(geometry), sharex=True, sharey=True
        )
        for channel, label in enumerate(labels):
            scale = colour_scale(states[..., channel])
            for axes, state, time in zip(grid[channel], states, first.times[rows], strict=True):
                image = draw_field(axes, geometry, state[..., channel], **scale)
                axes.set_title(f"t = {layout.clock.show(time)}")
            figure.colorbar(image, ax=grid[channel], label=label, aspect=10)
        label_plane(grid, layout)
        return figure

    figure, grid = panels(len(labels), 1, (6.5, 2), sharex=True)
    for trajectory in trajectories[: 1 if geometry.ndim else _TRAJECTORIES]:
        stride = -(-len(trajectory) // _TIMES)
        times, states = trajectory.times[::stride], trajectory.states[::stride]
        for channel, (axes, label) in enumerate(zip(grid[:, 0], labels, strict=True)):
            values = states[..., channel]
            if geometry.ndim:
                image = axes.pcolormesh(
                    times, geometry.points[:, 0], values.T, **colour_scale(values)
                )
                figure.colorbar(image, ax=axes, label=label)
                label = plain(layout.label(geometry.axis_names[0]))
            else:
                axes.plot(times, values, ".-" if len(times) < 100 else "-", lw=1)
            axes.set_ylabel(label)
    axes.set_xlabel(plain(layout.label("time")))
    return figure
