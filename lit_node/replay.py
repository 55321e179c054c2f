"""A replay pool: training that starts from the model's own drifted states."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_node.data.segments import Batch, Segments
from lit_node.errors import require

# In standard deviations of the data. A state this far off has nothing left to teach.
_LOST = 1.5


class ReplayPool:
    """Each slot carries one rollout on from step to step, so that short segments see long drift.

    A slot restarts from the truth at random, at the end of its trajectory, or when it is lost.
    """

    def __init__(self, size: int, reset: float, pull: float) -> None:
        require(0 <= pull <= 1, f"replay_pull is {pull}; give a share between 0 and 1.")
        self.size, self.reset, self.pull = size, reset, pull
        self.origins = np.full((size, 2), -1)
        self.latents: Tensor | None = None

    def draw(
        self, fresh: Batch, segments: Segments, generator: np.random.Generator
    ) -> tuple[Batch, np.ndarray, Tensor]:
        """A batch in which the live slots replace fresh segments; the slots; which were live."""
        samples, snapshots = fresh.times.shape
        slots = generator.choice(self.size, samples, replace=self.size < samples)
        which, start = self.origins[slots].T
        live = (which >= 0) & (start + snapshots <= segments.lengths[which])
        live &= generator.random(samples) >= self.reset
        origins = np.where(live[:, None], self.origins[slots], fresh.origins.cpu().numpy())
        parts: list[Any] = [
            part if part is None else part.to(fresh.states.device)
            for part in segments[origins, snapshots]
        ]
        return Batch(*parts), slots, torch.from_numpy(live).to(fresh.states.device)

    def starts(self, truth: Tensor, slots: np.ndarray, live: Tensor) -> Tensor:
        if self.latents is None:
            self.latents = truth.new_zeros(self.size, *truth.shape[1:])
        self.latents = self.latents.to(truth)
        return torch.where(live.reshape(-1, *[1] * (truth.ndim - 1)), self.latents[slots], truth)

    def forgiven(self, drift: Tensor, intervals: int) -> Tensor:
        """What may remain of each sample's drift after each interval."""
        return torch.stack([drift * (1 - self.pull) ** (k + 1) for k in range(intervals)], 1)

    def store(self, slots: np.ndarray, batch: Batch, predicted: Tensor, truth: Tensor) -> None:
        assert self.latents is not None
        self.latents[slots] = predicted.detach()
        near = (predicted.detach() - truth).flatten(1).square().mean(1).sqrt() < _LOST
        origins = batch.origins.cpu().numpy() + np.array([0, batch.times.shape[1] - 1])
        self.origins[slots] = np.where(near.cpu().numpy()[:, None], origins, -1)

    def state_dict(self) -> dict[str, Any]:
        return {"origins": torch.from_numpy(self.origins), "latents": self.latents}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.origins, self.latents = state["origins"].numpy(), state["latents"]
