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
from lit_node.data.readers import read
from lit_node.data.trajectory import Splits, Trajectory
from lit_node.data.writer import creating, write_states
from lit_node.errors import UserError
from lit_node.files import FORMAT_VERSION
from lit_node.terminal import track


class Simulator:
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
    layout: Layout,
    times: np.ndarray,
    solve: Callable[[], Iterable[Tensor]],
) -> Trajectory:
    """The trajectory that `parameters` decide, from `solve` the first time."""
    description = json.dumps({"format": FORMAT_VERSION, **parameters}, sort_keys=True)
    folder = cache_folder()
    path = folder / f"{hashlib.sha256(description.encode()).hexdigest()[:20]}.nc"
    try:
        return replace(read(path)[0], name=name, layout=layout)
    except UserError:  # absent or damaged
        folder.mkdir(parents=True, exist_ok=True)
    stale = path.stat().st_ino if path.exists() else None
    with FileLock(path.with_suffix(".lock")):
        # Another job may have written it while this one waited.
        if not path.exists() or path.stat().st_ino == stale:
            with creating(path, layout, times, {"parameters": description}) as file:
                write_states(file, layout, track(solve(), f"Simulating {name}", len(times)))
    return replace(read(path)[0], name=name, layout=layout)
