"""The discrete choices of a FieldNetwork: all of it that is not a tensor."""

import json
from dataclasses import astuple, dataclass, fields

import torch
from torch import Tensor

from lit_node.data.axes import Wall
from lit_node.data.calculus import Scheme
from lit_node.networks.field.terms import Entry


@dataclass(frozen=True)
class Structure:
    """What the training states showed, and then what training chose.

    Attributes:
        walls: A pair for each bounded axis, and None for a periodic one.
        lengths: Per axis, the unit of length of the derivatives.
        conserved: Per channel, whether its total is kept.
        follows: If there is an obstacle, 1 for each channel that is insulated from it, else 0.
        components: The channels whose divergence is kept, each with its factor.
        occupied: Per periodic axis, the highest wave that the data holds.
        scalings: The functions of the inputs that may multiply a term, after the constant 1.
        driven: Whether the inputs prescribe any values.
        forced: Whether the data gives any channel, which then keeps its value over an interval.
        scheme: The discretisation.
        entries: The terms in use, one for each weight.
        mapped: Those whose coefficient also depends on place, one for each map.
        closed: Whether the closure is in use.
    """

    walls: tuple[tuple[Wall, Wall] | None, ...]
    lengths: tuple[float, ...]
    conserved: tuple[bool, ...]
    follows: tuple[float, ...] = ()
    components: tuple[tuple[int, float], ...] = ()
    occupied: tuple[int, ...] = ()
    scalings: tuple[tuple[int, int, float], ...] = ()
    driven: bool = False
    forced: bool = False
    scheme: Scheme = Scheme()  # noqa: RUF009 (a tuple)
    entries: tuple[Entry, ...] = ()
    mapped: tuple[Entry, ...] = ()
    closed: bool = False

    def to_tensor(self) -> Tensor:
        """As JSON in bytes, since whatever reads a state dict expects tensors."""
        content = dict(zip((each.name for each in fields(self)), astuple(self), strict=True))
        return torch.tensor(list(json.dumps(content).encode()), dtype=torch.uint8)

    @staticmethod
    def from_tensor(stored: Tensor) -> "Structure":
        content = json.loads(bytes(stored.tolist()))
        content["walls"] = [
            pair and tuple(Wall(distance, tuple(kinds)) for distance, kinds in pair)
            for pair in content["walls"]
        ]
        for name in ("entries", "mapped"):
            content[name] = list(map(Entry.from_plain, content[name]))
        for name in ("components", "scalings"):
            content[name] = list(map(tuple, content[name]))
        content["scheme"] = Scheme(*content["scheme"])
        content |= {k: tuple(v) for k, v in content.items() if isinstance(v, list)}
        return Structure(**content)
