"""Fields that any mesh gives, from which a coefficient that depends on place is put together.

They converge as the mesh is refined and follow its shape, so their weights carry over to another.
"""

from collections.abc import Iterator

import numpy as np

from lit_node.data.elements import Elements
from lit_node.networks.field.terms import Factor, Term, orders_along

# Of the slowest wave's eigenvalue. It makes a problem with no fixed value solvable.
_SHIFT = 1e-6
# A feature that varies by less is a constant but for the solver's error.
_FLAT = 1e-4
# With many channels, the later terms are left out.
_MOST_TERMS = 160


def counts(ndim: int) -> tuple[int, int, int]:
    """Of the walls' markers, the scalar fields, and the vector fields' components."""
    return 2 * ndim + 2, ndim + 3, ndim * (2 * ndim + 1)


def features(own: Elements, held: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """(feature, point), for `held` (point,) and standardised `positions` (axis, point).

    - Markers of each face of the bounding box, of the other walls (the obstacles), and of all.
    - The position; the nearness to held values and to obstacles, which solves w = Laplacian(w); and
      the depth into the domain, which solves Laplacian(w) = -1.
    - The direction to the obstacles, and the gradients of the harmonic coordinates: these solve
      Laplacian(w) = 0, equal a coordinate on two faces of the box or on all, and go round the rest.
    """
    box, ones = own.faces.any((0, 1)), np.ones(len(held))
    obstacles, extent = own.boundary & ~box, np.ptp(own.points, axis=0).max()
    # Through a wall beyond the last cell, the flux also grows as the distance shrinks.
    strength = 1 / own.mass / np.where(own.depth > 0, own.depth, 1)
    sides = np.abs(own.normals)[:, None] * own.faces
    markers = np.stack([*sides.reshape(-1, len(held)), own.rim * obstacles, own.rim]) * strength

    near = [own.smooth_field(fixed, ones, 1) for fixed in (held, obstacles)]
    shift = _SHIFT / extent**2
    depth = own.smooth_field(own.boundary, 0 * ones, shift, float(own.boundary.any()))
    vectors = [own.slopes(near[1])]
    for line, faces in zip(own.points.T, own.faces, strict=True):
        for fixed in (faces.any(0), box):
            vectors.append(
                own.slopes(own.smooth_field(np.asarray(fixed), line - line.mean(), shift))
            )
    scalars = [*positions, *near, depth / max(depth.max(), 1e-30)]
    return np.concatenate([markers, scalars, *vectors]) * own.inside


def feature_terms(values: np.ndarray, ndim: int, channels: int) -> list[Term]:
    """The terms that hold one of the features, leaving out those whose `values` do not vary."""
    terms, varies = _terms(ndim, channels), np.ptp(values, axis=1) > _FLAT
    return [term for term in terms if varies[term.factors[0].index]][:_MOST_TERMS]


def _terms(ndim: int, channels: int) -> Iterator[Term]:
    walls, scalars, components = counts(ndim)
    none, slopes = orders_along(ndim), [orders_along(ndim, axis) for axis in range(ndim)]

    def times(feature: int, *orders: tuple[int, ...]) -> Iterator[Term]:
        for each in orders:
            for channel in range(channels):
                yield Term(none, (Factor("wall", feature, none), Factor("channel", channel, each)))

    for feature in range(walls + scalars):
        yield Term(none, (Factor("wall", feature, none),))
        yield from times(feature, none)
    for number in range(components):
        yield from times(walls + scalars + number, slopes[number % ndim])
    for feature in range(walls, walls + scalars):
        yield from times(feature, *slopes)
