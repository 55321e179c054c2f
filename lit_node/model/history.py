"""Starting a case's rollout from the readings that lead up to it."""

from dataclasses import replace

from torch import Tensor

from lit_node.data.trajectory import Case
from lit_node.model.model import Model

# The snapshots of a history that set a start. Earlier ones would add time, and little else.
RECENT = 200
# A series with no past shows its hidden states in its first fifth, or in this many snapshots.
_WARM_UP = 50


def warm_up(length: int) -> int:
    return max(1, min(length // 5, _WARM_UP))


def with_history(model: Model, case: Case) -> Case:
    """If the model needs a past and the case has none, its first snapshots become one."""
    first = warm_up(len(case.trajectory)) - 1
    if not (model.dynamics.needs_history and first) or case.past or case.scored_from > 1:
        return case
    return replace(
        case, trajectory=case.trajectory.between(first), past=case.trajectory.between(0, first)
    )


def start_of(model: Model, case: Case) -> Tensor | None:
    """The latent at the case's first time, if the model can tell it better from the past."""
    if case.past is None or not model.dynamics.follows_history:
        return None
    known = case.past.between(-RECENT).followed_by(case.trajectory.between(0, 1))
    return model.start_from(known.states, known.times, known.inputs)[1]
