"""The whole analysis, as data and as sentences."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from lit_node.explain.anomalies import find_anomalies
from lit_node.explain.behaviour import long_run
from lit_node.explain.constraints import check_constraints
from lit_node.explain.equilibria import Equilibrium, find_equilibria, moving_equilibria
from lit_node.explain.sentences import sentences
from lit_node.explain.solvers import compare_solvers
from lit_node.explain.subject import Subject
from lit_node.support.errors import require, require_at_least, require_positive

_LEAST_COVERAGE = 0.25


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
        require(max(self.components, len(self.probes)) <= 6, "Give at most 6 components or probes.")
        require(all(len(each) == 3 for each in self.triples), "Each triple needs three variables.")

    def check_names(self, names: Sequence[str]) -> None:
        for name in [*self.hold, *(name for triple in self.triples for name in triple)]:
            require(
                name in names, f"The plots have no variable {name!r}. Choose from {list(names)}."
            )


@dataclass(frozen=True)
class Findings:
    """States are in `coordinates`: the variables, or for a field its components or probes."""

    coordinates: list[str]
    equilibria: list[Equilibrium]
    moving_equilibria: list[dict[str, Any]]
    behaviour: list[dict[str, Any]]
    constraints: list[dict[str, Any]]
    coverage: float
    doubts: list[str]
    anomalies: list[dict[str, Any]]
    solvers: dict[str, Any]

    def as_dict(self) -> dict[str, Any]:
        return asdict(self) | {"sentences": list(sentences(asdict(self)))}

    def __str__(self) -> str:
        return "\n".join(sentences(asdict(self)))


def analyse(subject: Subject, settings: ExplainSettings) -> Findings:
    settings.check_names(subject.view.names)
    constraints = check_constraints(subject, settings.positive, settings.conserved)
    coverage = float(subject.is_near_data(subject.view, subject.scatter(subject.view, 4096)).mean())
    doubts = [
        f"it breaks the rule that {each['constraint']}" for each in constraints if each["broken"]
    ]
    # The box of a few components says little of where a large state may go.
    if subject.is_learned and subject.view.kind == "whole" and coverage < _LEAST_COVERAGE:
        doubts.append(
            f"data lies near only {coverage:.0%} of its box, so train from more initial states"
        )
    spans = settings.spans or (10 if subject.is_small else 2)
    starts = subject.trajectories[: settings.starts if subject.is_small else 1]
    return Findings(
        subject.space.names,
        find_equilibria(subject),
        moving_equilibria(subject),
        [long_run(subject, each, spans) for each in starts],
        constraints,
        coverage,
        doubts,
        find_anomalies(subject),
        compare_solvers(subject),
    )
