"""The XNODE paper's three plots: time series, state space (Algorithm 1) and vector field (2)."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from lit_node.explain.equilibria import Equilibrium
from lit_node.explain.findings import ExplainSettings
from lit_node.explain.subject import ROLLED, Subject
from lit_node.explain.view import Field
from lit_node.plots.style import COLOURS, GREY, panels, plain, styled

# Trajectories of the training data that are drawn.
_TRAJECTORIES = 6
# Points along each axis of a vector field. A field's right-hand side costs far more.
_RESOLUTION, _FIELD_RESOLUTION = 41, 17
# Gaps between the arrows along an axis, and how many of the longest arrow span the data's range.
_ARROW_GAPS, _ARROWS_ACROSS = 8, 6
# The margin around the data, and the most that a straying rollout may add, in ranges of the data.
_MARGIN, _WIDEST_MARGIN = 0.15, 2
_MARKERS = {"attractor": "o", "repeller": "^", "saddle": "X", "centre": "D", "non-isolated": "s"}
_DATA: Any = {"color": "black", "lw": 2.5, "alpha": 0.35}
_MODEL: Any = {"color": COLOURS[1], "lw": 1.1}
_NULLCLINES = COLOURS[0], COLOURS[2]
_SHADE = "#E4E4E4"


class Portraits:
    def __init__(
        self, subject: Subject, settings: ExplainSettings, equilibria: Sequence[Equilibrium] = ()
    ) -> None:
        settings.check_names(subject.view.names)
        self.subject, self.settings, self.view = subject, settings, subject.view
        self.labels = [plain(subject.layout.label(name)) for name in self.view.names]
        self.pairs = list(combinations(range(len(self.labels)), 2))
        self.equilibria = [
            (self.view.project(subject.space.lift(np.array([each.state])))[0], each.kind)
            for each in equilibria
        ]

    def figures(self) -> dict[str, Callable[[], Figure]]:
        drawings = {"time_series": self.time_series, "vector_field": self.vector_field}
        return drawings | ({"state_space": self.state_space} if self.pairs else {})

    @cached_property
    def paths(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """The times, the data and the model's rollout of the first few trajectories."""
        subject, view = self.subject, self.view
        shown = subject.trajectories[: _TRAJECTORIES if subject.is_small else 1]
        return [
            (part.times, subject.observed(view, part), subject.rollout(view, part))
            for part in (each.between(0, ROLLED) for each in shown)
        ]

    def _limits(self, axis: int, margin: float = _MARGIN) -> tuple[float, float]:
        low, extent = self.subject.bounds(self.view)
        return low[axis] - margin * extent[axis], low[axis] + (1 + margin) * extent[axis]

    def _path_limits(self, axis: int) -> tuple[float, float]:
        """Wide enough for a rollout that strays, but not so wide that the data shrinks to a dot."""
        paths = [model[:, axis] for _, _, model in self.paths]
        values = np.concatenate([self._limits(axis), *paths]).clip(
            *self._limits(axis, _WIDEST_MARGIN)
        )
        return np.nanmin(values), np.nanmax(values)

    @styled
    def time_series(self) -> Figure:
        figure, grid = panels(len(self.labels), 1, (6.5, 1.6), sharex=True)
        for axis, axes in enumerate(grid[:, 0]):
            for times, data, model in self.paths:
                axes.plot(times, data[:, axis], **_DATA)
                axes.plot(times, model[:, axis], **_MODEL)
            axes.set(ylabel=self.labels[axis], ylim=self._path_limits(axis))
        axes.set_xlabel(plain(self.subject.layout.label("time")))
        figure.legend(
            axes.lines[:2], ["training data", "model"], loc="outside upper center", ncols=2
        )
        return figure

    @styled
    def state_space(self) -> Figure:
        triples = [tuple(map(self.view.names.index, triple)) for triple in self.settings.triples]
        groups: list[tuple[int, ...]] = [*self.pairs, *triples]
        columns = min(3, len(groups))
        rows = -(-len(groups) // columns)
        figure = Figure((3.2 * columns + 1, 2.9 * rows + 0.6), layout="constrained")
        for number, group in enumerate(groups, start=1):
            axes: Any = figure.add_subplot(
                rows, columns, number, projection="3d" if len(group) == 3 else None
            )
            for _, data, model in self.paths:
                axes.plot(*data[:, group].T, **_DATA)
                axes.plot(*model[:, group].T, **_MODEL)
                axes.plot(*data[:1, group].T, ">", color="black")
            for letter, axis in zip("xyz", group, strict=False):
                axes.set(
                    **{f"{letter}label": self.labels[axis], f"{letter}lim": self._path_limits(axis)}
                )
            if len(group) == 3:
                axes.set_box_aspect(None, zoom=0.8)
        figure.legend(
            axes.lines[:3], ["training data", "model", "start"], loc="outside upper center", ncols=3
        )
        return figure

    @cached_property
    def _fields(self) -> dict[str, Field]:
        subject, truth = self.subject, self.subject.first.true_rhs
        return {"model": subject.field(self.view)} | (
            {"truth": subject.field(self.view, truth)} if truth else {}
        )

    @cached_property
    def _held(self) -> np.ndarray:
        first = self.view.project(self.subject.sample[:1])[0]
        return np.array(
            [
                self.settings.hold.get(name, v)
                for name, v in zip(self.view.names, first, strict=True)
            ]
        )

    @styled
    def vector_field(self) -> Figure:
        if not self.pairs:
            return self._phase_line()
        # Each pair has a panel for the model. With a true field, it has one for that and the error.
        kinds = 3 if len(self._fields) > 1 else 1
        columns = 3 if kinds == 3 else min(3, len(self.pairs))
        figure, grid = panels(-(-kinds * len(self.pairs) // columns), columns, (3.4, 3))
        for number, pair in enumerate(self.pairs):
            self._draw_pair(figure, grid.flat[kinds * number : kinds * (number + 1)], list(pair))
        for axes in grid.flat[kinds * len(self.pairs) :]:
            axes.remove()
        handles = [
            Line2D([], [], **_DATA, label="training data"),
            Line2D([], [], color=_NULLCLINES[0], ls="--", label="horizontal rate = 0"),
            Line2D([], [], color=_NULLCLINES[1], ls=":", label="vertical rate = 0"),
            Patch(color=_SHADE, label="no data near"),
            *self._marker_handles(),
        ]
        figure.legend(handles=handles, loc="outside upper center", ncols=2 * columns)
        return figure

    def _marker_handles(self) -> list[Line2D]:
        kinds = dict.fromkeys(kind for _, kind in self.equilibria)
        return [
            Line2D([], [], ls="", marker=_MARKERS[k], color=COLOURS[1], mec="black", label=k)
            for k in kinds
        ]

    def _draw_pair(self, figure: Figure, row: Any, pair: list[int]) -> None:
        count = _RESOLUTION if self.subject.is_small else _FIELD_RESOLUTION
        lines = [np.linspace(*self._limits(axis), count) for axis in pair]
        points = np.tile(self._held, (count, count, 1))
        points[..., pair] = np.stack(np.meshgrid(*lines), -1)
        far = ~self.subject.is_near_data(self.view, points)
        extent = self.subject.bounds(self.view)[1][pair]
        rates = {
            name: np.nan_to_num(field(points)[..., pair]) for name, field in self._fields.items()
        }
        others = [
            (n, v)
            for i, (n, v) in enumerate(zip(self.view.names, self._held, strict=True))
            if i not in pair
        ]
        held = plain(", ".join(f"{name} = {value:.3g}" for name, value in others))
        longest = max(np.linalg.norm(rate / extent, axis=-1).max() for rate in rates.values())

        for axes, (name, rate) in zip(row, rates.items(), strict=False):
            axes.contourf(*lines, far, [0.5, 1.5], colors=[_SHADE])
            axes.streamplot(
                *lines,
                *rate.transpose(2, 0, 1),
                color="#AAAAAA",
                density=0.5,
                linewidth=0.5,
                arrowsize=0.5,
            )
            thin = slice(None, None, count // _ARROW_GAPS)
            arrows = rate[thin, thin].transpose(2, 0, 1)
            axes.quiver(
                lines[0][thin],
                lines[1][thin],
                *arrows,
                angles="xy",
                scale_units="xy",
                scale=_ARROWS_ACROSS * longest + 1e-300,
                width=0.005,
            )
            for component, colour, style in zip(
                rate.transpose(2, 0, 1), _NULLCLINES, ("--", ":"), strict=True
            ):
                if component.min() < 0 < component.max():
                    axes.contour(
                        *lines, component, [0], colors=[colour], linestyles=[style], linewidths=1.5
                    )
            axes.set_title(f"{name}\n{held}" if held else name)
        for place, kind in self.equilibria:
            row[0].plot(*place[pair], _MARKERS[kind], color=COLOURS[1], mec="black", ms=7, zorder=5)
        if "truth" in rates:
            sizes = np.linalg.norm(rates["truth"] / extent, axis=-1)
            error = np.linalg.norm((rates["model"] - rates["truth"]) / extent, axis=-1)
            error = np.log10((error / max(np.sqrt(np.square(sizes).mean()), 1e-300)).clip(1e-5, 10))
            image = row[2].pcolormesh(
                *lines, error, cmap="YlOrBr", vmin=-4, vmax=0, shading="gouraud"
            )
            figure.colorbar(image, ax=row[2], label="log10 (error / RMS rate)")
            row[2].set_title("error of the model's field")
        for axes in row:
            for _, data, _ in self.paths:
                axes.plot(*data[:, pair].T, **_DATA)
            axes.set(
                xlabel=self.labels[pair[0]],
                ylabel=self.labels[pair[1]],
                xlim=lines[0][[0, -1]],
                ylim=lines[1][[0, -1]],
            )

    def _phase_line(self) -> Figure:
        figure, ((axes,),) = panels(1, 1, (6, 3))
        points = np.linspace(*self._limits(0, 0.3), 200)[:, None]
        for name, field in self._fields.items():
            axes.plot(points, field(points), label=name, **(_MODEL if name == "model" else _DATA))
        far = ~self.subject.is_near_data(self.view, points)
        axes.fill_between(
            points[:, 0],
            0,
            1,
            far,
            color=_SHADE,
            transform=axes.get_xaxis_transform(),
            label="no data near",
        )
        axes.axhline(0, color=GREY, lw=0.8)
        for place, kind in self.equilibria:
            axes.plot(place, 0, _MARKERS[kind], color=COLOURS[1], mec="black", ms=7)
        axes.set(xlabel=self.labels[0], ylabel=f"rate of {self.labels[0]}", xlim=points[[0, -1], 0])
        figure.legend(
            handles=axes.get_legend_handles_labels()[0] + self._marker_handles(),
            loc="outside right center",
        )
        return figure
