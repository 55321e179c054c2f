"""The order in which a FieldNetwork gains its parts."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_node.data.calculus import Scheme
from lit_node.networks.field.structure import Structure
from lit_node.networks.field.words import describe
from lit_node.numerics.inputs import find_smooth
from lit_node.numerics.integrate import Solver
from lit_node.training.field.closure_descent import ClosureDescent
from lit_node.training.field.discretisation import Ladder
from lit_node.training.field.modal import RIDGES, fit_modal
from lit_node.training.field.rounds import Limits, Round
from lit_node.training.field.shooting import Shots, ShotSource, all_misses, field_of, value_weights
from lit_node.training.field.validation import GAIN, Best, Validation
from lit_node.training.method import Position, Settings, Task, Training


@dataclass(frozen=True)
class Stage:
    """Up to `most_rounds` of fitting, which end once `patience` in a row have gained nothing.

    `work` is values times calls of the network, in one pass over the stage's segments.
    """

    name: str
    intervals: int
    most_rounds: int
    patience: int
    work: int
    fewest_samples: int


STAGES = (
    Stage("terms", 1, 10, 2, 2**20, 6),
    # Terms that make up for one scheme's errors can hide that the other scheme fits better.
    Stage("other scheme", 1, 6, 1, 2**20, 6),
    # A map needs many samples at each point, however large the grid.
    Stage("maps", 1, 8, 2, 2**21, 24),
    Stage("segments", 8, 4, 1, 2**21, 2),
    Stage("modes", 1, len(RIDGES), 2, 2**24, 24),
)
# Cheaper solvers than this get no more samples, since choosing the terms then takes the time.
_LEAST_CALLS = 8
# Each round may keep this many more terms a channel than the one before.
_MORE_TERMS = 3
# Terms that miss this share of an interval's change are no guide to where the maps should go.
_NO_GUIDE = 0.3
# Of the data's change over a validation segment. Below it, nothing is left to learn.
_EXACT = 3e-4
# A closure that has gained nothing after this share of its training is given up.
_TRIAL = 0.25
# A loss within this factor of round-off cannot be lowered.
_NEAR_FLOOR = 4
# The squared miss after two intervals, over that after one, is 1 for noise in the data and 4 for
# an error in the model.
_NOISY = 1.5


@dataclass
class _Attempt:
    """The stage under way. `least` is its least validation miss, and `starts` any fitted starts."""

    rounds: int = 0
    idle: int = 0
    least: float = math.inf
    collocated: bool = False
    starts: Tensor | None = None


@dataclass
class _Progress:
    """Where training stands. It is `cautious` once new terms have made a stable model unstable.

    It tries the `maps_again`, under the other scheme, if they fitted well but were never stable.
    """

    stage: int = 0
    ended_in: int = -1
    cautious: bool = False
    maps_again: bool = False
    closure_from: int | None = None
    closure_helps: bool | None = None


class FieldTraining(Training):
    """Each stage takes an epoch, and validation keeps or drops what it adds.

    The stages fit a few terms to single intervals, give some of them maps, and fit both to longer
    segments, with fitted starts if the data is noisy. The closure takes the epochs that are left.
    """

    automatic = False

    def __init__(self, task: Task, settings: Settings, solver: Solver) -> None:
        if inputs := [t.inputs for t in task.segments.trajectories if t.inputs is not None]:
            solver = replace(solver, smooth_inputs=find_smooth(inputs))
        interval = float(task.dynamics.statistics.interval)
        self.ladder = Ladder.of(solver, interval, settings.substeps, settings.chooses_solver)
        super().__init__(task, settings, self.ladder.rungs[settings.chooses_solver])
        self._first_solver = self.solver
        self.network, self.source = (
            field_of(self.dynamics),
            ShotSource(task.segments, self.dynamics, solver),
        )
        self.progress, self.attempt, self.best = _Progress(), _Attempt(), Best()
        self._stored_descent: dict[str, Any] | None = None
        if settings.rollout_length:
            # A length that the data cannot give is refused before training.
            task.segments.draw(1, settings.rollout_length + 1, self.generator())

    @cached_property
    def validation(self) -> Validation:
        return Validation(
            self.task.validation, self.source, self.ladder, self.generator(len(STAGES))
        )

    @cached_property
    def descent(self) -> ClosureDescent:
        descent = ClosureDescent(self.source, self.settings)
        if self._stored_descent:
            descent.load_state_dict(self._stored_descent)
        return descent

    @property
    def finished(self) -> bool:
        useless = not self.network.closure or self.progress.closure_helps is False
        no_more = self.progress.stage == len(STAGES) and useless
        return not self.attempt.rounds and (self.best.error < _EXACT or no_more)

    def findings(self) -> list[str]:
        structure = Structure.from_tensor(self.best.weights["_extra_state"])
        return describe(structure, self.source.segments.trajectories[0].layout)

    def step(self, batch: Any, position: Position) -> None:
        """A round of a stage, or a step of the closure. The rest of a stage's epoch is idle."""
        with torch.autocast(self.device.type, enabled=False):
            while self.progress.ended_in < position.epoch and not self.finished:
                if self.progress.stage == len(STAGES):
                    self._descend(position)
                    break
                if self._round(STAGES[self.progress.stage], position):
                    break

    def _shots(self, stage: Stage) -> Shots:
        """The same segments in every round of a stage, though dearer steps take fewer of them."""
        intervals = stage.intervals
        if intervals > 1:
            intervals = self.settings.rollout_length or intervals
        calls = max(_LEAST_CALLS, self.ladder.calls(self.solver))
        count = stage.work // (self.network.centre.numel() * intervals * calls)
        starts = self.attempt.starts
        count = max(stage.fewest_samples, count) if starts is None else len(starts)
        return self.source.draw_varied(count, intervals, self.generator(self.progress.stage))

    def _begin(self, stage: Stage, shots: Shots) -> None:
        network, structure = self.network, self.network.structure
        if not self.best.weights:
            self.solver = self.validation.judge(self.solver, self.best)[0]
        if stage.name == "other scheme":
            network.structure = replace(structure, scheme=Scheme(not structure.scheme.compact))
        if stage.name == "maps" and self.best.miss > _NO_GUIDE:
            # Nor are such terms a guide to the scheme or the step. Between walls, compact
            # differences are the first try, because varying coefficients upset them less.
            compact = bool(network.calculus()[0].periodic) == self.progress.maps_again
            network.structure = replace(structure, entries=(), mapped=(), scheme=Scheme(compact))
            self.solver = self._first_solver
        elif stage.name not in ("terms", "modes"):
            # The modes start heavily damped, so each of their rounds has only the last to beat.
            self.attempt.least = self.best.miss
        if stage.name == "segments" and self._is_noisy(shots):
            self.attempt.starts = shots.states[:, 0]

    def _limits(self, stage: Stage) -> Limits:
        network, structure = self.network, self.network.structure
        used = math.ceil(len(structure.entries) / len(network.pace))
        terms = max(used, _MORE_TERMS * (1 + self.attempt.rounds + bool(self.progress.stage)))
        return Limits(
            terms=min(terms, network.most_terms),
            maps=network.most_maps if stage.name == "maps" or structure.mapped else 0,
            needs_maps=stage.name == "maps",
            keeps_scheme=stage.name == "other scheme" and self.attempt.rounds < 2,
            collocated=self.attempt.collocated and stage.intervals == 1,
            # If no terms have been stable so far, mild ones may be.
            cautious=self.progress.cautious
            or (stage.name == "other scheme" and not self.best.size),
        )

    def _round(self, stage: Stage, position: Position) -> bool:
        """False if the stage has nothing to offer, and was passed over."""
        progress, attempt, shots = self.progress, self.attempt, self._shots(stage)
        if not attempt.rounds:
            self._begin(stage, shots)
        free = attempt.starts is not None
        starts = shots.states[:, 0] if attempt.starts is None else attempt.starts.to(self.device)
        ladder = self.ladder.above(self.best.fewest_calls)
        fit = Round(self.dynamics, ladder, self.solver, shots, starts, self._floor, free)
        if stage.name == "modes":
            ridge = RIDGES[attempt.rounds]
            going = self.network.stays_in_place and fit.reweigh()
            going = going and fit_modal(self.network, self.solver, fit.shots, ridge)
        else:
            # A map's effect is not local once it is projected, so no regression by points finds it.
            suits = stage.name != "maps" or not self.network.structure.components
            suits &= stage.name != "maps" or bool(len(self.network.maps))
            if stage.name == "terms" and attempt.rounds == 1 and attempt.least > _NO_GUIDE:
                attempt.collocated = fit.screen(self._limits(stage))
            going = suits and fit.run(self._limits(stage))
        if going:
            self.epoch_losses[:] = [torch.tensor(math.sqrt(loss := fit.loss()))]
            attempt.rounds, attempt.starts = attempt.rounds + 1, fit.starts if free else None
            before = self.best.error
            attempt.idle = 0 if self._gains(fit.solver) else attempt.idle + 1
            going = attempt.idle < stage.patience and attempt.rounds < stage.most_rounds
            going &= loss > _NEAR_FLOOR * self._floor
            # Close to round-off, only a leap is worth another round.
            going &= before > _EXACT or self.best.error < before / 4
        if not going:
            self._back_to_best()
            self.attempt = _Attempt()
            lost = stage.name == "maps" and attempt.least < _NO_GUIDE < self.best.miss
            if lost and not progress.maps_again:
                progress.maps_again = True
                return True
            progress.stage += 1
            progress.ended_in = position.epoch if attempt.rounds else progress.ended_in
        return attempt.rounds > 0

    def _gains(self, solver: Solver) -> bool:
        """Judge the round's model. True if another round is worth trying."""
        attempt, before = self.attempt, self.best.error
        self.solver, error, miss = self.validation.judge(solver, self.best)
        # Each linearisation is poor for some problems, so a slow round hands over to the other.
        attempt.collocated ^= miss > attempt.least / 2 and not self.network.structure.components
        closer, attempt.least = miss < GAIN * attempt.least, min(miss, attempt.least)
        if error > 1 and closer and self.best.miss < _NO_GUIDE and not self.progress.cautious:
            self._back_to_best()
            self.progress.cautious, attempt.least = True, self.best.miss
        return closer or error < GAIN * before

    def _back_to_best(self) -> None:
        self.network.load_state_dict(self.best.weights)
        self.solver = Solver(**self.best.solver)

    @cached_property
    def _floor(self) -> float:
        """The loss that rounding would leave, in the stored states and in the stepped ones."""
        statistics, first = self.dynamics.statistics, self.task.segments.trajectories[0].states[0]
        size = 1 + self.network.limits.mean(0).flatten().abs()
        stored = float(np.finfo(first.dtype).eps) * (
            size + statistics.mean.abs() / statistics.scale
        )
        rounding = stored.maximum(size * torch.finfo(self.network.pace.dtype).eps) / 2
        weights = value_weights(self.dynamics)
        return float((weights * rounding.square()).sum() / self.network.free.sum().clamp(min=1))

    def _is_noisy(self, shots: Shots) -> bool:
        """Whether the starts are worth fitting. Gaps in them count as noise."""
        missed = all_misses(self.network, self.solver, shots, shots.states[:, 0])
        squares = (shots.weights * missed.square()).transpose(0, 1).flatten(1).sum(1)
        unseen = (shots.weights[:, 0] == 0).movedim(-1, 1)
        gaps = any(
            unseen[g][:, shots[g].rate(self.network).parts.free].any() for g in shots.by_mesh()
        )
        return gaps or (len(squares) > 2 and bool(squares[2] < _NOISY * squares[1]))

    def _descend(self, position: Position) -> None:
        progress, done = self.progress, position.epoch * position.batches + position.number
        if progress.closure_from is None:
            progress.closure_from = done
            self.descent.switch_on(self.best.miss)
        planned = position.epochs * position.batches - progress.closure_from
        share = min(1, (done - progress.closure_from) / planned) if planned > 0 else 0.5
        if share >= _TRIAL and progress.closure_helps is None:
            progress.closure_helps = self.validation.miss(self.solver) < GAIN * self.best.miss
            if not progress.closure_helps:
                self._back_to_best()
                return
        loss = self.descent.step(self.solver, share, self.generator(len(STAGES), done))
        if loss is not None:
            self.epoch_losses.append(torch.tensor(loss))

    def state_dict(self) -> dict[str, Any]:
        parts = {name: dict(vars(getattr(self, name))) for name in ("progress", "attempt", "best")}
        descent = None if self.progress.closure_from is None else self.descent.state_dict()
        return super().state_dict() | parts | {"descent": descent}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.progress, self.attempt = _Progress(**state["progress"]), _Attempt(**state["attempt"])
        self.best, self._stored_descent = Best(**state["best"]), state["descent"]
