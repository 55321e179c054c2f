"""The default: sensors go where error is expected, and their news spreads by that expectation.

The constants were tuned on the validation split of the symmetric vortex pair.
"""

import math

import torch
from torch import Tensor

from lit_node.assimilation.method import Setting
from lit_node.assimilation.policies import Policy
from lit_node.assimilation.spreading import Spreading

_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2
# The variance that every point keeps, of a mean of one, so that none goes unwatched.
_FLOOR = 0.005
# In sensor spacings.
_BLUR = 0.25
# The weight of the newest readings in running means.
_NEWS = 0.15
# Sensor density grows as the variance to this power.
_CROWDING = 0.8
# Gaussians that make up the error's correlation: (share, width).
_SCALES = ((0.85, 1.0), (0.15, 2.5))
# Error on scales finer than those.
_NUGGET = 0.1
# The model's bias takes on this share of each correction, and forgets at this rate.
_BIAS_GAIN, _BIAS_DECAY = 0.2, 0.05


class ExpectedError:
    """The shape of the error's variance over (point, channel), in standard deviations squared.

    Half comes from the right-hand side, over the window (the energy of its POD) and at this
    instant. Half comes from the gaps that the sensors have lately found.
    """

    def __init__(self, setting: Setting) -> None:
        self.setting, self.count = setting, 0
        self.recent = self.latest = self.surprise = torch.zeros_like(setting.scale)

    def see(self, rate: Tensor) -> None:
        self.count += 1
        self.latest = (rate / self.setting.scale).square()
        self.recent = self.recent.lerp(self.latest, 1 / min(self.count, self.setting.method.window))

    def hear(self, sensors: Tensor, gaps: Tensor) -> None:
        setting = self.setting
        excess = (gaps / setting.scale[sensors]).square() - 1.5 * setting.method.noise**2
        heights = torch.stack([excess, torch.ones_like(gaps)])
        squares, cover = setting.kernel_sum(sensors, heights, 1.4 * _BLUR * setting.spacing)
        change = (squares - cover * self.surprise) / cover.clamp(min=1)
        self.surprise = self.surprise + _NEWS * change

    def variance(self) -> Tensor:
        setting = self.setting
        activity = (self.recent + self.latest).reshape(-1, setting.channels)
        activity = setting.geometry.smooth(activity, _BLUR * setting.spacing).flatten()
        parts = torch.stack([activity, self.surprise.clamp(min=0)]) * setting.usable
        shapes = parts / parts.mean(1, keepdim=True).clamp(min=1e-300)
        return (shapes.mean(0) + _FLOOR) * setting.usable


class Adaptive(Policy):
    """Cuts a tour of the domain into stretches of equal expected error, with a sensor in each.

    The sensors slide along their stretches from one correction to the next, so they seldom
    repeat. No ranking is involved: a small change moves a sensor to a neighbour at most.
    """

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.expected, self.phase = ExpectedError(setting), 0.0
        channels = torch.arange(setting.channels)[:, None]
        tour = (setting.geometry.tour * setting.channels + channels).flatten().to(setting.device)
        self.tour = tour[setting.usable[tour]]

    def see(self, rate: Tensor) -> None:
        self.expected.see(rate)

    def hear(self, sensors: Tensor, gaps: Tensor) -> None:
        self.expected.hear(sensors, gaps)

    def select(self) -> Tensor:
        budget = self.setting.budget
        running = (self.expected.variance()[self.tour] ** _CROWDING).cumsum(0)
        self.phase = (self.phase + _GOLDEN_RATIO) % 1
        ranks = torch.arange(budget, device=running.device)
        marks = (ranks.double() + self.phase) * (running[-1] / budget)
        # Sensors that fall on one point move on to the next free ones.
        offsets = (torch.searchsorted(running, marks) - ranks).cummax(0).values
        return self.tour[offsets.clamp(max=len(self.tour) - budget) + ranks]


class OptimalInterpolation(Spreading):
    """The Kalman update for a covariance shaped by the expected error, and a running estimate of
    the model's bias, which is added at every snapshot.

    `width` is in mean distances from a sensor to its nearest, so it follows their crowding.
    """

    default_width = 0.4

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.expected, self.bias = ExpectedError(setting), torch.zeros_like(setting.scale)
        self.gap_variance, self.corrections = setting.scale.new_zeros(()), 0

    def see(self, rate: Tensor) -> None:
        self.expected.see(rate)

    def forecast(self, states: Tensor) -> Tensor:
        return states + self.bias

    def _width(self, sensors: Tensor) -> float:
        setting = self.setting
        points, channel = sensors // setting.channels, sensors % setting.channels
        squares = setting.geometry.squared_distances(points, points)
        squares = squares.masked_fill((channel[:, None] != channel) | (squares == 0), torch.inf)
        crowding = float(squares.amin(1).sqrt().clamp(max=setting.spacing).mean()) / setting.spacing
        # Rounded, so that a grid's kernel tables can be used again.
        return self.width * 2 ** (round(16 * math.log2(crowding)) / 16)

    def _noise_to_signal(self, gaps: Tensor) -> Tensor:
        """Only what clearly exceeds the noise counts as signal, so noise leaves a good model be."""
        noise = self.setting.method.noise**2
        self.corrections += 1
        weight = max(_NEWS, 1 / self.corrections)
        self.gap_variance = self.gap_variance.lerp(gaps.square().mean(), weight)
        signal = self.gap_variance - noise * (1 + 2 * math.sqrt(weight / len(gaps)))
        return noise / signal.clamp(min=1e-9 * noise + 1e-300)

    def correct(self, states: Tensor, sensors: Tensor, readings: Tensor) -> Tensor:
        setting, gaps = self.setting, readings - states[0, sensors]
        variance, width = self.expected.variance(), self._width(sensors)
        self.expected.hear(sensors, gaps)
        ratio = self._noise_to_signal(gaps / setting.scale[sensors])

        matrix = (_NUGGET + ratio * variance[sensors].mean() / variance[sensors]).diag()
        for share, factor in _SCALES:
            matrix += share * setting.kernel_between(sensors, factor * width)
        deviation = variance.sqrt() * setting.scale
        heights = torch.linalg.solve(matrix, gaps / deviation[sensors])
        spread = sum(
            share * setting.kernel_sum(sensors, heights, factor * width)
            for share, factor in _SCALES
        )
        increment = self.fraction * deviation * spread
        learning = _BIAS_GAIN * self.fraction / (1 + ratio) / setting.method.interval
        self.bias = (1 - _BIAS_DECAY) * self.bias + learning * increment
        return states + increment
