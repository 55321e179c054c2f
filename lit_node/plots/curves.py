"""Scores against time."""

from collections.abc import Mapping
from itertools import cycle
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure

from lit_node.evaluation.diagnosis import TRUTH, Diagnosis
from lit_node.evaluation.evaluation import Evaluation
from lit_node.evaluation.scores import ErrorCurve
from lit_node.evaluation.watchers import Probe
from lit_node.plots.style import COLOURS, GREY, log_scale, panels, plain, styled
from lit_node.support.terminal import NORM_LABELS

_BASELINES = {
    "persistence": ":",
    **dict.fromkeys(("mean_flow", "training_mean", "seasonal_cycle"), "--"),
    **dict.fromkeys(("last_period", "interpolation"), "-."),
    "dmd": (0, (8, 2)),
    "operator_inference": (0, (4, 1, 1, 1, 1, 1)),
}
# An error axis ends here, so that a rollout which blows up does not squash the others.
_HIGHEST_ERROR = 10
_SERIES_DRAWN = 6


def case_title(evaluation: Evaluation) -> str:
    return plain(f"{evaluation.case.label} ({evaluation.case.split})")


def draw_errors(axes: Any, curves: Mapping[str, ErrorCurve]) -> None:
    colours = cycle(COLOURS)
    for name, curve in curves.items():
        style = {"color": GREY, "ls": _BASELINES[name], "lw": 1} if name in _BASELINES else {}
        style = style or {"color": next(colours)}
        shown = np.where(np.isfinite(curve.errors) & (curve.errors > 0), curve.errors, np.nan)
        blew_up = curve.blow_up_time
        label = name if blew_up is None else f"{name}: blew up at t = {blew_up:g}"
        axes.plot(curve.times[1:], shown[1:], label=plain(label), **style)
        if blew_up is not None:
            axes.axvline(blew_up, lw=0.8, ls="--", color=style["color"])
    log_scale(axes)
    axes.set_ylim(top=min(axes.get_ylim()[1], _HIGHEST_ERROR))


def mark_training_end(axes: Any, time: float | None) -> None:
    if time is not None:
        axes.axvline(time, color="black", lw=0.8, ls="--", label="end of training data")


@styled
def error_curves(evaluation: Evaluation) -> Figure:
    figure, ((axes,),) = panels(1, 1, (6, 2.9))
    draw_errors(axes, evaluation.curves)
    mark_training_end(axes, evaluation.case.training_end)
    axes.set(
        xlabel=plain(evaluation.case.trajectory.layout.label("time")),
        ylabel=NORM_LABELS[evaluation.norm],
        title=case_title(evaluation),
    )
    figure.legend(loc="outside right center")
    return figure


@styled
def deim_scores(diagnosis: Diagnosis, title: str) -> Figure:
    labels = {
        "interpolation_error": "interpolation error",
        "point_distance": "point distance / domain",
        "collapse": "share of points revisited",
        "effective_rank": "effective rank",
    }
    figure, grid = panels(2, 2, (3.6, 2.1), sharex=True)
    names = [name for name in diagnosis.windows if name != TRUTH]
    colours = dict(zip(names, cycle(COLOURS))) | {TRUTH: GREY}
    for axes, (key, label) in zip(grid.flat, labels.items(), strict=True):
        for name, colour in colours.items():
            if values := diagnosis.scores[name].get(key):
                axes.plot(diagnosis.window_times(name), values, color=colour, label=plain(name))
        axes.set_ylabel(label)
    log_scale(grid[0, 0])
    for axes in grid[-1]:
        axes.set_xlabel(plain(diagnosis.layout.label("time")) + " at the window's end")
    figure.legend(*grid[1, 1].get_legend_handles_labels(), loc="outside right center")
    figure.suptitle(f"DEIM scores: {title}")
    return figure


@styled
def probe_series(probe: Probe, evaluation: Evaluation) -> Figure:
    layout, times = probe.layout, evaluation.case.trajectory.times
    figure, grid = panels(min(layout.channels, _SERIES_DRAWN), 1, (8, 1.9), sharex=True)
    for channel, axes in enumerate(grid[:, 0]):
        for (name, values), colour in zip(probe.values.items(), cycle(["black", *COLOURS])):
            series = torch.stack(values)[:, channel].cpu().numpy()
            axes.plot(
                times[: len(series)], series, c=colour, lw=2 if name == TRUTH else 0.9, label=name
            )
            if name == TRUTH and len(seen := series[~np.isnan(series)]):
                margin = 0.5 * (np.ptp(seen) or abs(seen[0]) or 1)
                axes.set_ylim(seen.min() - margin, seen.max() + margin)
        mark_training_end(axes, evaluation.case.training_end)
        axes.set_ylabel(plain(layout.label(layout.names[channel])))
    axes.set_xlabel(plain(layout.label("time")))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center")
    place = ", ".join(f"{value:.3g}" for value in layout.geometry.points[probe.point].tolist())
    figure.suptitle((f"Probe at ({place}): " if place else "") + case_title(evaluation))
    return figure
