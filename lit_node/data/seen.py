"""A record of the data that a fit saw, by which later commands keep it out of the test.

The file may have grown since, or been edited, rounded, thinned, reordered or renamed. So the
record has, for each trajectory, the spans of time that trained or validated, and a sketch: a random
projection of some of its states. A trajectory whose states project to the same values at the same
times is the same trajectory.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
from numpy.polynomial import Polynomial

from lit_node.data.splits import ROLE_NAMES, TEST, TRAIN, VAL, cases_of, rows_within, splits_of
from lit_node.data.trajectory import Case, Splits, Trajectory, sample_states, sampled_fingerprint

# Snapshots in a sketch. Some are still there after a file is thinned to every tenth row.
_SKETCHED = 64
# Two values agree within this share of a sketch's spread: more than rounding to three or four
# digits changes them, and less than separates two runs.
_TOLERANCE = 3e-3
# Values closer than this share of the spread to a sketch's median prove nothing, since different
# trajectories come to rest at the same equilibrium.
_AT_REST = 0.05
# A value that is merely saved again keeps within this share of the spread.
_ROUND_OFF = 1e-6
# Snapshots from which the channels' means and scales are taken.
_SCALE_SAMPLE = 16
# Trajectories, or rows, that a file may have gained and still be recognised by an old fingerprint.
_GROWTH_SEARCHED = 200


@dataclass(frozen=True)
class Seen:
    """Each of `names`, `spans`, `times` and `values` has an entry for each part that was seen."""

    source: str | None
    names: list[str]
    spans: np.ndarray  # (part, [role, first time, last time])
    times: np.ndarray  # (part, sketched snapshot), NaN where a part has fewer
    values: np.ndarray
    standardisation: np.ndarray  # ([mean, scale], channel)

    @staticmethod
    def of(splits: Splits, source: str | None) -> "Seen":
        parts = [(TRAIN, each) for each in splits.train] + [
            (VAL, case.trajectory.between(case.scored_from if case.scored_from > 1 else 0))
            for case in splits.val
            if case.split == "val"
        ]
        sample = sample_states(splits.train[:_SCALE_SAMPLE], _SCALE_SAMPLE).double().flatten(0, -2)
        mean = sample.nanmean(0).nan_to_num()
        scale = (sample - mean).square().nanmean(0).sqrt()
        standardisation = torch.stack([mean, torch.where(scale > 0, scale, torch.inf)]).numpy()
        width = min(_SKETCHED, max(len(part) for _, part in parts))
        times, values = np.full((2, len(parts), width), np.nan)
        for number, (_, part) in enumerate(parts):
            # At random, since evenly spaced rows could all fall between those that thinning keeps.
            rows = np.sort(np.random.default_rng(0).choice(len(part), min(width, len(part)), False))
            times[number, : len(rows)] = part.times[rows]
            values[number, : len(rows)] = _projected(part, rows, standardisation)
        spans = np.array([(role, part.times[0], part.times[-1]) for role, part in parts])
        return Seen(source, [part.name for _, part in parts], spans, times, values, standardisation)

    def to_dict(self) -> dict[str, Any]:
        return {
            k: torch.tensor(v) if isinstance(v, np.ndarray) else v for k, v in vars(self).items()
        }

    @staticmethod
    def from_dict(stored: Mapping[str, Any]) -> "Seen":
        entries: Any = {k: v.numpy() if torch.is_tensor(v) else v for k, v in stored.items()}
        return Seen(**entries)

    def roles(self, trajectory: Trajectory, source: str | None) -> np.ndarray:
        """TRAIN or VAL for each snapshot that the fit saw, and TEST for the others."""
        names = np.array(self.names)
        known = set(names[self._agreeing(trajectory)])
        # In the file that trained, the name is enough: an edit may have changed every value.
        by_name = source == self.source and not known
        parts = np.isin(names, [trajectory.name] if by_name else list(known))
        roles, spans = np.full(len(trajectory), TEST), self.spans[parts]
        if by_name and parts.any():
            spans[:, 1:] = self._retimed(trajectory, parts)(spans[:, 1:])
        for role, first, last in sorted(spans.tolist(), reverse=True):  # TRAIN overrides VAL
            roles[rows_within(trajectory, first, last)] = role
        return roles

    def _retimed(self, trajectory: Trajectory, parts: np.ndarray) -> Polynomial:
        """From the recorded times to the trajectory's, if an edit has shifted or rescaled them.

        It is the line, if there is one, through the times at which sketched values recur.
        """
        projected = _projected(trajectory, np.arange(len(trajectory)), self.standardisation)
        times, values = self.times[parts].ravel(), self.values[parts].ravel()
        slack, before, after = _ROUND_OFF * np.nanstd(values), [], []
        for time, value in zip(times, values, strict=True):
            if len(rows := np.flatnonzero(np.abs(projected - value) <= slack)) == 1:
                before.append(time)
                after.append(trajectory.times[rows[0]])
        if len(before) > 2:
            line = Polynomial.fit(before, after, 1)
            if np.abs(line(np.array(before)) - after).max() < np.diff(trajectory.times).min() / 2:
                return line
        return Polynomial([0, 1])

    def _agreeing(self, trajectory: Trajectory) -> np.ndarray:
        """For each part, whether most of its sketch that this trajectory covers agrees with it."""
        times = trajectory.times
        slack = _TOLERANCE * np.diff(times).min() if len(times) > 1 else 0
        rows = np.searchsorted(times, self.times - slack).clip(max=len(times) - 1)
        spread = np.nanstd(self.values, 1, keepdims=True)
        moving = (
            np.abs(self.values - np.nanmedian(self.values, 1, keepdims=True)) > _AT_REST * spread
        )
        shared = moving & (np.abs(times[rows] - self.times) <= slack)
        needed, projected = np.unique(rows[shared]), np.full(len(times), np.nan)
        projected[needed] = _projected(trajectory, needed, self.standardisation)
        agreeing = (shared & (np.abs(projected[rows] - self.values) <= _TOLERANCE * spread)).sum(1)
        # One value may agree because two runs start from the same state.
        return (agreeing > 1) & (2 * agreeing >= shared.sum(1))


def _projected(trajectory: Trajectory, rows: np.ndarray, standardisation: np.ndarray) -> np.ndarray:
    """The standardised states along a chirp, which is as good as random and needs no seed."""
    mean, scale = standardisation
    direction = np.cos(np.arange(trajectory.layout.dof, dtype=np.float64) ** 2)
    states = (np.nan_to_num((trajectory.states[row] - mean) / scale) for row in rows.tolist())
    return np.array([state.ravel() @ direction for state in states])


def roles_in(trajectory: Trajectory, records: Sequence[Seen], source: str | None) -> np.ndarray:
    """Over several fits: a snapshot that trained any of them counts as training data."""
    return np.min([record.roles(trajectory, source) for record in records], axis=0)


def labelled_as_seen(cases: list[Case], records: Sequence[Seen], source: str | None) -> list[Case]:
    """The cases, with any whose scored snapshots a fit has seen labelled for what they were."""

    def labelled(case: Case) -> Case:
        role = roles_in(case.trajectory, records, source)[case.scored_from :].min(initial=TEST)
        return replace(case, split=ROLE_NAMES[role]) if case.split == "test" else case

    return [labelled(case) for case in cases] if records else cases


def divided_as_seen(
    trajectories: Sequence[Trajectory],
    records: Sequence[Seen],
    source: str | None,
    from_start: bool,
) -> tuple[Splits, list[Case]]:
    """For data that may differ from a fit's: the split that the fit saw, and the cases to score.

    Those are all that it did not see. From another file, trajectories that it saw whole are scored
    as well, under the label "train" or "val".
    """
    roles = [roles_in(each, records, source) for each in trajectories]
    same_file, cases = source == records[-1].source, []
    for trajectory, own in zip(trajectories, roles, strict=True):
        unseen = list(cases_of(trajectory, own, TEST, from_start))
        if own.min() == TEST and not same_file:
            unseen = [Case(trajectory, "other data")]
        cases += unseen or [Case(trajectory, ROLE_NAMES[own.min()])] * (not same_file)
    splits = splits_of(trajectories, roles, from_start)
    return splits, cases or splits.val


def has_only_grown(splits: Splits, fingerprint: str) -> bool:
    """Whether the training split is, or starts with, the one that a fingerprint of 0.2.0 is of.

    The test then lies later than anything which that fit saw.
    """
    train = splits.train
    fewer = (train[:count] for count in range(len(train), 0, -1))
    shorter = (
        [each.between(0, max(1, len(each) - lost)) for each in train]
        for lost in range(1, min(map(len, train)))
    )
    candidates = chain(islice(fewer, _GROWTH_SEARCHED), islice(shorter, _GROWTH_SEARCHED))
    return any(fingerprint.startswith(sampled_fingerprint(each)) for each in candidates)
