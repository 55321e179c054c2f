"""Recording PyTorch's operations on real tensors as ONNX nodes.

The step runs once, on real values. Whatever does not depend on its arguments becomes a constant, so
tables, caches and phi functions need no translation. `torch.onnx` traces with empty tensors, on
which none of those can run.
"""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from lit_node.runs.export.lowering import LOWERED, sparse_product
from lit_node.support.errors import UserError

_ELEMENTWISE = {
    name: name.capitalize()
    for name in [
        "add",
        "sub",
        "mul",
        "div",
        "neg",
        "exp",
        "log",
        "sqrt",
        "tanh",
        "sin",
        "sigmoid",
        "abs",
        "floor",
        "sign",
        "erf",
        "pow",
    ]
} | {"maximum": "Max", "minimum": "Min", "mm": "MatMul", "bmm": "MatMul"}
_TESTS = {"lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual", "eq": "Equal"}
_TESTS |= {"isnan": "IsNaN"}
_LOGIC = {
    f"{kind}_{w}": w.capitalize() for kind in ("bitwise", "logical") for w in ("and", "or", "not")
}
_REDUCTIONS = {"sum": "ReduceSum", "prod": "ReduceProd", "amax": "ReduceMax", "amin": "ReduceMin"}
# These keep the values in their order, and change at most the shape or the type.
RESHAPES = {
    *["view", "_unsafe_view", "squeeze", "unsqueeze", "clone", "detach", "alias", "_to_copy"]
}
RESHAPES |= {"convert_element_type"}
# These pick values by their position.
PICKS = {
    *["index", "index_select", "gather", "flip", "roll", "repeat", "diagonal", "broadcast_in_dim"]
}
# These use no more of a tensor than its shape and type.
BLANKS = {f"{w}_like" for w in ("zeros", "ones", "full", "empty")}
BLANKS |= {f"new_{w}" for w in ("zeros", "ones", "full", "empty")}


class Unsupported(UserError):
    def __init__(self, cause: str) -> None:
        super().__init__(
            f"This model cannot be exported, because its step {cause}. The default networks can, "
            "with the solver that training chose. From Python, `lit_node.load` runs any model."
        )


def element_type(dtype: torch.dtype) -> int:
    return helper.np_dtype_to_tensor_dtype(torch.empty(0, dtype=dtype).numpy().dtype)


class Recorder(TorchDispatchMode):
    """Adds a node for each operation on a tensor that `follow` has named, or that came from one."""

    def __init__(self) -> None:
        super().__init__()
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, onnx.TensorProto] = {}
        # Each tensor is kept, so that no other can take its id.
        self._names: dict[int, tuple[Tensor, str]] = {}
        self._numbers = count()

    def follow(self, tensor: Tensor, name: str | None = None) -> str:
        self._names[id(tensor)] = tensor, name or f"v{next(self._numbers)}"
        return self._names[id(tensor)][1]

    def follows(self, value: Any) -> bool:
        return id(value) in self._names

    def constant(self, values: Any) -> str:
        array = np.array(values, order="C")
        digest = hashlib.sha256(f"{array.dtype}{array.shape}".encode() + array.tobytes())
        if (name := f"c{digest.hexdigest()[:16]}") not in self.constants:
            self.constants[name] = numpy_helper.from_array(array, name)
        return name

    def node(self, kind: str, *inputs: str, **attributes: Any) -> str:
        output = f"v{next(self._numbers)}"
        self.nodes.append(helper.make_node(kind, inputs, [output], **attributes))
        return output

    def name(self, value: Any, dtype: torch.dtype | None = None) -> str:
        """Of a tensor or a number, as this type."""
        if not self.follows(value):
            return self.constant(torch.as_tensor(value, dtype=dtype).detach().numpy())
        name = self._names[id(value)][1]
        same = dtype in (None, value.dtype)
        return name if same else self.node("Cast", name, to=element_type(dtype))  # type: ignore[arg-type]

    def integers(self, *values: int) -> str:
        return self.constant(np.array(values, np.int64))

    def shaped(self, name: str, shape: Sequence[int]) -> str:
        return self.node("Reshape", name, self.integers(*shape), allowzero=1)

    @contextmanager
    def subgraph(self) -> Iterator[list[onnx.NodeProto]]:
        outer, self.nodes = self.nodes, []
        yield self.nodes
        self.nodes = outer

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        if name in BLANKS or not any(map(self.follows, tree_leaves((args, kwargs)))):
            return func(*args, **kwargs)
        if name == "equal":  # only caches ask, and a miss is always right
            return False
        if name == "_local_scalar_dense" and args[0].is_floating_point():
            return func(*args)  # a count of steps, which the check against `rollout` vouches for
        if name.endswith("_") and args[0]._base is None and hasattr(torch.ops.aten, name[:-1]):
            with self:
                result = getattr(torch.ops.aten, name[:-1])(*args, **kwargs)
            self.follow(func(*args, **kwargs), self.name(result, args[0].dtype))
            return args[0]
        lowered: Callable[..., Any] | None = LOWERED.get(name)
        if name == "mm" and args[0].layout != torch.strided:
            lowered = sparse_product
        elif kwargs.get("alpha", 1) != 1 and name in ("add", "sub"):
            lowered = lambda a, b, alpha: func(a, b * alpha)  # noqa: E731
        elif not lowered and not name.endswith("_") and not kwargs.get("rounding_mode"):
            result = func(*args, **kwargs)
            if names := self._translated(name, func, args, kwargs, result):
                for tensor, own in zip(tree_leaves(result), names, strict=True):
                    self.follow(tensor, own)
                return result
        with self:
            result = (lowered or func.decompose)(*args, **kwargs)
            if result is NotImplemented and func in decomposition_table and name[-1] != "_":
                result = decomposition_table[func](*args, **kwargs)
        if result is NotImplemented:
            branches = name in ("_local_scalar_dense", "is_nonzero", "any", "all")
            raise Unsupported("takes decisions by the state" if branches else f"uses {name}")
        return result

    def _translated(self, name: str, func: Any, args: Any, kwargs: Any, out: Any) -> list[str]:
        """The nodes' outputs, or none if ONNX has no such operation."""
        first = args[0]
        if kind := _ELEMENTWISE.get(name) or _LOGIC.get(name):
            return [self.node(kind, *(self.name(each, out.dtype) for each in args))]
        if name in _TESTS:
            dtype = torch.result_type(first, args[-1])
            return [self.node(_TESTS[name], *(self.name(each, dtype) for each in args))]
        if name == "where":
            choices = (self.name(each, out.dtype) for each in args[1:])
            return [self.node("Where", self.name(first), *choices)]
        if name in _REDUCTIONS:
            axes = np.ravel(args[1] if args[1:] and args[1] is not None else []).tolist()
            reduced = self.node(
                _REDUCTIONS[name], self.name(first, out.dtype), self.integers(*axes)
            )
            return [self.shaped(reduced, out.shape)]
        if name == "cat":
            parts = [self.name(each, out.dtype) for each in first if each.numel()]
            return [self.node("Concat", *parts, axis=args[1] if args[1:] else 0)]
        if name in RESHAPES:
            source = self.name(first, out.dtype)
            return [source if first.shape == out.shape else self.shaped(source, out.shape)]
        if name == "expand":
            return [self.node("Expand", self.name(first), self.integers(*out.shape))]
        if name == "permute":
            return [self.node("Transpose", self.name(first), perm=[a % out.ndim for a in args[1]])]
        if name == "slice":
            given: Any = (*args[1:], *(0, None, None, 1)[len(args) - 1 :])
            limits = slice(*given[1:]).indices(first.shape[given[0]])
            bounds = (self.integers(each) for each in (*limits[:2], given[0], limits[2]))
            return [self.node("Slice", self.name(first), *bounds)]
        if name == "index_select":
            return [self.node("Gather", self.name(first), self.name(args[2]), axis=args[1])]
        if name in PICKS and not any(map(self.follows, tree_leaves(args[1:]))):
            places = func(torch.arange(first.numel()).view(first.shape), *args[1:], **kwargs)
            flat = self.shaped(self.name(first), [-1])
            return [self.node("Gather", flat, self.name(places, torch.int32))]
        return []


def needed(nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]) -> tuple[list[Any], set[str]]:
    """The nodes that these outputs depend on, and every name that those read."""
    kept, names = [], set(outputs)
    for node in reversed(nodes):
        if names.intersection(node.output):
            kept.append(node)
            names.update(node.input, *(each.input for a in node.attribute for each in a.g.node))
    return kept[::-1], names
