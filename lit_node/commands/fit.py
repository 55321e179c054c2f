"""`fit`: train, or go on training, then test the best checkpoint."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import yaml
from lightning.pytorch.cli import LightningArgumentParser
from lightning.pytorch.utilities import rank_zero_only
from lightning.pytorch.utilities.exceptions import SIGTERMException

from lit_node.callbacks import Checkpoints, Report
from lit_node.commands.parser import App, Arguments
from lit_node.commands.trained import logging_to
from lit_node.errors import require
from lit_node.files import write_text
from lit_node.runs import checkpoint as checkpoints
from lit_node.runs.config import flattened, read_yaml
from lit_node.runs.folder import RunFolder
from lit_node.terminal import say

# A resumed run may change where it runs and logs, and when it stops.
_MAY_CHANGE = ("trainer.", "wandb.", "data.path")


def _add_options(parser: LightningArgumentParser) -> None:
    parser.add_argument(
        "--run_dir", type=str, help="A new folder, or an unfinished run to resume. Default: runs/."
    )


def fit(options: list[str]) -> None:
    arguments = Arguments(options)
    given = arguments.value("--run_dir")
    folder = RunFolder(Path(given).expanduser()) if given else None
    if folder and not arguments.only_prints:
        folder.require_trainable()
    if folder and folder.config.exists() and not arguments.config_names:
        app = App("fit", arguments.after(read_yaml(folder.config)), _add_options)
    else:
        app = App("fit", arguments.options, _add_options)
    if not folder and app.config["run_dir"]:
        folder = RunFolder(Path(app.config["run_dir"]).expanduser())
        folder.require_trainable()

    # Whatever can be wrong with the data or the settings should show before a folder is made.
    app.model.prepare(app.datamodule)
    for case in app.datamodule.splits.val + app.datamodule.splits.test:
        app.config_init["deim"].settings_for(len(case.trajectory))
    app.config_init["nudging"].check(app.model.model)

    folder = folder or RunFolder.new(next(iter(arguments.config_names), "run"))
    leader = rank_zero_only.rank == 0  # type: ignore[attr-defined]
    with folder.locked() if leader else nullcontext():
        try:
            _train_and_test(app, folder, leader)
        except SIGTERMException:
            # Lightning would exit with 0, which a scheduler takes for success.
            sys.exit(143)


def _train_and_test(app: App, folder: RunFolder, leader: bool) -> None:
    config, data, resuming = app.resolved(), app.datamodule, folder.last.exists()
    fingerprint = data.splits.fingerprint()
    if resuming:
        _require_same_run(folder, config, fingerprint)
    if leader:
        folder.update_summary(finished=False, fingerprint=fingerprint)
        write_text(folder.config, yaml.safe_dump(config, sort_keys=False))
        say(f"{'Resuming' if resuming else 'Training in'} {folder.path}: {data.describe()}")
    with logging_to(folder, app) as loggers:
        trainer = app.build_trainer([Report(), Checkpoints(config)], loggers, folder.path)
        trainer.fit(app.model, datamodule=data, ckpt_path=folder.last if resuming else None)
        if app.config["trainer"]["fast_dev_run"] or not folder.best.exists():
            return
        trainer.strategy.barrier()
        best = checkpoints.read_checkpoint(folder.best)
        app.model.adopt(checkpoints.restore(best, [app.model.network_class]))
        if leader:
            say(f"Testing the best checkpoint, from epoch {best['epoch'] + 1}")
        trainer.test(app.model, datamodule=data, verbose=False)
    if leader:
        # A run that --trainer.max_time cut short can go on.
        limits = trainer.fit_loop.max_epochs or 0, trainer.max_steps
        finished = trainer.current_epoch >= limits[0] or trainer.global_step == limits[1]
        folder.update_summary(finished=finished or not app.config["trainer"]["max_time"])
        say(f"Scores, figures and checkpoints are in {folder.path}")


def _require_same_run(folder: RunFolder, config: dict[str, Any], fingerprint: str) -> None:
    stored = checkpoints.read_checkpoint(folder.last)
    before, now = flattened(stored[f"{checkpoints.KEY}_config"]), flattened(config)
    changes = [
        f"{key} was {before[key]}, now {now[key]}"
        for key in before
        if key in now and before[key] != now[key] and not key.startswith(_MAY_CHANGE)
    ]
    if fingerprint != stored[checkpoints.KEY]["fingerprint"]:
        changes.append("the training data differs")
    require(
        not changes,
        f"{folder.path} was started with other settings: {'; '.join(changes)}. "
        "Restore them, or give another --run_dir.",
    )
