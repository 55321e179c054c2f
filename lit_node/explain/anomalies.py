"""Samples that disagree with the learned dynamics."""

from typing import Any

import numpy as np
import torch

from lit_node.data.trajectory import Trajectory
from lit_node.explain.subject import Subject

_REPORTED = 10
# A sample is flagged if its score is over this many standard deviations of the data, and also
# over this many times the median score.
_LEAST, _OUTSTANDING = 0.01, 10
# Values of the data that are scored, so that the time does not grow with the file.
_MAX_VALUES = 2**25


@torch.no_grad()
def disagreement(subject: Subject, trajectory: Trajectory) -> np.ndarray:
    """Per sample, the least error of the model's steps to or from its four nearest in time.

    A bad sample spoils every such step; its neighbours each keep a good one.
    """
    model, count = subject.model, len(trajectory)
    dynamics, scores = model.dynamics, np.full(count, np.nan)
    field = dynamics.bind()
    for block in trajectory.blocks():
        part = trajectory.between(block.start, block.stop + 2)
        states, times = torch.from_numpy(part.states[:]), torch.tensor(part.times)
        latent = dynamics.encode(model.statistics.fill(states))
        known = part.input_tensor()
        known = None if known is None else model.solver.between(times, known[None])[0]
        for lag in range(1, min(3, len(part))):
            start, span = times[lag - 1 : -1], times.diff()[lag - 1 :]
            inputs = None if known is None else known[lag - 1 :]
            substeps = model.solver.substeps(float(span.max()))
            latent = model.solver.advance(field, latent[:-1], start, span, substeps, inputs)
            misses = (dynamics.decode(latent) - states[lag:]) / subject.spread
            errors = misses.flatten(1).square().nanmean(1).sqrt().numpy()
            for offset in (block.start, block.start + lag):
                rows = slice(offset, offset + len(errors))
                scores[rows] = np.fmin(scores[rows], errors)
    return scores


def find_anomalies(subject: Subject) -> list[dict[str, Any]]:
    """The worst samples first, from as much of the data as holds 33 million values."""
    scored, room = [], _MAX_VALUES // subject.layout.dof
    for trajectory in subject.trajectories:
        if room > 1:
            scored.append(
                (trajectory, np.nan_to_num(disagreement(subject, trajectory.between(0, room))))
            )
            room -= len(trajectory)
    threshold = max(_LEAST, _OUTSTANDING * float(np.median(np.concatenate([s for _, s in scored]))))
    worst: list[dict[str, Any]] = [
        {
            "trajectory": trajectory.name,
            "index": int(index),
            "time": float(trajectory.times[index]),
            "score": float(scores[index]),
            "flagged": bool(scores[index] > threshold),
        }
        for trajectory, scores in scored
        for index in np.argsort(-scores, kind="stable")[:_REPORTED]
    ]
    return sorted(worst, key=lambda each: -each["score"])[:_REPORTED]
