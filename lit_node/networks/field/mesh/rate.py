"""The field network's right-hand side on a mesh, where sparse solves cross its stiff part."""

from collections import defaultdict
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from lit_node.data.mesh_calculus import MeshCalculus
from lit_node.networks.field.rate import Rate
from lit_node.numerics.exponential import Stepper
from lit_node.numerics.sparse import OnArrays, on_host
from lit_node.numerics.w_methods import W_METHODS

# A coefficient is rounded up to a power of this, so that one factorisation serves many weights.
_LEVEL = 2**0.5
# Damping of less than this share per step is stable without a solve.
_MILD = 0.1


class MeshRate(Rate):
    """W holds each channel's own decay, diffusion and fourth derivatives, where these damp."""

    calculus: MeshCalculus
    _stepping: tuple[Tensor, int, Callable[[Tensor], Tensor]] | None = None

    def _matrix(self, weights: list[Tensor], zero: Tensor) -> Tensor:
        """A mesh has no modes in which any part is diagonal."""
        return zero.new_zeros(1, self.channels, 1, 1)

    @cached_property
    def _damping(self) -> dict[tuple[int, int], np.ndarray]:
        """By channel and scaling, the rates (half the order, axis, point) of the stiff terms."""
        structure, parts, own = self.structure, self.parts, self.calculus.elements
        weights, maps, markers, pace = (
            each.detach().cpu().numpy()
            for each in (parts.weights, self.maps, parts.markers, parts.pace)
        )
        found: dict[tuple[int, int], np.ndarray] = defaultdict(
            lambda: np.zeros((3, own.ndim, len(own.mass)))
        )
        for (channel, scaling, (outer, factors)), size in (
            *zip(structure.entries, weights, strict=False),
            *zip(structure.mapped, maps, strict=True),
        ):
            moving = [each for each in factors if each.kind != "wall"]
            order = sum(outer)
            plain = moving == [("channel", channel, (0,) * own.ndim)]
            if plain and order == max(outer) and not order % 2:
                for each in factors[:-1]:
                    size = size * markers[each.index]
                axes = outer.index(order) if order else slice(None)
                sign = 1 if order == 2 else -1
                found[channel, scaling][order // 2, axes] += sign * size * pace[channel]
        return dict(found)

    def _rounded(self, channel: int, sizes: np.ndarray) -> np.ndarray:
        """A channel's (decay, diffusion, fourth) at every point, for the scalings' `sizes`."""
        own = self.calculus.elements
        parts = [rates * sizes[s] for (c, s), rates in self._damping.items() if c == channel]
        damping = np.nan_to_num(np.sum(parts, 0).max(1), posinf=0).clip(min=1e-300)
        fastest = own.laplacian.diagonal() / own.mass
        stiff = damping * np.stack([np.ones_like(fastest), fastest, fastest**2]) > _MILD
        stiff[1:] = stiff[1:].any(1, keepdims=True)
        return stiff * _LEVEL ** np.ceil(np.log(damping) / np.log(_LEVEL))

    def stepper(self, inputs: Tensor | None, step: Tensor, order: int) -> Stepper:
        method, scalings = W_METHODS[order], self.scalings(inputs).detach()
        used = [any(s == n for _, s in self._damping) for n in range(scalings.shape[1])]
        sizes = (method.gamma * step[:, None] * scalings).float().cpu() * torch.tensor(used)
        kept = self._stepping
        if not (kept and kept[1] == order and torch.equal(kept[0], sizes)):
            kept = self._stepping = sizes, order, self._solver(sizes.double().numpy())
        return partial(method.increment, kept[2], step.to(self.pace.dtype)[:, None, None])

    def _solver(self, sizes: np.ndarray) -> Callable[[Tensor], Tensor]:
        """The inverse of 1 - g h W. Samples whose damping rounds alike are solved together."""
        distinct, which = np.unique(sizes, axis=0, return_inverse=True)
        groups: dict[tuple[int, tuple[OnArrays, OnArrays]], np.ndarray] = {}
        for channel in sorted({channel for channel, _ in self._damping}):
            for number, row in enumerate(distinct):
                if (damping := self._rounded(channel, row)).any():
                    key = channel, self.calculus.implicit(channel, damping)
                    groups[key] = groups.get(key, False) | (which.ravel() == number)

        def solved(way: int, states: np.ndarray) -> np.ndarray:
            states = states.copy()
            for (channel, maps), rows in groups.items():
                own = states[..., channel]
                own[..., rows, :] = maps[way](own[..., rows, :])
            return states

        if not groups:
            return lambda each: each
        return on_host(partial(solved, 0), partial(solved, 1)).__call__
