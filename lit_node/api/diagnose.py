"""Windowed DEIM from Python, for any right-hand side."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lit_node.assimilation.method import FREE
from lit_node.data.geometry import Geometry
from lit_node.evaluation.diagnosis import Diagnosis
from lit_node.evaluation.evaluation import Evaluation
from lit_node.model.model import Model
from lit_node.model.outside import model_and_case
from lit_node.numerics.windows import DeimSettings, Window


@dataclass(frozen=True)
class Diagnosed:
    """The free rollout's relative L2 error per time; per window, its end, scores and points."""

    errors: np.ndarray
    window_times: np.ndarray
    scores: dict[str, np.ndarray]
    windows: list[Window]
    true_windows: list[Window]


def diagnose(
    rhs: Model | Callable[..., Any],
    truth: Any,
    times: Any,
    geometry: Geometry | None = None,
    solver: str = "rk4",
    substeps: int | None = None,
    batched: bool = False,
    **deim: Any,
) -> Diagnosed:
    """Roll a model out from `truth[0]`, and compare its DEIM points with the truth's.

    The arguments are those of `assimilate`, and `deim` has those of `windowed_deim`.
    """
    model, case, _ = model_and_case(rhs, truth, times, None, geometry, solver, substeps, batched)
    watcher = Diagnosis(model, case, DeimSettings(**deim))
    curve = Evaluation(model, case, "relative_l2", {"free": FREE}, [watcher]).run().curves["free"]
    scores = {name: np.array(values) for name, values in watcher.scores["free"].items()}
    windows = watcher.windows
    return Diagnosed(
        curve.errors, watcher.window_times("free"), scores, windows["free"], windows["truth"]
    )
