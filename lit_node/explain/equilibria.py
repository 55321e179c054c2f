"""Where a field vanishes, and what the flow does nearby."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from lit_node.explain.subject import Subject
from lit_node.explain.view import Field
from lit_node.model.table import TableDynamics

# Starts of the root search. Past a few variables each Jacobian is costly, so there are fewer.
_STARTS, _FEWER_STARTS, _FEW_VARIABLES = 96, 12, 8
_ITERATIONS = 60
# A start whose residual keeps this share over this many iterations is at a minimum, and no root.
_STALLED, _PATIENCE = 0.99, 8
# Marquardt's damping: at first, its bounds, and its factors after a good and a bad step.
_DAMPING, _LEAST_DAMPING, _MOST_DAMPING = 1e-3, 1e-13, 1e3
_AFTER_GAIN, _AFTER_LOSS = 0.1, 30
# Residuals, in typical rates, at which the search stops, and below which a point is a root. For a
# function of low precision, they are these multiples of its round-off instead.
_CONVERGED, _CONVERGED_ROUND_OFFS = 1e-11, 30
_ROOT, _ROOT_ROUND_OFFS = 1e-7, 1e3
# A variable whose rate is under this share of the fastest one's is constant.
_STILL = 1e-9
# The next three are in ranges of the data. The search covers the data's box and a margin around it.
_MARGIN = 1.5
_SAME_POINT = 1e-3
_OUTSIDE = 0.05
# A learned eigenvalue counts as zero if it changes a state by less than this share over the data's
# span, and is also under this share of the largest eigenvalue.
_UNSEEN_CHANGE, _UNSEEN_RATE = 0.05, 0.02
# Values of the time, or of an input, at which equilibria are found again.
_LEVELS = 5


@dataclass(frozen=True)
class Equilibrium:
    """`kind` is attractor, repeller, saddle, centre or non-isolated; `shape` is node or spiral."""

    state: list[float]
    eigenvalues: list[list[float]]
    kind: str
    shape: str
    outside_data: bool


def classify(eigenvalues: np.ndarray, tolerance: float) -> tuple[str, str]:
    real = np.where(np.abs(eigenvalues.real) <= tolerance, 0, eigenvalues.real)
    shape = "spiral" if (np.abs(eigenvalues.imag) > tolerance).any() else "node"
    if (np.abs(eigenvalues) <= tolerance).any():
        return "non-isolated", shape
    if (real > 0).any():
        return "saddle" if (real < 0).any() else "repeller", shape
    return "centre" if (real == 0).any() else "attractor", shape


def roots(field: Field, starts: np.ndarray, typical: np.ndarray) -> np.ndarray:
    """The roots that Levenberg-Marquardt finds, from every start at once.

    Each step is -(J'J + damping trace(J'J) I)^-1 J' f, with states in ranges of the data and rates
    f in their `typical` sizes. No step is longer than one range.
    """
    points, extent = starts.copy(), field.extent
    residuals, damping = field(points) / typical, np.full(len(points), _DAMPING)
    enough = max(_CONVERGED, _CONVERGED_ROUND_OFFS * field.precision)
    jacobians, moved = np.zeros((*points.shape, len(extent))), np.ones(len(points), bool)
    history = [np.full(len(points), np.inf)] * _PATIENCE
    for _ in range(_ITERATIONS):
        history.append(sizes := np.linalg.norm(residuals, axis=1))
        gaining = sizes < _STALLED * history[-1 - _PATIENCE]
        active = np.flatnonzero((sizes > enough) & (damping < _MOST_DAMPING) & gaining)
        if not len(active):
            break
        if len(stale := active[moved[active]]):
            jacobians[stale] = np.nan_to_num(field.jacobian(points[stale]))
        slopes = jacobians[active] * extent / typical[:, None]
        normal = slopes.mT @ slopes
        ridge = damping[active] * np.trace(normal, axis1=1, axis2=2) + 1e-30
        normal += ridge[:, None, None] * np.eye(len(extent))
        steps = np.linalg.solve(normal, slopes.mT @ residuals[active, :, None])[..., 0]
        trials = (
            points[active] - steps / np.maximum(1, np.linalg.norm(steps, axis=1))[:, None] * extent
        )
        found = field(trials) / typical
        better = moved[active] = np.linalg.norm(found, axis=1) < sizes[active]
        points[active[better]], residuals[active[better]] = trials[better], found[better]
        damping[active] = np.maximum(
            damping[active] * np.where(better, _AFTER_GAIN, _AFTER_LOSS), _LEAST_DAMPING
        )
    return points[
        np.linalg.norm(residuals, axis=1) < max(_ROOT, _ROOT_ROUND_OFFS * field.precision)
    ]


def find_equilibria(subject: Subject, field: Field | None = None) -> list[Equilibrium]:
    """Those nearest to the data first. A continuum counts once, by its nearest point."""
    space, field = subject.space, field or subject.field(subject.space)
    data, (low, extent) = space.project(subject.sample), subject.bounds(space)
    count = _STARTS if subject.layout.dof <= _FEW_VARIABLES else _FEWER_STARTS
    along = data[np.linspace(0, len(data) - 1, count // 3).astype(int)]
    starts = np.r_[along, [data.mean(0), 0 * low], subject.scatter(space, 2 * count // 3, _MARGIN)]
    typical = np.sqrt(np.square(field(subject.scatter(space, 64))).mean(0))
    least = _STILL * (typical / extent).max() * extent + np.finfo(float).tiny
    points = roots(field, starts, np.maximum(typical, least))
    points = points[(np.abs((points - low) / extent - 0.5) <= 0.5 + 2 * _MARGIN).all(1)]
    if isinstance(subject.model.dynamics, TableDynamics) and space.kind == "whole":
        # A negative amount is no state of the model, and an angle counts in one turn only.
        dynamics = subject.model.dynamics
        shown = dynamics.decode(dynamics.encode(torch.from_numpy(points))).numpy()
        points = points[
            (np.abs(shown - points) < _SAME_POINT * extent).all(1)
            & ((points >= 0) | (shown <= 0)).all(1)
        ]
    distances = [np.linalg.norm((data - point) / extent, axis=1).min() for point in points]

    found: list[Equilibrium] = []
    for point in points[np.argsort(np.round(distances, 9), kind="stable")]:
        if any(np.abs((point - each.state) / extent).max() < _SAME_POINT for each in found):
            continue
        eigenvalues = np.sort_complex(np.linalg.eigvals(field.jacobian(point[None])[0]))
        fastest = np.abs(eigenvalues).max()
        slight = (
            min(_UNSEEN_CHANGE / subject.duration, _UNSEEN_RATE * fastest)
            if subject.is_learned
            else 0
        )
        # Central differences have a relative error of about precision ** (2 / 3).
        tolerance = max(
            slight,
            _ROOT_ROUND_OFFS * field.precision ** (2 / 3) * max(fastest, 1 / subject.duration),
        )
        kind, shape = classify(eigenvalues, tolerance)
        if kind == "non-isolated" and any(each.kind == kind for each in found):
            continue
        outside = (np.abs((point - low) / extent - 0.5) > 0.5 + _OUTSIDE).any()
        pairs = [[float(value.real), float(value.imag)] for value in eigenvalues]
        found.append(Equilibrium(point.tolist(), pairs, kind, shape, bool(outside)))
    return found


def moving_equilibria(subject: Subject) -> list[dict]:
    """The equilibria with the time, or one input, frozen at values across the data's range."""
    field, trajectories = subject.field(subject.space), subject.trajectories
    start, end = min(t.times[0] for t in trajectories), max(t.times[-1] for t in trajectories)
    frozen = {
        "time": {v: replace(field, time=v) for v in np.linspace(start, end, _LEVELS).tolist()}
    }
    for column, name in enumerate(subject.layout.input_names):
        seen = np.concatenate([t.inputs[:, column] for t in trajectories if t.inputs is not None])
        frozen[name] = {}
        for value in np.unique(np.linspace(seen.min(), seen.max(), _LEVELS)).tolist():
            inputs = np.array(field.inputs)
            inputs[column] = value
            frozen[name][value] = replace(field, inputs=inputs)
    probes = subject.scatter(subject.space, 4)
    return [
        {"parameter": name, "value": value, "equilibria": find_equilibria(subject, each)}
        for name, fields in frozen.items()
        if any(not np.array_equal(each(probes), field(probes)) for each in fields.values())
        for value, each in fields.items()
    ]
