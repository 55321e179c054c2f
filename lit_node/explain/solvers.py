"""The same model under other solvers: has it learned the dynamics, or its solver's error?"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_node.data.trajectory import Trajectory
from lit_node.explain.subject import Subject
from lit_node.model.dynamics import Dynamics
from lit_node.model.model import Model
from lit_node.numerics.exponential import ORDERS, Semilinear
from lit_node.numerics.integrate import Solver, spectral_radius

# Snapshots that each solver rolls out. A field's steps cost far more.
_COMPARED, _FIELD_COMPARED = 100, 25
# RK4 with steps this many times shorter has 4,096 times less error, and counts as converged.
_CONVERGED = 8
# A model has learned its solver's error if it misses the data by this factor more when converged,
# and by more than a negligible number of standard deviations.
_WORSE, _NEGLIGIBLE = 3, 1e-4
# States of the data at which the Jacobian is taken.
_JACOBIANS, _FIELD_JACOBIANS = 32, 4


class _Counted(Dynamics):
    """Dynamics that count their calls."""

    def __init__(self, inner: Dynamics) -> None:
        super().__init__()
        self.encode, self.decode, self.state_rate = inner.encode, inner.decode, inner.state_rate  # type: ignore[method-assign]
        self.field, self.calls = inner.bind(), 0

    def rhs(self, latent: Tensor, time: Tensor, inputs: Tensor | None) -> Tensor:
        self.calls += 1
        return self.field(latent, time, inputs)


def compared(subject: Subject) -> Trajectory:
    return subject.first.between(0, _COMPARED if subject.is_small else _FIELD_COMPARED)


def path_of(model: Model, part: Trajectory) -> Tensor:
    """The model's states at the times of `part`, from its first; NaN after a blow-up."""
    start, times = torch.tensor(part.states[:1]), torch.tensor(part.times)
    steps = model.driven_by(part).stream(start, times, part.input_tensor())
    return torch.cat([step.states for step in steps])


def distance(subject: Subject, path: Tensor, other: Tensor) -> float:
    """RMS, in standard deviations of the data. It is infinite if `path` blows up."""
    misses = ((path - other) / subject.spread).square()
    return np.inf if path.isnan().flatten(1).all(1).any() else float(misses.nanmean().sqrt())


@torch.no_grad()
def compare_solvers(subject: Subject) -> dict[str, Any]:
    """Over the first trajectory's start. Errors are RMS, in standard deviations of the data."""
    model, part = subject.model, compared(subject)
    own, truth = model.solver, torch.from_numpy(part.states[:])
    interval = float(np.median(np.diff(part.times)))
    step = interval / own.substeps(interval)
    converged = Solver("rk4", step / _CONVERGED)
    others = [Solver(name, step / k) for name in ("euler", "ssprk3", "rk4") for k in (1, 4)]
    solvers = dict.fromkeys([converged, own, *others, Solver("dopri5")])
    if own.method == "rosenbrock":  # explicit steps would take hours, or blow up
        finer = replace(own, rtol=own.rtol / _CONVERGED**2, atol=own.atol / _CONVERGED**2)
        converged, solvers = finer, dict.fromkeys([finer, own])
    exponential = own.method in ORDERS and isinstance(model.dynamics.bind(), Semilinear)
    if exponential:  # its linear part may be too stiff for any explicit step
        converged = Solver("etdrk4", step / _CONVERGED)
        solvers = dict.fromkeys([converged, own, *(Solver(name, step) for name in ORDERS)])

    rows: dict[Solver, dict[str, Any]] = {}
    reference = None
    for solver in solvers:
        counted = _Counted(model.dynamics)
        stepper = replace(solver, smooth_inputs=own.smooth_inputs)
        dynamics = model.dynamics if exponential else counted
        states = path_of(replace(model, dynamics=dynamics, solver=stepper), part)
        if exponential:  # counting would hide the linear part from the solver
            counted.calls = 1 + solver.stages * sum(solver.plan(torch.tensor(part.times)[None]))
        reference = states if reference is None else reference
        rows[solver] = {
            "solver": solver.method,
            "step": solver.max_step,
            "own": solver == own,
            "calls": counted.calls,
            "error": distance(subject, states, truth),
            "change": distance(subject, states, reference),
        }
    exact, trained = rows[converged]["error"], rows[own]["error"]
    return {
        "rollouts": list(rows.values()),
        "learned_solver_error": bool(exact > max(_WORSE * trained, _NEGLIGIBLE)),
        **_local_rates(subject),
    }


def _local_rates(subject: Subject) -> dict[str, Any]:
    """At samples of the data: the fastest rate, its ratio to the slowest, and the largest slope."""
    field, dynamics = subject.field(subject.space), subject.model.dynamics
    picks = np.linspace(0, len(subject.sample) - 1, _JACOBIANS).astype(int)
    slopes = np.nan_to_num(field.jacobian(subject.space.project(subject.sample[picks])))
    # In ranges of the data, so that the Lipschitz bound does not depend on the variables' units.
    slopes = slopes * field.extent / field.extent[:, None]
    rates = np.abs(np.linalg.eigvals(slopes))
    # A mode that hardly moves over the data's span does not set the length of a run.
    stiffness = rates.max(1) / np.maximum(rates.min(1), 1 / subject.duration)
    fastest = float(rates.max())
    if not subject.is_small:
        states = torch.from_numpy(subject.sample[picks[:: _JACOBIANS // _FIELD_JACOBIANS]]).reshape(
            -1, *subject.layout.shape
        )
        times = torch.full((len(states),), field.time, dtype=torch.float64)
        inputs = (
            None if field.inputs is None else torch.tensor(field.inputs).expand(len(states), -1)
        )
        fastest = spectral_radius(dynamics.bind(), dynamics.encode(states), times, inputs)
        stiffness = fastest / np.maximum(rates.min(1), 1 / subject.duration)
    return {
        "fastest_rate": fastest,
        "stiffness": max(1.0, float(stiffness.max())),
        "lipschitz": max(fastest, float(np.linalg.norm(slopes, 2, axis=(1, 2)).max())),
    }
