"""A right-hand side from elsewhere, as a model."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lit_node.arrays import like, to_tensor
from lit_node.data.geometry import Geometry, Grid
from lit_node.data.layout import Layout
from lit_node.data.statistics import Statistics
from lit_node.dynamics import Dynamics
from lit_node.errors import require, require_at_least
from lit_node.integrate import Solver
from lit_node.model import Model


class FunctionDynamics(Dynamics):
    """Calls f(state), f(state, time), f(t, state) or f(state, time, inputs), with arrays of the
    same kind as `example`."""

    def __init__(self, function: Callable[..., Any], example: Any, batched: bool) -> None:
        super().__init__()
        self.function, self.example, self.batched = function, example, batched
        self.dtype = to_tensor(example).dtype
        signature = inspect.signature(
            function.forward if isinstance(function, nn.Module) else function
        )
        needed = [
            name
            for name, each in signature.parameters.items()
            if each.default is each.empty
            and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        ]
        self.takes_time = len(needed) > 1
        self.time_first = self.takes_time and needed[0].strip("_") in ("t", "time", "")

    def _call(self, state: Tensor, time: Tensor, inputs: Tensor | None) -> Tensor:
        arguments = [like(self.example, state.to(self.dtype))]
        if self.takes_time:
            now = time.to(self.dtype) if isinstance(self.example, Tensor) else float(time)
            arguments.insert(0 if self.time_first else 1, now)
        if inputs is not None:
            arguments.append(like(self.example, inputs.to(self.dtype)))
        rate = to_tensor(self.function(*arguments))
        require(
            rate.shape == state.shape,
            f"The right-hand side turned a state of shape {tuple(state.shape)} into "
            f"{tuple(rate.shape)}. It must return d state / dt, in the same shape.",
        )
        return rate.to(state)

    def rhs(self, latent: Tensor, time: Tensor, inputs: Tensor | None) -> Tensor:
        if self.batched and not (self.takes_time and (time != time[0]).any()):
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
    substeps: int = 1,
    batched: bool = False,
    names: Sequence[str] | None = None,
    inputs: np.ndarray | None = None,
) -> Model:
    """A model for states like `state`, whose scales come from that state alone."""
    require_at_least(1, substeps=substeps)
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
    model = Model(dynamics, layout, Solver(solver, interval / substeps), statistics)
    statistics.interval.fill_(interval)
    with torch.no_grad():
        rate = to_tensor(model.rhs(state, times[0], inputs)).reshape(-1, channels)
    statistics.rate_scale.copy_(rate.square().nanmean(0).sqrt())
    return model
