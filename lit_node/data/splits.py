"""Dividing a user's trajectories into what trains, what validates and what tests."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from lit_node.data.layout import Layout
from lit_node.data.trajectory import Case, Splits, Trajectory
from lit_node.support.errors import UserError, require

# What `--data.val` and `--data.test` take: names, a span of time, nothing, or None for the default.
Choice = Sequence[str | int | float] | str | int | float | None
SplitBy = Literal["auto", "time", "trajectory"]

# The role of a snapshot.
TRAIN, VAL, TEST = range(3)
ROLE_NAMES = ("train", "val", "test")

# Validation and the test each take this share by default.
_SHARE = 0.15
# From five trajectories on, two can be held out whole and most of the data still trains.
_SPLIT_WHOLE = 5
# What is held out needs a start and a snapshot to score. Second-order rates need three snapshots.
_FEWEST_HELD, _FEWEST_TRAINED = 2, 3
# A span's ends may miss a snapshot by this share of an interval, as rounded times do.
_TIME_SLACK = 1e-3
_NAMES_LISTED = 12
_WHOLE = slice(None)


def split_trajectories(
    trajectories: Sequence[Trajectory],
    by: SplitBy = "auto",
    from_start: bool = False,
    val: Choice = None,
    test: Choice = None,
) -> Splits:
    """Hold out what `val` and `test` choose, and otherwise the last 15% for each.

    The default takes whole trajectories if there are five or more, and else the end of each.
    """
    roles = [np.full(len(each), TRAIN) for each in trajectories]
    chosen = [
        (role, number, rows)
        for role, choice in ((TEST, test), (VAL, val))
        for number, rows in _chosen(trajectories, choice, f"--data.{ROLE_NAMES[role]}")
    ]
    named = {number for _, number, rows in chosen if rows == _WHOLE}
    for role, number, rows in chosen:
        # A span applies to the trajectories that the other option does not name.
        if rows == _WHOLE or number not in named:
            require(
                np.isin(roles[number][rows], (TRAIN, role)).all(),
                f"--data.val and --data.test share part of {trajectories[number].name}. "
                "Choose parts that do not overlap.",
            )
            roles[number][rows] = role
    for role, choice in (TEST, test), (VAL, val):
        if choice is None:
            _hold_out_last(trajectories, roles, role, by)
    splits = splits_of(trajectories, roles, from_start)
    require(
        splits.train, "Nothing is left to train on. Hold out less with --data.val or --data.test."
    )
    return splits


def splits_of(
    trajectories: Sequence[Trajectory], roles: Sequence[np.ndarray], from_start: bool
) -> Splits:
    """From the role of each snapshot. With nothing to validate on, training data stands in."""
    splits = Splits([], [], [])
    for trajectory, own in zip(trajectories, roles, strict=True):
        splits.train.extend(trajectory.between(r.start, r.stop) for r in _runs(own == TRAIN))
        splits.val.extend(cases_of(trajectory, own, VAL, from_start))
        splits.test.extend(cases_of(trajectory, own, TEST, from_start))
    if not splits.val:
        last = splits.train[-max(1, round(_SHARE * len(splits.train))) :]
        splits.val.extend(Case(each, "train") for each in last)
    return splits


def cases_of(
    trajectory: Trajectory, roles: np.ndarray, role: int, from_start: bool
) -> Iterator[Case]:
    """A case for each run of snapshots that have this role."""
    runs = _runs(roles == role)
    for number, rows in enumerate(runs):
        part = trajectory
        if number < len(runs) - 1:  # results are filed by name
            part = replace(part, name=f"{part.name}_part_{number + 1}")
        if from_start and rows.start:
            trained = trajectory.times[: rows.start][roles[: rows.start] == TRAIN]
            end = float(trained[-1]) if len(trained) else None
            yield Case(part.between(0, rows.stop), ROLE_NAMES[role], rows.start, end)
        else:
            past = part.between(0, rows.start) if rows.start else None
            yield Case(part.between(rows.start, rows.stop), ROLE_NAMES[role], past=past)


def _runs(chosen: np.ndarray) -> list[range]:
    """The runs of true values that are long enough to hold one interval."""
    edges = np.flatnonzero(np.diff(chosen, prepend=False, append=False)).reshape(-1, 2)
    return [range(start, stop) for start, stop in edges.tolist() if stop - start > 1]


def _hold_out_last(
    trajectories: Sequence[Trajectory], roles: Sequence[np.ndarray], role: int, by: SplitBy
) -> None:
    """Give the role to the last share of what would otherwise train."""
    training = [own for own in roles if (own == TRAIN).any()]
    many = len(trajectories) >= _SPLIT_WHOLE and len(training) > 2
    if by == "trajectory" or (by == "auto" and many):
        count = min(max(1, round(_SHARE * len(trajectories))), max(1, len(training) // 2))
        require(
            len(training) > count,
            f"A split by trajectory needs 3, and the data has {len(trajectories)}. Use 'time'.",
        )
        for own in training[-count:]:
            own[own == TRAIN] = role
        return
    for own in roles:
        free = np.flatnonzero(own == TRAIN)
        count = max(_FEWEST_HELD, min(round(_SHARE * len(own)), len(free) // 3))
        # A very short run keeps its snapshots for training, and `describe_splits` says so.
        if len(free) - count >= _FEWEST_TRAINED:
            own[free[-count:]] = role


def _chosen(
    trajectories: Sequence[Trajectory], choice: Choice, option: str
) -> list[tuple[int, slice]]:
    """The numbers of the chosen trajectories, each with its chosen rows."""
    if choice is None:
        return []
    items = [choice] if isinstance(choice, str | int | float) else list(choice)
    if isinstance(choice, str) and _named(trajectories, choice) is None:
        items = [each.strip() for each in choice.split(",") if each.strip()]
    numbers = [_named(trajectories, str(item)) for item in items]
    if None not in numbers:
        return [(number, _WHOLE) for number in numbers if number is not None]
    ends = _span(items, trajectories[0].layout)
    if ends is None:
        names = [each.name for each in trajectories]
        listed = ", ".join(names[:_NAMES_LISTED]) + ", ..." * (len(names) > _NAMES_LISTED)
        raise UserError(
            f"{option}: no trajectory is named {items[numbers.index(None)]!r}. Choose from "
            f"{listed}, or give a span of time as START..END."
        )
    parts = [(number, rows_within(each, *ends)) for number, each in enumerate(trajectories)]
    parts = [(number, rows) for number, rows in parts if rows.stop - rows.start > 1]
    show = trajectories[0].layout.clock.show
    first, last = min(t.times[0] for t in trajectories), max(t.times[-1] for t in trajectories)
    require(
        parts,
        f"{option}: the span {show(ends[0])}..{show(ends[1])} holds under two snapshots. "
        f"The data's times run from {show(first)} to {show(last)}.",
    )
    return parts


def rows_within(trajectory: Trajectory, start: float, end: float) -> slice:
    """The snapshots from `start` to `end`, both included."""
    times = trajectory.times
    slack = _TIME_SLACK * np.diff(times).min() if len(times) > 1 else 0
    first = np.searchsorted(times, start - slack)
    return slice(int(first), int(np.searchsorted(times, end + slack, "right")))


def _named(trajectories: Sequence[Trajectory], name: str) -> int | None:
    """The trajectory of this name, or the only one whose name ends in it, as run_8 does in 8."""
    names = [each.name for each in trajectories]
    if name in names:
        return names.index(name)
    ending = [number for number, each in enumerate(names) if each.endswith(f"_{name}")]
    return ending[0] if len(ending) == 1 and len(names) > 1 else None


def _span(items: Sequence[str | int | float], layout: Layout) -> tuple[float, float] | None:
    """From START..END, START:END or [START, END]. An end that is left out is open."""
    ends = [str(each) for each in items]
    if len(ends) == 1:
        ends = ends[0].split(".." if ".." in ends[0] else ":")
    if len(ends) != 2:
        return None
    try:
        start, end = (layout.clock.parse(each) if each.strip() else None for each in ends)
    except ValueError:
        return None
    return -math.inf if start is None else start, math.inf if end is None else end


def describe_splits(splits: Splits) -> str:
    """What is held out, in a sentence or two."""
    show = splits.layout.clock.show

    def listed(cases: Sequence[Case]) -> str:
        trained = {each.name for each in splits.train}
        parts = [
            case.label + (f" from {show(first)} to {show(last)}" if case.name in trained else "")
            for case in cases[:_NAMES_LISTED]
            for first, last in [case.trajectory.times[[case.scored_from - 1, -1]]]
        ]
        more = len(cases) - len(parts)
        return ", ".join(parts) + f" and {more} more" * (more > 0)

    source = "training data: " if splits.val[0].split == "train" else ""
    test = f"The test uses {listed(splits.test)}." if splits.test else "No data is kept for a test."
    return f"Validation uses {source}{listed(splits.val)}. {test}"
