"""One round of the paper's message passing, factored so that no matrix acts on each edge."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing

from lit_node.data.mesh import Mesh


class FactoredLayer(MessagePassing):
    """Eqs. 16 and 17:  h_i <- psi(h_i, mean over neighbours j of phi(h_j, g_ij)).

    The first layer of phi is a sum of a part per vertex and a part per edge, and the latter never
    changes during a rollout. Its last layer is linear, so it can be applied after the mean.
    """

    def __init__(self, message_mlp: Any, update_mlp: Any, mesh: Mesh) -> None:
        super().__init__(aggr="mean", node_dim=0)
        self.message_mlp, self.update_mlp, self.size = message_mlp, update_mlp, mesh.size
        self.register_buffer("edges", mesh.edges, persistent=False)

    def bind(self, before: Any, edges: Tensor, edge_output: Any) -> Callable[[Tensor], Tensor]:
        """A function from the previous MLP's hidden layer to that of this round's psi.

        `before` is the previous MLP's last linear layer. `edges` holds the values of the edge
        encoder's hidden layer, and `edge_output` is that encoder's last linear layer.
        """
        (first, _, last), update = self.message_mlp, self.update_mlp[0]
        from_vertex, from_edge = first.weight.chunk(2, 1)
        from_own, from_mean = update.weight.chunk(2, 1)
        edge_bias = first.bias + from_edge @ edge_output.bias + from_vertex @ before.bias
        edge_part = torch.addmm(edge_bias, edges, (from_edge @ edge_output.weight).T)[:, None]
        send, keep, receive = (
            from_vertex @ before.weight,
            from_own @ before.weight,
            from_mean @ last.weight,
        )
        bias = update.bias + from_own @ before.bias + from_mean @ last.bias

        def advance(hidden: Tensor) -> Tensor:
            sent = (hidden @ send.T).unflatten(0, (self.size, -1))
            mean = self.propagate(self.edges, sent=sent, edge_part=edge_part).flatten(0, 1)
            return torch.addmm(torch.addmm(bias, hidden, keep.T), mean, receive.T).relu_()

        return advance

    def message(self, sent_j: Tensor, edge_part: Tensor) -> Tensor:
        return sent_j.add_(edge_part).relu_()
