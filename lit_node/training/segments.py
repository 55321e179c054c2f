"""Random runs of consecutive snapshots, for training."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DistributedSampler

from lit_node.data.padding import padded
from lit_node.data.trajectory import Trajectory
from lit_node.support.errors import require

# A larger training split stays on disk.
_RESIDENT_VALUES = 2**27
# A sample of single snapshots holds no more than this.
_SAMPLED_VALUES = 2**23


class Batch(NamedTuple):
    """Each field starts with (sample, snapshot), but `origins`: (sample, [trajectory, start])."""

    states: Tensor
    times: Tensor
    observed: Tensor
    inputs: Tensor | None
    origins: Tensor


# The origins of a batch's segments, and how many snapshots each holds.
Request = tuple[np.ndarray, int]


class Segments(torch.utils.data.Dataset):
    """It is given the training split alone, so no segment can cross into another."""

    def __init__(self, trajectories: Sequence[Trajectory]) -> None:
        trajectories = padded(trajectories)
        self.lengths = np.array([len(trajectory) for trajectory in trajectories])
        self._resident = self.lengths.sum() * trajectories[0].layout.dof <= _RESIDENT_VALUES
        if self._resident:
            trajectories = [replace(each, states=each.states[:]) for each in trajectories]
        self.trajectories = trajectories
        # The states, times and inputs of all trajectories, end to end, once they are on a GPU.
        self._on_device: list[Any] = []

    @property
    def interval_range(self) -> tuple[float, float]:
        """The shortest and the longest time between two snapshots."""
        intervals = np.concatenate([np.diff(each.times) for each in self.trajectories])
        return float(intervals.min()), float(intervals.max())

    def keep_on(self, device: torch.device) -> None:
        """Cut later batches from a copy on this GPU, if the split is small enough to hold."""
        self._on_device = []
        if device.type != "cpu" and self._resident:
            columns = zip(*((t.states, t.times, t.inputs) for t in self.trajectories), strict=True)
            self._on_device = [
                None if arrays[0] is None else torch.from_numpy(np.concatenate(arrays)).to(device)
                for arrays in columns
            ]

    def draw(
        self, count: int, snapshots: int, generator: np.random.Generator, from_first: bool = False
    ) -> np.ndarray:
        """Origins, with every segment equally likely. A short trajectory is one segment."""
        require(
            snapshots <= self.lengths.max(),
            f"A segment of {snapshots} snapshots does not fit in the training split, whose longest "
            f"trajectory has {self.lengths.max()}. Lower --model.rollout_length.",
        )
        starts = (self.lengths - snapshots + 1).clip(1, 1 if from_first else None)
        return _origins(generator.integers(starts.sum(), size=count), starts)

    def shuffled(self, snapshots: int, generator: np.random.Generator) -> np.ndarray:
        """The origins of all segments of this length, in random order."""
        starts = (self.lengths - snapshots + 1).clip(min=1)
        return _origins(generator.permutation(starts.sum()), starts)

    def spread(self, count: int) -> Batch:
        """Up to `count` single snapshots, evenly spaced over the split."""
        count = min(count, max(2, _SAMPLED_VALUES // self.trajectories[0].layout.dof))
        picks = np.unique(np.linspace(0, self.lengths.sum() - 1, count).round().astype(int))
        return self._cut_on_host(_origins(picks, self.lengths), 1)

    def __getitem__(self, request: Request) -> Batch:
        return self._cut_on_device(*request) if self._on_device else self._cut_on_host(*request)

    def _cut_on_device(self, origins: np.ndarray, snapshots: int) -> Batch:
        which, start = origins.T
        ends = self.lengths.cumsum()[which, None]
        wanted = ends - self.lengths[which, None] + start[:, None] + np.arange(snapshots)
        # One small copy to the device carries the origins, the rows, and which rows are padding.
        table = torch.from_numpy(np.hstack([origins, wanted.clip(max=ends - 1), wanted < ends]))
        table = table.to(self._on_device[0].device, non_blocking=True)
        moved, rows, inside = table.split([2, snapshots, snapshots], 1)
        states, times, inputs = (None if each is None else each[rows] for each in self._on_device)
        assert states is not None and times is not None
        observed = ~states.isnan() & inside.bool().reshape(*rows.shape, *[1] * (states.ndim - 2))
        return Batch(states, times, observed, inputs, moved)

    def _cut_on_host(self, origins: np.ndarray, snapshots: int) -> Batch:
        parts = [self.trajectories[i].between(start, start + snapshots) for i, start in origins]

        def stacked(arrays: list[Any]) -> Tensor:
            """A short segment stands still at its last time."""
            rows = np.arange(snapshots)
            return torch.from_numpy(
                np.stack([each[:][rows.clip(max=len(each) - 1)] for each in arrays])
            )

        states = stacked([part.states for part in parts])
        observed = ~states.isnan()
        for sample, part in enumerate(parts):
            observed[sample, len(part) :] = False
        inputs = None if parts[0].inputs is None else stacked([part.inputs for part in parts])
        return Batch(
            states,
            stacked([part.times for part in parts]),
            observed,
            inputs,
            torch.from_numpy(origins),
        )


def _origins(picks: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """(trajectory, start) from numbers that run on through all the trajectories."""
    ends = counts.cumsum()
    which = np.searchsorted(ends, picks, side="right")
    return np.stack([which, picks - (ends - counts)[which]], 1)


class SegmentSampler(DistributedSampler):
    """One rank's share of an epoch's batches. They depend on the seed and the epoch alone.

    `plan` gives, as they are when iteration starts: the epoch, the batches of it that a resumed run
    has done, and the snapshots per segment. Lightning would shard any other kind of sampler again.
    """

    def __init__(
        self,
        segments: Segments,
        plan: Callable[[], tuple[int, int, int]],
        batch_size: int,
        batches: int,
        seed: int,
        rank: int = 0,
        ranks: int = 1,
        from_first: bool = False,
    ) -> None:
        self.segments, self.plan, self.seed, self.from_first = segments, plan, seed, from_first
        self.batch_size, self.batches, self.rank, self.ranks = batch_size, batches, rank, ranks

    def __len__(self) -> int:
        return self.batches

    def __iter__(self) -> Iterator[Request]:
        epoch, done, snapshots = self.plan()
        generator = np.random.default_rng([self.seed, epoch])
        for number in range(self.batches):
            origins = self.segments.draw(
                self.batch_size * self.ranks, snapshots, generator, self.from_first
            )
            if number >= done:
                yield origins[self.rank :: self.ranks].copy(), snapshots
