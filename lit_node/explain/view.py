"""A few coordinates in which to look at a system."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from lit_node.data.layout import Layout
from lit_node.model.model import BATCH_VALUES
from lit_node.numerics.integrate import VectorField
from lit_node.support.errors import require

# A principal component under this share of the first is the round-off of float32 data.
_NEGLIGIBLE = 1e-6


@dataclass(frozen=True)
class View:
    """Affine coordinates: `reading` takes a state to them, and `lifting` takes them back."""

    names: list[str]
    centre: np.ndarray
    origin: np.ndarray
    reading: np.ndarray
    lifting: np.ndarray
    kind: str

    def project(self, states: np.ndarray) -> np.ndarray:
        """(sample, coordinate) from (sample, *space, channel)."""
        offsets = np.reshape(states, (len(states), -1)) - self.centre
        known = np.where(np.isnan(offsets).all(1, keepdims=True), np.nan, np.nan_to_num(offsets))
        return self.origin + _product(known, self.reading)

    def lift(self, coordinates: np.ndarray) -> np.ndarray:
        return self.centre + _product(coordinates - self.origin, self.lifting)


def _product(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """By torch, since NumPy's threads keep spinning after a product and slow the network."""
    return (torch.from_numpy(first).double() @ torch.from_numpy(second).double()).numpy()


def whole(layout: Layout) -> View:
    zero, eye = np.zeros(layout.dof), np.eye(layout.dof)
    return View(
        [_name(layout, index) for index in range(layout.dof)], zero, zero, eye, eye, "whole"
    )


def principal(states: np.ndarray, scale: np.ndarray, count: int) -> View:
    """The leading principal components of states (sample, dof), each value divided by `scale`."""
    from sklearn.decomposition import PCA

    pca = PCA(min(count, *states.shape), random_state=0).fit(states / scale)
    axes = pca.components_[pca.singular_values_ > _NEGLIGIBLE * pca.singular_values_[0]]
    names = [f"PC{number + 1}" for number in range(len(axes))]
    return View(
        names, pca.mean_ * scale, np.zeros(len(axes)), (axes / scale).T, axes * scale, "pca"
    )


def probed(states: np.ndarray, layout: Layout, probes: Sequence[int | str]) -> View:
    """Chosen values of the state. The others follow them by least squares over the data."""
    known = (
        {name: index for index, name in enumerate(layout.names)} if not layout.geometry.ndim else {}
    )
    indices = [known.get(str(probe), probe) for probe in probes]
    require(
        all(isinstance(i, int) and 0 <= i < layout.dof for i in indices)
        and len(set(indices)) == len(indices),
        f"The probes {list(probes)} must be distinct: variables' names, or indices "
        f"point * channels + channel below {layout.dof}.",
    )
    chosen, centre = np.array(indices), states.mean(0)
    reading = np.zeros((layout.dof, len(chosen)))
    reading[chosen, np.arange(len(chosen))] = 1
    # Standardised, or else a probe in a small unit would be cut off as round-off.
    scale = np.where(np.ptp(states[:, chosen], axis=0) > 0, states[:, chosen].std(0), np.inf)
    lifting = (
        np.linalg.lstsq((states - centre)[:, chosen] / scale, states - centre)[0] / scale[:, None]
    )
    lifting[:, chosen] = np.eye(len(chosen))
    return View(
        [_name(layout, i) for i in chosen], centre, centre[chosen], reading, lifting, "probes"
    )


def _name(layout: Layout, index: int) -> str:
    point, channel = divmod(index, layout.channels)
    if not layout.geometry.ndim:
        return layout.names[channel]
    place = ", ".join(f"{value:.3g}" for value in layout.geometry.points[point].tolist())
    return f"{layout.names[channel]} at ({place})"


@dataclass(frozen=True)
class Field:
    """A right-hand side in a view's coordinates, at one time and one value of the inputs.

    `extent` is the data's range in each coordinate, and `precision` the function's round-off.
    """

    function: VectorField
    layout: Layout
    view: View
    extent: np.ndarray
    time: float = 0.0
    inputs: np.ndarray | None = None
    precision: float = 2e-16

    @torch.no_grad()
    def __call__(self, coordinates: np.ndarray) -> np.ndarray:
        flat, rates = np.reshape(coordinates, (-1, len(self.extent))), []
        size = max(1, BATCH_VALUES // self.layout.dof)
        for start in range(0, len(flat), size):
            states = torch.from_numpy(self.view.lift(flat[start : start + size]))
            times = torch.full((len(states),), self.time, dtype=torch.float64)
            inputs = (
                None if self.inputs is None else torch.tensor(self.inputs).expand(len(states), -1)
            )
            rate = self.function(states.reshape(-1, *self.layout.shape), times, inputs)
            rates.append(_product(rate.reshape(len(states), -1).numpy(), self.view.reading))
        return np.concatenate(rates).reshape(np.shape(coordinates))

    def jacobian(self, coordinates: np.ndarray) -> np.ndarray:
        """(sample, rate, coordinate), by central differences, which need no autograd."""
        steps = self.precision ** (1 / 3) * self.extent
        shifted = coordinates[:, None] + np.stack([np.diag(steps), -np.diag(steps)])[:, None]
        forward, backward = self(shifted)
        return (forward - backward).swapaxes(1, 2) / (2 * steps)
