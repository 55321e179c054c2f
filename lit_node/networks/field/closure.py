"""What products of derivatives cannot express: shocks, unresolved scales, saturating reactions."""

import numpy as np
import torch
from torch import Tensor, nn

from lit_node.data.calculus import Calculus
from lit_node.networks.field.terms import Factor, Factors, orders_along

# Of the piecewise linear functions of the wave number.
_KNOTS = 24


def _perceptron(inputs: int, width: int, outputs: int) -> nn.Sequential:
    """It starts as zero, so that switching it on changes nothing."""
    last = nn.Linear(width, outputs)
    nn.init.zeros_(last.weight)
    nn.init.zeros_(last.bias)
    return nn.Sequential(
        nn.Linear(inputs, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU(), last
    )


class Closure(nn.Module):
    """A finite-volume scheme with learned fluxes, and a learned source.

        du/dt = S(z) - div F,    F = A(z-, z+) - B(z-, z+) (u+ - u-),

    where - and + are the two sides of a face, and z holds the channels, their slopes, their
    potentials' slopes and the inputs. A, B and S are perceptrons. What leaves one cell enters the
    next, so only S can change a total.
    """

    size: Tensor
    means: Tensor

    def __init__(self, ndim: int, channels: int, inputs: int, width: int) -> None:
        super().__init__()
        slopes = [orders_along(ndim, axis) for axis in range(ndim)]
        kinds = [("channel", orders) for orders in [orders_along(ndim), *slopes]]
        kinds += [("potential", orders) for orders in slopes if ndim > 1]
        self.features = [Factor(k, c, o) for k, o in kinds for c in range(channels)]  # type: ignore[arg-type]
        count = len(self.features) + inputs
        self.fluxes = nn.ModuleList(_perceptron(2 * count, width, 2 * channels) for _ in slopes)
        self.source = _perceptron(count, (width + 1) // 2, channels)
        self.register_buffer("means", torch.zeros(count, *[1] * ndim))
        # Of the rate that is left to explain, so that one learning rate suits any problem.
        self.register_buffer("size", torch.ones(()))

    def forward(self, factors: Factors, inputs: Tensor | None, with_source: bool) -> Tensor:
        calculus, state = factors.calculus, factors.padded
        columns = [factors(each) for each in self.features]
        if inputs is not None:
            columns.append(inputs.reshape(*inputs.shape, *[1] * calculus.ndim))
            columns[-1] = columns[-1].expand(-1, -1, *state.shape[2:])
        features, channels = torch.cat(columns, 1) - self.means, state.shape[1]
        rate: Tensor | float = 0.0
        if with_source:
            rate = self.source(calculus.crop(features).movedim(1, -1)).movedim(-1, 1)
        for axis, perceptron in enumerate(self.fluxes):
            before, after = calculus.sides(features, axis)
            jump = after - before
            both = torch.cat([(before + after) / 2, jump], 1).movedim(1, -1)
            central, viscosity = perceptron(both).movedim(-1, 1).chunk(2, 1)
            flux = torch.addcmul(central, viscosity, jump[:, :channels], value=-1)
            rate = rate + calculus.net_inflow(flux, axis)
        return self.size * rate


class WaveFilters(nn.Module):
    """On a periodic grid, free functions of the wave vector k, for each channel.

    One multiplies the nonlinear terms, and one adds to the linear part. They learn a solver's own
    filters and operators that are not local, such as a fractional Laplacian.
    """

    def __init__(self, ndim: int, channels: int) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.zeros(channels, _KNOTS * (1 + ndim)))
        self.symbol = nn.Parameter(torch.zeros_like(self.gain))

    def forward(self, calculus: Calculus) -> tuple[Tensor, Tensor]:
        shapes = calculus.table("wave shapes", lambda: _wave_shapes(calculus))
        gain, symbol = (torch.tensordot(p.to(shapes), shapes, 1) for p in (self.gain, self.symbol))
        return 1 + gain, symbol


def _wave_shapes(calculus: Calculus) -> np.ndarray:
    """Hat functions of |k|, alone and times i k / |k| along each axis, so that fields stay real."""
    waves = np.stack(
        np.meshgrid(*(a.waves / a.size for a in calculus.periodic.values()), indexing="ij")
    )
    length = np.linalg.norm(waves, axis=0)
    # The knots crowd towards the long waves, which hold most of the energy.
    position = np.sqrt(length / length.max()) * (_KNOTS - 1)
    hats = (1 - np.abs(np.subtract.outer(np.arange(_KNOTS), position))).clip(min=0)
    directions = [
        np.ones_like(length),
        *(1j * waves * (np.abs(waves) < 0.5) / length.clip(min=1e-30)),
    ]
    return np.concatenate([hats * each for each in directions])
