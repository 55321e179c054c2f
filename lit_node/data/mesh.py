"""A mesh of triangles or tetrahedra, with the state at its vertices."""

import math
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from lit_node.data.geometry import Geometry


class Mesh(Geometry):
    """A vertex weighs an equal share of each of its cells."""

    def __init__(self, points: ArrayLike | Tensor, cells: ArrayLike | Tensor) -> None:
        super().__init__(points)
        self.cells = torch.as_tensor(cells).long()
        corners = self.points[self.cells]
        self.areas = torch.linalg.det(corners[:, 1:] - corners[:, :1]).abs() / math.factorial(
            self.ndim
        )
        shares = (self.areas / (self.ndim + 1)).repeat_interleave(self.ndim + 1)
        self.weights = torch.zeros_like(self.weights).index_add(0, self.cells.flatten(), shares)
        self.mask = self.weights > 0

    def _parts(self, corners: int) -> tuple[Tensor, Tensor]:
        """The distinct edges or faces of the cells, and how many cells share each."""
        parts = self.cells[:, list(combinations(range(self.ndim + 1), corners))].flatten(0, 1)
        distinct, counts = np.unique(parts.sort(1).values.numpy(), axis=0, return_counts=True)
        return torch.from_numpy(distinct).T, torch.from_numpy(counts)

    @cached_property
    def edges(self) -> Tensor:
        """(source, target) for both directions of every edge, in order of target."""
        ends = self._parts(2)[0]
        both = torch.cat([ends, ends.flip(0)], 1)
        return both[:, both[1].argsort(stable=True)]

    @cached_property
    def outline(self) -> Tensor:
        """The corners of every side that only one cell has."""
        sides, counts = self._parts(self.ndim)
        return sides[:, counts == 1]

    @property
    def on_boundary(self) -> Tensor:
        return torch.isin(torch.arange(self.size), self.outline)

    def describe(self) -> str:
        kind = "triangles" if self.ndim == 2 else "tetrahedra"
        return f"a mesh of {self.size} vertices and {len(self.cells)} {kind}"

    def to_dict(self) -> dict[str, Any]:
        return {"points": self.points, "cells": self.cells}
