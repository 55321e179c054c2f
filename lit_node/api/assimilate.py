"""Assimilation from Python, for any right-hand side."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_node.assimilation.method import Method
from lit_node.assimilation.nudging import Frame
from lit_node.data.geometry import Geometry
from lit_node.evaluation.evaluation import Evaluation
from lit_node.model.model import Model
from lit_node.model.outside import model_and_case
from lit_node.support.arrays import like


@dataclass(frozen=True)
class Assimilated:
    """Per time: the state, its relative L2 error, the sensors (or None), an ensemble's spread."""

    states: Any
    errors: np.ndarray
    sensors: list[Any]
    spread: np.ndarray | None


def assimilate(
    rhs: Model | Callable[..., Any],
    truth: Any,
    times: Any,
    initial: Any = None,
    geometry: Geometry | None = None,
    solver: str = "rk4",
    substeps: int | None = None,
    batched: bool = False,
    **method: Any,
) -> Assimilated:
    """Roll a model out, correcting it from sensors that read `truth`.

    Args:
        rhs: A loaded model, or a function f(state), f(state, time) or f(t, state).
        truth: (time, *space, channel). After the start, only the sensors read it.
        times: The times of the truth's snapshots.
        initial: The state to start from. By default, truth[0].
        geometry: For a function, its points. By default, a bounded grid with cells of size 1.
        solver: For a function, the method that steps it.
        substeps: For a function, the solver's steps per snapshot interval. By default, RK4 takes
            as many as make its own error negligible, and another solver takes one.
        batched: Whether the function takes a leading batch axis, which speeds up ensembles.
        **method: policy, spreading, gain, budget and the other settings of `Method`. For a
            function, `noise` is in the data's own units.
    """
    model, case, start = model_and_case(
        rhs, truth, times, initial, geometry, solver, substeps, batched
    )
    values, clock = torch.from_numpy(case.trajectory.states[:]), case.trajectory.times
    states = torch.full_like(values, torch.nan)
    sensors: list[Any] = [None] * len(clock)

    def keep(index: int, true_state: Tensor, frames: Mapping[str, Frame]) -> None:
        for frame in frames.values():
            states[index] = frame.state
            sensors[index] = None if frame.sensors is None else like(truth, frame.sensors)

    evaluation = Evaluation(
        model, case, "relative_l2", {"it": Method(**method)}, [keep], start
    ).run()
    errors = evaluation.curves["it"].errors
    return Assimilated(like(truth, states), errors, sensors, evaluation.spreads.get("it"))
