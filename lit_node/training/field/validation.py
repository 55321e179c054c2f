"""The two validation errors by which the stages of training are judged."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from lit_node.data.trajectory import Case
from lit_node.numerics.integrate import Solver
from lit_node.training.field.shooting import Shots, ShotSource, all_misses, field_of
from lit_node.training.segments import Segments

# Long enough to show an instability, and short enough that chaos has not yet erased all skill.
_LONG_INTERVALS = 32
# In all the starts of the long segments, and of the short ones.
_LONG_VALUES, _SHORT_VALUES = 2**14, 2**17
_MOST_LONG, _FEWEST = 16, 2
# What a rollout that blows up scores.
_WORST = 10


class Validation:
    """Fixed segments of the validation split, or of the training split if there is none.

    An error is the mean over segments of the RMS miss, relative to holding the start still.
    """

    def __init__(
        self,
        cases: Sequence[Case],
        source: ShotSource,
        solver: Solver,
        generator: np.random.Generator,
    ) -> None:
        self.network = field_of(source.dynamics)
        if parts := [case.trajectory.between(case.scored_from - 1) for case in cases]:
            source = ShotSource(Segments(parts), source.dynamics, solver)
        values = self.network.centre.numel()
        count = min(max(_FEWEST, _LONG_VALUES // values), _MOST_LONG)
        self._long = source.draw(count, _LONG_INTERVALS, generator)
        self._short = source.draw(max(_FEWEST, _SHORT_VALUES // values), 1, generator)

    def long(self, solver: Solver) -> float:
        return self._error(self._long, solver)

    def short(self, solver: Solver) -> float:
        """Over single intervals."""
        return self._error(self._short, solver)

    def _error(self, shots: Shots, solver: Solver) -> float:
        def sizes(misses: Tensor) -> Tensor:
            return (shots.weights * misses.square()).flatten(1).sum(1).sqrt()

        own = sizes(all_misses(self.network, solver, shots, shots.states[:, 0]))
        still = sizes(shots.states - shots.states[:, :1]).mean().clamp(min=1e-30)
        return float((own / still).nan_to_num(_WORST).clamp(max=_WORST).mean())
