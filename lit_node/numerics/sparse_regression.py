"""Choosing a few columns of a least-squares problem, from its normal equations."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

# A column must have this share of its square left once the chosen ones are projected out.
_INDEPENDENT = 1e-9
# Columns may help only together, so the forward pass overshoots: in number, and in how little a
# column may gain.
_EXTRA_COLUMNS, _LESSER_GAIN = 2, 0.05
_PASSES = 2
_DROPPED_SHARE = 0.2


class Selection(NamedTuple):
    columns: list[int]
    weights: np.ndarray
    residual: float


def select(
    gram: np.ndarray,
    moments: np.ndarray,
    total: float,
    prices: np.ndarray,
    start: Sequence[int],
    most: int,
    floor: float,
) -> Selection:
    """Forward-backward greedy selection (Zhang, 2011) for the least |y - A w|^2.

    Args:
        gram: A'A.
        moments: A'y.
        total: y'y.
        prices: The share of the residual that each column must explain to be kept. 0 keeps it.
        start: Columns to begin from.
        most: Columns to keep at most.
        floor: The residual that round-off alone would leave. A column must explain that too.
    """
    sizes = np.sqrt(np.abs(np.diag(gram)))
    extra = floor * prices / prices[prices > 0].min() + 1e-300
    moments, chosen = moments / sizes, list(start)

    def solved() -> tuple[np.ndarray, np.ndarray, float]:
        own = gram[np.ix_(chosen, chosen)] / np.outer(sizes[chosen], sizes[chosen])
        # Round-off can leave nearly dependent columns with an eigenvalue just below zero.
        values, vectors = np.linalg.eigh(own)
        inverse = (vectors / np.sqrt(np.abs(values) + np.finfo(float).eps)).T
        along = inverse @ moments[chosen]
        return inverse, along, max(total - along @ along, 0) + floor

    for _ in range(_PASSES):
        while len(chosen) < _EXTRA_COLUMNS * most:
            inverse, along, residual = solved()
            shared = (inverse / sizes[chosen]) @ gram[chosen] / sizes
            left = 1 - np.square(shared).sum(0)
            gains = np.square(moments - along @ shared) / left.clip(min=_INDEPENDENT)
            worth = np.where(left > _INDEPENDENT, gains / (prices * residual + extra), 0)
            if worth.max() < _LESSER_GAIN:
                break
            chosen.append(int(worth.argmax()))
        while chosen:
            inverse, along, residual = solved()
            losses = np.square(along @ inverse) / np.square(inverse).sum(0)
            worth = losses / (prices[chosen] * residual + extra[chosen])
            if worth.min() >= 1 and len(chosen) <= most:
                break
            chosen.pop(int(worth.argmin()))
    inverse, along, residual = solved()
    return Selection(chosen, along @ inverse / sizes[chosen], residual)


def eliminate(gram: np.ndarray, moments: np.ndarray, prices: np.ndarray, count: int) -> list[int]:
    """Backward elimination from all the columns down to `count`, several at a time.

    It finds columns that matter only together, as large terms that cancel do.
    """
    sizes, kept = np.sqrt(np.diag(gram)), np.arange(len(gram))
    gram = gram / np.outer(sizes, sizes) + _INDEPENDENT * np.eye(len(gram))
    moments = moments / sizes
    while len(kept) > count:
        inverse = np.linalg.inv(gram[np.ix_(kept, kept)])
        worth = np.square(inverse @ moments[kept]) / np.diag(inverse) / (prices[kept] + 1e-300)
        dropped = min(len(kept) - count, max(1, int(_DROPPED_SHARE * len(kept))))
        kept = np.delete(kept, np.argsort(worth)[:dropped])
    return kept.tolist()
