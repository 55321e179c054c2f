"""Any torch module as a network."""

import torch
from torch import Tensor, nn

from lit_node.data.layout import Layout
from lit_node.networks.base import Network
from lit_node.support.errors import UserError
from lit_node.support.signatures import takes


class Foreign(Network):
    """Calls f(states), f(states, times), f(t, states) or f(states, times, inputs), on batches."""

    takes_half_precision = True

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module, self.order = module, takes(module)
        self.settings = {}

    def build(self, layout: Layout) -> None:
        states, count = torch.zeros(2, *layout.shape), len(layout.input_names)
        try:
            with torch.no_grad():
                shape = self(states, torch.zeros(2), torch.zeros(2, count) if count else None).shape
        except RuntimeError as error:
            shape = str(error).splitlines()[0]
        if shape != states.shape:
            raise UserError(
                f"{type(self.module).__name__} must map states of shape {tuple(states.shape)}, "
                f"(batch, *space, channel), to rates of that shape. It gave: {shape}"
            )

    def forward(self, state: Tensor, time: Tensor, inputs: Tensor | None) -> Tensor:
        # Each sample has its own time, shaped to broadcast against the states.
        given = {
            "state": state,
            "time": time.to(state.dtype).reshape(-1, *[1] * (state.ndim - 1)),
            "inputs": None if inputs is None else inputs.to(state.dtype),
        }
        return self.module(*(given[name] for name in self.order))
