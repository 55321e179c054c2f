"""Paths that need no initial state: the mean, a periodic cycle, and interpolation between runs."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product

import numpy as np
import torch
from scipy.interpolate import CubicSpline, make_interp_spline
from scipy.optimize import minimize_scalar
from scipy.signal import find_peaks

from lit_node.data.clock import Clock
from lit_node.evaluation.reduced.projection import Projection, Series, evenly
from lit_node.numerics.reduced import InputMap, Reference, radial_features

_HARMONICS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48)
# With this many knots to a wave, a cubic spline follows it to about one part in a million.
_KNOTS_PER_WAVE = 40
# A period shows only in a record that is this many times as long.
_FEWEST_CYCLES = 1.5
# A cycle that explains less of the variance than this changes the error by only 5%.
_EXPLAINED = 0.1
# The period is sought in the leading modes at a sample of times, on a grid of limited length.
_LEADING, _SAMPLED, _GRID, _PADDING = 8, 2048, 2**16, 4
# Linear, cubic and quintic splines, as (power of the distance, degree of the polynomial part).
_ORDERS = ((1, 0), (3, 1), (5, 2))
_SMOOTHINGS = (0, 1e-2, 1, 1e2)
# Limits on the splines through the runs, which a checkpoint may have to hold.
_SPLINE_VALUES, _FEWEST_KNOTS, _RUNS = 2**21, 64, 256


def constant_inputs(series: Sequence[Series]) -> np.ndarray:
    """Which inputs keep one value within each run, and differ between the runs."""
    within = np.max([np.ptp(each.inputs, axis=0) for each in series], 0)
    # A static field's coefficients may differ by round-off.
    return within < 1e-9 * np.ptp([each.inputs[0] for each in series], axis=0)


def input_maps(series: Sequence[Series]) -> dict[str, InputMap]:
    """A positive parameter may act through its logarithm or, as Re does, its reciprocal."""
    inputs = torch.from_numpy(np.concatenate([each.inputs for each in series]))
    positive = torch.from_numpy(constant_inputs(series)) & (inputs > 0).all(0)
    maps = {}
    for name, power in ({"log": 0, "reciprocal": -1} if positive.any() else {}).items():
        maps[name] = torch.where(positive, power, 1).double()
    maps["plain"] = torch.ones(len(positive)).double()

    def scaled(powers: torch.Tensor) -> InputMap:
        changed = InputMap(powers, 0 * powers, 1 + 0 * powers).apply(inputs)
        low, high = changed.amin(0), changed.amax(0)
        return InputMap(
            powers, (low + high) / 2, torch.where(high > low, (high - low) / 2, math.inf)
        )

    return {name: scaled(powers) for name, powers in maps.items()}


def _through(knots: np.ndarray, values: np.ndarray, inputs: int, period: float = 0) -> Reference:
    """Splines through values (knot, spline, mode), blended into their mean."""
    spline = CubicSpline(knots - knots[0], values, bc_type="periodic" if period else "not-a-knot")
    powers = np.diff(knots)[:, None] ** np.arange(4)
    cubics, count = spline.c[::-1].swapaxes(0, 1) * powers[..., None, None], values.shape[1]
    blend = np.zeros((count + math.comb(inputs + 2, 2), count))
    blend[count] = 1 / count
    parts = knots, cubics, period, np.zeros(inputs), np.zeros((count, inputs)), 1, blend
    return Reference(*(torch.tensor(np.array(each, dtype=np.float64)) for each in parts))


def mean(projection: Projection) -> Reference:
    inputs = projection.inputs
    return _through(np.arange(2.0), np.zeros((2, 1, projection.modes)), inputs)


def cycles(projection: Projection) -> Iterator[tuple[Reference, dict[str, float]]]:
    """Fourier series in time, by least squares, for each likely period and number of harmonics."""
    times = np.concatenate([each.times for each in projection.series])
    values = np.concatenate([each.coefficients for each in projection.series])
    origin, inputs = times.min(), projection.inputs
    times = times - origin

    def allowed(frequency: float) -> list[int]:
        """Below the Nyquist frequency, and with two snapshots to each coefficient."""
        most = min(0.49 / (frequency * projection.interval), (len(times) - 2) / 4)
        return [count for count in _HARMONICS if count <= most]

    rows = np.random.default_rng(0).permutation(len(times))[:_SAMPLED]
    known = [1 / each for each in _calendar_periods(projection.layout.clock) if each <= times.max()]
    frequencies = [each for each in known if allowed(each)]
    for peak in _peaks(times, values[:, :_LEADING], projection.interval):
        # A record of a few years cannot tell the year from a period near it.
        if allowed(peak) and all(abs(peak - each) > 0.5 / times.max() for each in frequencies):
            harmonics = min(16, allowed(peak)[-1])
            frequencies.append(_refined(peak, harmonics, times[rows], values[rows, :_LEADING]))
    for frequency in filter(allowed, frequencies):
        if not _repeats(times[rows] * frequency, values[rows], min(3, allowed(frequency)[-1])):
            continue
        waves = _waves(times * frequency, allowed(frequency)[-1])
        gram, moments = waves.T @ waves, waves.T @ values
        for count in allowed(frequency):
            own = slice(2 * count + 1)
            amplitudes = np.linalg.lstsq(gram[own, own], moments[own], rcond=1e-4)[0]
            phases = np.linspace(0, 1, min(_KNOTS_PER_WAVE * count, 512) + 1)
            path = (_waves(phases % 1, count) @ amplitudes)[:, None]
            reference = _through(origin + phases / frequency, path, inputs, 1 / frequency)
            yield reference, {"period": float(1 / frequency), "harmonics": count}


def _repeats(phases: np.ndarray, values: np.ndarray, harmonics: int) -> bool:
    """Whether waves fitted to the even cycles explain a fair share of the odd ones.

    Runs that share their times would otherwise let any transient pass for a cycle.
    """
    waves, odd = _waves(phases, harmonics), phases % 2 >= 1
    amplitudes = np.linalg.lstsq(waves[~odd], values[~odd], rcond=1e-2)[0]
    missed = np.square(values[odd] - waves[odd] @ amplitudes).sum()
    return (
        missed < (1 - _EXPLAINED) * np.square(values[odd] - values[odd].mean(0)).sum()
        if odd.any()
        else False
    )


def _calendar_periods(clock: Clock) -> list[float]:
    """The year, the week and the day, if the times are dates."""
    lengths = [Clock(unit, clock.calendar).seconds or 0 for unit in ("year", "week", "day")]
    return [each / clock.seconds for each in lengths] if clock.dated and clock.seconds else []


def _waves(phases: np.ndarray, harmonics: int) -> np.ndarray:
    """1, and then the cosine and sine of each harmonic."""
    turns = np.exp(2j * np.pi * phases[:, None] * np.arange(1, harmonics + 1))
    return np.c_[np.ones(len(phases)), turns.view(np.float64)]


def _peaks(times: np.ndarray, values: np.ndarray, interval: float) -> list[float]:
    """The two highest peaks of Schuster's periodogram, and fundamentals that the first may have."""
    span = times.max()
    step = max(interval, span / _GRID)
    line = np.c_[np.ones(len(times)), times / span]
    grid = np.zeros((_PADDING * (round(span / step) + 1), values.shape[1]))
    detrended = values - line @ np.linalg.lstsq(line, values)[0]
    np.add.at(grid, np.round(times / step).astype(int), detrended)
    power = np.square(abs(np.fft.rfft(grid, axis=0))).sum(1)
    frequencies, peaks = np.fft.rfftfreq(len(grid), step), find_peaks(power)[0]
    peaks = peaks[frequencies[peaks] * span >= _FEWEST_CYCLES]
    highest = frequencies[peaks[np.argsort(-power[peaks])[:2]]]
    found = np.r_[highest, highest[:1] / 2, highest[:1] / 3]
    return [float(each) for each in found if each * span >= _FEWEST_CYCLES]


def _refined(frequency: float, harmonics: int, times: np.ndarray, values: np.ndarray) -> float:
    """The nearby frequency that fits best: first of a few harmonics, and then of them all."""

    def misfit(count: int, shift: float) -> float:
        waves = _waves(times * (frequency + shift), count)
        amplitudes = np.linalg.lstsq(waves.T @ waves, waves.T @ values, rcond=1e-4)[0]
        return float(np.square(values - waves @ amplitudes).sum())

    for count in sorted({min(3, harmonics), harmonics}):
        reach = 0.5 / (count * np.ptp(times))
        search = {"bounds": (-reach, reach), "options": {"xatol": 1e-4 * reach}}
        frequency += minimize_scalar(partial(misfit, count), **search).x
    return frequency


def interpolations(
    projection: Projection, maps: dict[str, InputMap]
) -> Iterator[tuple[Reference, InputMap, dict[str, float | str]]]:
    """At each time, the training runs' mean, and polyharmonic splines through them by their inputs.

    The weights of the runs solve [K + smoothing I, P; P', 0], for the kernel K between the runs'
    inputs and the polynomial terms P.
    """
    per_knot = 4 * projection.modes
    runs = evenly(projection.series, min(_RUNS, _SPLINE_VALUES // (per_knot * _FEWEST_KNOTS)))
    starts, ends = np.array([each.times[[0, -1]] for each in runs]).T
    covered = all(trial.times[trial.rows[1]] <= ends.max() for trial in projection.trials)
    if len(runs) < 2 or starts.max() >= ends.min() or not covered:
        return
    count = min(max(len(each.times) for each in runs), _SPLINE_VALUES // (per_knot * len(runs)))
    knots = np.unique(evenly(np.sort(np.concatenate([each.times for each in runs])), count))  # type: ignore[arg-type]
    paths = [
        make_interp_spline(run.times, run.coefficients, 1)(knots.clip(*run.times[[0, -1]]))
        for run in runs
    ]
    average = _through(knots, np.stack(paths, 1), projection.inputs)
    yield average, maps["plain"], {"spline": "none"}
    used, size = torch.from_numpy(constant_inputs(runs)).double(), len(runs)
    if not used.any():
        return
    parameters = torch.from_numpy(np.stack([run.inputs[0] for run in runs]))
    for (name, inputs), (order, degree) in product(maps.items(), _ORDERS):
        centres = inputs.apply(parameters) * used
        features = radial_features(centres, centres, torch.tensor(order)).numpy()
        width = size + math.comb(len(used) + degree, degree)
        for smoothing in _SMOOTHINGS:
            system = np.zeros((width, width))
            system[:size], system[size:, :size] = features[:, :width], features[:, size:width].T
            # With this sign the kernel is conditionally positive definite.
            system[:size, :size] -= (-1) ** degree * smoothing * np.eye(size)
            blend = torch.zeros_like(average.blend)
            blend[:width] = torch.from_numpy(np.linalg.pinv(system, 1e-12, True)[:, :size])
            power = torch.tensor(order).double()
            reference = average._replace(used=used, centres=centres, order=power, blend=blend)
            yield reference, inputs, {"spline": order, "smoothing": smoothing, "inputs": name}
