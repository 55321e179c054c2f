"""Fields on meshes, by linear finite elements of the suite's own, with a consistent mass matrix."""

import math
from collections.abc import Callable
from itertools import permutations

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu
from scipy.spatial import Delaunay

from suite.instance import Instance

# Points (vertex, axis) and simplices (cell, corner).
Simplices = tuple[np.ndarray, np.ndarray]
_SPACING, _SNAPSHOTS = 0.055, 61


def _matrices(
    mesh: Simplices, velocity: Callable[[np.ndarray], np.ndarray] = np.zeros_like
) -> list[sparse.csr_array]:
    """Of the mass, of diffusion, and of transport at this velocity."""
    points, cells = mesh
    corners, count = points[cells], cells.shape[1]
    affine = np.concatenate([corners, np.ones((len(cells), count, 1))], 2)
    sizes = abs(np.linalg.det(affine))[:, None, None] / math.factorial(count - 1)
    slopes = np.linalg.inv(affine)[:, :-1]
    carried = (velocity(corners.mean(1))[:, None] @ slopes).repeat(count, 1) / count
    blocks = (1 + np.eye(count)) / (count * (count + 1)), slopes.swapaxes(1, 2) @ slopes, carried
    places = cells.repeat(count, 1).ravel(), np.tile(cells, count).ravel()
    return [sparse.csr_array(((sizes * each).ravel(), places)) for each in blocks]


def channel(centre: complex, radius: float, spacing: float = _SPACING) -> Simplices:
    """Triangles in a box of 2 by 1, round a hole."""
    lines = (np.linspace(0, length, int(length / spacing) + 1) for length in (2, 1))
    x, y = (each.ravel() for each in np.meshgrid(*lines))
    shifts = np.random.default_rng(0).uniform(-0.15, 0.15, (len(x), 2)) @ [spacing, 1j * spacing]
    places = x + 1j * y + shifts * ((x % 2 > 0) & (y % 1 > 0))
    count = int(2.4 * np.pi * radius / spacing)
    ring = centre + radius * np.exp(2j * np.pi * np.arange(count) / count)
    places = np.r_[places[abs(places - centre) > radius + 0.6 * spacing], ring]
    points = np.c_[places.real, places.imag]
    cells = Delaunay(points).simplices
    return points, cells[(cells < len(places) - count).any(1)]


def _carried(
    instance: Instance, name: str, radius: float, blob: complex, spacing: float = _SPACING
) -> None:
    """Heat in the potential flow past a hole, by Crank-Nicolson. The inlet and walls are cold."""
    centre, diffusivity = instance.pick((0.9 + 0.5j, 0.02), (1.0 + 0.47j, 0.016))
    points, _ = mesh = channel(centre, radius, spacing)

    def velocity(at: np.ndarray) -> np.ndarray:
        conjugate = 1 - radius**2 / (at @ [1, 1j] - centre) ** 2
        return np.c_[conjugate.real, -conjugate.imag]

    free = (points[:, 0] > 0) & (points[:, 1] % 1 > 0)
    mass, diffusion, transport = (each[free][:, free] for each in _matrices(mesh, velocity))
    half = 0.0025 * (diffusivity * diffusion + transport)
    solver, heat = splu((mass + half).tocsc()), np.zeros((_SNAPSHOTS, len(points)), "f4")
    state = np.exp(-((abs(points[free] @ [1, 1j] - blob) / 0.13) ** 2))
    for row in heat:
        row[free] = state
        for _ in range(4):
            state = solver.solve((mass - half) @ state)
    _save(instance, name, mesh, 0.02, T=heat)


def _save(
    instance: Instance, name: str, mesh: Simplices, interval: float, **fields: np.ndarray
) -> None:
    file, times = instance.folder / f"{name}.npz", interval * np.arange(_SNAPSHOTS)
    file.parent.mkdir(exist_ok=True)
    np.savez(file, points=mesh[0], cells=mesh[1], time=times, **fields)  # type: ignore[arg-type]


def blobs(instance: Instance) -> None:
    """One mesh, ten first blobs upstream of the hole, and one far from those."""
    radius, random = instance.pick(0.16, 0.18), instance.random()
    for number, place in enumerate(random.uniform([0.25, 0.25], [0.55, 0.75], (10, 2))):
        _carried(instance, f"runs/b{number}", radius, complex(*place))
    _carried(instance, "other", radius, instance.pick(1.3 + 0.3j, 1.4 + 0.68j))


def holes(instance: Instance) -> None:
    """A mesh per radius. The last two lie between the others, and the last has a finer twin."""
    radii = instance.pick(
        [0.1, 0.13, 0.16, 0.19, 0.22, 0.25, 0.145, 0.205],
        [0.09, 0.12, 0.15, 0.18, 0.21, 0.24, 0.195, 0.135],
    )
    blob = instance.pick(0.3 + 0.45j, 0.35 + 0.54j)
    for number, radius in enumerate(radii):
        _carried(instance, f"runs/r{number}", radius, blob)
    _carried(instance, "other", radii[-1], blob, _SPACING / 2)


def _shape(ndim: int, random: np.random.Generator) -> Simplices:
    """A cube of simplices, rounded, stretched and bent at random."""
    count = random.integers(*((24, 29) if ndim == 2 else (10, 12)))
    numbers = np.arange(count**ndim).reshape([count] * ndim)
    first, strides = numbers[(slice(-1),) * ndim].ravel(), count ** np.arange(ndim)
    cells = np.concatenate([first[:, None] + np.cumsum([0, *p]) for p in permutations(strides)])
    points = np.stack(np.unravel_index(numbers.ravel(), numbers.shape), 1) * 2 / (count - 1) - 1
    squares = np.square(points).sum(1, keepdims=True) - np.square(points)
    points = points * np.sqrt(1 - 0.4 * squares / (ndim - 1)) * random.uniform(0.8, 1.2, ndim)
    for axis in range(ndim):
        wave = np.sin(random.uniform(1.5, 3) * points[:, axis - 1] + random.uniform(0, 2 * np.pi))
        points[:, axis] += 0.15 * wave
    return points, cells


def reaction(ndim: int, instance: Instance) -> None:
    """FitzHugh-Nagumo in insulated bodies of ten shapes, each from a random state.

    du/dt = a Laplacian(u) + u - u^3 - v,    dv/dt = b Laplacian(v) + c (u - v / 2 + d).
    """
    a, b, c, d = instance.pick((0.01, 0.02, 0.4, 0.1), (0.013, 0.008, 0.5, -0.15))
    random, step = instance.random(), 0.01
    for number in range(10):
        points, _ = mesh = _shape(ndim, random)
        mass, diffusion, _ = _matrices(mesh)
        halves = [step / 2 * (ndim - 1) * each * diffusion for each in (a, b)]
        solvers = [(splu((mass + half).tocsc()), mass - half) for half in halves]
        waves, phases = random.normal(0, 2.5, (2, 6, ndim)), random.uniform(0, 7, (2, 6, 1))
        state, path = 0.3 * np.cos(waves @ points.T + phases).sum(1), []

        def rates(state: np.ndarray) -> np.ndarray:
            u, v = state
            return np.stack([u - u**3 - v, c * (u - v / 2 + d)])

        def reacted(state: np.ndarray) -> np.ndarray:
            return state + step / 2 * rates(state + step / 4 * rates(state))

        # Strang splitting.
        for _ in range(_SNAPSHOTS):
            path.append(state)
            for _ in range(20):
                pairs = zip(solvers, reacted(state), strict=True)
                state = reacted(np.stack([lu.solve(right @ x) for (lu, right), x in pairs]))
        u, v = np.array(path, "f4").swapaxes(0, 1)
        _save(instance, f"runs/s{number}", mesh, 20 * step, u=u, v=v)
