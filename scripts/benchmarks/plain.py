"""The papers written in the obvious way. Weights are copied in, so results can be checked."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.nn import MessagePassing


class Cnn(nn.Module):
    """The paper's CNN, for states (batch, channel, x, y)."""

    def __init__(self, ours: Any) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            nn.Conv2d(each.in_channels, each.out_channels, 3, padding=1, padding_mode="circular")
            for each in ours.layers
        )
        self.layers.load_state_dict(ours.layers.state_dict())
        self.head = nn.Conv2d(ours.width, 1, 1)
        self.head.load_state_dict(
            {"weight": ours.head.weight[..., None, None], "bias": ours.head.bias}
        )

    def forward(self, h: Tensor) -> Tensor:
        for layer in self.layers:
            h = h + torch.relu(layer(h))
        return self.head(h)


def ssprk3(f: Callable[[Tensor], Tensor], u: Tensor, dt: float) -> Tensor:
    first = u + dt * f(u)
    second = 3 / 4 * u + 1 / 4 * (first + dt * f(first))
    return u / 3 + 2 / 3 * (second + dt * f(second))


class Round(MessagePassing):
    """One round of message passing, with the message MLP applied to every edge."""

    def __init__(self, ours: Any) -> None:
        super().__init__(aggr="mean")
        self.phi, self.psi = ours.message_mlp, ours.update_mlp

    def forward(self, h: Tensor, edges: Tensor, g: Tensor) -> Tensor:
        return self.psi(torch.cat([h, self.propagate(edges, h=h, g=g)], -1))

    def message(self, h_j: Tensor, g: Tensor) -> Tensor:
        return self.phi(torch.cat([h_j, g], -1))


class Gnn(nn.Module):
    """The paper's GNN, for a state (vertex, channel)."""

    def __init__(self, ours: Any) -> None:
        super().__init__()
        self.parts, self.rounds = ours, nn.ModuleList(map(Round, ours.layers))

    def forward(self, t: Tensor, u: Tensor) -> Tensor:
        parts = self.parts
        h, g = parts.vertex_encoder(u), parts.edge_encoder(parts.edge_features)
        for layer in self.rounds:
            h = layer(h, parts.edges, g)
        return parts.decoder(h + parts.shortcut(u))


def deim(snapshots: np.ndarray) -> list[int]:
    """The greedy DEIM points of snapshots (dof, time), with one point per snapshot."""
    basis = np.linalg.svd(snapshots, full_matrices=False)[0]
    points = [int(np.abs(basis[:, 0]).argmax())]
    for k in range(1, basis.shape[1]):
        weights = np.linalg.solve(basis[points, :k], basis[points, k])
        points.append(int(np.abs(basis[:, k] - basis[:, :k] @ weights).argmax()))
    return points


@torch.no_grad()
def nudged_errors(
    f: Callable[[Tensor], Tensor],
    truth: Tensor,
    dt: float,
    places: np.ndarray,
    bandwidth: float,
    gain: float,
    budget: int,
    window: int,
) -> list[float]:
    """Euler steps with DEIM+KDE nudging, for a truth (time, 1, x, y) on a square of side 2 pi."""
    u, rates, errors = truth[:1], [], []
    for true in truth[1:]:
        rates.append(f(u))
        u = u + dt * rates[-1]
        points = deim(torch.cat(rates[-window:]).flatten(1).T.double().numpy())
        offsets = (places[:, None] - places[points] + np.pi) % (2 * np.pi) - np.pi
        density = np.exp(-(offsets**2).sum(-1) / (2 * bandwidth**2)).sum(1)
        density[points] = np.inf
        sensors = np.argsort(density)[-budget:]
        u.view(-1)[sensors] += (1 - np.exp(-gain)) * (true - u).view(-1)[sensors]
        errors.append(float((u - true).norm() / true.norm()))
    return errors
