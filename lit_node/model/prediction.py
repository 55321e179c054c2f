"""A prediction that does not depend on which of its states are saved.

The model always steps along its own times: those of the data, where the inputs change, and beyond
the data the interval that it was trained on. A state that is wanted between two of those times
comes from a short side rollout, which the main one never sees.
"""

import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from lit_node.data.trajectory import Trajectory
from lit_node.model.model import BATCH_VALUES, Model, Step
from lit_node.support.errors import require

# The known inputs (time, input) at some times, or None for a model that takes none.
InputsAt = Callable[[np.ndarray], Tensor | None]

# The limit on saved states and on solver steps. A small model takes about an hour for as many.
MOST_STEPS = 10**7
# Two times are the same within this share of an interval, which allows for round-off in sums.
_SAME_TIME = 1e-6
# A reduced path is held in memory whole, so a longer rollout takes the ordinary way.
_LONGEST_REDUCED = 10**6


def even_times(start: float, span: float, interval: float) -> np.ndarray:
    """From `start` to `start + span`. The last interval may be shorter than the others."""
    count = max(1, math.ceil(span / interval - _SAME_TIME))
    return start + np.minimum(np.arange(count + 1) * interval, span)


def own_times(model: Model, known: np.ndarray, end: float) -> np.ndarray:
    """The times that the model steps along, from the first of the data's `known` times to `end`."""
    interval = float(model.statistics.interval)
    times = np.r_[known[0], known[1:][known[1:] < end - _SAME_TIME * np.diff(known)]]
    beyond = end - known[-1] if len(times) == len(known) else 0
    steps = beyond / interval * model.solver.substeps(interval)
    steps += sum(map(model.solver.substeps, np.diff(times, append=min(end, known[-1])).tolist()))
    require(
        steps <= MOST_STEPS,
        f"That rollout takes {steps:.3g} solver steps, and the limit is {MOST_STEPS:.0e}. "
        "Lower --horizon.",
    )
    if beyond > 0:
        times = np.r_[times, even_times(known[-1], beyond, interval)[1:-1]]
    return np.r_[times, end]


def carried_through(model: Model, history: Trajectory, inputs: Tensor | None) -> Step:
    """The model's step at the history's last time, by direct insertion.

    At each snapshot the observed values replace the model's own. So the hidden states, and any
    values that are missing, are the model's estimates from all that was observed before.
    """
    snapshots = history.snapshots()

    def insert(index: int, states: Tensor, alive: Tensor) -> Tensor:
        observed = next(snapshots).to(states)
        return torch.where(observed.isnan(), states, observed)

    for step in model.stream(next(snapshots)[None], torch.tensor(history.times), inputs, insert):
        require(
            step.alive.all(),
            f"The model blows up at t = {history.times[step.index]:g}, on its way to the start. "
            "Start earlier, or train it further.",
        )
    return step


def free_steps(
    model: Model, state: Tensor, times: np.ndarray, inputs: Tensor | None, latents: Tensor | None
) -> Iterator[Step]:
    """`Model.stream` for one state, by the same reduced system as `Model.rollout` if it has one."""
    state, clock = state.to(model.device), torch.tensor(times)
    inputs = None if inputs is None else inputs.to(model.device)
    quick = model.reduced_path(state, clock, inputs) if len(times) <= _LONGEST_REDUCED else None
    if quick is None:
        yield from model.stream(state[None], clock, inputs, latents=latents)
        return
    (reduced, path), interval = quick, float(model.statistics.interval)
    velocities = reduced.field(path, clock.to(model.device), inputs)
    size, alive = max(1, BATCH_VALUES // model.layout.dof), state.new_ones(1, dtype=torch.bool)
    for first in range(0, len(times), size):
        rows = slice(first, first + size)
        states = reduced.expand(path[rows])
        # `expand` is affine, so this difference quotient is exact.
        rates = (reduced.expand(path[rows] + interval * velocities[rows]) - states) / interval
        for index, pair in enumerate(zip(states.split(1), rates.split(1), strict=True), first):
            yield Step(index, *pair, alive)


def states_at(
    model: Model, steps: Iterable[Step], times: np.ndarray, wanted: np.ndarray, inputs: InputsAt
) -> Iterator[Tensor]:
    """From the `steps` at `times`, the mean state at each `wanted` time, until any blow-up."""
    slack = _SAME_TIME * np.diff(times, append=2 * times[-1] - times[-2])
    edges = np.r_[np.searchsorted(wanted, times - slack), len(wanted)].tolist()
    for step in steps:
        if not step.alive.all():
            return
        now, due = times[step.index], wanted[edges[step.index] : edges[step.index + 1]]
        later = due[due > now + slack[step.index]]
        for _ in range(len(due) - len(later)):
            yield step.states.mean(0)
        if len(later):
            # Four times determine the cubic that a smooth input follows within the interval.
            extra = 2 * any(model.solver.smooth_inputs)
            clock = np.r_[np.linspace(now, later[0], extra + 2)[:-1], later]
            side = model.stream(step.states, torch.tensor(clock), inputs(clock), None, step.latents)
            yield from (each.states.mean(0) for each in side if each.index > extra)
