"""A correction that sees the whole state at once."""

from typing import Any

import torch
from torch import Tensor, nn

# Of a coefficient's largest value in training. Beyond it the correction grows no further.
_REACH = 1.5
# Of any divergence, per snapshot interval. One explicit step an interval is stable with this.
_DAMPED = 0.5


class ModalCorrection(nn.Module):
    """du/dt = sum over k of a_k s(inputs) F_k(x), for POD coefficients a_k, and a_0 = 1.

    It mends errors that no local term can, such as a coarse solver's treatment of a wall, but only
    for states like those of training. Its tensors are empty until training finds a use for it.
    """

    basis: Tensor
    limits: Tensor
    forcing: Tensor
    damping: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.shape = shape
        for name in ("basis", "limits", "forcing", "damping"):
            self.register_buffer(name, torch.zeros(0))
        self.register_load_state_dict_pre_hook(ModalCorrection._make_room)

    def _make_room(self, stored: dict[str, Tensor], prefix: str, *_: Any) -> None:
        for name, own in self.named_buffers():
            setattr(self, name, own.new_empty(stored[prefix + name].shape))

    def start(self, basis: Tensor, coefficients: Tensor, scalings: int, interval: float) -> None:
        """For modes (mode, value), and the training states' coefficients (state, mode)."""
        size = coefficients[:, :1].square().mean().sqrt()
        self.basis, self.limits = basis / size, _REACH * coefficients.abs().amax(0) / size
        self.damping = basis.new_tensor(_DAMPED / interval)
        self.forcing = basis.new_zeros(scalings * (1 + len(basis)), *self.shape)

    def features(self, departures: Tensor, scalings: Tensor) -> Tensor:
        coefficients = (departures.flatten(1) @ self.basis.T).clamp(-self.limits, self.limits)
        return (
            scalings[:, :, None] * nn.functional.pad(coefficients, (1, 0), value=1)[:, None]
        ).flatten(1)

    def forward(self, features: Tensor) -> Tensor:
        return torch.tensordot(features, self.forcing, 1)
