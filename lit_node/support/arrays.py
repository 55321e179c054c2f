"""Public functions take NumPy arrays or tensors, and return the kind they were given."""

from typing import Any

import numpy as np
import torch
from torch import Tensor


def to_tensor(values: Any, dtype: torch.dtype | None = None) -> Tensor:
    """A floating-point tensor, whatever the strides, byte order or type of `values`."""
    if isinstance(values, Tensor):
        return values.to(dtype or (values.dtype if values.is_floating_point() else torch.float64))
    array = np.asarray(values)
    single = dtype == torch.float32 if dtype else array.dtype.str[1:] == "f4"
    return torch.from_numpy(np.array(array, np.float32 if single else np.float64, order="C"))


def like(given: Any, result: Tensor) -> Any:
    return result.to(given.device) if isinstance(given, Tensor) else result.detach().cpu().numpy()
