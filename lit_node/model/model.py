"""A model ready to use: dynamics, the solver that steps them, and the data's layout and units."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lit_node.data.forcing import Forcing
from lit_node.data.layout import Layout
from lit_node.data.modes import PodModes
from lit_node.data.starts import missing
from lit_node.data.statistics import Statistics
from lit_node.data.trajectory import Trajectory
from lit_node.model.dynamics import Dynamics, NeuralDynamics
from lit_node.model.estimation.bands import Forecast
from lit_node.model.estimation.forecast import checked_times, forecast
from lit_node.model.estimation.system import Calibration, ErrorModel
from lit_node.networks.base import Reduced
from lit_node.numerics.inputs import resample
from lit_node.numerics.integrate import Solver, SolverError, VectorField
from lit_node.support.arrays import like, to_tensor
from lit_node.support.errors import require
from lit_node.support.precision import full_precision

# A latent state that has grown by this factor has blown up, though it is still finite.
_GROWTH_LIMIT = 1e6
# Steps between two looks at whether a free rollout is worth going on with.
_CHECKED = 64
# Values in a batch of states. A network's activations take some hundred times their room.
BATCH_VALUES = 2**18
# The snapshots of a history that set a start. Earlier ones would add time, and little else.
RECENT = 200


class Step(NamedTuple):
    """A batch at one time, in the data's units. Rows that have blown up hold NaN."""

    index: int  # type: ignore[assignment]
    states: Tensor
    rates: Tensor
    alive: Tensor
    latents: Tensor | None = None


# (index, states, alive) -> corrected states, or None to leave them
Correction = Callable[[int, Tensor, Tensor], Tensor | None]


@dataclass
class Model:
    dynamics: Dynamics
    layout: Layout
    solver: Solver
    statistics: Statistics
    calibration: Calibration | None = None
    modes: PodModes | None = None
    forcing: Forcing | None = None
    error_model: ErrorModel | None = None
    # What its checkpoint records besides the weights, such as the settings and the data seen.
    provenance: dict[str, Any] = field(default_factory=dict, repr=False)

    @property
    def device(self) -> torch.device:
        return self.statistics.mean.device

    def to(self, device: str | torch.device) -> "Model":
        self.dynamics.to(device)
        self.statistics.to(device)
        if self.modes:
            self.modes.to(device)
        return self

    def driven_by(self, trajectory: Trajectory) -> "Model":
        """`on`, with rollouts that take the channels `layout.given` from this trajectory."""
        model = self.on(trajectory)
        return replace(model, forcing=Forcing(trajectory)) if self.layout.given else model

    @property
    def accepted(self) -> Layout:
        """Its layout, which lets other meshes pass if the network carries over to them."""
        carries = isinstance(self.dynamics, NeuralDynamics) and self.dynamics.network.carries_over
        return replace(self.layout, own_mesh=True) if carries else self.layout

    def on(self, trajectory: Trajectory) -> "Model":
        """The model for a trajectory's mesh, with the same weights."""
        if not self.layout.is_on_another_mesh(trajectory.layout):
            return self
        dynamics, layout = (
            self.dynamics,
            replace(self.accepted, geometry=trajectory.layout.geometry),
        )
        require(
            layout.own_mesh,
            f"{trajectory.name} is on another mesh than the model, which knows only its own. Train "
            "on runs with different meshes, or with mesh.yaml and --model.network.maps 0.",
        )
        assert isinstance(dynamics, NeuralDynamics)
        network = dynamics.network.on(trajectory)
        statistics = self.statistics.on(layout, ~dynamics.visible(network.held()))  # type: ignore[arg-type]
        return replace(
            self,
            dynamics=NeuralDynamics(network, statistics, dynamics.hidden).train(dynamics.training),
            layout=layout,
            statistics=statistics,
            modes=PodModes(layout).to(self.device),
        )

    def rhs(self, state: Any, time: float | None = None, inputs: Any = None) -> Any:
        """d state / dt, for a state (*space, channel) or a batch of them."""
        values = self.checked(state, batched=True)
        batch = self.statistics.fill(values.reshape(-1, *self.layout.shape))
        times = batch.new_full((len(batch),), float(time or 0), dtype=torch.float64)
        known, size = self._inputs(inputs, len(batch)), max(1, BATCH_VALUES // self.layout.dof)
        parts = (slice(start, start + size) for start in range(0, max(1, len(batch)), size))
        with torch.set_grad_enabled(isinstance(state, Tensor) and torch.is_grad_enabled()):
            rate = self.dynamics.bound_state_rate()
            rates = torch.cat(
                [rate(batch[at], times[at], None if known is None else known[at]) for at in parts]
            )
        return like(state, self.masked(rates).reshape(values.shape).to(values.dtype))

    def rollout(self, state: Any, times: Any, inputs: Any = None) -> Any:
        """The states (time, *space, channel) at `times`, starting from `state` at `times[0]`.

        The times may be any distance apart. From a blow-up on, the states are NaN. If the state or
        the inputs are tensors that require gradients, the result is differentiable in them.
        """
        values, clock = self.checked(state), to_tensor(times).double()
        require(
            clock.ndim == 1 and len(clock) and clock.isfinite().all() and (clock.diff() > 0).all(),
            "times must be a list of finite numbers that increase.",
        )
        known = self._inputs(inputs, len(clock))
        if gaps := int(missing(values.detach().cpu().numpy(), self.layout).sum()):
            message = f"The start lacks {gaps} value(s), for which the training mean stands in."
            warnings.warn(message, stacklevel=2)
        varied = values.requires_grad or (known is not None and known.requires_grad)
        with torch.set_grad_enabled(varied and torch.is_grad_enabled()):
            if quick := self.reduced_path(values, clock, known):
                states = quick[0].expand(quick[1]).to(values.dtype)
            else:
                states = values.new_full((len(clock), *values.shape), torch.nan)
                for step in self.stream(values[None], clock, known):
                    states[step.index] = step.states[0]
                    if step.index % _CHECKED == _CHECKED - 1 and not step.alive[0]:
                        break
        if len(lost := states.reshape(len(clock), -1)[:, 0].isnan().nonzero()):
            warnings.warn(f"The rollout blew up at t = {clock[int(lost[0])]:g}.", stacklevel=2)
        return like(values if states.requires_grad else state, self.masked(states))

    def forecast(self, past: Any, times: Any, inputs: Any = None) -> Forecast:
        """The states at all of `times`, with 90% bands, after the measured states `past`.

        Args:
            past: One state, or several (time, *space, channel) at the first of `times`. They may
                be noisy, and NaN where nothing was measured.
            times: Those of the past, and then those to forecast.
            inputs: The known inputs, constant (input,) or at each time (time, input).
        """
        states = self.checked(past, batched=True).detach().reshape(-1, *self.layout.shape)
        clock = checked_times(times)
        require(
            0 < len(states) <= len(clock),
            f"The past has {len(states)} states, and times has {len(clock)}. Give the times of "
            "the past first, and then those to forecast.",
        )
        require(not states.isinf().any(), "The past holds infinity. Put NaN in its place.")
        with torch.inference_mode(False), full_precision(self.device):
            return forecast(self, states, clock, self._inputs(inputs, len(clock)), past)

    @property
    def noise(self) -> np.ndarray | None:
        """The measurement noise that training found, per channel and in the data's units."""
        return getattr(self.dynamics, "noise", None)

    def inputs_at(self, trajectory: Trajectory, times: np.ndarray) -> np.ndarray | None:
        """A trajectory's inputs at other times, held or interpolated as they were in training."""
        if trajectory.inputs is None:
            return None
        return resample(trajectory.times, trajectory.inputs, self.solver.smooth_inputs, times)

    @torch.no_grad()
    def start_from(self, past: Any, times: Any, inputs: Any = None) -> tuple[int, Tensor]:
        """Where a forecast after the readings `past` starts: a row, and the latent (1, ...) there.

        The readings are at the first of `times`, and may be noisy or NaN. A table's model fits its
        path through them, hidden states included. Another starts from the most complete of them.
        """
        values = self.checked(past, batched=True).reshape(-1, *self.layout.shape)
        clock, known = to_tensor(times).double().cpu(), self._inputs(inputs, len(times))
        count = len(values)
        given = np.zeros((count, 0)) if known is None else known[:count].double().cpu().numpy()
        if self.dynamics.follows_history:
            recent = (v[-RECENT:] for v in (values.cpu().numpy(), clock[:count].numpy(), given))
            path = self.dynamics.through(*recent, self.solver.smooth_inputs)  # type: ignore[call-arg, arg-type]
            return count - 1, path[-1:].to(self.device)
        # Hidden states that start at zero are only right at a trajectory's first time.
        row, seen = 0, values.isfinite().flatten(1).sum(1)
        if not getattr(self.dynamics, "hidden", 0):
            row = count - 1 - int(seen.flip(0).argmax())
        return row, self.dynamics.encode(self.statistics.fill(values[row, None]))

    def reduced_path(
        self, state: Tensor, times: Tensor, inputs: Tensor | None
    ) -> tuple[Reduced, Tensor] | None:
        """The smaller system that has the same free rollout, if there is one, and its path."""
        reduced = (
            None
            if self.solver.is_adaptive or self.forcing
            else self.dynamics.reduced(self.statistics.fill(state[None]))
        )
        if reduced is None:
            return None
        held = None if inputs is None else inputs[None]
        steps = self.solver.segment(reduced.field, reduced.start, times[None].to(self.device), held)
        path = torch.cat([reduced.start, *steps])
        sound = bool(path.abs().max() < _GROWTH_LIMIT * (1 + reduced.start.abs().max()))
        return (reduced, path) if sound else None

    def stream(
        self,
        states: Tensor,
        times: Tensor,
        inputs: Tensor | None = None,
        correct: Correction | None = None,
        latents: Tensor | None = None,
    ) -> Iterator[Step]:
        """Roll a batch of states out over shared times, with inputs (time, [batch,] input).

        Given an earlier step's `latents` too, it goes on with their hidden states.
        With a fixed-step solver, nothing in the loop makes a GPU wait for the host.
        """
        dynamics, field, count = self.dynamics, self.dynamics.bind(), len(states)
        inputs, cubics = None if inputs is None else inputs.to(self.device), None
        if inputs is not None and any(self.solver.smooth_inputs):
            batched = inputs.reshape(len(times), -1, inputs.shape[-1]).transpose(0, 1)
            cubics = self.solver.between(times, batched).expand(count, -1, -1, -1)
        intervals, clock, times = times.diff().tolist(), times.cpu(), times.to(self.device)
        if latents is None:
            known = None if inputs is None else inputs[0]
            latents = dynamics.start(self.statistics.fill(states.to(self.device)), known)
        first = latent = latents
        limit = _GROWTH_LIMIT * (1 + first.detach().abs().max())
        alive = torch.ones(count, dtype=torch.bool, device=self.device)

        for index in range(len(times)):  # iterating over a tensor would unbind all of it at once
            now = times[index].expand(count)
            held = None if inputs is None else inputs[index].expand(count, -1)
            alive = alive & (latent.abs().reshape(count, -1).amax(1) < limit)
            # Rows that have blown up go back to the start, where they harm no solver.
            (latent,) = _unless_lost(alive, (latent, first))
            decoded = dynamics.decode(latent)
            if correct and index and (corrected := correct(index, decoded, alive)) is not None:
                latent = dynamics.revise(latent, corrected)
                decoded = dynamics.decode(latent)
            if self.forcing:
                latent = dynamics.revise(latent, self.forcing.into(decoded, float(clock[index])))
                decoded = dynamics.decode(latent)
            rate = field(latent, now, held)
            alive = alive & rate.reshape(count, -1).sum(1).isfinite()
            latent, rate, *shown = _unless_lost(
                alive,
                (latent, first),
                (rate, 0.0),
                (decoded, torch.nan),
                (dynamics.state_rate(latent, rate), torch.nan),
            )
            yield Step(index, shown[0], shown[1], alive, latent)
            if index < len(intervals) and (not alive.is_cpu or alive.any()):
                known = held if cubics is None else cubics[:, index]
                latent = self._advance(field, latent, now, intervals[index], known, rate)

    def _advance(
        self,
        field: VectorField,
        latent: Tensor,
        time: Tensor,
        interval: float,
        inputs: Tensor | None,
        rate: Tensor,
    ) -> Tensor:
        span, substeps = torch.full_like(time, interval), self.solver.substeps(interval)
        try:
            return self.solver.advance(field, latent, time, span, substeps, inputs, rate)
        except SolverError:
            if len(latent) == 1:
                return torch.full_like(latent, torch.nan)
        # An adaptive solver fails for a whole batch, so find the rows that are to blame.
        held = [None] * len(latent) if inputs is None else inputs.split(1)
        rows = zip(latent.split(1), held, rate.split(1), strict=True)
        return torch.cat(
            [self._advance(field, row, time[:1], interval, u, k) for row, u, k in rows]
        )

    def masked(self, states: Tensor) -> Tensor:
        """With NaN outside the domain."""
        geometry = self.layout.geometry
        if geometry.mask.all():
            return states
        outside = ~geometry.on(states.device, "mask").reshape(*geometry.shape, 1)
        return states.masked_fill(outside, torch.nan)

    def checked(self, state: Any, batched: bool = False) -> Tensor:
        values, shape = to_tensor(state).to(self.device), self.layout.shape
        require(
            (values.shape[-len(shape) :] if batched else values.shape) == shape,
            f"The state has shape {tuple(values.shape)}, and this model needs {shape}, with the "
            f"channels {list(self.layout.names)} last.",
        )
        return values

    def _inputs(self, inputs: Any, rows: int) -> Tensor | None:
        names = list(self.layout.input_names)
        if inputs is None and not names:
            return None
        values = to_tensor([] if inputs is None else inputs).to(self.device)
        require(
            names and values.shape in ((len(names),), (rows, len(names))),
            f"This model takes the inputs {names}, but got values of shape {tuple(values.shape)}.",
        )
        return values.expand(rows, -1)


def _unless_lost(alive: Tensor, *pairs: tuple[Tensor, Tensor | float]) -> list[Tensor]:
    """Of each pair, the first in the rows that are alive, and the second in the others."""
    if alive.is_cpu and alive.all():
        return [own for own, _ in pairs]
    return [torch.where(alive.reshape(-1, *[1] * (a.ndim - 1)), a, b) for a, b in pairs]
