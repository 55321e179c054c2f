"""Small problems of each geometry, with twenty fresh trajectories that no fit ever reads."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import splu
from scipy.spatial import Delaunay

from suite.generators.stepping import lawson_rk4, snapshots, ssprk3
from suite.instance import Instance

# Ten trajectories make the data, and the rest are fresh.
_SEEN, _FRESH = 10, 20


def _seen(instance: Instance, times: np.ndarray, runs: np.ndarray, noise: float) -> np.ndarray:
    """Add noise to runs (run, time, ..., channel), store the fresh, return the rest."""
    deviations = noise * runs.reshape(-1, runs.shape[-1]).std(0)
    measured = runs + deviations * instance.random().normal(size=runs.shape)
    np.savez(
        instance.folder / "fresh.npz", times=times, states=runs[_SEEN:], measured=measured[_SEEN:]
    )
    return measured[:_SEEN]


def _table(
    instance: Instance,
    rate: Callable[..., list[np.ndarray]],
    starts: np.ndarray,
    interval: float,
    noise: float,
) -> None:
    times, step = np.arange(150) * interval, ssprk3(lambda u: np.stack(rate(*u)), interval / 20)
    seen = _seen(instance, times, snapshots(step, starts, len(times), 20).transpose(2, 0, 1), noise)
    index = pd.MultiIndex.from_product([range(_SEEN), times], names=["run", "t"])
    pd.DataFrame(seen.reshape(len(index), -1), index, list("xyz"[: len(starts)])).to_csv(
        instance.folder / "data.csv"
    )


def lorenz(instance: Instance) -> None:
    def rate(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> list[np.ndarray]:
        return [10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z]

    starts = instance.random().normal([0, 0, 25], 8, (_SEEN + _FRESH, 3)).T
    _table(instance, rate, starts, 0.04, noise=0.03)


def pendulum(instance: Instance) -> None:
    starts = instance.random().uniform(-1.3, 1.3, (2, _SEEN + _FRESH))
    _table(instance, lambda x, y: [y, -np.sin(x) - 0.05 * y], starts, 0.2, noise=0.05)


def kuramoto_sivashinsky(instance: Instance) -> None:
    length, times = instance.pick(22, 24), np.arange(100) / 2
    k = np.arange(17) * 2 * np.pi / length
    step = lawson_rk4(k**2 - k**4, lambda v: -0.5j * k * np.fft.rfft(np.fft.irfft(v) ** 2), 0.02)
    starts = np.fft.rfft(instance.random().normal(0, 0.5, (_SEEN + _FRESH, 32))) * (k > 0)
    runs = snapshots(step, starts, 160, 25, np.fft.irfft)[-len(times) :].swapaxes(0, 1)
    seen = _seen(instance, times, runs[..., None], noise=0.01)
    instance.write({"u": seen[..., 0]}, times, {"x": np.arange(32) * length / 32})


def blobs(instance: Instance) -> None:
    """Gaussian blobs in potential flow past a hole, by P1 elements and Crank-Nicolson steps."""
    random, radius, centre, size = instance.random(), instance.pick(0.16, 0.18), 0.9 + 0.5j, 0.055
    nodes = (np.linspace(0, 2, 37)[:, None] + 1j * np.linspace(0, 1, 19)).ravel()
    inner = (nodes.real % 2 > 0) & (nodes.imag % 1 > 0)
    nodes += inner * size * (random.uniform(-0.15, 0.15, (len(nodes), 2)) @ [1, 1j])
    rim = centre + radius * np.exp(2j * np.pi * np.arange(22) / 22)
    nodes = np.r_[nodes[abs(nodes - centre) > radius + 0.6 * size], rim]
    points = np.c_[nodes.real, nodes.imag]
    cells = Delaunay(points).simplices
    cells = cells[abs(nodes[cells].mean(1) - centre) > radius]

    spans = points[cells[:, 1:]] - points[cells[:, :1]]
    areas = abs(np.linalg.det(spans))[:, None, None] / 2
    slopes = np.linalg.inv(spans) @ [[-1, 1, 0], [-1, 0, 1]]
    flow = (1 - (radius / (nodes[cells].mean(1) - centre)) ** 2).conj()
    carried = (flow.real[:, None] * slopes[:, 0] + flow.imag[:, None] * slopes[:, 1])[:, None] / 3
    free = (nodes.real > 0) & (nodes.imag % 1 > 0)
    places = np.repeat(cells, 3, 1).ravel(), np.tile(cells, 3).ravel()
    mass, stiffness = (
        sparse.csc_array(((areas * local).ravel(), places))[free][:, free]
        for local in ((1 + np.eye(3)) / 12, 0.02 * slopes.swapaxes(1, 2) @ slopes + carried)
    )
    solve, explicit = splu(mass + 0.0025 * stiffness).solve, mass - 0.0025 * stiffness

    times, middles = np.arange(61) * 0.02, random.uniform(0.25, [0.55, 0.75], (_SEEN + _FRESH, 2))
    starts = np.exp(-(abs(nodes[free, None] - middles @ [1, 1j]) ** 2) / 0.13**2)
    runs = np.zeros((len(middles), len(times), len(nodes), 1), "f4")
    runs[..., free, 0] = snapshots(lambda u: solve(explicit @ u), starts, len(times), 4).transpose(
        2, 0, 1
    )
    (instance.folder / "data").mkdir(exist_ok=True)
    for number, run in enumerate(_seen(instance, times, runs, noise=0)):
        np.savez(
            instance.folder / "data" / f"run_{number}.npz",
            points=points,
            cells=cells,
            time=times,
            T=run[..., 0],
        )
