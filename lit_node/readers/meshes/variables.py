"""Which of a mesh file's arrays are states, which are inputs, and which are left out."""

from __future__ import annotations

import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from lit_node.data.original import Variable
from lit_node.readers.meshes.frames import Frame, Key, Run
from lit_node.readers.meshes.snapshots import TIME_NAMES
from lit_node.readers.notes import left_out, note, some
from lit_node.readers.options import Options
from lit_node.readers.unstructured import stem_of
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
        digests: A checksum of each array in the last frame that has it.
        whole: The arrays of integers.
        numbers: Field data, and fields with one value everywhere. NaN if they change in time.
    """

    peaks: dict[Key, np.ndarray]
    always: set[Key]
    changing: set[Key]
    digests: dict[Key, int]
    whole: set[Key]
    numbers: dict[str, float]

    @staticmethod
    def of(frames: Sequence[Frame], run: Run) -> Survey:
        keys = dict.fromkeys(key for frame in frames[::-1] for key in frame.values)
        seen = {key: [f.values[key] for f in frames if key in f.values] for key in keys}
        tables = [run.numbers | numbers_in(frame) for frame in frames]
        histories = {name: {each.get(name) for each in tables} for name in tables[-1]}
        return Survey(
            {k: np.fmax.reduce(np.abs(np.concatenate(v)), initial=0) for k, v in seen.items()},
            {k for k, v in seen.items() if len(v) == len(frames) and k[0] not in run.sporadic},
            {k for k, v in seen.items() if not all(np.array_equal(v[0], a, True) for a in v)},
            {key: zlib.crc32(each[-1].tobytes()) for key, each in seen.items()},
            {key for key, each in seen.items() if each[0].dtype.kind != "f"},
            {k: tables[-1][k] if len(each) == 1 else np.nan for k, each in histories.items()},
        )


def numbers_in(frame: Frame) -> dict[str, float]:
    uniform = {name: v.flat[0] for (name, _), v in frame.values.items() if (v == v.flat[0]).all()}
    return frame.numbers | {name: float(str(value)) for name, value in uniform.items()}


@dataclass(frozen=True)
class Choice:
    """What to read.

    Attributes:
        states: The arrays, each with the peak of each of its components.
        given: The names of those among them, last, that the model is given and does not predict.
        inputs: The names of single numbers.
        components: For an array that is asked for by its channels, those channels.
        expected: The channels of a trained model.
    """

    states: dict[Key, np.ndarray]
    given: list[str]
    inputs: list[str]
    components: dict[str, list[str]]
    expected: Collection[str]


def choose(surveys: Sequence[Survey], options: Options, source: str) -> Choice:
    """By default, what is constant within each run and differs between runs is an input."""
    arrays = list(dict.fromkeys(name for each in surveys for name, _ in each.peaks))

    def holders(names: Collection[str]) -> list[str]:
        """The array of each name or channel. Exodus ends the name of a vector in an underscore."""
        guesses = ((name, stem_of(name), f"{stem_of(name)}_") for name in names)
        return list(
            dict.fromkeys(next((g for g in each if g in arrays), each[0]) for each in guesses)
        )

    model = options.expected
    inputs = _numbers(surveys, options, arrays)
    given = holders([name for name in options.inputs or () if name not in inputs])
    require(
        set(given) <= set(arrays) or model,
        f"`inputs` is {options.inputs}, but {source} has the fields {arrays} and the numbers "
        f"{some(map(repr, surveys[0].numbers)) or 'none'}.",
    )
    wanted = None if options.variables is None else holders(options.variables)
    require(
        wanted is None or (wanted and set(wanted) <= set(arrays)),
        f"`variables` is {options.variables}, but {source} offers {arrays}.",
    )
    if wanted is None and model and set(needed := holders(model.names)) <= set(arrays):
        wanted = needed
    keys = _keys(surveys, wanted, inputs, given)
    require(keys, f"{source} has no field that all its snapshots hold. Save one at every time.")
    changing = set().union(*(each.changing for each in surveys))
    if options.inputs is None and wanted is None and changing.intersection(keys):
        steady = [key for key in keys if key not in changing]
        given = [key[0] for key in steady if len({each.digests[key] for each in surveys}) > 1]
    if options.inputs is None and inputs + given:
        names = some(map(repr, inputs + given))
        note(f"Taken as inputs, being constant within each run but not between runs: {names}.")
    states = {}
    for key in sorted(keys, key=lambda key: key[0] in given):
        peaks = [each.peaks[key] for each in surveys if key in each.peaks]
        require(
            len(set(map(len, peaks))) == 1,
            f"{key[0]!r} has another number of components in some runs. Choose with `variables`.",
        )
        states[key] = np.max(peaks, 0)
    components: dict[str, list[str]] = {}
    for name in options.variables or ():
        if name not in arrays:
            components.setdefault(holders([name])[0], []).append(name)
    return Choice(states, given, inputs, components, model.names if model else ())


def _numbers(surveys: Sequence[Survey], options: Options, arrays: Collection[str]) -> list[str]:
    """The inputs that are single numbers."""
    unfit = [*(options.variables or ()), *(options.expected.names if options.expected else ())]
    offered = [
        name
        for name in surveys[0].numbers
        if all(name in each.numbers for each in surveys)
        and name not in (*unfit, options.time)
        and (name in arrays or name.lower() not in TIME_NAMES)
    ]
    if options.inputs is None:
        chosen = [name for name in offered if np.ptp([each.numbers[name] for each in surveys]) > 0]
    else:
        chosen = [name for name in options.inputs if name in offered]
    if rest := [repr(name) for name in offered if name not in (*chosen, *arrays)]:
        note(f"Left out {some(rest)}: single numbers, not fields. `inputs` can name them.")
    return chosen


def _keys(
    surveys: Sequence[Survey], wanted: list[str] | None, inputs: list[str], given: list[str]
) -> list[Key]:
    keys = list(dict.fromkeys(k for each in surveys for k in each.peaks if k[0] not in inputs))

    def drop(unwanted: Collection[Key], reason: str) -> None:
        left_out([key[0] for key in keys if key in unwanted], reason)
        keys[:] = [key for key in keys if key not in unwanted]

    # Finite-volume codes export their cell values a second time, interpolated to the nodes.
    copies = [(name, at) for name, at in keys if at == "node" and (name, "cell") in keys]
    drop(copies, "the copy on the nodes, since the values on the cells are read")
    if wanted is not None:
        order = [*wanted, *given]
        drop([key for key in keys if key[0] not in order], "not among the chosen variables")
        return sorted(keys, key=lambda key: order.index(key[0]))
    changing = set().union(*(each.changing for each in surveys))
    partial = [key for key in keys if not all(key in each.always for each in surveys)]
    drop(partial, "missing at some times; `variables` can name it")
    labels = [key for key in surveys[0].whole - changing if key[0] not in given]
    drop(labels, "whole numbers that never change, such as labels")
    if changing.intersection(keys):
        varied = [key for key in keys if len({each.digests[key] for each in surveys}) > 1]
        used = {key[1] for key in keys if key in (*changing, *varied) or key[0] in given}
        other = "cells" if "node" in used else "nodes"
        drop([key for key in keys if key[1] not in used], f"on the {other}, where nothing changes")
    return keys


def is_dust(peaks: np.ndarray) -> np.ndarray:
    return peaks <= _DUST * peaks.max()


def name_channels(choice: Choice, axes: Collection[str]) -> dict[str, Variable]:
    """Solvers pad a flat mesh's vectors to three components. That padding gets no channel."""
    variables: dict[str, Variable] = {}
    for (name, location), peaks in choice.states.items():
        labels = "xyz"[: len(peaks)] if len(peaks) <= 3 else map(str, range(len(peaks)))
        channels = [f"{name.removesuffix('_')}_{each}" for each in labels]
        channels, unread = [name] if len(peaks) == 1 else channels, []
        if asked := choice.components.get(name):
            require(
                set(asked) <= set(channels), f"`variables` has {asked}; choose from {channels}."
            )
            unread = [each for each in channels if each not in asked]
            left_out(unread, "not among the chosen variables")
        elif len(peaks) == 3:
            zero = zip(channels, is_dust(peaks), "xyz", strict=True)
            unread = [each for each, dust, axis in zero if dust and axis not in axes]
            unread = [each for each in unread if each not in choice.expected]
            left_out(unread, "0 across a flat domain")
        variables[name] = (location, [None if each in unread else each for each in channels])
    names = [each for _, parts in variables.values() for each in parts if each]
    repeated = sorted({name for name in names if names.count(name) > 1})
    require(not repeated, f"{repeated} are both arrays and components. Choose with `variables`.")
    return variables
