"""Telling from the values whether an axis wraps."""

import numpy as np


def wraps(values: np.ndarray) -> bool:
    """Whether values (axis, ..., channel) are as smooth across the ends as just inside them."""
    values = values.astype(np.float64).reshape(len(values), -1, values.shape[-1])
    bends = np.square(np.roll(values, 1, 0) - 2 * values + np.roll(values, -1, 0))
    seen = np.isfinite(bends).sum(1)
    if not seen[[0, -1]].any():
        return False
    bends = np.nansum(bends, 1) / seen.clip(min=1)
    seam, beside = bends[[0, -1]].mean(0), bends[[1, 2, -3, -2]].max(0)
    # The second term passes fields that are all but flat near the ends.
    return bool((seam <= 3 * beside + 1e-6 * bends[1:-1].mean(0)).all())
