"""Which loss each epoch of gradient descent uses, and how long its segments are."""

from dataclasses import dataclass

from lit_node.training.method import Settings

# Snapshots in a time difference.
STENCIL = 5
# Hidden states need whole trajectories, which are cut at this many intervals to bound the cost.
_LONGEST = 500
# The share of the epochs that match time differences, and their number if there is no last epoch.
_DERIVATIVE_SHARE, _OPEN_ENDED = 0.8, 4
# The epochs over which segments grow by default.
_RAMP = 2


@dataclass(frozen=True)
class Curriculum:
    """First match time differences, then roll out segments that grow geometrically in length.

    `longest` is the number of intervals in the longest training trajectory.
    """

    settings: Settings
    longest: int
    hidden: bool

    @property
    def intervals(self) -> int:
        """In a segment of full length."""
        if self.settings.rollout_length:
            return self.settings.rollout_length
        return max(1, min(self.longest, _LONGEST)) if self.hidden else 1

    def derivative_epochs(self, epochs: int) -> int:
        # Time differences say nothing of hidden states.
        if self.hidden:
            return 0
        if self.settings.derivative_epochs is not None:
            return self.settings.derivative_epochs
        return round(_DERIVATIVE_SHARE * epochs) or _OPEN_ENDED

    def snapshots(self, epoch: int, epochs: int) -> int:
        """How many snapshots this epoch's segments hold."""
        elapsed, ramp = epoch - self.derivative_epochs(epochs), self.settings.ramp_epochs
        if elapsed < 0:
            return min(STENCIL, self.longest + 1)
        ramp = _RAMP if ramp is None else ramp
        return 1 + round(self.intervals ** min(1, elapsed / ramp if ramp else 1))
