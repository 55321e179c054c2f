"""The directions in which readings may move a network's weights, and the prior along them."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from lit_node.model.estimation.flow import Flow

# Under the prior, all the weights together change the rate by about this share of its size.
_RATE_CHANGE = 1.0
# Random projections that estimate the Fisher information, of which only the scale matters here.
_PROBES = 16
# No weight's deviation is above its tensor's RMS, or this for a tensor that is still near zero.
_LARGEST_SCALE = 0.3
# A weight that then has less than this part of its share of the change is dormant, and is left
# alone. It acts on states that the readings say nothing about.
_DORMANT = 0.1


@dataclass(frozen=True)
class Weights:
    """The weights w = origin + scales (basis @ shifts), for shifts with a standard normal prior.

    With no basis, there is a shift for every weight. `effects` has the share by which a weight's
    own scale changes the rate. `assign` changes the `parameters` in place.
    """

    parameters: list[Any]
    origin: Tensor
    scales: Tensor
    effects: Tensor
    basis: Tensor | None = None

    @staticmethod
    def of(flow: Flow, vectors: Tensor, times: Tensor) -> Weights:
        """Scales from the diagonal of the Fisher matrix at these vectors, so they suit any network.

        Each tensor has an equal share of the change of the rate, and so has each of its weights.
        """
        parameters = [each for each in flow.model.dynamics.parameters() if each.numel()]
        fisher = _fisher(flow, parameters, vectors, times)
        tensors, scales = sum(bool(each.any()) for each in fisher), []
        for parameter, own in zip(parameters, fisher, strict=True):
            share = _RATE_CHANGE / math.sqrt(max(1, tensors * int(own.count_nonzero())))
            largest = max(_LARGEST_SCALE, float(parameter.detach().square().mean().sqrt()))
            wanted = share * own.rsqrt()
            scales.append(wanted.clamp(max=largest) * (_DORMANT * wanted < largest))
        origin, scale, information = _flat(parameters), _flat(scales), _flat(fisher)
        return Weights(parameters, origin, scale, scale * information.sqrt())

    def along(self, basis: Tensor | None) -> Weights:
        return replace(self, basis=basis)

    def assign(self, shifts: Tensor) -> None:
        values = self.origin + self.scales * (shifts if self.basis is None else self.basis @ shifts)
        parts = values.split([each.numel() for each in self.parameters])
        with torch.no_grad():
            for parameter, own in zip(self.parameters, parts, strict=True):
                parameter.copy_(own.view_as(parameter))

    def gradient(self, by_parameter: list[Tensor]) -> Tensor:
        """A gradient with respect to the shifts, from the one with respect to the parameters."""
        scaled = self.scales * _flat(by_parameter)
        return scaled if self.basis is None else self.basis.T @ scaled

    def candidates(self, gradient: Tensor, count: int) -> Tensor:
        """A basis (weight, direction) of about `count` directions.

        The weights of the smallest tensors, which hold a network's physical coefficients, are each
        a direction. A tensor that there is no room for gives one: its part of the `gradient`.
        """
        sizes = [each.numel() for each in self.parameters]
        rows = torch.arange(len(self.origin), device=self.origin.device).split(sizes)
        groups = sorted((own[self.scales[own] > 0] for own in rows), key=len)
        columns: list[Tensor] = []
        for group in filter(len, groups):
            if len(columns) + len(group) <= count:
                columns += [torch.zeros_like(gradient).index_fill_(0, each, 1) for each in group]
            else:
                part = gradient[group] / gradient[group].norm().clamp(min=1e-300)
                columns.append(torch.zeros_like(gradient).index_copy_(0, group, part))
        return torch.stack(columns, 1)


def _flat(tensors: list[Any]) -> Tensor:
    return torch.cat([each.detach().flatten().double() for each in tensors])


def _fisher(flow: Flow, parameters: list[Any], vectors: Tensor, times: Tensor) -> list[Tensor]:
    """Per weight, |df/dw|^2 / |f|^2 at these vectors, by Hutchinson's estimator."""
    generator, known = torch.Generator().manual_seed(0), flow.known_inputs(times.cpu().numpy())
    inputs = None if known is None else flow.input_values(vectors, known)
    totals = [torch.zeros_like(each, dtype=torch.float64) for each in parameters]
    with torch.enable_grad():
        rates = flow.model.dynamics.bind()(flow.latents(vectors), times, inputs)
        sizes = rates.detach().reshape(-1, rates.shape[-1]).norm(dim=0)
        relative = rates / torch.where(sizes > 0, sizes, 1) / math.sqrt(len(sizes))
        for _ in range(_PROBES if rates.requires_grad else 0):
            probe = torch.randn(rates.shape, generator=generator).to(rates)
            found = torch.autograd.grad(relative, parameters, probe, True, materialize_grads=True)
            for total, gradient in zip(totals, found, strict=True):
                total += gradient.double().square().nan_to_num() / _PROBES
    return totals
