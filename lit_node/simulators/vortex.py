"""The vortex merger of the DEIM paper (section 3.1.1) as a data set."""

from dataclasses import replace
from math import isfinite, pi
from typing import NotRequired, TypedDict

import numpy as np

from lit_node.data.trajectory import Case, Splits, Trajectory, held_out
from lit_node.simulators.base import Simulator, cached
from lit_node.simulators.vorticity import VorticityEquation
from lit_node.support.errors import require, require_at_least, require_positive
from lit_node.support.terminal import track


class VortexCase(TypedDict):
    vortices: list[list[float]]
    reynolds: NotRequired[float]


_PAIR = [[3 * pi / 4, pi, 1], [5 * pi / 4, pi, 1]]
CASES: dict[str, VortexCase] = {
    "symmetric": {"vortices": _PAIR},
    "asymmetric": {"vortices": [[3 * pi / 4, pi, 1], [5 * pi / 4, pi, 0.8]]},
    "vertical": {"vortices": [[pi, 3 * pi / 4, 1], [pi, 5 * pi / 4, 1]]},
    "symmetric_re200": {"vortices": _PAIR, "reynolds": 200},
}
# 32 GB of float32. A larger trajectory is more likely a typing error than a wish.
_MAX_VALUES = 2**33


class VortexMerger(Simulator):
    """Gaussian vortices in a periodic square of side 2 pi.

    Args:
        resolution: Grid points along each side.
        reynolds: The Reynolds number of every case that does not give its own.
        time_step: The solver's step. It is divided further if stability needs it.
        steps: Steps per trajectory.
        save_every: Steps between snapshots.
        train_fraction: The part of each training case that trains; the rest validates.
        cases: Your own cases by name, each with `vortices`, rows of [x, y, A] or [x, y, A, size]
            for A exp(-pi (r / size)^2), and optionally `reynolds`.
        train: The cases to train and validate on.
        test: The cases to test on. By default, the four built-in ones and your own.
    """

    def __init__(
        self,
        resolution: int = 128,
        reynolds: float = 1000.0,
        time_step: float = 0.01,
        steps: int = 2000,
        save_every: int = 1,
        train_fraction: float = 0.75,
        cases: dict[str, VortexCase] | None = None,
        train: list[str] | None = None,
        test: list[str] | None = None,
    ) -> None:
        require_at_least(8, resolution=resolution)
        require_at_least(1, steps=steps, save_every=save_every)
        require_positive(reynolds=reynolds, time_step=time_step)
        self.resolution, self.reynolds, self.time_step = resolution, reynolds, time_step
        self.interval, self.snapshots = time_step * save_every, steps // save_every + 1
        self.seen = round(train_fraction * (self.snapshots - 1))
        require(
            2 <= self.seen <= self.snapshots - 2,
            f"train_fraction {train_fraction} of {self.snapshots} snapshots leaves fewer than 2 to "
            "train or to validate on. Change it, or raise steps.",
        )
        require(
            self.snapshots * resolution**2 <= _MAX_VALUES,
            "One trajectory would exceed 32 GB. Lower resolution or steps, or raise save_every.",
        )
        self.cases = CASES | (cases or {})
        self.train, self.test = train or ["symmetric"], test or list(self.cases)
        for name in self.train + self.test:
            require(name in self.cases, f"Unknown case {name!r}. Choose from {list(self.cases)}.")
        for name, case in self.cases.items():
            require_positive(reynolds=case.get("reynolds"))
            require(
                case["vortices"] and all(map(_is_vortex, case["vortices"])),
                f"Each vortex of {name!r} must be [x, y, A] or [x, y, A, size], with size above 0.",
            )

    def trajectories(self) -> list[Trajectory]:
        return [self._trajectory(name) for name in dict.fromkeys(self.train + self.test)]

    def equation(self, name: str) -> VorticityEquation:
        return VorticityEquation(self.resolution, self.cases[name].get("reynolds", self.reynolds))

    def _trajectory(self, name: str) -> Trajectory:
        equation = self.equation(name)
        vortices = [[float(value) for value in row] for row in self.cases[name]["vortices"]]
        stepping = (self.interval, self.snapshots, self.time_step)

        def solve() -> tuple:
            states = equation.solve(equation.gaussians(vortices), *stepping)
            times = np.arange(self.snapshots) * self.interval
            return equation.layout, times, track(states, f"Simulating {name}", self.snapshots)

        trajectory = cached(
            name,
            {
                "flow": "vortex",
                "resolution": self.resolution,
                "reynolds": float(equation.reynolds),
                "vortices": vortices,
                "stepping": stepping,
            },
            solve,
        )
        return replace(trajectory, layout=equation.layout, true_rhs=equation.rhs)

    def split(self, trajectories: list[Trajectory], from_start: bool) -> Splits:
        named = {trajectory.name: trajectory for trajectory in trajectories}
        rest = range(self.seen, self.snapshots)
        return Splits(
            [replace(named[name].between(0, self.seen), true_rhs=None) for name in self.train],
            [held_out(named[name], "val", rest, self.seen, from_start) for name in self.train],
            [
                Case(named[name], "train+val", training_end=named[name].times[self.seen - 1])
                if name in self.train
                else Case(named[name], "test")
                for name in self.test
            ],
        )


def _is_vortex(row: list[float]) -> bool:
    return len(row) in (3, 4) and all(map(isfinite, row)) and all(size > 0 for size in row[3:])
