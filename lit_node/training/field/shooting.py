"""A set of segments, and how far the model's rollouts miss them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from lit_node.model.dynamics import NeuralDynamics
from lit_node.networks.field.mesh.domain import Domain
from lit_node.networks.field.mesh.network import MeshFieldNetwork
from lit_node.networks.field.network import FieldNetwork
from lit_node.networks.field.rate import Rate
from lit_node.numerics.integrate import Solver
from lit_node.support.ranks import own_rows, summed
from lit_node.training.segments import Segments

# Values in the states that are stepped at once. On a CPU, more would fall out of the cache.
_CHUNK_VALUES = {"cpu": 2**16, "cuda": 2**21}
# Values whose activations may be kept for the backward pass, counted once per call of the network.
_KEPT_VALUES = 2**24
# Fewer segments than the first number are picked from the second number of random ones.
_FEW, _CANDIDATES = 16, 128
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2
# Each mesh is stepped on its own, so one set of segments takes no more meshes than this.
_MOST_MESHES = 12


@dataclass(frozen=True)
class Shots:
    """Standardised segments (sample, snapshot, *space, channel), with a weight for each value.

    The weights make the sum of squared misses a mean, in units of the typical change between two
    snapshots. A value that is missing or held weighs nothing. `inputs` are those of each interval,
    as `Solver.advance` takes them. If the meshes differ, `domains` has each sample's.
    """

    states: Tensor
    weights: Tensor
    times: Tensor
    inputs: Tensor | None
    domains: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.states)

    def __getitem__(self, rows: slice | list[int]) -> Shots:
        inputs = None if self.inputs is None else self.inputs[rows]
        domains = None if self.domains is None else self.domains[rows]
        return Shots(self.states[rows], self.weights[rows], self.times[rows], inputs, domains)

    def rate(self, network: FieldNetwork) -> Rate:
        """The network, bound to the first sample's mesh."""
        if self.domains is None:
            return network.bind()
        assert isinstance(network, MeshFieldNetwork)
        return network.bind(self.domains[0])

    def by_mesh(self) -> list[list[int]]:
        """The samples that share each mesh."""
        groups = defaultdict(list)
        for row, domain in enumerate([None] * len(self) if self.domains is None else self.domains):
            groups[domain].append(row)
        return list(groups.values())

    def first(self, count: int) -> Shots:
        """A smaller set, weighted to stand for the whole."""
        part = self[:count]
        return replace(part, weights=part.weights * (len(self) / len(part)))

    def change(self) -> float:
        """The loss of a model that stands still."""
        return float((self.weights * (self.states - self.states[:, :1]).square()).sum())

    def chunks(self, copies: int = 1) -> Iterator[slice | list[int]]:
        """This rank's share of the samples, in pieces, for work that holds `copies` of each."""
        values = self.states[0, 0].numel()
        size = min(_CHUNK_VALUES.get(self.states.device.type, 2**16), _KEPT_VALUES // copies)
        size = max(1, size // values)
        if self.domains is not None:
            groups = self.by_mesh()
            return iter(own_rows([g[n : n + size] for g in groups for n in range(0, len(g), size)]))
        size = math.ceil(len(self) / math.ceil(len(self) / size))
        return iter(own_rows([slice(row, row + size) for row in range(0, len(self), size)]))


class ShotSource:
    """Cuts `Shots` from some trajectories."""

    def __init__(self, segments: Segments, dynamics: NeuralDynamics, solver: Solver) -> None:
        self.segments, self.dynamics = segments, dynamics
        self.longest = int(segments.lengths.max()) - 1
        self._domains: dict[int, Domain] = {}
        # An input's spline runs through its whole trajectory, however short the segment.
        self._inputs = [
            solver.between(torch.tensor(each.times), inputs[None])[0]
            for each in segments.trajectories
            if (inputs := each.input_tensor()) is not None
        ]

    def _domain(self, number: int) -> Domain:
        network = field_of(self.dynamics)
        assert isinstance(network, MeshFieldNetwork)
        if number not in self._domains:
            self._domains[number] = network.domain_of(self.segments.trajectories[number])
        return self._domains[number]

    def draw_varied(self, count: int, intervals: int, generator: np.random.Generator) -> Shots:
        """A few random segments may all be alike, so these span the range of the changes."""
        if count >= _FEW:
            return self.draw(count, intervals, generator)
        intervals = min(intervals, self.longest)
        origins, scale = (
            self._shuffled(intervals, generator)[:_CANDIDATES],
            self.dynamics.statistics.scale,
        )
        changes = []
        for which, start in origins:
            pair = self.segments.trajectories[which].states[start : start + 2]
            changes.append(np.nansum(np.square((pair[-1] - pair[0]) / scale.cpu().numpy())))
        # Any first few of these are spread out too.
        shares = np.arange(1, count + 1) * _GOLDEN_RATIO % 1
        ranks = (shares * len(origins)).astype(int)
        return self._cut(origins[np.argsort(changes)[::-1][ranks]], intervals)

    def draw(self, count: int, intervals: int, generator: np.random.Generator) -> Shots:
        """Up to `count` different segments, which are shorter if the trajectories are."""
        intervals = min(intervals, self.longest)
        return self._cut(self._shuffled(intervals, generator)[:count], intervals)

    def _shuffled(self, intervals: int, generator: np.random.Generator) -> np.ndarray:
        origins = self.segments.shuffled(intervals + 1, generator)
        if not self.segments.trajectories[0].layout.own_mesh:
            return origins
        return origins[np.isin(origins[:, 0], [*dict.fromkeys(origins[:, 0])][:_MOST_MESHES])]

    def _cut(self, origins: np.ndarray, intervals: int) -> Shots:
        statistics, several = (
            self.dynamics.statistics,
            self.segments.trajectories[0].layout.own_mesh,
        )
        device = statistics.mean.device
        batch = self.segments[origins, intervals + 1]
        states, observed = batch.states.to(device), batch.observed.to(device)
        if not observed.all():
            # The best guess of a missing value is the segment's first reading of it.
            first = states.gather(1, observed.byte().argmax(1, keepdim=True))
            states = torch.where(observed, states, first)
        domains = np.array([self._domain(n) for n in origins[:, 0]]) if several else None
        if domains is None:
            shares, filled = value_weights(self.dynamics), statistics.fill(states)
        else:
            own = torch.from_numpy(np.stack([each.weights.T for each in domains]))[:, None]
            shares = own.to(statistics.rate_scale) * channel_weights(self.dynamics)
            filled = torch.where(states.isnan(), statistics.mean, states)
        weights = observed * shares / (observed[:, 1:] & (shares > 0)).sum().clamp(min=1)
        inputs = None
        if self._inputs:
            rows = ((self._inputs[n], start + np.arange(intervals)) for n, start in origins)
            inputs = torch.stack([own[at.clip(max=len(own) - 1)] for own, at in rows]).to(device)
        return Shots(self.dynamics.encode(filled), weights, batch.times.to(device), inputs, domains)


def field_of(dynamics: NeuralDynamics) -> FieldNetwork:
    assert isinstance(dynamics.network, FieldNetwork)
    return dynamics.network


def channel_weights(dynamics: NeuralDynamics) -> Tensor:
    """One over each channel's typical squared change. A vector's components weigh as its energy."""
    network = field_of(dynamics)
    changes = (network.pace * dynamics.statistics.interval).to(network.pace).square()
    weights = 1 / changes
    if projection := network.calculus()[1]:
        energies = changes.new_tensor(projection.factors).square()
        weights[projection.channels] = energies / (energies * changes[projection.channels]).mean()
    return weights


def value_weights(dynamics: NeuralDynamics) -> Tensor:
    network = field_of(dynamics)
    return (network.calculus()[0].volumes * network.free).movedim(0, -1) * channel_weights(dynamics)


def calls(solver: Solver, shots: Shots) -> int:
    """Of the network, to cross the segments once."""
    return solver.stages * sum(solver.plan(shots.times))


def misses(
    rate: Rate, solver: Solver, shots: Shots, starts: Tensor, substeps: Sequence[int]
) -> Tensor:
    """The data less the rollout, at every snapshot, the first included."""
    large = starts.numel() * solver.stages * sum(substeps) > _KEPT_VALUES and len(substeps) > 1
    path = [starts]
    for index, count in enumerate(substeps):
        inputs = None if shots.inputs is None else shots.inputs[:, index : index + 1]
        times = shots.times[:, index : index + 2]
        (state,) = solver.segment(rate, path[-1], times, inputs, large, None, [count])
        path.append(rate.with_given(state, shots.states[:, index + 1]))
    return shots.states - torch.stack(path, 1)


def loss_of(
    network: FieldNetwork,
    solver: Solver,
    shots: Shots,
    starts: Tensor,
    variables: Sequence[Tensor] = (),
) -> tuple[float, list[Tensor]]:
    """The mean squared miss over all ranks, infinite after a blow-up, and its gradients."""
    total, gradients = (
        starts.new_zeros((), dtype=torch.float64),
        list(map(torch.zeros_like, variables)),
    )
    substeps = solver.plan(shots.times)
    with torch.set_grad_enabled(bool(variables)):
        for rows in shots.chunks(calls(solver, shots) if variables else 1):
            part = shots[rows]
            missed = misses(part.rate(network), solver, part, starts[rows], substeps)
            loss = (part.weights * missed.square()).sum(dtype=torch.float64)
            total += loss.detach()
            if not loss.isfinite():
                break
            if loss.requires_grad:
                found = torch.autograd.grad(loss, variables, materialize_grads=True)
                gradients = [a + b for a, b in zip(gradients, found, strict=True)]
    total, *gradients = summed([total, *gradients])
    return float(np.nan_to_num(total.item(), nan=np.inf, posinf=np.inf)), gradients


@torch.no_grad()
def all_misses(network: FieldNetwork, solver: Solver, shots: Shots, starts: Tensor) -> Tensor:
    """Of every sample, on every rank."""
    missed, substeps = torch.zeros_like(shots.states), solver.plan(shots.times)
    for rows in shots.chunks():
        part = shots[rows]
        missed[rows] = misses(part.rate(network), solver, part, starts[rows], substeps)
    return summed([missed])[0]
