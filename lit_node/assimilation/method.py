"""The settings of one corrected rollout."""

from dataclasses import dataclass, replace
from typing import Literal, get_args

from lit_node.support.errors import require, require_at_least, require_positive

PolicyName = Literal["none", "deim", "deim_kde", "random", "uniform", "top_rhs", "adaptive"]
SpreadingName = Literal["none", "rbf", "enkf", "optimal"]


@dataclass(frozen=True)
class Method:
    """Where to observe, how to spread what is seen, and when.

    Lengths are in sensor spacings: the distance between sensors that cover the domain evenly.

    Args:
        policy: Where the sensors go. none is the free rollout.
        spreading: How a sensor's news reaches other points. By default, optimal for the adaptive
            policy and none for the others.
        gain: The paper's gamma times the snapshot interval. A correction closes 1 - exp(-gain)
            of the gap at a sensor. The EnKF has no use for it.
        budget: Sensors. By default, one for every 64 values in a state, up to 256.
        window: Right-hand sides that a policy remembers.
        modes: That DEIM takes from them. By default all, as in the paper.
        bandwidth: Of the KDE.
        kde: Whether to take the densest points or to draw them from the density.
        width: Of the spreading's kernel, or of the EnKF's localisation.
        ridge: Added to the RBF matrix's diagonal, so that close sensors cannot overshoot.
        interval: Snapshots from one correction to the next.
        moving: False fixes the sensors where the policy would put them for the free rollout.
        noise: Of each reading, in the channel's standard deviations over the training data.
        missing: The chance that a reading is lost.
        members: Of the EnKF's ensemble.
        inflation: Factor on the ensemble's anomalies after each analysis.
        model_noise: What the EnKF adds to each member per snapshot, as a fraction of the
            training data's RMS change per snapshot.
        initial_spread: Of the EnKF's members about the first state, in the units of `noise`.
        seed: Of random sensors, noise and ensembles.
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

    @property
    def expects(self) -> bool:
        """Whether it keeps track of where the error is expected."""
        return self.policy == "adaptive" or self.spreading == "optimal"

    @property
    def remembers(self) -> bool:
        """Whether `window` has any effect."""
        return self.policy in ("deim", "deim_kde") or self.expects

    def essence(self) -> "Method":
        """With the settings that have no effect at their defaults."""
        if self.policy == "none":
            return FREE
        ensemble, kde = self.spreading == "enkf", self.policy == "deim_kde"
        draws = self.policy == "random" or (kde and self.kde == "sampled")
        used = {
            "gain": not ensemble,
            "window": self.remembers,
            "modes": kde or self.policy == "deim",
            "bandwidth": kde,
            "kde": kde,
            "width": self.spreading != "none",
            "ridge": self.spreading == "rbf",
            "moving": self.policy != "uniform",
            "seed": draws or ensemble or self.noise or self.missing,
        } | dict.fromkeys(("members", "inflation", "model_noise", "initial_spread"), ensemble)
        return replace(self, **{name: getattr(Method, name) for name in used if not used[name]})

    @property
    def rows(self) -> int:
        """States that the model must step."""
        return self.members if self.spreading == "enkf" and self.policy != "none" else 1


FREE = Method("none")
