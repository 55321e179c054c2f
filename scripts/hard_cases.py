"""Write chaotic, stiff and noisy data sets as a user's files: hard_cases.py FOLDER"""

from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from jsonargparse import auto_cli
from scipy.integrate import solve_ivp


def lorenz(t: float, u: np.ndarray) -> list[float]:
    return [10 * (u[1] - u[0]), u[0] * (28 - u[2]) - u[1], u[0] * u[1] - 8 / 3 * u[2]]


def stiff_van_der_pol(t: float, u: np.ndarray) -> list[float]:
    return [u[1], 10 * (1 - u[0] ** 2) * u[1] - u[0]]


def pendulum(t: float, u: np.ndarray) -> list[float]:
    return [u[1], -np.sin(u[0])]


def kuramoto_sivashinsky(t: float, u: np.ndarray) -> np.ndarray:
    """On a ring of length 22."""
    k, spectrum = np.arange(len(u) // 2 + 1) * 2 * np.pi / 22, np.fft.rfft(u)
    return np.fft.irfft((k**2 - k**4) * spectrum - 0.5j * k * np.fft.rfft(u**2))


def allen_cahn(t: float, u: np.ndarray) -> np.ndarray:
    """On a ring of length 2 pi. Its shortest wave decays 20 times over between snapshots."""
    k = np.arange(len(u) // 2 + 1)
    return np.fft.irfft(-0.05 * k**2 * np.fft.rfft(u)) + u - u**3


def write_field(file: Path, u: np.ndarray, times: np.ndarray, length: float) -> None:
    dims, x = ("run", "time", "x")[-u.ndim :], np.arange(u.shape[-1]) * length / u.shape[-1]
    xr.Dataset({"u": (dims, u)}, {"time": times, "x": x}).to_netcdf(file)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    generator = np.random.default_rng(0)
    for rhs, start, end, count, noise in (
        (lorenz, [-5, -7, 20], 20, 1001, 0),
        (stiff_van_der_pol, [2, 0], 80, 1601, 0),
        (pendulum, [2, 0], 60, 301, 0.05),
    ):
        times = np.linspace(0, end, count)
        states = solve_ivp(rhs, (0, end), start, "LSODA", times, rtol=1e-10, atol=1e-10).y.T
        states += noise * states.std(0) * generator.normal(size=states.shape)
        table = pd.DataFrame(states, pd.Index(times, name="t"), list("xyz"[: len(start)]))
        table.to_csv(folder / f"{rhs.__name__}.csv")

    times, first = 50 + np.arange(801) / 4, generator.normal(0, 0.5, 32)
    u = solve_ivp(
        kuramoto_sivashinsky, (0, 250), first - first.mean(), "LSODA", times, rtol=1e-8
    ).y.T
    write_field(folder / "kuramoto_sivashinsky.nc", u, times, 22)
    noisy = u + 0.02 * u.std() * generator.normal(size=u.shape)
    write_field(folder / "kuramoto_sivashinsky_noisy.nc", noisy, times, 22)

    times = np.arange(51) / 10
    starts = np.fft.irfft(generator.normal(size=(10, 6, 2)) @ [8, 8j], 128)
    runs = [solve_ivp(allen_cahn, (0, 5), u, "LSODA", times, rtol=1e-8).y.T for u in starts]
    write_field(folder / "allen_cahn.nc", np.stack(runs), times, 2 * np.pi)


if __name__ == "__main__":
    auto_cli(main)
