"""The parts of a reduced model, which the baselines and `ReducedNetwork` share.

The POD coefficients are a = m(t, inputs) + b: a reference path, and an anomaly whose rate is a
polynomial of at most second degree in itself and the inputs.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

# Beyond this many half-ranges from the middle of the training inputs, the reference stays as it is.
_EXTRAPOLATION = 2.0


class InputMap(NamedTuple):
    """Takes each input, its logarithm or its reciprocal, for `powers` of 1, 0 or -1, and scales
    the training range of that to -1..1."""

    powers: Tensor
    middle: Tensor
    half_range: Tensor

    def apply(self, inputs: Tensor) -> Tensor:
        positive = torch.where(self.powers == 1, 1, inputs).clamp(min=1e-100)
        changed = torch.where(self.powers == 0, positive.log(), 1 / positive)
        return (torch.where(self.powers == 1, inputs, changed) - self.middle) / self.half_range


class Reference(NamedTuple):
    """m(t, inputs): cubic splines in time, blended by a polyharmonic spline in the inputs.

    Attributes:
        knots: The times between which the splines are cubic. Outside, they keep their end values.
        cubics: (interval, power, spline, mode), in the fraction of the interval.
        period: After which the splines repeat, or 0.
        used: 1 for each input that the blend depends on, and otherwise 0.
        centres: (spline, input), the mapped inputs of each spline.
        order: The power of the distance to a centre.
        blend: From `radial_features` to the weight of each spline.
    """

    knots: Tensor
    cubics: Tensor
    period: Tensor
    used: Tensor
    centres: Tensor
    order: Tensor
    blend: Tensor

    def at(self, times: Tensor, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """m and dm/dt, for mapped inputs (time, input), or (1, input) if they never change."""
        knots, repeats = self.knots, self.period > 0
        phases = knots[0] + (times - knots[0]) % torch.where(repeats, self.period, 1)
        times = torch.where(repeats, phases, times).contiguous()
        rows = (torch.searchsorted(knots, times) - 1).clamp(0, len(knots) - 2)
        width = knots.diff()[rows, None]
        unclamped = (times - knots[rows])[:, None] / width
        places = inputs.clamp(-_EXTRAPOLATION, _EXTRAPOLATION) * self.used
        shares = (radial_features(places, self.centres, self.order) @ self.blend).to(self.cubics)
        if len(shares) == 1 and len(times) > len(knots):
            cubics = (shares[0] @ self.cubics)[rows]
        else:
            cubics = (shares[:, None, None] @ self.cubics[rows])[:, :, 0]
        c0, c1, c2, c3 = cubics.double().unbind(1)
        s = unclamped.clamp(0, 1)
        # The slack keeps a solver's stage that is rounded past the last knot on the spline.
        inside = (unclamped - s).abs() < 1e-6
        return c0 + s * (c1 + s * (c2 + s * c3)), inside * (c1 + s * (2 * c2 + 3 * s * c3)) / width


def radial_features(places: Tensor, centres: Tensor, order: Tensor) -> Tensor:
    """|x - centre|^order for each centre, and then the monomials of x up to the second degree."""
    squared = (places[:, None] - centres).square().sum(-1).clamp(min=1e-100)
    padded = torch.nn.functional.pad(places, (1, 0), value=1)
    pairs = torch.triu_indices(padded.shape[1], padded.shape[1], device=places.device)
    return torch.cat([squared ** (order / 2), products(padded, pairs)], 1)


def products(values: Any, pairs: Any) -> Any:
    """The chosen pairs' products, of an array or a tensor. With values [1, inputs, b], they are
    the terms of the anomaly's rate."""
    return values[..., pairs[0]] * values[..., pairs[1]]
