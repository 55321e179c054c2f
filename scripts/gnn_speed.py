"""Time a training step of bfs_paper.yaml's network beside a literal form of its equations."""

import time
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing

from lit_node.commands.parser import tune_process
from lit_node.integrate import Solver
from lit_node.networks import GraphNetwork
from lit_node.simulators import BackwardStep


class LiteralLayer(MessagePassing):
    def __init__(self, layer: Any) -> None:
        super().__init__(aggr="mean")
        self.phi, self.psi = layer.message_mlp, layer.update_mlp

    def forward(self, h: Tensor, edges: Tensor, g: Tensor) -> Tensor:
        return self.psi(torch.cat([h, self.propagate(edges, h=h, g=g)], -1))

    def message(self, h_j: Tensor, g: Tensor) -> Tensor:
        return self.phi(torch.cat([h_j, g], -1))


def main() -> None:
    tune_process()
    trajectory, network = BackwardStep().trajectories()[0], GraphNetwork()
    network.build(trajectory.layout)
    layers = [LiteralLayer(layer) for layer in network.layers]
    states, times = (
        torch.from_numpy(trajectory.states[:4]) / 25,
        torch.arange(4.0)[None].double() / 10,
    )

    def literal(state: Tensor, time: Tensor, inputs: Tensor | None) -> Tensor:
        h, g = network.vertex_encoder(state[0]), network.edge_encoder(network.edge_features)
        for layer in layers:
            h = layer(h, network.edges, g)
        return network.decoder(h + network.shortcut(state[0]))[None]

    def seconds(factored: bool) -> float:
        start = time.perf_counter()
        steps = Solver("torchdiffeq.rk4").segment(
            network.bind() if factored else literal, states[:1], times
        )
        (torch.cat(list(steps)) - states[1:]).square().mean().backward()
        return time.perf_counter() - start

    pairs = np.array([(seconds(False), seconds(True)) for _ in range(8)])[1:]
    ratios = pairs[:, 0] / pairs[:, 1]
    print("literal {:.2f} s, factored {:.2f} s".format(*np.median(pairs, 0)))
    print(f"{np.median(ratios):.1f} times as fast ({ratios.min():.1f} to {ratios.max():.1f})")


if __name__ == "__main__":
    main()
