"""A right-hand side from elsewhere, as a model."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lit_node.data.geometry import Geometry, Grid
from lit_node.data.layout import Layout
from lit_node.data.statistics import Statistics
from lit_node.data.trajectory import Case, Trajectory
from lit_node.model.dynamics import Dynamics
from lit_node.model.model import Model
from lit_node.numerics.integrate import Solver
from lit_node.support.arrays import like, to_tensor
from lit_node.support.errors import require, require_at_least
from lit_node.support.signatures import takes

_MAX_SUBSTEPS = 100_000
# Step doubling accepts this error per unit of change. Errors add up along a rollout, and this
# leaves them below 0.01% after the state has moved a thousand times its own size.
_TOLERANCE = 1e-7
# In machine epsilons of the function's own type. No shorter step can remove this error.
_ROUND_OFF = 4
# These bound the time that the choice takes, and the time of the rollouts that follow.
_CHECKED_INTERVALS, _MAX_CHOSEN_SUBSTEPS = 32, 256


class FunctionDynamics(Dynamics):
    """Calls f(state), f(state, time), f(t, state) or f(state, time, inputs), with arrays of the
    same kind as `example`."""

    def __init__(self, function: Callable[..., Any], example: Any, batched: bool) -> None:
        super().__init__()
        # A module wants tensors of its own type, whatever the data is held in.
        if isinstance(function, nn.Module):
            example = next(function.parameters(), to_tensor(example)).detach()
        self.function, self.example, self.batched = function, example, batched
        self.dtype = to_tensor(example).dtype
        self.order = takes(function)
        self.differentiable = isinstance(example, Tensor)

    def _call(self, state: Tensor, time: Tensor, inputs: Tensor | None) -> Tensor:
        given = {
            "state": like(self.example, state.to(self.dtype)),
            "time": time.to(self.dtype) if isinstance(self.example, Tensor) else float(time),
            "inputs": None if inputs is None else like(self.example, inputs.to(self.dtype)),
        }
        rate = to_tensor(self.function(*(given[name] for name in self.order)))
        require(
            rate.shape == state.shape,
            f"The right-hand side turned a state of shape {tuple(state.shape)} into "
            f"{tuple(rate.shape)}. It must return d state / dt, in the same shape.",
        )
        return rate.to(state)

    def rhs(self, latent: Tensor, time: Tensor, inputs: Tensor | None) -> Tensor:
        if self.batched and not ("time" in self.order and (time != time[0]).any()):
            return self._call(latent, time[0], inputs)
        rows = [slice(row, row + 1) if self.batched else row for row in range(len(latent))]
        rates = [
            self._call(latent[r], t, None if inputs is None else inputs[r])
            for r, t in zip(rows, time, strict=True)
        ]
        return torch.stack(rates).view_as(latent)


def wrap(
    function: Callable[..., Any],
    state: Any,
    times: np.ndarray,
    geometry: Geometry | None = None,
    solver: str = "rk4",
    substeps: int | None = None,
    batched: bool = False,
    names: Sequence[str] | None = None,
    inputs: np.ndarray | None = None,
) -> Model:
    """A model for states like `state`, whose scales come from that state alone.

    Without `substeps`, RK4 takes as many as its own error needs, and any other solver takes one.
    """
    require_at_least(1, substeps=substeps)
    require(
        (substeps or 1) <= _MAX_SUBSTEPS,
        f"substeps is {substeps}, and the limit is {_MAX_SUBSTEPS}. Lower it.",
    )
    *space, channels = np.shape(state)
    if geometry is None:
        axes = {name: np.arange(size) for name, size in zip("xyz", space, strict=False)}
        geometry = Grid(axes) if space else Geometry.single_point()
    names = names or [f"x{number}" for number in range(channels)]
    require(len(names) == channels, f"There are {len(names)} names for {channels} variables.")
    input_names = () if inputs is None else tuple(f"input{number}" for number in range(len(inputs)))
    layout = Layout(geometry, tuple(names), input_names)
    statistics, interval = Statistics(layout), float(np.median(np.diff(times)))
    dynamics = FunctionDynamics(function, state, batched)
    model = Model(dynamics, layout, Solver(solver, interval / (substeps or 1)), statistics)
    statistics.interval.fill_(interval)
    with torch.no_grad():
        rate = to_tensor(model.rhs(state, times[0], inputs)).reshape(-1, channels)
    statistics.rate_scale.copy_(rate.square().nanmean(0).sqrt())
    if substeps is None and solver == "rk4":
        held = None if inputs is None else to_tensor(inputs)[None]
        start = statistics.fill(model.checked(state).detach())[None]
        model.solver = Solver(solver, _converged_step(dynamics, start, times, held))
    return model


@torch.no_grad()
def _converged_step(
    dynamics: FunctionDynamics, state: Tensor, times: np.ndarray, inputs: Tensor | None
) -> float:
    """The RK4 step that step doubling accepts all along the function's own rollout from `state`.

    The step is halved until halving it again changes an interval's result by a negligible
    share of the change over that interval. It never looks at any data but the start.
    """
    clock, solver = torch.as_tensor(times), Solver("rk4")
    round_off = _ROUND_OFF * torch.finfo(dynamics.dtype).eps
    step, size = float(np.median(np.diff(times))), float(state.norm())
    shortest, every = step / _MAX_CHOSEN_SUBSTEPS, max(1, len(times) // _CHECKED_INTERVALS)

    def advance(index: int, length: float) -> Tensor:
        span = clock[index + 1, None] - clock[index]
        count = Solver("rk4", length).substeps(float(span))
        return solver.advance(dynamics.rhs, state, clock[index, None], span, count, inputs)

    with np.errstate(all="ignore"):
        for index in range(len(times) - 1):
            coarse = advance(index, step)
            if index % every == 0 or not coarse.norm() <= 2 * size:
                trial = min(step, float(times[index + 1] - times[index]))
                while trial > shortest:
                    fine = advance(index, trial / 2)
                    allowed = _TOLERANCE * (fine - state).norm() + round_off * fine.norm()
                    if (fine - coarse).norm() <= allowed < torch.inf:
                        break
                    coarse = fine
                    step = trial = trial / 2
                size = max(size, float(coarse.norm()))
            if not coarse.isfinite().all():
                break
            state = coarse
    if step <= shortest and state is coarse:
        warnings.warn(
            f"{_MAX_CHOSEN_SUBSTEPS} steps per interval do not resolve this function, which is "
            "stiff or not smooth. Give more substeps, or solver='dopri5'.",
            stacklevel=2,
        )
    return step


def model_and_case(
    rhs: Model | Callable[..., Any],
    truth: Any,
    times: Any,
    initial: Any,
    geometry: Geometry | None,
    solver: str,
    substeps: int | None,
    batched: bool,
) -> tuple[Model, Case, Tensor]:
    """Arrays and a function as the numerics take them, and the state to start from."""
    values, clock = to_tensor(truth).detach().cpu(), to_tensor(times).double().cpu().numpy()
    require(
        clock.shape == values.shape[:1] and len(clock) > 1 and (np.diff(clock) > 0).all(),
        f"times must increase, with one for each of the truth's {len(values)} snapshots.",
    )
    start = values[0] if initial is None else to_tensor(initial).detach().cpu()
    model = rhs
    if not isinstance(model, Model):
        model = wrap(model, like(truth, start), clock, geometry, solver, substeps, batched)
    for state in (values[0], start):
        model.checked(state)
    return model, Case(Trajectory("truth", clock, values.numpy(), model.layout), "test"), start
