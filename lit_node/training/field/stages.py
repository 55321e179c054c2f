"""The order in which a FieldNetwork gains its parts, and the validation that keeps or drops each."""

import copy
import math
import os
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_node.networks.field.structure import Structure
from lit_node.networks.field.words import describe
from lit_node.numerics.inputs import find_smooth
from lit_node.numerics.integrate import Solver
from lit_node.training.field.closure_descent import ClosureDescent
from lit_node.training.field.discretisation import Ladder
from lit_node.training.field.rounds import Round
from lit_node.training.field.shooting import Shots, ShotSource, all_misses, field_of, value_weights
from lit_node.training.field.validation import Validation
from lit_node.training.method import Position, Settings, Task, Training


@dataclass(frozen=True)
class Stage:
    """`work` is values times calls of the network, in one pass over the stage's segments."""

    name: str
    intervals: int
    most_rounds: int
    work: int
    fewest_samples: int


# A map needs many samples at each point, however large the grid.
STAGES = (
    Stage("terms", 1, 10, 2**20, 4),
    Stage("maps", 1, 8, 2**21, 24),
    Stage("segments", 8, 3, 2**22, 2),
)
# Cheaper solvers than this get no more samples, since choosing the terms then takes the time.
_LEAST_CALLS = 8
# Each round may keep this many more terms a channel than the one before.
_MORE_TERMS = 3
# A round counts as a gain if it takes a validation error below this share of the best so far,
# and a stage ends after this many rounds in a row without one.
_GAIN, _PATIENCE = 0.95, 2
# Terms that miss this share of an interval's change are no guide to where the maps should go.
_NO_GUIDE = 0.3
# Of the data's change over a validation segment. Below it, nothing is left to learn.
_EXACT = 3e-4
_NEAR_FLOOR = 4


@dataclass
class _Attempt:
    """The stage under way. `idle` rounds have passed since its least miss over one interval."""

    rounds: int = 0
    idle: int = 0
    least: float = math.inf
    starts: Tensor | None = None


@dataclass
class _Progress:
    """Where training stands. `best` holds the model with the least validation `error` so far."""

    stage: int = 0
    ended_in: int = -1
    closure_from: int | None = None
    fewest_calls: int = 0
    error: float = math.inf
    best: dict[str, Any] = field(default_factory=dict)


class FieldTraining(Training):
    """Each stage adds a part, and takes an epoch. The closure takes all the epochs that are left.

    The stages are: a few terms, fitted to single intervals; maps of their coefficients; the same
    on longer segments, with fitted starts if the data is noisy; and the closure.
    """

    automatic = False

    def __init__(self, task: Task, settings: Settings, solver: Solver) -> None:
        if inputs := [t.inputs for t in task.segments.trajectories if t.inputs is not None]:
            solver = replace(solver, smooth_inputs=find_smooth(inputs))
        interval = float(task.dynamics.statistics.interval)
        self.ladder = Ladder.of(solver, interval, settings.substeps, settings.chooses_solver)
        super().__init__(task, settings, self.ladder.rungs[settings.chooses_solver])
        self.source = ShotSource(task.segments, self.dynamics, solver)
        self.network, self.progress, self.attempt = field_of(self.dynamics), _Progress(), _Attempt()
        self._stored_descent: dict[str, Any] | None = None

    @cached_property
    def validation(self) -> Validation:
        return Validation(
            self.task.validation, self.source, self.solver, self.generator(len(STAGES))
        )

    @cached_property
    def descent(self) -> ClosureDescent:
        descent = ClosureDescent(self.source, self.settings)
        if self._stored_descent:
            descent.load_state_dict(self._stored_descent)
        return descent

    @property
    def finished(self) -> bool:
        no_more = self.progress.stage == len(STAGES) and not self.network.closure
        return not self.attempt.rounds and (self.progress.error < _EXACT or no_more)

    def findings(self) -> list[str]:
        structure = Structure.from_tensor(self.progress.best["weights"]["_extra_state"])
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
        intervals = (
            stage.intervals
            if stage.intervals == 1
            else self.settings.rollout_length or stage.intervals
        )
        work = (
            self.network.centre.numel()
            * intervals
            * max(_LEAST_CALLS, self.ladder.calls(self.solver))
        )
        count = max(stage.fewest_samples, stage.work // work)
        if self.attempt.starts is not None:
            count = len(self.attempt.starts)
        return self.source.draw(count, intervals, self.generator(self.progress.stage))

    def _begin(self, stage: Stage, shots: Shots) -> None:
        network = self.network
        if not self.progress.best:
            self._judge()
        if stage.name == "maps" and self.progress.best["miss"] > _NO_GUIDE:
            network.structure = replace(network.structure, entries=(), mapped=())
        if stage.name == "segments" and self._is_noisy(shots):
            self.attempt.starts = shots.states[:, 0]

    def _round(self, stage: Stage, position: Position) -> bool:
        """False if the stage has nothing to offer, and was passed over."""
        network, progress, attempt, shots = (
            self.network,
            self.progress,
            self.attempt,
            self._shots(stage),
        )
        if not attempt.rounds:
            self._begin(stage, shots)
        free = attempt.starts is not None
        starts = shots.states[:, 0] if attempt.starts is None else attempt.starts.to(self.device)
        ladder = self.ladder.above(progress.fewest_calls)
        fit = Round(self.dynamics, ladder, self.solver, shots, starts, self._floor, free)
        used = math.ceil(len(network.structure.entries) / len(network.pace))
        terms = max(used, _MORE_TERMS * (1 + attempt.rounds + progress.stage))
        maps = network.most_maps if stage.name == "maps" or network.structure.mapped else 0
        ended = not fit.run(min(terms, network.most_terms), maps, stage.name == "maps")
        if not ended:
            self.solver, attempt.starts = fit.solver, fit.starts if free else None
            self.epoch_losses[:] = [torch.tensor(math.sqrt(loss := fit.loss()))]
            if os.environ.get("DEBUG"):
                import time

                s = self.network.structure
                print(
                    f"{time.process_time():6.1f}s",
                    stage.name,
                    attempt.rounds,
                    f"n={len(shots)} rms {loss**0.5:.3g}",
                    len(s.entries),
                    len(s.mapped),
                    tuple(s.scheme),
                    self.solver.method,
                    self.ladder.calls(self.solver),
                    free,
                    end=" ",
                    flush=True,
                )
                if os.environ.get("SHOW"):
                    print()
                    __import__("__main__").show(network)
            attempt.rounds, attempt.idle = (
                attempt.rounds + 1,
                0 if self._judge() else attempt.idle + 1,
            )
            ended = attempt.idle == _PATIENCE or attempt.rounds == stage.most_rounds
            ended |= loss < _NEAR_FLOOR * self._floor
        if ended:
            network.load_state_dict(progress.best["weights"])
            self.solver, self.attempt = Solver(**progress.best["solver"]), _Attempt()
            progress.stage += 1
            progress.ended_in = position.epoch if attempt.rounds else progress.ended_in
        return attempt.rounds > 0

    @cached_property
    def _floor(self) -> float:
        """The loss that rounding the states would leave, as they are stored and as they are stepped."""
        statistics, first = self.dynamics.statistics, self.task.segments.trajectories[0].states[0]
        stored = float(np.finfo(first.dtype).eps) * (1 + statistics.mean.abs() / statistics.scale)
        rounding = stored.clamp(min=torch.finfo(self.network.pace.dtype).eps) / 2
        weights = value_weights(self.dynamics)
        return float((weights * rounding.square()).sum() / self.network.free.sum().clamp(min=1))

    def _is_noisy(self, shots: Shots) -> bool:
        """Noise makes the misses of successive intervals oppose each other, and a model's error
        makes them agree. Gaps in a start count as noise."""
        missed = all_misses(self.network, self.solver, shots, shots.states[:, 0])
        squares = (shots.weights * missed.square()).transpose(0, 1).flatten(1).sum(1)
        gaps = bool((shots.weights[:, 0] == 0).movedim(-1, 1)[:, self.network.free].any())
        return gaps or (len(squares) > 2 and bool(squares[2] < 1.5 * squares[1]))

    def _judge(self) -> bool:
        """Keep the model if it is the best so far. True if either validation error has gained."""
        progress, attempt, error = self.progress, self.attempt, self.validation.long(self.solver)
        # One interval may not show that the step is too long to be stable.
        for shorter in self.ladder.near(self.solver, 1, 3) if error > 1 else []:
            if (lower := self.validation.long(shorter)) < min(error / 2, progress.error):
                self.solver, error = shorter, lower
                progress.fewest_calls = self.ladder.calls(shorter)
                break
        miss, size = self.validation.short(self.solver), len(self.network.structure.entries)
        if os.environ.get("DEBUG"):
            print(
                "   validation",
                f"{miss:.3g} {error:.3g}",
                self.ladder.calls(self.solver),
                flush=True,
            )
        better = error < _GAIN * progress.error
        if better or (size < progress.best.get("size", 0) and _GAIN * error < progress.error):
            weights, progress.error = copy.deepcopy(self.network.state_dict()), error
            progress.best = {
                "weights": weights,
                "solver": asdict(self.solver),
                "miss": miss,
                "size": size,
            }
        closer, attempt.least = miss < _GAIN * attempt.least, min(miss, attempt.least)
        return better or closer

    def _descend(self, position: Position) -> None:
        progress, done = self.progress, position.epoch * position.batches + position.number
        if progress.closure_from is None:
            progress.closure_from = done
            self.descent.switch_on(progress.best["miss"])
        planned = position.epochs * position.batches - progress.closure_from
        share = min(1, (done - progress.closure_from) / planned) if planned > 0 else 0.5
        loss = self.descent.step(self.solver, share, self.generator(len(STAGES), done))
        if loss is not None:
            self.epoch_losses.append(torch.tensor(loss))

    def state_dict(self) -> dict[str, Any]:
        descending = self.progress.closure_from is not None
        return super().state_dict() | {
            "progress": dict(vars(self.progress)),
            "attempt": dict(vars(self.attempt)),
            "descent": self.descent.state_dict() if descending else None,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.progress, self.attempt = _Progress(**state["progress"]), _Attempt(**state["attempt"])
        self._stored_descent = state["descent"]
