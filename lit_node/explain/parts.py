"""How much of a model's rate the user's physics carries, and how much the network."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from lit_node.data.trajectory import Trajectory
from lit_node.model.history import warm_up
from lit_node.model.model import Model

# The snapshots that are looked at: of a table, of a field, and the trajectories of a field.
_ROWS, _FIELD_ROWS, _TRAJECTORIES = 1000, 25, 4


@dataclass(frozen=True)
class Parts:
    """Squares of the physics' and the network's rates, as (part, ..., variable).

    For a field the middle is space, with means over time. For a table it is `times`.
    """

    names: list[str]
    squares: np.ndarray
    times: np.ndarray
    estimates: dict[str, tuple[float, float]]

    def as_dict(self) -> dict[str, Any]:
        physics, network = self.squares.reshape(2, -1, len(self.names)).sum(1)
        return {
            "parameters": {
                name: {"value": value, "standard_error": error}
                for name, (value, error) in self.estimates.items()
            },
            "share": {
                name: float(own / (own + other))
                for name, own, other in zip(self.names, physics, network, strict=True)
                if own + other > 0
            },
        }

    def sentences(self) -> Iterator[str]:
        if self.estimates:
            found = (f"{n} = {v:.5g} ± {error:.2g}" for n, (v, error) in self.estimates.items())
            yield f"The physics has {', '.join(found)}."
        shares = (f"{share:.1%} for {name}" for name, share in self.as_dict()["share"].items())
        yield f"Of the rate, the physics carries {', '.join(shares)}. The network carries the rest."


@torch.no_grad()
def parts_of(model: Model, trajectories: Sequence[Trajectory]) -> Parts:
    """Along the model's own rollouts, which have no noise and show the hidden states."""
    dynamics: Any = model.dynamics
    physics, is_field = dynamics.network.physics, bool(model.layout.geometry.ndim)
    field = dynamics.bind()
    known = dynamics.known if hasattr(dynamics, "known") else field.known
    own = [each for each in trajectories if each.layout.shape == model.layout.shape]
    step, squares, times = -(-len(own) // _TRAJECTORIES) if is_field else len(own), [], []
    for each in own[::step]:
        part = each.between(0, _FIELD_ROWS if is_field else _ROWS)
        inputs, clock = part.input_tensor(), torch.tensor(part.times, device=model.device)
        inputs = inputs if inputs is None else inputs.to(model.device)
        past = part.states[: warm_up(len(part)) if dynamics.follows_history else 1]
        row, start = model.start_from(past, clock, inputs)
        inputs = inputs if inputs is None else inputs[row:]
        for at in model.stream(start, clock[row:], inputs, latents=start):
            if at.alive[0] and at.latents is not None:
                given = None if inputs is None else inputs[at.index, None]
                first = known(at.latents, given)
                second = field(at.latents, clock[row + at.index, None], given) - first
                squares.append(torch.cat([first, second]).square().cpu().numpy())
                times.append(part.times[row + at.index])
    found = np.stack(squares, 1)[..., : len(physics.names)]
    return Parts(
        physics.names, found.mean(1) if is_field else found, np.array(times), physics.estimates()
    )
