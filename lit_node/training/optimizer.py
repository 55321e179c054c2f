"""SOAP: Adam, run in the eigenbasis of the gradients' covariance (arXiv:2409.11321)."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

# Up to this many parameters share one full covariance, which also sees across layers.
_JOINT_LIMIT = 1200
# A longer axis of a weight keeps Adam's plain basis.
_AXIS_LIMIT = 1200
# The learning rate rises over this many steps, while the gradients' covariance is still rough.
_WARM_UP_STEPS = 50


def cosine_factor(step: int, total: float) -> float:
    """The share of the peak learning rate: a short rise, and then half a cosine down to zero."""
    warmth = min(1, (step + 1) / min(_WARM_UP_STEPS, 1 + total / 10))
    return warmth * (1 + math.cos(math.pi * min(1, step / max(1, total)))) / 2


class Soap(torch.optim.Optimizer):
    """Regression on smooth fields is badly conditioned; this fits it far closer than Adam."""

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 3e-3,
        betas: tuple[float, float] = (0.95, 0.99),
        refresh: int = 20,
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "refresh": refresh})

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            params = [p for p in group["params"] if p.grad is not None and p.numel()]
            if not params:
                continue
            sizes = [p.numel() for p in params]
            if sum(sizes) <= _JOINT_LIMIT:
                joint = torch.cat([p.grad.flatten() for p in params])
                directions = _direction(joint, self.state[params[0]], group).split(sizes)
            else:
                matrices = [p.grad.flatten(1) if p.ndim > 1 else p.grad.flatten() for p in params]
                directions = [
                    _direction(matrix, self.state[p], group)
                    for p, matrix in zip(params, matrices, strict=True)
                ]
            for param, direction in zip(params, directions, strict=True):
                param.sub_(direction.reshape(param.shape), alpha=group["lr"])
        return loss


def _direction(gradient: Tensor, state: dict[str, Any], group: dict[str, Any]) -> Tensor:
    gradient = gradient.reshape(len(gradient), -1)
    first, second = group["betas"]
    if not state:
        state.update(step=0, mean=torch.zeros_like(gradient), square=torch.zeros_like(gradient))
        for axis, size in enumerate(gradient.shape):
            if 1 < size <= _AXIS_LIMIT:
                state[f"covariance{axis}"] = gradient.new_zeros(size, size)
                state[f"basis{axis}"] = torch.eye(size).to(gradient)
    state["step"] += 1
    step = state["step"]
    axes = [axis for axis in (0, 1) if f"basis{axis}" in state]

    def turn(matrix: Tensor, back: bool = False) -> Tensor:
        for axis in axes:
            basis = state[f"basis{axis}"].T if back else state[f"basis{axis}"]
            matrix = matrix @ basis if axis else basis.T @ matrix
        return matrix

    state["mean"].lerp_(gradient, 1 - first)
    state["square"].lerp_(turn(gradient).square(), 1 - second)
    spread = (state["square"] / (1 - second**step)).sqrt_().add_(1e-12)
    # Adam's steps are of order one; a basis that has just turned must not break that.
    direction = turn((turn(state["mean"]) / (1 - first**step) / spread).clamp_(-2, 2), back=True)

    for axis in axes:
        rows = gradient.T if axis else gradient
        covariance = state[f"covariance{axis}"].addmm_(rows, rows.T, beta=second, alpha=1 - second)
        if step % group["refresh"] == 0:
            # A graded ridge orders the directions no gradient has reached, or round-off would.
            ridge = torch.linspace(0, 1e-7, len(rows)).to(rows) * covariance.trace()
            values, vectors = torch.linalg.eigh(covariance.double() + ridge.diag())
            state[f"basis{axis}"] = vectors.to(gradient.dtype)
            # In the new basis, the second moments along this axis must sum to the eigenvalues.
            values = values.clamp(min=1e-7 * float(values[-1])).to(gradient.dtype)
            square = state["square"].add_(1e-30)
            square /= square.sum(1 - axis, keepdim=True)
            square *= values.unsqueeze(1 - axis)
    return direction
