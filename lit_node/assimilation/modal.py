"""The part of a correction that lies in the training data's POD modes."""

import torch
from torch import Tensor

from lit_node.assimilation.background import FORGETTING, BackgroundVariance
from lit_node.assimilation.space import ObservationSpace

# The candidates for the ratio of the modal error's variance to the local error's. They span four
# decades, from a flow that is new to one that repeats the training data.
_VARIANCE_RATIOS = (0.1, 1, 10, 100, 1000)
# Modes reach far from any sensor, so a wrong one does more harm than a wrong local correction.
# They must therefore win by this much log-likelihood per sensor.
_EVIDENCE_MARGIN = 0.2
# A channel may change by as much as the innovations if its activity is at least this share of the
# most active channel's, and by proportionally less below that.
_ACTIVE_SHARE = 0.25


class ModalUpdate:
    """Gappy POD with Bayesian model averaging over the modes' share of the background covariance.

    For each ratio r, the innovations are modelled as d ~ N(0, c (L + r H U S U' H')), where L is
    the local covariance at the sensors, and U and S are the modes and their singular values. Each
    model's estimate is weighed by its running marginal likelihood, against a purely local error.
    """

    def __init__(self, space: ObservationSpace, background: BackgroundVariance) -> None:
        self.space, self.background = space, background
        self.modes = self.weights = space.scale.new_zeros(0)
        if known := space.model.modes:
            self.modes = known.basis[known.singular_values > 0]
            self.weights = known.singular_values[: len(self.modes), None].double().sqrt()
        self.ratios = space.scale.new_tensor(_VARIANCE_RATIOS)
        self.log_odds = torch.zeros_like(self.ratios)

    def increment(
        self, state: Tensor, sensors: Tensor, innovations: Tensor, factor: Tensor
    ) -> Tensor:
        """The standardised change of the state. `factor` is the Cholesky factor of L."""
        space, modes = self.space, self.modes
        if not len(modes):
            return torch.zeros_like(state)
        anomaly = (state - space.statistics.mean_field.flatten()) / space.scale
        # If the truth lies within the modes, whatever of the state lies outside them is error too.
        outside = (anomaly - modes @ anomaly.to(modes) @ modes) * space.usable
        columns = modes[:, sensors] * self.weights
        scaling = factor.norm() / columns.norm().clamp(min=1e-30)
        targets = torch.stack([innovations + outside[sensors], innovations])
        stacked = torch.cat([columns * scaling, targets])
        whitened = torch.linalg.solve_triangular(factor, stacked.T, upper=False)
        basis, target, plain = whitened[:, :-2], whitened[:, -2], whitened[:, -1]
        eigenvalues, axes = torch.linalg.eigh(basis.T @ basis)
        along = axes.T @ (basis.T @ target)
        growth = 1 + self.ratios[:, None] * eigenvalues.clamp(min=0)
        estimates = self.ratios[:, None] * along / growth
        unexplained = (target @ target - estimates @ along).clamp(min=1e-300)
        misfit = (unexplained / (plain @ plain).clamp(min=1e-300)).log() / 2 + _EVIDENCE_MARGIN
        self.log_odds = (
            (1 - FORGETTING) * self.log_odds - len(innovations) * misfit - growth.log().sum(1) / 2
        )
        chances = torch.nn.functional.pad(self.log_odds, (1, 0)).softmax(0)[1:]
        coefficients = scaling * (axes @ (chances @ estimates)) * self.weights[:, 0]
        change = coefficients.to(modes) @ modes - chances.sum() * outside
        return self._bounded(change, innovations)

    def _bounded(self, change: Tensor, innovations: Tensor) -> Tensor:
        """Limit each channel's RMS change to that of the innovations, or less if it is quiet.

        Sensors that barely see a mode would infer a huge coefficient for it. But the sensors lie
        where the error is large, and a channel that hardly changes cannot be far wrong.
        """
        by_channel = change.view(-1, self.space.channels)
        activity = self.background.mean_activity.view_as(by_channel).mean(0) + 1e-300
        share = (activity / activity.max() / _ACTIVE_SHARE).clamp(max=1)
        allowed = innovations.square().mean() * share
        excess = by_channel.square().mean(0) / allowed.clamp(min=1e-300)
        return (by_channel * excess.clamp(min=1).rsqrt()).flatten()
