"""The user's own cells and variables, kept beside a geometry so that results can return to them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from lit_node.data.cells import Cells, Lattice, Location

# Where a variable lies, and the channel of each of its components. None is one that is always 0.
Variable = tuple[Location, list[str | None]]


@dataclass(frozen=True, eq=False)
class Original:
    """What a file held, and where each of its values went.

    Attributes:
        shape: The cells, at their own coordinates.
        points: By location, the geometry's point for each node or cell, or -1 if it has none.
        variables: By the user's name.
    """

    shape: Cells | Lattice
    points: dict[Location, np.ndarray]
    variables: dict[str, Variable] = field(default_factory=dict)

    def arrays(self) -> dict[str, np.ndarray]:
        return self.shape.arrays() | {f"{key}_points": each for key, each in self.points.items()}

    def wrapped(self, before: tuple[int, ...], after: tuple[int, ...]) -> Original:
        """For a grid that has lost the end of some periodic axes, which repeats their start."""
        numbers = np.ravel_multi_index(tuple(np.indices(before)), after, mode="wrap").ravel()
        points = {key: np.append(numbers, -1)[each] for key, each in self.points.items()}
        return Original(self.shape, points, self.variables)

    def to_dict(self) -> dict[str, Any]:
        """Tensors and plain values, which are all that a checkpoint may hold."""
        tensors = {name: torch.tensor(values) for name, values in self.arrays().items()}
        return tensors | {"variables": self.variables}

    @staticmethod
    def from_dict(stored: Mapping[str, Any]) -> Original:
        arrays = {name: np.asarray(each) for name, each in stored.items() if name != "variables"}
        locations: tuple[Location, ...] = ("node", "cell")
        points = {
            key: arrays.pop(f"{key}_points") for key in locations if f"{key}_points" in arrays
        }
        variables = {name: (at, list(parts)) for name, (at, parts) in stored["variables"].items()}
        return Original(Lattice(**arrays) if "x" in arrays else Cells(**arrays), points, variables)
