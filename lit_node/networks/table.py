"""The default right-hand side for a few variables. Training finds its terms and hidden states."""

from dataclasses import fields
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lit_node.data.layout import Layout
from lit_node.data.profile import Profile
from lit_node.data.variables import Kinds, without_spikes
from lit_node.networks.base import Network
from lit_node.networks.coordinates import Coordinates
from lit_node.numerics.inputs import find_smooth
from lit_node.numerics.integrate import VectorField
from lit_node.numerics.nodes import Series
from lit_node.numerics.terms import Features, Terms, monomials, products
from lit_node.support.errors import require

# With more variables and inputs than this, even the linear terms make a step slow.
MAX_COLUMNS = 24
_FEATURES = [each.name for each in fields(Features)]
# What training leaves besides the terms. See `TableNetwork`.
_FINDINGS = ("noise", "misfit", "drift", "start", "needs_history", "posterior_factor")


class TableNetwork(Network):
    """A polynomial of up to fifth degree, or a linear map beside one layer of tanh units.

    Each argument is found from the training data unless it is given; [] and {} mean none.

    Args:
        positive: Variables that stay positive and may span decades. Their logarithm is stepped.
        angles: Variables that wrap, each with its full turn, such as {heading: 360}.
        totals: Sums that never change, each by its weights, such as [{A: 1, B: 2}].
        limits: The readings at which sensors saturate, such as {level: [-.inf, 10]}.
        smooth_inputs: Inputs to interpolate between their samples. The others are held.
    """

    # In latent units: the white noise of each measured channel; the RMS `misfit` of the readings
    # and the `drift` per interval with which a history is followed; and `Tracker.start`.
    noise: Tensor
    misfit: Tensor
    drift: Tensor
    start: Tensor
    # Whether series differ in the start of their hidden states.
    needs_history: Tensor
    # The weights' posterior is that of weights + posterior_factor @ (standard normal numbers).
    posterior_factor: Tensor
    speed: Tensor
    # The polynomial's degree, and the number of units.
    extent: Tensor
    input_mean: Tensor
    input_scale: Tensor

    def __init__(
        self,
        positive: list[str] | None = None,
        angles: dict[str, float] | None = None,
        totals: list[dict[str, float]] | None = None,
        limits: dict[str, list[float]] | None = None,
        smooth_inputs: list[str] | None = None,
    ) -> None:
        super().__init__()
        self.given, self.smooth_names = (positive, angles, totals, limits), smooth_inputs

    @staticmethod
    def suits(layout: Layout) -> bool:
        return not layout.geometry.ndim and layout.dof + len(layout.input_names) <= MAX_COLUMNS

    def size_for(self, profile: Profile) -> None:
        train = profile.trajectories
        layout, names = train[0].layout, list(train[0].layout.input_names)
        require(
            self.suits(layout),
            f"TableNetwork suits tables of up to {MAX_COLUMNS} variables and inputs. "
            "Use MlpNetwork, or a network for fields.",
        )
        self.kinds = Kinds.of(train, *self.given)
        self.smooth = tuple(name in (self.smooth_names or ()) for name in names)
        if self.smooth_names is None and names:
            self.smooth = find_smooth([t.inputs for t in train if t.inputs is not None])
        for name in self.smooth_names or ():
            require(name in names, f"There is no input {name!r}. Choose from {names}.")

    def build(self, layout: Layout) -> None:
        """Everything is empty until `calibrate`, or a checkpoint, gives it a size."""
        self.coordinates = Coordinates(0)
        self.weights = nn.Parameter(torch.zeros(0, dtype=torch.float64))
        for name in (*_FEATURES, *_FINDINGS, "speed", "extent", "input_mean", "input_scale"):
            self.register_buffer(name, torch.zeros(0, dtype=torch.float64))
        self.register_load_state_dict_pre_hook(_take_shapes)

    def calibrate(self, states: Tensor, profile: Profile) -> None:
        names, values = profile.trajectories[0].names, without_spikes(profile.trajectories)
        self.coordinates = coordinates = Coordinates(len(names))
        coordinates.fit(names, values, self.kinds)
        self.input_mean = profile.conditions_mean[:-1].clone()
        self.input_scale = profile.conditions_scale[:-1].clone()
        series = [
            self.series(v, t.times, t.inputs)
            for v, t in zip(values, profile.trajectories, strict=True)
        ]
        moving = profile.statistics.evolving.numpy() & ~coordinates.conserved.numpy()
        inputs = np.concatenate([each.inputs for each in series])
        varies = np.r_[moving | _differs(series), np.ptp(inputs, axis=0) > 0]
        features = coordinates.features(varies, -(self.input_mean / self.input_scale).numpy())
        count = len(names)
        self.hold(Terms(features, 1.0 * moving, 0, 0, np.zeros(count)))
        self.keep(noise=np.zeros(count), misfit=np.ones(count), drift=np.ones(count))
        self.keep(
            start=np.zeros((1 + len(varies), 0)),
            needs_history=False,
            posterior_factor=np.zeros((count, 0)),
        )

    def series(self, states: np.ndarray, times: np.ndarray, inputs: np.ndarray | None) -> Series:
        """Readings and inputs in the units that the terms work in."""
        known = np.zeros((len(times), 0)) if inputs is None else inputs
        known = (known - self.input_mean.cpu().numpy()) / self.input_scale.cpu().numpy()
        limits = self.coordinates.limits.cpu().numpy()
        bounds = 1.0 * (states >= limits[1]) - (states <= limits[0])
        return Series(times, self.coordinates.of_series(states), known, bounds)

    def keep(self, **buffers: Any) -> None:
        for name, value in buffers.items():
            setattr(self, name, torch.tensor(np.asarray(value), device=self.weights.device))

    def hold(self, terms: Terms) -> None:
        self.weights.data = torch.tensor(terms.weights, device=self.weights.device)
        self.keep(speed=terms.speed, extent=[terms.degree, terms.units])
        self.keep(**{name: getattr(terms.features, name) for name in _FEATURES})

    @property
    def terms(self) -> Terms:
        features = Features(*(getattr(self, name).cpu().numpy() for name in _FEATURES))
        weights, (degree, units) = self.weights.detach().cpu().numpy(), self.extent.tolist()
        return Terms(features, self.speed.cpu().numpy(), degree, units, weights)

    def bind(self) -> VectorField:
        """From latents, and inputs in the data's units, to rates per unit of the data's time."""
        features, terms = Features(*(getattr(self, name) for name in _FEATURES)), self.terms
        polynomial, outer, inner = terms.split(self.weights)
        table = torch.tensor(monomials(len(features.columns), terms.degree), device=inner.device)
        polynomial, outer = polynomial.T * self.speed, outer.T * self.speed
        slopes, offsets, mean, scale = (
            inner[:, :-1].T,
            inner[:, -1],
            self.input_mean,
            self.input_scale,
        )

        def field(latent: Tensor, time: Tensor, inputs: Tensor | None) -> Tensor:
            values = latent if inputs is None else torch.cat([latent, (inputs - mean) / scale], 1)
            plain, bases, gains = features.of(values, torch)
            rate = products(bases, table, torch) @ polynomial
            rate = rate if features.logarithms is None else rate * gains
            if terms.units:
                rate = torch.addmm(rate, torch.addmm(offsets, plain, slopes).tanh(), outer)
            return rate

        return field

    def forward(self, state: Tensor, time: Tensor, inputs: Tensor | None) -> Tensor:
        return self.bind()(state, time, inputs)


def _differs(series: list[Series]) -> np.ndarray:
    """Whether each channel differs more from series to series than it does within them."""
    values = [np.ma.masked_invalid(each.values) for each in series]
    within = np.ma.stack([each.std(0) for each in values]).mean(0)
    return (np.ma.stack([each.mean(0) for each in values]).std(0) > within + 1e-6).filled(False)


def _take_shapes(network: nn.Module, stored: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Training chose the sizes, so they come from the checkpoint and not from any setting."""
    for name, own in [*network.named_parameters(), *network.named_buffers()]:
        if prefix + name in stored:
            own.data = torch.empty_like(stored[prefix + name], device=own.device)
