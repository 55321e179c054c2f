"""Which of a mesh file's arrays are states, which are inputs, and which are left out."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from lit_node.data.original import Variable
from lit_node.readers.meshes.frames import Frame, Key
from lit_node.readers.meshes.snapshots import TIME_NAMES
from lit_node.readers.notes import left_out, note, some
from lit_node.readers.options import Options
from lit_node.support.errors import require

# A component below this share of its vector is a solver's round-off.
_DUST = 1e-12


@dataclass(frozen=True)
class Survey:
    """What a few frames of a run show.

    Attributes:
        peaks: The largest magnitude of each component, for every array that any frame has.
        always: The arrays that every frame has.
        changing: The arrays that differ between frames.
        whole: The arrays of integers.
        numbers: Field data, and fields with one value everywhere. NaN if they change in time.
    """

    peaks: dict[Key, np.ndarray]
    always: set[Key]
    changing: set[Key]
    whole: set[Key]
    numbers: dict[str, float]

    @staticmethod
    def of(frames: Sequence[Frame], constants: dict[str, float]) -> Survey:
        keys = dict.fromkeys(key for frame in frames[::-1] for key in frame.values)
        seen = {key: [f.values[key] for f in frames if key in f.values] for key in keys}
        tables = [constants | numbers_in(frame) for frame in frames]
        histories = {name: {each.get(name) for each in tables} for name in tables[-1]}
        return Survey(
            {k: np.fmax.reduce(np.abs(np.concatenate(v)), initial=0) for k, v in seen.items()},
            {key for key, each in seen.items() if len(each) == len(frames)},
            {k for k, v in seen.items() if not all(np.array_equal(v[0], a, True) for a in v)},
            {key for key, each in seen.items() if each[0].dtype.kind != "f"},
            {k: tables[-1][k] if len(each) == 1 else np.nan for k, each in histories.items()},
        )


def numbers_in(frame: Frame) -> dict[str, float]:
    uniform = {name: v.flat[0] for (name, _), v in frame.values.items() if (v == v.flat[0]).all()}
    return frame.numbers | {name: float(str(value)) for name, value in uniform.items()}


def choose_inputs(surveys: Sequence[Survey], options: Options, source: str) -> list[str]:
    """By default, the numbers that are constant within each run and differ between runs."""
    offered = [
        name
        for name in surveys[0].numbers
        if all(name in each.numbers for each in surveys)
        and name.lower() not in (*TIME_NAMES, (options.time or "").lower())
    ]
    table = {name: np.array([each.numbers[name] for each in surveys]) for name in offered}
    chosen = options.inputs
    if chosen is None:
        chosen = [
            k for k, v in table.items() if np.ptp(v) > 0 and k not in (options.variables or ())
        ]
    require(
        set(chosen) <= set(offered),
        f"`inputs` is {chosen}, but {source} offers {offered}. An input is field data, or a field "
        "with one value everywhere.",
    )
    fields = {name for each in surveys for name, _ in each.peaks}
    if rest := [repr(name) for name in offered if name not in (*chosen, *fields)]:
        note(f"Left out {some(rest)}: single numbers, not fields. `inputs` can name them.")
    return chosen


def choose_states(
    surveys: Sequence[Survey], inputs: Collection[str], options: Options, source: str
) -> dict[Key, np.ndarray]:
    """The arrays to read, each with the peak of each of its components."""
    keys = list(
        dict.fromkeys(key for each in surveys for key in each.peaks if key[0] not in inputs)
    )
    changing = set().union(*(each.changing for each in surveys))

    def drop(unwanted: Collection[Key], reason: str) -> None:
        left_out([key[0] for key in keys if key in unwanted], reason)
        keys[:] = [key for key in keys if key not in unwanted]

    if options.variables is not None:
        offered = list(dict.fromkeys(name for name, _ in keys))
        require(
            options.variables and set(options.variables) <= set(offered),
            f"`variables` is {options.variables}, but {source} offers {offered}.",
        )
        drop([key for key in keys if key[0] not in options.variables], "not in `variables`")
        keys.sort(key=lambda key: (options.variables or []).index(key[0]))
    # Finite-volume codes export their cell values a second time, interpolated to the nodes.
    copies = [(name, at) for name, at in keys if at == "node" and (name, "cell") in keys]
    drop(copies, "the copy on the nodes, since the values on the cells are read")
    if options.variables is None:
        partial = [key for key in keys if not all(key in each.always for each in surveys)]
        drop(partial, "missing at some times; `variables` can name it")
        drop(surveys[0].whole - changing, "whole numbers that never change, such as labels")
        if used := {key[1] for key in keys if key in changing}:
            other = "cells" if "node" in used else "nodes"
            drop(
                [key for key in keys if key[1] not in used],
                f"on the {other}, where nothing changes",
            )
    require(keys, f"{source} has no field that all its snapshots hold. Save one at every time.")
    peaks = {key: [each.peaks[key] for each in surveys if key in each.peaks] for key in keys}
    for (name, _), each in peaks.items():
        require(
            len(set(map(len, each))) == 1,
            f"{name!r} has another number of components in some runs. Choose with `variables`.",
        )
    return {key: np.max(each, 0) for key, each in peaks.items()}


def is_dust(peaks: np.ndarray) -> np.ndarray:
    return peaks <= _DUST * peaks.max()


def name_channels(states: dict[Key, np.ndarray], axes: Collection[str]) -> dict[str, Variable]:
    """Solvers pad a flat mesh's vectors to three components. That padding gets no channel."""
    variables: dict[str, Variable] = {}
    for (name, location), peaks in states.items():
        labels = "xyz"[: len(peaks)] if len(peaks) <= 3 else map(str, range(len(peaks)))
        channels: list[str | None] = [f"{name.removesuffix('_')}_{label}" for label in labels]
        if len(peaks) == 3:
            padding = is_dust(peaks) & [axis not in axes for axis in "xyz"]
            left_out([str(channels[n]) for n in np.flatnonzero(padding)], "0 across a flat domain")
            channels = [
                None if zero else each for each, zero in zip(channels, padding, strict=True)
            ]
        variables[name] = (location, [name] if len(peaks) == 1 else channels)
    names = [each for _, channels in variables.values() for each in channels if each]
    repeated = sorted({name for name in names if names.count(name) > 1})
    require(not repeated, f"{repeated} are both arrays and components. Choose with `variables`.")
    return variables
