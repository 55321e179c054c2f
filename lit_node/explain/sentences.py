"""Findings in plain words."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

_LISTED = 6
# A coordinate under this share of the data's range is the round-off of a root at zero.
_ROUND_OFF = 1e-7
# Each coordinate's name, and the data's range in it.
Ranges = Mapping[str, float]


def sentences(findings: Mapping[str, Any]) -> Iterator[str]:
    """From the findings as findings.json holds them."""
    names = dict(zip(findings["coordinates"], findings["ranges"], strict=True))
    if findings["failure"]:
        yield findings["failure"]
        yield "What follows describes the failed model, and not the system behind the data."
    elif findings["doubts"]:
        yield f"Do not trust the field away from the data: {'; '.join(findings['doubts'])}."
    else:
        near = f"Data is near {findings['coverage']:.0%} of its box."
        yield f"Nothing speaks against the field. {near}"
    yield from _equations(findings["equations"], findings["equation_rollout"])
    if not findings["equilibria"]:
        yield "No equilibrium was found in or around the data."
    yield from (_equilibrium(each, names) for each in findings["equilibria"][:_LISTED])
    if (more := len(findings["equilibria"]) - _LISTED) > 0:
        yield f"There are {more} more equilibria, farther from the data."
    for level in findings["moving_equilibria"]:
        found = [
            f"{each['kind']} at {_place(each['state'], names)}" for each in level["equilibria"][:2]
        ]
        held = f"With {level['parameter']} held at {level['value']:.4g}"
        yield f"{held}: {'; '.join(found) or 'no equilibrium'}."
    for run in findings["behaviour"]:
        yield f"From the start of {run['from']}, the model {_behaviour(run, names)}."
    yield from map(_constraint, findings["constraints"])
    flagged = [
        f"{a['trajectory']} at t = {a['time']:.6g}" for a in findings["anomalies"] if a["flagged"]
    ]
    if flagged:
        yield f"These samples disagree with the dynamics: {', '.join(flagged)}."
    else:
        yield "No sample stands out against the dynamics."
    yield from _solvers(findings["solvers"])


def _share(explained: float) -> str:
    """Rounded down, so that 100% means all but round-off."""
    return f"{math.floor(1e4 * explained + 1e-4) / 100:g}%"


def _equations(equations: Mapping[str, Any], rollout: Mapping[str, float] | None) -> Iterator[str]:
    lines, missing = [], []
    where: dict[str, str] = {}
    for name, each in equations.items():
        share = _share(each["explained"])
        if each["rate"] is None:
            missing.append(f"{name} (at best {share})")
        else:
            lines.append(f"d{name}/dt = {each['text']}   ({share} of the model's rate)")
            where |= each["where"]
    yield from lines[:_LISTED]
    if len(lines) > _LISTED:
        yield f"equations.json has {len(lines) - _LISTED} more."
    yield from (f"Here {name} {meaning}." for name, meaning in where.items())
    if missing:
        yield f"No short equation explains the model's rate for {_some(missing)}."
    if rollout:
        own, model = (
            f"misses the data by {miss:.2g} deviations" if math.isfinite(miss) else "blows up"
            for miss in (rollout["equation"], rollout["model"])
        )
        yield f"Over {rollout['snapshots']} snapshots, the equation alone {own}; the model {model}."


def _some(items: Sequence[str]) -> str:
    return ", ".join([*items[:_LISTED], "..."] if len(items) > _LISTED else items)


def _place(values: Sequence[float], names: Ranges) -> str:
    shown = [
        f"{name} = {value if abs(value) >= _ROUND_OFF * extent else 0:.4g}"
        for (name, extent), value in zip(names.items(), values, strict=True)
    ]
    return f"({_some(shown)})"


def _equilibrium(found: Mapping[str, Any], names: Ranges) -> str:
    values = [f"{a:.4g} ± {b:.4g}i" if b else f"{a:.4g}" for a, b in found["eigenvalues"] if b >= 0]
    shape = "" if found["kind"] in ("centre", "non-isolated") else f" ({found['shape']})"
    where = _place(found["state"], names) + (", outside the data" if found["outside_data"] else "")
    return (
        f"Equilibrium at {where}: {found['kind']}{shape}, with eigenvalues {_some(values[::-1])}."
    )


def _behaviour(run: dict[str, Any], names: Ranges) -> str:
    match run["kind"]:
        case "settles":
            rate = f", at a rate of {run['rate']:.3g}" if run["rate"] else ""
            rate += f", after swings of period {run['period']:.3g}" if "period" in run else ""
            return f"settles at {_place(run['state'], names)} by t = {run['time']:.3g}{rate}"
        case "oscillates":
            return (
                f"oscillates with period {run['period']:.4g} and amplitude "
                f"{_place(run['amplitude'], names)}, which changes by "
                f"{run['drift_per_period']:+.2%} a period"
            )
        case "diverges":
            return f"diverges by t = {run['time']:.3g}"
        case "wanders":
            return "stays bounded but never repeats: it may be chaotic"
    return f"is still moving at t = {run['until']:.3g}, through {_place(run['state'], names)}"


def _constraint(result: dict[str, Any]) -> str:
    source = "In the data" if result["source"] == "data" else "As stated"
    text = (
        f"{source}, {result['constraint']}. The model {'breaks' if result['broken'] else 'keeps'} "
        f"this: it is off by {result['along_rollout']:.2%} of the range along its rollout"
    )
    if "off_data" in result:
        text += f", and by {result['off_data']:.2%} of its rates around the data"
    return f"{text}."


def _solvers(study: dict[str, Any]) -> Iterator[str]:
    converged, own = study["rollouts"][0], next(each for each in study["rollouts"] if each["own"])
    misses = (
        f"it misses by {own['error']:.2g} deviations with {own['solver']}, "
        f"and by {converged['error']:.2g} when converged"
    )
    if study["learned_solver_error"]:
        yield f"The model has learned its solver's error: {misses}. Train with more substeps."
    else:
        yield f"The model does not depend on its solver's error: {misses}."
    yield (
        f"Its fastest rate is {study['fastest_rate']:.3g}, its stiffness ratio "
        f"{study['stiffness']:.3g}, and its Lipschitz constant at least {study['lipschitz']:.3g}."
    )
