"""Conservation laws with shocks, by first-order finite volumes."""

import numpy as np

from suite.generators.stepping import snapshots
from suite.instance import Instance


def inviscid_burgers(instance: Instance) -> None:
    """u_t + (c u^2 / 2)_x = 0 on a ring, by Godunov's scheme, from sine waves that break."""
    speed, x, dt = instance.pick(1.0, 1.2), np.arange(64) / 64, 0.002
    mean, height, phase = (
        instance.random().uniform((-0.3, 0.5, 0), (0.3, 1, 1), (8, 3)).T[..., None]
    )

    def step(u: np.ndarray) -> np.ndarray:
        flux = np.maximum(np.maximum(u, 0) ** 2, np.minimum(np.roll(u, -1, -1), 0) ** 2) / 2
        return u - dt / x[1] * speed * (flux - np.roll(flux, 1, -1))

    u = snapshots(step, mean + height * np.sin(2 * np.pi * (x - phase)), 40, 10)
    instance.write({"u": u.swapaxes(0, 1)}, np.arange(40) * 10 * dt, {"x": x})


def gas(instance: Instance) -> None:
    """The Euler equations between walls, from random jumps, by Rusanov's scheme.

    It is solved on 512 cells and averaged to 128.
    """
    gamma, cells, dt = instance.pick(1.4, 5 / 3), 512, 0.0005
    drawn = instance.random().uniform(0.3, (0.7, 1.5, 1.5, 1.5, 1.5), (30, 5)).T[..., None]
    left = (np.arange(cells) + 0.5) / cells < drawn[0]
    density, pressure = np.where(left, drawn[1], drawn[2]), np.where(left, drawn[3], drawn[4])
    mirror = np.array([1, -1, 1])[:, None, None]

    def step(state: np.ndarray) -> np.ndarray:
        q = np.concatenate([mirror * state[..., :1], state, mirror * state[..., -1:]], -1)
        u = q[1] / q[0]
        p = (gamma - 1) * (q[2] - q[1] * u / 2)
        fastest = abs(u) + np.sqrt(gamma * p / q[0])
        own = np.stack([q[1], q[1] * u + p, (q[2] + p) * u])
        damping = np.maximum(fastest[:, 1:], fastest[:, :-1]) * np.diff(q)
        return state - dt * cells * np.diff(own[..., 1:] + own[..., :-1] - damping) / 2

    start = np.stack([density, 0 * density, pressure / (gamma - 1)])
    frames = snapshots(step, start, 50, 20, lambda q: q.reshape(3, -1, 128, 4).mean(-1))
    fields = dict(zip(("density", "momentum", "energy"), np.moveaxis(frames, 0, 2), strict=True))
    instance.write(fields, np.arange(50) * 20 * dt, {"x": (np.arange(128) + 0.5) / 128})
