"""A user's file as a trained model needs it: data to test on, or a state to start from."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lit_node.data.conform import conform
from lit_node.data.layout import Layout
from lit_node.data.trajectory import Trajectory
from lit_node.readers.options import Options
from lit_node.readers.several import read_files
from lit_node.support.errors import UserError, require


def read_for(layout: Layout, path: str | Path, options: Mapping[str, Any]) -> list[Trajectory]:
    """With the model's inputs, channels, axes and units, as far as the file has them.

    Their layout carries the clock for any output: the model's, or the file's own dates.
    """
    settings = replace(Options.of(**options), expected=layout)
    if settings.inputs is None:
        settings = replace(settings, inputs=[*layout.input_names, *layout.given])
    found = read_files(path, settings)
    own, notes = found[0].layout, list(found[0].notes)
    found = conform(found, layout, path)
    before, after = ({**each.units, "time": each.clock.step} for each in (own, found[0].layout))
    for name, unit in after.items():
        if unit and before.get(name) not in (None, unit):
            notes.append(f"{name!r} is converted from {before[name]} to the model's {unit}.")
    return [replace(each, notes=tuple(notes)) for each in found]


def read_initial_state(path: Path, layout: Layout, options: Mapping[str, Any]) -> list[Trajectory]:
    """A .npy array in the model's layout, or any data, with or without times and inputs."""
    if path.suffix == ".npy":
        require(path.is_file(), f"There is no file {path}. Check the path.")
        return [Trajectory(path.stem, np.zeros(1), _read_array(path, layout)[None], layout)]
    found = read_for(layout, path, options)
    own = replace(found[0].layout, input_names=layout.input_names)
    layout.require_same(own, "the model", str(path))
    whole = found[0].layout.input_names == layout.input_names
    return [
        replace(
            each,
            layout=replace(own, geometry=each.layout.geometry),
            inputs=each.inputs if whole else None,
        )
        for each in found
    ]


def _read_array(path: Path, layout: Layout) -> np.ndarray:
    try:
        state = np.load(path, allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise UserError(f"{path} is not a plain array. Save numbers with numpy.save.") from error
    if state.shape == layout.geometry.shape and layout.channels == 1:
        state = state[..., None]
    require(
        state.shape == layout.shape and state.dtype.kind in "fiu",
        f"{path} holds {state.dtype} of shape {state.shape}. The model needs real numbers of shape "
        f"{layout.shape}, with the channels {list(layout.names)} last.",
    )
    return state if state.dtype == np.float32 else state.astype(np.float64)
