"""Fitting the modal correction: a forcing field for each leading POD coefficient of the state."""

import torch
from torch import Tensor

from lit_node.networks.field.network import FieldNetwork
from lit_node.numerics.integrate import Solver
from lit_node.numerics.pod import pod
from lit_node.support.ranks import summed
from lit_node.training.field.responses import Linearisation
from lit_node.training.field.shooting import Shots, all_misses

# For each round, of the leading coefficient's square. The first leaves only a steady forcing.
RIDGES = (1e6, 1e-2, 1e-4, 1e-6)
_MODES, _STORED_VALUES, _SNAPSHOTS = 32, 2**23, 400
_LEAST_RIDGE, _ITERATIONS = 1e-9, 2


class _ModalLinearisation(Linearisation):
    def _columns(self, state: Tensor, inputs: Tensor | None) -> list[Tensor]:
        features = self.rate.modal_features(state.movedim(-1, 1), self.rate.scalings(inputs))
        return [features.reshape(*features.shape, *[1] * (state.ndim - 2))] * self.rate.channels


@torch.no_grad()
def fit_modal(network: FieldNetwork, solver: Solver, shots: Shots, ridge: float) -> bool:
    """Ridge regression on the equation error, repeated as the rollouts improve.

    False if the present model blows up.
    """
    modal, starts = network.modal, shots.states[:, 0]
    scalings = 1 + len(network.structure.scalings)
    if not len(modal.forcing):
        departures = (starts.movedim(-1, 1) - network.centre).flatten(1)
        most = min(_MODES, _STORED_VALUES // (departures.shape[1] * (scalings + 1)))
        found = pod(departures[:_SNAPSHOTS], max(1, most))
        basis = found.basis[:, : found.significant].T.to(departures)
        modal.start(basis, departures @ basis.T, scalings, float(shots.times.diff().median()))
    count = len(modal.forcing)
    for _ in range(_ITERATIONS):
        missed = all_misses(network, solver, shots, starts) * (shots.weights > 0)
        if not missed.isfinite().all():
            return False
        gram = starts.new_zeros(count, count, dtype=torch.float64)
        moments, rate = gram.new_zeros(count, network.centre.numel()), network.bind()
        for rows in shots.chunks():
            about = _ModalLinearisation(
                rate, solver, shots[rows], starts[rows], missed[rows, None], ()
            )
            ((columns, errors),) = about.collocated()
            features = (columns[0] / network.pace[0]).flatten(1).double()
            errors = errors[:, :, 0].movedim(0, 1) / rate.pace
            weighted = features.T * shots.weights[rows].flatten(1).sum(1)
            gram += weighted @ features
            moments += weighted @ errors.flatten(1).double()
        gram, moments = summed([gram, moments])
        # The constant of each scaling is all but free, and the modes are held back.
        prior = gram.new_full((scalings, count // scalings), ridge)
        prior[:, 0] = _LEAST_RIDGE
        present = modal.forcing.flatten(1).double()
        solved = torch.linalg.solve(
            gram + gram[0, 0] * prior.flatten().diag(), moments + gram @ present
        )
        modal.forcing = solved.view_as(modal.forcing).to(starts)
    return True
