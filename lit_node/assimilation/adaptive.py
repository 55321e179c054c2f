"""The default policy: sensors go where error is expected."""

import math

import torch
from torch import Tensor

from lit_node.assimilation.background import BackgroundVariance
from lit_node.assimilation.policies import Policy
from lit_node.assimilation.space import ObservationSpace

# Steps of this fraction fill an interval more evenly than those of any other.
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2
# Sensor density grows as the variance to this power. It is below 1 because sensors that crowd
# together read much the same error.
_DENSITY_EXPONENT = 0.8


class Adaptive(Policy):
    """Systematic sampling in proportion to the background variance, along a tour of the domain.

    With C the running sum of (diag B)^0.8 along the tour, sensor k of n lies where C reaches
    (k + phase) / n of its total. The phase advances by the golden ratio at each correction, so
    the sensors seldom repeat. Nothing is ranked, so a small change in B moves a sensor to a
    neighbour at most.
    """

    uses_background = True

    def __init__(self, space: ObservationSpace, background: BackgroundVariance) -> None:
        super().__init__(space)
        self.background, self.phase = background, 0.0
        channels = torch.arange(space.channels)[:, None]
        tour = (space.geometry.tour * space.channels + channels).flatten().to(space.device)
        self.tour = tour[space.usable[tour]]

    def select(self) -> Tensor:
        budget = self.space.budget
        running = (
            self.background.variance[self.tour].log_().mul_(_DENSITY_EXPONENT).exp_().cumsum(0)
        )
        self.phase = (self.phase + _GOLDEN_RATIO) % 1
        ranks = torch.arange(budget, device=running.device)
        marks = (ranks.double() + self.phase) * (running[-1] / budget)
        # Sensors that fall on one point move on to the next free ones.
        offsets = (torch.searchsorted(running, marks) - ranks).cummax(0).values
        return self.tour[offsets.clamp(max=len(self.tour) - budget) + ranks]
