"""The training split's leading POD modes, for assimilation's background covariance."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lit_node.data.layout import Layout
from lit_node.data.statistics import Statistics
from lit_node.data.trajectory import Trajectory, sample_states
from lit_node.numerics.pod import pod

# A few sensors can determine only a few modes, and every checkpoint carries them.
_MODES, _STORED_VALUES = 24, 2**24
# Modes that span much of a small state would say nothing that the state does not.
_VALUES_PER_MODE = 16
# The sample that the modes are taken from.
_SNAPSHOTS, _SAMPLED_VALUES = 200, 2**25


class PodModes(nn.Module):
    """Of the standardised fluctuation: `basis` (mode, dof) and `singular_values`.

    Modes that the data does not have are zero, and so are their singular values.
    """

    basis: Tensor
    singular_values: Tensor

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        count = min(_MODES, layout.dof // _VALUES_PER_MODE, _STORED_VALUES // layout.dof)
        self.register_buffer("basis", torch.zeros(count, layout.dof))
        self.register_buffer("singular_values", torch.zeros(count))

    @staticmethod
    def of(trajectories: Sequence[Trajectory], statistics: Statistics) -> PodModes:
        layout = trajectories[0].layout
        modes = PodModes(layout)
        if (wanted := len(modes.basis)) and not layout.own_mesh:
            sample = sample_states(trajectories, min(_SNAPSHOTS, _SAMPLED_VALUES // layout.dof + 1))
            found = pod(
                (statistics.fill(sample) - statistics.mean_field) / statistics.scale, wanted
            )
            count = min(found.significant, wanted)
            modes.basis[:count] = found.basis[:, :count].T
            modes.singular_values[:count] = found.singular_values[:count]
        return modes
