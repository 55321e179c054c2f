"""What the network knows of one mesh, and the rule by which it finds a new mesh's held values."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor, nn

from lit_node.data.calculus import Scheme
from lit_node.data.elements import Elements
from lit_node.data.mesh import Mesh
from lit_node.data.mesh_calculus import MeshCalculus
from lit_node.data.mesh_projection import MeshProjection
from lit_node.data.trajectory import Trajectory
from lit_node.networks.field.mesh.features import features

# Boundary vertices that a checkpoint keeps, and the trajectories that they are taken from.
_EXAMPLES, _TRAJECTORIES = 2048, 16
# A still channel with no more values than this on the boundary names the kinds of vertex.
_MOST_KINDS = 16
# Another kind of vertex is further away than any place on the box.
_OTHER_KIND = 10


class Domain:
    """A mesh, its values (channel, point) that move, and the network's units of length.

    `frame` (2, axis) has the centre and the size by which positions are standardised.
    """

    def __init__(self, mesh: Mesh, free: np.ndarray, length: float, frame: np.ndarray) -> None:
        self.mesh, self.free, self.length, self.frame = mesh, free, length, frame
        self._kept: dict[Any, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """A factorisation cannot be copied, and is soon made again."""
        return Domain, (self.mesh, self.free, self.length, self.frame)

    @cached_property
    def elements(self) -> Elements:
        return Elements(self.mesh, self.length)

    @cached_property
    def features(self) -> np.ndarray:
        held = ~self.free[self.free.any(1)].all(0) & self.elements.inside
        positions = (self.mesh.points.numpy() - self.frame[0]) / self.frame[1]
        return features(self.elements, held, positions.T)

    @cached_property
    def weights(self) -> np.ndarray:
        """(channel, point): each moving value's volume, over the mean volume."""
        return self.free * (self.mesh.weights / self.mesh.weights[self.mesh.mask].mean()).numpy()

    def calculus(self, scheme: Scheme, like: Tensor) -> MeshCalculus:
        if (key := (scheme, like.dtype, like.device)) not in self._kept:
            self._kept[key] = MeshCalculus(self.elements, self.free, scheme, like)
        return self._kept[key]

    def projection(
        self, components: tuple[tuple[int, float], ...], enclosed: bool, like: Tensor
    ) -> MeshProjection:
        if (key := (components, enclosed, like.dtype, like.device)) not in self._kept:
            self._kept[key] = MeshProjection(self.calculus(Scheme(), like), components, enclosed)
        return self._kept[key]


class BoundaryRule(nn.Module):
    """A vertex on the boundary holds what the most similar one in the training data held.

    Similar means: of the same kind, if a variable names the kinds; on the same faces of the
    bounding box; and then near in its place within the box and in its normal.
    """

    examples: Tensor
    frees: Tensor
    kinds: Tensor
    moves: Tensor

    def __init__(self, ndim: int, channels: int) -> None:
        super().__init__()
        self.register_buffer("examples", torch.zeros(_EXAMPLES, 4 * ndim + channels))
        self.register_buffer("frees", torch.ones(_EXAMPLES, channels, dtype=torch.bool))
        self.register_buffer("kinds", torch.zeros(channels))
        self.register_buffer("moves", torch.ones(channels, dtype=torch.bool))

    def _described(self, trajectory: Trajectory) -> tuple[np.ndarray, np.ndarray]:
        """Which vertices are on the boundary, and their (vertex, trait)."""
        mesh = trajectory.layout.geometry
        assert isinstance(mesh, Mesh)
        own, state = Elements(mesh, 1), np.nan_to_num(trajectory.states[0])
        places = (own.points - own.points.min(0)) / np.ptp(own.points, axis=0).clip(min=1e-300)
        normals = own.normals / np.linalg.norm(own.normals, axis=0).clip(min=1e-300)
        kinds = np.zeros((mesh.size, len(self.kinds)))
        kinds[:, : state.shape[1]] = state * self.kinds.cpu().numpy()[: state.shape[1]]
        faces = own.faces.reshape(-1, mesh.size).T
        return own.boundary, np.c_[places, normals.T / 4, 2.0 * faces, kinds][own.boundary]

    def learn(self, pairs: Sequence[tuple[Trajectory, np.ndarray]]) -> None:
        """From trajectories, each with its values (channel, point) that move."""
        self.moves.copy_(torch.from_numpy(np.any([free.any(1) for _, free in pairs], 0)))
        pairs = pairs[:: -(-len(pairs) // _TRAJECTORIES)]
        states = np.concatenate([trajectory.states[0] for trajectory, _ in pairs])
        for channel, values in enumerate(np.nan_to_num(states).T):
            if not self.moves[channel] and 1 < len(kinds := np.unique(values)) <= _MOST_KINDS:
                self.kinds[channel] = _OTHER_KIND / float(np.diff(kinds).min())
        found = [(*self._described(trajectory), free) for trajectory, free in pairs]
        examples = np.concatenate([traits for _, traits, _ in found])
        frees = np.concatenate([free.T[boundary] for boundary, _, free in found])
        if len(examples):
            # A rare sort of vertex, such as a corner, must not be left out.
            sorts = np.c_[frees, examples[:, 2 * pairs[0][0].layout.geometry.ndim :]]
            rare = np.unique(sorts, axis=0, return_index=True)[1]
            order = np.r_[rare, np.random.default_rng(0).permutation(len(examples))]
            picks = np.resize(order, _EXAMPLES)
            self.examples.copy_(torch.from_numpy(examples[picks]))
            self.frees.copy_(torch.from_numpy(frees[picks]))

    def forward(self, trajectory: Trajectory) -> np.ndarray:
        """The values (channel, point) that move. It reads no more than the first state."""
        boundary, traits = self._described(trajectory)
        free = self.moves.cpu().numpy()[:, None] & trajectory.layout.geometry.mask.numpy()
        nearest = KDTree(self.examples.cpu().numpy()).query(traits)[1]
        free[:, boundary] &= self.frees.cpu().numpy()[nearest].T
        return free
