"""A table's physics, fitted by the same likelihood as the network's terms."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from lit_node.data.variables import without_spikes
from lit_node.explain.equation import selection
from lit_node.model.physics import KnownTableDynamics
from lit_node.numerics.integrate import Solver
from lit_node.numerics.known_terms import KnownTerms
from lit_node.numerics.simulate import simulate
from lit_node.numerics.subsets import best_subset
from lit_node.numerics.terms import monomials, products
from lit_node.support.errors import require
from lit_node.training.tables import candidates, identification, ladder
from lit_node.training.tables.evidence import Fit, linearise, prices
from lit_node.training.tables.search import Scored, Search

# The values that are fitted, in stretches from all over the data.
_VALUES = 16_384
_HIGHEST_DEGREE, _MOST_MONOMIALS, _UNITS = 3, 60, 4
# The tolerance of a rollout that only serves as a start, and the deviations beyond which it cannot.
_ROUGH, _FURTHEST = 1e-4, 30
# In nats: a reward for keeping a parameter of the physics, which no evidence outweighs.
_ALWAYS = -1e3


class PhysicsIdentification(identification.Identification):
    """The physics alone comes first. Then a few monomials join it, but none that could stand in for
    a parameter. Last come tanh units, which could, so the parameters are then held. Each addition
    stays only if it forecasts better."""

    dynamics: KnownTableDynamics

    def _round(self, last: bool) -> tuple[dict[str, Tensor], Solver, Any, float]:
        trajectories, physics = self.task.segments.trajectories, self.dynamics.physics
        pairs = zip(without_spikes(trajectories), trajectories, strict=True)
        series = [self.network.series(values, t.times, t.inputs) for values, t in pairs]
        part = identification._spread(series, _VALUES // len(physics.names))
        search = Search(part, self._trials(), self.solver.smooth_inputs, self.task.seed, 0, [])
        best = self._alone(search)
        if not (self.settings.physics_only or best.is_adequate):
            for fit in _with_monomials(best.fit):
                best = _better(best, _scored(search, fit))
                if best.is_adequate:
                    break
        estimated = best.fit
        if not (self.settings.physics_only or best.is_adequate):
            start = candidates.with_units(estimated, _UNITS, self.generator(0))
            active = start.active.copy()
            start.terms.split(active)[0][:] = start.terms.parts[0] != 0
            start.terms.split(active)[1][len(start.noise) :] = False
            active[len(active) - len(physics.guesses) :] = False
            best = _better(best, _scored(search, ladder.settled(replace(start, active=active))))

        search.best, terms = best, _known(best.fit)
        self._hold(best.fit, search)
        self.network.hold(terms.plain)
        self.network.posterior_factor = self.network.posterior_factor[: len(terms.plain.weights)]
        physics.put(physics.guesses + physics.sizes * physics.sizes.new_tensor(terms.parameters))
        if estimated.covariance is not None and terms.count:
            deviations = np.sqrt(estimated.covariance.diagonal()[-terms.count :])
            physics.errors.copy_(physics.sizes * physics.sizes.new_tensor(deviations))
        weights = {name: value.cpu() for name, value in self.network.state_dict().items()}
        return weights, self._solver_for(best.fit), None, best.train

    def _alone(self, search: Search) -> Scored:
        """From a path through the readings, and if that fails, from the guesses' own rollout."""
        resting, own = self._at_rest(search.train), self.dynamics.terms
        nodes, terms, path = resting.nodes, resting.terms, resting.path
        for _ in self.dynamics.physics.hidden:
            terms = terms.resized(0, 0, float(np.median(terms.speed[terms.speed > 0])))
            path = np.c_[path, np.ones(len(path))]
        known, measured = KnownTerms.of(terms, own.known, own.parameters), len(resting.noise)
        require(
            np.isfinite(known.rate(path[1:], nodes.inputs)[nodes.live]).all(),
            "The physics gives NaN or infinity at some of the readings. Clamp what goes into its "
            "roots, logarithms and quotients, since noise can make a small value negative.",
        )
        starts = zip(
            path[nodes.rows[np.cumsum([0, *map(len, search.train)])[:-1]]],
            search.train,
            strict=True,
        )
        rolled = np.concatenate([simulate(known, *each, search.smooth, _ROUGH) for each in starts])
        rolled = np.stack([np.interp(range(len(path)), nodes.rows, each) for each in rolled.T], 1)
        if sound := bool((np.abs(rolled) < _FURTHEST).all()):
            path[:, measured:] = rolled[:, measured:]
        active = np.arange(len(known.weights)) >= len(terms.weights)
        # The least squares need something to fit, if only one constant.
        active[0] |= not active.any()
        start = replace(candidates.with_terms(replace(resting, path=path), known), active=active)
        fits = [ladder.settled(start)]
        scores = [_scored(search, each) for each in fits if np.isfinite(each.evidence)]
        if sound and not any(each.is_adequate for each in scores):
            misses = np.sqrt(np.nanmean(np.square(nodes.misses(rolled)), 0))
            free = replace(start, path=rolled, noise=np.fmax(misses, start.noise))
            free = ladder.tightened(free)
            scores += [search.score(free)] if np.isfinite(free.evidence) else []
        require(
            scores,
            "The physics could not be fitted from its parameters' first values. Give closer ones.",
        )
        return min(scores, key=lambda each: each.risk)


def _known(fit: Fit) -> KnownTerms:
    assert isinstance(fit.terms, KnownTerms)
    return fit.terms


def _scored(search: Search, fit: Fit) -> Scored:
    """If the fit leaves more than noise, it is also tried as fitted to free rollouts."""
    found = search.score(fit)
    if found.is_adequate or fit.memory is not None or not np.isfinite(fit.evidence):
        return found
    tight = ladder.tightened(fit)
    if not np.isfinite(tight.evidence):
        return found
    return min(found, search.score(tight), key=lambda each: each.risk)


def _better(best: Scored, other: Scored) -> Scored:
    gains = other.is_adequate or (other.risk < ladder.GAIN * best.risk and other.val <= best.val)
    return other if gains and np.isfinite(other.fit.evidence) else best


def _allowed(fit: Fit) -> np.ndarray:
    """The active weights, less those of monomials that add up to a parameter's own effect."""
    terms, live, allowed = _known(fit), fit.nodes.live, fit.active.copy()
    states, inputs = fit.path[1:][live], fit.nodes.inputs[live]
    _, bases, gains = terms.features.of(np.c_[states, inputs])
    columns, degrees = products(bases, terms.table), (terms.table > 0).sum(1)
    effects = terms.tangents(states, inputs) / np.broadcast_to(gains, states.shape)[..., None]
    # Only the physics gives a hidden state its meaning, so the network may not change its rate.
    terms.split(allowed)[0][len(fit.noise) :] = False
    for row, own in zip(terms.split(allowed)[0], effects.transpose(1, 2, 0), strict=True):
        for effect in own:
            like = selection.shortest(
                columns, effect, degrees, selection.MOST_LEFT, selection.MOST_TERMS
            )
            row &= (like.weights == 0) | (like.left > selection.MOST_LEFT)
    return allowed


@np.errstate(all="ignore")
def _thinned(fit: Fit) -> Fit:
    """The few of its monomials that the evidence supports."""
    terms, free = _known(fit), fit.active
    cost = linearise(fit, free)
    price = np.r_[prices(terms), np.full(terms.count, _ALWAYS)][free]
    precision = np.full(free.sum(), 1 / 9)
    chosen, found = best_subset(cost.curvature, cost.target, precision, price, price == _ALWAYS)
    if not chosen.any():
        return fit
    active, weights = np.zeros_like(free), np.r_[0 * terms.plain.weights, terms.parameters]
    active[free], weights[np.flatnonzero(free)[chosen]] = chosen, (found * cost.sizes)[chosen]
    return ladder.settled(replace(fit, terms=terms.moved(weights), active=active))


def _with_monomials(alone: Fit) -> Iterator[Fit]:
    """For each degree, from a fit whose drift is free again."""
    count, loose = len(alone.terms.features.columns), replace(alone, memory=None)
    for degree in range(1, _HIGHEST_DEGREE + 1):
        if degree > 1 and len(monomials(count, degree)) > _MOST_MONOMIALS:
            return
        start = candidates.polynomial(loose, degree)
        dense = ladder.settled(replace(start, active=_allowed(start)))
        if np.isfinite(dense.evidence):
            try:
                yield _thinned(dense)
            except np.linalg.LinAlgError:
                yield dense
