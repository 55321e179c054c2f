"""Time stepping: the one integrator behind training, rollouts and the reference solver."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from lit_node.numerics import exponential, rosenbrock
from lit_node.numerics.inputs import evaluate, input_pieces
from lit_node.support.errors import UserError, require, require_at_least, require_positive

# (states, times, inputs) -> d states / dt, each with a leading batch axis.
VectorField = Callable[[Tensor, Tensor, Tensor | None], Tensor]


@dataclass(frozen=True)
class Tableau:
    """An explicit Runge-Kutta method, and the |step x eigenvalue| it is trusted with."""

    stages: tuple[tuple[float, ...], ...]
    weights: tuple[float, ...]
    reach: float


TABLEAUS = {
    "euler": Tableau((), (1,), reach=0.5),
    "ssprk3": Tableau(((1,), (1 / 4, 1 / 4)), (1 / 6, 1 / 6, 2 / 3), reach=1.5),
    "rk4": Tableau(((1 / 2,), (0, 1 / 2), (0, 0, 1)), (1 / 6, 1 / 3, 1 / 3, 1 / 6), reach=2),
    # Kutta's 3/8 rule, which is torchdiffeq's rk4 without its waits for the device.
    "rk38": Tableau(((1 / 3,), (-1 / 3, 1), (1, -1, 1)), (1 / 8, 3 / 8, 3 / 8, 1 / 8), reach=2),
}
# Exponential methods. For a field with no linear part of its own, they are these explicit ones.
TABLEAUS |= {"etdrk2": Tableau(((1,),), (1 / 2, 1 / 2), reach=1), "etdrk4": TABLEAUS["rk4"]}
_FIXED = [f"torchdiffeq.{name}" for name in ("euler", "midpoint", "heun2", "heun3", "rk4")]
_ADAPTIVE = ["dopri5", "dopri8", "bosh3", "fehlberg2", "adaptive_heun", "rosenbrock"]
METHODS = [*TABLEAUS, *_FIXED, *_ADAPTIVE]
# Fixed steps in one interval. Even the smallest model takes minutes over this many.
MAX_SUBSTEPS = 10**6
# A sample's effect on a spline at least halves with each sample further off, so it ends within half
# of this many.
_SPLINE_REACH = 96


class SolverError(UserError):
    """An adaptive solver gave up."""


@dataclass(frozen=True)
class Solver:
    """How to cross the interval between two snapshots.

    A fixed-step method cuts it into the fewest equal steps that are no longer than `max_step`.
    Times are float64 and belong to each sample. An input is held over an interval, unless
    `smooth_inputs` marks it as one that follows a cubic spline through its samples.
    """

    method: str = "ssprk3"
    max_step: float | None = None
    rtol: float = 1e-5
    atol: float = 1e-6
    max_adaptive_steps: int = 1000
    smooth_inputs: tuple[bool, ...] = ()

    def __post_init__(self) -> None:
        require(
            self.method in METHODS,
            f"Unknown solver {self.method!r}. Choose from {', '.join(METHODS)}.",
        )
        require_positive(max_step=self.max_step, rtol=self.rtol)
        require_at_least(0, atol=self.atol)

    @property
    def is_adaptive(self) -> bool:
        return self.method in _ADAPTIVE

    @property
    def stages(self) -> int:
        """Calls of the field in one step; for other libraries' methods, about as many."""
        return len(TABLEAUS.get(self.method, TABLEAUS["rk4"]).weights)

    def substeps(self, interval: float) -> int:
        if self.max_step is None or self.is_adaptive:
            return 1
        # The slack absorbs times that were stored in float32.
        count = abs(interval) / self.max_step * 0.99
        require(
            count <= MAX_SUBSTEPS,
            f"An interval of {interval:.3g} needs {count:.3g} solver steps of {self.max_step:.3g}, "
            f"and the limit is {MAX_SUBSTEPS:,}. Ask for a shorter time, in the data's unit.",
        )
        return max(1, math.ceil(count))

    def between(self, times: Tensor, inputs: Tensor) -> Tensor:
        """What `advance` takes for each interval, from inputs (batch, snapshot, input).

        That is (batch, interval, input) if all are held, and else (batch, interval, power, input):
        cubics in the fraction of the interval. `times` are (snapshot,) or (batch, snapshot).
        """
        if not any(self.smooth_inputs):
            return inputs[:, :-1]
        clocks, values = times.cpu().numpy(), inputs.detach().cpu().numpy()
        if inputs.requires_grad and torch.is_grad_enabled():
            rows = zip(np.broadcast_to(clocks, inputs.shape[:2]), inputs, strict=True)
            return torch.stack([_differentiable_pieces(*row, self.smooth_inputs) for row in rows])
        if times.ndim == 1:
            pieces = input_pieces(clocks, values.swapaxes(0, 1), self.smooth_inputs)
            cubics = torch.from_numpy(pieces).permute(2, 0, 1, 3)
        else:
            rows = zip(clocks, values, strict=True)
            cubics = torch.stack(
                [torch.from_numpy(input_pieces(*r, self.smooth_inputs)) for r in rows]
            )
        return torch.cat([inputs[:, :-1, None], cubics[:, :, 1:].to(inputs)], 2)

    def plan(self, times: Tensor) -> list[int]:
        """The substeps of each interval of times (batch, snapshot)."""
        return [self.substeps(longest) for longest in times.diff().abs().amax(0).tolist()]

    def advance(
        self,
        field: VectorField,
        state: Tensor,
        time: Tensor,
        interval: Tensor,
        substeps: int,
        inputs: Tensor | None = None,
        rate: Tensor | None = None,
        adjoint_parameters: Sequence[Tensor] | None = None,
    ) -> Tensor:
        """The state one interval later. `rate` is the field at the start, if already known.

        `inputs` are (batch, input), held, or one interval's cubics from `between`.
        """
        if self.method == "rosenbrock":
            return self._stiff(field, state, time, interval, inputs)
        if self.method not in TABLEAUS:

            def spared(value: Tensor, *rest: Any) -> Tensor:
                return rate if value is state and rate is not None else field(value, *rest)

            return self._odeint(spared, state, time, interval, substeps, inputs, adjoint_parameters)
        if self.method in exponential.ORDERS and isinstance(field, exponential.Semilinear):
            return self._exponential(
                field, state, time, interval / substeps, substeps, inputs, rate
            )
        tableau, step = TABLEAUS[self.method], interval / substeps
        length = _per_sample(step, state)
        for index in range(substeps):
            start = time.add(step, alpha=index) if index else time
            rates = (
                [rate]
                if rate is not None and not index
                else [field(state, start, inputs_within(inputs, index / substeps))]
            )
            for row in tableau.stages:
                stage = torch.addcmul(state, _combine(row, rates), length)
                known = inputs_within(inputs, (index + sum(row)) / substeps)
                rates.append(field(stage, start.add(step, alpha=sum(row)), known))
            state = torch.addcmul(state, _combine(tableau.weights, rates), length)
        return state

    def _exponential(
        self,
        field: exponential.Semilinear,
        state: Tensor,
        time: Tensor,
        step: Tensor,
        substeps: int,
        inputs: Tensor | None,
        rate: Tensor | None,
    ) -> Tensor:
        increment = field.stepper(inputs_within(inputs, 0.5), step, exponential.ORDERS[self.method])

        def stage(change: Tensor | None, share: float) -> Tensor:
            known = inputs_within(inputs, (index + share) / substeps)
            moved = state if change is None else state + change
            return field(moved, time.add(step, alpha=index + share), known)

        for index in range(substeps):
            first = stage(None, 0) if index or rate is None else rate
            change = increment(first, stage)
            state = field.settled(state, change, inputs_within(inputs, (index + 1) / substeps))
        return state

    def _stiff(
        self,
        field: VectorField,
        state: Tensor,
        time: Tensor,
        interval: Tensor,
        inputs: Tensor | None,
    ) -> Tensor:
        require(
            state[0].numel() <= rosenbrock.MAX_VALUES,
            f"The rosenbrock solver suits states of up to {rosenbrock.MAX_VALUES} values, and "
            f"these have {state[0].numel()}. Use another solver.",
        )

        def rescaled(fraction: Tensor, values: Tensor) -> Tensor:
            start, span, known = time, interval, inputs
            if (copies := len(values) // len(state)) > 1:
                start, span = time.repeat(copies), interval.repeat(copies)
                known = None if inputs is None else torch.cat([inputs] * copies)
            known = inputs_within(known, fraction[:, None])
            rate = field(values.reshape(-1, *state.shape[1:]), start + fraction * span, known)
            return rate.flatten(1) * span[:, None].to(values)

        limits = self.rtol, self.atol, self.max_adaptive_steps
        if (end := rosenbrock.solve(rescaled, state.flatten(1), *limits)) is None:
            raise SolverError(
                "rosenbrock gave up: the model diverges, or needs over "
                f"{self.max_adaptive_steps} steps between two times. Give times closer together."
            )
        return end.view_as(state)

    def _odeint(
        self,
        field: VectorField,
        state: Tensor,
        time: Tensor,
        interval: Tensor,
        substeps: int,
        inputs: Tensor | None,
        adjoint_parameters: Sequence[Tensor] | None,
    ) -> Tensor:
        import torchdiffeq

        length = _per_sample(interval, state)

        # torchdiffeq has one clock for a batch, so it runs over the fraction of the interval.
        def rescaled(fraction: Tensor, value: Tensor) -> Tensor:
            known = inputs_within(inputs, fraction)
            return field(value, time + fraction.double() * interval, known) * length

        # Its own step_size interpolates linearly, so the substeps are output times.
        fractions = torch.linspace(0, 1, substeps + 1, dtype=torch.float64, device=state.device)
        settings: dict[str, object] = {"method": self.method.removeprefix("torchdiffeq.")}
        if self.is_adaptive:
            options = {"max_num_steps": self.max_adaptive_steps}
            settings |= {"rtol": self.rtol, "atol": self.atol, "options": options}
        solve = torchdiffeq.odeint
        if adjoint_parameters is not None:
            solve, settings["adjoint_params"] = torchdiffeq.odeint_adjoint, adjoint_parameters
        try:
            return solve(rescaled, state, fractions, **settings)[-1]
        except AssertionError as error:
            raise SolverError(
                f"{self.method} gave up ({str(error).splitlines()[0][:60]}): the model is stiff "
                "or diverges. Loosen rtol and atol, or use a fixed-step solver such as rk4."
            ) from error

    def segment(
        self,
        field: VectorField,
        state: Tensor,
        times: Tensor,
        inputs: Tensor | None = None,
        recompute: bool = False,
        adjoint_parameters: Sequence[Tensor] | None = None,
        substeps: Sequence[int] | None = None,
    ) -> Iterator[Tensor]:
        """The differentiable states at `times[:, 1:]`, for times (batch, snapshot).

        `inputs` are (batch, snapshot, input), or cubics that `between` has already made.
        """
        intervals = times.diff()
        if inputs is not None and inputs.ndim == 3 and any(self.smooth_inputs):
            inputs = self.between(times, inputs)
        for index, count in enumerate(substeps or self.plan(times)):
            held = None if inputs is None else inputs[:, index]
            arguments = (field, state, times[:, index], intervals[:, index], count)
            if recompute:
                # A CUDA graph cannot save the generator's state, and is given no random networks.
                random = not (state.is_cuda and torch.cuda.is_current_stream_capturing())
                state = checkpoint(
                    self.advance, *arguments, held, use_reentrant=False, preserve_rng_state=random
                )
            else:
                state = self.advance(*arguments, held, adjoint_parameters=adjoint_parameters)
            yield state


def _differentiable_pieces(times: np.ndarray, inputs: Tensor, smooth: Sequence[bool]) -> Tensor:
    """`input_pieces` of inputs (time, input), as the linear map that it is.

    The splines of a few combs give all of its weights, since a comb's teeth are too far apart to
    act on the same interval.
    """
    rows, count = np.arange(len(times)), min(len(times), _SPLINE_REACH)
    combs = (rows[:, None] % count == np.arange(count)).astype(float)
    weights = inputs.new_tensor(input_pieces(times, combs, [True] * count)[:, 1:])
    first = (rows[:-1, None] - count // 2).clip(0, len(times) - count)
    teeth = torch.from_numpy(first + (np.arange(count) - first) % count)
    changes = weights @ inputs[teeth] * inputs.new_tensor(smooth)
    return torch.cat([inputs[:-1, None], changes], 1)


def inputs_within(inputs: Tensor | None, fraction: float | Tensor) -> Tensor | None:
    """The inputs (batch, input) at a fraction of their interval, whether held or cubics."""
    return inputs if inputs is None or inputs.ndim == 2 else evaluate(inputs, fraction)


def _per_sample(values: Tensor, state: Tensor) -> Tensor:
    return values.to(state.dtype).reshape(-1, *[1] * (state.ndim - 1))


def _combine(weights: Sequence[float], rates: Sequence[Tensor]) -> Tensor:
    total = rates[-1] if weights[-1] == 1 else rates[-1] * weights[-1]
    for weight, rate in zip(weights[:-1], rates, strict=False):
        if weight:
            total = total.add(rate, alpha=weight)
    return total


@torch.no_grad()
def spectral_radius(
    field: VectorField, state: Tensor, time: Tensor, inputs: Tensor | None
) -> float:
    """The largest |eigenvalue| of the field's Jacobian at a batch of states."""
    rate = field(state, time, inputs)
    # Power iteration finds the stiffest mode even if the state holds none of it yet.
    size = 1e-3 * float(state.norm()) + 1e-6
    noise = torch.randn(state.shape, generator=torch.Generator().manual_seed(0))
    direction, growth = noise.to(state), []
    for _ in range(16):
        nudge = direction * (size / direction.norm().clamp(min=1e-30))
        direction = field(state + nudge, time, inputs) - rate
        growth.append(float(direction.norm()) / size)
    return math.prod(growth[-4:]) ** 0.25


@torch.no_grad()
def choose_substeps(
    method: str,
    field: VectorField,
    state: Tensor,
    time: Tensor,
    interval: float,
    inputs: Tensor | None = None,
    limit: int = 64,
) -> int:
    """The fewest steps per interval that are stable and accurate about a batch of states."""
    if method in _ADAPTIVE:
        return 1
    radius = spectral_radius(field, state, time, inputs)
    if not math.isfinite(radius):
        return 1
    reach = TABLEAUS[method].reach if method in TABLEAUS else 1
    substeps = min(limit, max(1, math.ceil(radius * interval / reach)))

    solver, span = Solver(method), torch.full_like(time, interval)
    while substeps < limit:
        coarse = solver.advance(field, state, time, span, substeps, inputs)
        fine = solver.advance(field, state, time, span, 2 * substeps, inputs)
        if not (coarse - fine).norm() > 1e-3 * (fine - state).norm() + 1e-6 * state.norm():
            break
        substeps = min(limit, math.ceil(1.4 * substeps))
    return substeps
