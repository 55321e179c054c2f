"""The DataModule: segments to train on, and whole cases to score."""

import copy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import lightning
from torch.utils.data import DataLoader, DistributedSampler

from lit_node.data.profile import Profile
from lit_node.data.trajectory import Case, Splits, Trajectory, split_trajectories
from lit_node.evaluation.scores import Norm
from lit_node.readers import read
from lit_node.simulators import Simulator
from lit_node.support.errors import UserError, require_at_least
from lit_node.training.curriculum import intervals_above_noise
from lit_node.training.segments import Segments

# Pads the cases to the same number on every rank, and is never scored.
NO_CASE = -1
_VALIDATED = 2000


class DataModule(lightning.LightningDataModule):
    """Trajectories from a file or from a built-in simulator.

    Args:
        path: A data file, or a folder or pattern of them. It takes the place of the simulator.
        simulator: A built-in data set, generated on first use.
        time: The column or key of the times.
        variables: The file's variables that make up the state.
        series: The column or dimension that names the trajectory.
        inputs: Known forcing or constants.
        axes: The axis order of a bare array, by coordinate key, such as [x,t].
        periodic: The file's axes that wrap; [] for none.
        split: How a file is split 70/15/15. auto is by trajectory if there are five or more.
        from_start: Roll out from a trajectory's first state, though only a later part is scored.
        batch_size: Segments per step and device. null takes 2, or up to 32 of a small state.
        batches_per_epoch: Steps per epoch. null takes 200, or down to 50 for noisy data.
        scored_snapshots: A test rollout ends after this many; a validation one after 2,000 at most.
    """

    def __init__(
        self,
        path: str | None = None,
        simulator: Simulator | None = None,
        time: str | int | None = None,
        variables: list[str | int] | None = None,
        series: str | int | None = None,
        inputs: list[str | int] | None = None,
        axes: list[str] | None = None,
        periodic: list[str] | None = None,
        split: Literal["auto", "time", "trajectory"] = "auto",
        from_start: bool = False,
        batch_size: int | None = 2,
        batches_per_epoch: int | None = 200,
        scored_snapshots: int = 20_000,
    ) -> None:
        super().__init__()
        require_at_least(1, batch_size=batch_size, batches_per_epoch=batches_per_epoch)
        self.path, self.simulator = path, None if path else simulator
        self.reader_options: dict[str, Any] = {
            "time": time,
            "variables": variables,
            "series": series,
            "inputs": inputs,
            "axes": axes,
            "periodic": periodic,
        }
        self.split, self.from_start = split, from_start
        self._batch_size, self._batches = batch_size, batches_per_epoch
        require_at_least(1, scored_snapshots=scored_snapshots)
        self.scored_snapshots, self.is_training_data = scored_snapshots, True
        self.norm: Norm = "relative_l2" if self.simulator else "fluctuation"

    @cached_property
    def trajectories(self) -> list[Trajectory]:
        if self.path:
            return read(Path(self.path), **self.reader_options)
        if self.simulator:
            return self.simulator.trajectories()
        raise UserError("No data. Give --data.path FILE, or a config such as vortex.yaml.")

    @cached_property
    def splits(self) -> Splits:
        if self.simulator:
            return self.simulator.split(self.trajectories, self.from_start)
        return split_trajectories(self.trajectories, self.split, self.from_start)

    @cached_property
    def segments(self) -> Segments:
        return Segments(self.splits.train)

    @property
    def batch_size(self) -> int:
        return self._batch_size or min(32, max(2, 4096 // self.splits.layout.dof))

    @cached_property
    def batches_per_epoch(self) -> int:
        """Noisy data needs long segments, and by default gets fewer of them."""
        if self._batches:
            return self._batches
        noise_level = Profile.of(self.segments.trajectories).noise_level
        intervals = intervals_above_noise(noise_level, int(self.segments.lengths.max()) - 1)
        return min(200, max(50, 600 // intervals))

    def rolled_out_from_start(self) -> "DataModule":
        """A copy with `from_start` set, which shares whatever has been read."""
        if self.from_start:
            return self
        other = copy.copy(self)
        other.from_start, other.trajectories = True, self.trajectories
        for name in ("splits", "val_cases"):
            vars(other).pop(name, None)
        return other

    @cached_property
    def val_cases(self) -> list[Case]:
        """Shorter still than the test's, since they run after every epoch."""
        return _cut_short(self.splits.val, min(_VALIDATED, self.scored_snapshots))

    @property
    def test_cases(self) -> list[Case]:
        cases = (
            self.splits.test
            if self.is_training_data
            else [Case(each, "other data") for each in self.trajectories]
        )
        return _cut_short(cases, self.scored_snapshots)

    def describe(self) -> str:
        train, layout = self.splits.train, self.splits.layout
        return f"{sum(map(len, train))} snapshots of {layout.describe()}"

    def train_dataloader(self) -> DataLoader:
        """It yields the batches' numbers, and the module cuts from `segments` what it needs."""
        numbers: Any = range(self.batches_per_epoch)
        # Lightning would share out any other kind of sampler among the ranks.
        sampler: Any = DistributedSampler(numbers, 1, 0, shuffle=False)
        return DataLoader(numbers, batch_size=None, sampler=sampler, collate_fn=_unchanged)

    def val_dataloader(self) -> DataLoader:
        return self._one_by_one(self.val_cases)

    def test_dataloader(self) -> DataLoader:
        return self._one_by_one(self.test_cases)

    def _one_by_one(self, cases: list[Case]) -> DataLoader:
        """Lightning would walk through a case's fields and try to move them, so it gets numbers."""
        trainer: Any = self.trainer
        # Lightning skips a rank that has no batch, which would leave the others waiting.
        numbers: Any = [*range(len(cases)), *[NO_CASE] * (-len(cases) % trainer.world_size)]
        sampler: Any = DistributedSampler(numbers, trainer.world_size, trainer.global_rank, False)
        return DataLoader(numbers, batch_size=None, sampler=sampler, collate_fn=_unchanged)


def _cut_short(cases: list[Case], scored: int) -> list[Case]:
    return [replace(c, trajectory=c.trajectory.between(0, c.scored_from + scored)) for c in cases]


def _unchanged(batch: Any) -> Any:
    return batch
