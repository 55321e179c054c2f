"""The search for the simplest terms, and the fewest hidden states, that a table supports.

A round fits ever richer terms with one number of hidden states. If the fit of most evidence
leaves nothing but noise, the likelihood is right, and that fit is the answer. Otherwise the same
terms are also fitted to free rollouts, forecasts decide, and the next round adds a hidden state.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from lit_node.numerics.nodes import STAGES, Series, beyond
from lit_node.numerics.simulate import simulate
from lit_node.numerics.tracking import Tracker, ridge
from lit_node.training.tables import candidates, ladder
from lit_node.training.tables.evidence import Fit, drifts, improve

# The most hidden states that are tried unasked.
_MOST_HIDDEN = 6
# In deviations: an error that is not worth lowering, one that explains nine tenths of the variance,
# and that of a rollout which blew up.
_CLOSE, _SKILLED, _LOST = 1e-3, 0.3, 5.0
# With this many series, their starts show how a new one starts.
_SEVERAL = 3
# Forecasts overrule the evidence only if they differ by this factor, since chaos makes them luck.
_OVERRULED = 2.0
# Misses are noise if they are at most this many times as large, and last for under two readings.
_NEAR_NOISE, _LASTING = 1.25, 2
# Training snapshots that are rolled out for a score.
_ROLLED = 1000
# When a model's misses last, its start should follow the last readings: this share of the noise.
_FOLLOWING = 0.05


@dataclass(frozen=True)
class Trial:
    """A forecast to score: of the series' snapshots after its first `known`.

    If the series is `whole`, its first snapshot alone may also do to start from.
    """

    series: Series
    known: int
    whole: bool


@dataclass(frozen=True)
class Scored:
    """The RMS errors of free rollouts, in deviations, on the training and validation data."""

    fit: Fit
    train: float
    val: float
    needs_history: bool
    # Whether it comes from a fit that already left nothing but noise.
    polished: bool = False

    @property
    def risk(self) -> float:
        """Both errors together, the first raised as in Akaike's final prediction error."""
        fit = self.fit
        readings = np.isfinite(fit.nodes.values).sum(0) / (1 if fit.memory is None else fit.memory)
        share = min(fit.determined / readings.sum(), 0.9)
        return float(np.sqrt((self.train**2 * (1 + share) / (1 - share) + self.val**2) / 2))

    @property
    def is_adequate(self) -> bool:
        """Whether the model leaves nothing but noise."""
        fit, floor = self.fit, _rms([self.fit.white_noise], 0)
        lasting = fit.memory is not None and fit.memory.max() >= _LASTING
        if self.risk < _CLOSE or (not lasting and max(self.train, self.val) < _NEAR_NOISE * floor):
            return True
        # Chaos spoils the rollouts of even a true model, but does not make it drift.
        quiet = fit.memory is None and ladder.is_quiet(fit) and self.risk < _LOST / 2
        return quiet or self.polished


def tracker_for(fit: Fit, smooth: Sequence[bool]) -> Tracker:
    """The hidden states are guessed as the series started, or with few series as they went on."""
    nodes, measured, drift = fit.nodes, len(fit.noise), drifts(fit)
    if fit.memory is not None:
        drift = drift * (_FOLLOWING * fit.noise / drift[:measured]).min()
    rows = nodes.starts if len(nodes.starts) >= _SEVERAL else nodes.rows
    rows = rows[rows < nodes.size - 1]
    known = np.c_[fit.path[rows, :measured], nodes.input_values[rows // STAGES, 0]]
    return Tracker(fit.terms, smooth, fit.noise, drift, ridge(known, fit.path[rows, measured:]))


@dataclass
class Search:
    """`parents` are the linear fits that the next round's grow from: one of each kind.

    `hidden` is the number of hidden states, if that is not to be found. `evidence` is the most
    that any round has reached, and `idle` counts the rounds since `best` last changed.
    """

    train: Sequence[Series]
    trials: Sequence[Trial]
    smooth: Sequence[bool]
    seed: int
    hidden: int | None
    parents: list[Fit]
    best: Scored | None = None
    rounds: int = 0
    idle: int = 0
    evidence: float = -np.inf

    @property
    def finished(self) -> bool:
        if self.best is None or self.hidden is not None:
            return self.best is not None
        # Where the model has no skill yet, it may lack two states at once.
        patience = 2 if self.best.risk > _SKILLED else 1
        return self.best.is_adequate or self.idle >= patience or self.rounds > _MOST_HIDDEN

    def round(self) -> None:
        while self.rounds < (self.hidden or 0):
            linear = self._linear(self.parents[0])
            self.parents, self.rounds = [linear, self._free_running(linear)], self.rounds + 1
        generator, parent = np.random.default_rng([self.seed, self.rounds]), self.parents[0]
        fresh = parent if not self.rounds and ladder.spans_decades(parent) else None
        parents = [self._linear(parent)]
        likeliest = ladder.richer(parents[0], generator, fresh)[:3]
        likeliest[0] = _without_drift(likeliest[0])
        self.idle += 1
        # A hidden state must make the readings likelier, before its forecasts are worth a look.
        gains = likeliest[0].evidence - self.evidence, parents[0].evidence - parent.evidence
        if self.best is None or max(gains) > ladder.DECISIVE:
            self.evidence = max(self.evidence, likeliest[0].evidence)
            scores = [self.score(fit) for fit in likeliest]
            least = min(each.risk for each in scores)
            found = next(each for each in scores if each.risk <= max(_OVERRULED * least, _CLOSE))
            if not found.is_adequate:
                parents.append(self._free_running(parents[0]))
                fits = ladder.richer(parents[1], generator)
                if likeliest[0] is not parents[0]:
                    fits.append(ladder.tightened(likeliest[0]))
                found = _simplest(
                    [*scores, *(self.score(f) for f in fits if np.isfinite(f.evidence))]
                )
            self.offer(self._polished(found))
        self.parents, self.rounds = parents, self.rounds + 1

    def _polished(self, found: Scored) -> Scored:
        """Even a slight drift adds up along a rollout, so the fit to rollouts may do better."""
        fit = found.fit
        drifting = fit.memory is None and (fit.drift > ladder.QUIET * fit.noise).any()
        if not (found.is_adequate and drifting and found.risk > _CLOSE):
            return found
        other = replace(self.score(ladder.tightened(fit)), polished=True)
        return (
            other
            if np.isfinite(other.fit.evidence) and other.risk < ladder.GAIN * found.risk
            else found
        )

    def offer(self, found: Scored) -> None:
        """Keep it if it forecasts better. One that leaves only noise need merely not do worse."""
        margins = (_OVERRULED, _OVERRULED) if found.is_adequate else (ladder.GAIN, 1)
        if (best := self.best) is None or (
            found.risk < margins[0] * best.risk and found.val < margins[1] * best.val + _CLOSE
        ):
            self.best, self.idle = found, 0

    def _linear(self, parent: Fit) -> Fit:
        if not self.rounds:
            return ladder.from_short_intervals(candidates.polynomial(parent, 1))
        tried = [improve(start, ladder.TRIAL_STEPS) for start in candidates.with_state(parent)]
        best = max(tried, key=lambda fit: fit.evidence)
        return ladder.settled(
            candidates.whitened(improve(candidates.whitened(best), ladder.TRIAL_STEPS))
        )

    def _free_running(self, linear: Fit) -> Fit:
        fits = [ladder.tightened(linear)]
        if self.rounds:
            fits = [ladder.settled(candidates.whitened(fits[0]))]
        if self.rounds and len(self.parents) > 1:
            fits.append(self._linear(self.parents[-1]))
        return min(fits, key=self._training_error)

    def score(self, fit: Fit) -> Scored:
        train = self._training_error(fit)
        val, hidden = self.forecast_error(fit, train), fit.path.shape[1] > len(fit.noise)
        if hidden and self.trials and all(trial.whole for trial in self.trials):
            # Series may all start alike, as a dose's do. Then all of a test's snapshots are scored.
            bare = self.forecast_error(fit, train, bare=True)
            if bare < max(_OVERRULED * val, _CLOSE):
                return Scored(fit, train, bare, False)
        return Scored(fit, train, val, hidden)

    def _training_error(self, fit: Fit) -> float:
        misses, first = [], 0
        for series in self.train:
            if first < _ROLLED:
                misses.append(self._misses(fit, fit.path[fit.nodes.rows[first]], series[:_ROLLED]))
            first += len(series)
        return _rms(misses, _LOST)

    def forecast_error(self, fit: Fit, otherwise: float, bare: bool = False) -> float:
        misses, tracker = [], tracker_for(fit, self.smooth)
        for trial in self.trials:
            known = 1 if bare else trial.known
            start = tracker.states(trial.series[:known])[-1]
            misses.append(self._misses(fit, start, trial.series[known - 1 :])[1:])
        return _rms(misses, otherwise)

    def _misses(self, fit: Fit, start: np.ndarray, series: Series) -> np.ndarray:
        tolerance = float(np.clip(1e-2 * np.maximum(fit.noise, fit.drift).max(), 1e-7, 3e-5))
        path = simulate(fit.terms, start, series, self.smooth, tolerance)[:, : len(fit.noise)]
        misses = np.abs(beyond(path - series.values, series.bounds))
        return np.where(np.isnan(path) & np.isfinite(series.values), _LOST, misses.clip(max=_LOST))


def _without_drift(fit: Fit) -> Fit:
    """The same terms with next to no drift, unless the readings are decisively against that."""
    if ladder.is_quiet(fit) or (fit.drift > fit.noise).any():
        return fit
    drift = np.minimum(fit.drift, ladder.QUIET / 10 * fit.noise)
    quiet = improve(replace(fit, drift=drift), ladder.TRIAL_STEPS)
    return (
        quiet if ladder.is_quiet(quiet) and quiet.evidence > fit.evidence - ladder.DECISIVE else fit
    )


def _simplest(scores: Sequence[Scored]) -> Scored:
    """Of those that forecast about as well as the best."""
    least = min(each.risk for each in scores)
    close = [each for each in scores if ladder.GAIN * each.risk <= least]
    return min(close, key=lambda each: each.fit.determined)


def _rms(misses: Sequence[np.ndarray], otherwise: float) -> float:
    values = np.concatenate([each[~np.isnan(each)] for each in misses] or [np.zeros(0)])
    return float(np.sqrt(np.mean(values**2))) if len(values) else otherwise
