"""Ever richer terms for one set of states: polynomials, a few of their monomials, tanh units."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lit_node.training.tables import candidates
from lit_node.training.tables.evidence import FREE_RUNNING, Fit, improve

# Levenberg-Marquardt steps: to compare starts, to fit a polynomial, and to fit units.
TRIAL_STEPS, _STEPS, _UNIT_STEPS = 8, 30, 60
_UNITS = (4, 8, 16, 32)
# In nats: odds of 20 to 1, which Kass and Raftery (1995) call strong evidence.
DECISIVE = 3.0
# An error must fall to this share of another's to count as lower.
GAIN = 0.9
# In deviations. Below this, misses are those of the solvers that made and that fit the data.
EXACT = 1e-5
# A drift of these shares of the noise, or of the change over an interval, is as good as none.
QUIET, _SLIGHT = 0.05, 1e-3
# A polynomial of up to this many weights is always tried; a larger one, if the last one gained.
_CHEAP = 64
# These bound the time of a step, and its memory to about a gigabyte.
_MOST_WEIGHTS, MOST_VALUES = 1500, 2**25


def _weight_count(fit: Fit, degree: int, units: int) -> int:
    width, count = fit.path.shape[1], len(fit.terms.features.columns)
    return width * (math.comb(count + degree, degree) + units) + units * (count + 1)


def _is_affordable(fit: Fit, degree: int, units: int) -> bool:
    weights = _weight_count(fit, degree, units)
    if degree > 2 and weights > _MOST_WEIGHTS / 3:
        return False
    # Units take some eight times the steps that a polynomial does.
    return weights <= _MOST_WEIGHTS and weights * fit.path.size <= MOST_VALUES / (8 if units else 1)


def _is_exact(fit: Fit) -> bool:
    return fit.noise.max() < EXACT and fit.drift.max() < 3 * EXACT


def is_quiet(fit: Fit) -> bool:
    """Whether the drift is slight beside the noise, or beside the change over an interval."""
    changes = fit.nodes.changes(fit.path)[fit.nodes.lengths > 0, -1, : len(fit.noise)]
    slight = (_SLIGHT * np.sqrt(np.square(changes).mean(0))).clip(min=EXACT)
    return bool((fit.drift < np.maximum(QUIET * fit.noise, slight)).all())


def _gains(fit: Fit, other: Fit) -> bool:
    if fit.memory is None:
        return fit.evidence > other.evidence + DECISIVE
    # Their readings count for different amounts, so their evidence cannot be compared.
    return math.isfinite(fit.evidence) and np.log(fit.noise / other.noise).mean() < math.log(GAIN)


def settled(start: Fit, steps: int = _STEPS) -> Fit:
    """Improve a fit, on shorter intervals wherever it needs them."""
    fit = improve(start, steps)
    while math.isfinite(fit.evidence) and (finer := candidates.refined(fit)):
        finer = improve(finer, TRIAL_STEPS)
        if not finer.evidence > fit.evidence + DECISIVE:
            break
        fit = finer
    if fit.memory is not None and math.isfinite(fit.evidence):
        again = improve(candidates.running_freely(fit), steps // 2)
        fit = again if math.isfinite(again.evidence) else fit
    return fit


def spans_decades(fit: Fit) -> bool:
    short, long = np.quantile(fit.nodes.lengths[fit.nodes.lengths > 0], [0.25, 0.9])
    return bool(long > 100 * short)


def from_short_intervals(start: Fit, steps: int = _STEPS) -> Fit:
    """`settled`, but where intervals span decades, the short ones come first.

    Over long intervals, fast dynamics show only as a balance, which rates of zero would also keep.
    """
    fit, lengths = start, start.nodes.lengths
    if spans_decades(start) and fit.memory is None:
        longest = np.quantile(lengths[lengths > 0], 0.25)
        while longest < lengths.max():
            nodes = replace(start.nodes, lengths=np.where(lengths > longest, 0, lengths))
            fresh = replace(fit, nodes=nodes, spreads=np.maximum(fit.spreads, start.spreads))
            fit, longest = improve(fresh, steps // 3), 10 * longest
    return settled(replace(fit, nodes=start.nodes), steps)


def tightened(fit: Fit) -> Fit:
    """The fit to free rollouts, reached by holding the path ever closer to the equation."""
    for slack in (0.1, 0.005, FREE_RUNNING):
        fit = improve(candidates.held_closer(fit, slack), TRIAL_STEPS)
    return settled(candidates.running_freely(fit))


def _thinned(fit: Fit, degree: int) -> Iterator[Fit]:
    """Choose monomials about the last fit, fit them, and choose again while that gains."""
    while math.isfinite(fit.evidence) and (start := candidates.pruned(fit, degree)):
        before, fit = fit, settled(start)
        yield fit
        if before.sparse and not _gains(fit, before):
            return


def _polynomials(linear: Fit, fresh: Fit | None) -> list[Fit]:
    fits, best, gained = [linear], linear, False
    for degree in range(1, 6):
        cheap = _weight_count(linear, degree, 0) <= _CHEAP
        if not _is_affordable(linear, degree, 0) or (degree > 3 and not (gained and cheap)):
            break
        if degree > 2 and not cheap and is_quiet(best):
            break
        found = []
        if degree > 1 and (cheap or gained or degree == 2):
            found.append(from_short_intervals(candidates.polynomial(fresh or best, degree)))
        if linear.memory is None:
            found += list(_thinned(found[0] if found else best, degree))
        fits += found
        top = max((f for f in found if _gains(f, best)), key=lambda f: f.evidence, default=best)
        highest = top.terms.parts[0][:, top.terms.table[:, 0] > 0]
        best, gained = top, top is not best and degree > 1 and bool(highest.any())
        if _is_exact(best):
            break
    return fits


def _with_units(linear: Fit, rival: Fit, generator: np.random.Generator) -> Iterator[Fit]:
    """Double the tanh units while that gains, and might yet pass the rival."""
    if is_quiet(rival) and _weight_count(linear, 1, _UNITS[0]) > _CHEAP:
        return
    fit = linear
    for units in _UNITS:
        if _is_exact(rival) or _is_exact(fit) or not _is_affordable(linear, 1, units):
            return
        before, fit = (
            fit,
            from_short_intervals(candidates.with_units(fit, units, generator), _UNIT_STEPS),
        )
        yield fit
        hope = fit.evidence + 2 * (fit.evidence - before.evidence)
        if not _gains(fit, before) or (fit.memory is None and hope < rival.evidence):
            return


def richer(linear: Fit, generator: np.random.Generator, fresh: Fit | None = None) -> list[Fit]:
    """The linear fit and those that grow from it, by falling evidence.

    Polynomials start from `fresh` instead, if the linear fit would only mislead them.
    """
    fits = _polynomials(linear, fresh)
    fits += _with_units(linear, max(fits, key=lambda fit: fit.evidence), generator)
    sound = [fit for fit in fits if math.isfinite(fit.evidence)]
    return sorted(sound or [linear], key=lambda fit: -fit.evidence)
