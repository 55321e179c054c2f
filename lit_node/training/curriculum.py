"""Which loss each epoch of gradient descent uses, and how long its segments are."""

from dataclasses import dataclass

from lit_node.training.method import Settings

# Snapshots in a time difference.
STENCIL = 5
# An untrained model can follow a segment of this many intervals without blowing up.
_SHORT = 16
# Time differences teach a wrong field once the noise is this share of the change per interval.
_NOISY = 0.05
# A segment is long enough when its change is this many times the noise.
_SIGNAL_TO_NOISE = 50
# Hidden states need whole trajectories, which are cut at this many intervals to bound the cost.
_LONGEST = 500
# The share of the epochs that match time differences, and the most of them for noisy data.
_DERIVATIVE_SHARE, _NOISY_EPOCHS = 0.8, 4


def intervals_above_noise(noise_level: float, longest: int) -> int:
    """The intervals over which the change stands far above the noise, of `longest` available."""
    return max(1, min(round(_SIGNAL_TO_NOISE * noise_level), longest // 2, _SHORT))


@dataclass(frozen=True)
class Curriculum:
    """First match time differences, then roll out segments that grow geometrically in length.

    `longest` is the number of intervals in the longest training trajectory.
    """

    settings: Settings
    noise_level: float
    longest: int
    hidden: bool

    @property
    def intervals(self) -> int:
        """In a segment of full length."""
        if self.settings.rollout_length:
            return self.settings.rollout_length
        if self.hidden:
            return max(1, min(self.longest, _LONGEST))
        return intervals_above_noise(self.noise_level, self.longest)

    def derivative_epochs(self, epochs: int) -> int:
        # Time differences say nothing of hidden states.
        if self.hidden:
            return 0
        if self.settings.derivative_epochs is not None:
            return self.settings.derivative_epochs
        most = round(_DERIVATIVE_SHARE * epochs) or _NOISY_EPOCHS
        return min(_NOISY_EPOCHS, most) if self.noise_level > _NOISY else most

    def snapshots(self, epoch: int, epochs: int) -> int:
        """How many snapshots this epoch's segments hold."""
        elapsed, ramp = epoch - self.derivative_epochs(epochs), self.settings.ramp_epochs
        if elapsed < 0:
            return min(STENCIL, self.longest + 1)
        if ramp is None:
            ramp = 2 if self.intervals > _SHORT or self.hidden else 0
        return 1 + round(self.intervals ** min(1, elapsed / ramp if ramp else 1))
