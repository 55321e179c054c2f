"""One run that was saved in several files, put together again."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile

import numpy as np

from lit_node.data.trajectory import LazyStates, Trajectory
from lit_node.readers.drafts import COUNTED, Draft
from lit_node.readers.notes import left_out, note

_LONGEST_GAP = 1.5  # steps: months differ by a tenth, and a missing snapshot makes two
_LARGEST_JUMP = 3  # times the largest change in a step nearby
_SAME_STATE = 0.1  # of that change: a restart repeats its state, up to the digits that it saved
_NEARBY_VALUES = 2**12


@dataclass(frozen=True)
class Part:
    """A trajectory, its file's name, and its own name if that file holds several."""

    trajectory: Trajectory
    file: str
    member: str = ""


def joined(parts: Sequence[Part], folder: str) -> list[Trajectory]:
    """A part continues another if both its times and its states follow on."""
    members = defaultdict(list)
    for part in parts:
        members[part.member].append(part)
    chains = [
        chain for each in members.values() for run in _families(each) for chain in _chains(run)
    ]
    place = {(part.file, part.member): index for index, part in enumerate(parts)}
    chains.sort(key=lambda chain: min(place[part.file, part.member] for part in chain))
    if len(chains) < len(parts):
        count = "one trajectory" if len(chains) == 1 else f"{len(chains)} trajectories"
        note(f"Files that continue one another are joined in order of time, into {count}.")
    names = [_name(chain, folder) for chain in chains]
    uses = Counter(names)
    return [
        replace(_whole(chain), name=name if uses[name] == 1 else _name(chain[:1], folder))
        for chain, name in zip(chains, names, strict=True)
    ]


def _families(parts: list[Part]) -> list[list[Part]]:
    """Groups in which no two parts start at once, told apart by all but one number in the name."""
    untimed = all(p.trajectory.time_source == COUNTED and len(p.trajectory) == 1 for p in parts)
    for number in (r"\d+(?=\D*$)", r"^(\D*)\d+") if untimed else (".+", r"\d+(?=\D*$)", r"\d+"):
        groups = defaultdict(list)
        for part in parts:
            groups[re.sub(number, "", part.file, count=1)].append(part)
        if untimed:
            note("The files have no times, so they count from 0 in the order of their names.")
            return [list(map(_at, group, range(len(group)))) for group in groups.values()]
        if all(len({p.trajectory.times[0] for p in g}) == len(g) for g in groups.values()):
            return list(groups.values())
    return [[part] for part in parts]


def _at(part: Part, time: int) -> Part:
    return replace(part, trajectory=replace(part.trajectory, times=np.array([float(time)])))


def _chains(parts: list[Part]) -> list[list[Part]]:
    parts = sorted(parts, key=lambda part: part.trajectory.times[0])
    chains = [parts[:1]]
    for part in parts[1:]:
        if _continues(chains[-1][-1].trajectory, part.trajectory):
            chains[-1].append(part)
        else:
            note("Files whose times or states do not follow on are separate trajectories.")
            chains.append([part])
    return chains


def _continues(first: Trajectory, second: Trajectory) -> bool:
    if first.layout.is_on_another_mesh(second.layout):
        return False
    if len(first) == len(second) == 1:
        return True
    step = max(np.diff(each.times).max(initial=0) for each in (first, second))
    gap, row = second.times[0] - first.times[-1], _overlap_from(first, second)
    repeated = row < len(first) and first.times[row] - second.times[0] < _SAME_STATE * step
    if gap > _LONGEST_GAP * step or (row < len(first) and not repeated) or _changed(first, second):
        return False
    count = max(4, _NEARBY_VALUES // first.layout.dof)
    before, after = first.states[-count:], second.states[:count]
    usual = np.concatenate([_sizes(np.diff(each, axis=0)) for each in (before, after)]).max(0)
    jump = _sizes(after[:1] - (first.states[row] if repeated else before[-1]))[0]
    allowed = _SAME_STATE if repeated else _LARGEST_JUMP
    # A setting that is steady in each part and differs between them makes them two runs.
    switched = ((usual == 0) & (jump > 0)).any() and min(len(first), len(second)) > 1
    return bool(not switched and np.mean(jump <= allowed * usual) > 0.5)


def _overlap_from(first: Trajectory, second: Trajectory) -> int:
    """The first row of `first` that `second` covers as well."""
    slack = 1e-3 * np.diff(first.times).min() if len(first) > 1 else 0
    return int(np.searchsorted(first.times, second.times[0] - slack))


def _sizes(changes: np.ndarray) -> np.ndarray:
    """The mean size of each change, (change, channel)."""
    sizes = np.abs(np.nan_to_num(changes))
    return sizes.mean(tuple(range(1, sizes.ndim - 1)))


def _changed(first: Trajectory, second: Trajectory) -> list[str]:
    """The steady variables that are not the same in both."""
    if not (isinstance(first, Draft) and isinstance(second, Draft)):
        return []
    pairs = {
        k: (read(), second.steady[k]()) for k, read in first.steady.items() if k in second.steady
    }
    return [
        name
        for name, (one, other) in pairs.items()
        if one is not None and other is not None and not np.array_equal(one, other, equal_nan=True)
    ]


def _whole(chain: list[Part]) -> Trajectory:
    pieces = [part.trajectory for part in chain]
    first = pieces[0]
    if len(pieces) == 1:
        return first
    for index, following in enumerate(pieces[1:]):
        if (row := _overlap_from(pieces[index], following)) < len(pieces[index]):
            note("Where two files cover the same times, the later one counts.")
            pieces[index] = pieces[index].between(0, row)
    if isinstance(first, Draft) and (varying := _changed(first, pieces[-1])):
        left_out(varying, "it changes from file to file. If it drives the states, set `inputs`")
        first = replace(first, steady={k: v for k, v in first.steady.items() if k not in varying})
    times = np.concatenate([each.times for each in pieces])
    read = partial(_read_across, pieces, np.cumsum([0, *map(len, pieces)]))
    states = LazyStates(read, range(len(times)), first.layout.shape)
    inputs = [each.inputs for each in pieces if each.inputs is not None]
    return replace(
        first,
        times=times,
        states=states if isinstance(first.states, LazyStates) else states[:],
        inputs=np.concatenate(inputs) if inputs else None,
    )


def _read_across(pieces: Sequence[Trajectory], starts: np.ndarray, which: slice) -> np.ndarray:
    rows, blocks = np.arange(*which.indices(starts[-1])), []
    owners = np.searchsorted(starts, rows, side="right") - 1
    for owner in np.unique(owners):
        own = rows[owners == owner] - starts[owner]
        blocks.append(pieces[owner].states[own[0] : own[-1] + 1 : which.step])
    return np.concatenate(blocks) if blocks else pieces[0].states[:0]


def _name(chain: list[Part], folder: str) -> str:
    letters = zip(*(part.file for part in chain), strict=False)
    name = "".join(each[0] for each in takewhile(lambda each: len(set(each)) == 1, letters))
    if len(chain) > 1:
        name = re.sub(r"[\W_]*\d*$", "", name) or folder
    return f"{name}_{chain[0].member}" if chain[0].member else name
