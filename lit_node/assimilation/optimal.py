"""The default spreading. Its constants were tuned on the two flows' validation splits."""

import math

import torch
from torch import Tensor

from lit_node.assimilation.expected import NEWS
from lit_node.assimilation.setting import Setting
from lit_node.assimilation.spreading import Spreading
from lit_node.data.geometry import bell

# Gaussians that make up the local error's correlation: (share, width).
_SCALES = ((0.85, 1.0), (0.15, 2.5))
# Error on scales finer than those.
_NUGGET = 0.1
# The model's bias takes on this share of each correction, and forgets at this rate.
_BIAS_GAIN, _BIAS_DECAY = 0.2, 0.05
# How much of the error may lie in the training data's patterns, against the local part.
_PATTERN_SHARES = (0.1, 1, 10, 100, 1000)
# Patterns reach far from any sensor, so they must win by this much likelihood per sensor.
_PATTERN_TOLL = 0.2


class OptimalInterpolation(Spreading):
    """The Kalman update for an error that is partly local, and partly in the training data's
    patterns; and a running estimate of the model's bias, which is added at every snapshot.

    The readings judge each part. The patterns get the share that makes the gaps likeliest, and
    the local part and the bias are turned down when new gaps undo them.

    `width` is in mean distances from a sensor to its nearest, so it follows their crowding.
    """

    default_width = 0.4

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.gap_variance, self.corrections = setting.scale.new_zeros(()), 0
        # These and all that follows are in standard deviations.
        self.bias = self.recent = torch.zeros_like(setting.scale)
        self.credit = setting.scale.new_ones(2)
        statistics = setting.statistics
        self.patterns = statistics.patterns[statistics.pattern_sizes > 0]
        self.pattern_weights = statistics.pattern_sizes[: len(self.patterns), None].double().sqrt()
        self.shares = setting.scale.new_tensor(_PATTERN_SHARES)
        self.evidence = torch.zeros_like(self.shares)

    def forecast(self, states: Tensor) -> Tensor:
        return states.addcmul(self.bias, self.setting.scale)

    def _width(self, squares: Tensor) -> float:
        spacing, others = self.setting.spacing, squares.clone().fill_diagonal_(torch.inf)
        crowding = (
            float(others.amin(1).clamp(1e-6 * spacing**2, spacing**2).sqrt().mean()) / spacing
        )
        # Rounded, so that a grid's kernel tables can be used again.
        return self.width * 2 ** (round(16 * math.log2(crowding)) / 16)

    def _noise_to_signal(self, gaps: Tensor) -> Tensor:
        """Only what clearly exceeds the noise counts as signal, so noise leaves a good model be."""
        noise = self.setting.method.noise**2
        self.corrections += 1
        weight = max(NEWS, 1 / self.corrections)
        self.gap_variance = self.gap_variance.lerp(gaps.square().mean(), weight)
        signal = self.gap_variance - noise * (1 + 2 * math.sqrt(weight / len(gaps)))
        return noise / signal.clamp(min=1e-9 * noise + 1e-300)

    def _judge(self, sensors: Tensor, gaps: Tensor) -> None:
        """Gaps that oppose the latest corrections, or the bias, show that those went too far."""
        past = torch.stack([self.recent[sensors], self.bias[sensors]])
        agreement = past @ gaps / (past.norm(dim=1) * gaps.norm()).clamp(min=1e-300)
        self.credit = (self.credit * (agreement * gaps.new_tensor([0.5, 1])).exp()).clamp(0.02, 1)

    def _pattern_part(self, state: Tensor, sensors: Tensor, gaps: Tensor, factor: Tensor) -> Tensor:
        """`factor` is the Cholesky factor of the local covariance at the sensors."""
        if not len(self.patterns):
            return torch.zeros_like(state)
        anomaly = (state - self.setting.statistics.mean_field.flatten()) / self.setting.scale
        # If the truth keeps to the patterns, the rest of the state is error too.
        held = self.patterns @ anomaly.to(self.patterns) @ self.patterns
        rest = (anomaly - held) * self.setting.usable
        columns = self.patterns[:, sensors] * self.pattern_weights
        scaling = factor.norm() / columns.norm().clamp(min=1e-30)
        stacked = torch.cat([columns * scaling, torch.stack([gaps + rest[sensors], gaps])])
        whitened = torch.linalg.solve_triangular(factor, stacked.T, upper=False)
        basis, target, plain = whitened[:, :-2], whitened[:, -2], whitened[:, -1]
        strengths, axes = torch.linalg.eigh(basis.T @ basis)
        along = axes.T @ (basis.T @ target)
        growth = 1 + self.shares[:, None] * strengths.clamp(min=0)
        estimates = self.shares[:, None] * along / growth
        unexplained = (target @ target - estimates @ along).clamp(min=1e-300)
        # The log of each share's odds against a purely local error.
        fit = (unexplained / (plain @ plain).clamp(min=1e-300)).log() / 2 + _PATTERN_TOLL
        self.evidence = (1 - NEWS) * self.evidence - len(gaps) * fit - growth.log().sum(1) / 2
        chances = torch.nn.functional.pad(self.evidence, (1, 0)).softmax(0)[1:]
        amounts = scaling * (axes @ (chances @ estimates)) * self.pattern_weights[:, 0]
        return self._bounded(amounts.to(self.patterns) @ self.patterns - chances.sum() * rest, gaps)

    def _bounded(self, change: Tensor, gaps: Tensor) -> Tensor:
        """Sensors that barely see a pattern would infer a huge one. But they sit where the error
        is large, and a channel that hardly moves hardly errs."""
        by_channel = change.view(-1, self.setting.channels)
        activity = self.setting.expected.recent.view_as(by_channel).mean(0) + 1e-300
        allowed = gaps.square().mean() * (4 * activity / activity.max()).clamp(max=1)
        excess = by_channel.square().mean(0) / allowed.clamp(min=1e-300)
        return (by_channel * excess.clamp(min=1).rsqrt()).flatten()

    def correct(self, states: Tensor, sensors: Tensor, readings: Tensor) -> Tensor:
        setting, squares = self.setting, self.setting.squared_chords(sensors)
        variance, width = setting.expected.variance, self._width(squares)
        gaps = (readings - states[0, sensors]) / setting.scale[sensors]
        self._judge(sensors, gaps)
        ratio, deviation = self._noise_to_signal(gaps), variance.sqrt()

        (share, near), (rest, far) = _SCALES
        local = bell(squares, near * width).mul_(share).add_(bell(squares, far * width), alpha=rest)
        local *= torch.outer(deviation[sensors], deviation[sensors])
        local.diagonal().add_(_NUGGET * variance[sensors] + ratio * variance[sensors].mean())
        factor = torch.linalg.cholesky_ex(local)[0]
        patterned = self._pattern_part(states[0], sensors, gaps, factor)
        left = (gaps - patterned[sensors])[:, None]
        heights = torch.cholesky_solve(left, factor)[:, 0] * deviation[sensors]
        spread = sum(share * setting.rough_sum(sensors, heights, k * width) for share, k in _SCALES)
        change = self.fraction * self.credit[0] * deviation * spread

        self.recent = 0.7 * self.recent + change
        learning = (
            _BIAS_GAIN * self.credit[1] * self.fraction / (1 + ratio) / setting.method.interval
        )
        self.bias = (1 - _BIAS_DECAY) * self.bias + learning * change
        return states + (change + self.fraction * patterned) * setting.scale
