"""A run's report.html."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from lit_node.data.clock import Clock
from lit_node.report.baselines import kept_sentence
from lit_node.report.failure import failure
from lit_node.report.page import FAILED, Section, write_page
from lit_node.report.verdict import label, score_table, verdict, worst_case
from lit_node.runs.config import flattened, read_yaml
from lit_node.runs.folder import RunFolder, slug
from lit_node.support.files import read_table
from lit_node.support.terminal import NORM_LABELS, percent

_CASE_FIGURES = ("error", "series", "probe", "field_*", "deim_points", "deim_scores")
_SWEEP_ROWS = 40
_SWEEP_COLUMNS = ("case", "policy", "spreading", "budget", "gain", "window", "interval", "noise")


def refresh_report(folder: RunFolder) -> Path:
    summary = folder.summary
    answers = {"Not tested yet": "`test` scores this run."}
    sections: list[Section] = []
    if summary.get("test"):
        answers, sections = verdict(summary), [*_test(folder, summary)]
    if failed := failure(summary):
        answers = {FAILED: failed} | answers
    if kept := summary.get("kept"):
        answers = {"Which model": kept_sentence(kept)} | answers
    settings = flattened(read_yaml(folder.config)) if folder.config.exists() else {}
    rows = [[name, str(value)] for name, value in settings.items() if value is not None]
    physics = summary.get("physics", {}).get("sentences", [])
    sections += [
        Section("Your physics", physics, images=_figures(folder, "physics")),
        _credited(_findings(folder), summary, "explain"),
        _credited(_sweep(folder), summary, "assimilate"),
        Section("Where to fix sensors", images=_figures(folder, "placement")),
        _credited(
            _prediction(folder, summary),
            summary,
            "predict",
        ),
        Section("How the data was read", summary.get("notes", [])),
        Section("Training", images=_figures(folder, "training")),
        Section("Settings", table=(["setting", "value"], rows) if rows else None, folded=True),
    ]
    lead = [summary.get("data"), settings.get("model.network.class_path", "").rpartition(".")[2]]
    lead += ["replaced by a reduced model"] * folder.network.exists()
    title = folder.path.resolve().name
    return write_page(
        folder.path / "report.html", title, "; ".join(filter(None, lead)), answers, sections
    )


def _credited(section: Section, summary: Mapping[str, Any], result: str) -> Section:
    """With the checkpoint and data that it comes from, which other sections need not share."""
    origin = summary.get("origins", {}).get(result)
    if not origin or not (section.text or section.table):
        return section
    data = f", on {Path(origin['data']).name}" if origin.get("data") else ""
    return replace(section, text=[*section.text, f"From {origin['checkpoint']}{data}."])


def _figures(folder: RunFolder, *patterns: str) -> list[Path]:
    return [file for each in patterns for file in folder.figures(each)]


def _test(folder: RunFolder, summary: Mapping[str, Any]) -> Iterator[Section]:
    results, worst = summary["test"], worst_case(summary["test"])
    norm = NORM_LABELS[summary["error"]]
    note = f"The free rollout's {norm}, then the mean error of corrected rollouts and baselines."
    starts = [each["note"] for each in results.values() if each.get("note")]
    yield _credited(Section("Scores", [note, *starts], score_table(results)), summary, "test")
    yield Section("The worst case in motion", images=[folder.film] if folder.film.exists() else [])
    for name in sorted(results, key=lambda each: each != worst):
        images = _figures(folder, *(f"test_{slug(name)}_{each}" for each in _CASE_FIGURES))
        yield Section(
            f"{label(name, results[name])} ({results[name]['split']})",
            images=images,
            folded=name != worst,
        )


def _findings(folder: RunFolder) -> Section:
    sentences, equations = (
        file.read_text(encoding="utf-8") if (file := folder.path / name).exists() else ""
        for name in ("findings.txt", "equations.json")
    )
    return Section(
        "What the model has learned",
        sentences.splitlines(),
        images=_figures(folder, "explain_*"),
        equations=json.loads(equations or "{}"),
    )


def _sweep(folder: RunFolder) -> Section:
    rollouts = read_table(folder.path / "assimilation.csv")
    if not rollouts:
        return Section("")
    rollouts.sort(key=lambda row: (row["case"], float(row["mean_error"])))
    rows = [
        [*(row[name] for name in (*_SWEEP_COLUMNS, "seed")), percent(float(row["mean_error"]))]
        for row in rollouts
    ]
    cases = dict.fromkeys(row["case"] for row in rollouts)
    each = max(1, _SWEEP_ROWS // len(cases))
    return Section(
        "Sensor policies",
        [f"The best of {len(rows)} rollouts. assimilation.csv has them all."],
        (
            [*_SWEEP_COLUMNS, "seed", "mean error"],
            [row for case in cases for row in [r for r in rows if r[0] == case][:each]],
        ),
        _figures(folder, *(f"assimilation_{slug(case)}" for case in cases)),
    )


def _prediction(folder: RunFolder, summary: Mapping[str, Any]) -> Section:
    text, rows = [], []
    if found := summary.get("prediction"):
        show = Clock(**found.get("clock", {})).show
        end = show(found["end"])
        text.append(f"{found['file']} holds a rollout of {found['case']} to t = {end}.")
        text += found.get("notes", [])
        for key, words in (
            ("distrust_from", "Do not trust it from"),
            ("blow_up_time", "It blew up at"),
        ):
            if found[key] is not None:
                text.append(f"{words} t = {show(found[key])}.")
    for name, scores in (summary.get("held_back") or {}).items():
        misses = (scores[key] for key in ("free", "corrected"))
        rows.append([name, *("blew up" if miss is None else f"{miss:.4g}" for miss in misses)])
    header = ["held-back readings of", "RMS miss, free", "corrected"]
    table = (header, rows) if rows else None
    return Section("Prediction", text, table, _figures(folder, "prediction"))
