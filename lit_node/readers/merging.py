"""Archives that keep each variable in files of its own, read as one state."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from lit_node.data.trajectory import LazyStates, Trajectory
from lit_node.readers.notes import note
from lit_node.support.errors import require


def merged(kinds: Sequence[Sequence[Trajectory]], folder: str) -> list[Trajectory]:
    """From the runs of each set of variables, which are on one grid and clock, and in one order."""
    first = kinds[0]
    if len(kinds) == 1:
        return list(first)
    for runs in kinds:
        require(
            len(runs) == len(first)
            and all(map(_at_same_times, runs, first))
            and not runs[0].layout.given,
            f"The files of {runs[0].names} and of {first[0].names} in {folder} hold other runs or "
            "times. Give a pattern that matches the files of one variable, or the same times.",
        )
    note("Files that hold different variables at the same times are read as one state.")
    layouts = [runs[0].layout for runs in kinds]
    layout = replace(
        layouts[0],
        names=tuple(name for each in layouts for name in each.names),
        units={name: unit for each in layouts for name, unit in each.units.items()},
    )
    return [
        replace(
            parts[0],
            name=folder if len(first) == 1 else parts[0].name,
            states=LazyStates(partial(_read, parts), range(len(parts[0])), layout.shape),
            layout=layout,
        )
        for parts in zip(*kinds, strict=True)
    ]


def _at_same_times(one: Trajectory, other: Trajectory) -> bool:
    slack = 1e-3 * np.ptp(one.times) / len(one)
    return len(one) == len(other) and np.allclose(one.times, other.times, rtol=0, atol=slack)


def _read(parts: Sequence[Trajectory], rows: slice) -> np.ndarray:
    return np.concatenate([each.states[rows] for each in parts], -1)
