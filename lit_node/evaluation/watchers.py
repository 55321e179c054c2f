"""Watchers that keep a little of an evaluation, for figures."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from lit_node.assimilation.nudging import Frame
from lit_node.data.layout import Layout
from lit_node.evaluation.diagnosis import TRUTH
from lit_node.model.model import Model

# Enough frames for a short film, and fewer where they would take over 32 MB for each rollout.
_FRAMES, _KEPT_VALUES = 25, 2**22


def _states(truth: Tensor, frames: Mapping[str, Frame]) -> dict[str, Tensor]:
    return {TRUTH: truth} | {name: frame.state for name, frame in frames.items()}


class Snapshots:
    """The truth, the rollouts and their latest sensors, at a few even times."""

    def __init__(self, times: np.ndarray, layout: Layout) -> None:
        count = np.clip(_KEPT_VALUES // layout.dof, 4, _FRAMES)
        indices = np.linspace(0, len(times) - 1, count).round().astype(int)
        self.times = {int(index): float(times[index]) for index in indices}
        self.states: dict[float, dict[str, np.ndarray]] = {}
        self.sensors: dict[float, dict[str, np.ndarray]] = {}
        self._latest: dict[str, Tensor] = {}

    def __call__(self, index: int, truth: Tensor, frames: Mapping[str, Frame]) -> None:
        self._latest |= {
            k: frame.sensors for k, frame in frames.items() if frame.sensors is not None
        }
        if index in self.times:
            for store, found in (self.states, _states(truth, frames)), (self.sensors, self._latest):
                store[self.times[index]] = {k: v.cpu().numpy() for k, v in found.items()}

    def worst_place(self, model: Model) -> dict[str, Any]:
        """The variable and the point at which the free rollout is furthest off, in deviations."""
        layout, geometry = model.layout, model.layout.geometry
        scale = model.statistics.scale.cpu().numpy()
        misses = [
            (each["free"] - each[TRUTH]) / scale for each in self.states.values() if "free" in each
        ]
        squares = np.nansum(np.square(misses), 0) + np.zeros(layout.shape)
        point, channel = divmod(int(squares.argmax()), layout.channels)
        place = zip(geometry.axis_names, geometry.points[point].tolist(), strict=True)
        return {"variable": layout.names[channel], "at": dict(place)}


class Probe:
    """The values at the point nearest to `place`."""

    def __init__(self, layout: Layout, place: Sequence[float]) -> None:
        self.layout, points = layout, layout.geometry.points
        self.point = int((points - points.new_tensor(place)).norm(dim=1).argmin())
        self.values: dict[str, list[Tensor]] = defaultdict(list)

    def __call__(self, index: int, truth: Tensor, frames: Mapping[str, Frame]) -> None:
        for name, state in _states(truth, frames).items():
            self.values[name].append(state.reshape(-1, self.layout.channels)[self.point].clone())
