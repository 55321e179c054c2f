"""A GPU's rules of placement, enforced on CPU tensors, so that the values stay real."""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

GPU = torch.device("cuda", 0)
# These may take tensors from both sides.
_CROSSING = {"to", "copy_", "view_as", "expand_as", "backward", "__set__", "__deepcopy__"}
_CROSSING |= {"_has_compatible_shallow_copy_type"}
# On a GPU, these make the host wait.
_READING = {"item", "tolist", "nonzero", "cpu", "__bool__", "__float__", "__int__", "__index__"}


class OnGpu(Tensor):
    """The class alone says where a tensor is."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    device, is_cpu = GPU, False

    def __deepcopy__(self, memo):
        return self.detach().clone()


def _names_gpu(value):
    return isinstance(value, torch.device | str) and str(value).startswith("cuda")


def _destination(name, args, kwargs):
    """Whether the result is on the GPU, or None if it stays where the arguments are."""
    targets = [kwargs.get("device"), *(args[1:] if name == "to" else ())]
    for target in targets:
        if isinstance(target, Tensor | torch.device | str):
            return isinstance(target, OnGpu) or _names_gpu(target)
    return False if name == "cpu" else None


class Placement(TorchFunctionMode):
    """Within it, `.to(GPU)` works, and mixing devices fails. `waits` lists the host's reads."""

    def __init__(self):
        super().__init__()
        self.waits = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if name in ("_parse_to", "device"):
            return function(*args, **kwargs)
        given = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        there = any(isinstance(each, OnGpu) for each in given)
        destination = _destination(name, args, kwargs)
        if there:
            self._check(name, args, given)
        if destination:
            assert kwargs.get("generator") is None, "A CPU generator cannot fill a GPU tensor."
            args, kwargs = tree_map(lambda v: "cpu" if _names_gpu(v) else v, (args, kwargs))
        result = function(*args, **kwargs)
        if name == "__set__" and there:  # a module moves a parameter by setting its data
            args[0].__class__ = OnGpu
        if destination is not None and any(result is each for each in given):
            result = result if destination == isinstance(result, OnGpu) else result.clone()
        if destination or (there and destination is None):
            for each in tree_leaves(result):
                if isinstance(each, Tensor) and not any(each is old for old in given):
                    each.__class__ = OnGpu
        return result

    def _check(self, name, args, given):
        assert name not in ("numpy", "__array__"), "NumPy cannot read a GPU tensor."
        if name in _READING:
            self.waits.append(name)
        if name in ("__getitem__", "__setitem__"):
            # A GPU tensor takes indices from either side, but a CPU tensor takes only its own.
            indices = [each for each in tree_leaves(args[1]) if isinstance(each, OnGpu)]
            assert isinstance(args[0], OnGpu) or not any(each.ndim for each in indices), name
        elif name not in _CROSSING:
            behind = [each.shape for each in given if each.ndim and not isinstance(each, OnGpu)]
            assert not behind, f"{name} mixes GPU tensors with CPU ones of shape {behind}."
