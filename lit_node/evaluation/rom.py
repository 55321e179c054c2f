"""The reduced models of the DEIM paper's section 2, for the vortex flow."""

import torch
from torch import Tensor

from lit_node.model.dynamics import Dynamics
from lit_node.numerics.pod import pod
from lit_node.numerics.points import select_points
from lit_node.simulators.vorticity import VorticityEquation, with_halo


class PodGalerkin(Dynamics):
    """Eq. 3: da/dt = L a + Psi' N(Psi a), with N on the whole grid."""

    basis: Tensor
    linear: Tensor
    haloed: Tensor

    def __init__(self, equation: VorticityEquation, states: Tensor, modes: int) -> None:
        super().__init__()
        self.equation = equation
        found = pod(states, modes)
        self.register_buffer("basis", found.basis[:, : found.significant].T.contiguous())
        fields = self.basis.unflatten(1, equation.layout.geometry.shape)
        haloed = with_halo(torch.stack([fields, equation.stream_function(fields)], 1))
        # Each mode's vorticity and stream function, so that no step solves a Poisson problem.
        self.register_buffer("haloed", haloed)
        self.register_buffer("linear", equation.diffusion(haloed[:, 0]).flatten(1) @ self.basis.T)

    def encode(self, state: Tensor) -> Tensor:
        return state.flatten(1).double() @ self.basis.T

    def decode(self, latent: Tensor) -> Tensor:
        return (latent @ self.basis).unflatten(1, self.equation.layout.shape)

    def advection(self, latent: Tensor) -> Tensor:
        return self.equation.advection(*torch.tensordot(latent, self.haloed, 1).unbind(1)).flatten(
            1
        )

    def rhs(self, latent: Tensor, time: Tensor, inputs: Tensor | None) -> Tensor:
        return latent @ self.linear + self.advection(latent) @ self.basis.T


class PodDeim(PodGalerkin):
    """Eq. 5: N at the DEIM points alone, each from its 3 x 3 stencil."""

    projection: Tensor
    points: Tensor

    def __init__(
        self, equation: VorticityEquation, states: Tensor, modes: int, points: int
    ) -> None:
        super().__init__(equation, states, modes)
        fields = states[..., 0].double()
        found = pod(
            equation.advection(with_halo(fields), with_halo(equation.stream_function(fields))),
            points,
        )
        nonlinear = found.basis[:, : found.significant]
        self.register_buffer("points", select_points(nonlinear))
        self.register_buffer(
            "projection", torch.linalg.solve(nonlinear[self.points].T, nonlinear.T @ self.basis.T)
        )
        stencils = self.haloed.unfold(2, 3, 1).unfold(3, 3, 1).flatten(2, 3)
        self.haloed = stencils[:, :, self.points].contiguous()

    def rhs(self, latent: Tensor, time: Tensor, inputs: Tensor | None) -> Tensor:
        return latent @ self.linear + self.advection(latent) @ self.projection
