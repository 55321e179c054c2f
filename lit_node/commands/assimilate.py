"""`assimilate`: compare sensor policies on a trained model."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any, Literal

import torch
from lightning.pytorch.cli import LightningArgumentParser
from lightning.pytorch.loggers import WandbLogger

from lit_node.assimilation.method import Method
from lit_node.assimilation.nudging import fixed_sensors
from lit_node.assimilation.placement import sensor_rows
from lit_node.commands.place import SENSORS
from lit_node.commands.trained import TrainedRun, logging_to
from lit_node.data.trajectory import Case
from lit_node.evaluation.sweep import Sweep, expand, grouped
from lit_node.plots.sweeps import sweep_curves
from lit_node.report.run import refresh_report
from lit_node.support.errors import require
from lit_node.support.files import save_figure, write_table
from lit_node.support.receipts import adopt, require_replaceable
from lit_node.support.terminal import NORM_LABELS, percent_spread, print_table, say, track

# Users keep their own sensor tables under the same name, so sensors.csv needs a receipt.
_DEFAULT_AXES: dict[str, list[Any]] = {
    "policy": ["deim", "deim_kde", "random", "uniform", "top_rhs", "adaptive"],
    "gain": [0.3, 1.0, 3.0],
}


def _add_options(parser: LightningArgumentParser) -> None:
    add = parser.add_argument
    add("--sweep.case", type=list[str] | str | None, help="Default: the first unseen case.")
    add("--sweep.split", type=Literal["test", "val"], default="test", help="Tune on val.")
    for setting in fields(Method):
        kind: Any = setting.type
        default = _DEFAULT_AXES.get(setting.name, setting.default)
        add(f"--sweep.{setting.name}", type=list[kind] | kind | None, help=f"Default: {default}.")
    add(
        "--methods",
        type=list[dict[str, Any]] | None,
        help="Settings that belong together. Each is crossed with the sweep's other values.",
    )


def assimilate(options: list[str]) -> None:
    run = TrainedRun.open("assimilate", options, _add_options)
    given = {key: value for key, value in run.app.config["sweep"].items() if value is not None}
    axes = {key: value if isinstance(value, list) else [value] for key, value in given.items()}
    for name, values in axes.items():
        require(values, f"sweep.{name} is empty. Give it a value, or leave it out.")
    cases = _cases(run, axes.pop("split")[0], axes.pop("case", None))
    entries = run.app.config["methods"]
    methods = expand(_defaults(run, cases, axes, bool(entries)) | axes, entries or [{}])

    folder, norm = run.folder, run.app.datamodule.norm
    results = Sweep(run.model, norm, folder.path / "assimilation").run(cases, methods)
    outcomes = list(track(results, "Rollouts", len(cases) * len(methods)))
    rows, groups = [each.row() for each in outcomes], grouped(outcomes)
    if (folder.path / "assimilation.csv").exists():  # release 0.2.0 wrote no receipts
        adopt(folder.path / "sensors.csv", SENSORS)
    require_replaceable(folder.path / "sensors.csv", SENSORS)
    run.begin("assimilate")
    write_table(folder.path / "assimilation.csv", rows)
    write_table(
        folder.path / "sensors.csv", _recommended(run, cases[0], methods[-1].budget), SENSORS
    )
    with logging_to(folder, run.app) as loggers:
        files = {name: folder.figure(f"assimilation_{name}") for name in groups}
        for name, file in files.items():
            save_figure(sweep_curves(groups[name], run.model.layout, norm), file)
        for logger in loggers:
            if isinstance(logger, WandbLogger):
                logger.log_table("assimilation", list(rows[0]), [[*row.values()] for row in rows])
                logger.log_image("assimilation/curves", [str(file) for file in files.values()])
    print_table(
        f"Mean {NORM_LABELS[norm]}, with its standard deviation over seeds",
        ["method", *(f"{case.name} ({case.split})" for case in cases)],
        [
            [
                label,
                *(
                    percent_spread([o.curve.mean for o in groups[case.name][label]])
                    for case in cases
                ),
            ]
            for label in groups[cases[0].name]
        ],
    )
    refresh_report(folder)
    say(f"Wrote {folder.path / 'assimilation.csv'}, sensors.csv and curves in figures/")


@torch.no_grad()
def _recommended(run: TrainedRun, case: Case, budget: int | None) -> list[dict[str, Any]]:
    """Where `adaptive` would fix its sensors for this case. It sees the model alone."""
    model, trajectory = run.model.on(case.trajectory), case.trajectory
    method = Method(budget=budget, moving=False)
    inputs = trajectory.input_tensor()
    start, times = torch.from_numpy(trajectory.states[0]), torch.tensor(trajectory.times)
    return sensor_rows(model.layout, fixed_sensors(model, [method], start, times, inputs)[0])


def _defaults(
    run: TrainedRun, cases: Sequence[Case], axes: dict[str, Any], listed: bool
) -> dict[str, list[Any]]:
    """The run's own budget and interval, and the policies at three gains if nothing else varies."""
    stored = run.app.config["nudging"]
    defaults = {name: [stored[name]] for name in ("budget", "interval", "noise")}
    defaults["window"] = [min(stored["window"], *(len(case.trajectory) for case in cases))]
    if not listed:
        defaults["policy"] = _DEFAULT_AXES["policy"]
        defaults["gain"] = [stored["gain"]] if axes else _DEFAULT_AXES["gain"]
    return defaults


def _cases(run: TrainedRun, split: str, names: list[str] | None) -> list[Case]:
    cases = run.data.test_cases if split == "test" else run.data.val_cases
    known = {case.name: case for case in cases}
    names = names or [next((c for c in cases if c.split == "test"), cases[0]).name]
    for name in names:
        require(name in known, f"Unknown case {name!r}. Choose from {', '.join(known)}.")
    return [known[name] for name in dict.fromkeys(names)]
