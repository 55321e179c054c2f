"""The reduced model that `fit` keeps when it predicts the validation data better."""

import math

import torch
from torch import Tensor, nn

from lit_node.data.layout import Layout
from lit_node.data.profile import Profile
from lit_node.networks.base import Network
from lit_node.numerics.reduced import InputMap, Reference, products
from lit_node.support.errors import UserError, require_at_least


class ReducedNetwork(Network):
    """Operator inference (Peherstorfer and Willcox, 2016) about a reference path.

    The state's POD coefficients are m(t, inputs) + b. The reference m is zero, a periodic cycle,
    or an interpolation between the training runs. The first `rank` values of the anomaly follow

        db/dt = c + A b + B inputs + N (inputs x b) + H (b x b),

    and the rest of the state fades towards the reference. Outside a ball that holds the training
    anomalies well within it, b is drawn back, so that no rollout grows without bound.

    It is fitted in closed form by `lit_node.evaluation.reduced`, which sets these sizes.

    Args:
        modes: POD modes of the training split.
        rank: How many of them have dynamics of their own.
        terms: Of the polynomial.
        knots: Of the reference's splines.
        splines: How many splines the reference blends.
        forcings: POD coefficients of the fields that the data gives, which act as inputs.
    """

    centre: Tensor
    basis: Tensor
    weights: Tensor
    forcing: Tensor
    rate_scale: Tensor
    pairs: Tensor
    operators: Tensor
    fading: Tensor
    radius: Tensor
    pull: Tensor

    def __init__(
        self,
        modes: int = 1,
        rank: int = 0,
        terms: int = 0,
        knots: int = 2,
        splines: int = 1,
        forcings: int = 0,
    ) -> None:
        super().__init__()
        require_at_least(0, modes=modes, rank=rank, terms=terms, knots=knots, splines=splines)
        require_at_least(0, forcings=forcings)
        self.modes, self.rank, self.terms = modes, rank, terms
        self.intervals, self.splines, self.forcings = knots - 1, splines, forcings

    def size_for(self, profile: Profile) -> None:
        raise UserError(
            "ReducedNetwork is not trained. `fit` makes one when the network loses to a baseline; "
            "choose another --model.network."
        )

    def build(self, layout: Layout) -> None:
        inputs, splines = len(layout.input_names) + self.forcings, self.splines
        large = {
            "centre": (layout.dof,),
            "basis": (self.modes, layout.dof),
            "weights": (layout.dof,),
            "forcing": (self.forcings, layout.dof),
            "rate_scale": (layout.channels,),
            "cubics": (self.intervals, 4, splines, self.modes),
        }
        precise = {
            "operators": (self.terms, self.rank),
            "knots": (self.intervals + 1,),
            "centres": (splines, inputs),
            "blend": (splines + math.comb(inputs + 2, 2), splines),
            **dict.fromkeys((*InputMap._fields, "used"), (inputs,)),
            **dict.fromkeys(("period", "order", "fading", "radius", "pull"), ()),
        }
        for shapes, dtype in (large, torch.float32), (precise, torch.float64):
            for name, shape in shapes.items():
                self.register_buffer(name, torch.zeros(shape, dtype=dtype))
        self.register_buffer("pairs", torch.zeros(2, self.terms, dtype=torch.long))

    def forward(self, state: Tensor, time: Tensor, inputs: Tensor | None) -> Tensor:
        fluctuation = state.flatten(1) - self.centre
        known = (fluctuation @ self.forcing.T).double()
        known = known if inputs is None else torch.cat([inputs.double(), known], 1)
        known = InputMap(*map(self.get_buffer, InputMap._fields)).apply(known)
        path, slope = Reference(*map(self.get_buffer, Reference._fields)).at(time.double(), known)
        anomaly = (fluctuation * self.weights) @ self.basis[: self.rank].T - path[:, : self.rank]
        size = anomaly.square().sum(1, keepdim=True).clamp(min=self.radius**2).sqrt()
        inside = anomaly * (self.radius / size)
        values = nn.functional.pad(torch.cat([known, inside], 1), (1, 0), value=1)
        own = products(values, self.pairs) @ self.operators - self.pull * (anomaly - inside)
        # All of the state fades in the last line, so what must not is given back here.
        own = nn.functional.pad(own + self.fading * anomaly, (0, self.modes - self.rank))
        modal = (own + slope + self.fading * path).to(state.dtype)
        faded = self.fading * fluctuation * (self.weights > 0)
        return (modal @ self.basis - faded).view_as(state) / self.rate_scale
