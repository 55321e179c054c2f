"""Fields between walls, by central differences. The last runs' inputs lie between the others'."""

import numpy as np
from scipy.fft import dstn, idstn

from suite.generators.stepping import snapshots, ssprk3
from suite.instance import Instance

INSIDE = np.s_[..., 1:-1, 1:-1]


def _slopes(f: np.ndarray, dx: float, dy: float) -> tuple[np.ndarray, np.ndarray]:
    along_x, along_y = f[..., 2:, 1:-1] - f[..., :-2, 1:-1], f[..., 1:-1, 2:] - f[..., 1:-1, :-2]
    return along_x / (2 * dx), along_y / (2 * dy)


def _laplacian(f: np.ndarray, dx: float, dy: float) -> np.ndarray:
    return np.diff(f[..., 1:-1], 2, -2) / dx**2 + np.diff(f[..., 1:-1, :], 2, -1) / dy**2


def plate(instance: Instance) -> None:
    """Heat in a potential flow past a hot cylinder, with cold walls and inlet, and an outflow."""
    peclet = np.array(
        instance.pick(
            [10, 14, 20, 28, 40, 56, 80, 48, 17, 33.0], [11, 15, 21, 30, 42, 58, 78, 36, 25, 50.0]
        )
    )
    centre, radius = instance.pick((0.7 + 0.5j, 0.15), (0.85 + 0.47j, 0.17))
    x, y, random = np.linspace(0, 2, 48), np.linspace(0, 1, 24), instance.random()
    place = x[:, None] + 1j * y
    hole = abs(place - centre) < radius
    velocity = (1 - radius**2 / np.where(hole, 1, place - centre) ** 2).conj()[INSIDE]

    def rate(heat: np.ndarray) -> np.ndarray:
        along_x, along_y = _slopes(heat, x[1], y[1])
        change = np.zeros_like(heat)
        change[INSIDE] = _laplacian(heat, x[1], y[1]) / peclet[:, None, None]
        change[INSIDE] -= velocity.real * along_x + velocity.imag * along_y
        change[:, -1] = change[:, -2]
        return change * ~hole

    start = np.zeros((len(peclet), *place.shape))
    for _ in range(2):
        height, at_x, at_y = (
            random.uniform(low, high, (len(peclet), 1, 1))
            for low, high in ((0.5, 1), (0.2, 1.2), (0.25, 0.75))
        )
        start += height * np.exp(-(abs(place - at_x - 1j * at_y) ** 2) / 0.15**2)
    start[:, 0] = start[:, :, 0] = start[:, :, -1] = 0
    start[:, -1], start[:, hole] = start[:, -2], 1
    heat = snapshots(ssprk3(rate, 0.0025), start, 81, 10).swapaxes(0, 1)
    field = np.where(hole, np.nan, heat).astype("f4")
    instance.write({"T": field}, np.arange(81) / 40, {"x": x, "y": y}, {"Pe": peclet})


def cavity(instance: Instance) -> None:
    """The regularised lid-driven cavity from rest, solved for the vorticity."""
    reynolds = np.array(
        instance.pick(
            [50, 80, 130, 200, 320, 500, 800, 400, 100, 260.0],
            [60, 95, 150, 230, 360, 560, 870, 290, 120, 450.0],
        )
    )
    x = np.linspace(0, 1, 33)
    h, lid = x[1], 16 * x**2 * (1 - x) ** 2 * instance.pick(1.0, -0.9)
    second = (2 * np.cos(np.pi * x[1:-1]) - 2) / h**2

    def padded(inner: np.ndarray) -> np.ndarray:
        return np.pad(inner, ((0, 0), (1, 1), (1, 1)))

    def stream_function(inner: np.ndarray) -> np.ndarray:
        spectrum = dstn(-inner, 1, axes=(1, 2)) / (second[:, None] + second)
        return padded(idstn(spectrum, 1, axes=(1, 2)))

    def rate(inner: np.ndarray) -> np.ndarray:
        psi, vorticity = stream_function(inner), padded(inner)
        # Thom's condition gives the vorticity on the walls.
        vorticity[:, [0, -1]] = -2 * psi[:, [1, -2]] / h**2
        vorticity[:, :, [0, -1]] = -2 * psi[:, :, [1, -2]] / h**2
        vorticity[:, :, -1] -= 2 * lid / h
        (psi_x, psi_y), (along_x, along_y) = _slopes(psi, h, h), _slopes(vorticity, h, h)
        diffusion = _laplacian(vorticity, h, h) / reynolds[:, None, None]
        return diffusion - psi_y * along_x + psi_x * along_y

    def velocity(inner: np.ndarray) -> np.ndarray:
        psi_x, psi_y = _slopes(stream_function(inner), h, h)
        u, v = padded(psi_y), padded(-psi_x)
        u[:, :, -1] = lid
        return np.stack([u, v]).astype("f4")

    rest = np.zeros((len(reynolds), 31, 31))
    u, v = np.moveaxis(snapshots(ssprk3(rate, 0.01), rest, 101, 10, velocity), 0, 2)
    instance.write({"u": u, "v": v}, np.arange(101) / 10, {"x": x, "y": x}, {"Re": reynolds})
