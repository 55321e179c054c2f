"""The likelihood of a reading: Gaussian noise, with heavy tails so that outliers do no harm."""

from typing import Any

import numpy as np
from torch import Tensor

# In deviations. Gaussian noise passes this in three readings of a thousand.
OUTLYING = 3.0


def excess(misses: Any) -> Any:
    """By what factor each miss, in deviations, lies beyond the Gaussian core; 1 within it.

    Reweighted least squares divides each miss by this.
    """
    return (abs(misses) / OUTLYING).clip(min=1)


def robust_cost(misses: Any) -> Any:
    """The negative log-likelihood of each miss e, in deviations, for arrays or tensors.

    It is e^2 / 2 up to c = OUTLYING, and c^2 / 2 + c^2 log(|e| / c) beyond.
    """
    beyond = excess(misses)
    logarithm = beyond.log() if isinstance(beyond, Tensor) else np.log(beyond)
    return (misses / beyond) ** 2 / 2 + OUTLYING**2 * logarithm
