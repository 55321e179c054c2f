"""Greedy DEIM for many overlapping windows at once.

A window's modes, and the greedy algorithm's residuals, are linear combinations of its snapshots.
Only their coefficients are worked out, and the snapshots themselves are touched only to find a
residual's peak. Compressing the snapshots first would be quicker still, but it would move the
points of the weakest modes.
"""

import torch
from torch import Tensor

from lit_node.numerics.pod import truncation

# With more modes than this, one LU factorisation per window finds the points sooner.
_MAX_MODES = 12


def block_points(
    snapshots: Tensor,
    window: int,
    stride: int,
    modes: int | None,
    energy: float | None,
    noise: float,
) -> list[tuple[Tensor, Tensor, int]] | None:
    """Each window's greedy points, singular values and number of significant modes.

    The snapshots are (time, dof). The result is None if a POD per window is needed for accuracy,
    or would be as quick.
    """
    gram = snapshots @ snapshots.T
    if not gram.isfinite().all():
        return None
    spans = torch.arange(len(gram), device=gram.device).unfold(0, window, stride)[..., None]
    squares, vectors = (part.flip(-1) for part in torch.linalg.eigh(gram[spans, spans.mT]))
    values = squares.clamp(min=0).sqrt()[:, : snapshots.shape[1]]
    cuts = [truncation(each, modes, energy, noise) for each in values.tolist()]
    if any(kept > min(significant, _MAX_MODES) for kept, significant in cuts):
        return None
    vectors = vectors[..., : max(kept for kept, _ in cuts)]
    bases = gram.new_zeros(len(spans), len(gram), vectors.shape[2])
    points = _greedy(bases.scatter_(1, spans.expand_as(vectors), vectors), snapshots)
    rows = zip(points, values, cuts, strict=True)
    return [(own[:kept], spectrum, significant) for own, spectrum, (kept, significant) in rows]


def _greedy(bases: Tensor, snapshots: Tensor) -> Tensor:
    """The points of bases given as coefficients (window, snapshot, mode), which it overwrites."""
    points = bases.new_empty(len(bases), bases.shape[2], dtype=torch.long)
    for mode in range(bases.shape[2]):
        residuals = (bases[..., mode] @ snapshots).abs_()
        # NumPy's argmax is several times as quick as torch's.
        peaks = (
            torch.from_numpy(residuals.numpy().argmax(1))
            if snapshots.is_cpu
            else residuals.argmax(1)
        )
        there = snapshots.T[peaks][:, None] @ bases
        bases[..., mode + 1 :] -= bases[..., mode, None] * (
            there[..., mode + 1 :] / there[..., mode, None]
        )
        points[:, mode] = peaks
    return points
