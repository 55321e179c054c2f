"""A loss and its gradient as one CUDA graph.

A rollout is thousands of kernels that each take less time to run than Python takes to launch. A
CUDA graph records them once, and then launches them all with one call.
"""

import gc
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from lit_node.support.terminal import say

# Recording costs about as much as this many plain calls, so it waits until that many in a row
# have had the same shapes. Unevenly spaced data may need other substeps in every batch.
_PATIENCE = 3


class Graphed:
    """Wraps `function(*arguments)`, which returns a scalar loss, or a tuple that starts with one.

    The loss is differentiable in `module`'s parameters and in the tensors among the arguments;
    the other results are not. The function must depend on nothing else that changes, except for
    buffers that change in place, and must draw no random numbers. If it reads a value on the host,
    it runs without a graph. Only the latest graph is kept.
    """

    def __init__(self, function: Callable[..., Any], module: nn.Module) -> None:
        self.function, self.module = function, module
        self.signature: Any = None
        self.repeats, self.recordable = 0, True
        self.replay: Callable[[list[Any]], Any] | None = None

    def __call__(self, *arguments: Any) -> Any:
        leaves, structure = pytree.tree_flatten(arguments)
        weights = {name: p for name, p in self.module.named_parameters() if p.requires_grad}
        half = torch.is_autocast_enabled("cuda") and torch.get_autocast_dtype("cuda")
        # float16 needs its loss scaled before the backward pass, which here has run already.
        if not (self.recordable and torch.is_grad_enabled()) or half == torch.float16:
            return self.function(*arguments)

        def evaluate(values: list[Any]) -> tuple[Any, list[Tensor | None]]:
            # New leaves on the same memory, since the parameters' own belong to another stream.
            aliases: dict[str, Tensor] = {
                f"module.{name}": nn.Parameter(p.detach()) for name, p in weights.items()
            }
            values = [v.detach().requires_grad_() if _is_variable(v) else v for v in values]
            variables = [*aliases.values(), *filter(_is_variable, values)]
            step = _LossAndGradient(self.function, self.module)
            given = (pytree.tree_unflatten(values, structure), variables)
            return torch.func.functional_call(step, aliases, given)

        described = [
            (each.shape, each.dtype, each.requires_grad) if isinstance(each, Tensor) else each
            for each in leaves
        ]
        held = (*weights.values(), *self.module.buffers())
        places = [each.data_ptr() for each in held if each.layout == torch.strided]
        signature = (structure, described, places, half, self.module.training)
        if signature != self.signature:
            self.signature, self.repeats, self.replay = signature, 0, None
        self.repeats += 1
        if self.repeats == _PATIENCE:
            self.replay = self._record(evaluate, leaves)
        results, gradients = (self.replay or evaluate)(leaves)
        loss, *rest = results if isinstance(results, tuple) else (results,)
        variables = [*weights.values(), *filter(_is_variable, leaves)]
        loss = _KnownGradient.apply(loss, gradients, *variables)
        return (loss, *rest) if isinstance(results, tuple) else loss

    def _record(
        self, evaluate: Callable[[list[Any]], Any], leaves: list[Any]
    ) -> Callable[[list[Any]], Any] | None:
        # A graph reads its arguments from fixed addresses, and writes its results to others.
        slots = pytree.tree_map_only(Tensor, torch.clone, leaves)
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        try:
            # A rehearsal lets the libraries set up their workspaces for this stream.
            with torch.cuda.stream(stream), _refusing_to_wait():
                evaluate(slots)
        except RuntimeError as error:
            if "synchronizing" not in str(error):
                raise
            say("This training step reads values on the host, so it runs without a CUDA graph.")
            self.recordable = False
            return None
        finally:
            stream.synchronize()
        # Freeing an earlier graph while this one is being recorded would spoil it.
        gc.collect()
        # Other threads, such as NCCL's watchdog, may go on using the device.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            outputs = evaluate(slots)

        def replay(values: list[Any]) -> Any:
            with torch.no_grad():
                for slot, value in zip(slots, values, strict=True):
                    if isinstance(slot, Tensor):
                        slot.copy_(value)
                graph.replay()
                results, gradients = outputs
                return pytree.tree_map_only(Tensor, torch.clone, results), _scaled(gradients, 1)

        return replay


class _LossAndGradient(nn.Module):
    """Both passes in one call, so that checkpointing recomputes with the same parameters."""

    def __init__(self, function: Callable[..., Any], module: nn.Module) -> None:
        super().__init__()
        self.function, self.module = function, module

    def forward(self, arguments: Any, variables: list[Tensor]) -> tuple[Any, list[Tensor | None]]:
        results = self.function(*arguments)
        loss = results[0] if isinstance(results, tuple) else results
        with torch.autocast(loss.device.type, enabled=False):
            gradients = torch.autograd.grad(loss, variables, allow_unused=True)
        return pytree.tree_map_only(Tensor, Tensor.detach, results), list(gradients)


class _KnownGradient(torch.autograd.Function):
    """Hands a finished gradient to autograd, so that DDP and later terms treat it as any other."""

    @staticmethod
    def forward(context: Any, loss: Tensor, gradients: list[Tensor | None], *_: Tensor) -> Tensor:
        context.gradients = gradients
        return loss.clone()

    @staticmethod
    def backward(context: Any, factor: Tensor) -> Any:
        return None, None, *_scaled(context.gradients, factor)


def _scaled(gradients: list[Any], factor: Any) -> list[Tensor | None]:
    """New tensors, from one kernel. A variable that the loss does not use has no gradient."""
    products = iter(torch._foreach_mul([each for each in gradients if each is not None], factor))
    return [None if each is None else next(products) for each in gradients]


def _is_variable(value: Any) -> bool:
    return isinstance(value, Tensor) and value.requires_grad


@contextmanager
def _refusing_to_wait() -> Iterator[None]:
    """Raise where the host would wait for the device. While recording, that would be fatal."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that this mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)
