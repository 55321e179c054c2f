"""The DataModule: segments to train on, and whole cases to score."""

import copy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import lightning
from torch.utils.data import DataLoader, DistributedSampler

from lit_node.data.gaps import within_gaps, without_gaps
from lit_node.data.layout import Layout
from lit_node.data.seen import Seen, labelled_as_seen
from lit_node.data.splits import split_trajectories
from lit_node.data.starts import with_known_start
from lit_node.data.trajectory import Case, Splits, Trajectory, fingerprint
from lit_node.evaluation.scores import Norm
from lit_node.readers import read
from lit_node.readers.initial import read_for
from lit_node.simulators import Simulator
from lit_node.support.errors import UserError, require, require_at_least
from lit_node.training.segments import Segments

# Pads the cases to the same number on every rank, and is never scored.
NO_CASE = -1
# Validation runs after every epoch, so its rollouts end after this many scored snapshots.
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
        axes: The axis order of a bare array, such as [x,t], or a table's columns of coordinates.
        periodic: The file's axes that wrap; [] for none.
        split: How a file is split 70/15/15. auto is by trajectory if there are five or more.
        val: What validates: trajectories by name, such as [run_4,run_5], or a span of time, such
            as 70..85. With [], all of that trains too, and validation uses training data.
        test: What tests, in the same forms. With [], more trains, and no score is a test's.
        from_start: Roll out from a trajectory's first state, though only a later part is scored.
        batch_size: Segments per step and device. null takes 2, or up to 32 of a small state.
        batches_per_epoch: Steps per epoch. null takes 200.
        scored_snapshots: A test rollout ends after this many; a validation one after 2,000 at most.
        time_format: How a table writes its dates or clock times, as a format of strptime.
        decimal: A table's decimal mark, '.' or ','.
        missing: A table's codes for a missing value. [] keeps -999 and flagged points as data.
        sheet: The sheet of a workbook, by its name.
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
        val: list[str | int | float] | str | None = None,
        test: list[str | int | float] | str | None = None,
        time_format: str | None = None,
        decimal: str | None = None,
        missing: list[str | float] | None = None,
        sheet: str | int | None = None,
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
            "time_format": time_format,
            "decimal": decimal,
            "missing": missing,
            "sheet": sheet,
        }
        require(
            not self.simulator or (val is None and test is None),
            "--data.val and --data.test divide a file, and a built-in data set has its own split. "
            "Write it to a file with `simulate`, and give that as --data.path.",
        )
        self.split, self.from_start, self.val, self.test = split, from_start, val, test
        # The layout of a model that is already trained, in whose terms the file is read.
        self.expected: Layout | None = None
        # What the fits saw that this one starts from, or that made the model under test.
        self.seen_earlier: list[Seen] = []
        # Set in place of the split's test when the data is not exactly that which trained.
        self.other_cases: list[Case] | None = None
        self._batch_size, self.batches_per_epoch = batch_size, batches_per_epoch or 200
        require_at_least(1, scored_snapshots=scored_snapshots)
        self.scored_snapshots, self.is_training_data = scored_snapshots, True
        self.norm: Norm = "relative_l2" if self.simulator else "fluctuation"

    @cached_property
    def trajectories(self) -> list[Trajectory]:
        if self.path and self.expected:
            return read_for(self.expected, self.path, self.reader_options)
        if self.path:
            return read(Path(self.path), **self.reader_options)
        if self.simulator:
            return self.simulator.trajectories()
        raise UserError("No data. Give --data.path FILE, or a config such as vortex.yaml.")

    @cached_property
    def splits(self) -> Splits:
        if self.simulator:
            return self.simulator.split(self.trajectories, self.from_start)
        return split_trajectories(
            self.trajectories, self.split, self.from_start, self.val, self.test
        )

    @property
    def source(self) -> str | None:
        return str(Path(self.path).expanduser().resolve()) if self.path else None

    def origin(self) -> dict[str, Any]:
        """What a stored result needs, to tell later whether its data has changed."""
        return {"data": self.source, "fingerprint": self.source and fingerprint(self.trajectories)}

    @cached_property
    def seen(self) -> Seen:
        return Seen.of(self.splits, self.source)

    @cached_property
    def segments(self) -> Segments:
        return Segments(without_gaps(self.splits.train))

    @property
    def batch_size(self) -> int:
        return self._batch_size or min(32, max(2, 4096 // self.splits.layout.dof))

    def rolled_out_from_start(self) -> "DataModule":
        """A copy with `from_start` set, which shares whatever has been read."""
        if self.from_start:
            return self
        other = copy.copy(self)
        other.from_start, other.trajectories = True, self.trajectories
        for name in ("splits", "val_cases", "test_cases"):
            vars(other).pop(name, None)
        return other

    @cached_property
    def val_cases(self) -> list[Case]:
        return self._ready(self.splits.val, min(_VALIDATED, self.scored_snapshots))

    @property
    def scored_cases(self) -> list[Case]:
        """With nothing kept for a test, the validation cases, which keep their label."""
        return self.other_cases or labelled_as_seen(
            self.splits.test or self.splits.val, self.seen_earlier, self.source
        )

    @cached_property
    def test_cases(self) -> list[Case]:
        return self._ready(self.scored_cases, self.scored_snapshots)

    def _ready(self, cases: list[Case], scored: int) -> list[Case]:
        """Each case from a state that is known, and cut short after `scored` snapshots."""
        known = (with_known_start(within_gaps(case), movable=not self.from_start) for case in cases)
        return [
            replace(case, trajectory=case.trajectory.between(0, case.scored_from + scored))
            for case in known
        ]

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


def _unchanged(batch: Any) -> Any:
    return batch
