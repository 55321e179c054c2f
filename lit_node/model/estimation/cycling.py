"""Cycled 4D-Var: windows of readings in turn, each of which hands a prior to the next."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from lit_node.model.estimation.ensemble import members
from lit_node.model.estimation.flow import Flow
from lit_node.model.estimation.prior import Gaussian, climatology, like_training_starts, principal
from lit_node.model.estimation.readings import Readings, white_noise
from lit_node.model.estimation.repair import repaired
from lit_node.model.estimation.system import error_model_of
from lit_node.model.estimation.variational import Linearisation, Window
from lit_node.numerics.likelihood import robust_cost

# A window holds up to this many times of reading, which bounds the cost of a new one. Sensors
# that report out of step get more times, so that the window still spans as many model intervals.
_WINDOW_TIMES, _FEWEST_TIMES, _MOST_TIMES = 40, 5, 400
# In training deviations. A window also ends before the model's expected error grows past this.
_WINDOW_ERROR = 0.1
# The first window's prior is chosen by up to this many times of reading.
_COMPARED_TIMES = 12
# L-BFGS iterations while the window grows, and for the whole of it.
_STAGE_ITERATIONS, _FINAL_ITERATIONS = 12, 40
# Readings contradict the model if their mean square miss, in expected variances, is above this by
# three standard errors. The allowance is for a noise level that is only roughly known.
_ALLOWANCE, _STANDARD_ERRORS = 1.5, 3
# In training deviations: how well a reading can be matched at best. A prior that is not of full
# rank lacks the finest detail.
_FLOOR, _FLOOR_IF_TRUNCATED = 1e-3, 1e-2
# In training deviations: the noise level until the readings give one, and the highest believed.
_ASSUMED_NOISE, _HIGHEST_NOISE = 0.05, 0.5
# The second differences that an estimate of the noise level needs, for an error of about a third.
_FEWEST_DIFFERENCES = 8
# A Laplace posterior is too narrow for a nonlinear model, and over many windows that would make
# the estimate deaf to readings. So it is inflated, and gains this share of the readings' error.
_INFLATION, _RENEWAL = 1.1, 0.05
# A repair or a preconditioner is made again once a window's readings have grown by this factor.
_RETRY = 1.5
# The error that a repaired model is taken to keep, as a share of the repair's own size.
_LEFT_BY_REPAIR = 0.05


@dataclass(frozen=True)
class Stretch:
    """The estimate at a window's start, draws of its error, and the model's error from there."""

    start: float
    flow: Flow
    vector: Tensor
    departures: Tensor
    amplitude: float


@dataclass
class Estimator:
    """Estimates the state and the unknown inputs from readings, as they arrive.

    Attributes:
        flow: With the model as the readings have repaired it.
        noise: Each channel's noise level in the data's units. Where it is NaN, it is estimated.
        guess: A first guess of the state, if there is one.
        start: When the open window starts. By default, at the first reading.
        repairs: Whether readings that contradict the model may change its weights.
        polishes: Whether a large state's fit ends with a descent that a Jacobian preconditions.
        assumed: The noise levels to go by while the readings are too few to give them.
        closed: The estimates of the windows that no reading can change any more.
        alarm: The time from which the readings contradict the trained model.
        prior, readings, controls: Those of the open window.
        reached: The time up to which the controls have been fitted.
        length: The most times of reading in a window.
        differences: The sums from `white_noise` over the closed windows, and over the open one.
        amplitude: The model's error as a share of its rate, where that is above the calibrated one.
        compared: The times of reading by which the first window's prior was last chosen.
        past: The number of readings in the closed windows.
        tried, pause: The readings up to the last attempt at a repair, and those to wait after it.
    """

    flow: Flow
    noise: np.ndarray
    guess: Tensor | None = None
    start: float | None = None
    repairs: bool = True
    polishes: bool = True
    assumed: np.ndarray | None = None
    closed: list[Stretch] = field(default_factory=list)
    alarm: float | None = None
    prior: Gaussian | None = None
    readings: Readings | None = None
    controls: Tensor | None = None
    reached: float = -math.inf
    length: int = _WINDOW_TIMES
    differences: np.ndarray | None = None
    amplitude: float = 0.0
    past: int = 0
    tried: int = 0
    pause: int = 0
    compared: int = 0

    def __post_init__(self) -> None:
        self._scale = self.flow.model.statistics.scale.cpu().numpy()
        # The linearisation at the present estimate, and an earlier one that still preconditions.
        self._local: Linearisation | None = None
        self._earlier: Linearisation | None = None
        if self.differences is None:
            self.differences = np.zeros((2, 2, len(self._scale)))

    @cached_property
    def climate(self) -> Gaussian:
        return climatology(self.flow)

    @property
    def seen(self) -> bool:
        return self.readings is not None

    @property
    def noise_level(self) -> np.ndarray:
        assumed = _ASSUMED_NOISE * self._scale if self.assumed is None else self.assumed
        return np.where(np.isnan(self.noise), self._white(assumed), self.noise)

    def _white(self, otherwise: np.ndarray) -> np.ndarray:
        assert self.differences is not None
        squares, counts = self.differences.sum(0)
        found = np.minimum(np.sqrt(squares / counts.clip(min=1)), _HIGHEST_NOISE * self._scale)
        return np.where(counts >= _FEWEST_DIFFERENCES, found, otherwise)

    def _model_error(self, span: float) -> np.ndarray:
        """The error that the model is expected to make in this time, in training deviations."""
        model = self.flow.model
        speed = model.statistics.rate_scale.cpu().numpy()
        return np.minimum(error_model_of(model).amplitude * speed * span, _WINDOW_ERROR)

    def _deviations(self, noise: np.ndarray, span: float) -> np.ndarray:
        rows, columns = self.climate.factor.shape
        floor = _FLOOR if columns >= rows else _FLOOR_IF_TRUNCATED
        assert self.differences is not None
        # An estimated level is raised by two standard errors, lest its luck raise the alarm.
        counts = self.differences[:, 1].sum(0).clip(min=_FEWEST_DIFFERENCES)
        noise = noise * (1 + np.isnan(self.noise) * 2 / np.sqrt(counts))
        return np.hypot(noise, self._scale * np.hypot(floor, self._model_error(span / 2)))

    def window(self, end: float = math.inf) -> Window:
        assert self.readings is not None and self.start is not None
        readings = self.readings.until(end)
        deviations = self._deviations(self.noise_level, readings.times[-1] - self.start)
        return Window(self.flow, self.prior or self.climate, self.start, readings, deviations)

    def observe(self, readings: Readings) -> None:
        """Take readings from the open window's start on. The work does not grow with the past."""
        self.readings = readings if self.readings is None else self.readings.joined(readings)
        self.start = float(self.readings.times[0]) if self.start is None else self.start
        # Late readings, among those already fitted, need the fit again too.
        self.reached = min(self.reached, float(np.nextafter(readings.times[0], -np.inf)))
        while True:
            end = self._end()
            if end > self.reached and not self._fit(end):
                continue
            if end == self.readings.times[-1]:
                return
            self._close(end)

    def _end(self) -> float:
        """The time of the last reading that the open window has room for."""
        assert self.readings is not None and self.start is not None
        times = np.unique(self.readings.times)
        leads, interval = times - self.start, float(self.flow.model.statistics.interval)
        count = max(self.length, int((leads <= (self.length - 1) * interval).sum()))
        erring = self._model_error(leads[:, None]).max(1) >= _WINDOW_ERROR  # type: ignore[arg-type]
        count = min(count, _MOST_TIMES, max(_FEWEST_TIMES, int((~erring).sum())))
        return float(times[:count][-1])

    def _fit(self, end: float) -> bool:
        """Fit the open window up to `end`. False if it had to be shortened instead."""
        self._earlier, self._local = self._local or self._earlier, None
        if self.controls is None:
            self._open(end)
        if self.guess is None and not self.closed and self.alarm is None:
            self._choose_prior(end)
        assert self.controls is not None
        controls, sound, failing = self._grow(end, self.controls)
        if failing and (wide := self._widened()) is not None:
            # The model is not to blame if the state was simply not where it was thought to be.
            narrow, reached = self.prior, self.reached
            self.prior, self.reached, self._earlier = wide, -math.inf, None
            retried = self._grow(end, wide.mean.new_zeros(wide.factor.shape[1]), give_up=True)
            if retried[2]:
                self.prior, self.reached, self._earlier = narrow, reached, None
            else:
                controls, sound, failing = retried
        if failing and self.alarm is None:
            self.alarm = self._first_contradiction(self.window(failing[0]), sound)
        if failing and self.repairs:
            controls = self._repair(self.window(end), controls, sound[0], failing)
        if failing and self._must_shorten(self.window(end), controls):
            self.controls, self.reached, self._earlier = 0 * controls, -math.inf, None
            return False
        self.controls, self.reached = controls, end
        return True

    def _repair(self, window: Window, controls: Tensor, sound: Tensor, ends: list[float]) -> Tensor:
        """The controls after an attempt at a repair. Each failure doubles the wait for the next."""
        count = len(window.readings)
        if self.past + count < self.tried + self.pause:
            return controls
        found = repaired(window, sound, ends, window.misses(controls), contradicts)
        self.tried = self.past + count
        self.pause = max(int((_RETRY - 1) * count), 0 if found else 2 * self.pause)
        if found is None:
            return controls
        self.flow, self._earlier = found.window.flow, None
        self.amplitude = max(self.amplitude, _LEFT_BY_REPAIR * found.change)
        self._estimate_noise(found.window, found.controls)
        return found.controls

    def _open(self, end: float) -> None:
        """Set the first window's prior, and a solver step that suits its readings."""
        assert self.differences is not None
        window, climate = self.window(end), self.climate
        self.differences[1] = white_noise(window.readings, window.readings.values, len(self._scale))
        if self.guess is not None:
            mean = self.flow.vectors(self.flow.model.dynamics.encode(self.guess[None]))[0]
            self.prior = Gaussian(mean, self._state_scaled(self._guess_error(mean, end)))
        window = self.window(end)
        self.controls = climate.mean.new_zeros(window.prior.factor.shape[1])
        first = window.until(window.readings.times[0])
        if not first.has_full_jacobian and first.readings.times[0] == first.start:
            self.controls = first.solve(self.controls, _STAGE_ITERATIONS)

    def _choose_prior(self, end: float) -> None:
        """Keep the prior, of a state at any time or of a start, whose best fit costs less."""
        times = np.unique(self.window(end).readings.times)[:_COMPARED_TIMES]
        if len(times) < min(2 * self.compared, _COMPARED_TIMES) or len(times) == self.compared:
            return
        if (starts := like_training_starts(self.flow)) is None:
            return
        fits = []
        for prior in None, starts:
            self.prior, self.reached, self._earlier = prior, -math.inf, None
            controls = starts.mean.new_zeros((self.prior or self.climate).factor.shape[1])
            for stage in times[np.unique([0, len(times) // 4, len(times) - 1])]:
                controls = self.window(stage).solve(controls, _STAGE_ITERATIONS)
            fits.append((self.window(times[-1]).cost(controls), self.prior, controls))
        _, self.prior, self.controls = min(fits, key=lambda each: each[0])
        self.compared = len(times)
        if times[-1] < end and not contradicts(self.window(times[-1]), self.controls):
            self.reached = float(times[-1])

    def _state_scaled(self, share: float) -> Tensor:
        """The climatology's factor, with the measured variables' part scaled down."""
        factor, example = self.climate.factor.clone(), self.flow.example
        state = factor[: example.numel()].view(-1, example.shape[-1], factor.shape[1])
        state[:, : len(self._scale)] *= share
        return factor

    def _guess_error(self, mean: Tensor, end: float) -> float:
        """The first guess's error as a share of the climatology's, from its first innovations."""
        window = self.window(end)
        times = np.unique(window.readings.times)
        window = window.until(times[min(len(times), _FEWEST_TIMES) - 1])
        draws = self.climate.mean + self.climate.draws(members(self.flow.model))
        with torch.no_grad():
            misses = window.run(mean[None])[0].square().mean()
            spread = replace(
                window,
                readings=replace(window.readings, times=0 * window.readings.times + window.start),
            )
            variance = spread.run(draws)[0].var(0).mean()
        least = _STANDARD_ERRORS * math.sqrt(2 / len(window.readings))
        return float(((misses - 1).clamp(min=least) / variance).sqrt().nan_to_num(1).clamp(max=1))

    def _widened(self) -> Gaussian | None:
        """The prior with the climatology's spread, unless it has that already."""
        if self.prior is None or self.alarm is not None:
            return None
        return Gaussian(self.prior.mean, self.climate.factor)

    def _grow(
        self, end: float, controls: Tensor, give_up: bool = False
    ) -> tuple[Tensor, tuple[Tensor, float], list[float]]:
        """Fit ever more of the window, since the cost of a long one has many local minima.

        Returns the controls, the last ones that agreed with their readings with the time that they
        reached, and the ends of the stages from the first that did not.
        """
        whole = self.window(end)
        times, ends = np.unique(whole.readings.times), list[float]()
        count = len(times)
        while count and times[count - 1] > self.reached and (not ends or count > 1):
            ends, count = [float(times[count - 1]), *ends], count // 2
        sound, failing = (controls, self.reached), list[float]()
        for stage in ends:
            if self.flow.solver is self.flow.model.solver or stage == end:
                vector = whole.prior.at(controls[None])[0]
                # A repair has found the step that its weights need.
                limit = self.flow.solver.max_step if self.amplitude else None
                self.flow = self.flow.quickened(vector, np.union1d(whole.start, times), limit)
            window = self.window(stage)
            controls = window.solve(controls, _STAGE_ITERATIONS, self._earlier)
            changed = self._estimate_noise(window, controls)
            window, last = (
                self.window(stage),
                stage == end and self.polishes and not window.has_full_jacobian,
            )
            outgrown = not self._earlier or len(window.readings) > _RETRY * len(
                self._earlier.misses
            )
            if last and outgrown and (len(failing) < 2 or self.flow.unknown):
                self._local = self._earlier = window.linearised(controls)
            if changed or (last and self._earlier):
                controls = window.solve(controls, _FINAL_ITERATIONS, self._earlier)
            if not contradicts(window, controls):
                sound, failing = (controls, stage), []
            else:
                failing.append(stage)
                if give_up and len(failing) > 1:
                    break
        if failing:
            self._local = None
        return controls, sound, failing

    def _estimate_noise(self, window: Window, controls: Tensor) -> bool:
        """Update the noise level from the misses, and say whether it has changed by much."""
        assert self.differences is not None
        before, channels = self.noise_level, len(self._scale)
        misses = window.misses(controls).cpu().numpy()
        if np.isfinite(misses).all():
            misses = misses * window.deviations[window.readings.sensors % channels]
            self.differences[1] = white_noise(window.readings, misses, channels)
        span = window.readings.times[-1] - window.start
        ratios = self._deviations(self.noise_level, span) / self._deviations(before, span)
        return bool(np.abs(np.log(ratios)).max() > math.log(_ALLOWANCE))

    def _first_contradiction(self, window: Window, sound: tuple[Tensor, float]) -> float:
        """The first time whose readings the last estimate that agreed with its own fails."""
        squares, times = window.misses(sound[0]).square().cpu().numpy(), window.readings.times
        later = np.unique(times[times > sound[1]])
        parts = (squares[times == time] for time in later)
        failed = (
            t for t, part in zip(later, parts, strict=True) if not part.mean() <= _limit(len(part))
        )
        return float(next(failed, later[-1]))

    def _must_shorten(self, window: Window, controls: Tensor) -> bool:
        """A model that stays wrong can still follow the readings, over shorter windows.

        Misses that are white in time show only that the noise level was understated.
        """
        noise = np.maximum(self.noise_level, self._white(self.noise_level))
        deviations = self._deviations(noise, window.readings.times[-1] - window.start)
        count = len(np.unique(window.readings.times))
        if min(count, self.length) <= _FEWEST_TIMES or not contradicts(
            replace(window, deviations=deviations), controls
        ):
            return False
        self.length = max(_FEWEST_TIMES, min(count, self.length) // 2)
        return True

    def _linearised(self, window: Window) -> Linearisation:
        assert self.controls is not None
        if self._local is None:
            self._local = window.linearised(self.controls)
        return self._local

    @property
    def estimate(self) -> Tensor:
        """The likeliest vector at the open window's start."""
        assert self.controls is not None
        return (self.prior or self.climate).at(self.controls[None])[0]

    def posterior(self, end: float = math.inf) -> Gaussian:
        """Laplace's approximation at the open window's start."""
        assert self.controls is not None
        window = self.window(end)
        local = self._linearised(window)
        factor = window.prior.factor[:, : local.jacobian.shape[1]] @ local.root()
        return Gaussian(self.estimate, factor)

    def stretch(self, end: float = math.inf) -> Stretch:
        """The open window's estimate."""
        window, posterior = self.window(end), self.posterior(end)
        # What the fit leaves unexplained is the model's error, made in half the window's time.
        travelled = float(self.flow.model.statistics.rate_scale.mean()) * (
            window.readings.times[-1] - window.start
        )
        unexplained = self._unexplained(window, window.start) / max(travelled / 2, 1e-300)
        count = 2 * members(self.flow.model)
        amplitude = max(self.amplitude, min(1.0, unexplained) if travelled else 0)
        return Stretch(window.start, self.flow, posterior.mean, posterior.draws(count), amplitude)

    def stretches(self) -> list[Stretch]:
        return [*self.closed, self.stretch()]

    def _unexplained(self, window: Window, since: float) -> float:
        """The RMS miss that noise does not account for, in training deviations."""
        assert self.controls is not None
        squares = 2 * robust_cost(
            window.misses(self.controls)[np.searchsorted(window.readings.times, since).item() :]
        )
        excess = float(squares.mean().nan_to_num(1e12)) - 1 - 2 * math.sqrt(2 / len(squares))
        return min(1.0, math.sqrt(max(0, excess)) * float((window.deviations / self._scale).mean()))

    def _close(self, end: float) -> None:
        """Carry the posterior to the window's end, where it is the next one's prior."""
        assert (
            self.readings is not None and self.differences is not None and self.controls is not None
        )
        window = self.window(end)
        self.closed.append(self.stretch(end))
        local = self._linearised(window)
        with torch.no_grad():
            mean = window.run(window.prior.at(self.controls[None]))[1][0]
        renewal = _RENEWAL if window.has_full_jacobian else 1
        share = max(
            float(self._model_error(end - window.start).max()),
            renewal * float((window.deviations / self._scale).min()),
            self._unexplained(window, (window.start + end) / 2),
        )
        carried = _INFLATION * local.propagator @ local.root()
        factor = torch.cat([carried, share * self.climate.factor], 1)
        # A model that blew up leaves nothing to carry, so the next window starts afresh.
        sound = mean.isfinite().all() and factor.isfinite().all()
        self.prior = Gaussian(mean, principal(factor)) if sound else None
        self.controls = mean.new_zeros((self.prior or self.climate).factor.shape[1])
        self.past += len(window.readings)
        self.readings = self.readings.where(slice(len(window.readings), None))
        self.start, self.reached, self._local, self._earlier = end, -math.inf, None, None
        self.differences[0] += self.differences[1]
        self.differences[1] = 0


def _limit(count: int) -> float:
    return _ALLOWANCE * (1 + _STANDARD_ERRORS * math.sqrt(2 / count)) + 4 / count


def contradicts(window: Window, controls: Tensor) -> bool:
    """A chi-squared test of the robust cost, which a few outliers cannot fail by themselves."""
    count = len(window.readings)
    return not 2 * window.cost(controls) / count <= _limit(count)
