"""`explain` from Python, and the files that an explanation is saved as."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lit_node.data.trajectory import Trajectory
from lit_node.explain.findings import ExplainSettings, Findings, analyse
from lit_node.explain.subject import Subject
from lit_node.model.model import Model
from lit_node.model.outside import FunctionDynamics, wrap
from lit_node.plots.maps import draw_maps
from lit_node.plots.portraits import Portraits
from lit_node.support.arrays import like, to_tensor
from lit_node.support.errors import require
from lit_node.support.files import FORMAT_VERSION, save_figure, write_json, write_text
from lit_node.support.receipts import require_replaceable


def save_findings(findings: Findings, folder: Path) -> None:
    content = findings.as_dict()
    for name in ("equations.json", "equilibria.json", "findings.json", "findings.txt"):
        require_replaceable(folder / name)
    write_json(folder / "equations.json", content["equations"])
    write_json(folder / "equilibria.json", content["equilibria"])
    write_json(folder / "findings.json", {"lit_node_format": FORMAT_VERSION} | content)
    write_text(folder / "findings.txt", f"{findings}\n")


def figures(
    subject: Subject, settings: ExplainSettings, findings: Findings
) -> dict[str, Callable[[], Any]]:
    """By name, a function that draws each."""
    found = dict(Portraits(subject, settings, findings.equilibria).figures())
    equations = findings.distilled.equations.values()
    if maps := {name: values for each in equations for name, values in each.maps.items()}:
        title = "The equation's coefficients that depend on place"
        found["coefficients"] = lambda: draw_maps(maps, subject.layout, title)
    return found


def _series(states: Any, times: Any, inputs: Any) -> tuple[np.ndarray, list[tuple[Any, Any]]]:
    """The times, and each trajectory's states with its inputs (time, input) or None."""
    require(times is not None, "Give the times of the states.")
    clock = to_tensor(times).double().numpy()
    require(
        clock.ndim == 1 and len(clock) > 1 and (np.diff(clock) > 0).all(), "times must increase."
    )
    if not (isinstance(states, list) and np.ndim(states[0]) > 1):
        states, inputs = [states], None if inputs is None else [inputs]
    levels = [None] * len(states)
    if inputs is not None:
        levels = [np.ones((len(clock), 1)) * np.asarray(each) for each in inputs]
    arrays = [like(each, to_tensor(each)) for each in states]
    return clock, list(zip(arrays, levels, strict=True))


def explain_model(
    rhs: Model | Callable[..., Any],
    states: Any,
    times: Any = None,
    names: Sequence[str] | None = None,
    inputs: Any = None,
    truth: Callable[..., Any] | None = None,
    output: str | Path | None = None,
    substeps: int | None = None,
    batched: bool = False,
    **settings: Any,
) -> Findings:
    """Analyse any right-hand side. Print the result for sentences; `as_dict()` gives the numbers.

    Args:
        rhs: A loaded model, or a function f(state), f(state, time), f(t, state) or
            f(state, time, inputs).
        states: The data (time, *space, channel), a list of such, or what `read` returns. A single
            state of a few variables will do: the model's own rollout from it then stands as data.
        times: Of the states, shared by all trajectories.
        names: Of a function's variables.
        inputs: Known inputs, (input,) or (time, input); for a list of trajectories, a list.
        truth: The true right-hand side, to draw beside the model's.
        output: A folder for the figures, equations.json, equilibria.json and findings.json.
        substeps: For a function, the RK4 steps per interval of `times`. By default, as many as
            make the solver's own error negligible.
        batched: Whether the functions take a leading batch axis, which is much faster.
        **settings: Those of `ExplainSettings`, such as `positive` and `conserved`.
    """
    options = ExplainSettings(**settings)
    series: list[tuple[Any, Any]] = []
    if isinstance(states, list) and states and isinstance(states[0], Trajectory):
        first = states[0]
        example, clock, geometry = first.states[0], first.times, first.layout.geometry
        names, held = first.names, None if first.inputs is None else first.inputs[0]
    else:
        clock, series = _series(states, times, inputs)
        (array, level), geometry = series[0], None
        example = array if array.ndim == 1 else array[0]
        held = None if level is None else level[0]
    model = rhs
    if not isinstance(model, Model):
        model = wrap(model, example, clock, geometry, "rk4", substeps, batched, names, held)

    trajectories = [] if series else states
    for number, (array, level) in enumerate(series):
        values = to_tensor(model.rollout(array, clock, level) if array.ndim == 1 else array)
        require(
            len(values) == len(clock), f"There are {len(clock)} times but {len(values)} states."
        )
        data = values.detach().cpu().numpy()
        trajectories.append(Trajectory(f"trajectory_{number}", clock, data, model.layout, level))
    model.on(trajectories[0]).checked(trajectories[0].states[0])
    if truth:
        true_rhs = FunctionDynamics(truth, example, batched).rhs
        trajectories = [replace(each, true_rhs=true_rhs) for each in trajectories]

    subject = Subject(model, trajectories, options.components, options.probes)
    findings = analyse(subject, options)
    if output:
        save_findings(findings, Path(output))
        for name, draw in figures(subject, options, findings).items():
            save_figure(draw(), Path(output) / f"{name}.png")
    return findings
