"""Where to fix sensors, chosen from the model's training data alone."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, get_args

import numpy as np
import torch
from torch import Tensor

from lit_node.assimilation.method import Method
from lit_node.assimilation.space import ObservationSpace
from lit_node.data.layout import Layout
from lit_node.model.estimation.prior import state_factor
from lit_node.model.model import Model
from lit_node.numerics.points import select_points
from lit_node.support.errors import require, require_at_least

Placement = Literal["variance", "deim", "deim_kde", "qdeim", "random"]
# Bounds by axis, a Boolean array over the points, or a function of the points (point, axis).
Region = Mapping[str, Sequence[float]] | np.ndarray | Callable[[np.ndarray], np.ndarray]
# In training deviations: the noise level that a placement is made for.
NOISE = 0.05
_MOST_SENSORS = 4096


def allowed_values(model: Model, region: Region | None) -> Tensor:
    """The (point, channel) pairs that may hold a sensor: in the region, and not constant."""
    layout, geometry = model.layout, model.layout.geometry
    points, inside = geometry.points.numpy(), np.ones(geometry.size, bool)
    if isinstance(region, Mapping):
        for name, bounds in region.items():
            require(
                name in geometry.axis_names and np.shape(bounds) == (2,),
                f"The region has {name}: {bounds}. Give [least, most] for any of the axes "
                f"{list(geometry.axis_names)}.",
            )
            along = points[:, geometry.axis_names.index(name)]
            inside &= (bounds[0] <= along) & (along <= bounds[1])
    elif region is not None:
        inside = np.asarray(region(points) if callable(region) else region, bool).ravel()
        require(
            len(inside) == geometry.size,
            f"The region has {len(inside)} values. Give one for each of {geometry.size} points.",
        )
    measured = [name not in layout.given for name in layout.names]
    allowed = torch.from_numpy(np.outer(inside, measured).ravel()).to(model.device)
    if model.modes is not None and model.modes.singular_values.any():
        # A value that stood still in training is zero in every mode.
        sizes = (model.modes.basis * model.modes.singular_values[:, None]).norm(dim=0)
        allowed &= sizes > 1e-6 * sizes.max()
    return allowed & ObservationSpace(model, 1).usable


def placed(
    model: Model,
    count: int,
    region: Region | None = None,
    method: Placement = "variance",
    seed: int = 0,
) -> Tensor:
    """The indices, point * channels + channel, of `count` distinct sensors.

    The DEIM methods take the leading modes of the twin's prior, over the allowed values. As in the
    DEIM paper, deim_kde takes an eighth of its sensors from DEIM and draws the rest about those.
    """
    choices = get_args(Placement)
    require(method in choices, f"Unknown method {method!r}. Choose from {', '.join(choices)}.")
    require_at_least(1, count=count)
    candidates = allowed_values(model, region).nonzero()[:, 0]
    require(
        count <= min(len(candidates), _MOST_SENSORS),
        f"{count} sensors were asked for, and there is room for "
        f"{min(len(candidates), _MOST_SENSORS)}. Ask for fewer, or widen the region.",
    )
    space = ObservationSpace(model, count, seed)
    if method == "random":
        return candidates[space.uniform(len(candidates)).topk(count).indices]
    factor = state_factor(model)
    if method == "variance":
        return candidates[_least_variance(factor, candidates, count)]
    modes = max(1, count // 8) if method == "deim_kde" else count
    basis = torch.linalg.svd(factor[candidates], full_matrices=False)[0][:, :modes]
    if method != "deim_kde":
        return candidates[select_points(basis, "greedy" if method == "deim" else "qdeim", count)]
    seeds = select_points(basis)
    ones = torch.ones_like(seeds, dtype=torch.float64)
    density = space.kernel_sum(candidates[seeds], ones, Method.bandwidth * space.spacing)[
        candidates
    ]
    keys = density / -space.uniform(len(candidates)).log()
    return candidates[keys.index_fill_(0, seeds, torch.inf).topk(count).indices]


def _least_variance(factor: Tensor, candidates: Tensor, count: int) -> Tensor:
    """Greedy A-optimal design: each sensor is the one that most lowers the posterior's trace.

    With the covariance P = L L', a sensor at i lowers it by |P e_i|^2 / (P_ii + noise^2). The trace
    is over the whole domain, so sensors in a region are placed to say most about the rest too.
    """
    rows, gram, chosen = factor[candidates], factor.T @ factor, list[int]()
    variances, reaches = rows.square().sum(1) + NOISE**2, (rows @ gram * rows).sum(1)
    core = torch.eye(len(gram)).to(gram)
    for _ in range(count):
        # Single precision makes equal gains tie in any unit.
        gains = (reaches / variances).float()
        gains[chosen] = -torch.inf
        chosen.append(best := int(gains.argmax()))
        # P = L core L' loses p p', where p = L direction is its column at the sensor, normalised.
        direction = core @ rows[best] / variances[best].sqrt()
        column, spread = rows @ direction, gram @ direction
        reaches = reaches - 2 * column * (rows @ (core @ spread)) + column**2 * (direction @ spread)
        variances, core = variances - column**2, core - torch.outer(direction, direction)
    return torch.tensor(chosen, device=factor.device)


def sensor_rows(layout: Layout, sensors: Tensor) -> list[dict[str, Any]]:
    """For a table: each sensor's position, its variable and its index."""
    geometry, rows = layout.geometry, []
    for sensor in sensors.tolist():
        point, channel = divmod(sensor, layout.channels)
        place = dict(zip(geometry.axis_names, geometry.points[point].tolist(), strict=True))
        rows.append({**place, "variable": layout.names[channel], "index": sensor})
    return rows
