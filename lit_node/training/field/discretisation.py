"""The schemes and solver steps that training chooses among."""

import math
from dataclasses import dataclass, replace

from lit_node.data.calculus import CUTOFFS, Calculus, Scheme
from lit_node.numerics.exponential import ORDERS
from lit_node.numerics.integrate import Solver

_SUBSTEPS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
# Twice the work must take the root mean square miss down by this factor.
_WORTH_DOUBLING = 1.2


def schemes(calculus: Calculus) -> list[Scheme]:
    found = [Scheme(), Scheme(compact=True)]
    if calculus.periodic:
        found += [Scheme(False, cut, filtered) for cut in CUTOFFS for filtered in (False, True)]
    if calculus.periodic and not calculus.bounded:
        found += [Scheme(False, cut, reactions=True) for cut in CUTOFFS]
    return found


@dataclass(frozen=True)
class Ladder:
    """Solvers in order of cost. Whatever the user has fixed, every rung keeps."""

    rungs: list[Solver]
    interval: float

    @staticmethod
    def of(solver: Solver, interval: float, substeps: int | None, free: bool) -> "Ladder":
        """If `free`, the method is training's to choose too."""
        counts = [substeps] if substeps else _SUBSTEPS[: 1 if solver.is_adaptive else None]
        steps = [replace(solver, max_step=interval / count) for count in counts]
        if not free:
            return Ladder(steps, interval)
        low, high = ORDERS
        rungs = [replace(steps[0], method=low), *(replace(each, method=high) for each in steps)]
        return Ladder(rungs, interval)

    def calls(self, solver: Solver) -> int:
        """Of the network, per snapshot interval."""
        return solver.stages * solver.substeps(self.interval)

    def above(self, calls: int) -> "Ladder":
        return replace(self, rungs=[each for each in self.rungs if self.calls(each) >= calls])

    def place(self, solver: Solver) -> int:
        return min(
            range(len(self.rungs)),
            key=lambda n: abs(self.calls(self.rungs[n]) - self.calls(solver)),
        )

    def near(self, solver: Solver, *offsets: int) -> list[Solver]:
        places = (self.place(solver) + offset for offset in offsets)
        return [self.rungs[place] for place in places if 0 <= place < len(self.rungs)]

    def priced(self, squares: float, solver: Solver) -> float:
        """A mean squared miss, raised for the work that it takes."""
        return squares * _WORTH_DOUBLING ** (2 * math.log2(self.calls(solver)))
