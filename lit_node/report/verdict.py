"""A test's results, as in summary.json, put into a table and into words."""

import math
from collections.abc import Mapping
from typing import Any, get_args

from lit_node.assimilation.method import PolicyName
from lit_node.data.trajectory import case_label
from lit_node.report.baselines import BASELINES
from lit_node.support.terminal import DIMENSIONLESS, NORM_LABELS, percent

Results = Mapping[str, Mapping[str, Any]]
# Errors within this share of each other are equal, as a baseline and its form as an ODE are.
_TIE = 0.01


def error_of(result: Mapping[str, Any], method: str = "free") -> float:
    """JSON has null for the infinite error of a rollout that blew up."""
    value = result["mean_error" if method == "free" else f"{method}/mean_error"]
    return math.inf if value is None else value


def methods_of(result: Mapping[str, Any]) -> list[str]:
    return [key.removesuffix("/mean_error") for key in result if key.endswith("/mean_error")]


def label(name: str, result: Mapping[str, Any]) -> str:
    return case_label(name, result.get("inputs", {}))


def unseen(results: Results) -> Results:
    """The cases that the fit has not seen. Failing those, the ones that it did not train on."""
    for seen in ("train", "val"), ("train",):
        if found := {k: v for k, v in results.items() if not v["split"].startswith(seen)}:
            return found
    return results


def worst_case(results: Results) -> str:
    cases = unseen(results)
    return max(cases, key=lambda name: error_of(cases[name]))


def score_table(results: Results) -> tuple[list[str], list[list[str]]]:
    others = list({name: None for result in results.values() for name in methods_of(result)})

    def row(result: Mapping[str, Any]) -> list[str]:
        if (blew_up := result["blow_up_time"]) is not None:
            free = [f"blew up at t = {blew_up:g}", "", ""]
        else:
            final, mse = (result[key] or 0 for key in ("final_error", "mse"))
            free = [percent(error_of(result)), percent(final), f"{mse:.2g}"]
        times = [
            "" if key not in result else "never" if result[key] is None else f"{result[key]:.4g}"
            for key in ("time_to_10_percent", "time_to_warning")
        ]
        own = methods_of(result)
        rest = [percent(error_of(result, name)) if name in own else "" for name in others]
        return [result["split"], *free, *times, *rest]

    header = ["case", "split", "mean", "final", "MSE", "time to 10%", "to warning", *others]
    return header, [[label(name, result), *row(result)] for name, result in results.items()]


def verdict(summary: Mapping[str, Any]) -> dict[str, str]:
    """An answer to each of the four questions that a colleague asks first."""
    cases = unseen(summary["test"])
    name = worst_case(cases)
    return {
        "How accurate": accuracy(summary),
        "Trustworthy until": _trust(cases, _unit(summary)),
        "Where it fails": _failure(name, cases[name]),
        "What sensors buy": _sensors(name, cases[name], summary),
    }


def _span(errors: list[float]) -> str:
    low, high = percent(min(errors)), percent(max(errors))
    return low if low == high else f"{low} to {'a blow-up' if max(errors) == math.inf else high}"


def accuracy(summary: Mapping[str, Any]) -> str:
    """The model's error beside that of the baseline which did best on validation."""
    cases, tuned = unseen(summary["test"]), summary.get("baselines")
    rival = tuned["best"] if tuned else "persistence"
    free, theirs = ([error_of(each, m) for each in cases.values()] for m in ("free", rival))
    first = next(iter(cases.values()))
    count = f"{len(cases)} {first['split']} case{'s' * (len(cases) > 1)}"
    text = f"The free rollout's mean {NORM_LABELS[summary['error']]} on {count}: {_gives(free)}."
    if "network" in methods_of(first):
        own = [error_of(each, "network") for each in cases.values()]
        text += f" That is the reduced model's; the network's is {_gives(own)}."
    name = BASELINES[rival]
    name = f"The best baseline on validation, {name}," if tuned else name.capitalize()
    text += f" {name} gives {_gives(theirs)}."
    if lost := sum(other < (1 - _TIE) * own for own, other in zip(free, theirs, strict=True)):
        where = "" if len(cases) == 1 else f" on {lost} of the {len(cases)} cases"
        text += f" It beats the model{where}."
    return text


def _gives(errors: list[float]) -> str:
    return "a blow-up" if min(errors) == math.inf else _span(errors)


def _trust(cases: Results, unit: str) -> str:
    failing = {k: v for k, v in cases.items() if v["time_to_10_percent"] is not None}
    if not failing:
        longest = max(each.get("duration", 0) for each in cases.values())
        reach = f", for up to {longest:.4g} {unit}" if longest else ""
        return f"The error stays under 10% to the end of every case{reach}. Later is untested."
    name = min(failing, key=lambda each: failing[each]["time_to_10_percent"])
    text = f"The error passes 10% after {failing[name]['time_to_10_percent']:.4g} {unit} on {name}"
    text += (
        f", and at some time on {len(failing)} of {len(cases)} cases." if len(cases) > 1 else "."
    )
    if "time_to_warning" in failing[name]:
        warned = failing[name]["time_to_warning"]
        when = "misses this" if warned is None else f"comes after {warned:.4g} {unit}"
        text += f" The warning that needs no truth {when}."
    return text


def _failure(name: str, result: Mapping[str, Any]) -> str:
    blew_up = result["blow_up_time"]
    how = (
        f"at {percent(error_of(result))}"
        if blew_up is None
        else f"which blows up at t = {blew_up:g}"
    )
    text = f"The worst case is {label(name, result)}, {how}."
    if worst := result.get("worst"):
        place = ", ".join(f"{axis} = {value:.3g}" for axis, value in worst["at"].items())
        text += f" Its error is largest in {worst['variable']}{f', near {place}' if place else ''}."
    return text


def _sensors(name: str, result: Mapping[str, Any], summary: Mapping[str, Any]) -> str:
    errors = {k: error_of(result, k) for k in methods_of(result) if k in get_args(PolicyName)}
    if not errors:
        return "No corrected rollout was run. `place` and `assimilate` show what sensors gain."
    parts = [fixed_sensors_sentence(name, result["twin"], summary)] if "twin" in result else []
    free = error_of(result)
    parts.append(
        f"From the true start and with no sensors, {name} "
        + ("blows up." if free == math.inf else f"is {percent(free)} off.")
    )
    count = result.get("sensors", "the")
    sensors = f"{count} sensor{'s' * (count != 1)} that can move at every correction"
    if kept := [f"{percent(e)} with {policy}" for policy, e in errors.items() if e < math.inf]:
        parts.append(f"In the paper's setting, with {sensors}, it is {' and '.join(kept)}.")
    if lost := [policy for policy, error in errors.items() if error == math.inf]:
        still = "still " * (free == math.inf)
        how = " or ".join(lost) if kept else f"{sensors}, placed by {' or '.join(lost)}"
        parts.append(f"With {how}, it {still}blows up.")
    return " ".join(parts)


def fixed_sensors_sentence(name: str, twin: Mapping[str, Any], summary: Mapping[str, Any]) -> str:
    """What the twin made of a case, from `twin_trial`."""
    count, during, after = twin["sensors"], twin["while_read"], twin["after"]
    sensors, span = (
        f"{count} fixed sensor{'s' * (count > 1)}",
        f"{twin['read_for']:.3g} {_unit(summary)}",
    )
    text = f"With {sensors}, {twin['noise']:.0%} noise and no known start"
    if during is None or during == math.inf:
        return f"{text}, the twin cannot follow {name}."
    text += f", the twin follows {name} to {percent(during)} over {span} of readings"
    if after is not None and after < math.inf:
        text += f", and forecasts as long again to {percent(after)}"
    if twin["alarm"] is None:
        return f"{text}."
    return f"{text}. The readings contradict the model{', and repair it' * twin['repaired']}."


def _unit(summary: Mapping[str, Any]) -> str:
    unit = (summary.get("time_unit") or DIMENSIONLESS).split(" since ")[0]
    return "time units" if unit == DIMENSIONLESS else unit
