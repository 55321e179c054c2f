"""What a right-hand side from elsewhere wants to be called with."""

import inspect
from collections.abc import Callable
from typing import Any

from torch import nn


def takes(function: Callable[..., Any]) -> list[str]:
    """Some of "state", "time" and "inputs", in order. The time is first if it is named so."""
    signature = inspect.signature(function.forward if isinstance(function, nn.Module) else function)
    needed = [
        name
        for name, each in signature.parameters.items()
        if each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    time_first = len(needed) > 1 and needed[0].strip("_") in ("t", "time", "")
    return (
        ["time", "state", "inputs"][: len(needed)]
        if time_first
        else ["state", "time", "inputs"][: len(needed) or 1]
    )
