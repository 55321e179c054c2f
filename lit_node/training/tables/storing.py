"""The state of a search as tensors and plain values, which is all that a checkpoint may hold."""

from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_node.numerics.nodes import Nodes
from lit_node.numerics.terms import Features, Terms
from lit_node.training.tables.evidence import Fit
from lit_node.training.tables.search import Scored

_STORED = {kind.__name__: kind for kind in (Scored, Fit, Nodes, Terms, Features)}


def plain(value: Any) -> Any:
    if is_dataclass(value):
        parts = {each.name: getattr(value, each.name) for each in fields(value)}
        return plain(parts) | {"kind": type(value).__name__}
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    if isinstance(value, list):
        return [plain(each) for each in value]
    if isinstance(value, np.ndarray):
        return torch.tensor(np.ascontiguousarray(value))
    return value.item() if isinstance(value, np.generic) else value


def restored(value: Any) -> Any:
    if isinstance(value, dict):
        parts = {name: restored(each) for name, each in value.items() if name != "kind"}
        return _STORED[value["kind"]](**parts) if "kind" in value else parts
    if isinstance(value, list):
        return [restored(each) for each in value]
    return value.cpu().numpy() if isinstance(value, Tensor) else value
