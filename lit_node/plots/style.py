"""One look for every figure."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec

import matplotlib as mpl
import numpy as np
from cycler import cycler
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

Arguments = ParamSpec("Arguments")

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#F0E442"]
GREY = "#777777"
# In inches: the room that labels and titles take beside the panels, and the least height at which
# a long axis label still fits.
_LABELS_WIDTH, _LABELS_HEIGHT, _LEAST_HEIGHT = 0.8, 0.5, 2.6
_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9,
    "figure.dpi": 110,
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def styled(draw: Callable[Arguments, Figure]) -> Callable[Arguments, Figure]:
    @functools.wraps(draw)
    def wrapped(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Figure:
        with mpl.rc_context(_STYLE):
            return draw(*args, **kwargs)

    return wrapped


def plain(text: str) -> str:
    """Escape a user's dollar signs, which matplotlib would take for a formula."""
    return text.replace("$", r"\$")


def panels(rows: int, columns: int, size: tuple[float, float], **shared: Any) -> tuple[Figure, Any]:
    """A figure and its (row, column) array of axes, each about `size` inches."""
    height = max(size[1] * rows + _LABELS_HEIGHT, _LEAST_HEIGHT)
    figure = Figure((size[0] * columns + _LABELS_WIDTH, height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **shared)


def log_scale(axes: Any) -> None:
    """Make the vertical axis logarithmic, if any curve has a positive value.

    It has no minor ticks or typeset powers, which would double the time that drawing takes.
    """
    curves = [
        np.asarray(line.get_ydata(), float)
        for line in axes.lines
        if line.get_transform() is axes.transData
    ]
    if not (floors := [np.percentile(y[y > 0], 1) for y in curves if (y > 0).any()]):
        return
    axes.set_yscale("log")
    # The axis ends near the first percentile, so that one tiny value does not squash the rest.
    low, high = axes.set_ylim(bottom=max(axes.get_ylim()[0], min(floors) / 3))
    axes.yaxis.set_major_locator(
        LogLocator(subs=(1,) if high > 100 * low else (1, 2, 5) if high > 5 * low else "all")
    )
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_locator(NullLocator())
