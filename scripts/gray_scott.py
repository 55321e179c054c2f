"""Write Gray-Scott patterns (F = 0.04, k = 0.06) as a user's NetCDF file: gray_scott.py FILE.nc"""

from pathlib import Path

import numpy as np
import xarray as xr
from jsonargparse import auto_cli

FEED, KILL, DIFFUSION = 0.04, 0.06, np.array([0.16, 0.08])[:, None, None, None]
# The midpoint rule's step: a third of the limit that diffusion sets on a grid of unit cells.
STEP = 0.5


def rate(state: np.ndarray) -> np.ndarray:
    u, v = state
    laplacian = sum(np.roll(state, s, axis) for s in (1, -1) for axis in (-1, -2)) - 4 * state
    reaction = u * v**2
    return DIFFUSION * laplacian + [FEED * (1 - u) - reaction, reaction - (FEED + KILL) * v]


def main(
    output: Path, size: int = 64, runs: int = 6, end: int = 1000, interval: int = 10, seed: int = 0
) -> None:
    """Each run starts from a few blobs at random places, from which a labyrinth grows."""
    generator, axis = np.random.default_rng(seed), np.arange(size, dtype=float)
    offsets = (axis - generator.uniform(0, size, (2, runs, 4, 1)) + size / 2) % size - size / 2
    profiles = np.exp(-((offsets / generator.uniform(3, 5, (2, runs, 4, 1))) ** 2))
    blobs = np.tanh(1.5 * np.einsum("rbx,rby->rxy", *profiles))
    state = np.stack([1 - 0.5 * blobs, 0.25 * blobs])
    snapshots = [state]
    for _ in range(end // interval):
        for _ in range(round(interval / STEP)):
            state = state + STEP * rate(state + STEP / 2 * rate(state))
        snapshots.append(state)
    u, v = np.stack(snapshots, 2).astype(np.float32)
    dims, times = ("run", "time", "x", "y"), interval * np.arange(len(snapshots))
    dataset = xr.Dataset({"u": (dims, u), "v": (dims, v)}, {"time": times, "x": axis, "y": axis})
    dataset.to_netcdf(output)


if __name__ == "__main__":
    auto_cli(main)
