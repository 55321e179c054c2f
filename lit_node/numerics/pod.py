"""Proper orthogonal decomposition of the latest snapshots."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor

from lit_node.support.errors import require, require_at_least

# Below this fraction of the largest singular value, float32 data holds only round-off.
RESOLUTION = torch.finfo(torch.float32).eps
# White noise gives singular values close to its norm per snapshot. The margin allows for noise
# that is correlated in space, and for a norm that was estimated at a single state.
_NOISE_MARGIN = 4


@dataclass(frozen=True)
class Pod:
    """A basis (dof, modes), all the singular values, and how many stand above round-off."""

    basis: Tensor
    singular_values: Tensor
    significant: int


def truncation(
    values: Sequence[float], modes: int | None, energy: float | None, noise: float
) -> tuple[int, int]:
    """How many of these singular values to keep, and how many stand above round-off."""
    floor = max(RESOLUTION * values[0], _NOISE_MARGIN * noise)
    significant = sum(value > floor for value in values)
    if modes is None:
        modes = significant
        if energy is not None:
            totals = list(accumulate(value**2 for value in values))
            modes = min(modes, bisect_left(totals, energy * totals[-1]) + 1)
    return min(modes, len(values)) if significant else 0, significant


class SlidingPod:
    """POD of a sliding window by the method of snapshots, in float64.

    For snapshots X (time, dof), X X' = V S^2 V' gives the modes U = X' V S^-1. As the window
    slides, only the new snapshots' rows of the Gram matrix X X' are computed.
    """

    def __init__(self, window: int) -> None:
        require_at_least(1, window=window)
        self.window, self.count, self._in_gram = window, 0, 0

    def push(self, snapshot: Tensor) -> None:
        if self.count == 0:
            self._rows = snapshot.new_empty(self.window, snapshot.numel(), dtype=torch.float64)
            self._gram = self._rows.new_zeros(self.window, self.window)
        self._rows[self.count % self.window] = snapshot.flatten()
        self.count += 1

    @property
    def snapshots(self) -> Tensor:
        """The snapshots (time, dof) in no particular order. There are fewer until it fills."""
        return self._rows[: self.count]

    def gram(self) -> Tensor:
        rows = self.snapshots
        held, first = len(rows), max(self._in_gram, self.count - self.window)
        while first < self.count:
            start = first % self.window
            fresh = slice(start, min(start + self.count - first, self.window))
            products = rows[fresh] @ rows.T
            self._gram[fresh, :held], self._gram[:held, fresh] = products, products.T
            first += fresh.stop - fresh.start
        self._in_gram = self.count
        return self._gram[:held, :held]

    def pod(self, modes: int | None = None, energy: float | None = None, noise: float = 0) -> Pod:
        """Cut at `modes`, or at a fraction `energy` of the total, or else at the numerical rank.

        `noise` is the norm of the error in one snapshot, where that exceeds float32 rounding.
        """
        rows, gram = self.snapshots, self.gram()
        require(
            gram.isfinite().all(), "The snapshots hold NaN or infinity. Cut them off before it."
        )
        squares, vectors = (part.flip(-1) for part in torch.linalg.eigh(gram))
        values = squares.clamp(min=0).sqrt()[: rows.shape[1]]
        modes, significant = truncation(values.tolist(), modes, energy, noise)
        if modes and values[modes - 1] < RESOLUTION * values[0]:
            # The Gram matrix squares the singular values, and these are lost in its round-off.
            basis, values, _ = torch.linalg.svd(rows.T, full_matrices=False)
            return Pod(basis[:, :modes], values, significant)
        return Pod(((vectors[:, :modes] / values[:modes]).T @ rows).T, values, significant)


def pod(snapshots: Tensor, modes: int | None = None, energy: float | None = None) -> Pod:
    """The POD of all the snapshots (time, ...) at once."""
    window = SlidingPod(len(snapshots))
    for snapshot in snapshots:
        window.push(snapshot)
    return window.pod(modes, energy)
