"""Starting a case's rollout from the readings that lead up to it."""

from dataclasses import replace

import numpy as np
from torch import Tensor

from lit_node.data.trajectory import Case
from lit_node.model.model import RECENT, Model

# A series with no past shows its hidden states in its first fifth, or in this many snapshots.
_WARM_UP = 50


def warm_up(length: int) -> int:
    return max(1, min(length // 5, _WARM_UP))


def with_history(model: Model, case: Case) -> Case:
    """If the model needs a past and the case has none, its first snapshots are not scored."""
    if not model.dynamics.needs_history or case.past is not None:
        return case
    return replace(case, scored_from=max(case.scored_from, warm_up(len(case.trajectory))))


def start_of(model: Model, case: Case) -> Tensor | None:
    """The latent at the case's first time, if the readings that are not scored tell it better."""
    if not model.dynamics.follows_history or (case.past is None and case.scored_from == 1):
        return None
    known, row = case.trajectory.between(0, min(case.scored_from, RECENT)), 0
    if case.past is not None:
        past = case.past.between(-RECENT)
        known, row = past.followed_by(known), len(past)
    inputs = np.zeros((len(known), 0)) if known.inputs is None else known.inputs
    path = model.dynamics.through(known.states[:], known.times, inputs, model.solver.smooth_inputs)
    return path[row, None].to(model.device)
