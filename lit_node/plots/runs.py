"""Curves of several runs on one plot."""

from collections.abc import Mapping, Sequence
from itertools import cycle, product
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lit_node.plots.style import COLOURS, log_scale, panels, plain, styled

Curve = tuple[Any, Any]
Metrics = Sequence[Mapping[str, float]]
# A curve with fewer points than this shows each as a dot.
_DOTTED = 40


def draw_groups(axes: Any, groups: Mapping[str, Sequence[Curve]]) -> None:
    """Each group's mean, in a band from its lowest curve to its highest, on a log scale."""
    styles = cycle(product(["-", "--", ":"], COLOURS[:-1]))
    for (name, curves), (dashes, colour) in zip(groups.items(), styles, strict=False):
        if not (curves := [curve for curve in curves if len(curve[0])]):
            continue
        x = max((curve[0] for curve in curves), key=len)
        y = np.array([np.interp(x, *curve, left=np.nan, right=np.nan) for curve in curves])
        y[~np.isfinite(y) | (y <= 0)] = np.nan
        marker = "." if len(x) < _DOTTED else ""
        axes.plot(x, y.mean(0), c=colour, ls=dashes, marker=marker, lw=1.2, label=plain(name))
        axes.fill_between(x, y.min(0), y.max(0), color=colour, alpha=0.2, lw=0)
    log_scale(axes)


def _legend(figure: Figure, axes: Any) -> None:
    # The labels are passed explicitly, since matplotlib would hide one that starts with "_".
    labels = [line.get_label() for line in axes.lines]
    figure.legend(axes.lines, labels, loc="outside lower center", ncols=3)


@styled
def overlaid(groups: Mapping[str, Sequence[Curve]], across: str, up: str, title: str) -> Figure:
    figure, ((axes,),) = panels(1, 1, (7, 3.4))
    draw_groups(axes, groups)
    axes.set(xlabel=across, ylabel=up, title=plain(title))
    _legend(figure, axes)
    return figure


@styled
def training_curves(groups: Mapping[str, Sequence[Metrics]], norm: str) -> Figure:
    figure, (row,) = panels(1, 2, (4.2, 3))
    labels = {"val/mean_error": f"validation: mean {norm}", "train/loss": "training loss"}
    for axes, (key, label) in zip(row, labels.items(), strict=True):
        curves = {
            name: [
                ([r["epoch"] + 1 for r in run if key in r], [r[key] for r in run if key in r])
                for run in runs
            ]
            for name, runs in groups.items()
        }
        draw_groups(axes, curves)
        axes.set(xlabel="epoch", ylabel=label)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    if len(groups) > 1:
        _legend(figure, axes)
    return figure
