"""A mesh of simplices, with the state at its vertices."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from lit_node.data.geometry import Geometry


class Mesh(Geometry):
    """Triangles or tetrahedra. Triangles may also form a surface in 3-D, and segments a network.

    For values on a user's cells, the vertices are the centres of those cells (see `placement`).

    Args:
        weights: The volume that each vertex stands for. By default these are the `shares`.
        neighbours: Pairs of vertices, (pair, 2). By default these are the simplices' edges.
        axes: The names of the coordinates, if not x, y and z.

    Attributes:
        areas: The length, area or volume of each simplex.
        shares: For each vertex, an equal share of each of its simplices.
    """

    def __init__(
        self,
        points: ArrayLike | Tensor,
        cells: ArrayLike | Tensor,
        weights: ArrayLike | Tensor | None = None,
        neighbours: ArrayLike | Tensor | None = None,
        axes: Sequence[str] | None = None,
    ) -> None:
        super().__init__(points, weights=weights)
        self.axis_names = tuple(axes or self.axis_names)
        self.cells = torch.as_tensor(cells).long()
        self.neighbours = None if neighbours is None else torch.as_tensor(neighbours).long()
        self.dimension = self.cells.shape[1] - 1
        corners = self.points[self.cells]
        spans = corners[:, 1:] - corners[:, :1]
        if self.dimension < self.ndim:
            spans = torch.linalg.qr(spans.mT, mode="r").R
        self.areas = torch.linalg.det(spans).abs() / math.factorial(self.dimension)
        parts = (self.areas / (self.dimension + 1)).repeat_interleave(self.dimension + 1)
        self.shares = torch.zeros_like(self.weights).index_add(0, self.cells.flatten(), parts)
        self.weights = self.shares if weights is None else self.weights
        self.mask = self.weights > 0

    def _parts(self, corners: int) -> tuple[Tensor, Tensor]:
        """The distinct edges or faces of the cells, and how many cells share each."""
        parts = self.cells[:, list(combinations(range(self.dimension + 1), corners))].flatten(0, 1)
        distinct, counts = np.unique(parts.sort(1).values.numpy(), axis=0, return_counts=True)
        return torch.from_numpy(distinct).T, torch.from_numpy(counts)

    @cached_property
    def edges(self) -> Tensor:
        """(source, target) for both directions of every edge, in order of target."""
        ends = self._parts(2)[0] if self.neighbours is None else self.neighbours.T
        both = torch.cat([ends, ends.flip(0)], 1)
        return both[:, both[1].argsort(stable=True)]

    @cached_property
    def outline(self) -> Tensor:
        """The corners of every side that only one cell has."""
        sides, counts = self._parts(self.dimension)
        return sides[:, counts == 1]

    @property
    def stray(self) -> Tensor:
        """The vertices of the domain that no simplex reaches, as in a slit one cell wide."""
        return self.mask & (self.shares == 0)

    @property
    def on_boundary(self) -> Tensor:
        return torch.isin(torch.arange(self.size), self.outline) | self.stray

    def describe(self) -> str:
        where = f"in {self.ndim}-D"
        if self.dimension < self.ndim:
            where = f"on a {'curve' if self.dimension == 1 else 'surface'} {where}"
        if self.neighbours is not None:
            return f"a mesh of {self.size} cells {where}"
        if self.original and len(self.original.points) == 2:
            centres = int((self.original.points["cell"] >= 0).sum())
            return f"a mesh of {self.size - centres} vertices and {centres} cell centres {where}"
        kind = ("segments", "triangles", "tetrahedra")[self.dimension - 1]
        counts = f"a mesh of {self.size} vertices and {len(self.cells)} {kind}"
        return counts if self.dimension == self.ndim else f"{counts} {where}"

    def to_dict(self) -> dict[str, Any]:
        chosen = {
            "weights": None if self.weights is self.shares else self.weights,
            "neighbours": self.neighbours,
            "axes": None if self.axis_names == tuple("xyz"[: self.ndim]) else self.axis_names,
        }
        given = {name: value for name, value in chosen.items() if value is not None}
        return {"points": self.points, "cells": self.cells, **given}
