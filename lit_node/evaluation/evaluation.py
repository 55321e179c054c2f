"""Free and nudged rollouts of a case, scored as they go."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from lit_node.assimilation.corrector import Corrector
from lit_node.assimilation.method import Method
from lit_node.assimilation.nudging import Frame, SimulatedSensors, fixed_sensors, nudged_rollouts
from lit_node.data.trajectory import Case
from lit_node.evaluation.scores import ErrorCurve, ErrorMeter, Norm, centre_for
from lit_node.model.history import start_of, with_history
from lit_node.model.model import Model
from lit_node.support.precision import full_precision

# (index, truth, the frames of the rollouts that have not blown up)
Watcher = Callable[[int, Tensor, Mapping[str, Frame]], None]
# On a GPU, the host asks which rollouts have blown up once for this many snapshots.
DEVICE_BLOCK = 32


@dataclass
class Evaluation:
    """What to run on a case, and then what came of it.

    `curves` gains one entry per method, and "persistence", which holds the first state still.
    `spreads` has each ensemble's RMS standard deviation over time, in training deviations.
    `scores` holds whatever the owners of the watchers put there.
    """

    model: Model
    case: Case
    norm: Norm
    methods: dict[str, Method]
    watchers: list[Watcher] = field(default_factory=list)
    initial: Tensor | None = None
    curves: dict[str, ErrorCurve] = field(default_factory=dict)
    spreads: dict[str, np.ndarray] = field(default_factory=dict)
    scores: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.model = self.model.on(self.case.trajectory)
        if self.initial is None:
            self.case = with_history(self.model, self.case)

    @torch.no_grad()
    def run(self) -> "Evaluation":
        with full_precision(self.model.device):
            steps = self._scored_steps()
            size = 1 if self.model.device.type == "cpu" or not self.watchers else DEVICE_BLOCK
            while block := list(islice(steps, size)):
                if self.watchers:
                    self._show(block)
        return self

    def _show(self, block: list[tuple[int, Tensor, dict[str, Frame]]]) -> None:
        flags = [frame.alive for _, _, frames in block for frame in frames.values()]
        alive = iter(torch.stack(flags).tolist())
        for index, truth, frames in block:
            living = {name: frame for name, frame in frames.items() if next(alive)}
            for watcher in self.watchers:
                watcher(index, truth, living)

    def _scored_steps(self) -> Iterator[tuple[int, Tensor, dict[str, Frame]]]:
        model, trajectory = self.model.driven_by(self.case.trajectory), self.case.trajectory
        times, inputs = torch.tensor(trajectory.times), trajectory.input_tensor()
        snapshots = (
            snapshot
            for rows in trajectory.blocks()
            for snapshot in torch.from_numpy(trajectory.states[rows]).to(model.device)
        )
        truth = next(snapshots)
        start = model.statistics.fill(truth if self.initial is None else self.initial.to(truth))
        latent = start_of(model, self.case) if self.initial is None else None
        first = start if latent is None else model.dynamics.decode(latent)[0]

        def observe(sensors: Tensor) -> Tensor:
            return truth.take(sensors)

        nudged = {name: each for name, each in self.methods.items() if each.policy != "none"}
        still = {name: each for name, each in nudged.items() if not each.moving}
        placed = fixed_sensors(model, list(still.values()), start, times, inputs)
        fixed = dict(zip(still, placed, strict=True))
        rollouts = dict.fromkeys(self.methods) | {
            name: SimulatedSensors(Corrector(method, model), observe, fixed.get(name))
            for name, method in nudged.items()
        }
        shape = (len(times), len(rollouts) + 1)
        centre = centre_for(model.layout, model.statistics.mean_field, trajectory)
        meter = ErrorMeter(self.norm, model.layout, centre, shape)
        spreads: dict[str, list[Tensor]] = {}
        steps = nudged_rollouts(model, rollouts, first, times, inputs, latent)
        for index, frames in enumerate(steps):
            meter.update(index, [*(frame.state for frame in frames.values()), start], truth)
            for name, frame in frames.items():
                if len(frame.members) > 1:
                    variance = (frame.members / model.statistics.scale).var(0)
                    spreads.setdefault(name, []).append(variance.mean().sqrt())
            yield index, truth, frames
            truth = next(snapshots, truth)
        self.spreads = {name: torch.stack(each).cpu().numpy() for name, each in spreads.items()}
        curves = meter.curves(trajectory.times, self.case.scored_from)
        self.curves = dict(zip([*rollouts, "persistence"], curves, strict=True))
