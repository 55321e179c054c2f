"""Windowed DEIM (the DEIM paper, Eq. 19): a POD basis and points for each window."""

from collections.abc import Iterable, Sized
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_node.numerics.blocks import block_points
from lit_node.numerics.pod import Pod, SlidingPod
from lit_node.numerics.points import Selection, select_points
from lit_node.support.arrays import like, to_tensor
from lit_node.support.errors import require, require_at_least

# Treating windows in blocks pays once each snapshot belongs to this many of them.
_LEAST_OVERLAP = 4


@dataclass(frozen=True)
class Window:
    """The snapshots from `start` up to `stop`. `significant` modes stood above round-off."""

    start: int
    stop: int
    points: Any
    singular_values: Any
    significant: int


@dataclass(frozen=True)
class DeimSettings:
    window: int = 32
    stride: int = 1
    modes: int | None = None
    energy: float | None = None
    method: Selection = "greedy"
    oversampling: int = 0

    def __post_init__(self) -> None:
        require_at_least(1, window=self.window, stride=self.stride, modes=self.modes)
        require_at_least(0, oversampling=self.oversampling)
        require(
            (self.modes or 0) <= self.window,
            f"A window of {self.window} snapshots cannot give {self.modes} modes. Lower modes.",
        )
        require(
            self.energy is None or (0 < self.energy <= 1 and self.modes is None),
            f"energy is {self.energy}; give a fraction in (0, 1], and leave modes unset.",
        )


class DeimTracker:
    """Takes snapshots one by one, and keeps no more of them than one window."""

    def __init__(self, settings: DeimSettings, noise: float = 0) -> None:
        self.settings, self.noise = settings, noise
        self.recent = SlidingPod(settings.window)

    def push(self, snapshot: Tensor) -> tuple[Window, Pod] | None:
        """The window that this snapshot completes, if it completes one."""
        self.recent.push(snapshot)
        settings, stop = self.settings, self.recent.count
        start = stop - settings.window
        if start < 0 or start % settings.stride:
            return None
        pod = self.recent.pod(settings.modes, settings.energy, self.noise)
        dof, modes = pod.basis.shape
        points = select_points(pod.basis, settings.method, min(dof, modes + settings.oversampling))
        return Window(start, stop, points, pod.singular_values, pod.significant), pod


def windowed_deim(
    snapshots: Iterable[Any],
    window: int = 32,
    stride: int = 1,
    modes: int | None = None,
    energy: float | None = None,
    method: Selection = "greedy",
    oversampling: int = 0,
    noise: float = 0,
) -> list[Window]:
    """DEIM points for each window of consecutive snapshots.

    Args:
        snapshots: (time, dof), (time, *space, channel), or any iterable of snapshots.
        window: The number of snapshots per window.
        stride: The number of snapshots from one window's start to the next.
        modes: The number of POD modes per window. By default, those that stand above round-off.
        energy: Keep instead the fewest modes that hold this fraction of the energy.
        method: "greedy" or "qdeim".
        oversampling: The number of points to add beyond one per mode.
        noise: The norm of the error in one snapshot, if known; weaker modes are not significant.
    """
    settings = DeimSettings(window, stride, modes, energy, method, oversampling)
    if isinstance(snapshots, Sized):
        require_window_fits(window, len(snapshots))
    overlap = method == "greedy" and not oversampling and _LEAST_OVERLAP * stride <= window
    if not (overlap and isinstance(snapshots, np.ndarray | Tensor) and snapshots.ndim > 1):
        return _one_by_one(snapshots, settings, noise)
    windows, length = [], window // stride * stride
    for first in range(0, len(snapshots) - window + 1, length):
        block = snapshots[first : first + length - stride + window]
        rows = to_tensor(block, torch.float64).detach().flatten(1)
        if found := block_points(rows, window, stride, modes, energy, noise):
            windows += [
                Window(start, start + window, like(block, points), like(block, values), significant)
                for start, (points, values, significant) in zip(count(first, stride), found)
            ]
        else:
            windows += _one_by_one(block, settings, noise, first)
    return windows


def _one_by_one(
    snapshots: Iterable[Any], settings: DeimSettings, noise: float, first: int = 0
) -> list[Window]:
    tracker, windows, shape = DeimTracker(settings, noise), [], None
    for snapshot in snapshots:
        values = to_tensor(snapshot).detach()
        shape = shape or values.shape
        require(values.ndim and values.shape == shape, "Give snapshots of shape (time, dof).")
        if found := tracker.push(values):
            each = found[0]
            points, spectrum = like(snapshot, each.points), like(snapshot, each.singular_values)
            span = first + each.start, first + each.stop
            windows.append(Window(*span, points, spectrum, each.significant))
    require_window_fits(settings.window, tracker.recent.count)
    return windows


def require_window_fits(window: int, snapshots: int) -> None:
    require(
        window <= snapshots,
        f"The window of {window} is longer than the data, which has {snapshots} snapshots. "
        "Lower the window.",
    )
