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

# Rates below are in units of the data's typical frequency, and gradients in its typical gradient.
# Anchors are the training states, as POD coefficients, about which the graph pathway linearises.
_ANCHORS = 400
# The width of the kernel that blends the nearest anchors, as a share of the leading amplitude.
_ANCHOR_BANDWIDTH = 0.1
# A state is unfamiliar once its POD residual is this many times the largest in training, and at
# least this share of a typical fluctuation, so that round-off never counts.
_FAMILIAR_MARGIN, _FAMILIAR_FLOOR = 2, 0.02
# A graph pathway with a larger relative error on the training pairs has not found the physics.
_TRUSTED_MISS = 0.4
# That error is a moving average with this weight per step, and this cap on any one step's.
_MISS_AVERAGING, _MAX_MISS = 0.02, 2
# The share of the typical squared rate that is added to a pair's, which may be nearly zero.
_PAIR_FLOOR = 0.01
# A bound on the graph pathway's stiffest mode, from which the solver's step is chosen.
_GRAPH_RATE = 25
# The Laplacian's eigenvectors are stored dense, so a large mesh gets fewer of them.
_MAX_WAVE_VALUES = 2**24
# Steeper gradients are not resolved by the mesh, and would make the graph pathway unstable.
_STEEPEST = 3.0
# The decay rate of a perturbation where the flow is that steep.
_STEEP_FADING = 1.3
# Hyperviscosity damps the waves that are too short for the mesh: its strength, and largest rate.
_HYPERVISCOSITY, _MAX_HYPERVISCOUS_RATE = 0.3, 4.0
# The learned viscosity is this times a sigmoid, whose offset makes it start near zero.
_MAX_VISCOSITY, _VISCOSITY_OFFSET = 0.3, 3
# Linearisation fails for a perturbation of more than this many standard deviations. Such a one is
# damped, at up to this rate.
_LARGEST, _MAX_EXCESS_RATE = 4.0, 8
# The graph's few weights have further to go than an MLP's many, so this raises their learning rate.
_WEIGHT_GAIN = 4.0


class GraphTransport(nn.Module):
    """How a perturbation v of a flow u evolves, by passing messages along the mesh's edges:

        g = B v - c . grad v + nu Laplacian v,     dv/dt = g + grad F(div g).

    This has the form of the linearised Navier-Stokes equations, with F in the place of the pressure
    projection, and is a strong bias towards them. What is learned is its coefficients: B and c are
    linear maps of u and its gradient at each vertex, and F is a filter on the lowest eigenvectors
    of the mesh's Laplacian. F, and the way in which the channels enter grad and div, start generic.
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
        """Find the typical length of the fluctuations, and the Laplacian's eigenvectors."""
        self.length.copy_(fluctuations.norm() / passed(self.slopes, fluctuations).norm())
        # A boundary with no fixed value is an outlet, where the pressure-like potential is zero.
        pinned = self.mesh.on_boundary & free.bool().all(1).cpu()
        values, modes = long_waves(self.mesh, pinned, len(self.waves))
        self.eigenvalues[: len(values)], self.waves[: len(values)] = values, modes

    def steepness(self, flow: Tensor) -> Tensor:
        """The squared gradient at each vertex, as a share of the steepest that is resolved."""
        return (
            (passed(self.slopes, flow) * (self.length / _STEEPEST)).square().sum((0, -1))[..., None]
        )

    def carry(self, flow: Tensor, difference: Tensor, free: Tensor) -> Tensor:
        """dv/dt, for v = `difference`. `free` is 0 where a boundary value is fixed."""
        channels, cell = flow.shape[-1], self.cell / self.length
        slopes = passed(self.slopes, torch.cat([flow, difference], -1)) * self.length
        flow_slopes, along = torch.cat([*slopes[..., :channels]], -1), slopes[..., channels:]
        steepness = flow_slopes.square().sum(-1, keepdim=True) / _STEEPEST**2
        # Gradients saturate smoothly at the steepest that is resolved.
        features = torch.cat([flow, flow_slopes * (1 + steepness.square()) ** -0.25], -1)
        learned = _WEIGHT_GAIN * (features @ self.local[:-1] + self.local[-1])
        coupling, velocity = learned.split([channels**2, len(slopes)], -1)

        rough = passed(self.roughness, difference)[0]
        speed = (velocity.detach().square().sum(-1, keepdim=True) + 1).sqrt()
        rate = (coupling.unflatten(-1, (channels, channels)) * difference[..., None, :]).sum(-1)
        rate = rate - (velocity.movedim(-1, 0)[..., None] * along).sum(0)
        viscosity = _MAX_VISCOSITY * torch.sigmoid(
            _WEIGHT_GAIN * self.viscosity - _VISCOSITY_OFFSET
        )
        rate = rate + viscosity / cell**2 * rough
        rate = (
            rate
            - (_HYPERVISCOSITY * speed / cell).clamp(max=_MAX_HYPERVISCOUS_RATE)
            * passed(self.roughness, rough)[0]
        )
        rate = rate * free

        # The projection. The logarithm of F is a quadratic in that of the eigenvalue.
        inward, outward = _WEIGHT_GAIN * self.mixing
        source = (self.gathering @ ((rate * self.area) @ inward).mT.flatten(1).T).T
        log_wave = (self.eigenvalues * self.length**2).log()
        power, bend = _WEIGHT_GAIN * self.filter_shape
        gain = torch.exp((power - 0.5) * log_wave + 0.1 * bend * log_wave**2) * self.length**2
        potential = (source @ self.waves.T * gain) @ self.waves
        return rate - passed(self.slopes, potential[..., None])[..., 0].movedim(0, -1) @ outward.T


class GlobalGraphNetwork(PodNetwork):
    """A global pathway for the flow that training saw, and a graph pathway for what it did not.

    Near the training data the global pathway, `PodNetwork`, acts alone. Away from it, the rate is
    that of the nearest training state, plus the rate of the perturbation from it, which
    `GraphTransport` gives in the form of the linearised Navier-Stokes equations. The graph pathway
    learns from the differences between pairs of training snapshots, and is used only if it fits
    them. Boundary values that never changed in training are held fixed.

    Args:
        modes: POD modes of the global pathway.
        width: The width of the global pathway's hidden layers.
        damping: The coefficients' decay rate, as a share of the data's typical frequency.
        fading: The POD residual's decay rate in that unit, while the graph pathway is inactive.
        smoothness: Weight of the penalty on the global pathway's response to noise.
        waves: Eigenvectors of the mesh's Laplacian to filter on; 0 leaves the graph pathway out.
        graph_fading: The decay rate of a perturbation in the graph pathway.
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
            torch.maximum(
                _FAMILIAR_MARGIN * rest.flatten(1).norm(dim=1).max(),
                _FAMILIAR_FLOOR * self.sizes.norm(),
            )
        )
        if self.graph:
            self.graph.measure(states - self.centre, self.free)

    def held(self) -> Tensor:
        return ~self.free.bool()

    def _graph_acts(self) -> bool:
        return self.graph is not None and bool(self.graph_miss < _TRUSTED_MISS)

    def reduced(self, state: Tensor, evolving: Tensor) -> Reduced | None:
        """The residual only decays, so from a familiar state the graph pathway stays inactive."""
        unfamiliar = self._graph_acts() and self.split(state)[1].norm() > self.familiar
        return None if unfamiliar else super().reduced(state, evolving)

    def dormant_rate(self) -> float:
        return _GRAPH_RATE * float(self.frequency) if self._graph_acts() else 0.0

    def _graph_rate(self, state: Tensor, coefficients: Tensor, inputs: Tensor | None) -> Tensor:
        assert self.graph
        distances = (coefficients[:, None] - self.anchors).square().sum(-1)
        anchor = (
            torch.softmax(-distances / (_ANCHOR_BANDWIDTH * self.sizes[0]) ** 2, 1) @ self.anchors
        )
        difference = state - self.centre - (anchor @ self.basis).view_as(state)
        rate = self.graph.carry(state - difference / 2, difference, self.free)
        steep = self.graph.steepness(state - difference).square()
        excess = (
            (difference.norm(dim=-1, keepdim=True) / _LARGEST).pow(4).clamp(max=_MAX_EXCESS_RATE)
        )
        fading = self.graph_fading + _STEEP_FADING * steep / (1 + steep) + excess
        return self.modal_rate(anchor, inputs).view_as(state) + rate - fading * difference

    def bind(self) -> VectorField:
        graph_acts = not self.training and self._graph_acts()
        speed = self.free * (self.frequency / self.rate_scale)

        def field(state: Tensor, time: Tensor, inputs: Tensor | None) -> Tensor:
            coefficients, rest = self.split(state)
            rate = self.modal_rate(coefficients, inputs).view_as(state) - self.fading * rest
            if graph_acts:
                novelty = (rest.flatten(1).norm(dim=1) / self.familiar - 1).clamp(0, 1)
                # To skip familiar states, a GPU would have to wait for the host at every call.
                rows: Any = novelty.nonzero()[:, 0] if state.is_cpu else slice(None)
                if len(unfamiliar := state[rows]):
                    held = None if inputs is None else inputs[rows]
                    carried = self._graph_rate(unfamiliar, coefficients[rows], held)
                    blend = rate[rows].lerp(carried, novelty[rows, None, None])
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
        # For quadratic dynamics, the Jacobian at the midpoint of two states maps their difference
        # exactly to the difference of their rates.
        first, second, change = states[:2], states.roll(1, 0)[:2], (rates - rates.roll(1, 0))[:2]
        carried = self.graph.carry((first + second) / 2, first - second, self.free)
        misses = (carried * self.frequency - change) * self.free
        typical = self.rate_scale.square().mean() * change.numel()
        miss = misses.norm() / (change.square().sum() + _PAIR_FLOOR * typical).sqrt()
        share = (misses.norm() / change.norm()).detach().nan_to_num(_MAX_MISS).clamp(max=_MAX_MISS)
        self.graph_miss.lerp_(share, _MISS_AVERAGING * change.any().to(share.dtype))
        return loss + miss
