"""Forecasts by a reduced model, stepped on its coefficients alone."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from lit_node.data.trajectory import Trajectory
from lit_node.evaluation.reduced.projection import Projection
from lit_node.evaluation.reduced.search import Candidate


class Forecasts:
    """Of some trajectories, from their first states and their inputs."""

    def __init__(self, projection: Projection, trajectories: Sequence[Trajectory]) -> None:
        self.projection, self.trajectories = projection, trajectories
        self.inputs = [projection.inputs_of(each) for each in trajectories]

    def anomalies(self, candidate: Candidate) -> list[np.ndarray]:
        """For each trajectory, the path (time, rank) of the coefficients that have dynamics."""
        times = [each.times for each in self.trajectories]
        found = [np.zeros((len(each), 0)) for each in times]
        if not candidate.operators:
            return found
        # A batch is as long as its longest member, so like goes with like.
        order = sorted(range(len(times)), key=lambda number: len(times[number]))
        for _, group in groupby(order, lambda number: len(times[number]).bit_length()):
            numbers = list(group)
            paths = candidate.operators.rollouts(
                [
                    self.projection.project(self._start(candidate, n))[: candidate.rank]
                    for n in numbers
                ],
                [times[n] for n in numbers],
                [candidate.mapped(self.inputs[n]) for n in numbers],
            )
            for number, (path,) in zip(numbers, paths, strict=True):
                found[number] = path
        return found

    def _start(self, candidate: Candidate, number: int) -> np.ndarray:
        """The first state's difference from the reference."""
        trajectory = self.trajectories[number]
        path = candidate.path(trajectory.times[:1], self.inputs[number])
        return self.projection.start_of(trajectory) - path[0] @ self.projection.basis

    def states(
        self, candidate: Candidate, number: int, anomaly: np.ndarray, rows: np.ndarray
    ) -> Iterator[np.ndarray]:
        """Blocks of the states at these rows of one of the trajectories."""
        projection, trajectory, rank = self.projection, self.trajectories[number], candidate.rank
        coefficients = candidate.path(trajectory.times[rows], self.inputs[number])
        coefficients[:, :rank] += anomaly[rows]
        rest = self._start(candidate, number)
        if rank:
            rest -= projection.project(rest)[:rank] @ projection.basis[:rank]
        left = np.exp(-candidate.fading * (trajectory.times[rows] - trajectory.times[0]))
        # Modes that the forecast never uses cost nothing.
        used = slice(None if candidate.reference.cubics.any() else rank)
        for block in trajectory.between(0, len(rows)).blocks():
            with np.errstate(all="ignore"):
                states = coefficients[block, used] @ projection.basis[used]
                states += projection.centre + left[block, None] * rest
            yield states.reshape(-1, *projection.layout.shape)
