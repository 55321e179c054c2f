"""SOAP: Adam, run in the eigenbasis of the gradients' covariance (arXiv:2409.11321)."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

# Up to this many parameters share one full covariance, which also couples the layers.
_JOINT_LIMIT = 1200
# A longer axis of a weight is not preconditioned, as its eigenvectors would cost too much.
_AXIS_LIMIT = 1200
# Adam's normalised steps are of order one. This bound keeps them so just after the basis changes.
_MAX_STEP = 2
# Eigenvalues below this share of the covariance's size are float32's round-off.
_ROUND_OFF = 1e-7
# The learning rate rises over this many steps, while the gradients' covariance is still rough.
_WARM_UP_STEPS = 50


def cosine_factor(step: int, total: float) -> float:
    """The share of the peak learning rate: a short rise, and then half a cosine down to zero."""
    warm_up = min(1, (step + 1) / min(_WARM_UP_STEPS, 1 + total / 10))
    return warm_up * (1 + math.cos(math.pi * min(1, step / max(1, total)))) / 2


class Soap(torch.optim.Optimizer):
    """Regression on smooth fields is badly conditioned, and this fits it far closer than Adam.

    For a weight's gradient G, let P and Q be the eigenvectors of the running means of G G^T and
    G^T G, found anew every `refresh` steps. The update is P Adam(P^T G Q) Q^T.
    """

    def __init__(
        self,
        params: Iterable[Tensor] | Iterable[dict[str, Any]],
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

    def rotate(matrix: Tensor, back: bool = False) -> Tensor:
        for axis in axes:
            basis = state[f"basis{axis}"].T if back else state[f"basis{axis}"]
            matrix = matrix @ basis if axis else basis.T @ matrix
        return matrix

    state["mean"].lerp_(gradient, 1 - first)
    state["square"].lerp_(rotate(gradient).square(), 1 - second)
    deviation = (state["square"] / (1 - second**step)).sqrt_().add_(1e-12)
    normalised = rotate(state["mean"]) / (1 - first**step) / deviation
    direction = rotate(normalised.clamp_(-_MAX_STEP, _MAX_STEP), back=True)

    for axis in axes:
        rows = gradient.T if axis else gradient
        covariance = state[f"covariance{axis}"].addmm_(rows, rows.T, beta=second, alpha=1 - second)
        if step % group["refresh"] == 0:
            # No gradient has reached some directions. A graded ridge fixes their eigenvectors,
            # which round-off would otherwise choose differently on each machine.
            ridge = torch.linspace(0, _ROUND_OFF, len(rows)).to(rows) * covariance.trace()
            values, vectors = torch.linalg.eigh(covariance.double() + ridge.diag())
            state[f"basis{axis}"] = vectors.to(gradient.dtype)
            # In the new basis, the second moments along this axis must sum to the eigenvalues.
            values = values.clamp(min=_ROUND_OFF * values[-1]).to(gradient.dtype)
            square = state["square"].add_(1e-30)
            square /= square.sum(1 - axis, keepdim=True)
            square *= values.unsqueeze(1 - axis)
    return direction


def adam(parameters: Iterable[Tensor], lr: float) -> torch.optim.Adam:
    """On a GPU it is one fused kernel, which can skip a step without the host's waiting."""
    parameters = list(parameters)
    optimizer = torch.optim.Adam(parameters, lr, fused=parameters[0].is_cuda or None)
    # Otherwise Lightning would leave float16's gradients scaled, and refuse to clip them.
    optimizer._step_supports_amp_scaling = False
    return optimizer


def skip_unless_finite(optimizer: torch.optim.Optimizer, norm: Tensor) -> None:
    """Make the coming step change nothing if the gradient's norm is not finite."""
    if all(group.get("fused") for group in optimizer.param_groups):
        optimizer.found_inf = (~norm.isfinite()).float()  # type: ignore[attr-defined]
    elif not norm.isfinite():
        optimizer.zero_grad()
