"""The suite's results as a table, for the terminal and for docs/suite.md."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from lit_node.support.terminal import percent
from suite.row import Row

HEADER = ["Row", "Seeds", "Error", "Beside", "Target", "Training", "Rest of fit", "Met"]
# The rest of `fit` may take this share of the training time allowed, or this many seconds.
_REST_SHARE, _REST_SECONDS = 0.5, 20
_BLOCK = re.compile(r"(<!-- The suite writes this table\. -->\n).*?(<!-- End\. -->)", re.DOTALL)
Results = Sequence[dict[str, Any]]


def _span(values: Sequence[float], unit: str) -> str:
    def text(value: float) -> str:
        return percent(value) if unit == "%" or math.isinf(value) else f"{value:.3g} {unit}".strip()

    return " to ".join(dict.fromkeys(text(each(values)) for each in (min, max)))


def _misses(row: Row, scores: Results, results: Results) -> list[str]:
    margins = [(s["target"] - s["value"]) * (-1 if s["at_least"] else 1) for s in scores]
    allowed, timed = 60 * row.minutes, [each for each in results if "training" in each]
    met = {
        "error": fmean(margins) >= 0 if row.over_seeds == "mean" else all(m >= 0 for m in margins),
        "unbounded": all(each["bounded"] is not False for each in timed),
        "training time": all(each["training"] <= allowed for each in timed),
        "rest of fit": all(
            each["rest"] <= max(_REST_SECONDS, _REST_SHARE * allowed) for each in timed
        ),
    }
    return [name for name, passed in met.items() if not passed]


def lines(row: Row, results: Results) -> list[list[str]]:
    """One line for each of the row's scores, over the seeds that have run."""
    for outcome in "failed", "skipped":
        if reasons := [each[outcome] for each in results if outcome in each]:
            return [[row.name, str(len(results)), *[""] * 5, f"{outcome}: {reasons[0][:100]}"]]
    training = rest = ""
    if timed := [each for each in results if "training" in each]:
        training = f"{max(each['training'] for each in timed):.0f} of {60 * row.minutes:.0f} s"
        rest = f"{max(each['rest'] for each in timed):.0f} s"
    found = []
    for scores in zip(*(each["scores"] for each in results), strict=True):
        unit, values = scores[0]["unit"], [score["value"] for score in scores]
        error = _span(values, unit)
        if row.over_seeds == "mean" and len(values) > 1:
            error = f"{_span([fmean(values)], unit)} ({error})"
        rivals: dict[str, list[float]] = {}
        for score in scores:
            for name, value in (score["rivals"] or {}).items():
                rivals.setdefault(name, []).append(value)
        misses = _misses(row, scores, results)
        found.append(
            [
                ", ".join(filter(None, [row.name, scores[0]["label"]])),
                str(len(scores)),
                error,
                "; ".join(f"{name} {_span(each, unit)}" for name, each in rivals.items()),
                "at least " * scores[0]["at_least"] + _span([s["target"] for s in scores], unit),
                training,
                rest,
                f"no: {', '.join(misses)}" if misses else "yes",
            ]
        )
    return found


def write_page(page: Path, results: Sequence[tuple[Row, Results]]) -> None:
    """Replace the page's table by one for each set of conditions that the results came from."""
    tables: dict[str, list[list[str]]] = {}
    for row, found in results:
        for conditions in dict.fromkeys(each["conditions"] for each in found):
            alike = [each for each in found if each["conditions"] == conditions]
            tables.setdefault(conditions, []).extend(lines(row, alike))
    text = ""
    for conditions, body in tables.items():
        text += f"\nOn {conditions}:\n\n"
        for cells in HEADER, ["---"] * len(HEADER), *body:
            text += f"| {' | '.join(cell.replace('|', '/') for cell in cells)} |\n"
    old = page.read_text(encoding="utf-8")
    new = _BLOCK.sub(lambda match: f"{match[1]}{text}\n{match[2]}", old)
    page.write_text(new, encoding="utf-8")
