"""MeshFieldNetwork: the field network with a mesh's calculus, on its own mesh or on another."""

import copy
from collections import defaultdict
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from lit_node.data.calculus import Calculus
from lit_node.data.layout import Layout
from lit_node.data.mesh import Mesh
from lit_node.data.profile import Profile
from lit_node.data.projection import Projection
from lit_node.data.trajectory import Trajectory, sample_states
from lit_node.networks.field.known import with_physics
from lit_node.networks.field.mesh import evidence
from lit_node.networks.field.mesh.domain import BoundaryRule, Domain
from lit_node.networks.field.mesh.features import feature_terms
from lit_node.networks.field.mesh.rate import MeshRate
from lit_node.networks.field.network import FieldNetwork
from lit_node.networks.field.rate import Parts, Rate
from lit_node.networks.field.terms import Term, library
from lit_node.support.errors import UserError, require

# In 3-D, a sparse factorisation's time grows with the square of the vertices.
_MOST_VERTICES_IN_3D = 100_000
# Enough snapshots to measure a length or a divergence.
_SAMPLED = 32


class MeshFieldNetwork(FieldNetwork):
    """A FieldNetwork on triangles or tetrahedra, whose terms may also hold the mesh's features.

    If the data has a mesh per trajectory, it uses no maps, and so runs on any mesh of that kind.

    Args:
        terms: At most this many for each channel.
        maps: Of those, how many may have a coefficient that is free at every vertex. With 0, a
            model that was trained on one mesh also runs on others.
        width: Of the closure's hidden layers; 0 leaves the closure out.
    """

    keeps_zero = False
    takes_several_meshes = True
    frame: Tensor
    enclosed: Tensor
    _domain: Domain | None

    def __init__(self, terms: int = 16, maps: int = 6, width: int = 32) -> None:
        super().__init__(terms, maps, width)

    def _build_space(self, layout: Layout) -> None:
        # torch-geometric takes a second to import.
        from lit_node.networks.field.mesh.closure import MeshClosure

        mesh, channels, known = layout.geometry, layout.channels, len(layout.input_names)
        if not isinstance(mesh, Mesh):
            raise UserError(
                "MeshFieldNetwork needs a mesh. Use grid.yaml or table.yaml for this data."
            )
        _require_room(mesh)
        self.mesh, self._domain, self._enclosed = mesh, None, False
        self.most_maps *= not layout.own_mesh
        self.stays_in_place = bool(self.most_maps)
        self.register_buffer("frame", torch.ones(2, mesh.ndim, dtype=torch.float64))
        self.register_buffer("enclosed", torch.zeros((), dtype=torch.bool))
        self.rule, self.filters = BoundaryRule(mesh.ndim, channels), None
        self.closure: Any = (
            MeshClosure(mesh.ndim, channels, known, self.width) if self.width else None
        )

    def _held_and_conserved(self, profile: Profile) -> tuple[Tensor, list[bool]]:
        groups: dict[Any, list[Trajectory]] = defaultdict(list)
        for each in profile.trajectories:
            groups[each.layout.geometry].append(each)
        scale = profile.statistics.scale.numpy()
        found = [evidence.held_and_drift(each, scale) for each in groups.values()]
        frees = [~held for held, _ in found]
        hidden = len(self.pace) - len(scale)
        frees = [np.r_[free, np.tile(free.any(0), (hidden, 1))] for free in frees]
        self.rule.learn([(own[0], free) for own, free in zip(groups.values(), frees, strict=True)])
        drift = np.max([drift for _, drift in found], 0)
        conserved = evidence.is_conserved(drift) & self.rule.moves[: len(scale)].numpy()
        return torch.from_numpy(found[0][0]), conserved.tolist()

    def _calibrate_space(self, states: Tensor, profile: Profile) -> None:
        statistics, points = profile.statistics, self.mesh.points
        own = [each for each in profile.trajectories if each.layout.geometry is self.mesh]
        sample = statistics.fill(sample_states(own, _SAMPLED))
        sample = ((sample - statistics.mean) / statistics.scale).to(states).movedim(-1, 1)
        self.centre.copy_(states.mean(0))
        low, high = points.aminmax(dim=0)
        self.frame[0], self.frame[1] = (low + high) / 2, (high - low).max() / 2
        moving = sample[:, self.free[: sample.shape[1]].any(1)]
        length = evidence.typical_length(self.mesh, moving)
        self.structure, self._domain = replace(self.structure, lengths=(length,)), None
        padded = torch.nn.functional.pad(sample, (0, 0, 0, len(self.pace) - sample.shape[1]))
        components, self._enclosed = evidence.solenoidal_components(
            self._new_domain(self.mesh, self.free.numpy()), padded, statistics.scale
        )
        self.enclosed.fill_(self._enclosed)
        self.structure = replace(self.structure, components=components)

    def _new_domain(self, mesh: Mesh, free: np.ndarray) -> Domain:
        return Domain(mesh, free.copy(), self.structure.lengths[0], self.frame.cpu().numpy().copy())

    @property
    def domain(self) -> Domain:
        if self._domain is None:
            self._domain = self._new_domain(self.mesh, self.free.cpu().numpy())
        return self._domain

    def domain_of(self, trajectory: Trajectory) -> Domain:
        """A trajectory's own mesh, with the held values that the training data suggests for it."""
        mesh = trajectory.layout.geometry
        assert isinstance(mesh, Mesh)
        _require_room(mesh)
        return self._new_domain(mesh, self.rule(trajectory))

    def set_extra_state(self, state: Tensor) -> None:
        """The buffers are loaded by now. If they are the same, so are the factorisations."""
        super().set_extra_state(state)
        old, new = self._domain, self._new_domain(self.mesh, self.free.cpu().numpy())
        if not (old and old.length == new.length and np.array_equal(old.free, new.free)):
            self._domain = new
        self._enclosed = bool(self.enclosed)

    @property
    def carries_over(self) -> bool:
        return not (self.structure.mapped or self.structure.driven or len(self.modal.forcing))

    def on(self, trajectory: Trajectory) -> Self:
        other, domain = copy.copy(self), self.domain_of(trajectory)
        other._buffers, other._domain = dict(self._buffers), domain
        other.grid = other.mesh = domain.mesh
        other.free = torch.from_numpy(domain.free).to(self.free.device)
        other.driven, other.centre = torch.zeros_like(other.free), other.free.to(self.pace) * 0
        # With the shapes that `build` would give it, so that a checkpoint of it opens.
        other._parameters, size = dict(self._parameters), domain.mesh.size
        other.gains = self.gains.new_zeros(*self.gains.shape[:2], size)
        other.maps = nn.Parameter(self.maps.new_zeros(0, size), False)
        if len(self.maps):
            weights = self.weights.data[: -len(self.maps)]
            other.weights = nn.Parameter(weights, self.weights.requires_grad)
        return other

    def library(self) -> list[Term]:
        ndim, channels, domain = self.mesh.ndim, len(self.pace), self.domain
        features = domain.features[:, domain.free.any(0)]
        return library(ndim, channels, []) + feature_terms(features, ndim, channels)

    def calculus(self, domain: Domain | None = None) -> tuple[Calculus, Projection | None]:
        domain, own, like = domain or self.domain, self.structure, self.pace
        projection = (
            domain.projection(own.components, self._enclosed, like) if own.components else None
        )
        return domain.calculus(own.scheme, like), projection

    def bind(self, domain: Domain | None = None) -> Rate:
        calculus, projection = self.calculus(domain := domain or self.domain)
        free = calculus.table("free", lambda: domain.free)
        own = {
            "markers": calculus.table("features", lambda: domain.features),
            "free": free > 0,
            "centre": self.centre if domain is self._domain else free,
            "nearest": None,
        }
        tensors: Any = {
            name: own[name] if name in own else getattr(self, name) for name in Parts._fields
        }
        rate = MeshRate(self.structure, calculus, projection, Parts(**tensors))
        return with_physics(rate, self.physics, domain.mesh)


def _require_room(mesh: Mesh) -> None:
    require(
        mesh.dimension < 3 or mesh.size <= _MOST_VERTICES_IN_3D,
        f"The mesh has {mesh.size} points, and in 3-D MeshFieldNetwork takes up to "
        f"{_MOST_VERTICES_IN_3D}. Coarsen it, or use --model.network PodNetwork.",
    )
