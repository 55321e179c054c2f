"""Exponential Runge-Kutta steps, which cross a stiff linear part exactly.

For du/dt = f(u) with a linear part L, the increment v = u - u(0) obeys dv/dt = L v + (f - L v).
The methods integrate the first term exactly and interpolate the second. Any L gives a consistent
step, so L may leave out what its modes cannot express, such as an obstacle.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

ORDERS = {"etdrk2": 2, "etdrk4": 4}
# Below this |z|, the closed form of a phi function cancels, and its series takes over.
_SMALL = 0.05
_SERIES_TERMS = 8
# From the rate at the start and the function `stage` to a step's increment. See `increment`.
Stepper = Callable[[Tensor, Callable[[Tensor, float], Tensor]], Tensor]


class Semilinear:
    """A vector field that knows its stiff linear part, in modes where that is block diagonal.

    Modes are (batch, channel, *mode). A matrix is (batch or 1, channel, channel, *mode), and its
    third axis has length 1 if no channel drives another.
    """

    def __call__(self, state: Tensor, time: Tensor, inputs: Tensor | None) -> Tensor:
        raise NotImplementedError

    def matrix(self, inputs: Tensor | None) -> Tensor:
        """L. It should be the same object for as long as it has the same values."""
        raise NotImplementedError

    def to_modes(self, increment: Tensor) -> Tensor:
        raise NotImplementedError

    def from_modes(self, modes: Tensor) -> Tensor:
        raise NotImplementedError

    def settled(self, state: Tensor, increment: Tensor, inputs: Tensor | None) -> Tensor:
        """The state at the end of a step, with any constraint put right."""
        return state + increment

    def stepper(self, inputs: Tensor | None, step: Tensor, order: int) -> Stepper:
        """For steps (batch,). A field without modes may cross its stiff part in another way."""
        matrix = self.matrix(inputs)
        return partial(increment, self, matrix, self.weights(matrix, step, order))

    _kept: tuple[Tensor, Tensor, int, list[Tensor]] | None = None

    def weights(self, matrix: Tensor, step: Tensor, order: int) -> list[Tensor]:
        """The method's weights for steps (batch,). A rollout on even times finds them once."""
        # Comparing steps would make a GPU wait for the host, so there only identity counts.
        if kept := self._kept:
            same = kept[1] is step or (step.is_cpu and _alike(kept[1], step))
            if kept[0] is matrix and kept[2] == order and same:
                return kept[3]
        lengths = step[:1] if step.is_cpu and _alike(step, step[:1].expand_as(step)) else step
        lengths = lengths.reshape(-1, *[1] * (matrix.ndim - 1))
        _, first, second, third = (lengths * each for each in phi_functions(lengths * matrix))
        found = [first, second]
        if order == 4:
            _, half_first, half_second, _ = phi_functions(lengths / 2 * matrix)
            found += [lengths / 2 * half_first, lengths * half_second]
            found += [2 * second - 4 * third, 4 * third - second]
        self._kept = (matrix, step, order, [each.to(matrix.dtype) for each in found])
        return self._kept[3]


def _alike(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and torch.allclose(first, second, rtol=1e-9, atol=0)


def applied(matrix: Tensor, modes: Tensor) -> Tensor:
    return matrix[:, :, 0] * modes if matrix.shape[2] == 1 else (matrix * modes[:, None]).sum(2)


def phi_functions(z: Tensor) -> list[Tensor]:
    """phi_0 to phi_3 of a matrix, where phi_k(z) is the sum of z^n / (n + k)! over n."""
    z = z.to(torch.complex128 if z.is_complex() else torch.float64)
    if z.shape[2] > 1:
        return _by_doubling(z)
    small = z.abs() < _SMALL
    far = torch.where(small, 1, z)
    closed = [torch.exp(far), torch.expm1(far) / far]
    closed += [(closed[1] - 1) / far, ((closed[1] - 1) / far - 0.5) / far]
    near = torch.where(small, z, 0)
    series = _lower_orders(near, _series(near, 1, torch.mul), 1, torch.mul)
    return [torch.where(small, *pair) for pair in zip(series, closed, strict=True)]


def _product(first: Tensor, second: Tensor) -> Tensor:
    return (first[:, :, :, None] * second[:, None]).sum(2)


def _series(z: Tensor, one: Tensor | float, product: Callable[..., Tensor]) -> Tensor:
    """phi_3 of a small argument."""
    total = z / math.factorial(_SERIES_TERMS + 2)
    for power in range(_SERIES_TERMS - 2, 0, -1):
        total = product(z, total + one / math.factorial(power + 3))
    return total + one / 6


def _lower_orders(
    z: Tensor, third: Tensor, one: Tensor | float, product: Callable[..., Tensor]
) -> list[Tensor]:
    second = one / 2 + product(z, third)
    first = one + product(z, second)
    return [one + product(z, first), first, second, third]


def _by_doubling(z: Tensor) -> list[Tensor]:
    """Scaling and modified squaring (Skaflestad and Wright, 2009)."""
    size = float(z.detach().abs().sum(2).nan_to_num(0, 0).max())
    halvings = max(0, math.ceil(math.log2(size / _SMALL + 1e-30)))
    z = z / 2.0**halvings
    one = torch.eye(z.shape[1]).to(z).reshape(*z.shape[1:3], *[1] * (z.ndim - 3))
    whole, first, second, third = _lower_orders(z, _series(z, one, _product), one, _product)
    for _ in range(halvings):
        third = (_product(whole, third) + first / 2 + second + third) / 8
        second = (_product(whole, second) + first + second) / 4
        first = (_product(whole, first) + first) / 2
        whole = _product(whole, whole)
    return [whole, first, second, third]


def increment(
    field: Semilinear,
    matrix: Tensor,
    weights: Sequence[Tensor],
    rate: Tensor,
    stage: Callable[[Tensor, float], Tensor],
) -> Tensor:
    """One step of ETDRK2 (Cox and Matthews, 2002), or of Krogstad's ETDRK4 (2005).

    `rate` is the field at the start, and `stage(v, c)` the field a share c of the step later, at
    the start plus v.
    """
    start = field.to_modes(rate)

    def remainder(modes: Tensor, share: float) -> Tensor:
        return (
            field.to_modes(stage(field.from_modes(modes), share)) - applied(matrix, modes) - start
        )

    euler = applied(weights[0], start)
    if len(weights) == 2:
        return field.from_modes(euler + applied(weights[1], remainder(euler, 1)))
    _, second, half_first, half_second, middle, last = weights
    half = applied(half_first, start)
    early = remainder(half, 0.5)
    late = remainder(half + applied(half_second, early), 0.5)
    end = remainder(euler + 2 * applied(second, late), 1)
    return field.from_modes(euler + applied(middle, early + late) + applied(last, end))
