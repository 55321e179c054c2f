"""The channels that the data gives a rollout as it goes: forcing fields, and static ones."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lit_node.data.trajectory import Trajectory

# A time counts as a snapshot's within this share of an interval, which allows for round-off.
_SAME_TIME = 1e-6


@dataclass(frozen=True)
class Forcing:
    """Like an input, a given field keeps its value until the next snapshot, and its last for ever.

    Within an interval the model carries it on as it does any channel.
    """

    source: Trajectory

    def into(self, states: Tensor, time: float) -> Tensor:
        """The states, with the given channels as the data has them at this time."""
        layout, times = self.source.layout, self.source.times
        slack = _SAME_TIME * np.ptp(times) / len(times)
        row = max(0, int(np.searchsorted(times, time + slack, side="right")) - 1)
        values = torch.from_numpy(self.source.states[row]).to(states)
        given = torch.tensor([name in layout.given for name in layout.names], device=states.device)
        return torch.where(given & ~values.isnan(), values, states)
