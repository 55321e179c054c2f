"""Built-in data sets, and the cache that they are generated into."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path
from torch import Tensor

from lit_node.data.layout import Layout
from lit_node.data.trajectory import Splits, Trajectory
from lit_node.data.writer import creating, write_states
from lit_node.readers import read
from lit_node.readers.netcdf import open_netcdf
from lit_node.support.errors import UserError
from lit_node.support.files import FORMAT_VERSION


class Simulator:
    """A built-in data set, which knows how to generate itself and how to split itself.

    For the figures, `probe` is a point whose values are plotted against time, and `zoom` gives the
    x and y limits of a close-up.
    """

    probe: tuple[float, float] | None = None
    zoom: tuple[tuple[float, float], tuple[float, float]] | None = None

    def trajectories(self) -> list[Trajectory]:
        """Every trajectory, whole, generated if the cache lacks it."""
        raise NotImplementedError

    def split(self, trajectories: list[Trajectory], from_start: bool) -> Splits:
        raise NotImplementedError


def cache_folder() -> Path:
    return Path(os.environ.get("LIT_NODE_CACHE") or user_cache_path("lit_node"))


def cached(
    name: str,
    parameters: Mapping[str, Any],
    solve: Callable[[], tuple[Layout, np.ndarray, Iterable[Tensor]]],
) -> Trajectory:
    """The trajectory that `parameters` decide; `solve` gives its layout, times and states."""
    description = json.dumps({"format": FORMAT_VERSION, **parameters}, sort_keys=True)
    path = cache_folder() / f"{hashlib.sha256(description.encode()).hexdigest()[:20]}.nc"
    if not _readable(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            # Another job may have written it while this one waited.
            if not _readable(path):
                path.unlink(missing_ok=True)  # a damaged entry
                layout, times, states = solve()
                with creating(path, layout, times, {"parameters": description}) as file:
                    write_states(file, layout, states)
    return replace(read(path)[0], name=name)


def _readable(path: Path) -> bool:
    try:
        open_netcdf(path).close()
    except UserError:
        return False
    return True
