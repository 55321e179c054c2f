"""What products of derivatives cannot express, as messages along a mesh's edges."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.nn import MessagePassing

from lit_node.data.elements import Elements
from lit_node.networks.field.mesh.features import counts
from lit_node.networks.field.terms import Factor, Factors, orders_along


class MeshClosure(MessagePassing):
    """A finite-volume scheme with learned fluxes, and a learned source.

        m_i du_i/dt = m_i S(h_i) - sum over j of (n_ij . A_ij - |n_ij| B_ij (u_j - u_i)).

    h encodes a vertex's channels, their slopes, their potentials' slopes, the mesh's features and
    the inputs. A and B are functions of h_i + h_j and |u_j - u_i|, and n_ij is the face between the
    two vertices. What leaves one enters the other, so only S can change a total.
    """

    size: Tensor

    def __init__(self, ndim: int, channels: int, inputs: int, width: int) -> None:
        super().__init__(aggr="sum", node_dim=0)
        slopes = [orders_along(ndim, axis) for axis in range(ndim)]
        kinds: list[Any] = [("channel", orders) for orders in [orders_along(ndim), *slopes]]
        kinds += [("potential", orders) for orders in slopes]
        self.features = [Factor(k, c, orders) for k, orders in kinds for c in range(channels)]
        self.walls = counts(ndim)[0]
        self.state = nn.Linear(len(self.features) + inputs, width)
        self.place = nn.Linear(sum(counts(ndim)), width, bias=False)
        self.encoder = nn.Sequential(nn.SiLU(), nn.Linear(width, 2 * width))
        self.jump = nn.Linear(channels, width, bias=False)
        self.flux, self.source = nn.Linear(width, (ndim + 1) * channels), nn.Linear(width, channels)
        # It starts as zero, so that switching it on changes nothing.
        for parameter in (*self.flux.parameters(), *self.source.parameters()):
            nn.init.zeros_(parameter)
        # Of the rate that is left to explain, so that one learning rate suits any problem.
        self.register_buffer("size", torch.ones(()))

    def forward(self, factors: Factors, inputs: Tensor | None, with_source: bool) -> Tensor:
        calculus: Any = factors.calculus
        own, state = calculus.elements, factors.padded.permute(2, 0, 1)
        columns = [factors(each) for each in self.features]
        if inputs is not None:
            columns.append(inputs[..., None].expand(-1, -1, len(state)))
        # A marker grows as the mesh is refined, so only its presence counts here.
        markers, fields = factors.markers[0, : self.walls], factors.markers[0, self.walls :]
        place = self.place(torch.cat([markers.sign(), fields]).T)[:, None]
        hidden = self.encoder(self.state(torch.cat(columns, 1).permute(2, 0, 1)) + place)
        sent, kept = hidden.chunk(2, -1)
        faces = calculus.table("faces", lambda: _faces(own))
        inflow = self.propagate(calculus.edges, sent=sent, state=state, faces=faces)
        rate = inflow / calculus.table("mass", lambda: own.mass[:, None, None])
        if with_source:
            rate = rate + self.source(nn.functional.silu(kept))
        return self.size * rate.permute(1, 2, 0)

    def message(
        self, sent_i: Tensor, sent_j: Tensor, state_i: Tensor, state_j: Tensor, faces: Tensor
    ) -> Tensor:
        jump = state_j - state_i
        hidden = nn.functional.silu(self.jump(jump.abs()).add_(sent_i).add_(sent_j))
        parts = self.flux(hidden).unflatten(2, (faces.shape[1], -1)) * faces[:, None, :, None]
        return parts[:, :, -1] * jump - parts[:, :, :-1].sum(2)

    def aggregate(  # type: ignore[override]
        self, inputs: Tensor, edge_index_i: Tensor, edge_index_j: Tensor, dim_size: int
    ) -> Tensor:
        """Each edge is listed once, so its message also leaves its source."""
        total = inputs.new_zeros(dim_size, *inputs.shape[1:]).index_add(0, edge_index_i, inputs)
        return total.index_add(0, edge_index_j, inputs, alpha=-1)


def _faces(own: Elements) -> np.ndarray:
    """For each edge, the vector area of its face, out of the target, and then its size."""
    source, target = own.edges
    areas = np.stack([(each - each.T)[target, source] for each in own.gradients], 1)
    return np.c_[areas, np.linalg.norm(areas, axis=1)]
