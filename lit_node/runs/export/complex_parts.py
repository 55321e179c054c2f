"""Complex tensors as pairs of real ones, and Fourier transforms as products with matrices.

ONNX has no arithmetic on complex numbers, and any runtime can multiply matrices.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from lit_node.runs.export.graph import BLANKS, PICKS, RESHAPES, Recorder, Unsupported

Pair = tuple[Tensor, Tensor]
# These treat the real and the imaginary parts alike.
_LINEAR = (
    RESHAPES
    | PICKS
    | {*["neg", "sum", "cat", "stack", "expand", "permute", "transpose", "t", "slice", "select"]}
)
_LINEAR |= {"split", "split_with_sizes", "unbind", "where", "add", "sub", "rsub"}


def _times(first: Pair, second: Pair) -> Pair:
    (a, b), (c, d) = first, second
    return a * c - b * d, a * d + b * c


def _along(values: Tensor, matrix: Tensor, axis: int) -> Tensor:
    return (values.movedim(axis, -1) @ matrix.to(values.dtype)).movedim(-1, axis)


def _waves(size: int, count: int, sign: int) -> Pair:
    """exp(sign 2 pi i j k / size), as (point j, wave k)."""
    phase = (torch.arange(size)[:, None] * torch.arange(count) % size).double() * 2 * math.pi / size
    return phase.cos(), sign * phase.sin()


def _transformed(pair: Pair, axes: Sequence[int], sign: int) -> Pair:
    for axis in axes:
        (real, imaginary), size = pair, pair[0].shape[axis]
        cosine, sine = _waves(size, size, sign)
        pair = (
            _along(real, cosine, axis) - _along(imaginary, sine, axis),
            _along(real, sine, axis) + _along(imaginary, cosine, axis),
        )
    return pair


def _forward(values: Tensor, axes: Sequence[int], power: int, halved: bool) -> Pair:
    """The transform is divided by the number of points, to half this `power`."""
    size, norm = values.shape[axes[-1]], math.prod(values.shape[a] for a in axes) ** (power / 2)
    matrices = _waves(size, size // 2 + 1 if halved else size, -1)
    real, imaginary = (_along(values, each / norm, axes[-1]) for each in matrices)
    return _transformed((real, imaginary), axes[:-1], -1)


def _backward(pair: Pair, axes: Sequence[int], power: int, size: int) -> Tensor:
    (real, imaginary), last = _transformed(pair, axes[:-1], 1), axes[-1]
    waves = torch.arange(real.shape[last])
    # Every wave but the mean and the shortest also stands for its mirror image.
    counts = torch.where((waves == 0) | (2 * waves == size), 1, 2).double()
    weights = counts / (size * math.prod(real.shape[a] for a in axes[:-1])) ** (power / 2)
    cosine, sine = ((each * weights).T for each in _waves(size, len(waves), 1))
    return _along(real, cosine, last) - _along(imaginary, sine, last)


class ComplexParts(TorchDispatchMode):
    """Repeats each complex operation on real tensors, which the recorder beneath it can follow."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder
        self._pairs: dict[int, tuple[Tensor, Pair]] = {}

    def _varies(self, value: Any) -> bool:
        return id(value) in self._pairs or self.recorder.follows(value)

    def _parts(self, value: Any) -> Any:
        if id(value) in self._pairs:
            return self._pairs[id(value)][1]
        if not isinstance(value, Tensor):
            return value.real, value.imag
        if value.is_complex():
            return torch.view_as_real(value.resolve_conj()).unbind(-1)
        return value, torch.zeros_like(value)

    def _blank(self, value: Any) -> Any:
        """A stand-in, to find the result's shape without the recorder seeing it."""
        return torch.ones_like(value) if self.recorder.follows(value) else value

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        leaves = tree_leaves((args, kwargs))
        kinds = [each.dtype if isinstance(each, Tensor) else each for each in leaves]
        is_complex = name in ("_fft_r2c", "view_as_complex") or any(
            isinstance(k, complex) or (isinstance(k, torch.dtype) and k.is_complex) for k in kinds
        )
        if name in BLANKS or not is_complex or not any(map(self._varies, leaves)):
            return func(*args, **kwargs)
        if name == "view_as_real":
            return torch.stack(self._parts(args[0]), -1)
        if name == "abs":
            return sum(each.square() for each in self._parts(args[0])) ** 0.5
        if name == "_fft_c2r":
            return _backward(self._parts(args[0]), *args[1:])
        result = func(*tree_map(self._blank, args), **kwargs)
        real, imaginary = self._worked(name, func, args, kwargs)
        for own, *pair in zip(*map(tree_leaves, (result, real, imaginary)), strict=True):
            parts = [part.to(own.dtype.to_real()).expand(own.shape) for part in pair]
            self._pairs[id(own)] = own, (parts[0], parts[1])
        return result

    def _worked(self, name: str, func: Any, args: Any, kwargs: Any) -> Any:
        if name == "_fft_r2c":
            return _forward(*args)
        if name == "view_as_complex":
            return args[0].unbind(-1)
        if name in ("view", "_unsafe_view"):  # a part's strides may be other than the whole's
            return [each.reshape(args[1]) for each in self._parts(args[0])]
        if name in _LINEAR:
            split = {"where": (1, 2), "add": (0, 1), "sub": (0, 1), "rsub": (0, 1)}.get(name, (0,))
            options = {k: v.to_real() if k == "dtype" and v else v for k, v in kwargs.items()}
            return [
                func(
                    *(
                        tree_map(lambda v, at=at: self._parts(v)[at], each) if n in split else each
                        for n, each in enumerate(args)
                    ),
                    **options,
                )
                for at in (0, 1)
            ]
        real, imaginary = first = self._parts(args[0])
        if name in ("exp", "expm1"):
            return real.exp() * imaginary.cos() - int(name == "expm1"), real.exp() * imaginary.sin()
        if name not in ("mul", "div"):
            raise Unsupported(f"uses {name} of complex numbers")
        if not torch.as_tensor(args[1]).is_complex():
            return [func(part, args[1]) for part in first]
        c, d = self._parts(args[1])
        return _times(
            first, (c, d) if name == "mul" else (c / (c * c + d * d), -d / (c * c + d * d))
        )
