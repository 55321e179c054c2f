"""Nudging from a table of real readings, with no full truth behind it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_node.assimilation.corrector import Corrector
from lit_node.assimilation.measurements import Measurements
from lit_node.assimilation.method import Method
from lit_node.assimilation.nudging import Nudging, nudged_rollouts
from lit_node.model.model import Model, Step
from lit_node.support.errors import require


class RecordedSensors(Nudging):
    """Each reading counts at the rollout's nearest time. A `share` of them is kept for scoring.

    Attributes:
        within: Which readings lie within the rollout's times.
        held: Which readings are kept back.
    """

    def __init__(
        self, model: Model, readings: Measurements, times: np.ndarray, method: Method, share: float
    ) -> None:
        edges = np.r_[
            1.5 * times[0] - times[1] / 2,
            (times[1:] + times[:-1]) / 2,
            1.5 * times[-1] - times[-2] / 2,
        ]
        steps = np.searchsorted(edges, readings.times) - 1
        self.within = (steps >= 0) & (steps < len(times))
        require(
            self.within.any(),
            f"No reading lies between t = {times[0]:g} and {times[-1]:g}. "
            "Check --start_time and --horizon.",
        )
        self.model, self.times = model, times
        self.readings, self.held = readings, readings.hold_back(share)
        order = np.argsort(steps, kind="stable")
        self._at = np.split(order, np.searchsorted(steps[order], np.arange(len(times) + 1)))[1:-1]
        used = self.within & ~self.held
        busy = np.unique(steps[used])
        self.last_index = max(1, busy.max(initial=0))
        per_step = max(1, round(used.sum() / max(1, len(busy))))
        budget = min(len(np.unique(readings.sensors)), per_step)
        interval = round(float(np.median(np.diff(busy)))) if len(busy) > 1 else 1
        super().__init__(Corrector(replace(method, budget=budget, interval=interval), model))
        self._predicted = np.full((2, len(steps)), np.nan)

    def read(self, index: int) -> tuple[Tensor, Tensor] | None:
        # The first state is given, so readings at its time wait for the next step.
        rows = np.concatenate(self._at[:2]) if index == 1 else self._at[index]
        rows = rows[~self.held[rows]]
        if not len(rows):
            return None
        sensors, which = np.unique(self.readings.sensors[rows], return_inverse=True)
        means = np.bincount(which, self.readings.values[rows]) / np.bincount(which)
        device = self.model.device
        return torch.from_numpy(sensors).to(device), torch.from_numpy(means).to(device)

    def steps(
        self, start: Tensor, inputs: Tensor | None, latents: Tensor | None = None
    ) -> Iterator[Step]:
        """The nudged rollout. A free one runs beside it, so that `scores` can compare the two."""
        both = {"corrected": self, "free": None}
        steps = nudged_rollouts(self.model, both, start, torch.tensor(self.times), inputs, latents)
        for index, (rows, frames) in enumerate(zip(self._at, steps, strict=True)):
            if len(rows):
                states = torch.stack([frame.state.flatten() for frame in frames.values()])
                self._predicted[:, rows] = states[:, self.readings.sensors[rows]].cpu().numpy()
            own = frames["corrected"]
            yield Step(index, own.members, own.rate[None], own.alive, own.latents)

    def scores(self) -> dict[str, dict[str, Any]]:
        """By variable, the RMS miss of the held-back readings, in the data's units."""
        scored = self.held & self.within
        return self.readings.where(scored).scores(self.model.layout, *self._predicted[:, scored])
