"""FieldNetwork: its settings, its tensors, and what it reads off the training states."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from lit_node.data.calculus import Calculus, wraps
from lit_node.data.geometry import Grid
from lit_node.data.layout import Layout
from lit_node.data.profile import Profile
from lit_node.data.projection import Projection
from lit_node.networks.base import Network
from lit_node.networks.field import evidence
from lit_node.networks.field.closure import Closure, WaveFilters
from lit_node.networks.field.known import with_physics
from lit_node.networks.field.modal import ModalCorrection
from lit_node.networks.field.rate import Parts, Rate
from lit_node.networks.field.structure import Structure
from lit_node.networks.field.terms import Term, library
from lit_node.support.errors import UserError, require, require_at_least

# The modes of a bounded axis are a dense matrix, of its length squared.
_LONGEST_BOUNDED_AXIS = 4096
# Every checkpoint carries the maps, so a large grid has room for fewer.
_MAPPED_VALUES = 2**22
# With a closure, a state this share of the data's range beyond that range is drawn back.
_MARGIN = 0.5


class FieldNetwork(Network):
    """A few named terms, maps of their coefficients, and a general closure.

        du/dt = P [ sum of (w + m(x)) s(inputs) T(u)  +  closure(u, inputs) ]  +  modal(u, inputs)

    Each T is a derivative of a product of the channels and their derivatives, s is 1, an input or
    its reciprocal, and m is a map. P keeps what the data is seen to keep: held values, totals, and
    a divergence of zero. Training chooses the terms, and validation the parts that stay on.

    Args:
        terms: At most this many for each channel.
        maps: Of those, how many may have a coefficient that depends on place.
        width: Of the closure's hidden layers; 0 leaves the closure out.
    """

    gives_true_rates = keeps_zero = True
    # Whether it may gain parts that hold only on the geometry which trained.
    stays_in_place = True
    grid: Any
    centre: Tensor
    free: Tensor
    driven: Tensor
    gains: Tensor
    limits: Tensor
    markers: Tensor
    nearest: Tensor
    pace: Tensor
    input_mean: Tensor
    input_scale: Tensor

    def __init__(self, terms: int = 12, maps: int = 6, width: int = 32) -> None:
        super().__init__()
        require_at_least(1, terms=terms)
        require_at_least(0, maps=maps, width=width)
        self.most_terms, self.most_maps, self.width = terms, maps, width

    def build(self, layout: Layout) -> None:
        grid, channels, known = layout.geometry, layout.channels, len(layout.input_names)
        self._build_space(layout)
        self.grid, shape = grid, (channels, *grid.shape)
        self.register_buffer("centre", torch.zeros(shape))
        self.register_buffer("free", torch.ones(shape, dtype=torch.bool))
        self.register_buffer("driven", torch.zeros(shape, dtype=torch.bool))
        self.register_buffer("gains", torch.zeros(known and known + 1, *shape))
        self.register_buffer("limits", torch.zeros(2, channels, *[1] * len(grid.shape)))
        self.register_buffer("pace", torch.ones(channels))
        self.register_buffer("input_mean", torch.zeros(known, dtype=torch.float64))
        self.register_buffer("input_scale", torch.ones(known, dtype=torch.float64))
        maps = min(self.most_maps * channels, _MAPPED_VALUES // grid.size)
        # A change of terms holds the old and the new ones at once.
        self.weights = nn.Parameter(torch.zeros(2 * self.most_terms * channels + maps))
        self.maps = nn.Parameter(torch.zeros(maps, *grid.shape))
        self.modal = ModalCorrection(shape)

    def _build_space(self, layout: Layout) -> None:
        """The parts that depend on the kind of geometry."""
        grid, channels, known = layout.geometry, layout.channels, len(layout.input_names)
        if not isinstance(grid, Grid):
            raise UserError("FieldNetwork needs a grid. Use mesh.yaml or table.yaml for this data.")
        for name, size, periodic in zip(grid.axes, grid.shape, wraps(grid), strict=True):
            require(
                periodic or size <= _LONGEST_BOUNDED_AXIS,
                f"The bounded axis {name} has {size} points, and FieldNetwork takes up to "
                f"{_LONGEST_BOUNDED_AXIS}. Coarsen it, or use --model.network PodNetwork.",
            )
        self.register_buffer("markers", torch.zeros(4 * grid.ndim, *grid.shape, dtype=torch.bool))
        self.register_buffer(
            "nearest", evidence.nearest(grid.mask.view(grid.shape)), persistent=False
        )
        self.closure = Closure(grid.ndim, channels, known, self.width) if self.width else None
        self.filters = WaveFilters(grid.ndim, channels) if self.width and all(wraps(grid)) else None
        self._calculi: dict[Any, tuple[Calculus, Projection | None]] = {}

    def calibrate(self, states: Tensor, profile: Profile) -> None:
        """A hidden channel has no data, so it takes after the measured ones."""
        states, seen = states.movedim(-1, 1), len(profile.statistics.mean)
        held, conserved = self._held_and_conserved(profile)
        layout = profile.trajectories[0].layout
        held[[name in layout.given for name in layout.names]] = True
        if len(self.gains) and not layout.own_mesh:
            self.driven[:seen], self.gains[:, :seen] = evidence.driven_values(profile, held)
        self.free[:seen], self.free[seen:] = ~(held | self.driven[:seen]), ~held.all(0)
        low, high = states.transpose(0, 1).flatten(1).aminmax(dim=1)
        margin = _MARGIN * (high - low).clamp(min=1)
        self.limits.copy_(torch.stack([low - margin, high + margin]).view_as(self.limits))
        self.pace.copy_(profile.statistics.padded(len(self.pace) - seen)["rate_scale"])
        self.input_mean.copy_(profile.conditions_mean[:-1])
        self.input_scale.copy_(profile.conditions_scale[:-1])
        self.structure = Structure(
            (),
            (),
            (*conserved, *[False] * (len(self.pace) - seen)),
            scalings=tuple(evidence.input_scalings(profile)),
            forced=bool(layout.given),
            driven=bool(self.driven.any()),
            # Gradient descent, which hidden states need, chooses no terms.
            closed=seen < len(self.pace),
        )
        self._calibrate_space(states, profile)

    def _held_and_conserved(self, profile: Profile) -> tuple[Tensor, list[bool]]:
        return evidence.held_and_conserved(profile, self.grid)

    def _calibrate_space(self, states: Tensor, profile: Profile) -> None:
        grid = self.grid
        centre, follows = evidence.obstacle_fill(grid, states)
        self.centre.copy_(centre)
        if self.closure:
            self.closure.means[: len(centre)] = centre.flatten(1).mean(1).view_as(self.limits[0])
        walls = evidence.find_walls(grid, states, ~self.free)
        self.markers.copy_(evidence.wall_markers(grid, walls, self.free))
        self.structure = replace(
            self.structure,
            walls=tuple(walls),
            lengths=tuple(evidence.typical_lengths(grid, states)),
            follows=() if grid.mask.all() else tuple(follows),
        )
        padded, calculus = self.bind().factors(states, None).padded, self.calculus()[0]
        self.structure = replace(
            self.structure,
            components=tuple(evidence.solenoidal_components(calculus, padded, self.free)),
            occupied=tuple(evidence.occupied_waves(calculus, states)),
        )

    def library(self) -> list[Term]:
        """The terms that training chooses among. It opens with those that may have maps."""
        walls = self.markers.flatten(1).any(1).nonzero()[:, 0].tolist()
        return library(self.grid.ndim, len(self.pace), walls)

    def held(self) -> Tensor:
        return ~(self.free | self.driven).movedim(0, -1)

    def get_extra_state(self) -> Tensor:
        return self.structure.to_tensor()

    def set_extra_state(self, state: Tensor) -> None:
        self.structure = Structure.from_tensor(state)

    def calculus(self) -> tuple[Calculus, Projection | None]:
        """Under the present scheme, with the projection if there is a divergence to keep."""
        own, like = self.structure, self.centre
        key = (own.walls, own.lengths, own.components, own.scheme, like.dtype, like.device)
        if key not in self._calculi:
            calculus = Calculus(self.grid, own.walls, own.lengths, own.scheme, like)
            projection = Projection(calculus, own.components) if own.components else None
            self._calculi[key] = calculus, projection
        return self._calculi[key]

    def bind(self) -> Rate:
        tensors = {name: getattr(self, name) for name in Parts._fields}
        rate = Rate(self.structure, *self.calculus(), Parts(**tensors))
        return with_physics(rate, self.physics, self.grid)

    def forward(self, state: Tensor, time: Tensor, inputs: Tensor | None) -> Tensor:
        return self.bind()(state, time, inputs)
