"""What the data conserves or the user demands, and how far the model breaks it."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.linalg import qr

from lit_node.explain.subject import MOST_TRAJECTORIES, Subject
from lit_node.explain.view import View
from lit_node.support.errors import require

# A sum is conserved if it varies by less than this share of its terms' own variation.
_CONSERVED = 1e-3
# It must also vary this much less than the next steadiest sum. A smooth path in many dimensions has
# ever thinner directions, and only a clear gap tells a law from those.
_GAP = 1e-2
# With fewer samples per variable, some sum is constant by chance.
_SAMPLES_PER_VARIABLE = 3
# A field's mean averages its values' changes away, so it must keep within this share of the range.
_CONSERVED_MEAN = 1e-5
# A constraint is broken if it is off by this share of the typical rate, or of the data's range.
BROKEN = 0.05
# Random points of the data's box at which a constraint is checked.
_CHECKED_POINTS = 512
_TERM = re.compile(r"\s*([+-]?)\s*(\d+\.?\d*(?:e-?\d+)?)?\s*\*?\s*")


def parse_sum(text: str, names: Sequence[str]) -> np.ndarray:
    """The weights in a sum such as "A + 2 D"."""
    weights, rest = np.zeros(len(names)), text.strip()
    by_length = sorted(names, key=len, reverse=True)
    while rest:
        term = _TERM.match(rest)
        assert term
        rest = rest[term.end() :]
        name = next((name for name in by_length if rest.startswith(name)), None)
        require(
            name and (term[1] or not weights.any()),
            f"Cannot read {text!r} as a sum such as 'A + 2 B'. The variables are {list(names)}.",
        )
        weights[list(names).index(str(name))] += float(f"{term[1]}{term[2] or 1}")
        rest = rest.removeprefix(str(name)).strip()
    require(weights.any(), f"The sum {text!r} is empty. Give one such as 'A + 2 B'.")
    return weights


def written(weights: np.ndarray, names: Sequence[str]) -> str:
    terms = [
        f"{'-' if weight < 0 else '+'} {f'{abs(weight):.3g} '.removeprefix('1 ')}{name}"
        for weight, name in zip(weights, names, strict=True)
        if weight
    ]
    return " ".join(terms).removeprefix("+ ")


def linear_invariants(paths: Sequence[np.ndarray]) -> np.ndarray:
    """Rows of weights whose sums stay constant along every path, with as few terms as may be.

    They span the null space of the standardised changes, by SVD, in reduced row echelon form.
    """
    complete = [path[np.isfinite(path).all(1)] for path in paths]
    changes = np.concatenate(
        [path - path.mean(0) for path in complete if len(path)] or [paths[0][:0]]
    )
    size = changes.shape[1]
    if len(changes) < _SAMPLES_PER_VARIABLE * size:
        return np.zeros((0, size))
    scale = np.where(changes.std(0) > 0, changes.std(0), 1)
    _, values, axes = np.linalg.svd(changes / scale, full_matrices=False)
    still = values / len(changes) ** 0.5 < _CONSERVED
    gaps = np.flatnonzero(still[1:] & (values[1:] < _GAP * values[:-1]))
    if not len(gaps):
        return np.zeros((0, size))
    null = axes[gaps[0] + 1 :]
    pivots = np.sort(qr(null, mode="r", pivoting=True)[1][: len(null)])
    rows = np.linalg.solve(null[:, pivots], null)
    rows = np.where(np.abs(rows) < 10 * _CONSERVED, 0, rows) / scale
    return rows / np.take_along_axis(rows, (rows != 0).argmax(1)[:, None], 1)


def totals(subject: Subject) -> View:
    """For a field: each channel's mean over the domain."""
    layout, geometry = subject.layout, subject.layout.geometry
    weights = (geometry.weights * geometry.mask).numpy() / geometry.volume
    eye, zero = np.eye(layout.channels), np.zeros(layout.channels)
    names = [f"mean {name}" for name in layout.names]
    lifting = np.tile(eye, geometry.size)
    return View(
        names, np.zeros(layout.dof), zero, np.kron(weights[:, None], eye), lifting, "totals"
    )


def check_constraints(
    subject: Subject, positive: Sequence[str], conserved: Sequence[str]
) -> list[dict[str, Any]]:
    """`along_rollout` is in ranges of the data; `off_data`, in typical rates around the data."""
    layout, first = subject.layout, subject.first
    for name in positive:
        require(
            name in layout.names, f"`positive` names {name!r}. Choose from {list(layout.names)}."
        )
    tabular = subject.is_small and not layout.geometry.ndim
    view = subject.space if tabular else totals(subject)
    paths = [subject.observed(view, each) for each in subject.trajectories[:MOST_TRAJECTORIES]]
    extent = np.ptp(subject.sample.reshape(-1, layout.channels), axis=0)
    extent = np.where(extent > 0, extent, subject.spread.numpy())
    if tabular:
        found = linear_invariants(paths)
    else:
        steady = np.max([np.ptp(path, axis=0) for path in paths], 0) < _CONSERVED_MEAN * extent
        found = np.eye(layout.channels)[steady]
    sums = [(row, "data") for row in found] + [
        (parse_sum(t, layout.names), "stated") for t in conserved
    ]
    if not sums and not positive:
        return []

    path = subject.rollout(view, first)
    rates = subject.field(view)(subject.scatter(view, _CHECKED_POINTS)) if tabular else None
    results: list[dict[str, Any]] = []
    for weights, source in sums:
        drift = np.nan_to_num(np.abs((path - path[0]) @ weights), nan=np.inf).max()
        result = {
            "constraint": f"{written(weights, view.names)} is conserved",
            "source": source,
            "weights": weights.tolist(),
            "along_rollout": float(drift / (np.abs(weights) @ extent)),
        }
        if rates is not None:
            parts = float(np.linalg.norm(rates * weights))
            result["off_data"] = float(np.linalg.norm(rates @ weights) / max(parts, 1e-300))
        results.append(result)
    results += [
        _positivity(subject, layout.names.index(name), extent, tabular) for name in positive
    ]
    for result in results:
        result["broken"] = max(result["along_rollout"], result.get("off_data", 0)) > BROKEN
    return results


def _positivity(
    subject: Subject, channel: int, extent: np.ndarray, tabular: bool
) -> dict[str, Any]:
    lowest = min(
        float(states[..., channel].min()) for states in subject.states_along(subject.first)
    )
    result: dict[str, Any] = {
        "constraint": f"{subject.layout.names[channel]} is not negative",
        "source": "stated",
        "along_rollout": max(0.0, -lowest) / float(extent[channel]),
    }
    if tabular:
        field, points = (
            subject.field(subject.space),
            subject.scatter(subject.space, _CHECKED_POINTS),
        )
        typical = float(np.linalg.norm(field(points)[:, channel]))
        points[:, channel] = 0
        outward = field(points)[:, channel].clip(max=0)
        result["off_data"] = float(np.linalg.norm(outward) / max(typical, 1e-300))
    return result
