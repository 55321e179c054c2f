"""The DEIM paper's network for the vortex merger (section 3.1.1)."""

import torch
from torch import Tensor, nn

from lit_node.data.geometry import Grid
from lit_node.data.layout import Layout
from lit_node.networks.base import Network
from lit_node.support.errors import UserError, require_at_least


class ConvNetwork(Network):
    """Layers h <- h + ReLU(conv 3x3 (h)), then a 1x1 convolution to the rate.

    The first layer's residual adds the input to every feature. Padding is circular on a periodic
    axis and repeats the edge on a bounded one.

    Args:
        width: Feature channels.
        depth: Convolutional layers; a point sees this many cells in each direction.
    """

    takes_inputs = False
    takes_half_precision = True

    def __init__(self, width: int = 32, depth: int = 4) -> None:
        super().__init__()
        require_at_least(1, width=width, depth=depth)
        self.width, self.depth = width, depth

    def build(self, layout: Layout) -> None:
        grid = layout.geometry
        if not (isinstance(grid, Grid) and grid.ndim == 2):
            raise UserError("ConvNetwork needs a 2-D grid. Choose another --model.network.")
        self.wraps = [period is not None for period in grid.periods]
        sizes = [layout.channels] + [self.width] * (self.depth - 1)
        self.layers = nn.ModuleList(nn.Conv2d(size, self.width, 3) for size in sizes)
        self.head = nn.Linear(self.width, layout.channels)

    def _pad(self, fields: Tensor) -> Tensor:
        for axis, wraps in enumerate(self.wraps, start=1):
            first, last = fields.narrow(axis, 0, 1), fields.narrow(axis, -1, 1)
            fields = torch.cat([last, fields, first] if wraps else [first, fields, last], axis)
        return fields

    def forward(self, state: Tensor, time: Tensor, inputs: Tensor | None) -> Tensor:
        # Channels stay last in memory throughout, which saves two reorderings per layer.
        hidden = state
        for layer in self.layers:
            residual = hidden
            if hidden.shape[-1] not in (1, self.width):
                # The input's channels are repeated in turn until they fill the width.
                features = torch.arange(self.width, device=hidden.device)
                residual = hidden[..., features % hidden.shape[-1]]
            hidden = residual + layer(self._pad(hidden).movedim(-1, 1)).relu_().movedim(1, -1)
        return self.head(hidden)
