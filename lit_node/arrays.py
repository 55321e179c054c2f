"""Public functions take NumPy arrays or tensors, and return the kind they were given."""

from typing import Any

import numpy as np
import torch
from torch import Tensor


def to_tensor(values: Any) -> Tensor:
    """A floating-point tensor, whatever the strides, byte order or type of `values`."""
    if isinstance(values, Tensor):
        return values if values.is_floating_point() else values.double()
    array = np.asarray(values)
    dtype = np.float32 if array.dtype.str[1:] == "f4" else np.float64
    return torch.from_numpy(np.array(array, dtype=dtype, order="C"))


def like(given: Any, result: Tensor) -> Any:
    return result.to(given.device) if isinstance(given, Tensor) else result.detach().cpu().numpy()
