"""Judging each model that training arrives at, and keeping the best."""

import copy
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_node.data.trajectory import Case
from lit_node.numerics.integrate import Solver, inputs_within
from lit_node.training.field.discretisation import Ladder
from lit_node.training.field.shooting import Shots, ShotSource, all_misses, field_of
from lit_node.training.segments import Segments

# A model is better if it takes an error below this share of the best so far.
GAIN = 0.95
_WORTH_A_PART = 1.3
# Short enough that chaos has not yet erased all skill.
_LONG_INTERVALS = 32
# In all the starts of the long segments, and of the short ones.
_LONG_VALUES, _SHORT_VALUES = 2**14, 2**17
_MOST_LONG, _FEWEST = 16, 2
# A would-be best model must stay bounded for this many intervals, or as many as this much work
# allows, in values times calls. It is bounded while under this many standard deviations.
_PROBED_INTERVALS, _PROBE_WORK, _BOUNDED = 160, 2**25, 1e4
# What a rollout that blows up scores. Holding the start still scores 1.
WORST = 10.0


@dataclass
class Best:
    """`error` is over long segments, and `miss` over single intervals. `size` counts its terms.

    `fewest_calls` per interval have been found necessary to stay stable.
    """

    error: float = math.inf
    priced: float = math.inf
    miss: float = math.inf
    size: int = 0
    fewest_calls: int = 0
    weights: dict[str, Any] = field(default_factory=dict)
    solver: dict[str, Any] = field(default_factory=dict)


class Validation:
    """Fixed segments of the validation split, or of the training split if there is none.

    An error is the mean over segments of the RMS miss, relative to holding the start still.
    """

    def __init__(
        self,
        cases: Sequence[Case],
        source: ShotSource,
        ladder: Ladder,
        generator: np.random.Generator,
    ) -> None:
        self.network, self.ladder = field_of(source.dynamics), ladder
        if parts := [case.trajectory.between(case.scored_from - 1) for case in cases]:
            source = ShotSource(Segments(parts), source.dynamics, ladder.rungs[0])
        values = self.network.centre.numel()
        count = min(max(_FEWEST, _LONG_VALUES // values), _MOST_LONG)
        self._long = source.draw(count, _LONG_INTERVALS, generator)
        self._short = source.draw(max(_FEWEST, _SHORT_VALUES // values), 1, generator)

    def miss(self, solver: Solver) -> float:
        return self._error(self._short, solver)

    def judge(self, solver: Solver, best: Best) -> tuple[Solver, float, float]:
        """Note the present model in `best` if it is better, or as good with fewer terms.

        It returns the solver, whose step it shortens if only that is stable, and both errors.
        """
        size, error = len(self.network.structure.entries), WORST
        allowed = best.priced / GAIN if size < best.size else best.priced * GAIN
        # One interval may not show that the step is too long.
        for each in [solver, *self.ladder.near(solver, 1, 3)]:
            found = self._error(self._long, each)
            if self._priced(found, each) < allowed and not self._stays_bounded(each):
                found = WORST
            if found < error / 2 or each is solver:
                chosen, error = each, found
            if error <= 1:
                break
        if chosen is not solver and error < 1:
            solver, best.fewest_calls = chosen, self.ladder.calls(chosen)
        miss = self.miss(solver)
        if (priced := self._priced(error, solver)) < allowed and chosen is solver:
            best.priced = priced
            best.error, best.miss, best.size = error, miss, size
            best.weights, best.solver = copy.deepcopy(self.network.state_dict()), asdict(solver)
        return solver, error, miss

    def _priced(self, error: float, solver: Solver) -> float:
        """Raised for the solver's work, and for each part that has a value at every point."""
        parts = bool(self.network.structure.mapped) + bool(len(self.network.modal.forcing))
        return math.sqrt(self.ladder.priced(error**2, solver)) * _WORTH_A_PART**parts

    def _error(self, shots: Shots, solver: Solver) -> float:
        def sizes(misses: Tensor) -> Tensor:
            return (shots.weights * misses.square()).flatten(1).sum(1).sqrt()

        own = sizes(all_misses(self.network, solver, shots, shots.states[:, 0]))
        still = sizes(shots.states - shots.states[:, :1]).mean().clamp(min=1e-30)
        return float((own / still).nan_to_num(WORST).clamp(max=WORST).mean())

    @torch.no_grad()
    def _stays_bounded(self, solver: Solver) -> bool:
        """Going on from the long segments' ends, with their last inputs."""
        shots, interval = self._long[self._long.by_mesh()[0]], self.ladder.interval
        rate = shots.rate(self.network)
        state, time = shots.states[:, -1], shots.times[:, -1]
        inputs = None if shots.inputs is None else inputs_within(shots.inputs[:, -1], 1)
        span, work = torch.full_like(time, interval), state.numel() * self.ladder.calls(solver)
        for _ in range(
            min(_PROBED_INTERVALS, _PROBE_WORK // work) if rate.structure.entries else 0
        ):
            moved = solver.advance(rate, state, time, span, solver.substeps(interval), inputs)
            if not moved.abs().max() < _BOUNDED:
                # A solution that truly grows gets there little by little.
                return bool(moved.abs().max() < 2 * state.abs().max()) and self._grows()
            state = moved
        return True

    def _grows(self) -> bool:
        """Whether the validation data itself does."""
        sizes = self._long.states.flatten(2).norm(dim=2).mean(0)
        return bool(sizes[-1] > 1.5 * sizes[0])
