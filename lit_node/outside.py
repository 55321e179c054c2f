"""A right-hand side from elsewhere, as a model."""

import inspect
from collections.abc import Callable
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
    """Calls f(state), f(state, time) or f(t, state) with arrays of the same kind as `example`."""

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

    def _call(self, state: Tensor, time: Tensor) -> Tensor:
        arguments = [like(self.example, state.to(self.dtype))]
        if self.takes_time:
            now = time.to(self.dtype) if isinstance(self.example, Tensor) else float(time)
            arguments.insert(0 if self.time_first else 1, now)
        rate = to_tensor(self.function(*arguments))
        require(
            rate.shape == state.shape,
            f"The right-hand side turned a state of shape {tuple(state.shape)} into "
            f"{tuple(rate.shape)}. It must return d state / dt, in the same shape.",
        )
        return rate.to(state)

    def rhs(self, latent: Tensor, time: Tensor, inputs: Tensor | None) -> Tensor:
        if self.batched:
            return self._call(latent, time[0])
        return torch.stack([self._call(*pair) for pair in zip(latent, time, strict=True)])


def wrap(
    function: Callable[..., Any],
    state: Any,
    times: np.ndarray,
    geometry: Geometry | None = None,
    solver: str = "rk4",
    substeps: int = 1,
    batched: bool = False,
) -> Model:
    """A model for states like `state`, whose scales come from that state alone."""
    require_at_least(1, substeps=substeps)
    *space, channels = np.shape(state)
    if geometry is None:
        axes = {name: np.arange(size) for name, size in zip("xyz", space, strict=False)}
        geometry = Grid(axes) if space else Geometry.single_point()
    layout = Layout(geometry, tuple(f"x{number}" for number in range(channels)))
    statistics, interval = Statistics(layout), float(np.median(np.diff(times)))
    dynamics = FunctionDynamics(function, state, batched)
    model = Model(dynamics, layout, Solver(solver, interval / substeps), statistics)
    statistics.interval.fill_(interval)
    with torch.no_grad():
        rate = to_tensor(model.rhs(state, times[0])).reshape(-1, channels)
    statistics.rate_scale.copy_(rate.square().nanmean(0).sqrt())
    return model
