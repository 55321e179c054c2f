"""The user's own terms of the rate, which a network's are added to."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from lit_node.data.layout import Layout
from lit_node.data.profile import Profile
from lit_node.support.errors import UserError, require

# Each parameter costs a rollout or a column in every step of the fit.
_MOST_IN_TABLES, _MOST_IN_FIELDS = 100, 12
# (channel, its order along each axis) -> that derivative, in the data's units.
Derivative = Callable[[int, tuple[int, ...]], Tensor]


class Values:
    """What the user's module is called with. `values[name]` is a variable, a hidden state, an input
    or a coordinate, in the data's units and shaped to broadcast to (batch, *space)."""

    def __init__(self, named: dict[str, Tensor], layout: Layout, derive: Derivative | None) -> None:
        self._named, self._layout, self._derive = named, layout, derive

    def __getitem__(self, name: str) -> Tensor:
        require(
            name in self._named,
            f"The physics asks for {name!r}. The data has {list(self._named)}. Use one of those, "
            "or list it in the module's `hidden`.",
        )
        return self._named[name]

    def derivative(self, name: str, *axes: str) -> Tensor:
        """Of a variable, once along each of `axes`: derivative("T", "x", "x") is T_xx."""
        names, own = self._layout.names, self._layout.geometry.axis_names
        require(self._derive, "The physics asks for a derivative in space, and a table has none.")
        require(
            name in names and set(axes) <= set(own) and len(axes) <= 4,
            f"The physics asks for a derivative of {name!r} along {list(axes)}. It can be taken of "
            f"{list(names)}, along {list(own)}, up to four times.",
        )
        assert self._derive
        return self._derive(names.index(name), tuple(map(axes.count, own))) if axes else self[name]

    def laplacian(self, name: str) -> Tensor:
        axes = self._layout.geometry.axis_names or ("",)
        first, *others = (self.derivative(name, axis, axis) for axis in axes)
        return sum(others, first)


class Physics(nn.Module):
    """Holds the user's module, which maps `Values` to a dict of rates by variable.

    Its parameters are fitted by least squares, so none requires a gradient. `guesses` are the
    values that they began with, and `errors` their standard errors.
    """

    guesses: Tensor
    errors: Tensor
    mean: Tensor
    scale: Tensor

    def __init__(self, module: nn.Module, layout: Layout) -> None:
        super().__init__()
        self.module, self.layout = module.double(), layout
        hidden = getattr(module, "hidden", {})
        require(
            isinstance(hidden, Mapping)
            and all(isinstance(each, int | float) and each for each in hidden.values())
            and not set(hidden) & {*layout.names, *layout.input_names},
            "The physics' `hidden` must give each hidden state a new name and a typical value "
            "other than 0, such as {'upper': 5.0}.",
        )
        self.hidden, self.names = dict(hidden), [*layout.names, *hidden]
        # The mark outlasts `requires_grad`, for a module that is used in a second model.
        marked = [name for name, each in module.named_parameters() if each.requires_grad]
        self.fitted: list[str] = vars(module).setdefault("_fitted_names", marked)
        module.requires_grad_(False)
        self.register_buffer("guesses", self.values.clone())
        self.register_buffer("errors", torch.full_like(self.guesses, torch.nan))
        self.register_buffer("mean", torch.zeros(layout.channels, dtype=torch.float64))
        self.register_buffer("scale", torch.ones(layout.channels, dtype=torch.float64))
        most = _MOST_IN_FIELDS if layout.geometry.ndim else _MOST_IN_TABLES
        require(
            len(self.guesses) <= most,
            f"The physics has {len(self.guesses)} numbers to fit, and the limit is {most}. Give "
            "some requires_grad=False, or train it as --model.network.",
        )

    def calibrate(self, states: Tensor, profile: Profile) -> None:
        self.mean.copy_(profile.statistics.mean)
        self.scale.copy_(profile.statistics.scale)
        if carrier := self._modules.get("carrier"):
            carrier.calibrate(states, profile)  # type: ignore[operator]

    @property
    def _parameters_fitted(self) -> list[Tensor]:
        return [self.module.get_parameter(name) for name in self.fitted]

    @property
    def values(self) -> Tensor:
        parts = [each.detach().flatten() for each in self._parameters_fitted]
        return torch.cat(parts) if parts else torch.zeros(0, dtype=torch.float64)

    @property
    def sizes(self) -> Tensor:
        """The order of magnitude that each parameter was given."""
        return torch.where(self.guesses != 0, self.guesses.abs(), 1)

    def put(self, values: Tensor) -> None:
        own = self._parameters_fitted
        for each, part in zip(own, values.split([p.numel() for p in own]), strict=False):
            each.data.copy_(part.view_as(each))

    def estimates(self) -> dict[str, tuple[float, float]]:
        """By name, each value and its standard error. An array's entries are `name[i]`."""
        labels = [
            f"{name}[{at}]" if each.numel() > 1 else name
            for name, each in zip(self.fitted, self._parameters_fitted, strict=True)
            for at in range(each.numel())
        ]
        pairs = zip(self.values.tolist(), self.errors.tolist(), strict=True)
        return dict(zip(labels, pairs, strict=True))

    def forward(
        self,
        state: Tensor,
        inputs: Tensor | None,
        places: Mapping[str, Tensor] | None = None,
        derive: Derivative | None = None,
    ) -> Tensor:
        """The rates (batch, *space, variable) of states in the data's units, hidden ones last."""
        named = dict(zip(self.names, state.unbind(-1), strict=True))
        if inputs is not None:
            columns = inputs.to(state).reshape(len(inputs), *[1] * (state.ndim - 2), -1)
            named |= dict(zip(self.layout.input_names, columns.unbind(-1), strict=True))
        rates: Any = self.module(Values({**(places or {}), **named}, self.layout, derive))
        require(
            isinstance(rates, Mapping) and set(rates) <= set(self.names),
            f"The physics must return a dict of rates, whose keys are among {self.names}.",
        )
        zero = torch.zeros_like(state[..., 0])
        try:
            return torch.stack([(zero + rates.get(n, 0)).view_as(zero) for n in self.names], -1)
        except RuntimeError as error:
            raise UserError("Each rate of the physics must have a variable's shape.") from error
