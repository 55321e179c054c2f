"""Runs side by side. Those that differ in their seed alone make one group."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from lit_node.plots.runs import overlaid, training_curves
from lit_node.report.page import Section, write_page
from lit_node.report.verdict import error_of, methods_of, unseen
from lit_node.runs.config import flattened, read_yaml
from lit_node.runs.folder import RunFolder, slug
from lit_node.support.files import save_figure, write_table
from lit_node.support.receipts import require_replaceable
from lit_node.support.terminal import NORM_LABELS, percent_spread

Table = tuple[list[str], list[list[str]]]
# Settings that do not change what a run learns. The data is compared by fingerprint, not by path.
_IGNORED = ("seed_everything", "wandb.", "data.path", "trainer.enable_", "trainer.logger")
_LISTED_CASES = 6


@dataclass
class Run:
    name: str
    folder: RunFolder

    def __post_init__(self) -> None:
        self.summary = self.folder.summary
        config = flattened(read_yaml(self.folder.config)) if self.folder.config.exists() else {}
        self.seed = config.get("seed_everything")
        self.settings = {k: str(v) for k, v in config.items() if not k.startswith(_IGNORED)}
        self.settings["training data"] = self.summary.get("fingerprint", "unknown")

    def scores(self) -> dict[str, float]:
        scores, results = {}, self.summary.get("test") or {}
        if "val" in self.summary:
            scores["val"] = error_of(self.summary["val"])
        if cases := list(unseen(results).values()):
            shared = [m for m in methods_of(cases[0]) if all(m in methods_of(c) for c in cases)]
            scores["test"] = fmean(map(error_of, cases))
            scores |= {f"test, {m}": fmean(error_of(c, m) for c in cases) for m in shared}
        if 1 < len(results) <= _LISTED_CASES:
            scores |= {f"{k} ({v['split']})": error_of(v) for k, v in results.items()}
        return scores


class Comparison:
    def __init__(self, runs: Sequence[Run]) -> None:
        self.runs = runs
        # A fingerprint of release 0.2.0 is the start of today's, so the shortest decides.
        length = min(len(run.settings["training data"]) for run in runs)
        for run in runs:
            run.settings["training data"] = run.settings["training data"][:length]
        names = dict.fromkeys(name for run in runs for name in run.settings)
        self.differing = [n for n in names if len({run.settings.get(n) for run in runs}) > 1]
        alike: dict[tuple[Any, ...], list[Run]] = {}
        for run in runs:
            alike.setdefault(tuple(map(run.settings.get, self.differing)), []).append(run)
        self.groups = {
            each[0].name + (f" and {len(each) - 1} more" if len(each) > 1 else ""): each
            for each in alike.values()
        }
        norms = {NORM_LABELS[run.summary["error"]] for run in runs if "error" in run.summary}
        self.norm = " or ".join(sorted(norms)) or "error"

    def settings(self) -> Table:
        rows = [["seeds", *(", ".join(str(r.seed) for r in g) for g in self.groups.values())]]
        for name in self.differing:
            values = (group[0].settings.get(name, "") for group in self.groups.values())
            label = name.replace("init_args.", "").removesuffix(".class_path")
            rows.append([label, *(value.removeprefix("lit_node.") for value in values)])
        return ["setting", *self.groups], rows

    def scores(self) -> Table:
        scores = [[run.scores() for run in group] for group in self.groups.values()]
        names = dict.fromkeys(name for group in scores for each in group for name in each)
        rows = [
            [name, *(percent_spread([s[name] for s in group if name in s]) for group in scores)]
            for name in names
        ]
        return ["mean error", *self.groups], rows

    def verdict(self) -> dict[str, str]:
        if "training data" in self.differing:
            return {"No ranking": "These runs trained on different data, so their errors differ."}
        errors = {
            name: [run.scores().get("val", math.inf) for run in group]
            for name, group in self.groups.items()
        }
        best = min(errors, key=lambda name: fmean(errors[name]))
        tested = [run.scores()["test"] for run in self.groups[best] if "test" in run.scores()]
        text = f"{best}, with {percent_spread(errors[best])}."
        return {
            "Best on validation": text
            + (f" Its test error is {percent_spread(tested)}." if tested else "")
        }

    def write(self, output: Path) -> Path:
        rows = [
            {"run": run.name, "seed": run.seed}
            | {name: run.settings.get(name) for name in self.differing}
            | {f"error: {name}": value for name, value in run.scores().items()}
            for run in self.runs
        ]
        metrics = {k: [run.folder.metrics() for run in group] for k, group in self.groups.items()}
        figures = {"training": training_curves(metrics, self.norm)}
        curves = {
            k: [run.folder.error_curves() for run in group] for k, group in self.groups.items()
        }
        cases = list({case: None for group in curves.values() for run in group for case in run})
        for case in cases[:_LISTED_CASES]:
            free = {k: [run[case]["free"] for run in g if case in run] for k, g in curves.items()}
            figures[f"test_{case}"] = overlaid(free, "time", self.norm, f"{case}: free rollout")
        files = [output / "figures" / f"{slug(name)}.png" for name in figures]
        for file in (output / "report.html", output / "comparison.csv", *files):
            require_replaceable(file)
        write_table(output / "comparison.csv", rows)
        for figure, file in zip(figures.values(), files, strict=True):
            save_figure(figure, file)
        sections = [
            Section(
                "Scores", [f"Mean {self.norm}, ± one standard deviation over seeds."], self.scores()
            ),
            Section("Settings that differ", table=self.settings()),
            Section("Curves", ["A band spans a group's seeds."], images=files),
        ]
        lead = ", ".join(run.name for run in self.runs)
        return write_page(output / "report.html", "Comparison", lead, self.verdict(), sections)
