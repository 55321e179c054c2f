"""The classical predictions that a network must beat, each tuned on the validation data."""

import math
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch

from lit_node.data.statistics import Statistics
from lit_node.data.trajectory import Case, Trajectory
from lit_node.evaluation.reduced.forecast import Forecasts
from lit_node.evaluation.reduced.inference import Scheme
from lit_node.evaluation.reduced.projection import Projection
from lit_node.evaluation.reduced.search import FADINGS, Search, best
from lit_node.evaluation.scores import ErrorCurve, ErrorMeter, Norm

# Scoring forms whole states, so over all cases it looks at no more values and times than these.
_SCORED_VALUES, _SCORED_TIMES, _FEWEST_TIMES = 2**24, 4096, 4
_SCHEMES: tuple[Scheme, ...] = ("discrete", "continuous")


class TunedBaselines:
    """Persistence, the mean or a seasonal cycle, interpolation between the runs, DMD, and quadratic
    operator inference. `errors` has the mean validation error of each that applies to the data.
    """

    def __init__(
        self, train: Sequence[Trajectory], val: Sequence[Case], statistics: Statistics, norm: Norm
    ) -> None:
        self.norm, self._mean_field = norm, statistics.mean_field.cpu()
        self.projection = Projection(train, val, statistics)
        self.search = search = Search(self.projection)
        found = {
            "persistence": search.scored(search.mean, FADINGS[:1]),
            "seasonal_cycle" if search.cycle else "training_mean": search.cycle or search.mean,
            "interpolation": search.interpolation,
        }
        for name, quadratic in ("dmd", False), ("operator_inference", True):
            tuned = (search.dynamics(search.mean, quadratic, scheme) for scheme in _SCHEMES)
            found[name] = best(filter(None, tuned))
        self.candidates = {name: candidate for name, candidate in found.items() if candidate}
        curves = self.curves(val)
        self.errors = {name: mean_error([each[name] for each in curves]) for name in curves[0]}

    @property
    def best(self) -> str:
        return min(self.errors, key=self.errors.__getitem__)

    def describe(self) -> dict[str, Any]:
        """For summary.json."""
        settings = {name: each.settings for name, each in self.candidates.items() if each.settings}
        return {"best": self.best, "val": self.errors, "settings": settings}

    def predict(self, name: str, trajectory: Trajectory) -> np.ndarray:
        """The states at the trajectory's times. Of its own states, only the first is read."""
        forecasts, candidate = Forecasts(self.projection, [trajectory]), self.candidates[name]
        (anomaly,), rows = forecasts.anomalies(candidate), np.arange(len(trajectory))
        return np.concatenate(list(forecasts.states(candidate, 0, anomaly, rows)))

    def curves(self, cases: Sequence[Case]) -> list[dict[str, ErrorCurve]]:
        """For each case, each baseline's error. Large data is scored at evenly spread times."""
        layout, candidates = self.projection.layout, self.candidates
        forecasts = Forecasts(self.projection, [case.trajectory for case in cases])
        anomalies = {name: forecasts.anomalies(each) for name, each in candidates.items()}
        allowed = min(_SCORED_TIMES, _SCORED_VALUES // layout.dof) // max(1, len(cases))
        found = []
        for number, case in enumerate(cases):
            rows = np.r_[0, _middles(case, max(_FEWEST_TIMES, allowed))]
            meter = ErrorMeter(self.norm, layout, self._mean_field, (len(rows), len(candidates)))
            blocks = (
                forecasts.states(c, number, anomalies[n][number], rows)
                for n, c in candidates.items()
            )
            streams = [chain.from_iterable(map(torch.from_numpy, each)) for each in blocks]
            for index, (row, *states) in enumerate(zip(rows.tolist(), *streams, strict=True)):
                meter.update(index, states, torch.tensor(case.trajectory.states[row]))
            curves = meter.curves(case.trajectory.times[rows], 1)
            found.append(dict(zip(candidates, curves, strict=True)))
        return found


def _middles(case: Case, count: int) -> np.ndarray:
    """The middle rows of `count` equal parts of what is scored, or all of its rows."""
    scored = len(case.trajectory) - case.scored_from
    count = min(count, scored)
    return case.scored_from + ((np.arange(count) + 0.5) * scored / count).astype(int)


def mean_error(curves: Sequence[ErrorCurve]) -> float:
    """Over the cases in which anything was observed."""
    means = [curve.mean for curve in curves if not math.isnan(curve.mean)]
    return sum(means) / len(means) if means else math.inf
