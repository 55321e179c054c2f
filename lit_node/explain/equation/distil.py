"""The equation of any model, with the share that it explains and how it rolls out alone."""

from dataclasses import dataclass, field
from typing import Any

import torch

from lit_node.explain.equation.fields import field_equations
from lit_node.explain.equation.formula import Equation
from lit_node.explain.equation.selection import MOST_LEFT
from lit_node.explain.equation.tables import table_equations
from lit_node.explain.solvers import compared, distance, path_of
from lit_node.explain.subject import Subject
from lit_node.support.errors import UserError


@dataclass(frozen=True)
class Distilled:
    """`rollout` compares the equations alone with the model, if every variable has one."""

    equations: dict[str, Equation] = field(default_factory=dict)
    rollout: dict[str, float] | None = None

    def as_dict(self) -> dict[str, Any]:
        equations = {name: each.as_dict() for name, each in self.equations.items()}
        return {"equations": equations, "equation_rollout": self.rollout}


@torch.no_grad()
def distil(subject: Subject) -> Distilled:
    layout = subject.layout
    if not layout.geometry.ndim and not (subject.is_small and layout.geometry.size == 1):
        return Distilled()
    try:
        find = field_equations if layout.geometry.ndim else table_equations
        found, alone = find(subject.model, subject.trajectories)
    except UserError:  # no derivatives can be taken on this geometry
        return Distilled()
    equations = {
        name: each if each.explained >= 1 - MOST_LEFT else Equation(None, max(each.explained, 0))
        for name, each in zip(layout.names, found, strict=True)
        if name not in layout.given
    }
    if any(each.terms is None for each in equations.values()):
        return Distilled(equations)
    part = compared(subject)
    own, short = (path_of(each, part) for each in (subject.model, alone))
    truth = torch.from_numpy(part.states[:])
    rollout = {
        "snapshots": len(part),
        "equation": distance(subject, short, truth),
        "model": distance(subject, own, truth),
    }
    return Distilled(equations, rollout)
