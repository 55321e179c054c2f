"""The best reduced model that is an ODE, as a model like any other."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from lit_node.assimilation.method import FREE
from lit_node.data.trajectory import Case
from lit_node.evaluation.evaluation import Evaluation
from lit_node.evaluation.reduced.baselines import TunedBaselines, mean_error
from lit_node.evaluation.reduced.inference import RK4_STEPS, Scheme
from lit_node.evaluation.reduced.projection import Projection
from lit_node.evaluation.reduced.search import Candidate, Search, best
from lit_node.model.dynamics import NeuralDynamics
from lit_node.model.model import Model
from lit_node.networks.reduced import ReducedNetwork
from lit_node.numerics.integrate import Solver

_SCHEMES: tuple[Scheme, ...] = ("continuous", "logarithm")
# The anomaly is drawn back beyond this many times its largest size in the training data.
_REACH = 3
# Over times that span decades, steps as short as the usual interval would take hours. So the mean
# interval takes at most this many.
_MOST_STEPS = 8
# A network may serve states outside the training data's modes, and a reduced model cannot. So that
# must lead by a hundredth of the fluctuation, or by a thousandth if it has a third of the error.
_LEAD, _TIE, _FAR_BETTER = 1e-2, 1e-3, 3


@dataclass(frozen=True)
class Fallback:
    """A reduced model, its mean validation error, and the settings that validation chose."""

    model: Model
    error: float
    settings: dict[str, Any]
    # The best of many tries looks better than it is, by about this factor.
    luck: float

    def beats(self, error: float) -> bool:
        own = self.error * self.luck
        return min(own + _LEAD, _FAR_BETTER * own + _TIE) < error


def reduced_model(baselines: TunedBaselines, like: Model, val: Sequence[Case]) -> Fallback:
    """With the layout, statistics and device of the model `like`."""
    search = baselines.search
    candidate = _simplest_of_the_best(search)
    mean_interval = np.concatenate([np.diff(case.trajectory.times) for case in val]).mean()
    step = max(search.projection.interval / RK4_STEPS, float(mean_interval) / _MOST_STEPS)
    model = _as_model(candidate, search.projection, like, step)
    runs = [Evaluation(model, case, baselines.norm, {"free": FREE}).run() for case in val]
    error = mean_error([run.curves["free"] for run in runs])
    values = like.layout.dof * sum(len(case.trajectory) - case.scored_from for case in val)
    return Fallback(model, error, candidate.settings, search.luck(values))


def _simplest_of_the_best(search: Search) -> Candidate:
    """A fading anomaly, linear dynamics, or quadratic ones: each only if it clearly does better."""
    bases = [each for each in (search.mean, search.cycle) if each]
    paths = filter(None, [*bases, search.interpolation])
    kept = min(map(search.relaxation, paths), key=lambda each: each.error)
    # A path in time ignores the inputs, so where they vary, any better dynamics replace it.
    driven = any(np.ptp(each.inputs, axis=0).any() for each in search.projection.series)
    for quadratic in False, True:
        found = [search.dynamics(b, quadratic, s, ode=True) for b in bases for s in _SCHEMES]
        # An all but exact ODE that needs no clock also holds for other starts.
        if (free := best(filter(None, found[: len(_SCHEMES)]))) and free.error < _TIE:
            return free
        rival, plain = best(filter(None, found)), driven and not kept.operators
        if rival and (search.clearly_beats(rival, kept) or (plain and rival.error < kept.error)):
            kept = rival
    return kept


def _as_model(candidate: Candidate, projection: Projection, like: Model, step: float) -> Model:
    statistics, layout = copy.deepcopy(like.statistics).cpu(), like.layout
    reference, operators, rank = candidate.reference, candidate.operators, candidate.rank
    modes = projection.modes if reference.cubics.any() else rank
    terms = operators.pairs.shape[1] if operators else 0
    network = ReducedNetwork(
        modes, rank, terms, len(reference.knots), len(reference.centres), len(projection.forcing)
    )
    network.build(layout)
    dynamics = NeuralDynamics(network, statistics)
    if statistics.rate_scale.dtype == torch.float64:
        dynamics.double()
    anomalies = (s.coefficients - candidate.path(s.times, s.inputs) for s in projection.series)
    largest = max(np.linalg.norm(each[:, :rank], axis=1).max() for each in anomalies)
    scale = statistics.scale.expand(layout.shape).flatten().numpy()
    values = reference._asdict() | candidate.inputs._asdict()
    values |= {
        "cubics": reference.cubics[..., :modes],
        "centre": dynamics.encode(statistics.mean_field).flatten(),
        "basis": projection.basis[:modes] / scale,
        "weights": projection.weights * scale**2,
        "forcing": projection.forcing * scale,
        "rate_scale": statistics.rate_scale,
        "fading": min(candidate.fading, 1 / step),
        "radius": max(_REACH * largest, 1e-30),
        "pull": 1 / step,
    }
    if operators:
        values |= {"operators": operators.weights[0], "pairs": operators.pairs}
    for name, value in values.items():
        buffer = network.get_buffer(name)
        buffer.copy_(torch.as_tensor(value, dtype=buffer.dtype))
    smooth = operators.smooth[: len(layout.input_names)].tolist() if operators else []
    solver = Solver("rk4", step, smooth_inputs=tuple(smooth))
    model = Model(dynamics.eval(), layout, solver, statistics, modes=like.modes)
    return model.to(like.device)
