"""Fitting one set of terms to noisy readings: the path, the weights, the noise and the prior.

The weights take Levenberg-Marquardt steps, with the path eliminated by a Schur complement and
solved again after each step (variable projection). Between steps, the noise of each channel, the
model's own error and the strength of the prior follow MacKay's updates (1992), which raise the
evidence: the likelihood of the readings with the path and the weights integrated out.
"""

from dataclasses import dataclass, replace

import numpy as np

from lit_node.numerics.collocation import Linearised, Smoother
from lit_node.numerics.nodes import Nodes
from lit_node.numerics.quadratic import Quadratic
from lit_node.numerics.terms import Terms

# In deviations of the data. No table is trusted with more digits than this.
FINEST = 1e-7
# The least drift, as a share of the noise. The path then follows the equation over 1e5 snapshots.
_TIGHTEST = 1e-3
# The same, when misses are not put down to drift: the path is then a free rollout.
FREE_RUNNING = 1e-4
# Of the measured channels' drift. A hidden state has no scale of its own, and would shrink to
# make a larger drift cheap.
_HIDDEN_DRIFT = 0.03
# New units do nothing yet, so the evidence would switch them off. They get this many steps first.
_UNITS_SETTLE = 6
# The shares of the noise's variance that may be in proportion to the reading.
_PROPORTIONS = np.array([0, 0.5, 0.9, 0.99, 0.999])


@dataclass(frozen=True)
class Fit:
    """Terms, and all that was estimated with them.

    Only the `active` weights are fitted. Each has a normal prior of deviation `sizes` times the
    `spreads` of its group. `noise` is the RMS per measured channel, of whose variance the share
    `proportional` grows with the reading. `covariance` is the active weights' posterior, and
    `determined` the number of them that the data decides. `zeros` is where the user's zero lies
    among each channel's values, or NaN. `roughness` is the most noise that the readings can hold,
    judged by their differences.

    With a `memory`, the drift is not learned but is `slack` times the noise, and that many
    readings in a row count as one.
    """

    nodes: Nodes
    zeros: np.ndarray
    terms: Terms
    active: np.ndarray
    sizes: np.ndarray
    spreads: np.ndarray
    path: np.ndarray
    noise: np.ndarray
    proportional: np.ndarray
    drift: np.ndarray
    roughness: np.ndarray
    sparse: bool = False
    memory: np.ndarray | None = None
    slack: float = FREE_RUNNING
    determined: float = 0.0
    evidence: float = -np.inf
    covariance: np.ndarray | None = None

    @property
    def white_noise(self) -> np.ndarray:
        """Where the terms leave more than noise, only the readings' own roughness is noise."""
        return np.minimum(self.roughness, np.hypot(self.noise, self.drift))

    def posterior_factor(self) -> np.ndarray:
        """F, such that the weights' posterior covariance is F F'."""
        factor = np.zeros((len(self.active), self.active.sum()))
        if self.covariance is not None:
            deviations = np.sqrt(self.covariance.diagonal())
            values, vectors = np.linalg.eigh(self.covariance / np.outer(deviations, deviations))
            factor[self.active] = deviations[:, None] * vectors * np.sqrt(values.clip(min=0))
        return factor

    def groups(self) -> np.ndarray:
        """Weights that share a prior: per rate, each degree and the units; and the units' own."""
        terms = self.terms
        groups = np.zeros(len(terms.weights), int)
        polynomial, outer, _ = terms.split(groups)
        firsts = 1 + (terms.degree + 2) * np.arange(len(terms.speed))[:, None]
        degrees = (terms.table > 0).sum(1).clip(min=1)
        polynomial[:], outer[:] = firsts + (1 if self.sparse else degrees), firsts
        return groups


def prices(terms: Terms) -> np.ndarray:
    """In nats, for naming each monomial among those of its degree or lower."""
    degrees = (terms.table > 0).sum(1)
    return np.tile(np.log(np.bincount(degrees).cumsum())[degrees], len(terms.speed))


def noise_levels(
    noise: np.ndarray, proportional: np.ndarray, values: np.ndarray, zeros: np.ndarray
) -> np.ndarray:
    """Of each reading. `zeros` is where the user's zero lies among the standardised values."""
    relative = np.square(values - zeros) / (1 + zeros**2)
    return noise * np.sqrt(1 - proportional + proportional * np.nan_to_num(relative, nan=1))


def smoother_of(fit: Fit) -> Smoother:
    nodes, measured = fit.nodes, len(fit.noise)
    values = fit.path[nodes.rows, :measured]
    noise = noise_levels(fit.noise, fit.proportional, values, fit.zeros)
    noise *= 1 if fit.memory is None else np.sqrt(fit.memory)
    return Smoother(nodes, noise, drifts(fit)).eased(fit.terms, fit.path)


def linearise(fit: Fit, active: np.ndarray) -> Quadratic:
    point = smoother_of(fit).solve(fit.terms, fit.path, 3, 0.5)
    if not np.isfinite(point.cost) or point.factor is None:
        raise np.linalg.LinAlgError("The path cannot be solved for.")
    return Quadratic(point, fit.terms, fit.sizes, active)


@np.errstate(all="ignore")
def improve(fit: Fit, steps: int) -> Fit:
    """The iterate of most evidence. If there is none, its evidence is minus infinity."""
    best, damping, idle = replace(fit, evidence=-np.inf), 0.0, 0
    enough = 0.05 + 3e-4 * np.isfinite(fit.nodes.values).sum()
    groups = fit.groups()[fit.active]
    patience = _UNITS_SETTLE if fit.terms.units and not fit.terms.parts[1].any(0).all() else 0
    price = prices(fit.terms)[fit.active].sum() if fit.sparse else 0
    for step in range(steps):
        try:
            cost = linearise(fit, fit.active)
            spreads = _spreads(cost, fit, groups) if step > patience else fit.spreads
            precision = spreads[groups] ** -2.0
            covariance, volume = cost.posterior(precision)
        except np.linalg.LinAlgError:
            break
        prior = np.log(precision).sum() / 2 - precision @ cost.weights**2 / 2 - price
        fit = replace(
            fit,
            spreads=spreads,
            path=cost.point.path,
            evidence=cost.point.evidence(1 if fit.memory is None else fit.memory) + prior + volume,
            determined=float(len(precision) - precision @ covariance.diagonal()),
            covariance=covariance * np.outer(cost.sizes, cost.sizes),
        )
        idle = 0 if fit.evidence > best.evidence + enough or step <= patience else idle + 1
        best = fit if fit.evidence > best.evidence else best
        if idle >= 3:
            break
        freedom = cost.freedom(precision, covariance)
        fit, point, damping = _descend(cost, fit, precision, damping)
        fit = _with_noise(fit, point, *freedom)
    return best


def _with_noise(fit: Fit, point: Linearised, in_defects: np.ndarray, in_misses: np.ndarray) -> Fit:
    """Each variance becomes its sum of squares over its degrees of freedom."""
    measured = len(fit.noise)
    values = point.path[fit.nodes.rows, :measured]
    shapes = noise_levels(np.ones(1), _PROPORTIONS[:, None, None], values, fit.zeros) ** 2
    squares, free = np.square(point.clipped * point.smoother.noise), in_misses.sum(0) + 1e-12
    variances = (squares / shapes).sum(1) / free + 1e-300
    costs = free * np.log(variances) + (in_misses * np.log(shapes)).sum(1)
    # Akaike's price of one more parameter, and more for its being chosen from several.
    costs /= 1 if fit.memory is None else fit.memory
    choice = (costs + 6 * (_PROPORTIONS > 0)[:, None]).argmin(0)
    noise = np.sqrt(variances[choice, np.arange(measured)])
    noise = noise.clip(fit.noise / 30, fit.noise * 30).clip(min=FINEST)
    ratios = np.square(point.defects).sum((0, 1)) / (in_defects.sum((0, 1)) + 1e-12)
    drift = fit.drift * (ratios[:measured] ** 0.5).clip(1 / 30, 30)
    drift = drift.clip(min=np.maximum(_TIGHTEST * noise, FINEST / 10))
    if fit.memory is None:
        noise = noise.clip(min=1e-2 * drift)
    else:
        drift = fit.slack * noise
    return replace(fit, noise=noise, proportional=_PROPORTIONS[choice], drift=drift)


def drifts(fit: Fit) -> np.ndarray:
    """Of all the channels. A hidden one's goes with the part of it that the others do not hold."""
    drift = fit.drift if fit.memory is None else fit.slack * fit.noise * np.sqrt(fit.memory)
    if fit.path.shape[1] == len(drift):
        return drift
    covariance = np.cov(fit.path[fit.nodes.rows].T) + FINEST**2 * np.eye(fit.path.shape[1])
    own = np.linalg.inv(covariance).diagonal()[len(drift) :].clip(1e-2, 1e6) ** -0.5
    return np.r_[
        drift, np.maximum(_HIDDEN_DRIFT * drift.max() * own, FREE_RUNNING * fit.noise.min())
    ]


def _spreads(cost: Quadratic, fit: Fit, groups: np.ndarray) -> np.ndarray:
    """MacKay's update: a group's variance is its sum of squares over the weights it determines."""
    spreads, count = fit.spreads, len(fit.spreads)
    # Chosen terms and the units' own weights are known to matter, as if one of size 1 were seen.
    seen = np.full(count, 1.0 if fit.sparse else 1e-6)
    seen[0] = 4
    for _ in range(2):
        precision = spreads[groups] ** -2.0
        covariance = cost.posterior(precision)[0]
        determined = np.bincount(groups, 1 - precision * covariance.diagonal(), count).clip(min=0)
        # The weights may not get as far as the step promises, so the larger sum counts.
        ahead = cost.weights + (0 if fit.terms.units else cost.step(precision, covariance))
        squares = np.maximum(*(np.bincount(groups, w**2, count) for w in (cost.weights, ahead)))
        spreads = np.sqrt((squares + seen**2) / (determined + seen))
        spreads = spreads.clip(fit.spreads / 3, fit.spreads * 10)
    return spreads


def _descend(
    cost: Quadratic, fit: Fit, precision: np.ndarray, damping: float
) -> tuple[Fit, Linearised, float]:
    """One Levenberg-Marquardt step, damped until it lowers the cost."""
    point = cost.point
    before = point.cost + precision @ cost.weights**2 / 2
    for _ in range(8):
        step = cost.step(precision, cost.posterior(precision + damping)[0])
        bend = step @ cost.curvature @ step + precision @ step**2
        promised = bend / 2 + damping * step @ step
        if promised < 1e-3:
            break
        weights = fit.terms.weights.copy()
        weights[fit.active] += step * cost.sizes
        terms = fit.terms.moved(weights)
        trial = point.smoother.solve(terms, cost.path_after(step), 3, 0.1 * promised)
        gain = before - trial.cost - precision @ (cost.weights + step) ** 2 / 2
        if gain > 0:
            damping *= 0.2 if gain > 0.6 * promised else 1 if gain > 0.25 * promised else 2
            return replace(fit, terms=terms, path=trial.path), trial, damping
        # This much damping about halves the step.
        damping = max(4 * damping, bend / (step @ step))
    return fit, point, damping
