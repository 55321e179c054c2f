"""A state to start a prediction from, out of a user's file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lit_node.data.geometry import Grid
from lit_node.data.layout import Layout
from lit_node.data.trajectory import Trajectory
from lit_node.readers import read
from lit_node.readers.gridded import open_netcdf, trajectories_in
from lit_node.readers.options import Options
from lit_node.support.errors import UserError, require


def read_initial_state(path: Path, layout: Layout, options: Mapping[str, Any]) -> list[Trajectory]:
    """A .npy array in the model's layout, NetCDF with or without a time axis, or any data file."""
    require(path.is_file(), f"There is no file {path}. Check the path.")
    if path.suffix == ".npy":
        return [Trajectory(path.stem, np.zeros(1), _read_array(path, layout)[None], layout)]
    if path.suffix != ".nc":
        trajectories = read(path, **options)
        layout.require_same(trajectories[0].layout, "the model", str(path))
        return trajectories
    geometry, dataset, options = layout.geometry, open_netcdf(path), dict(options)
    fields = [dataset[name] for name in layout.names if name in dataset]
    if fields and fields[0].ndim == len(geometry.shape):
        time = options["time"] or "time"
        when = [float(dataset[time]) if time in dataset else 0.0]
        dataset = dataset.drop_vars(time, errors="ignore")
        dataset = dataset.assign(
            {f.name: f.drop_vars(time, errors="ignore").expand_dims({time: when}) for f in fields}
        )
        options["series"] = None
    if isinstance(geometry, Grid) and set(geometry.axes) <= set(dataset.dims):
        dataset, options["periodic"] = dataset.transpose(..., *geometry.axes), geometry.periodic
    if set(layout.names) <= set(dataset.data_vars):
        options["variables"] = list(layout.names)
    trajectories = trajectories_in(dataset, path, Options(**options))
    layout.require_same(trajectories[0].layout, "the model", str(path))
    return trajectories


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
