"""Points from a table as a lattice, or as a mesh that bridges no holes."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from lit_node.readers.notes import note
from lit_node.support.errors import require

# Coordinates are one, rounded in two ways, if they differ by less than both of these shares: of the
# extent, and of the steps nearby. The second keeps the thin layers at a wall apart.
_SAME, _SAME_NEARBY = 1e-4, 0.01
# Points that fill this share of the lattice of their coordinates lie on it, provided that the
# second share of them has the next point along each axis too. The rest of it is masked.
_ON_LATTICE, _JOINED = 0.3, 0.8
# A simplex lies in a hole if its size is this many times the usual, and an outlier by Tukey's
# rule with this many quartile ranges. Delaunay cells of random points stay within both.
_HOLE, _FENCE = 1.5, 2.0


@dataclass(frozen=True)
class Places:
    """Each row's point, by its number in the lattice of `axes` or else among a mesh's `points`."""

    index: np.ndarray
    shape: tuple[int, ...]
    axes: dict[str, np.ndarray] = field(default_factory=dict)
    names: tuple[str, ...] = ()
    points: np.ndarray = field(default_factory=lambda: np.empty(0))
    simplices: np.ndarray | None = None
    units: dict[str, str] = field(default_factory=dict)


def place(coordinates: dict[str, np.ndarray], corners: np.ndarray | None, path: Path) -> Places:
    """`corners` are the rows at the corners of each simplex, if the file has cells."""
    lines, codes = zip(*map(_levels, coordinates.values()), strict=True)
    shape = tuple(map(len, lines))
    # Each row's place in the order of the distinct points, so that no file's own order counts.
    index = np.zeros(len(codes[0]), int)
    for code, size in zip(codes, shape, strict=True):
        index = pd.factorize(index * size + code, sort=True)[0]
    first = np.unique(index, return_index=True)[1]
    if len(lines) == 1 or (corners is None and _is_lattice([c[first] for c in codes], shape)):
        flat = np.asarray(np.ravel_multi_index(codes, shape))
        return Places(flat, shape, dict(zip(coordinates, lines, strict=True)))
    points = np.stack([values[first] for values in coordinates.values()], 1)
    if corners is not None:
        require(
            0 <= corners.min() <= corners.max() < len(index),
            f"The cells of {path} name nodes that it lacks. Export it again.",
        )
        return Places(
            index, (len(points),), names=tuple(coordinates), points=points, simplices=index[corners]
        )
    # A probe line or a cut plane may lie askew.
    _, spreads, directions = np.linalg.svd(points - points.mean(0), full_matrices=False)
    rank = int((spreads > _SAME * spreads[0]).sum())
    if rank < len(lines):
        note(f"The points lie on a {('line', 'plane')[rank - 1]}, so the coordinates run along it.")
        along = (points - points[0]) @ directions[:rank].T
        along *= np.where(along.sum(0) < 0, -1, 1)
        return place(dict(zip("s" if rank == 1 else "xy", along[index].T, strict=True)), None, path)
    require(
        len(points) > 2 * len(lines),
        f"{path} has too few points for a field. Set the option `axes` to [].",
    )
    note("The points lie on no lattice, so they were joined into a mesh, leaving wide gaps open.")
    return Places(
        index,
        (len(points),),
        names=tuple(coordinates),
        points=points,
        simplices=triangulate(points),
    )


def _levels(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values in rising order, and which of them each value is."""
    distinct, codes = np.unique(values, return_inverse=True)
    gaps = pd.Series(np.diff(distinct))
    nearby = gaps.rolling(9, center=True, min_periods=1).max()
    new = np.r_[True, gaps > np.minimum(_SAME * np.ptp(distinct), _SAME_NEARBY * nearby)]
    return distinct[new], (new.cumsum() - 1)[codes]


def _is_lattice(codes: list[np.ndarray], shape: tuple[int, ...]) -> bool:
    """Whether points fill a lattice but for its obstacles, unlike staggered or refined ones."""
    if len(codes[0]) < _ON_LATTICE * np.prod(shape, dtype=float):
        return False
    filled = np.zeros(shape, bool)
    filled[*codes] = True
    lines = (np.moveaxis(filled, axis, 0) for axis in range(filled.ndim))
    return all((each[1:] & each[:-1]).sum() >= _JOINED * each[1:].sum() for each in lines)


def triangulate(points: np.ndarray) -> np.ndarray:
    """The Delaunay simplices, less those across holes and bays: a locally scaled alpha shape.

    A Delaunay simplex's circumscribed ball holds no point, so a ball that is large for its
    neighbourhood marks a gap. Its radius R is compared with h, the mean over its corners of the
    smallest such radius at each. A simplex goes if log(R / h) is an outlier among all of them.
    """
    from scipy.spatial import Delaunay

    scaled = (points - points.mean(0)) / np.ptp(points, axis=0).max()
    simplices = Delaunay(scaled).simplices
    edges = scaled[simplices[:, 1:]] - scaled[simplices[:, :1]]
    solid = np.abs(np.linalg.det(edges)) > 1e-9 * np.linalg.norm(edges, axis=2).prod(1)
    simplices, edges = simplices[solid], edges[solid]
    centres = np.linalg.solve(edges, np.square(edges).sum(2, keepdims=True) / 2)
    radii = np.log(np.linalg.norm(centres[..., 0], axis=1))
    corners, width = simplices.ravel(), simplices.shape[1]
    smallest = np.full(len(points), np.inf)
    np.minimum.at(smallest, corners, radii.repeat(width))
    sizes = radii - smallest[simplices].mean(1)
    low, middle, high = np.quantile(sizes, [0.25, 0.5, 0.75])
    kept = sizes <= max(middle + np.log(_HOLE), high + _FENCE * (high - low))
    # Every point keeps its smallest simplex, or its values would be lost.
    alone = np.bincount(simplices[kept].ravel(), minlength=len(points)) == 0
    kept |= (alone[simplices] & (smallest[simplices] == radii[:, None])).any(1)
    return simplices[kept]
