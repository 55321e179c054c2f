"""From a row and a seed to the numbers of its lines in the table."""

import math
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from lit_node.data.trajectory import sample_states
from lit_node.report.verdict import error_of, methods_of
from suite.peer_networks import CHOICES
from suite.peers import tuned_peer
from suite.row import Check, Predictor, Row, Score
from suite.trial import Fit, Trial, predictor

# A bounded model runs for this many training durations, and stays within this many times the
# training data's largest distance from its mean.
_DURATIONS, _REACH = 10, 10
_BOUNDED_CASES, _LOOKS = 3, 100


def measure(row: Row, trial: Trial) -> dict[str, Any]:
    if row.measure:
        scores = row.measure(trial)
    else:
        fit = trial.fit(row.file, *row.options)
        scores = [scored(check, fit, trial) for check in row.checks]
    result: dict[str, Any] = {"scores": [asdict(score) for score in scores]}
    if trial.fits:
        slowest = max(trial.fits, key=lambda each: each.training_seconds)
        kept = any(check.model == "kept" for check in row.checks)
        result |= {
            "training": slowest.training_seconds,
            "rest": slowest.seconds - slowest.training_seconds,
            "cpu_seconds": slowest.cpu_seconds,
            "code_version": slowest.run.summary["code_version"],
            "bounded": all(stays_bounded(each, kept) for each in trial.fits)
            if row.bounded
            else None,
        }
    return result


def scored(check: Check, fit: Fit, trial: Trial) -> Score:
    """The check's error, beside that of the baseline which won on validation."""

    def rate(predict: Predictor) -> float:
        if check.score:
            return check.score(predict, fit)
        return check.over_cases([fit.error(predict, case.trajectory) for case in fit.splits.test])

    def summarised(method: str) -> float:
        cases = fit.run.summary["test"].values()
        return check.over_cases(
            [error_of(case, method if method in methods_of(case) else "free") for case in cases]
        )

    if check.score:
        value = rate(predictor(fit.kept if check.model == "kept" else fit.network))
    else:
        value = summarised("free" if check.model == "kept" else "network")
    rivals = {}
    if tuned := fit.run.summary.get("baselines"):
        # A cycle that explains nothing is left out, and the mean stands for it.
        wanted = tuned["best"] if check.of in (None, "baseline", "peers") else check.of
        name = wanted if wanted in tuned["val"] else "training_mean"
        rivals[name] = (
            rate(partial(fit.baselines.predict, name)) if check.score else summarised(name)
        )
    bar = min(rivals.values(), default=math.nan) if check.of else 1
    if check.of == "peers":
        peers = {kind: rate(tuned_peer(kind, fit, trial)) for kind in CHOICES}
        rivals, bar = rivals | peers, min(peers.values())
    return Score(check.label, value, check.target * bar, rivals, check.unit)


def stays_bounded(fit: Fit, kept: bool = False) -> bool:
    """From the first few held-out starts, with their inputs, which keep their last values."""
    model, splits = fit.kept if kept else fit.network, fit.splits
    states = sample_states(splits.train, 200).numpy().reshape(-1, splits.layout.channels)
    mean = np.nanmean(states, 0)
    reach = _REACH * np.nanmax(abs(states - mean), 0) + 1e-5 * abs(mean)
    interval = float(model.statistics.interval)
    duration = max(each.times[-1] - each.times[0] for each in splits.train)
    step = interval * math.ceil(_DURATIONS * duration / interval / _LOOKS)
    for case in (splits.test or splits.val)[:_BOUNDED_CASES]:
        run = case.trajectory
        times = run.times[0] + step * np.arange(math.ceil(_DURATIONS * duration / step) + 1)
        path = model.driven_by(run).rollout(run.states[0], times, run.inputs_at(times))
        inside = ~np.isnan(path[0])
        if not (inside.any() and (abs(path - mean) <= reach)[:, inside].all()):
            return False
    return True
