"""The dynamics of a `TableNetwork`, whose hidden states start from the recent past."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from lit_node.data.layout import Layout
from lit_node.data.statistics import Statistics
from lit_node.model.dynamics import NeuralDynamics
from lit_node.networks.base import Network, Reduced
from lit_node.networks.table import TableNetwork
from lit_node.numerics.integrate import VectorField
from lit_node.numerics.terms import Terms


class TableDynamics(NeuralDynamics):
    """A state may include the hidden channels, if the statistics do: `explain` shows them so."""

    network: TableNetwork

    def __init__(self, network: Network, statistics: Statistics, hidden: int = 0) -> None:
        torch.nn.Module.__init__(self)
        assert isinstance(network, TableNetwork)
        self.network, self.statistics = network, statistics

    @property
    def hidden(self) -> int:  # type: ignore[override]
        return len(self.network.speed) - len(self.statistics.mean)

    @property
    def follows_history(self) -> bool:  # type: ignore[override]
        return len(self.statistics.mean) == self._measured

    @property
    def needs_history(self) -> bool:  # type: ignore[override]
        return self.follows_history and bool(self.network.needs_history)

    @property
    def _measured(self) -> int:
        return len(self.network.coordinates.mean)

    def encode(self, state: Tensor) -> Tensor:
        return self.start(state, None)

    def start(self, state: Tensor, inputs: Tensor | None) -> Tensor:
        """With no history to go by, the hidden states take their likeliest values."""
        network, measured = self.network, self._measured
        latent = network.coordinates.encode(state[..., :measured])
        if not self.hidden:
            return torch.cat([latent, state[..., measured:]], -1)
        guess = network.start[0] + latent @ network.start[1 : 1 + measured]
        if inputs is not None:
            known = (inputs - network.input_mean) / network.input_scale
            guess = guess + known @ network.start[1 + measured :]
        return torch.cat([latent, guess], -1)

    def decode(self, latent: Tensor) -> Tensor:
        state = self.network.coordinates.decode(latent[..., : self._measured])
        return self._with_shown(state, latent)

    def decode_rate(self, rate: Tensor) -> Tensor:
        raise NotImplementedError("A table's decoding is not linear. Use state_rate.")

    def state_rate(self, latent: Tensor, rate: Tensor) -> Tensor:
        own = slice(self._measured)
        return self._with_shown(
            self.network.coordinates.state_rate(latent[..., own], rate[..., own]), rate
        )

    def _with_shown(self, measured: Tensor, latent: Tensor) -> Tensor:
        first, end = measured.shape[-1], len(self.statistics.mean)
        return measured if first == end else torch.cat([measured, latent[..., first:end]], -1)

    @property
    def terms(self) -> Terms:
        """The same rate in NumPy."""
        return self.network.terms

    def bind(self) -> VectorField:
        return self.network.bind()

    def reduced(self, state: Tensor) -> Reduced | None:
        return None

    def through(
        self, states: np.ndarray, times: np.ndarray, inputs: np.ndarray, smooth: tuple[bool, ...]
    ) -> Tensor:
        from lit_node.numerics.tracking import Tracker

        network = self.network
        series = network.series(states, times, inputs)
        found = (each.cpu().numpy() for each in (network.misfit, network.drift, network.start))
        return torch.tensor(Tracker(self.terms, smooth, *found).states(series))

    @property
    def noise(self) -> np.ndarray:
        """In the data's units. That of a logarithm is given at its geometric mean."""
        coordinates = self.network.coordinates
        slopes = coordinates.scale * (coordinates.mean * coordinates.positive).exp()
        variances = (self.network.noise * slopes).square()
        # A total's noise is that of all its parts.
        parts = torch.linalg.lstsq(coordinates.mixing.square(), variances[:, None]).solution[:, 0]
        return parts.clamp(min=0).sqrt().cpu().numpy()

    def describe(self, layout: Layout) -> Iterator[str]:
        """What training found, in sentences."""
        network, terms = self.network, self.network.terms
        kind = "linear terms" if terms.degree < 2 else f"a polynomial of degree {terms.degree}"
        kind += " (with an angle's sine and cosine)" * bool(terms.features.turn.any())
        units = f" and {terms.units} tanh units" if terms.units else ""
        states = f"{self.hidden or 'no'} hidden state{'s' * (self.hidden != 1)}"
        yield f"Model: {kind}{units}, with {np.count_nonzero(terms.weights)} weights and {states}."
        levels = []
        for at, (name, level) in enumerate(zip(layout.names, self.noise, strict=True)):
            if network.coordinates.positive[at]:
                share = float(network.noise[at] * network.coordinates.scale[at])
                levels.append(f"{name} {100 * share:.2g}% of its value")
            else:
                levels.append(f"{name} {level:.2g} {layout.units.get(name, '')}".strip())
        yield f"Noise found: {', '.join(levels)}."
