"""The map from the unknowns at one time to the unknowns at later ones."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from lit_node.model.estimation.system import System
from lit_node.numerics.inputs import resample
from lit_node.numerics.integrate import TABLEAUS, Solver, SolverError
from lit_node.support.errors import require

# Solver steps in one rollout. A small model takes about an hour for as many.
_MOST_STEPS = 10**7
# Beyond this many values in all its steps, a gradient recomputes them and does not store them.
_STORED_VALUES = 2**21
# A longer step is tried over this many of its own length, so that an instability can show.
_TRIAL_STEPS = 4
# It may err by this share of the change, which is below what sensors or a band can resolve.
_STEP_TOLERANCE = 2e-3
# In the model's own steps.
_LONGEST_STEP = 100
# The work of an adaptive solver over one interval is reckoned as this many right-hand sides.
_ADAPTIVE_CALLS = 40


@dataclass(frozen=True)
class Unknown:
    """A constant input to estimate, as centre + spread z, or as the exponential of that."""

    column: int
    centre: float
    spread: float
    logarithmic: bool

    def value(self, standardised: Tensor) -> Tensor:
        linear = self.centre + self.spread * standardised
        return linear.exp() if self.logarithmic else linear


@dataclass(frozen=True)
class Inputs:
    """The inputs (time, input) at some times. The `unknown` ones replace their columns."""

    times: np.ndarray
    values: np.ndarray
    unknown: tuple[Unknown, ...] = ()


@dataclass(frozen=True)
class Flow:
    """Steps vectors (batch, size) that hold a flattened latent state, then the unknown inputs."""

    model: System
    solver: Solver
    inputs: Inputs | None = None
    # It is told each interval's right-hand sides and states, and may raise to stop the work.
    spend: Callable[[int, int], None] | None = None

    @cached_property
    def example(self) -> Tensor:
        """A latent state with no batch axis, for its shape and type."""
        return self.model.dynamics.encode(self.model.statistics.mean_field[None])[0]

    @property
    def unknown(self) -> tuple[Unknown, ...]:
        return self.inputs.unknown if self.inputs else ()

    def latents(self, vectors: Tensor) -> Tensor:
        example = self.example
        return vectors[:, : example.numel()].reshape(-1, *example.shape).to(example.dtype)

    def vectors(self, latents: Tensor) -> Tensor:
        """With the unknown inputs at the centres of their priors."""
        return torch.nn.functional.pad(latents.flatten(1).double(), (0, len(self.unknown)))

    def states(self, vectors: Tensor) -> Tensor:
        return self.model.dynamics.decode(self.latents(vectors))

    def input_values(self, vectors: Tensor, known: Tensor) -> Tensor:
        """The inputs (batch, input), with each vector's own unknown ones put into `known`."""
        known = known.expand(len(vectors), -1).clone()
        for unknown, own in zip(self.unknown, vectors[:, self.example.numel() :].T, strict=True):
            known[:, unknown.column] = unknown.value(own)
        return known

    def known_inputs(self, times: np.ndarray) -> Tensor | None:
        if self.inputs is None:
            return None
        values = resample(self.inputs.times, self.inputs.values, self.solver.smooth_inputs, times)
        return torch.tensor(values, dtype=torch.float64, device=self.model.device)

    def _knots(self, times: np.ndarray) -> np.ndarray:
        """The times, and those between them at which an input or a forcing field changes."""
        own = times[:0]
        if self.inputs:
            first, last = np.searchsorted(self.inputs.times, times[[0, -1]], "right")
            own, values = (
                self.inputs.times[first:last],
                self.inputs.values[max(first - 1, 0) : last],
            )
            if not any(self.solver.smooth_inputs):
                changed = np.abs(np.diff(values, axis=0, prepend=values[:1])).sum(1) > 0
                own = own[changed[len(changed) - len(own) :]]
        if self.model.forcing:
            own = np.union1d(own, self.model.forcing.source.times)
        if len(times) < 2 or not len(own):
            return times
        # A change that round-off alone parts from one of the times belongs to that time.
        after = np.searchsorted(times, own).clip(1, len(times) - 1)
        gaps = np.minimum(own - times[after - 1], times[after] - own)
        return np.union1d(times, own[gaps > 1e-6 * (times[after] - times[after - 1])])

    def stepper(self, times: np.ndarray) -> Callable[[Tensor, int], Tensor]:
        """A function that takes vectors from `times[index]` to the next time. It is differentiable.

        If an adaptive solver gives up, the whole batch becomes NaN.
        """
        knots, solver, size = self._knots(times), self.solver, self.example.numel()
        rows, clock = np.searchsorted(knots, times), torch.tensor(knots, device=self.model.device)
        counts = [solver.substeps(interval) for interval in np.diff(knots).tolist()]
        require(
            sum(counts) <= _MOST_STEPS,
            f"These times span {sum(counts):.3g} solver steps, and the limit is {_MOST_STEPS:.0e}. "
            "Check their unit, or give a shorter span.",
        )
        # Round-off must not make a held input switch an interval late.
        slack = 0 if any(solver.smooth_inputs) else 1e-6 * np.diff(knots, append=knots[-1])
        known = self.known_inputs(knots + slack)
        pieces = None if known is None else solver.between(clock, known[None])
        field, tableau = self.model.dynamics.bind(), TABLEAUS.get(solver.method, TABLEAUS["rk4"])
        stages = _ADAPTIVE_CALLS if solver.is_adaptive else len(tableau.weights)
        recompute = torch.is_grad_enabled() and sum(counts) * size > _STORED_VALUES

        def step(vectors: Tensor, index: int) -> Tensor:
            latents, count = self.latents(vectors), len(vectors)
            for knot in range(rows[index], rows[index + 1]):
                inputs, part = None, slice(knot, knot + 1)
                if self.spend:
                    self.spend(stages * counts[knot], count)
                if pieces is not None:
                    inputs = pieces[:, part].expand(count, *[-1] * (pieces.ndim - 1)).clone()
                    levels = inputs if inputs.ndim == 3 else inputs[:, :, 0]
                    for unknown, own in zip(self.unknown, vectors[:, size:].T, strict=True):
                        levels[:, 0, unknown.column] = unknown.value(own)
                span, latents = (
                    clock[knot : knot + 2].expand(count, -1),
                    self._forced(latents, knots[knot]),
                )
                try:
                    (latents,) = solver.segment(
                        field, latents, span, inputs, recompute, None, counts[part]
                    )
                except SolverError:
                    return vectors * torch.nan
            latents = self._forced(latents, times[index + 1])
            return torch.cat([latents.flatten(1).double(), vectors[:, size:]], 1)

        return step

    def _forced(self, latents: Tensor, time: float) -> Tensor:
        if (forcing := self.model.forcing) is None:
            return latents
        dynamics = self.model.dynamics
        return dynamics.revise(latents, forcing.into(dynamics.decode(latents), time))

    def path(self, vectors: Tensor, times: np.ndarray) -> Iterator[Tensor]:
        """The vectors at each of `times`, from these ones at the first."""
        yield vectors
        if len(times) > 1:
            step = self.stepper(times)
            for index in range(len(times) - 1):
                yield (vectors := step(vectors, index))

    def quickened(self, vector: Tensor, times: np.ndarray, limit: float | None = None) -> Flow:
        """The flow with the longest accurate step, up to `limit`, for crossing these times."""
        usual = float(np.median(np.diff(times))) if len(times) > 1 else 0
        return self.with_step(self.longest_step(vector, times[0], min(usual, limit or usual)))

    def with_step(self, step: float | None) -> Flow:
        """The flow with a longer step than the model's own, or with its own for None."""
        own = self.model.solver
        if step is None or own.max_step is None or step <= own.max_step:
            return replace(self, solver=own)
        # At long steps, the higher order repays its extra stage.
        method = "rk4" if own.method == "ssprk3" else own.method
        return replace(self, solver=replace(own, method=method, max_step=step))

    @torch.no_grad()
    def longest_step(self, vector: Tensor, time: float, limit: float) -> float | None:
        """The longest step up to `limit` that gives the model's own rollout from this vector.

        A model steps as finely as its training data was saved, which is often far finer than
        accuracy needs. The start is roughened, to excite any mode that a long step would amplify.
        """
        own, best = self.with_step(None), None
        if own.solver.is_adaptive or own.solver.max_step is None:
            return None
        draws = torch.randn(vector.shape, generator=torch.Generator().manual_seed(0)).to(vector)
        start = (vector * (1 + _STEP_TOLERANCE * draws))[None]
        step, exact, reached = 2 * own.solver.max_step, start, time
        while step < min(1.9 * limit, _LONGEST_STEP * own.solver.max_step):
            length = min(step, limit)
            end = time + _TRIAL_STEPS * length
            *_, exact = own.path(exact, np.array([reached, end]))
            *_, rough = self.with_step(length).path(start, np.array([time, end]))
            if not (rough - exact).norm() <= _STEP_TOLERANCE * (exact - start).norm():
                break
            best, step, reached = length, 2 * step, end
            if length == limit:
                break
        return best
