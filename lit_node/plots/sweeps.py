"""The curves of an assimilation sweep."""

from collections.abc import Mapping, Sequence
from itertools import cycle

import numpy as np
from matplotlib.figure import Figure

from lit_node.data.layout import Layout
from lit_node.evaluation.scores import Norm
from lit_node.evaluation.sweep import Outcome
from lit_node.plots.curves import mark_training_end
from lit_node.plots.style import COLOURS, GREY, log_scale, panels, plain, styled
from lit_node.support.terminal import NORM_LABELS

_MAX_CURVES = 20
# In a fixed order, so that each policy has the same colour in every figure.
_POLICIES = ("deim", "deim_kde", "adaptive", "random", "uniform", "top_rhs")


@styled
def sweep_curves(groups: Mapping[str, Sequence[Outcome]], layout: Layout, norm: Norm) -> Figure:
    """One case: a colour per policy, and a band of one standard deviation over the seeds."""
    ranked = sorted(groups, key=lambda label: np.mean([each.curve.mean for each in groups[label]]))
    shown = [label for label in groups if label == "free" or label in ranked[:_MAX_CURVES]]
    figure, ((axes,),) = panels(1, 1, (8, 4))
    policies = dict.fromkeys(groups[label][0].method.policy for label in shown if label != "free")
    colours = dict(zip(_POLICIES, COLOURS, strict=False)) | {"none": GREY}
    if len(policies) == 1:
        colours = dict(zip([label for label in shown if label != "free"], cycle(COLOURS)))
    dashes = {policy: cycle(["-", "--", ":", "-."]) for policy in [*policies, "none"]}
    for label in shown:
        first = groups[label][0]
        policy, times = first.method.policy, first.curve.times[1:]
        errors = np.stack([each.curve.errors[1:] for each in groups[label]])
        errors[~np.isfinite(errors) | (errors == 0)] = np.nan
        mean, deviation = errors.mean(0), errors.std(0)
        colour = colours.get(label) or colours.get(policy, GREY)
        style = "-" if len(policies) == 1 else next(dashes[policy])
        axes.plot(times, mean, color=colour, ls=style, lw=1.2, label=label)
        low = np.maximum(mean - deviation, mean / 10)
        axes.fill_between(times, low, mean + deviation, color=colour, alpha=0.2, lw=0)
    mark_training_end(axes, first.case.training_end)
    note = f"; the best {_MAX_CURVES} settings" if len(shown) < len(groups) else ""
    log_scale(axes)
    axes.set(
        xlabel=plain(layout.label("time")),
        ylabel=NORM_LABELS[norm],
        title=plain(f"{first.case.label} ({first.case.split}){note}"),
    )
    figure.legend(loc="outside right center")
    return figure
