"""Write runs of Rayleigh-Benard convection to an .npz file. It runs in Dedalus's environment.

The Boussinesq equations are in free-fall units, between no-slip plates, on Dedalus's own grid:
Fourier along x, and Gauss-Chebyshev points along z, which crowd at the plates and leave them out.
"""

import argparse
import logging
from pathlib import Path
from typing import Any

import dedalus.public as d3
import numpy as np

RAYLEIGH, SHAPE = 50_000, (64, 32)
RUNS, SNAPSHOTS, INTERVAL, SUBSTEPS = 14, 81, 0.25, 10
# Each run starts at rest, from conduction plus random waves of this RMS size.
DISTURBANCE, WAVES = 0.05, 4


def convection(prandtl: float, width: float) -> tuple[Any, list[Any], np.ndarray, np.ndarray]:
    """The solver, its fields with the buoyancy and the velocity first, and the grid."""
    coords = d3.CartesianCoordinates("x", "z")
    domain = d3.Distributor(coords, dtype=np.float64)
    along = d3.RealFourier(coords["x"], SHAPE[0], (0, width), dealias=1.5)
    across = d3.ChebyshevT(coords["z"], SHAPE[1], (0, 1), dealias=1.5)
    b, p = (domain.Field(name=name, bases=(along, across)) for name in "bp")
    u = domain.VectorField(coords, name="u", bases=(along, across))
    # The tau terms make room for the boundary conditions and the pressure's gauge.
    b1, b2, gauge = domain.Field(bases=along), domain.Field(bases=along), domain.Field()
    u1, u2 = (domain.VectorField(coords, bases=along) for _ in range(2))
    up = coords.unit_vector_fields(domain)[1]

    def lift(tau: Any) -> Any:
        return d3.Lift(tau, across.derivative_basis(1), -1)

    grad_b, grad_u = d3.grad(b) + up * lift(b1), d3.grad(u) + up * lift(u1)
    kappa, nu = (RAYLEIGH * prandtl) ** -0.5, (RAYLEIGH / prandtl) ** -0.5
    fields = [b, u, p, b1, b2, u1, u2, gauge]
    problem = d3.IVP(fields)
    for equation in (
        (d3.trace(grad_u) + gauge, 0),
        (d3.dt(b) - kappa * d3.div(grad_b) + lift(b2), -u @ d3.grad(b)),
        (d3.dt(u) - nu * d3.div(grad_u) + d3.grad(p) - b * up + lift(u2), -u @ d3.grad(u)),
        (b(z=0), 1),
        (b(z=1), 0),
        (u(z=0), 0),
        (u(z=1), 0),
        (d3.integ(p), 0),
    ):
        problem.add_equation(equation)
    x, z = domain.local_grids(along, across)
    return problem.build_solver(d3.RK222), fields, x, z


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    for name, kind in ("prandtl", float), ("width", float), ("seed", int):
        parser.add_argument(f"--{name}", type=kind, required=True)
    given = parser.parse_args()
    logging.disable(logging.INFO)

    solver, fields, x, z = convection(given.prandtl, given.width)
    (b, u), random = fields[:2], np.random.default_rng(given.seed)
    frames = np.zeros((RUNS, SNAPSHOTS, 3, *SHAPE), np.float32)
    for run in frames:
        for field in fields:
            field.change_scales(1)
            field["c"] = 0
        waves: Any = sum(
            random.normal()
            * np.cos(2 * np.pi * (m * x / given.width + random.random()))
            * np.sin(n * np.pi * z)
            for m in range(1, WAVES + 1)
            for n in (1, 2)
        )
        b["g"] = 1 - z + DISTURBANCE * waves / waves.std()
        for index, frame in enumerate(run):
            for _ in range(SUBSTEPS if index else 0):
                solver.step(INTERVAL / SUBSTEPS)
            b.change_scales(1)
            u.change_scales(1)
            frame[0], frame[1:] = b["g"], u["g"]
    times = np.arange(SNAPSHOTS) * INTERVAL
    np.savez(given.output, frames=frames, times=times, x=x.ravel(), z=z.ravel())


if __name__ == "__main__":
    main()
