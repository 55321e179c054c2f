"""Training a `TableNetwork`: each epoch is one round of the search for its terms."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from lit_node.data.trajectory import Case
from lit_node.data.variables import describe_inputs, without_spikes
from lit_node.model.history import warm_up
from lit_node.model.model import RECENT
from lit_node.model.table import TableDynamics
from lit_node.numerics.integrate import Solver
from lit_node.numerics.nodes import Nodes, Series
from lit_node.numerics.tracking import Tracker
from lit_node.support.ranks import all_items
from lit_node.training.method import Position, Settings, Task, Training
from lit_node.training.tables import candidates, ladder
from lit_node.training.tables.evidence import Fit, improve
from lit_node.training.tables.search import Search, Trial, tracker_for
from lit_node.training.tables.storing import plain, restored

# The search sees this many values, in stretches of this many snapshots. The terms that it finds
# are then fitted to as much of the rest as the memory allows.
_SEARCHED, _STRETCH = 4096, 1024
# Validation cases that a fit is scored on, and the snapshots of them all.
_TRIALS, _TRIED = 8, 1000
# Beyond this many explicit steps per interval, the stiff solver is the quicker.
_EXPLICIT = 8
# The stiff solver's steps between two times: ten seconds' work, after which it gives up.
_STEPS = 10**4
# |step x eigenvalue| on the training data. RK4 is stable to 2.8, which leaves room for new states.
_REACH = 0.7


class Identification(Training):
    """The first rank searches, on the CPU, and hands the result to the others."""

    automatic, chooses = False, True
    dynamics: TableDynamics

    def __init__(self, task: Task, settings: Settings, solver: Solver) -> None:
        super().__init__(task, settings, solver)
        self.network = self.dynamics.network
        self.solver = replace(solver, smooth_inputs=self.network.smooth)
        self._done, self._stored = False, None

    @property
    def finished(self) -> bool:
        return self._done

    def findings(self) -> list[str]:
        layout = self.task.segments.trajectories[0].layout
        inputs = describe_inputs(layout.input_names, self.solver.smooth_inputs)
        return [*self.network.kinds.describe(), *inputs, *self.dynamics.describe(layout)]

    def step(self, batch: Any, position: Position) -> Tensor | None:
        if position.number == 0 and not self._done:
            # BLAS's threads cost more than they gain on these shapes, and would change the sums.
            with threadpool_limits(1), torch.no_grad():
                last = position.epoch + 1 == position.epochs
                results = [self._round(last)] if position.rank == 0 else []
            weights, self.solver, self._stored, loss = all_items(results)[0]
            self.network.load_state_dict(weights)
            self._done = self._stored is None
            self.epoch_losses.append(torch.tensor(loss, device=self.device))
        return None

    def _round(self, last: bool) -> tuple[dict[str, Tensor], Solver, Any, float]:
        trajectories, smooth = self.task.segments.trajectories, self.solver.smooth_inputs
        pairs = zip(without_spikes(trajectories), trajectories, strict=True)
        series = [self.network.series(values, t.times, t.inputs) for values, t in pairs]
        part = _spread(series, _SEARCHED // series[0].values.shape[1])
        resting = self._at_rest(part)
        search = Search(part, self._trials(), smooth, self.task.seed, self.task.hidden, [resting])
        if self._stored:
            vars(search).update(restored(self._stored))
        elif self.network.weights.any():
            search.offer(search.score(self._warm(resting)))
        if not search.finished:
            search.round()
        assert search.best
        fit = search.best.fit
        if (search.finished or last) and sum(map(len, part)) < sum(map(len, series)):
            fit = self._on_more(search, series)
        self._hold(fit, search)
        progress = {
            name: getattr(search, name)
            for name in ("parents", "best", "rounds", "idle", "evidence")
        }
        weights = {name: value.cpu() for name, value in self.network.state_dict().items()}
        stored = None if search.finished else plain(progress)
        return weights, self._solver_for(fit), stored, search.best.train

    def _at_rest(self, series: Sequence[Series]) -> Fit:
        coordinates, terms = self.network.coordinates, self.network.terms
        moving = terms.speed[: len(coordinates.mean)] > 0
        zeros = -(coordinates.mean / coordinates.scale).cpu().numpy()
        zeros[(coordinates.positive | (coordinates.turn > 0)).cpu().numpy() | ~moving] = np.nan
        nodes, path = Nodes.of(series, self.solver.smooth_inputs)
        return candidates.at_rest(nodes, path, terms.features.measured(len(moving)), moving, zeros)

    def _trials(self) -> list[Trial]:
        cases: list[Case] = self.task.validation
        cases, trials = cases[:: math.ceil(len(cases) / _TRIALS)], []
        for case in cases:
            own = case.trajectory.between(0, case.scored_from + _TRIED // len(cases))
            known = max(case.scored_from, warm_up(len(own)))
            if case.past is not None:
                past = case.past.between(-RECENT)
                own, known = past.followed_by(own), len(past) + case.scored_from
            own = own.between(first := max(0, known - RECENT))
            if known - first < len(own):
                values = without_spikes([own, *self.task.segments.trajectories[:_TRIALS]])[0]
                series = self.network.series(values, own.times, own.inputs)
                trials.append(Trial(series, known - first, case.past is None and not first))
        return trials

    def _warm(self, resting: Fit) -> Fit:
        """The terms of a warm start, fitted to this data."""
        network, terms = self.network, self.network.terms
        drift = network.drift.cpu().numpy()
        drift = drift * (resting.noise / drift[: len(resting.noise)]).max()
        start = network.start.cpu().numpy()
        tracker = Tracker(terms, self.solver.smooth_inputs, resting.noise, drift, start)
        path = tracker.path(resting.nodes, resting.path)
        fit = candidates.with_terms(replace(resting, path=path), terms)
        return ladder.settled(replace(fit, active=fit.active & (terms.weights != 0)))

    def _on_more(self, search: Search, series: Sequence[Series]) -> Fit:
        """The best terms, fitted to all the data that fits in memory, if that forecasts as well."""
        assert search.best
        fit = search.best.fit
        values = fit.path.size / len(fit.nodes.rows) * max(fit.active.sum(), 8 * fit.path.shape[1])
        nodes, guess = Nodes.of(_spread(series, int(ladder.MOST_VALUES / values)), search.smooth)
        path = tracker_for(fit, search.smooth).path(nodes, guess)
        more = improve(replace(fit, nodes=nodes, path=path), ladder.TRIAL_STEPS)
        bare = len(fit.noise) < fit.path.shape[1] and not search.best.needs_history
        as_good = ladder.GAIN * search.forecast_error(more, 0, bare) <= search.best.val
        return more if math.isfinite(more.evidence) and as_good else fit

    def _hold(self, fit: Fit, search: Search) -> None:
        assert search.best
        tracker = tracker_for(fit, search.smooth)
        self.network.hold(fit.terms)
        self.network.keep(
            noise=fit.noise if search.best.is_adequate else fit.white_noise,
            misfit=fit.noise,
            drift=tracker.drift,
            start=tracker.start,
            needs_history=search.best.needs_history,
            posterior_factor=fit.posterior_factor(),
        )

    def _solver_for(self, fit: Fit) -> Solver:
        """RK4 with enough steps, or the stiff solver if that would take too many."""
        interval, nodes = float(self.dynamics.statistics.interval), fit.nodes
        if self.settings.substeps:
            return self.solver
        rows = np.flatnonzero(nodes.live)[:: max(1, nodes.size // 2000)]
        states, inputs = fit.path[1:][rows], nodes.inputs[rows]
        fastest = np.abs(np.linalg.eigvals(np.nan_to_num(fit.terms(states, inputs)[1]))).max()
        latents = torch.tensor(states, device=self.device)
        known = latents.new_tensor(inputs) * self.network.input_scale + self.network.input_mean
        method = "rk4" if self.settings.chooses_solver else self.solver.method
        tolerance = float(np.clip(0.1 * fit.noise.min(), 1e-6, 1e-4))
        field, times = self.dynamics.bind(), latents.new_zeros(len(rows))
        substeps, spans = 1, torch.full_like(times, interval)
        while substeps < _EXPLICIT and not Solver(method).is_adaptive:
            coarse, fine = (
                Solver(method).advance(field, latents, times, spans, count, known)
                for count in (substeps, 2 * substeps)
            )
            if (coarse - fine).norm() <= tolerance * (fine - latents).norm():
                break
            substeps *= 2
        step = interval / min(max(substeps, math.ceil(fastest * interval / _REACH)), 1024)
        mean_interval = nodes.lengths.sum() / len(nodes.rows)
        if self.settings.chooses_solver and mean_interval > _EXPLICIT * step:
            return replace(
                self.solver, method="rosenbrock", max_step=step, max_adaptive_steps=_STEPS
            )
        return replace(self.solver, method=method, max_step=step)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"search": self._stored, "searched": self._done}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._stored, self._done = state["search"], state["searched"]


def _spread(series: Sequence[Series], snapshots: int) -> list[Series]:
    """About this many snapshots, in stretches from all over the data."""
    total = sum(map(len, series))
    if total <= snapshots:
        return list(series)
    size = min(_STRETCH, snapshots) if snapshots < total / 2 else max(_STRETCH, snapshots // 8)
    cuts = [np.linspace(0, len(s), math.ceil(len(s) / size) + 1).astype(int) for s in series]
    stretches = [s[a:b] for s, at in zip(series, cuts, strict=True) for a, b in pairwise(at)]
    count = max(1, len(stretches) * snapshots // total)
    return [stretches[at] for at in np.linspace(0, len(stretches) - 1, count).round().astype(int)]
