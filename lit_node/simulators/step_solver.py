"""Incompressible flow over a backward-facing step, solved with DOLFINx.

Lengths are in step heights, and speeds in the mean inlet speed. The step's edge is at (0, 1).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix
from scipy.sparse.linalg import LinearOperator, bicgstab, splu

# The mesh is finest where the gradients are steepest. Cells grow by these shares of `cell_size` per
# step height: slowly along the wake, quickly up the inlet, and fastest above the shear layer.
_GROWTH_DOWNSTREAM, _GROWTH_UPSTREAM, _GROWTH_UPWARD = 0.08, 0.6, 2
_SHEAR_LAYER_TOP = 1.3
# The cells at the step's edge and the largest ones, in units of `cell_size`.
_FINEST_CELL, _COARSEST_CELL = 0.5, 4
# Coordinates closer than this are the same, up to the mesher's round-off.
_ROUND_OFF = 1e-9
# The wall shear is found from the speed at this height and twice it, both inside the viscous layer.
_PROBE_HEIGHT = 0.04
# The iteration solves for a small correction to an extrapolated velocity, so it may stop early.
_MOMENTUM_TOLERANCE, _MOMENTUM_ITERATIONS = 1e-4, 1000


@dataclass(frozen=True)
class Channel:
    """The domain and its cell size.

    By default the inflow is uniform and slips along the top. `walled` gives the usual benchmark
    instead, with a parabolic inflow and no slip on top.
    """

    inlet_length: float = 2.0
    length: float = 15.0
    height: float = 3.0
    cell_size: float = 0.0817
    walled: bool = False


def triangulate(channel: Channel) -> tuple[np.ndarray, np.ndarray]:
    """Points and triangles, finest at the step's edge and in the shear layer."""
    import gmsh

    def size(dim: int, tag: int, x: float, y: float, z: float, suggested: float) -> float:
        graded = 1 + _GROWTH_DOWNSTREAM * max(x, 0) + _GROWTH_UPSTREAM * max(-x, 0)
        graded += _GROWTH_UPWARD * max(y - _SHEAR_LAYER_TOP, 0)
        near_edge = _FINEST_CELL + float(np.hypot(x, y - 1))
        return channel.cell_size * min(_COARSEST_CELL, graded, near_edge)

    left, right, top = -channel.inlet_length, channel.length, channel.height
    gmsh.initialize(readConfigFiles=False, interruptible=False)
    try:
        gmsh.option.setNumber("General.Terminal", 0)
        gmsh.option.setNumber("Mesh.MeshSizeExtendFromBoundary", 0)
        geo = gmsh.model.geo
        outline = [(left, 1), (0, 1), (0, 0), (right, 0), (right, top), (left, top)]
        corners = [geo.addPoint(x, y, 0) for x, y in outline]
        sides = [geo.addLine(a, b) for a, b in zip(corners, corners[1:] + corners[:1], strict=True)]
        geo.addPlaneSurface([geo.addCurveLoop(sides)])
        geo.synchronize()
        gmsh.model.mesh.setSizeCallback(size)
        gmsh.model.mesh.generate(2)
        tags, coordinates, _ = gmsh.model.mesh.getNodes()
        corner_tags = gmsh.model.mesh.getElementsByType(2)[1]
    finally:
        gmsh.finalize()
    order = np.argsort(tags)
    triangles = np.searchsorted(tags[order], corner_tags).reshape(-1, 3)
    return coordinates.reshape(-1, 3)[order, :2], triangles


class StepFlow:
    """The incremental pressure correction scheme (IPCS), on Taylor-Hood elements.

    Each step finds a tentative velocity u* by Crank-Nicolson, and then projects it:

        (u* - u) / dt + (w . grad - nu Laplacian) (u* + u) / 2 = -grad p,
        Laplacian phi = div u* / dt,    u <- u* - dt grad phi,    p <- p + phi.

    The convecting velocity w is extrapolated to the half step by Adams-Bashforth. Both velocity
    components obey the same scalar operator, so only that is assembled at each step.
    """

    def __init__(self, channel: Channel, viscosity: float, step: float) -> None:
        import basix.ufl
        import ufl
        from dolfinx import fem, mesh
        from mpi4py import MPI
        from scipy.spatial import KDTree

        self.step, self.time = step, 0.0
        self.points, self.triangles = triangulate(channel)
        shape = ufl.Mesh(basix.ufl.element("Lagrange", "triangle", 1, shape=(2,)))
        domain = mesh.create_mesh(MPI.COMM_SELF, cells=self.triangles, e=shape, x=self.points)
        speeds, pressures = (fem.functionspace(domain, ("Lagrange", order)) for order in (2, 1))
        u, v = ufl.TrialFunction(speeds), ufl.TestFunction(speeds)
        p, q = ufl.TrialFunction(pressures), ufl.TestFunction(pressures)

        def matrix(form: Any) -> csr_matrix:
            return fem.assemble_matrix(fem.form(form)).to_scipy().copy()

        self.mass = matrix(u * v * ufl.dx)
        self.diffusion = viscosity * matrix(ufl.dot(ufl.grad(u), ufl.grad(v)) * ufl.dx)
        self.gradients = [matrix(p.dx(axis) * v * ufl.dx) for axis in (0, 1)]
        self.divergences = [matrix(u.dx(axis) * q * ufl.dx) for axis in (0, 1)]
        self.convecting = [fem.Function(speeds) for _ in (0, 1)]
        w = ufl.as_vector(self.convecting)
        # Without this term, vortices that leave through the outlet blow the solution up.
        backflow = -0.5 * ufl.min_value(ufl.dot(w, ufl.FacetNormal(domain)), 0) * u * v * ufl.ds
        self.form = fem.form(ufl.dot(w, ufl.grad(u)) * v * ufl.dx + backflow)
        self.convection = fem.assemble_matrix(self.form)

        self.nodes = speeds.tabulate_dof_coordinates()[:, :2]
        self.vertices = KDTree(self.nodes).query(self.points)[1]
        x, y = self.nodes.T
        inlet, top = np.isclose(x, -channel.inlet_length), np.isclose(y, channel.height)
        wall = np.isclose(y, 0) | ((x < _ROUND_OFF) & (y < 1 + _ROUND_OFF)) | (top & channel.walled)
        across = (y - 1) / (channel.height - 1)
        self.inflow = (inlet & ~wall) * (6 * across * (1 - across) if channel.walled else 1.0)
        # For each velocity component, the nodes at which a Dirichlet condition sets it.
        self.dirichlet = [inlet | wall, inlet | wall | top]
        outlet = np.isclose(pressures.tabulate_dof_coordinates()[:, 0], channel.length)
        self.solve_pressure = _solver(matrix(ufl.dot(ufl.grad(p), ufl.grad(q)) * ufl.dx), outlet)
        self.solve_mass = [_solver(self.mass, fixed) for fixed in self.dirichlet]
        self.velocity, self.previous = np.zeros((2, 2, len(x)))
        self.pressure = np.zeros(len(outlet))

    def advance(self) -> None:
        from dolfinx import fem

        step, self.time = self.step, self.time + self.step
        for function, now, before in zip(
            self.convecting, self.velocity, self.previous, strict=True
        ):
            function.x.array[:] = 1.5 * now - 0.5 * before
        self.convection.set_value(0)
        fem.assemble_matrix(self.convection, self.form)
        # The three matrices share one sparsity pattern.
        system = self.mass.copy()
        system.data += step / 2 * (self.convection.data + self.diffusion.data)

        # The inflow rises from rest over one unit of time. Any slower, and shedding is irregular.
        ramp = (1 - np.cos(np.pi * min(self.time, 1))) / 2
        tentative = 2 * self.velocity - self.previous
        for axis, fixed in enumerate(self.dirichlet):
            now = self.velocity[axis]
            tentative[axis, fixed] = 0 if axis else ramp * self.inflow[fixed]
            load = (
                2 * (self.mass @ now) - system @ now - step * (self.gradients[axis] @ self.pressure)
            )
            tentative[axis] += _iterate(system, load - system @ tentative[axis], ~fixed)
        divergence = self.divergences[0] @ tentative[0] + self.divergences[1] @ tentative[1]
        change = self.solve_pressure(-divergence / step)
        for axis, solve in enumerate(self.solve_mass):
            tentative[axis] -= solve(step * (self.gradients[axis] @ change))
        self.previous, self.velocity = self.velocity, tentative
        self.pressure += change

    def run(self, duration: float) -> np.ndarray:
        """Advance, and return the velocity at the vertices, (vertex, component)."""
        for _ in range(round(duration / self.step)):
            self.advance()
        return self.velocity[:, self.vertices].T

    def disturb(self, x: float, y: float, strength: float, size: float) -> None:
        """Add a Gaussian eddy whose peak speed is `strength`."""
        dx, dy = (self.nodes - [x, y]).T / size
        swirl = (
            np.stack([-dy, dx])
            * strength
            * np.exp((1 - dx**2 - dy**2) / 2)
            * ~np.array(self.dirichlet)
        )
        self.velocity, self.previous = self.velocity + swirl, self.previous + swirl

    def reattachment(self) -> float:
        """Where the flow along the floor last turns from backward to forward."""
        from scipy.interpolate import LinearNDInterpolator

        speed = LinearNDInterpolator(self.nodes, self.velocity[0])
        x = np.linspace(0.5, self.nodes[:, 0].max() - 1, 5000)
        # u / y is close to linear near the wall, so two heights extrapolate it to the shear there.
        near, far = (speed(x, y) / y for y in (_PROBE_HEIGHT, 2 * _PROBE_HEIGHT))
        shear = 2 * near - far
        return float(x[np.flatnonzero(shear < 0)[-1]])


def _solver(matrix: csr_matrix, fixed: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Factorise a symmetric matrix once, for solutions that are zero at the `fixed` nodes."""
    free = np.flatnonzero(~fixed)
    factors = splu(
        matrix[free][:, free].tocsc(), "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True}
    )

    def solve(load: np.ndarray) -> np.ndarray:
        solution = np.zeros(len(load))
        solution[free] = factors.solve(load[free])
        return solution

    return solve


def _iterate(matrix: csr_matrix, load: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Solve for the `free` nodes by BiCGSTAB, with a Jacobi preconditioner."""
    scale = free / matrix.diagonal()
    operator = LinearOperator(matrix.shape, lambda x: scale * (matrix @ x), dtype=float)
    solution, status = bicgstab(
        operator, scale * load, rtol=_MOMENTUM_TOLERANCE, maxiter=_MOMENTUM_ITERATIONS
    )
    if status or not np.isfinite(solution).all():
        raise FloatingPointError("the momentum equation did not converge")
    return solution
