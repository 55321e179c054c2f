"""Fields on periodic grids, solved in Fourier space."""

import numpy as np
from scipy import fft

from suite.generators.stepping import lawson_rk4, snapshots
from suite.instance import Instance


def fine_kuramoto_sivashinsky(instance: Instance) -> None:
    """u_t = -u u_x - a u_xx - b u_xxxx on 768 points, with snapshots far apart."""
    length, a, b = instance.pick((64.0, 1.0, 1.0), (72.0, 1.15, 1.2))
    points, count, dt, every = 768, 300, 0.01, 50
    x, k = np.arange(points) * length / points, np.arange(points // 2 + 1) * 2 * np.pi / length
    step = lawson_rk4(a * k**2 - b * k**4, lambda v: -0.5j * k * fft.rfft(fft.irfft(v) ** 2), dt)
    phase = instance.pick(1.0, 2.3)
    start = fft.rfft(np.cos(4 * np.pi * x / length + phase) + 0.5 * np.sin(2 * np.pi * x / length))
    # The first 100 snapshots take it to its attractor.
    u = snapshots(step, start, 100 + count, every, fft.irfft)[100:]
    instance.write({"u": u}, np.arange(count) * every * dt, {"x": x})


def advection_diffusion(instance: Instance) -> None:
    """T_t + c . grad T = lap T / Pe, exactly. The last runs' Pe lie between the others'."""
    peclet = np.array(
        instance.pick(
            [50, 70, 100, 140, 200, 280, 400, 240, 85, 165.0],
            [40, 60, 90, 130, 190, 270, 380, 220, 72, 310.0],
        )
    )
    cx, cy = instance.pick((1.0, 0.5), (-0.7, 0.9))
    x, times = np.arange(32) / 32, np.arange(81) / 80
    kx, ky = np.meshgrid(*[2 * np.pi * fft.fftfreq(32, 1 / 32)] * 2, indexing="ij")
    squared = kx**2 + ky**2
    start = fft.fft2(instance.random().normal(size=(10, 1, 32, 32))) * np.exp(-squared / 300)
    symbol = -1j * (cx * kx + cy * ky) - squared / peclet[:, None, None, None]
    field = fft.ifft2(start * (squared > 0) * np.exp(symbol * times[:, None, None])).real
    instance.write({"T": field.astype("f4")}, times, {"x": x, "y": x}, {"Pe": peclet})


def elongated_drift(instance: Instance) -> None:
    """A pattern that drifts over cells which are 100 times as long as they are wide."""
    cx, cy, phase = instance.pick((1.0, -0.6, 0.0), (-0.8, 1.1, 0.7))
    times, x = np.arange(60) / 10, np.arange(16) * np.pi / 8
    t = times[:, None, None]
    u = np.exp(np.sin(x[:, None] - cx * t + phase) + np.cos(x - cy * t))
    instance.write({"u": u}, times, {"x": 100 * x, "y": x})


def filtered_turbulence(instance: Instance) -> None:
    """Decaying 2-D turbulence on 256 x 256 points, filtered to 48 x 48 as for an LES.

    The filter is a Gaussian two coarse cells wide, followed by the coarse grid's cut-off. No
    equation in the filtered vorticity alone describes the result.
    """
    viscosity, peak = instance.pick((5e-4, 4.0), (4e-4, 4.5))
    fine, coarse, runs, count, skipped, interval, every = 256, 48, 20, 41, 10, 0.1, 12
    kx = fft.fftfreq(fine, 1 / fine).astype("f4")[:, None]
    ky = fft.rfftfreq(fine, 1 / fine).astype("f4")
    squared = kx**2 + ky**2
    inverse, dealiased = 1 / np.maximum(squared, 1), squared < (fine / 3) ** 2
    to_velocity = np.stack([1j * ky * inverse, -1j * kx * inverse])
    from_stress = np.stack([kx * ky, kx**2 - ky**2]) * dealiased

    def advection(vorticity: np.ndarray) -> np.ndarray:
        """-u . grad(vorticity) in Basdevant's form, which takes four transforms."""
        u, v = fft.irfft2(to_velocity * vorticity, overwrite_x=True)
        return from_stress[0] * fft.rfft2(v * v - u * u) + from_stress[1] * fft.rfft2(u * v)

    half = coarse // 2
    kernel = np.exp(-squared * (4 * np.pi / coarse) ** 2 / 24) * (abs(kx) < half) * (ky < half)

    def filtered(vorticity: np.ndarray) -> np.ndarray:
        kept = (kernel * vorticity)[np.r_[:half, -half:0], : half + 1]
        return fft.irfft2(kept) * (coarse / fine) ** 2

    step = lawson_rk4(-viscosity * squared, advection, interval / every)
    # The energy spectrum starts as k^4 exp(-2 (k / peak)^2), at an RMS speed of 1.
    amplitude, random, fields = squared**1.25 * np.exp(-squared / peak**2), instance.random(), []
    for _ in range(runs):
        start = amplitude * fft.rfft2(random.normal(size=(fine, fine)).astype("f4"))
        start /= np.sqrt(2 * np.mean(fft.irfft2(to_velocity * start) ** 2))
        fields.append(snapshots(step, start, skipped + count, every, filtered)[skipped:])
    x = np.arange(coarse) * 2 * np.pi / coarse
    instance.write({"vorticity": np.stack(fields)}, np.arange(count) * interval, {"x": x, "y": x})
