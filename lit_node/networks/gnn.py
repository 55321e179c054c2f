"""The DEIM paper's network for the step flow (Eqs. 14 to 17)."""

from typing import Any

import torch
from torch import Tensor, nn

from lit_node.data.layout import Layout
from lit_node.data.mesh import Mesh
from lit_node.networks.base import Network
from lit_node.numerics.integrate import VectorField
from lit_node.support.errors import UserError, require_at_least


def mlp(inputs: int, width: int, outputs: int) -> Any:
    return nn.Sequential(nn.Linear(inputs, width), nn.ReLU(inplace=True), nn.Linear(width, outputs))


class GraphNetwork(Network):
    """Encode vertices and edges, pass messages, add a projection of the input, and decode.

    Args:
        width: H, the size of every latent vector and hidden layer.
        depth: Rounds of message passing.
    """

    edges: Tensor
    edge_features: Tensor

    takes_inputs = False
    takes_half_precision = True

    def __init__(self, width: int = 128, depth: int = 2) -> None:
        super().__init__()
        require_at_least(1, width=width, depth=depth)
        self.width, self.depth = width, depth

    def build(self, layout: Layout) -> None:
        # torch-geometric takes seconds to import.
        from lit_node.networks.message_passing import FactoredLayer

        mesh, channels, width = layout.geometry, layout.channels, self.width
        if not isinstance(mesh, Mesh):
            raise UserError("GraphNetwork needs a mesh. Choose another --model.network.")
        offsets = mesh.points[mesh.edges[0]] - mesh.points[mesh.edges[1]]
        features = torch.cat([offsets, offsets.norm(dim=1, keepdim=True)], 1)
        features = (features - features.mean(0)) / features.std(0).clamp(min=1e-30)
        self.register_buffer("edges", mesh.edges, persistent=False)
        self.register_buffer("edge_features", features.float(), persistent=False)
        self.vertex_encoder = mlp(channels, width, width)
        self.edge_encoder = mlp(mesh.ndim + 1, width, width)
        self.layers: Any = nn.ModuleList(
            FactoredLayer(mlp(2 * width, width, width), mlp(2 * width, width, width), mesh)
            for _ in range(self.depth)
        )
        self.shortcut = nn.Linear(channels, width)
        self.decoder = mlp(width, width, channels)

    def bind(self) -> VectorField:
        """Consecutive linear layers are multiplied into one, once for a whole rollout.

        Each MLP ends with a linear layer and the next begins with one, so only the hidden layers
        between them are ever computed. `pending` is the last layer, which the next MLP absorbs.
        """
        edges = self.edge_encoder[:2](self.edge_features)
        pending, rounds = self.vertex_encoder[2], []
        for layer in self.layers:
            rounds.append(layer.bind(pending, edges, self.edge_encoder[2]))
            pending = layer.update_mlp[2]
        first = self.decoder[0]
        weight, shortcut = first.weight @ pending.weight, first.weight @ self.shortcut.weight
        bias = first(pending.bias + self.shortcut.bias)

        def field(state: Tensor, time: Tensor, inputs: Tensor | None) -> Tensor:
            # Vertices come first, so that an edge gathers one block for the whole batch.
            values = state.transpose(0, 1).flatten(0, 1)
            hidden = self.vertex_encoder[:2](values)
            for advance in rounds:
                hidden = advance(hidden)
            hidden = torch.addmm(torch.addmm(bias, values, shortcut.T), hidden, weight.T).relu_()
            return self.decoder[2](hidden).unflatten(0, (-1, len(state))).transpose(0, 1)

        return field

    def forward(self, state: Tensor, time: Tensor, inputs: Tensor | None) -> Tensor:
        return self.bind()(state, time, inputs)
