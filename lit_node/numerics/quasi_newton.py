"""L-BFGS that starts from an approximate Gauss-Newton step."""

from collections.abc import Callable

import torch
from torch import Tensor

_HALVINGS = 8
# It stops when this many iterations in a row have together gained less than the tolerance.
_PATIENCE = 3


def minimise(
    loss_and_gradient: Callable[[Tensor], tuple[float, Tensor]],
    start: Tensor,
    precondition: Callable[[Tensor], Tensor],
    iterations: int,
    tolerance: float,
    floor: float = 0,
) -> tuple[Tensor, float]:
    """The best point found for a positive loss, and the loss there (Nocedal, 1980).

    `precondition` multiplies by an approximate inverse Hessian. Steps are halved until the loss
    falls, so a point where it is not finite is never taken. `tolerance` is a share of the loss.
    """
    point, (loss, gradient) = start, loss_and_gradient(start)
    pairs: list[tuple[Tensor, Tensor]] = []
    history, scale = [loss], 1.0
    for _ in range(iterations):
        if not (loss > floor and gradient.isfinite().all()):
            break
        direction = -_inverse_hessian(gradient, pairs, precondition, scale)
        for _ in range(_HALVINGS):
            lower, slope = loss_and_gradient(point + direction)
            if lower < loss and slope.isfinite().all():
                break
            direction = direction / (2 if lower < 4 * loss else 8)
        else:
            break
        change = slope - gradient
        if (curvature := float(direction @ change)) > 0:
            pairs.append((direction, change))
            scale = curvature / float(change @ precondition(change))
        point, loss, gradient = point + direction, lower, slope
        history.append(loss)
        if len(history) > _PATIENCE and loss > (1 - tolerance) * history[-1 - _PATIENCE]:
            break
    return point, loss


def _inverse_hessian(
    vector: Tensor,
    pairs: list[tuple[Tensor, Tensor]],
    precondition: Callable[[Tensor], Tensor],
    scale: float,
) -> Tensor:
    """The two-loop recursion, over pairs of a step and its change of gradient."""
    shares = []
    for step, change in reversed(pairs):
        shares.append(step @ vector / (step @ change))
        vector = vector - shares[-1] * change
    vector = scale * precondition(vector)
    for (step, change), share in zip(pairs, reversed(shares), strict=True):
        vector = torch.addcmul(vector, share - change @ vector / (step @ change), step)
    return vector
