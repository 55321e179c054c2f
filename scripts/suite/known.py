"""Known parts of the suite's equations, for `--model.physics`."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus


def _guess(value: float) -> nn.Parameter:
    return nn.Parameter(torch.tensor(float(value)))


class Tanks(nn.Module):
    """Two tanks, one above the other, whose levels are in volts of a sensor that ends at 10.

    A tank drains by Bernoulli's law, with a loss in proportion to its level. What the pump brings
    above the brim spills, and a share of the upper tank's spill lands in the lower.
    """

    hidden: ClassVar = {"upper": 5.0}

    def __init__(self) -> None:
        super().__init__()
        self.pump, self.idle, self.area, self.caught = map(_guess, (0.04, 0, 1, 0.5))
        self.drain, self.outlet = _guess(0.05), _guess(0.05)
        self.drain_loss, self.outlet_loss = _guess(0.002), _guess(0.002)

    def forward(self, values: Any) -> dict[str, Tensor]:
        upper, lower = values["upper"], values["y"]
        flow = self.drain * softplus(upper, 20).sqrt() + self.drain_loss * upper
        out = self.outlet * softplus(lower, 20).sqrt() + self.outlet_loss * lower
        spill = [0.5 * softplus(level - 10, 10) for level in (upper, lower)]
        return {
            "upper": self.pump * (values["u"] - self.idle) - flow - spill[0],
            "y": self.area * (flow + self.caught * spill[0]) - out - spill[1],
        }


class Diffusion(nn.Module):
    """The plate's heat conduction, whose true strength is 1."""

    def __init__(self) -> None:
        super().__init__()
        self.strength = _guess(0.3)

    def forward(self, values: Any) -> dict[str, Tensor]:
        return {"T": self.strength / values["Pe"] * values.laplacian("T")}
