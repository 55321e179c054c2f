"""Where each fit starts: from the readings, or from an earlier fit with other terms."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lit_node.numerics.nodes import POINTS, STAGES, Nodes
from lit_node.numerics.subsets import best_subset
from lit_node.numerics.terms import Features, Terms
from lit_node.training.tables.evidence import FINEST, Fit, linearise, prices, smoother_of

# As a share of the noise. New terms are easier to find while the path may still leave the equation.
_LOOSE = 0.1
# In deviations. States that differ by less than this are not whitened apart.
_DISTINCT = 1e-6
# The prior's deviation for a chosen monomial, in units of its size: terms often nearly cancel.
_CHOSEN = 3.0
# A new hidden state tries this many signals, inputs and the latest states first, and follows each
# at these multiples of the measured variables' own rate: one slower, and one faster.
_SIGNALS, _LAGS = 3, np.array([0.5, 3])


def at_rest(
    nodes: Nodes, path: np.ndarray, features: Features, moving: np.ndarray, zeros: np.ndarray
) -> Fit:
    """Nothing moves, and the path runs through the readings."""
    noise, change, speed = np.ones((3, len(moving)))
    lengths = np.r_[0, np.cumsum(nodes.lengths)][nodes.rows // STAGES]
    stretches = np.searchsorted(nodes.starts, nodes.rows, side="right")
    for at, values in enumerate(nodes.values.T):
        seen = np.isfinite(values)
        values, within = values[seen], np.diff(stretches[seen]) == 0
        if not within.any():
            continue
        # Fourth differences remove a smooth signal, and leave white noise times the root of 70.
        rough = np.abs(np.diff(values, min(4, len(values) - 1)))
        noise[at] = 1.48 * np.median(rough) / 70**0.5
        steps, spans = np.diff(values)[within], np.diff(lengths[seen])[within]
        change[at] = np.sqrt(max(np.mean(steps**2) - 2 * noise[at] ** 2, noise[at] ** 2 / 10))
        speed[at] = (
            np.sqrt(np.mean(np.square(steps / spans)) / (np.mean(steps**2) or 1)) * change[at]
        )
    noise, change = np.maximum(noise, 1e-2 * change).clip(min=FINEST), change.clip(min=FINEST)
    terms = Terms(features, speed * moving, 0, 0, np.zeros(len(moving)))
    empty = np.zeros(0)
    return Fit(nodes, zeros, terms, empty, empty, empty, path, noise, 0 * noise, change, noise)


def with_terms(fit: Fit, terms: Terms) -> Fit:
    """Every weight of `terms` is free, under a fresh prior."""
    nodes, active = fit.nodes, np.ones(len(terms.weights), bool)
    for part in terms.split(active)[:2]:
        part[terms.speed == 0] = False
    sizes = terms.sizes(fit.path[1:][nodes.live], nodes.inputs[nodes.live])
    if fit.memory is None:
        # Poor terms put every miss down to drift, and a noise near zero is slow to recover.
        fit = replace(fit, noise=np.maximum(fit.noise, np.minimum(fit.roughness, fit.drift)))
    drift = np.maximum(fit.drift, _LOOSE * fit.noise)
    spreads = np.ones(1 + (terms.degree + 2) * len(terms.speed))
    fit = replace(fit, terms=terms, active=active, sizes=sizes, drift=drift, sparse=False)
    groups = fit.groups()
    squares = np.bincount(groups, np.square(terms.weights / sizes), len(spreads))
    spreads = np.sqrt(squares / np.bincount(groups, minlength=len(spreads)).clip(min=1))
    return replace(fit, spreads=spreads.clip(min=1))


def polynomial(fit: Fit, degree: int) -> Fit:
    return with_terms(fit, fit.terms.resized(degree, 0))


def with_units(fit: Fit, units: int, generator: np.random.Generator) -> Fit:
    """New units start with no effect, each bending about one point of the path."""
    terms, old = fit.terms.resized(fit.terms.degree, units), fit.terms.units
    values = np.c_[fit.path[1:], fit.nodes.inputs][fit.nodes.live]
    features = terms.features.of(values)[0]
    inner = terms.parts[2][old:]
    slopes = generator.normal(size=inner[:, :-1].shape) / features.shape[1] ** 0.5
    inner[:, :-1] = slopes / features.std(0).clip(min=0.3)
    centres = features[generator.integers(len(values), size=len(inner))]
    inner[:, -1] = -(inner[:, :-1] * centres).sum(1)
    return with_terms(fit, terms)


@np.errstate(all="ignore")
def held_closer(fit: Fit, slack: float) -> Fit:
    """The same terms with a drift of `slack` times the noise, and the noise that this leaves."""
    noise, memory = np.hypot(fit.noise, fit.drift), np.ones(len(fit.noise))
    fit = replace(fit, noise=noise, memory=memory, slack=slack)
    for _ in range(3):
        point = smoother_of(fit).solve(fit.terms, fit.path, steps=5, enough=0.5)
        misses = np.abs(fit.nodes.misses(point.path))
        # Nine in ten of Gaussian misses lie within 1.64 deviations, and outliers lie beyond.
        noise = np.fmax(fit.noise, np.nanquantile(misses, 0.9, axis=0) / 1.64)
        fit = replace(fit, path=point.path, noise=noise)
    return fit


def running_freely(fit: Fit) -> Fit:
    """From here on, misses count as noise, though they last: this is the output-error method.

    Neighbouring misses are then alike, so as many count as one as their correlation lasts for.
    """
    misses = np.nan_to_num(fit.nodes.misses(fit.path))
    power = np.abs(np.fft.rfft(misses, 2 * len(misses), axis=0)) ** 2
    covariance = np.fft.irfft(power, axis=0)[: len(misses)]
    lasting = np.logical_and.accumulate(covariance > 0)
    memory = (2 * (covariance * lasting).sum(0) / covariance[0].clip(min=1e-300) - 1).clip(min=1)
    return replace(fit, memory=memory)


@np.errstate(all="ignore")
def refined(fit: Fit) -> Fit | None:
    """With shorter intervals where a cubic cannot follow the equation; None if there are none."""
    finer = fit.nodes.refined(fit.terms, fit.path, np.maximum(fit.noise, fit.drift))
    return finer and replace(fit, nodes=finer[0], path=finer[1])


@np.errstate(all="ignore")
def pruned(fit: Fit, degree: int) -> Fit | None:
    """The few monomials that the cost about `fit` supports; None if they are those it has."""
    full = replace(polynomial(fit, degree), noise=fit.noise, drift=fit.drift, sparse=True)
    free, held = full.active, full.terms.weights != 0
    try:
        cost = linearise(full, free)
    except np.linalg.LinAlgError:
        return None
    precision = np.full(free.sum(), _CHOSEN**-2)
    chosen, found = best_subset(
        cost.curvature, cost.target, precision, prices(full.terms)[free], held[free]
    )
    active, weights = np.zeros_like(free), np.zeros(len(free))
    active[free], weights[free] = chosen, found * cost.sizes
    if not active.any() or (fit.sparse and (active == held).all()):
        return None
    terms = full.terms.moved(weights)
    highest = (terms.table[terms.parts[0].any(0)] > 0).sum(1).max(initial=1)
    start = with_terms(fit, terms.resized(int(highest), 0))
    return replace(
        start,
        active=start.terms.weights != 0,
        sparse=True,
        spreads=np.full_like(start.spreads, _CHOSEN),
    )


def whitened(fit: Fit) -> Fit:
    """The same linear model, with hidden states of unit size that repeat no other state.

    Any mix of the states fits equally well, but only in such a one do the priors mean anything.
    """
    terms, measured, width = fit.terms, len(fit.noise), fit.path.shape[1]
    own = terms.features
    plain = np.flatnonzero((own.columns < width) & (own.turn == 0) & ~own.divisors.any(1))
    states, hidden = own.columns[plain], np.flatnonzero(own.columns[plain] >= measured)
    if not len(hidden):
        return fit
    # Gram and Schmidt's process, as a map of [1, states] that leaves the measured ones alone.
    values = np.c_[np.ones(len(fit.nodes.rows)), fit.path[fit.nodes.rows][:, states]]
    gram = values.T @ values / len(values) + _DISTINCT**2 * np.eye(1 + len(states))
    change = np.eye(len(gram))
    change[1 + hidden] = np.linalg.inv(np.linalg.cholesky(gram))[1 + hidden]
    path = fit.path.copy()
    path[:, states] = np.c_[np.ones(len(path)), path[:, states]] @ change[1:].T
    # The monomials are [1, states + shift].
    shifted = np.eye(len(gram))
    shifted[1:, 0] = own.shift[plain]
    rates, columns = terms.parts[0] * terms.speed[:, None], np.r_[0, 1 + plain]
    rates[states] = change[1:, 1:] @ rates[states]
    rates[:, columns] = rates[:, columns] @ shifted @ np.linalg.inv(shifted @ change)
    weights = rates / np.where(terms.speed > 0, terms.speed, 1)[:, None]
    return with_terms(replace(fit, path=path), terms.moved(weights.ravel()))


def with_state(fit: Fit) -> Iterator[Fit]:
    """Linear fits with one more hidden state, which starts as a lagged copy of some signal.

    It has no effect at first. This is the state-variable filter of system identification.
    """
    from scipy.linalg import solve_banded

    nodes, width, speeds = fit.nodes, fit.path.shape[1], fit.terms.speed
    values = np.c_[fit.path[1:], nodes.inputs]
    bases = fit.terms.features.of(values)[1]
    steps = (nodes.lengths[:, None] * np.diff(POINTS)).ravel()
    usual = float(np.median(speeds[speeds > 0]))
    for signal in np.argsort(-fit.terms.features.columns, kind="stable")[:_SIGNALS]:
        for rate in usual * _LAGS:
            # Implicit Euler steps of dh/dt = rate (signal - h), from h = 0.
            bands = [np.r_[1, 1 + rate * steps], np.r_[-1.0 * nodes.live, 0]]
            mean = bases[nodes.live, signal].mean()
            lagged = solve_banded((1, 0), bands, np.r_[0, rate * steps * (bases[:, signal] - mean)])
            if not (size := lagged.std()) > FINEST:
                continue
            terms = fit.terms.resized(1, 0, usual)
            row = terms.parts[0][width]
            row[[0, 1 + signal, -1]] = rate / usual * np.array([-mean / size, 1 / size, -1])
            yield with_terms(replace(fit, path=np.c_[fit.path, lagged / size]), terms)
