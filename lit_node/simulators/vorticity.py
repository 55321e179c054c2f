"""The reference solver: two-dimensional Navier-Stokes in vorticity form."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from lit_node.data.geometry import Grid
from lit_node.data.layout import Layout
from lit_node.model.dynamics import Dynamics
from lit_node.numerics.integrate import Solver
from lit_node.support.terminal import DIMENSIONLESS

# SSP-RK3 is stable on the negative real axis up to |step x eigenvalue| = 2.51.
_REAL_STABILITY_LIMIT = 2.4


class VorticityEquation(Dynamics):
    """dw/dt = -J(w, psi) + Laplacian(w) / Re, with Laplacian(psi) = -w, on [0, 2 pi)^2.

    The Jacobian is Arakawa's and the Laplacian has five points. The Poisson problem is solved by
    FFT with that Laplacian's eigenvalues.
    """

    eigenvalues: Tensor
    inverse: Tensor

    def __init__(self, resolution: int, reynolds: float) -> None:
        super().__init__()
        self.reynolds, self.cell = reynolds, 2 * math.pi / resolution
        axis = torch.arange(resolution, dtype=torch.float64) * self.cell
        units = dict.fromkeys(("x", "y", "time", "vorticity"), DIMENSIONLESS)
        self.layout = Layout(Grid({"x": axis, "y": axis}, ("x", "y")), ("vorticity",), (), units)
        line = (2 * torch.cos(axis) - 2) / self.cell**2
        eigenvalues = line[:, None] + line[: resolution // 2 + 1]
        self.register_buffer("eigenvalues", eigenvalues)
        self.register_buffer("inverse", torch.where(eigenvalues < 0, -1 / eigenvalues, 0))

    def stream_function(self, vorticity: Tensor) -> Tensor:
        return torch.fft.irfft2(torch.fft.rfft2(vorticity) * self.inverse, vorticity.shape[-2:])

    def diffusion(self, halo: Tensor) -> Tensor:
        """The linear term, from values with a border of one cell."""
        around = (
            halo[..., 2:, 1:-1] + halo[..., :-2, 1:-1] + halo[..., 1:-1, 2:] + halo[..., 1:-1, :-2]
        )
        return around.sub_(halo[..., 1:-1, 1:-1], alpha=4) / (self.cell**2 * self.reynolds)

    def advection(self, w: Tensor, psi: Tensor) -> Tensor:
        """The nonlinear term -J(w, psi), from values with a border of one cell."""
        w_x, psi_x = (f[..., 2:, :] - f[..., :-2, :] for f in (w, psi))
        w_y, psi_y = (f[..., 2:] - f[..., :-2] for f in (w, psi))
        flux_x = w[..., 1:-1] * psi_y - psi[..., 1:-1] * w_y
        flux_y = psi[..., 1:-1, :] * w_x - w[..., 1:-1, :] * psi_x
        jacobian = w_x[..., 1:-1] * psi_y[..., 1:-1, :] - w_y[..., 1:-1, :] * psi_x[..., 1:-1]
        jacobian += flux_x[..., 2:, :] - flux_x[..., :-2, :]
        jacobian += flux_y[..., 2:] - flux_y[..., :-2]
        return jacobian / (-12 * self.cell**2)

    def rhs(self, latent: Tensor, time: Tensor, inputs: Tensor | None) -> Tensor:
        vorticity = latent[..., 0].double()
        w, psi = with_halo(vorticity), with_halo(self.stream_function(vorticity))
        return (self.advection(w, psi) + self.diffusion(w))[..., None]

    def gaussians(self, vortices: Sequence[Sequence[float]]) -> Tensor:
        """The sum of A exp(-pi (r / size)^2) over rows (x, y, A) or (x, y, A, size)."""
        points = self.layout.geometry.points
        total = torch.zeros(len(points), dtype=torch.float64)
        for x, y, amplitude, *size in vortices:
            offsets = (points - points.new_tensor([x, y]) + math.pi) % (2 * math.pi) - math.pi
            total += amplitude * torch.exp(
                -math.pi * offsets.square().sum(1) / math.prod(size) ** 2
            )
        return total.reshape(self.layout.shape)

    def stable_step(self, state: Tensor) -> float:
        """A step inside SSP-RK3's stability region, with room for the flow to speed up."""
        psi = self.stream_function(state[..., 0])
        speed = sum(float((psi - psi.roll(1, axis)).abs().max()) for axis in (-2, -1)) / self.cell
        # The five-point Laplacian's largest eigenvalue is 8 / cell^2 in size.
        diffusion = 8 / (self.reynolds * self.cell**2)
        return 1 / (speed / self.cell + diffusion / _REAL_STABILITY_LIMIT)

    def solve(
        self, state: Tensor, interval: float, snapshots: int, step: float
    ) -> Iterator[Tensor]:
        """Snapshots `interval` apart, by SSP-RK3 with steps of `step`, or less if need be."""
        solver = Solver("ssprk3", min(step, self.stable_step(state)))
        times = torch.arange(snapshots, dtype=torch.float64)[None] * interval
        yield state
        yield from (batch[0] for batch in solver.segment(self.rhs, state[None], times))


def with_halo(fields: Tensor) -> Tensor:
    """Add a border of one cell, copied from the opposite side."""
    return torch.nn.functional.pad(fields, (1, 1, 1, 1), mode="circular")
