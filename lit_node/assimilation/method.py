"""The options of one nudged rollout, and the policy and spreading that they name."""

import math
from dataclasses import dataclass
from functools import cache
from inspect import Parameter, signature
from typing import Any, Literal, get_args

from lit_node.assimilation import policies, spreading
from lit_node.assimilation.adaptive import Adaptive
from lit_node.assimilation.background import BackgroundVariance
from lit_node.assimilation.enkf import EnsembleKalman
from lit_node.assimilation.optimal import OptimalInterpolation
from lit_node.support.errors import require, require_at_least, require_positive

PolicyName = Literal["none", "deim", "deim_kde", "random", "uniform", "top_rhs", "adaptive"]
SpreadingName = Literal["none", "rbf", "enkf", "optimal"]

POLICIES: dict[str, type[policies.Policy]] = {
    "deim": policies.Deim,
    "deim_kde": policies.DeimKde,
    "random": policies.Random,
    "uniform": policies.Uniform,
    "top_rhs": policies.TopRhs,
    "adaptive": Adaptive,
}
SPREADINGS: dict[str | None, type[spreading.Spreading]] = {
    "none": spreading.Pointwise,
    "rbf": spreading.Rbf,
    "enkf": EnsembleKalman,
    "optimal": OptimalInterpolation,
}
_MAX_MEMBERS = 10_000
# Whole numbers become indices and seeds, which have 64 bits.
_MAX_COUNT = 2**62


@dataclass(frozen=True)
class Method:
    """Where to observe, how to spread what is seen, and when.

    Each policy and spreading takes the options that its constructor names, and ignores the rest.
    Lengths are in sensor spacings: the distance between sensors that cover the domain evenly.

    Args:
        policy: Where the sensors go. none is the free rollout.
        spreading: How an innovation at a sensor reaches other points. By default, optimal for the
            adaptive policy and none for the others.
        gain: The paper's gamma times the snapshot interval. A correction closes 1 - exp(-gain)
            of the innovation at a sensor. The EnKF does not use it.
        budget: The number of sensors. By default, one for every 64 values in a state, up to 256.
        window: The number of right-hand sides that a policy remembers.
        modes: The number of modes that DEIM takes from them. By default all, as in the paper.
        bandwidth: The width of the KDE's kernel.
        kde: Whether to take the densest points or to draw them from the density.
        width: The width of the spreading's kernel, or of the EnKF's localisation.
        ridge: The RBF's regularisation, which is added to the diagonal of its matrix.
        interval: The number of snapshots from one correction to the next.
        moving: False fixes the sensors where the policy would put them for the free rollout.
        noise: The noise level of a reading, in its channel's standard deviations over the
            training data.
        missing: The chance that a reading is lost.
        members: The size of the EnKF's ensemble, up to 10,000.
        inflation: The factor on the ensemble's anomalies after each analysis.
        model_noise: What the EnKF adds to each member per snapshot, as a fraction of the
            training data's RMS change per snapshot.
        initial_spread: The spread of the EnKF's members about the first state, in the units of
            `noise`.
        seed: The seed of random sensors, noise and ensembles.
    """

    policy: PolicyName = "adaptive"
    spreading: SpreadingName | None = None
    gain: float = 3.0
    budget: int | None = None
    window: int = 32
    bandwidth: float = 0.5
    kde: Literal["ranked", "sampled"] = "sampled"
    width: float | None = None
    ridge: float = 0.1
    interval: int = 1
    moving: bool = True
    noise: float = 0.0
    missing: float = 0.0
    members: int = 20
    inflation: float = 1.02
    model_noise: float = 0.3
    initial_spread: float = 0.0
    seed: int = 0
    modes: int | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            require(
                isinstance(value, str) == (name in ("policy", "spreading", "kde")) or value is None,
                f"{name} cannot be {value!r}. See `Method` for its values.",
            )
            if isinstance(value, int | float) and (name, value) != ("gain", math.inf):
                require(not value > _MAX_COUNT, f"{name} is {value}, which is too large. Lower it.")
        if self.spreading is None:
            object.__setattr__(
                self, "spreading", "optimal" if self.policy == "adaptive" else "none"
            )
        for name, choices in (
            ("policy", get_args(PolicyName)),
            ("spreading", get_args(SpreadingName)),
            ("kde", ("ranked", "sampled")),
        ):
            value = getattr(self, name)
            require(
                value in choices, f"Unknown {name} {value!r}. Choose from {', '.join(choices)}."
            )
        require_at_least(0, gain=self.gain, noise=self.noise, missing=self.missing, seed=self.seed)
        require_at_least(0, model_noise=self.model_noise, initial_spread=self.initial_spread)
        require_at_least(0 if self.policy == "none" else 1, budget=self.budget)
        require_at_least(1, window=self.window, interval=self.interval, modes=self.modes)
        require_at_least(1, inflation=self.inflation)
        require_at_least(2, members=self.members)
        require_positive(bandwidth=self.bandwidth, width=self.width, ridge=self.ridge)
        require(self.missing <= 1, f"missing is {self.missing}; give a chance between 0 and 1.")
        require(
            self.members <= _MAX_MEMBERS,
            f"members is {self.members}, and the limit is {_MAX_MEMBERS}. Lower it.",
        )

    def settings_of(self, kind: type) -> dict[str, Any]:
        """The options that the constructor of a policy or a spreading takes."""
        return {name: getattr(self, name) for name in _setting_names(kind)}

    def used(self) -> dict[str, Any]:
        """The options that have an effect on this rollout."""
        if self.policy == "none":
            return {"policy": "none"}
        policy = POLICIES[self.policy]
        names = ["policy", "spreading", "budget", "interval", "noise", "missing"]
        names += ["moving"] * policy.moves + ["seed"] * bool(self.noise or self.missing)
        for part in policy, SPREADINGS[self.spreading]:
            names += self.settings_of(part)
            names += _setting_names(BackgroundVariance) * part.uses_background
            names += ["seed"] * part.is_random(**self.settings_of(part))
        return {name: getattr(self, name) for name in names}

    def canonical(self) -> "Method":
        """The same method, with the options that have no effect at their defaults."""
        return Method(**self.used())


@cache
def _setting_names(kind: type) -> list[str]:
    parameters = signature(kind).parameters.values()
    return [each.name for each in parameters if each.kind is Parameter.KEYWORD_ONLY]


FREE = Method("none")
