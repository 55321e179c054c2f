"""Calibrated error bands about a rollout, and the warning that follows from them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_node.model.estimation.ensemble import spreads
from lit_node.model.estimation.flow import Flow
from lit_node.model.estimation.system import System, Verdict, error_model_of

# The share of the true values that a band holds, and its half-width in a Gaussian's deviations.
COVERAGE, HALF_WIDTH = 0.9, 1.6449
# A value counts as outside training once it passes the training range by this share of that range.
_MARGIN = 0.1
# In training deviations: how much further from the mean than its start a state is believed to go.
_FURTHEST_SIZE = 3


class Bands:
    """The 90% band of one or more stretches of a rollout, and the error that it implies.

        half-width = 1.645 sqrt(s^2 + (w(lead) m)^2)

    s and m are the ensemble's spreads due to the start and to the model, and w is the conformal
    factor that made the band hold 90% of the validation data at that lead time.
    """

    def __init__(self, model: System) -> None:
        self.model, self.known = model, error_model_of(model)
        geometry = model.layout.geometry
        weights = geometry.mask * (geometry.weights if self.known.norm == "fluctuation" else 1.0)
        self._weights = (weights / weights.sum()).to(model.statistics.mean)
        self._times: list[float] = []
        self._squares: list[Tensor] = []

    def along(
        self,
        flow: Flow,
        vector: Tensor,
        departures: Tensor,
        times: np.ndarray,
        amplitude: float = 0.0,
    ) -> Iterator[Tensor]:
        """The half-width at each of `times`, for a rollout from `vector` at the first of them.

        `departures` are draws of the start's error. An `amplitude` above the calibrated one
        stands for a model that is known to err more here than it did in validation.
        """
        known, statistics = self.known, self.model.statistics
        own = max(amplitude, known.amplitude)
        # The factors describe the calibrated error, and fade as another takes over.
        tables = (self._factors(table, times - times[0]) for table in (known.widths, known.sizes))
        widths, sizes = (table ** (known.amplitude / own if own else 1) for table in tables)
        centre = statistics.mean_field * (known.norm == "fluctuation")
        for row, spread in enumerate(spreads(flow, vector, departures, times, own)):
            expected = spread.of_start.square() + (sizes[row] * spread.of_model).square()
            both = torch.stack([expected, (spread.state - centre).square()])
            self._times.append(times[row])
            self._squares.append(self._weights @ both.reshape(2, len(self._weights), -1))
            yield HALF_WIDTH * torch.hypot(spread.of_start, widths[row] * spread.of_model)

    def _factors(self, table: list[list[float]], leads: np.ndarray) -> Tensor:
        factors = np.ones((len(leads), self.model.layout.channels))
        if table:
            logarithms = np.log(leads.clip(min=self.known.leads[0])), np.log(self.known.leads)
            factors = np.exp([np.interp(*logarithms, column) for column in np.log(table).T]).T
        return self.model.statistics.mean.new_tensor(factors)

    def verdict(self) -> Verdict:
        """The expected error at each time so far, in the measure that the run's scores use."""
        misses, sizes = torch.stack(self._squares).cpu().numpy().swapaxes(0, 1)
        layout, evolving = self.model.layout, self.model.statistics.evolving.cpu().numpy()
        scored = evolving.reshape(-1, layout.channels).any(0) & ~np.isin(layout.names, layout.given)
        # A rollout that blows up must not make its earlier errors look small.
        largest = (_FURTHEST_SIZE * self.model.statistics.scale.cpu().numpy()) ** 2 + sizes[0]
        with np.errstate(all="ignore"):
            if self.known.norm == "fluctuation":
                typical = np.fmin(sizes, largest).mean(0).clip(min=1e-300)
                errors = np.sqrt(misses / typical)[:, scored].mean(1)
            else:
                errors = np.sqrt(misses.sum(1) / sizes.sum(1).clip(min=1e-300))
        errors[~np.isfinite(sizes.sum(1))] = np.inf
        return Verdict(np.array(self._times), np.nan_to_num(errors, nan=np.inf, posinf=np.inf))


def outside_training(model: System, state: Tensor, inputs: Tensor | None) -> list[str]:
    """A sentence for each input (time, input), or variable of a state, beyond training's range."""
    known, layout, notes = error_model_of(model), model.layout, []
    groups = [(layout.names, known.state_range, model.masked(state), "The start's")]
    if inputs is not None:
        groups.insert(0, (layout.input_names, known.input_range, inputs, "The input"))
    for names, ranges, values, subject in groups:
        columns = values.reshape(-1, len(names)).T.cpu().numpy()
        for name, (least, most), column in zip(names, ranges, columns, strict=False):
            # An input's range is known exactly, where a variable's is that of a sample.
            margin = (most - least) * _MARGIN * (names is layout.names) + 1e-6 * abs(most)
            beyond = np.nan_to_num(np.maximum(least - column, column - most), nan=-np.inf)
            if beyond.max() > margin:
                notes.append(
                    f"{subject} {name} reaches {column[beyond.argmax()]:.4g}, and training saw "
                    f"only {least:.4g} to {most:.4g}."
                )
    return notes


@dataclass(frozen=True)
class Forecast:
    """States (time, *space, channel) in the data's units. From `low` to `high` is a 90% band.

    Attributes:
        estimated_error: The expected error at each time, in the measure of the run's scores.
        distrust_from: The time from which that is over 10%, or None.
        notes: Sentences that name an input or a start outside what training saw.
    """

    times: Any
    mean: Any
    low: Any
    high: Any
    estimated_error: np.ndarray
    distrust_from: float | None
    notes: tuple[str, ...] = ()
