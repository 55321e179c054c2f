"""One axis of a grid, with its derivatives and the modes of its second derivative."""

from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from scipy.linalg import eigh_tridiagonal

from lit_node.numerics.stencils import difference_matrix

# Points added beyond each end of a bounded axis: enough for a centred fourth derivative.
GHOSTS = 2
# By order, the points in a stencil of second-order accuracy. Fourth order takes two more.
_COMPACT_WIDTHS = (1, 3, 3, 5, 5)
_CUBIC = 4
# Beyond this many points, an unsymmetric eigenproblem takes seconds.
_WIDE_MODES = 512
_GIVEN = ("held", "tied")

# "held": the end point itself is given. "tied": it copies its neighbour. "value": the wall beyond
# it holds a value. "flux": the wall holds the slope, which also stands for an open end.
WallKind = Literal["held", "tied", "value", "flux"]


class Wall(NamedTuple):
    """One end of an axis: how far beyond the last point it lies, and each channel's kind.

    The distance is in spacings of the last two points.
    """

    distance: float
    kinds: tuple[WallKind, ...]


class Modes(NamedTuple):
    """The matrices that take values to modes and back."""

    analysis: np.ndarray
    synthesis: np.ndarray


class PeriodicAxis:
    """Evenly spaced points that wrap. If `halved`, it has the waves of a real transform."""

    def __init__(self, size: int, step: float, halved: bool) -> None:
        self.size, self.step = size, step
        self.waves = size * (np.fft.rfftfreq(size) if halved else np.fft.fftfreq(size))
        self.widths = np.full(size, abs(step))

    def symbol(self, order: int, compact: bool) -> np.ndarray:
        """What a derivative multiplies each wave by: exactly, or as central differences do."""
        phase = 2 * np.pi * self.waves / self.size
        first, second = (np.sin(phase), 2 * np.cos(phase) - 2) if compact else (phase, -(phase**2))
        # The shortest wave has no odd derivative.
        first = 1j * first * (2 * np.abs(self.waves) < self.size - 0.5)
        return first ** (order % 2) * second ** (order // 2) / self.step**order


class BoundedAxis:
    """Points between two walls, at any spacing. Ghost points beyond them carry the walls' rules."""

    def __init__(self, points: np.ndarray, walls: tuple[Wall, Wall]) -> None:
        self.size, self.walls = len(points), walls
        self.direction = float(np.sign(points[-1] - points[0]))
        self.points = inside = (points - points[0]) * self.direction
        # Per end: the wall's position, and for each ghost, outermost first, its mirror image.
        self._ends = []
        for wall, order in zip(
            walls, (np.arange(self.size), np.arange(self.size)[::-1]), strict=True
        ):
            position = inside[order[0]] - wall.distance * (inside[order[1]] - inside[order[0]])
            depths = (np.arange(GHOSTS)[::-1] + (wall.distance == 0)).clip(max=self.size - 1)
            self._ends.append((position, order[depths]))
        before, after = (2 * position - inside[images] for position, images in self._ends)
        # An axis of two points has too few mirror images, so its outer ghosts move further out.
        before[0] -= before[0] == before[1]
        after[0] += after[0] == after[1]
        self.padded = np.r_[before, inside, after[::-1]]
        self._modes: dict[tuple[tuple[WallKind, WallKind], bool], Modes] = {}

    @cached_property
    def widths(self) -> np.ndarray:
        """Of each point's cell, which ends at a wall."""
        middles = (self.points[1:] + self.points[:-1]) / 2
        return np.diff(np.r_[self._ends[0][0], middles, self._ends[1][0]])

    def kinds(self, channel: int) -> tuple[WallKind, WallKind]:
        return self.walls[0].kinds[channel], self.walls[1].kinds[channel]

    def extension(self, kinds: tuple[WallKind, WallKind], steady: bool = False) -> np.ndarray:
        """The matrix (padded, point) that adds the ghosts to a departure from the steady part.

        The `steady` part itself sets a wall's value, so it goes straight on through such a wall.
        """
        matrix = np.pad(np.eye(self.size), ((GHOSTS, GHOSTS), (0, 0)))
        for kind, (position, images), rows in zip(
            kinds, self._ends, (np.arange(GHOSTS), -1 - np.arange(GHOSTS)), strict=True
        ):
            if kind == "held":
                matrix[rows] = difference_matrix(self.points, self.padded[rows], 0, _CUBIC)
                continue
            if kind == "tied":
                inward = 1 if rows[0] == 0 else -1
                end = rows[0] + inward * GHOSTS
                matrix[end] = matrix[end + inward]
                matrix[rows, (images + inward).clip(0, self.size - 1)] = 1
                continue
            matrix[rows, images] = 1 if kind == "flux" else -1
            if kind == "value" and steady:
                matrix[rows] += 2 * difference_matrix(self.points, np.array([position]), 0, 2)
        return matrix

    def derivative(self, order: int, compact: bool) -> np.ndarray:
        """A matrix on the padded points."""
        width = _COMPACT_WIDTHS[order] + (0 if compact else 2)
        return difference_matrix(self.padded, self.padded, order, width) * self.direction**order

    def closed(self, order: int, compact: bool, kinds: tuple[WallKind, WallKind]) -> np.ndarray:
        """A derivative on the points themselves, with the walls' rules built in."""
        return self.derivative(order, compact)[GHOSTS:-GHOSTS] @ self.extension(kinds)

    def modes(self, kinds: tuple[WallKind, WallKind], compact: bool) -> Modes:
        """Of the second derivative. A held or tied end adds a mode of zeros."""
        if (kinds, compact) in self._modes:
            return self._modes[kinds, compact]
        free = slice(int(kinds[0] in _GIVEN), self.size - (kinds[1] in _GIVEN))
        roots = np.sqrt(self.widths[free])
        second = roots[:, None] * self.closed(2, compact, kinds)[free, free] / roots
        analysis, synthesis = np.zeros((2, self.size, self.size))
        if compact and len(roots):
            beside = np.sqrt(np.diag(second, 1) * np.diag(second, -1))
            vectors = eigh_tridiagonal(np.diag(second), beside)[1]
            analysis[free, free], synthesis[free, free] = vectors.T, vectors
        elif len(roots):
            # Wide stencils are not symmetric. On a long axis, or if their modes are not real,
            # those of the compact one stand in.
            vectors = np.linalg.eig(second)[1] if self.size <= _WIDE_MODES else None
            if vectors is None or np.iscomplexobj(vectors):
                return self.modes(kinds, True)
            analysis[free, free], synthesis[free, free] = np.linalg.inv(vectors), vectors
        analysis[:, free] *= roots
        synthesis[free] /= roots[:, None]
        found = Modes(analysis, self.extension(kinds)[GHOSTS:-GHOSTS] @ synthesis)
        return self._modes.setdefault((kinds, compact), found)

    def symbol(self, order: int, compact: bool, kinds: tuple[WallKind, WallKind]) -> np.ndarray:
        """The diagonal of a derivative in the modes. An odd one mixes them, and gives zero."""
        if order % 2 or not order:
            return np.full(self.size, float(not order))
        analysis, synthesis = self.modes(kinds, compact)
        return np.einsum("mp,pm->m", analysis, self.closed(order, compact, kinds) @ synthesis)
