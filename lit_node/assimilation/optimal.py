"""The default spreading. Its constants were chosen on the validation splits of the two flows."""

import math

import torch
from torch import Tensor

from lit_node.assimilation.background import FORGETTING, BackgroundVariance
from lit_node.assimilation.modal import ModalUpdate
from lit_node.assimilation.space import ObservationSpace
from lit_node.assimilation.spreading import Spreading, relaxation, require_solvable
from lit_node.data.geometry import bell

# In mean distances from a sensor to its nearest one, so that neighbouring kernels barely overlap.
_DEFAULT_WIDTH = 0.4
# The background correlation is a narrow Gaussian with a wide skirt, as (share, width). A single
# Gaussian falls off too quickly to reach the points between sensors.
_CORRELATION = ((0.85, 1.0), (0.15, 2.5))
# The share of the error that is finer than those kernels. It also regularises the solve.
_NUGGET = 0.1
# The bias takes on a small share of each correction, so that one correction's noise averages out,
# and decays over about twenty corrections, since a model's bias moves with the flow.
_BIAS_GAIN, _BIAS_DECAY = 0.2, 0.05
# The share of the remembered increments that is kept at each correction: a memory of about three.
_INCREMENT_MEMORY = 0.7
# How quickly the increment and the bias are damped when innovations oppose them. The bias acts
# at every snapshot, so it reacts faster. Neither falls to zero, where it would stay.
_DAMPING_RATES, _LEAST_DAMPING = (0.5, 1.0), 0.02
# Innovations count as signal only where their variance exceeds the noise by this many standard
# errors, so that noise alone leaves a good model as it is.
_SIGNIFICANCE = 2
# Widths are rounded to this many steps per doubling, so that a grid's kernel tables are reused.
_WIDTHS_PER_OCTAVE = 16


class OptimalInterpolation(Spreading):
    """Optimal interpolation with a hybrid background covariance, and bias correction.

        x += (1 - exp(-gain)) B H' (H B H' + R)^-1 (y - H x)

    B has a local part, D C D, where D^2 is the `BackgroundVariance` and C a sum of two Gaussians,
    and a part in the training data's POD modes (`ModalUpdate`). A running mean of the local
    increments estimates the model's bias, which is added at every snapshot until the next reading
    is due. The local increment and the bias are damped when later innovations oppose them.

    `width` is in mean distances from a sensor to its nearest one, so it shrinks as they crowd.
    Innovations, increments and the bias are in standard deviations of the training data.
    """

    uses_background = True

    def __init__(
        self,
        space: ObservationSpace,
        background: BackgroundVariance,
        *,
        gain: float,
        width: float | None,
        noise: float,
        interval: int,
    ) -> None:
        super().__init__(space)
        require_solvable(space)
        self.background, self.modal = background, ModalUpdate(space, background)
        self.fraction, self.noise, self.interval = relaxation(gain), noise, interval
        self.width = (width or _DEFAULT_WIDTH) * space.spacing
        self.innovation_variance, self.corrections = space.scale.new_zeros(()), 0
        self.bias = self.past_increments = torch.zeros_like(space.scale)
        self.damping = space.scale.new_ones(2)
        self._damping_rates = space.scale.new_tensor(_DAMPING_RATES)
        self._since_correction = 0

    def forecast(self, states: Tensor) -> Tensor:
        # Without readings nothing checks the bias, and it would drive the state away for ever.
        self._since_correction += 1
        if self._since_correction > self.interval:
            return states
        return states.addcmul(self.bias, self.space.scale)

    def _kernel_width(self, squared_distances: Tensor) -> float:
        spacing, others = self.space.spacing, squared_distances.clone().fill_diagonal_(torch.inf)
        nearest = others.amin(1).clamp(1e-6 * spacing**2, spacing**2).sqrt()
        octaves = math.log2(float(nearest.mean()) / spacing)
        return self.width * 2 ** (round(_WIDTHS_PER_OCTAVE * octaves) / _WIDTHS_PER_OCTAVE)

    def _noise_to_signal(self, innovations: Tensor) -> Tensor:
        """The ratio of R to H B H', from the innovations' variance, which is their sum."""
        noise = self.noise**2
        self.corrections += 1
        weight = max(FORGETTING, 1 / self.corrections)
        variance = self.innovation_variance.lerp(innovations.square().mean(), weight)
        self.innovation_variance = variance
        signal = variance - noise * (1 + _SIGNIFICANCE * math.sqrt(weight / len(innovations)))
        return noise / signal.clamp(min=1e-9 * noise + 1e-300)

    def _adapt_damping(self, sensors: Tensor, innovations: Tensor) -> None:
        """Innovations that oppose the latest increments, or the bias, show that those overshot."""
        past = torch.stack([self.past_increments[sensors], self.bias[sensors]])
        cosines = past @ innovations / (past.norm(dim=1) * innovations.norm()).clamp(min=1e-300)
        self.damping = self.damping * (cosines * self._damping_rates).exp()
        self.damping.clamp_(_LEAST_DAMPING, 1)

    def correct(self, states: Tensor, sensors: Tensor, readings: Tensor) -> Tensor:
        space, squares = self.space, self.space.squared_chords(sensors)
        variance, width = self.background.variance, self._kernel_width(squares)
        innovations = (readings - states[0, sensors]) / space.scale[sensors]
        self._adapt_damping(sensors, innovations)
        ratio, deviation = self._noise_to_signal(innovations), variance.sqrt()

        (share, near), (rest, far) = _CORRELATION
        local = bell(squares, near * width).mul_(share).add_(bell(squares, far * width), alpha=rest)
        local *= torch.outer(deviation[sensors], deviation[sensors])
        local.diagonal().add_(_NUGGET * variance[sensors] + ratio * variance[sensors].mean())
        factor = torch.linalg.cholesky_ex(local)[0]
        modal = self.modal.increment(states[0], sensors, innovations, factor)
        remainder = (innovations - modal[sensors])[:, None]
        heights = torch.cholesky_solve(remainder, factor)[:, 0] * deviation[sensors]
        spread = sum(
            share * space.kernel_sum_float32(sensors, heights, relative * width)
            for share, relative in _CORRELATION
        )
        increment = self.fraction * self.damping[0] * deviation * spread

        self.past_increments = _INCREMENT_MEMORY * self.past_increments + increment
        learning = _BIAS_GAIN * self.damping[1] * self.fraction / (1 + ratio) / self.interval
        self.bias = (1 - _BIAS_DECAY) * self.bias + learning * increment
        self._since_correction = 0
        return states + (increment + self.fraction * modal) * space.scale
