"""The default network for meshes."""

from typing import Any

import torch
from torch import Tensor, nn

from lit_node.data.layout import Layout
from lit_node.data.mesh import Mesh
from lit_node.data.profile import Profile
from lit_node.networks.base import Reduced, Sample
from lit_node.networks.mesh_operators import long_waves, message_tables, passed
from lit_node.networks.pod import PodNetwork
from lit_node.numerics.integrate import VectorField
from lit_node.support.errors import UserError, require_at_least

_ANCHORS = 400
# A graph that misses this much of the training pairs' change has not found the physics.
_TRUSTED_MISS = 0.4
# The graph's stiffest mode, in typical frequencies.
_GRAPH_RATE = 25
_MAX_WAVE_VALUES = 2**24
# In typical slopes. Steeper ones are not resolved, and would make the graph unstable.
_STEEPEST = 3.0
# Of a difference where the flow is that steep, in typical frequencies.
_STEEP_FADING = 1.3
# Damps the waves that the mesh cannot carry, at up to this many typical frequencies.
_FILTER, _FASTEST_FILTER = 0.3, 4.0
# In standard deviations. A local difference beyond this is pushed back.
_LARGEST = 4.0
# The graph's few weights have further to go than an MLP's many.
_PACE = 4.0


class GraphTransport(nn.Module):
    """How a difference v from a flow u evolves, by passing messages along the mesh's edges:

        g = B v - c . grad v + nu Laplacian v,     dv/dt = g + grad F(div g).

    B and c are learned linear maps of u and its slopes at each vertex. F is a learned filter on
    the mesh's long waves; it, and how the channels enter grad and div, start generic.
    """

    slopes: Tensor
    gathering: Tensor
    roughness: Tensor
    cell: Tensor
    area: Tensor
    waves: Tensor
    eigenvalues: Tensor
    length: Tensor

    def __init__(self, waves: int) -> None:
        super().__init__()
        self.count = waves

    def build(self, layout: Layout) -> None:
        assert isinstance(layout.geometry, Mesh)
        self.mesh, channels, axes = layout.geometry, layout.channels, layout.geometry.ndim
        for name, table in message_tables(self.mesh).items():
            self.register_buffer(name, table, persistent=False)
        count = min(self.count, self.mesh.size, _MAX_WAVE_VALUES // self.mesh.size)
        self.register_buffer("waves", torch.zeros(count, self.mesh.size))
        self.register_buffer("eigenvalues", torch.ones(count))
        self.register_buffer("length", torch.ones(()))
        self.local = nn.Parameter(torch.zeros((1 + axes) * channels + 1, channels**2 + axes))
        self.viscosity = nn.Parameter(torch.zeros(()))
        self.filter_shape = nn.Parameter(torch.zeros(2))
        self.mixing = nn.Parameter(0.025 * torch.randn(2, channels, axes))

    def measure(self, fluctuations: Tensor, free: Tensor) -> None:
        self.length.copy_(fluctuations.norm() / passed(self.slopes, fluctuations).norm())
        # A boundary that holds no value is open.
        pinned = self.mesh.on_boundary & free.bool().all(1).cpu()
        values, modes = long_waves(self.mesh, pinned, len(self.waves))
        self.eigenvalues[: len(values)], self.waves[: len(values)] = values, modes

    def steepness(self, flow: Tensor) -> Tensor:
        return (
            (passed(self.slopes, flow) * (self.length / _STEEPEST)).square().sum((0, -1))[..., None]
        )

    def carry(self, flow: Tensor, difference: Tensor, free: Tensor) -> Tensor:
        """In typical frequencies."""
        channels, cell = flow.shape[-1], self.cell / self.length
        slopes = passed(self.slopes, torch.cat([flow, difference], -1)) * self.length
        flow_slopes, along = torch.cat([*slopes[..., :channels]], -1), slopes[..., channels:]
        steepness = flow_slopes.square().sum(-1, keepdim=True) / _STEEPEST**2
        features = torch.cat([flow, flow_slopes * (1 + steepness.square()) ** -0.25], -1)
        learned = _PACE * (features @ self.local[:-1] + self.local[-1])
        coupling, velocity = learned.split([channels**2, len(slopes)], -1)

        rough = passed(self.roughness, difference)[0]
        speed = (velocity.detach().square().sum(-1, keepdim=True) + 1).sqrt()
        rate = (coupling.unflatten(-1, (channels, channels)) * difference[..., None, :]).sum(-1)
        rate = rate - (velocity.movedim(-1, 0)[..., None] * along).sum(0)
        rate = rate + 0.3 * torch.sigmoid(_PACE * self.viscosity - 3) / cell**2 * rough
        rate = (
            rate
            - (_FILTER * speed / cell).clamp(max=_FASTEST_FILTER) * passed(self.roughness, rough)[0]
        )
        rate = rate * free

        inward, outward = _PACE * self.mixing
        source = (self.gathering @ ((rate * self.area) @ inward).mT.flatten(1).T).T
        log_wave = (self.eigenvalues * self.length**2).log()
        power, bend = _PACE * self.filter_shape
        gain = torch.exp((power - 0.5) * log_wave + 0.1 * bend * log_wave**2) * self.length**2
        potential = (source @ self.waves.T * gain) @ self.waves
        return rate - passed(self.slopes, potential[..., None])[..., 0].movedim(0, -1) @ outward.T


class GlobalGraphNetwork(PodNetwork):
    """A global pathway for the flow that training saw, and a graph pathway for what it did not.

    Near the training data the global pathway, `PodNetwork`, acts alone. Away from it, the rate is
    that of the nearest training state, plus the graph's account of the difference. The graph
    learns from pairs of training snapshots how a difference evolves, and is used only if it
    fits them. Boundary values that never
    changed in training are held.

    Args:
        modes: POD modes of the global pathway.
        width: Of the global pathway's hidden layers.
        damping: Of the coefficients, as a share of the data's typical frequency.
        fading: Of what the modes cannot hold, likewise, while the graph is at rest.
        smoothness: Weight of the penalty on the global pathway's response to noise.
        waves: Long waves of the mesh that the graph can filter; 0 leaves the graph pathway out.
        graph_fading: Of a difference that the graph carries.
    """

    free: Tensor
    anchors: Tensor
    familiar: Tensor
    graph_miss: Tensor

    def __init__(
        self,
        modes: int = 48,
        width: int = 64,
        damping: float = 0.5,
        fading: float = 0.5,
        smoothness: float = 0.05,
        waves: int = 1500,
        graph_fading: float = 0.05,
    ) -> None:
        super().__init__(modes, width, damping, fading, smoothness)
        require_at_least(0, waves=waves, graph_fading=graph_fading)
        self.graph, self.graph_fading = GraphTransport(waves) if waves else None, graph_fading

    def build(self, layout: Layout) -> None:
        if not isinstance(layout.geometry, Mesh):
            raise UserError("GlobalGraphNetwork needs a mesh. Choose another --model.network.")
        super().build(layout)
        self.on_boundary = layout.geometry.on_boundary[:, None]
        self.register_buffer("free", torch.ones(layout.shape))
        self.register_buffer("anchors", torch.zeros(_ANCHORS, self.modes))
        self.register_buffer("graph_miss", torch.ones(()))
        self.register_buffer("familiar", torch.ones(()))
        if self.graph:
            self.graph.build(layout)

    def calibrate(self, states: Tensor, profile: Profile) -> None:
        super().calibrate(states, profile)
        self.free.copy_(~(self.on_boundary.to(states.device) & (states == states[0]).all(0)))
        coefficients, rest = self.split(states)
        self.anchors.copy_(
            coefficients[torch.linspace(0, len(states) - 1, _ANCHORS).round().long()]
        )
        self.familiar.copy_(
            torch.maximum(2 * rest.flatten(1).norm(dim=1).max(), 0.02 * self.sizes.norm())
        )
        if self.graph:
            self.graph.measure(states - self.centre, self.free)

    def held(self) -> Tensor:
        return ~self.free.bool()

    def _graph_acts(self) -> bool:
        return self.graph is not None and bool(self.graph_miss < _TRUSTED_MISS)

    def reduced(self, state: Tensor, evolving: Tensor) -> Reduced | None:
        """What the modes cannot hold only fades, so a familiar state never wakes the graph."""
        strange = self._graph_acts() and self.split(state)[1].norm() > self.familiar
        return None if strange else super().reduced(state, evolving)

    def dormant_rate(self) -> float:
        return _GRAPH_RATE * float(self.frequency) if self._graph_acts() else 0.0

    def _graph_rate(self, state: Tensor, coefficients: Tensor, inputs: Tensor | None) -> Tensor:
        assert self.graph
        distances = (coefficients[:, None] - self.anchors).square().sum(-1)
        anchor = torch.softmax(-distances / (0.1 * self.sizes[0]) ** 2, 1) @ self.anchors
        difference = state - self.centre - (anchor @ self.basis).view_as(state)
        rate = self.graph.carry(state - difference / 2, difference, self.free)
        steep = self.graph.steepness(state - difference).square()
        excess = (difference.norm(dim=-1, keepdim=True) / _LARGEST).pow(4).clamp(max=8)
        fading = self.graph_fading + _STEEP_FADING * steep / (1 + steep) + excess
        return self.modal_rate(anchor, inputs).view_as(state) + rate - fading * difference

    def bind(self) -> VectorField:
        graph_acts = not self.training and self._graph_acts()
        speed = self.free * (self.frequency / self.rate_scale)

        def field(state: Tensor, time: Tensor, inputs: Tensor | None) -> Tensor:
            coefficients, rest = self.split(state)
            rate = self.modal_rate(coefficients, inputs).view_as(state) - self.fading * rest
            if graph_acts:
                strangeness = (rest.flatten(1).norm(dim=1) / self.familiar - 1).clamp(0, 1)
                # To skip familiar states, a GPU would have to wait for the host at every call.
                rows: Any = strangeness.nonzero()[:, 0] if state.is_cpu else slice(None)
                if len(strange := state[rows]):
                    held = None if inputs is None else inputs[rows]
                    carried = self._graph_rate(strange, coefficients[rows], held)
                    blend = rate[rows].lerp(carried, strangeness[rows, None, None])
                    rate = rate.index_copy(0, rows, blend) if state.is_cpu else blend
            return rate * speed

        return field

    def forward(self, state: Tensor, time: Tensor, inputs: Tensor | None) -> Tensor:
        return self.bind()(state, time, inputs)

    def side_loss(self, sample: Sample, generator: torch.Generator) -> Tensor:
        states, rates = sample()
        loss = super().side_loss(lambda: (states, rates), generator)
        if not self.graph:
            return loss
        # The slope at the midpoint takes a difference of states to the difference of their rates.
        first, second, change = states[:2], states.roll(1, 0)[:2], (rates - rates.roll(1, 0))[:2]
        carried = self.graph.carry((first + second) / 2, first - second, self.free)
        misses = (carried * self.frequency - change) * self.free
        # Against the typical rate too, since two snapshots may hardly differ.
        typical = self.rate_scale.square().mean() * change.numel()
        miss = misses.norm() / (change.square().sum() + 0.01 * typical).sqrt()
        share = (misses.norm() / change.norm()).detach().nan_to_num(2).clamp(max=2)
        self.graph_miss.lerp_(share, 0.02 * change.any().to(share.dtype))
        return loss + miss
