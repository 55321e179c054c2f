"""`place`: recommend where to fix sensors, and show what each further one gains."""

from typing import Any, get_args

from lightning.pytorch.cli import LightningArgumentParser

from lit_node.assimilation.placement import NOISE, Placement, allowed_values, placed, sensor_rows
from lit_node.assimilation.space import ObservationSpace
from lit_node.commands.trained import TrainedRun
from lit_node.data.trajectory import Case
from lit_node.evaluation.realistic import QUICK_WORK, twin_trial
from lit_node.model.model import Model
from lit_node.plots.bands import sensor_counts
from lit_node.report.run import refresh_report
from lit_node.report.verdict import fixed_sensors_sentence, worst_case
from lit_node.runs.folder import RunFolder
from lit_node.support.errors import UserError
from lit_node.support.files import save_figure, write_table
from lit_node.support.receipts import require_replaceable
from lit_node.support.terminal import NORM_LABELS, percent, print_table, say, track

SENSORS = "recommended sensors"
# Few rigs have more fixed sensors than this.
_MOST_BY_DEFAULT = 64


def _add_options(parser: LightningArgumentParser) -> None:
    add = parser.add_argument
    add("--count", type=int, help="How many sensors. Default: one per 64 values, up to 64.")
    add("--region", type=dict[str, list[float]] | None, help="Bounds, as '{x: [0, 1], y: [2, 3]}'.")
    add("--method", type=Placement, default="variance", help="How to choose the positions.")
    add("--compare", type=bool, default=True, help="Also try each method on a validation case.")


def _default_count(model: Model) -> int:
    return min(
        _MOST_BY_DEFAULT, ObservationSpace(model).budget, int(allowed_values(model, None).sum())
    )


def place(options: list[str]) -> None:
    run = TrainedRun.open("place", options, _add_options)
    settings, model, folder = run.app.config, run.model, run.folder
    count = _default_count(model) if settings["count"] is None else settings["count"]
    sensors = placed(model, count, settings["region"], settings["method"])
    require_replaceable(folder.path / "sensors.csv", SENSORS)
    case = run.data.val_cases[0] if settings["compare"] else None
    run.begin("place")
    write_table(folder.path / "sensors.csv", sensor_rows(model.layout, sensors), SENSORS)
    if case:
        _compare(run, case, count)
    refresh_report(folder)
    say(f"Wrote {count} positions to {folder.path / 'sensors.csv'}")


def _compare(run: TrainedRun, case: Case, most: int) -> None:
    model, norm = run.model.on(case.trajectory), run.app.datamodule.norm
    methods = get_args(Placement)
    counts = sorted({max(1, most // share) for share in (1, 2, 4)})
    truth, rows = case.trajectory.between(case.scored_from - 1), list[dict[str, Any]]()
    pairs = [(method, count) for method in methods for count in counts]
    for method, count in track(pairs, "Twins", len(pairs)):
        found = twin_trial(
            model, truth, norm, placed(model, count, run.app.config["region"], method)
        )
        if found is None:
            raise UserError(f"{case.name} has no values at these sensors. Give --compare false.")
        rows.append(
            {
                "placement": method,
                "sensors": count,
                "mean_error": found["while_read"],
                "forecast_error": found["after"],
            }
        )
    write_table(run.folder.path / "placement.csv", rows)
    save_figure(sensor_counts(rows, NORM_LABELS[norm]), run.folder.figure("placement"))
    print_table(
        f"The twin's mean {NORM_LABELS[norm]} on {case.name}, with {NOISE:.0%} noise and no start",
        ["sensors", *map(str, counts)],
        [[m, *(percent(r["mean_error"]) for r in rows if r["placement"] == m)] for m in methods],
    )


def try_fixed_sensors(folder: RunFolder, model: Model, cases: list[Case], norm: Any) -> None:
    """Add the twin's result on the worst test case to the summary, if the test ran any nudging."""
    results = folder.summary.get("test")
    if not results or "sensors" not in results[name := worst_case(results)]:
        return
    truth = next(case.trajectory for case in cases if case.name == name)
    model = model.on(truth)
    sensors = placed(
        model,
        min(results[name]["sensors"], _MOST_BY_DEFAULT, int(allowed_values(model, None).sum())),
    )
    if found := twin_trial(model, truth, norm, sensors, QUICK_WORK):
        results[name]["twin"] = found
        folder.update_summary(test=results)
        say(fixed_sensors_sentence(name, found, folder.summary))
