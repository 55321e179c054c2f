"""Rosenbrock-W steps, which cross a stiff linear part by sparse solves where it has no modes.

    (1 - g h W) k_i = h f(u + sum of a_ij k_j) + h W sum of g_ij k_j,    u' = u + sum of b_i k_i.

The order holds for any matrix W, so W need only be as stiff as f is, and one factorisation serves
while the weights change a little.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from torch import Tensor


class WMethod(NamedTuple):
    """`stages` has the rows a_ij, `couplings` the rows g_ij, and `weights` the b_i."""

    gamma: float
    stages: tuple[tuple[float, ...], ...]
    couplings: tuple[tuple[float, ...], ...]
    weights: tuple[float, ...]

    def increment(
        self,
        solve: Callable[[Tensor], Tensor],
        step: Tensor,
        rate: Tensor,
        stage: Callable[[Tensor, float], Tensor],
    ) -> Tensor:
        """`solve` inverts 1 - g h W. `rate` and `stage` are as in `exponential.increment`."""
        found = [solve(step * rate)]
        for row, couplings in zip(self.stages, self.couplings, strict=True):
            carried = _sum([each / self.gamma for each in couplings], found)
            pushed = carried.addcmul(step, stage(_sum(row, found), sum(row)))
            found.append(solve(pushed) - carried)
        return _sum(self.weights, found)


def _sum(shares: Sequence[float], parts: Sequence[Tensor]) -> Tensor:
    total = shares[-1] * parts[-1]
    for share, part in zip(shares[:-1], parts, strict=False):
        total = total.add(part, alpha=share) if share else total
    return total


# By their number of stages.
W_METHODS = {
    # ROS2 (Verwer and others, 1999), of order 2. This gamma damps even if W is too stiff.
    2: WMethod(1.0, ((1.0,),), ((-2.0,),), (0.5, 0.5)),
    # ROS34PW2 (Rang and Angermann, 2005), of order 3.
    4: WMethod(
        0.435866521508459,
        ((0.87173304301691801,), (0.84457060015369423, -0.11299064236484185), (0.0, 0.0, 1.0)),
        (
            (-0.87173304301691801,),
            (-0.90338057013044082, 0.054180672388095326),
            (0.24212380706095346, -1.2232505839045147, 0.54526025533510214),
        ),
        (0.24212380706095346, -1.2232505839045147, 1.545260255335102, 0.435866521508459),
    ),
}
