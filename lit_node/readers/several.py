"""Several files that each hold whole trajectories."""

from dataclasses import replace
from pathlib import Path

from lit_node.data.trajectory import Trajectory
from lit_node.readers.formats import reader_of
from lit_node.readers.options import Options


def read_each(files: list[Path], options: Options) -> list[Trajectory]:
    """The trajectories of every file, named after it."""
    folder = next(each for each in files[0].parents if all(f.is_relative_to(each) for f in files))
    found: list[Trajectory] = []
    for file in files:
        part = reader_of(file).read_file(file, options)
        if found:
            layout = found[0].layout
            layout.require_same(part[0].layout, str(files[0]), str(file))
            part = [replace(each, layout=layout) for each in part]
        label = str(file.relative_to(folder).with_suffix(""))
        found += [replace(t, name=f"{label}_{t.name}" if len(part) > 1 else label) for t in part]
    return found
