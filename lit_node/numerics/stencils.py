"""Finite-difference weights on unevenly spaced points."""

import math

import numpy as np


def difference_matrix(points: np.ndarray, at: np.ndarray, order: int, width: int) -> np.ndarray:
    """The matrix (at, point) that gives a derivative of the polynomial through `width` points.

    The points increase. Each stencil is centred on the nearest point, and shifts in at the ends.
    """
    width = min(width, len(points))
    nearest = np.searchsorted((points[1:] + points[:-1]) / 2, at)
    columns = (nearest - width // 2).clip(0, len(points) - width)[:, None] + np.arange(width)
    offsets = points[columns] - at[:, None]
    size = np.ptp(offsets, axis=1, keepdims=True)
    powers = (offsets / size)[:, None] ** np.arange(width)[:, None]
    weights = np.linalg.inv(powers)[:, :, order] * math.factorial(order) / size**order
    matrix = np.zeros((len(at), len(points)))
    np.put_along_axis(matrix, columns, weights, 1)
    return matrix
