"""A model and its data, made ready to be explained."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from lit_node.data.gaps import without_gaps
from lit_node.data.starts import with_known_start
from lit_node.data.trajectory import Case, Trajectory, sample_states
from lit_node.explain.hidden import uncovered
from lit_node.explain.view import Field, View, principal, probed, whole
from lit_node.model.dynamics import NeuralDynamics
from lit_node.model.model import Model
from lit_node.numerics.integrate import VectorField

# Up to this many values are analysed as they are; a larger state, in the plots' coordinates.
SMALL = 64
# Up to this many variables are plotted as they are, and more by their principal components.
_PLOTTED = 5
# Snapshots of a trajectory that are rolled out, for plots and for constraints.
ROLLED = 20_000
# A point is near the data if it is within this share of the data's range along each coordinate.
_NEAR = 0.1
# States in the sample of the data. A field's are large, so it gets fewer.
_SAMPLED, _FIELD_SAMPLED = 5000, 300
# A variation under this share of a value is round-off.
_ROUND_OFF = 1e-13
# Trajectories that are searched for invariants, or rolled out to find their hidden states.
MOST_TRAJECTORIES = 200


def _or_nominal(variation: np.ndarray, value: np.ndarray) -> np.ndarray:
    """A constant has no variation to measure by, so its own size stands in, in its own unit."""
    size = np.abs(value)
    return np.where(variation > _ROUND_OFF * size, variation, np.where(size > 0, size, 1))


class Subject:
    """`view` is the coordinates of the plots, and `space` those of equilibria and long runs.

    `sample` holds states of the data as rows, and `spread` each channel's standard deviation.
    """

    def __init__(
        self,
        model: Model,
        trajectories: Sequence[Trajectory],
        components: int = 3,
        probes: Sequence[int | str] = (),
    ) -> None:
        # Its views need one set of points, so of several meshes it takes the first.
        model = model.on(trajectories[0])
        alike = [each for each in trajectories if not model.layout.is_on_another_mesh(each.layout)]
        stretches = without_gaps(alike)
        trajectories = [with_known_start(Case(each, "train")).trajectory for each in stretches]
        if getattr(model.dynamics, "hidden", 0):
            model, trajectories = uncovered(model, trajectories[:MOST_TRAJECTORIES])
        self.layout, self.trajectories = model.layout, trajectories
        self.first = trajectories[0].between(0, ROLLED)
        self.is_small, self.is_learned = (
            self.layout.dof <= SMALL,
            isinstance(model.dynamics, NeuralDynamics),
        )
        dynamics = model.dynamics
        self.precision = torch.finfo(getattr(dynamics, "dtype", torch.float64)).eps
        if isinstance(dynamics, NeuralDynamics):
            # Roots and Jacobians need float64, but a whole field would be too slow in it.
            shared = {id(each): each for each in dynamics.buffers() if each.is_sparse_csr}
            dynamics = copy.deepcopy(dynamics, shared).cpu().eval()
            dynamics = dynamics.double() if self.is_small else dynamics
            self.precision = torch.finfo(dynamics.statistics.rate_scale.dtype).eps
            model = replace(model, dynamics=dynamics, statistics=dynamics.statistics)
        self.model = model

        states = sample_states(trajectories, _SAMPLED if self.is_small else _FIELD_SAMPLED)
        sample = model.statistics.fill(states).reshape(len(states), -1).double().numpy()
        values = sample.reshape(-1, self.layout.channels)
        self.sample, self.spread = sample, torch.from_numpy(_or_nominal(values.std(0), values[0]))
        if probes:
            self.view = probed(sample, self.layout, probes)
        elif self.layout.dof <= _PLOTTED:
            self.view = whole(self.layout)
        else:
            scale = np.tile(self.spread.numpy(), self.layout.geometry.size)
            self.view = principal(sample, scale, components)
        self.space = whole(self.layout) if self.is_small else self.view
        self.duration = float(max(np.ptp(each.times) for each in trajectories))

    def bounds(self, view: View) -> tuple[np.ndarray, np.ndarray]:
        """The data's lowest value and range in each coordinate. A constant gets a nominal range."""
        values = view.project(self.sample)
        return values.min(0), _or_nominal(np.ptp(values, axis=0), values[0])

    def field(self, view: View, function: VectorField | None = None) -> Field:
        """The model's, or `function`, at the first trajectory's first time and inputs."""
        return Field(
            function or self._model_rate,
            self.layout,
            view,
            self.bounds(view)[1],
            float(self.first.times[0]),
            None if self.first.inputs is None else self.first.inputs[0],
            self.precision,
        )

    @cached_property
    def _model_rate(self) -> VectorField:
        with torch.no_grad():
            return self.model.dynamics.bound_state_rate()

    def is_near_data(self, view: View, coordinates: np.ndarray) -> np.ndarray:
        extent = self.bounds(view)[1]
        tree = KDTree(view.project(self.sample) / extent)
        return tree.query(coordinates / extent)[0] < _NEAR * len(extent) ** 0.5

    def scatter(self, view: View, count: int, margin: float = 0) -> np.ndarray:
        """Points all over the data's box, widened by `margin` ranges each way."""
        low, extent = self.bounds(view)
        return low + extent * np.random.default_rng(0).uniform(
            -margin, 1 + margin, (count, len(low))
        )

    def rollout(
        self, view: View, trajectory: Trajectory, times: np.ndarray | None = None
    ) -> np.ndarray:
        """(time, coordinate) from the trajectory's first state; NaN after a blow-up."""
        if times is not None:
            trajectory = replace(trajectory, times=times, inputs=trajectory.inputs_at(times))
        path = np.full((len(trajectory), len(view.names)), np.nan)
        for index, states in enumerate(self.states_along(trajectory)):
            path[index] = view.project(states.numpy())[0]
        return path

    @torch.no_grad()
    def states_along(self, trajectory: Trajectory) -> Iterator[Tensor]:
        """The model's rollout, up to any blow-up."""
        inputs = trajectory.input_tensor()
        start, times = torch.from_numpy(trajectory.states[:1]), torch.tensor(trajectory.times)
        for step in self.model.stream(start, times, inputs):
            if not step.alive[0]:
                return
            yield step.states

    def observed(self, view: View, trajectory: Trajectory) -> np.ndarray:
        blocks = [view.project(trajectory.states[rows]) for rows in trajectory.blocks()]
        values = np.concatenate(blocks)
        if view.kind == "whole":
            values[np.isnan(trajectory.states[:].reshape(values.shape))] = np.nan
        return values
