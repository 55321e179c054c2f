"""The whole analysis, as data and as sentences."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from lit_node.explain.anomalies import find_anomalies
from lit_node.explain.behaviour import long_run
from lit_node.explain.constraints import check_constraints
from lit_node.explain.equation.distil import Distilled, distil
from lit_node.explain.equilibria import Equilibrium, find_equilibria, moving_equilibria
from lit_node.explain.sentences import sentences
from lit_node.explain.solvers import compare_solvers
from lit_node.explain.subject import Subject
from lit_node.support.errors import require, require_at_least, require_positive

# With data near less than this share of its bounding box, most of a plot shows extrapolation.
_LEAST_COVERAGE = 0.25
# Random points by which that share is measured, to within a percent.
_COVERAGE_POINTS = 4096
# The length of a long run, in durations of the data. A field's steps cost far more.
_SPANS, _FIELD_SPANS = 10, 2
# A plot of every pair of more coordinates could not be read.
_MOST_COORDINATES = 6
_BLOWS_UP = (
    "This fit failed: its rollout blows up on the data that it is meant to follow. Try more solver "
    "steps (--model.substeps), or training on longer rollouts (--model.rollout_length)."
)


@dataclass
class ExplainSettings:
    """What `explain` looks at.

    Args:
        positive: Variables that must not be negative.
        conserved: Sums that must stay constant, such as "A + 2 D".
        hold: Values of the variables that a vector field plot leaves out. Default: the first.
        triples: Variables to draw in three dimensions, such as [[A, B, C]].
        components: Principal components to show when there are more than five variables.
        probes: Show these instead: variables' names, or indices point * channels + channel.
        spans: How long the long run is, in durations of the data. Default: 10, or 2 for a field.
        starts: How many of the training trajectories' initial states get a long run.
    """

    positive: list[str] = field(default_factory=list)
    conserved: list[str] = field(default_factory=list)
    hold: dict[str, float] = field(default_factory=dict)
    triples: list[list[str]] = field(default_factory=list)
    components: int = 3
    probes: list[int | str] = field(default_factory=list)
    spans: float | None = None
    starts: int = 8

    def __post_init__(self) -> None:
        require_positive(spans=self.spans)
        require_at_least(1, components=self.components, starts=self.starts)
        require(
            max(self.components, len(self.probes)) <= _MOST_COORDINATES,
            f"Give at most {_MOST_COORDINATES} components or probes.",
        )
        require(all(len(each) == 3 for each in self.triples), "Each triple needs three variables.")

    def check_names(self, names: Sequence[str]) -> None:
        for name in [*self.hold, *(name for triple in self.triples for name in triple)]:
            require(
                name in names, f"The plots have no variable {name!r}. Choose from {list(names)}."
            )


@dataclass(frozen=True)
class Findings:
    """States are in `coordinates`: the variables, or for a field its components or probes.

    `ranges` has the data's range in each coordinate, and `failure` says why the fit is of no use.
    """

    coordinates: list[str]
    equilibria: list[Equilibrium]
    moving_equilibria: list[dict[str, Any]]
    behaviour: list[dict[str, Any]]
    constraints: list[dict[str, Any]]
    coverage: float
    doubts: list[str]
    anomalies: list[dict[str, Any]]
    solvers: dict[str, Any]
    ranges: list[float]
    failure: str | None
    distilled: Distilled = field(default_factory=Distilled)

    def as_dict(self) -> dict[str, Any]:
        content = asdict(replace(self, distilled=Distilled())) | self.distilled.as_dict()
        del content["distilled"]
        return content | {"sentences": list(sentences(content))}

    def __str__(self) -> str:
        return "\n".join(self.as_dict()["sentences"])


def analyse(subject: Subject, settings: ExplainSettings, failure: str | None = None) -> Findings:
    """`failure` is what the scores of the fit have already shown to be wrong with it."""
    settings.check_names(subject.view.names)
    constraints = check_constraints(subject, settings.positive, settings.conserved)
    coverage = float(
        subject.is_near_data(subject.view, subject.scatter(subject.view, _COVERAGE_POINTS)).mean()
    )
    doubts = [
        f"it breaks the rule that {each['constraint']}" for each in constraints if each["broken"]
    ]
    # Coverage counts only if the view shows the whole state: components leave directions out.
    if subject.is_learned and subject.view.kind == "whole" and coverage < _LEAST_COVERAGE:
        doubts.append(
            f"data lies near only {coverage:.0%} of its box, so train from more initial states"
        )
    spans = settings.spans or (_SPANS if subject.is_small else _FIELD_SPANS)
    starts = subject.trajectories[: settings.starts if subject.is_small else 1]
    runs, solvers = [long_run(subject, each, spans) for each in starts], compare_solvers(subject)
    diverges = any(
        run["kind"] == "diverges" and run["time"] <= start.times[-1]
        for run, start in zip(runs, starts, strict=True)
    )
    blows_up = any(each["own"] and each["error"] == math.inf for each in solvers["rollouts"])
    if subject.is_learned and (diverges or blows_up):
        failure = failure or _BLOWS_UP
    return Findings(
        subject.space.names,
        find_equilibria(subject),
        moving_equilibria(subject),
        runs,
        constraints,
        coverage,
        doubts,
        find_anomalies(subject),
        solvers,
        subject.bounds(subject.space)[1].tolist(),
        failure,
        distil(subject),
    )
