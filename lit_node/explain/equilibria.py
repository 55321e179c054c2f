"""Where a field vanishes, and what the flow does nearby."""

from dataclasses import dataclass, replace

import numpy as np

from lit_node.explain.subject import Subject
from lit_node.explain.view import Field

_STARTS = 96
_ITERATIONS = 60
# A start that gains under 1% in this many iterations has found a minimum that is no root.
_PATIENCE = 8
# The search covers the data's box and this many ranges around it.
_MARGIN = 1.5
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
    """Levenberg-Marquardt from every start at once; the points that it brings to rest."""
    points, extent = starts.copy(), field.extent
    residuals, damping = field(points) / typical, np.full(len(points), 1e-3)
    enough = max(1e-11, 30 * field.precision)
    jacobians, moved = np.zeros((*points.shape, len(extent))), np.ones(len(points), bool)
    history = [np.full(len(points), np.inf)] * _PATIENCE
    for _ in range(_ITERATIONS):
        history.append(sizes := np.linalg.norm(residuals, axis=1))
        gaining = sizes < 0.99 * history[-1 - _PATIENCE]
        active = np.flatnonzero((sizes > enough) & (damping < 1e3) & gaining)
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
        damping[active] = np.maximum(damping[active] * np.where(better, 0.1, 30), 1e-13)
    return points[np.linalg.norm(residuals, axis=1) < max(1e-7, 1e3 * field.precision)]


def find_equilibria(subject: Subject, field: Field | None = None) -> list[Equilibrium]:
    """Those nearest to the data first. A continuum counts once, by its nearest point."""
    space, field = subject.space, field or subject.field(subject.space)
    data, (low, extent) = space.project(subject.sample), subject.bounds(space)
    count = _STARTS if subject.layout.dof <= 8 else 12
    along = data[np.linspace(0, len(data) - 1, count // 3).astype(int)]
    starts = np.r_[along, [data.mean(0), 0 * low], subject.scatter(space, 2 * count // 3, _MARGIN)]
    typical = np.sqrt(np.square(field(subject.scatter(space, 64))).mean(0))
    points = roots(field, starts, np.maximum(typical, 1e-9 * typical.max() + 1e-300))
    points = points[(np.abs((points - low) / extent - 0.5) <= 0.5 + 2 * _MARGIN).all(1)]
    distances = [np.linalg.norm((data - point) / extent, axis=1).min() for point in points]

    found: list[Equilibrium] = []
    for point in points[np.argsort(np.round(distances, 9), kind="stable")]:
        if any(np.abs((point - each.state) / extent).max() < 1e-3 for each in found):
            continue
        eigenvalues = np.sort_complex(np.linalg.eigvals(field.jacobian(point[None])[0]))
        fastest = np.abs(eigenvalues).max()
        # A learned rate is as good as zero if it changes little over the data's whole span.
        slight = min(0.05 / subject.duration, 0.02 * fastest) if subject.is_learned else 0
        tolerance = max(
            slight, 1e3 * field.precision ** (2 / 3) * max(fastest, 1 / subject.duration)
        )
        kind, shape = classify(eigenvalues, tolerance)
        if kind == "non-isolated" and any(each.kind == kind for each in found):
            continue
        outside = (np.abs((point - low) / extent - 0.5) > 0.55).any()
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
