"""A replay pool, in which training segments start from the model's own drifted states."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_node.support.errors import require
from lit_node.support.ranks import all_rows, own_rows
from lit_node.training.segments import Batch, Segments

# In standard deviations of the data. Two unrelated states differ by 1.41 of them, so a rollout with
# a larger RMS error no longer follows its trajectory, and has nothing left to teach.
_DIVERGED = 1.5


class ReplayPool:
    """Each slot carries one rollout on from step to step, so that short segments see long drift.

    A slot restarts from the truth at random, at the end of its trajectory, or when it has diverged.
    Every rank holds the whole pool, so that training is the same on any number of ranks.
    """

    def __init__(self, size: int, reset: float, pull: float) -> None:
        require(0 <= pull <= 1, f"replay_pull is {pull}; give a share between 0 and 1.")
        self.size, self.reset, self.pull = size, reset, pull
        self.origins = np.full((size, 2), -1)
        self.latents: Tensor | None = None

    def draw(self, fresh: Batch, segments: Segments, generator: np.random.Generator) -> Batch:
        """Pick a slot per sample. A slot whose rollout goes on replaces the fresh segment."""
        origins, snapshots = all_rows(fresh.origins).cpu().numpy(), fresh.times.shape[1]
        samples, device = len(origins), fresh.states.device
        self._slots = generator.choice(self.size, samples, replace=self.size < samples)
        which, start = self.origins[self._slots].T
        live = (which >= 0) & (start + snapshots <= segments.lengths[which])
        live &= generator.random(samples) >= self.reset
        self._drawn = np.where(live[:, None], self.origins[self._slots], origins)
        self._live = torch.tensor(own_rows(live), device=device)
        parts: Any = segments[own_rows(self._drawn).copy(), snapshots]
        return Batch._make(part if part is None else part.to(device) for part in parts)

    def starts(self, truth: Tensor) -> Tensor:
        """The drawn slots' drifted states, or the truth where a slot restarts."""
        if self.latents is None:
            self.latents = truth.new_zeros(self.size, *truth.shape[1:])
        self.latents = self.latents.to(truth)
        live = self._live.reshape(-1, *[1] * (truth.ndim - 1))
        return torch.where(live, self.latents[own_rows(self._slots)], truth)

    def allowed_drift(self, drift: Tensor, intervals: int) -> Tensor:
        """The part of a start's error that the loss excuses after k intervals: (1 - pull)^k."""
        return torch.stack([drift * (1 - self.pull) ** (k + 1) for k in range(intervals)], 1)

    def store(self, batch: Batch, predicted: Tensor, truth: Tensor) -> None:
        """Put the segments' last predicted states back in their slots."""
        assert self.latents is not None
        near = all_rows((predicted - truth).flatten(1).square().mean(1).sqrt() < _DIVERGED)
        origins = self._drawn + np.array([0, batch.times.shape[1] - 1])
        # A batch larger than the pool draws slots twice, and only one use can carry on.
        slots, rows = np.unique(self._slots, return_index=True)
        self.latents[slots] = all_rows(predicted)[rows]
        self.origins[slots] = np.where(near.cpu().numpy()[:, None], origins, -1)[rows]

    def state_dict(self) -> dict[str, Any]:
        return {"origins": torch.from_numpy(self.origins), "latents": self.latents}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.origins, self.latents = state["origins"].numpy(), state["latents"]
