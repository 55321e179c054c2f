"""A row of the suite: a problem, the options that read it, and what its result is held to."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from lit_node.data.trajectory import Trajectory
from suite.instance import Instance

if TYPE_CHECKING:
    from suite.trial import Fit, Trial

# The states (time, *space, channel) at a trajectory's times, from its first state and its inputs.
Predictor = Callable[[Trajectory], np.ndarray]


@dataclass(frozen=True)
class Check:
    """One error, and the largest that passes.

    Args:
        target: The largest error; with `of`, the largest share of that rival's error.
        label: Tells a row's checks apart.
        score: The error of a predictor. By default, the test error in `fit`'s summary.json.
        over_cases: Joins that summary's test cases into one error.
        of: The best baseline; the better of the tuned FNO and ResNet; or one baseline, by name.
        model: The network itself, or whichever model `fit` kept.
        unit: "%" shows the error as a percentage.
    """

    target: float
    label: str = ""
    score: Callable[[Predictor, Fit], float] | None = None
    over_cases: Callable[[list[float]], float] = max
    of: Literal["baseline", "peers"] | str | None = None
    model: Literal["network", "kept"] = "network"
    unit: str = "%"


@dataclass(frozen=True)
class Score:
    """A line of the table, for one seed. `rivals` has the errors of other methods, by name."""

    label: str
    value: float
    target: float
    rivals: dict[str, float] | None = None
    unit: str = "%"
    at_least: bool = False


@dataclass(frozen=True)
class Row:
    """
    Args:
        name: What `--rows` takes, and the name of the row's folders.
        write: Writes an instance's files into its folder.
        checks: What the fit is held to.
        minutes: The longest that training should take on 2 cores.
        file: What `--data.path` gets, within the instance's folder.
        options: Further options of `fit`. Only the reader's and the split's are allowed.
        seeds: How many seeds a full run takes.
        over_seeds: Whether each seed must meet the target, or their mean.
        quick: Whether the quick tier has the row.
        one_instance: Whether the problem has only one instance, as measured data has.
        bounded: Whether to check the model over ten times the training duration.
        measure: Takes the place of the one fit and its checks, for a row that does more.
    """

    name: str
    write: Callable[[Instance], None]
    checks: tuple[Check, ...]
    minutes: float
    file: str = "data.nc"
    options: tuple[str, ...] = ()
    seeds: int = 3
    over_seeds: Literal["each", "mean"] = "each"
    quick: bool = False
    one_instance: bool = False
    bounded: bool = True
    measure: Callable[[Trial], list[Score]] | None = None

    @property
    def has_peers(self) -> bool:
        return any(check.of == "peers" for check in self.checks)
