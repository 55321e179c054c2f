"""Textbook systems that are chaotic, stiff or noisy. Each has one instance."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp

from suite.generators.stepping import snapshots
from suite.instance import Instance

Rate = Callable[[np.ndarray], np.ndarray | list[float]]

# The systems draw in turn from one stream of random numbers, this many each.
_DRAWS = {"lorenz": 3003, "van_der_pol": 3202, "pendulum": 602, "ring": 25664, "allen_cahn": 120}


def _random(system: str) -> np.random.Generator:
    random = np.random.default_rng(0)
    random.normal(size=sum(list(_DRAWS.values())[: list(_DRAWS).index(system)]))
    return random


def _solve(
    rate: Rate, start: np.ndarray | list[float], times: np.ndarray, **tolerances: float
) -> np.ndarray:
    return solve_ivp(lambda _, u: rate(u), (0, times[-1]), start, "LSODA", times, **tolerances).y.T


def _table(
    instance: Instance, rate: Rate, start: list[float], end: float, count: int, noise: float = 0
) -> None:
    times = np.linspace(0, end, count)
    states = _solve(rate, start, times, rtol=1e-10, atol=1e-10)
    states += noise * states.std(0) * _random("pendulum").normal(size=states.shape)
    table = pd.DataFrame(states, pd.Index(times, name="t"), list("xyz"[: len(start)]))
    table.to_csv(instance.folder / "data.csv")


def lorenz(instance: Instance) -> None:
    def rate(u: np.ndarray) -> list[float]:
        return [10 * (u[1] - u[0]), u[0] * (28 - u[2]) - u[1], u[0] * u[1] - 8 / 3 * u[2]]

    _table(instance, rate, [-5, -7, 20], 20, 1001)


def van_der_pol(instance: Instance) -> None:
    _table(instance, lambda u: [u[1], 10 * (1 - u[0] ** 2) * u[1] - u[0]], [2, 0], 80, 1601)


def noisy_pendulum(instance: Instance) -> None:
    _table(instance, lambda u: [u[1], -np.sin(u[0])], [2, 0], 60, 301, noise=0.05)


def kuramoto_sivashinsky(noise: float, instance: Instance) -> None:
    """On 32 points of a ring that is just long enough for chaos."""
    length, random = 22, _random("ring")
    k = np.arange(17) * 2 * np.pi / length

    def rate(u: np.ndarray) -> np.ndarray:
        return np.fft.irfft((k**2 - k**4) * np.fft.rfft(u) - 0.5j * k * np.fft.rfft(u**2))

    times, start = 50 + np.arange(801) / 4, random.normal(0, 0.5, 32)
    u = _solve(rate, start - start.mean(), times, rtol=1e-8)
    u += noise * u.std() * random.normal(size=u.shape)
    instance.write({"u": u}, times, {"x": np.arange(32) * length / 32})


def allen_cahn(instance: Instance) -> None:
    """On a ring. Its shortest wave decays about 20 times over between snapshots."""
    symbol = -0.05 * np.arange(65) ** 2

    def rate(u: np.ndarray) -> np.ndarray:
        return np.fft.irfft(symbol * np.fft.rfft(u)) + u - u**3

    times = np.arange(51) / 10
    starts = np.fft.irfft(_random("allen_cahn").normal(size=(10, 6, 2)) @ [8, 8j], 128)
    u = np.stack([_solve(rate, start, times, rtol=1e-8) for start in starts])
    instance.write({"u": u}, times, {"x": np.arange(128) * np.pi / 64})


def gray_scott(instance: Instance) -> None:
    """Each run starts from a few blobs at random places, from which a labyrinth grows."""
    feed, kill = 0.04, 0.06
    size, runs, dt, diffusion = 64, 6, 0.5, np.array([0.16, 0.08])[:, None, None, None]

    def rate(state: np.ndarray) -> np.ndarray:
        u, v = state
        laplacian = sum(np.roll(state, s, axis) for s in (1, -1) for axis in (-1, -2)) - 4 * state
        reaction = u * v**2
        return diffusion * laplacian + [feed * (1 - u) - reaction, reaction - (feed + kill) * v]

    random, x = np.random.default_rng(0), np.arange(size, dtype=float)
    offsets = (x - random.uniform(0, size, (2, runs, 4, 1)) + size / 2) % size - size / 2
    profiles = np.exp(-((offsets / random.uniform(3, 5, (2, runs, 4, 1))) ** 2))
    blobs = np.tanh(1.5 * np.einsum("rbx,rby->rxy", *profiles))
    start = np.stack([1 - 0.5 * blobs, 0.25 * blobs])
    frames = snapshots(
        lambda state: state + dt * rate(state + dt / 2 * rate(state)), start, 101, 20
    )
    u, v = np.moveaxis(frames, 0, 2).astype("f4")
    instance.write({"u": u, "v": v}, 10 * np.arange(101), {"x": x, "y": x})
