"""`inspect`: say how a data file is understood, and plot it."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from jsonargparse import ArgumentError, ArgumentParser

from lit_node.data.splits import Choice, SplitBy, describe_splits, split_trajectories
from lit_node.data.trajectory import Trajectory, sample_states
from lit_node.data.variables import Kinds, describe_inputs
from lit_node.networks.table import TableNetwork
from lit_node.numerics.inputs import find_smooth
from lit_node.plots.overview import overview
from lit_node.readers import read
from lit_node.readers.notes import some
from lit_node.support.errors import UserError
from lit_node.support.files import save_figure
from lit_node.support.terminal import print_table, say

_LISTED = 20


def inspect(options: list[str]) -> None:
    parser = ArgumentParser(prog="lit-node inspect", exit_on_error=False)
    parser.add_argument("path", type=str, help="A file, a folder, or a pattern in quotes.")
    parser.add_function_arguments(read, skip={"path"})
    parser.add_argument("--split", type=SplitBy, default="auto", help="As fit's --data.split.")
    for name in "val", "test":
        parser.add_argument(f"--{name}", type=Choice, help=f"As fit's --data.{name}.")
    parser.add_argument("--output", type=str, help="The figure. Default: NAME_inspect.png here.")
    try:
        settings = parser.parse_args(options).as_dict()
    except ArgumentError as error:
        raise UserError(f"{str(error).splitlines()[0]}. See `lit-node inspect --help`.") from error
    output = settings.pop("output")
    held_out = [settings.pop(name) for name in ("split", "val", "test")]
    trajectories = read(**settings)
    for line in (*describe(trajectories), *describe_split(trajectories, *held_out)):
        say(line)
    layout = trajectories[0].layout
    alike = [each for each in trajectories if not each.layout.is_on_another_mesh(layout)]
    sample = sample_states(alike, max(4, 2**22 // layout.dof)).numpy()
    sample = sample.reshape(len(sample), -1, layout.channels)[:, layout.geometry.mask.numpy()]
    rows = []
    for name, values in zip(
        layout.names[:_LISTED], sample.reshape(-1, layout.channels).T, strict=False
    ):
        seen = values[~np.isnan(values)]
        figures = [f"{each(seen):.6g}" if len(seen) else "" for each in (np.min, np.mean, np.max)]
        rows.append([layout.label(name), *figures, f"{1 - len(seen) / len(values):.1%}"])
    title = (
        f"The first {_LISTED} of {layout.channels} states"
        if layout.channels > _LISTED
        else "States"
    )
    title += " on the first mesh" * layout.own_mesh
    print_table(title, ["variable", "lowest", "mean", "highest", "missing"], rows)
    file = Path(output or f"{Path(settings['path']).stem.strip('*?')}_inspect.png")
    save_figure(overview(trajectories), file, "overview")
    say(f"Figure: {file}")


def describe(trajectories: Sequence[Trajectory]) -> Iterator[str]:
    layout, lengths = trajectories[0].layout, sorted(map(len, trajectories))
    count = f"{lengths[0]}" if lengths[0] == lengths[-1] else f"{lengths[0]} to {lengths[-1]}"
    yield f"Trajectories: {len(trajectories)}, of {count} snapshots"
    start, end = min(t.times[0] for t in trajectories), max(t.times[-1] for t in trajectories)
    steps = np.concatenate([np.diff(each.times) for each in trajectories])
    pace, show = "", layout.clock.show
    if len(steps):
        even = np.ptp(steps) < 1e-3 * steps.mean()
        pace = (
            f", every {steps.mean():.6g}"
            if even
            else f", in steps of {steps.min():.6g} to {steps.max():.6g}"
        )
        pace += f" {layout.clock.step}" if layout.clock.dated else ""
    source = f" (from {trajectories[0].time_source!r})" if trajectories[0].time_source else ""
    yield f"T{layout.label('time')[1:]}{source}: {show(start)} to {show(end)}{pace}"
    if layout.geometry.ndim:
        outside = float((~layout.geometry.mask).double().mean())
        yield f"Geometry: {layout.geometry.describe()}" + (
            f", {outside:.0%} masked" if outside else ""
        )
    if layout.input_names:
        yield f"Known inputs: {', '.join(layout.input_names)}"
    if layout.calendar:
        yield f"Calendar: {layout.calendar}"
    if layout.given:
        yield f"Known fields: {some(layout.given)}"
    yield from trajectories[0].notes


def describe_split(
    trajectories: Sequence[Trajectory], by: SplitBy, val: Choice, test: Choice
) -> Iterator[str]:
    """What `fit` would train on and hold out, given its options `split`, `val` and `test`, and
    what kinds of variable it would find in a table's training part."""
    try:
        splits = split_trajectories(trajectories, by, val=val, test=test)
    except UserError as error:
        yield f"Split: {error}"
        return
    show, lengths = splits.layout.clock.show, {each.name: len(each) for each in trajectories}
    trained = (
        each.name
        + f" from {show(each.times[0])} to {show(each.times[-1])}"
        * (len(each) < lengths[each.name])
        for each in splits.train
    )
    yield f"Split: training uses {some(trained)}. {describe_splits(splits)}"
    if TableNetwork.suits(splits.layout):
        yield from Kinds.of(splits.train).describe()
        if inputs := [each.inputs for each in splits.train if each.inputs is not None]:
            yield from describe_inputs(splits.layout.input_names, find_smooth(inputs))
