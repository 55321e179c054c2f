"""What the baselines, and the choice between the network and a reduced model, come to in words."""

import math
from collections.abc import Mapping
from typing import Any

from lit_node.support.terminal import percent

BASELINES = {
    "persistence": "holding the first state still",
    "training_mean": "the training mean",
    "seasonal_cycle": "the seasonal cycle",
    "interpolation": "interpolation between the training runs",
    "dmd": "linear DMD",
    "operator_inference": "quadratic operator inference",
}


def kept_sentence(kept: Mapping[str, Any]) -> str:
    """From the entry "kept" of summary.json, where null stands for a blow-up."""
    errors = (kept["val"][name] for name in ("network", "reduced"))
    network, reduced = (math.inf if error is None else error for error in errors)
    tried = (
        f"On validation the network {_outcome(network)}, and a reduced model "
        f"({_reduced(kept['settings'])}) {_outcome(reduced)}."
    )
    if kept["model"] == "reduced":
        return f"{tried} The run keeps the reduced model; the network is checkpoints/network.ckpt."
    narrow = ", since so small a lead is no reason to give it up" * (reduced < network)
    return f"{tried} The run keeps the network{narrow}."


def _outcome(error: float) -> str:
    return "blew up" if math.isinf(error) else f"was {percent(error)} off"


def _reduced(settings: Mapping[str, Any]) -> str:
    path = "the training mean"
    if "period" in settings:
        path = f"a cycle of period {settings['period']:.4g}"
    elif "spline" in settings:
        path = "the runs' mean" if settings["spline"] == "none" else "a spline through the runs"
    if "terms" in settings:
        return f"{settings['terms']} dynamics of {settings['modes']} POD modes about {path}"
    return f"a state that fades towards {path}"
