"""A digital twin: a model that follows real sensors, and that they repair."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_node.assimilation.measurements import Measurements, read_measurements
from lit_node.assimilation.placement import Placement, Region, placed, sensor_rows
from lit_node.assimilation.unknowns import inputs_of, noise_levels
from lit_node.data.geometry import Geometry
from lit_node.data.trajectory import Trajectory
from lit_node.model.estimation.bands import Bands, Forecast, outside_training
from lit_node.model.estimation.cycling import Estimator
from lit_node.model.estimation.flow import Flow
from lit_node.model.estimation.forecast import as_forecast, checked_times, follow, gathered
from lit_node.model.model import Model
from lit_node.model.outside import wrap
from lit_node.numerics.integrate import Solver
from lit_node.runs import twins
from lit_node.support.errors import require
from lit_node.support.precision import full_precision

# The latest readings, among which a new one must stand out to be called wild.
_RECENT = 2000


class Twin:
    """Estimates a system's state and unknown inputs from a few fixed, noisy sensors.

    If the readings contradict the model, the twin raises the alarm and repairs its own copy of the
    weights. The model that you pass in is never changed.

    Args:
        model: A loaded model. A function as for `assimilate` will do too, given a `start`.
        noise: The readings' standard deviation in their own units: one number, or one for each
            variable as a list or by name. Any that is not given is estimated.
        start: A first guess of the state. By default, the training data gives the prior.
        inputs: The model's inputs: constants as a list or by name, or a trajectory as `read`
            returns it, whose inputs and forcing fields are followed. Any not given are estimated.
        estimate: The names of constant inputs to estimate. Their given values are first guesses.
        start_time: The time of `start`. By default, that of the first reading.
        repair: Whether the weights may be changed.
        geometry: For a function, its points.
        batched: Whether a function takes a leading batch axis, which is much faster.
    """

    def __init__(
        self,
        model: Model | Callable[..., Any],
        noise: Any = None,
        start: Any = None,
        inputs: Any = None,
        estimate: str | Sequence[str] | None = None,
        *,
        start_time: float | None = None,
        repair: bool = True,
        geometry: Geometry | None = None,
        batched: bool = False,
    ) -> None:
        # A function's step and scales must wait for the first readings.
        self._wrap: Callable[..., Model] | None = None
        if not isinstance(model, Model):
            require(start is not None, "A function needs a start, which shows the state's shape.")
            function = model
            self._wrap = lambda times, substeps: wrap(
                function, start, times, geometry, "rk4", substeps, batched
            )
            model = self._wrap(np.arange(2.0), 1)
        if isinstance(inputs, Trajectory):
            model = model.driven_by(inputs)
        guess = None if start is None else model.checked(start).detach().double()
        flow = Flow(model, model.solver, inputs_of(model, inputs, estimate))
        levels = noise_levels(noise, model.layout)
        guess = None if guess is None else model.statistics.fill(guess)
        self.estimator = Estimator(flow, levels, guess, start_time, repair)
        self._recent: Measurements | None = None

    @property
    def model(self) -> Model:
        """The model as the readings have repaired it."""
        model = self.estimator.flow.model
        assert isinstance(model, Model)
        return model

    @property
    def alarm(self) -> float | None:
        """The time from which the readings contradict the trained model, or None."""
        return self.estimator.alarm

    @property
    def repaired(self) -> bool:
        return self.estimator.amplitude > 0

    @property
    def noise(self) -> dict[str, float]:
        """Each variable's noise level, as given or as estimated."""
        return dict(zip(self.model.layout.names, self.estimator.noise_level.tolist(), strict=True))

    @property
    def parameters(self) -> dict[str, tuple[float, float]]:
        """By name, each unknown input's estimate and its standard deviation."""
        flow, found = self.estimator.flow, {}
        if not flow.unknown:
            return {}
        with torch.no_grad():
            belief = self.estimator.posterior() if self.estimator.seen else self.estimator.climate
        for row, unknown in enumerate(flow.unknown, flow.example.numel()):
            value = float(unknown.value(belief.mean[row]))
            deviation = unknown.spread * float(belief.factor[row].norm())
            name = self.model.layout.input_names[unknown.column]
            found[name] = value, deviation * (value if unknown.logarithmic else 1)
        return found

    def observe(self, readings: Any) -> Twin:
        """Take in a DataFrame or a file with the columns time, one per axis, variable and value.

        Call it again as more arrive. The work for a new reading does not grow with the past.
        """
        if not isinstance(readings, Measurements):
            readings = read_measurements(readings, self.model.layout)
        if self._wrap:
            self._adopt_function(self._wrap, readings)
        estimator, layout = self.estimator, self.model.layout
        recent = readings if self._recent is None else self._recent.joined(readings)
        wild = recent.wild(self.model.statistics.scale.cpu().numpy())[len(recent) - len(readings) :]
        self._recent = recent.where(slice(-_RECENT, None))
        if wild.any():
            message = f"Left out as far from all other readings: {readings.where(wild).describe()}."
            warnings.warn(message, stacklevel=2)
        since = -np.inf if estimator.start is None else estimator.start
        early = readings.times < since
        if early.any():
            warnings.warn(
                f"{early.sum()} readings were left out, since the twin has moved on to "
                f"t = {layout.clock.show(since)} and they are from before that.",
                stacklevel=2,
            )
        if len(sound := readings.where(~wild & ~early)):
            with torch.inference_mode(False), torch.no_grad(), full_precision(self.model.device):
                estimator.observe(sound.as_readings(layout))
        return self

    def _adopt_function(self, wrapped: Callable[..., Model], readings: Measurements) -> None:
        """A function has no training data, so its start and first readings give its scales."""
        estimator, model = self.estimator, self.model
        statistics, channels = model.statistics, model.layout.channels
        if estimator.guess is not None and not estimator.seen:
            guess = estimator.guess.reshape(-1, channels).T
            for channel, values in enumerate(guess.cpu().numpy()):
                both = np.r_[readings.values[readings.sensors % channels == channel], values]
                size = np.fmax(np.sqrt(np.square(both).mean()), estimator.noise[channel])
                statistics.scale[channel] = float(size) or 1
            statistics.rate_scale /= statistics.scale
        first = readings.times.min() if estimator.start is None else estimator.start
        if len(intervals := np.diff(np.union1d(first, readings.times))):
            statistics.interval.fill_(float(np.median(intervals)))
            times = first + np.median(intervals) * np.arange(estimator.length)
            model.solver, self._wrap = wrapped(times, None).solver, None
        else:
            model.solver = Solver("dopri5")
        self.estimator = replace(estimator, flow=replace(estimator.flow, solver=model.solver))

    def states(self, times: np.ndarray, bands: Bands) -> Iterator[tuple[Tensor, Tensor]]:
        """The state and the half-width of its band, one time after another."""
        require(self.estimator.seen, "The twin has no readings yet. Call observe first.")
        with torch.no_grad():
            stretches = self.estimator.stretches()
        return follow(stretches, times, bands)

    def notes(self) -> list[str]:
        """Sentences that name an input or a state outside what training saw."""
        flow, vector = self.estimator.flow, self.estimator.estimate[None]
        inputs = None
        if flow.inputs:
            known = vector.new_tensor(flow.inputs.values)
            inputs = flow.input_values(vector.expand(len(known), -1), known)
        return outside_training(self.model, flow.states(vector)[0], inputs)

    def forecast(self, times: Any) -> Forecast:
        """The states at `times`: smoothed where there are readings, and free after the last."""
        clock, bands = checked_times(times), Bands(self.model)
        with full_precision(self.model.device):
            mean, width = gathered(self.model, self.states(clock, bands), len(clock))
        verdict, last = bands.verdict(), self.estimator.reached
        kind = times if isinstance(times, Tensor) else clock
        return as_forecast(self.model, kind, clock, mean, width, verdict, last, self.notes())

    def save(self, path: str | Path) -> None:
        """Store the twin in a file, for `Twin.load` to go on from."""
        twins.save(self.estimator, Path(path).expanduser())

    @classmethod
    def load(
        cls, path: str | Path, model: Model | None = None, classes: Sequence[type] = ()
    ) -> Twin:
        """A saved twin. The file holds its model, unless that needs forcing fields from `model`.

        `classes` are network classes of your own, as for `lit_node.load`.
        """
        estimator = twins.load(Path(path).expanduser(), model, classes)
        twin = cls.__new__(cls)
        twin.estimator, twin._wrap, twin._recent = estimator, None, None
        return twin

    def save_run(self, folder: str | Path) -> None:
        """Store the repaired model as a new run, which every command accepts."""
        twins.save_run(self.model, Path(folder).expanduser(), self.estimator.amplitude)


def place_sensors(
    model: Model, count: int, region: Region | None = None, method: Placement = "variance"
) -> Any:
    """A DataFrame of where to fix sensors, with a column per axis, `variable` and `index`.

    Args:
        model: A loaded model. Only its training data is consulted.
        count: The number of sensors.
        region: Where they may go: bounds such as {"x": [0, 1]}, a Boolean array over the points,
            or a function of the points (point, axis). None lies on a value that does not change.
        method: "variance" leaves the least uncertainty. The others are "deim", "deim_kde",
            "qdeim" and "random".
    """
    import pandas as pd

    return pd.DataFrame(sensor_rows(model.layout, placed(model, count, region, method)))
