"""From the files at a path to the trajectories of one data set."""

from dataclasses import replace
from pathlib import Path

from lit_node.data.conform import conform
from lit_node.data.layout import Layout
from lit_node.data.trajectory import Trajectory
from lit_node.readers.drafts import Draft, differing, settled
from lit_node.readers.formats import reader_of
from lit_node.readers.joining import Part, joined
from lit_node.readers.merging import merged
from lit_node.readers.notes import collected, note, some
from lit_node.readers.options import Options
from lit_node.readers.paths import find_files
from lit_node.support.errors import require


def read_files(path: str | Path, options: Options) -> list[Trajectory]:
    path = Path(path).expanduser()
    with collected() as notes:
        files = find_files(path)
        start = len(notes)
        runs = _read_all(files, options)
        # Which constants are inputs shows only once all runs are read, so they are read again.
        if options.inputs is None and (found := differing(runs, options)):
            del notes[start:]
            inputs = [*runs[0].layout.input_names, *runs[0].layout.given, *found]
            runs = _read_all(files, replace(options, inputs=inputs))
            names = some(map(repr, found))
            note(f"Taken as inputs, being constant within each run but not between runs: {names}.")
        runs = settled(runs, options, path)
        if any(each.layout.is_on_another_mesh(runs[0].layout) for each in runs):
            note("The runs have different meshes, so each keeps its own.")
            runs = [replace(each, layout=replace(each.layout, own_mesh=True)) for each in runs]
    return [replace(each, notes=tuple(notes)) for each in runs]


def _read_all(files: list[Path], options: Options) -> list[Trajectory]:
    reader = reader_of(files[0])
    if len(files) == 1:
        return reader.read_file(files[0], options)
    snapshots = reader.read_files(files, options) if hasattr(reader, "read_files") else None
    return snapshots or read_each(files, options)


def read_each(files: list[Path], options: Options) -> list[Trajectory]:
    """The trajectories of every file, named after it, in the first file's units."""
    folder = next(each for each in files[0].parents if all(f.is_relative_to(each) for f in files))
    options = replace(options, one_of_several=True)
    kinds: list[list[Part]] = []
    for file in files:
        found = reader_of(file).read_file(file, options)
        own = found[0].layout
        parts = next((k for k in kinds if set(k[0].trajectory.names) & set(own.names)), [])
        if kinds:
            first = (parts or kinds[0])[0].trajectory.layout
            if not parts and isinstance(found[0], Draft):
                # Other variables, which need only share the grid and the clock.
                first = replace(first, names=own.names, units=own.units | first.units)
            found = _like(first, found, files[0], file)
        if not parts:
            kinds.append(parts)
        label = file.relative_to(folder).with_suffix("").as_posix()
        parts += [Part(each, label, each.name if len(found) > 1 else "") for each in found]
    name = folder.resolve().name
    if options.expected and not options.expected.joins_files:
        return merged([[joined([p], name)[0] for p in parts] for parts in kinds], name)
    return merged([joined(parts, name) for parts in kinds], name)


def _like(layout: Layout, found: list[Trajectory], source: Path, file: Path) -> list[Trajectory]:
    own = found[0].layout
    if extra := [
        name
        for name in (*own.names, *own.input_names)
        if name not in (*layout.names, *layout.input_names)
    ]:
        note(f"Left out {some(map(repr, extra))}: not in {source.name}, the first file.")
    found = conform(found, layout, file)
    # A lone snapshot on another mesh belongs to a mesh that moves, and is no run of its own.
    if len(found[0]) > 1 and layout.is_on_another_mesh(found[0].layout):
        layout = replace(layout, geometry=found[0].layout.geometry)
    layout.require_same(found[0].layout, str(source), str(file))
    clock = found[0].layout.clock
    require(
        clock == layout.clock or not (layout.clock.units or clock.dated),
        f"The times of {file} ({own.clock.describe()}) cannot be put on the clock of {source} "
        f"({layout.clock.describe()}). Give files with the same kind of time.",
    )
    return [replace(each, layout=layout) for each in found]
