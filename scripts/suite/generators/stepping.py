"""The time steppers that the generators share."""

from collections.abc import Callable

import numpy as np

Map = Callable[[np.ndarray], np.ndarray]


def snapshots(
    step: Map, state: np.ndarray, count: int, every: int, view: Map = np.array
) -> np.ndarray:
    """(count, ...): the view of the state, at the start and then after each `every` steps."""
    frames = [view(state)]
    for _ in range(count - 1):
        for _ in range(every):
            state = step(state)
        frames.append(view(state))
    return np.stack(frames)


def ssprk3(rate: Map, dt: float) -> Map:
    """Shu and Osher's third-order Runge-Kutta step."""

    def step(u: np.ndarray) -> np.ndarray:
        first = u + dt * rate(u)
        second = 0.75 * u + 0.25 * (first + dt * rate(first))
        return u / 3 + 2 / 3 * (second + dt * rate(second))

    return step


def lawson_rk4(linear: np.ndarray, nonlinear: Map, dt: float) -> Map:
    """RK4 with an integrating factor, for du/dt = linear * u + nonlinear(u)."""
    half, whole = np.exp(dt / 2 * linear), np.exp(dt * linear)

    def step(u: np.ndarray) -> np.ndarray:
        a = nonlinear(u)
        b = nonlinear(half * (u + dt / 2 * a))
        c = nonlinear(half * u + dt / 2 * b)
        d = nonlinear(whole * u + dt * half * c)
        return whole * (u + dt / 6 * a) + dt / 3 * half * (b + c) + dt / 6 * d

    return step
