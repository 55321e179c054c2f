"""Free and nudged rollouts, stepped as one batch. Simulated and real sensors both go this way."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lit_node.assimilation.corrector import Corrector
from lit_node.assimilation.method import Method
from lit_node.model.model import Model


class Frame(NamedTuple):
    """One rollout at one time. An ensemble gives its mean, and `members` has all of its states."""

    state: Tensor
    rate: Tensor
    sensors: Tensor | None
    members: Tensor
    alive: Tensor
    latents: Tensor | None = None


class Nudging:
    """One nudged rollout. A subclass says where its readings come from."""

    # After this snapshot no reading can come, and the rollout runs free.
    last_index: float = np.inf

    def __init__(self, corrector: Corrector) -> None:
        self.corrector = corrector
        self.sensors: Tensor | None = None

    def read(self, index: int) -> tuple[Tensor, Tensor] | None:
        """The sensors and their readings at a snapshot, if any are due."""
        raise NotImplementedError

    def __call__(self, index: int, states: Tensor) -> Tensor:
        """The states (member, dof) at snapshot `index`, corrected if readings are due."""
        self.sensors = None
        if index > self.last_index:
            return states
        states = self.corrector.spreading.forecast(states)
        if (found := self.read(index)) is None:
            return states
        self.sensors = found[0]
        return self.corrector.correct(states, *found)


class SimulatedSensors(Nudging):
    """Sensors that the policy places, and that read a known truth with noise and losses.

    `observe` gives the true values at the sensors, NaN where there is none. It is the only way in
    which the truth reaches the rollout.
    """

    def __init__(
        self, corrector: Corrector, observe: Callable[[Tensor], Tensor], fixed: Tensor | None = None
    ) -> None:
        super().__init__(corrector)
        self.observe, self.fixed = observe, fixed

    def read(self, index: int) -> tuple[Tensor, Tensor] | None:
        method, space = self.corrector.method, self.corrector.space
        if index % method.interval:
            return None
        sensors = self.corrector.policy.select() if self.fixed is None else self.fixed
        readings = self.observe(sensors).double()
        if method.noise:
            readings = readings + method.noise * space.scale[sensors] * space.normal(len(sensors))
        if method.missing:
            readings = readings.masked_fill(space.uniform(len(sensors)) < method.missing, torch.nan)
        return sensors, readings


def nudged_rollouts(
    model: Model,
    rollouts: Mapping[str, Nudging | None],
    start: Tensor,
    times: Tensor,
    inputs: Tensor | None,
    latents: Tensor | None = None,
) -> Iterator[dict[str, Frame]]:
    """At each time, the frame of every rollout. None stands for a free rollout.

    `latents` holds the start's hidden states, if they are not zero.
    The loop itself reads no value on the host, so a GPU waits only where a method makes it.
    """
    start = model.statistics.fill(start.to(model.device))
    members = [
        each.corrector.spreading.start(start.flatten()) if each else start.reshape(1, -1)
        for each in rollouts.values()
    ]
    ends = list(accumulate(map(len, members)))
    rows = dict(zip(rollouts, map(slice, [0, *ends], ends), strict=False))
    nudged = {name: each for name, each in rollouts.items() if each}

    def correct(index: int, states: Tensor, alive: Tensor) -> Tensor:
        flat = states.flatten(1).to(torch.float64, copy=True)
        for name, nudging in nudged.items():
            # On a GPU it is quicker to correct a rollout that has blown up than to ask.
            if not alive.is_cpu or alive[rows[name]].all():
                flat[rows[name]] = nudging(index, flat[rows[name]])
        return flat.reshape(states.shape)

    batch = torch.cat(members).reshape(-1, *start.shape)
    if latents is not None:
        latents = model.dynamics.revise(latents.expand(len(batch), *latents.shape[1:]), batch)
    for step in model.stream(batch, times, inputs, correct if nudged else None, latents):
        frames = {}
        for name, part in rows.items():
            states, rate, sensors = step.states[part], _mean(step.rates[part]), None
            if name in nudged:
                nudged[name].corrector.add_rate(rate.flatten().nan_to_num())
                sensors = nudged[name].sensors
            own = None if step.latents is None else step.latents[part]
            frames[name] = Frame(_mean(states), rate, sensors, states, step.alive[part].all(), own)
        yield frames


def _mean(members: Tensor) -> Tensor:
    return members[0] if len(members) == 1 else members.mean(0)


def fixed_sensors(
    model: Model, methods: Sequence[Method], start: Tensor, times: Tensor, inputs: Tensor | None
) -> list[Tensor]:
    """Each policy's choice for a window that spans the model's whole free rollout."""
    # These correctors are thrown away, so that a nudged rollout remembers nothing of this one.
    correctors = [Corrector(method, model) for method in methods]
    if correctors:
        counts = [min(method.window, 2 * len(times)) for method in methods]
        shown = [set(np.linspace(0, len(times) - 1, count).astype(int)) for count in counts]
        for step in model.stream(start[None], times, inputs):
            for corrector, indices in zip(correctors, shown, strict=True):
                if step.index in indices and (step.alive[0] or step.index == 0):
                    corrector.add_rate(step.rates.flatten().nan_to_num())
    return [corrector.policy.select() for corrector in correctors]
