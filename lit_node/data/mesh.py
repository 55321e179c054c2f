"""A triangle mesh, with the state at its vertices."""

from functools import cached_property
from typing import Any

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from lit_node.data.geometry import Geometry


class Mesh(Geometry):
    """A vertex weighs a third of the area of each of its triangles."""

    def __init__(self, points: ArrayLike | Tensor, cells: ArrayLike | Tensor) -> None:
        super().__init__(points)
        self.cells = torch.as_tensor(cells).long()
        corners = self.points[self.cells]
        self.areas = torch.linalg.det(corners[:, 1:] - corners[:, :1]).abs() / 2
        shares = (self.areas / 3).repeat_interleave(3)
        self.weights = torch.zeros_like(self.weights).index_add(0, self.cells.flatten(), shares)

    @cached_property
    def _sides(self) -> tuple[Tensor, Tensor]:
        sides = self.cells[:, [[0, 1], [1, 2], [2, 0]]].flatten(0, 1).sort(1).values
        keys, counts = (sides[:, 0] * self.size + sides[:, 1]).unique(return_counts=True)
        return torch.stack([keys // self.size, keys % self.size]), counts

    @cached_property
    def edges(self) -> Tensor:
        """(source, target) for both directions of every side, in order of target."""
        both = torch.cat([self._sides[0], self._sides[0].flip(0)], 1)
        return both[:, both[1].argsort(stable=True)]

    @property
    def outline(self) -> Tensor:
        """The two ends of every side that only one triangle has."""
        sides, counts = self._sides
        return sides[:, counts == 1]

    @property
    def on_boundary(self) -> Tensor:
        return torch.isin(torch.arange(self.size), self.outline)

    def describe(self) -> str:
        return f"a mesh of {self.size} vertices and {len(self.cells)} triangles"

    def to_dict(self) -> dict[str, Any]:
        return {"points": self.points, "cells": self.cells}
