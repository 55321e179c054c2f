"""`fit`: train, or go on training, then test the best checkpoint."""

import re
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import yaml
from lightning import Trainer
from lightning.pytorch.callbacks import Timer
from lightning.pytorch.cli import LightningArgumentParser
from lightning.pytorch.loggers import WandbLogger
from lightning.pytorch.utilities.exceptions import SIGTERMException

from lit_node.callbacks import Checkpoints, Fallback, Report, StopOnSignal
from lit_node.commands.arguments import Arguments
from lit_node.commands.defaults import with_default_config
from lit_node.commands.parser import App
from lit_node.commands.physics import report_physics
from lit_node.commands.place import try_fixed_sensors
from lit_node.commands.trained import logging_to
from lit_node.data.layout import Layout
from lit_node.data.splits import describe_splits
from lit_node.plots.runs import training_curves
from lit_node.report.failure import never_validated
from lit_node.report.run import refresh_report
from lit_node.runs import checkpoint as checkpoints
from lit_node.runs.config import flattened, read_yaml
from lit_node.runs.folder import RunFolder, is_leader
from lit_node.support.errors import require
from lit_node.support.files import best_effort, save_figure, write_text
from lit_node.support.terminal import NORM_LABELS, say
from lit_node.training.datamodule import DataModule
from lit_node.training.wandb import code_version, log_checkpoint

# A resumed run may change where it runs and logs, and when it stops. The global batch must stay.
_MAY_CHANGE = (
    "trainer.",
    "wandb.",
    "data.path",
    "data.batch_size",
    "model.compiled",
    "model.checkpointing",
)
_STARTS_LISTED = 5


def add_fit_options(parser: LightningArgumentParser) -> None:
    add = parser.add_argument
    add("--run_dir", type=str, help="A new folder, or an unfinished run to resume. Default: runs/.")
    add("--warm_start", type=str, help="A run or checkpoint whose weights a new run starts from.")


def fit(options: list[str]) -> None:
    arguments = Arguments(options)
    given = arguments.value("--run_dir")
    folder = RunFolder(Path(given).expanduser()) if given else None
    if folder and not arguments.only_prints:
        folder.require_trainable()
    if stored := _stored_config(arguments, folder):
        app = App("fit", arguments.after(stored), add_fit_options)
    else:
        app, arguments = with_default_config("fit", arguments, add_fit_options)
    if not folder and app.config["run_dir"]:
        folder = RunFolder(Path(app.config["run_dir"]).expanduser())
        folder.require_trainable()

    # Whatever can be wrong with the data or the settings should show before a folder is made.
    source, resuming = app.config["warm_start"], folder is not None and folder.last.exists()
    if earlier := folder.last if folder and resuming else source:
        checkpoint = checkpoints.read_checkpoint(earlier)
        seen = checkpoints.seen_by(checkpoint)
        app.datamodule.seen_earlier = seen[:-1] if resuming else seen
        # The file is read as the earlier fit read its own, and not as `with_default_config` did.
        app.datamodule.expected = Layout.from_dict(checkpoint[checkpoints.KEY]["layout"])
        vars(app.datamodule).pop("trajectories", None)
    app.model.prepare(app.datamodule)
    for case in app.model.data.val_cases + app.model.data.test_cases:
        app.config_init["deim"].settings_for(len(case.trajectory))
    app.config_init["nudging"].check(app.model.model)
    if source and not resuming:
        network = checkpoints.find_network(source)
        app.model.start_from(checkpoints.load(network, app.model.classes))
    folder = folder or RunFolder.new(next(iter(arguments.config_names), _stem(source)))
    with folder.locked() if is_leader() else nullcontext():
        try:
            _train_and_test(app, folder)
        except SIGTERMException:
            # Lightning would exit with 0, which a scheduler takes for success.
            sys.exit(143)


def _stem(warm_start: str | None) -> str:
    """A run that starts from runs/rc_1 is another rc."""
    return re.sub(r"_\d+$", "", Path(warm_start or "").stem) or "run"


def _stored_config(arguments: Arguments, folder: RunFolder | None) -> dict[str, Any]:
    """With no --config, a run goes on with its own settings, or starts with its warm start's."""
    if arguments.config_names:
        return {}
    if folder and folder.config.exists():
        return read_yaml(folder.config)
    if source := arguments.value("--warm_start"):
        network = checkpoints.find_network(source)
        return checkpoints.stored_config(checkpoints.read_checkpoint(network))
    return {}


def _train_and_test(app: App, folder: RunFolder) -> None:
    config, data, resuming = app.resolved(), app.model.data, folder.last.exists()
    if resuming:
        _require_same_run(folder, app)
    if is_leader():
        origin = {"fingerprint": data.splits.fingerprint(), "code_version": code_version()}
        if not resuming:
            origin["warm_start"] = app.config["warm_start"]
        notes = _assumptions(data)
        folder.forget()
        folder.update_summary(finished=False, data=data.describe(), notes=notes, **origin)
        write_text(folder.config, yaml.safe_dump(config, sort_keys=False))
        say(f"{'Resuming' if resuming else 'Training in'} {folder.path}: {data.describe()}")
        for line in notes:
            say(line)
    with logging_to(folder, app) as loggers:
        fallback = Fallback(app.config_init["baselines"])
        callbacks = [Report(), fallback, Checkpoints(config), StopOnSignal()]
        trainer = app.build_trainer(callbacks, loggers, folder.path)
        trainer.fit(app.model, datamodule=data, ckpt_path=folder.last if resuming else None)
        trainer.strategy.barrier()
        if app.config["trainer"]["fast_dev_run"] or not folder.best.exists():
            return
        if is_leader():
            _tell_findings(app, folder)
        best = checkpoints.read_checkpoint(folder.best)
        app.model.adopt(checkpoints.restore(best, app.model.classes), with_its_solver=True)
        if is_leader():
            folder.begin("test", {"checkpoint": folder.best.name, **data.origin()})
            kept = "reduced model and the network" if folder.network.exists() else "best checkpoint"
            say(f"Testing the {kept}, from epoch {best['epoch'] + 1}")
        trainer.test(app.model, datamodule=data, verbose=False)
        for logger in loggers:
            if isinstance(logger, WandbLogger) and app.config["wandb"]["artifacts"]:
                log_checkpoint(logger, folder.best)
    if is_leader():
        # A fresh copy, since what the test has cached in inference mode allows no gradient.
        model = checkpoints.restore(best, app.model.classes).to(trainer.strategy.root_device)
        if app.model.network.physics:
            report_physics(folder, model, data.splits.train)
        try_fixed_sensors(folder, model, data.scored_cases, data.norm)
        _finish(app, trainer, folder)


def _tell_findings(app: App, folder: RunFolder) -> None:
    lines, model = app.model.method.findings(), app.model.model
    for line in lines:
        say(line)
    if lines:
        folder.update_summary(findings=lines)
    if model.noise is not None:
        folder.update_summary(
            noise=dict(zip(model.layout.names, model.noise.tolist(), strict=True))
        )


def _assumptions(data: DataModule) -> list[str]:
    """What the readers assumed or left out, what is held out, and where starts were unknown."""
    starts = [case.note for case in data.val_cases if case.note]
    split = [] if data.simulator else [describe_splits(data.splits)]
    return [*data.trajectories[0].notes, *split, *starts[:_STARTS_LISTED]]


def _finish(app: App, trainer: Trainer, folder: RunFolder) -> None:
    curves = training_curves({"run": [folder.metrics()]}, NORM_LABELS[app.datamodule.norm])
    with best_effort("The report"):
        save_figure(curves, folder.figure("training"))
        say(f"Report: {refresh_report(folder)}")
    # A run that --trainer.max_time cut short can go on.
    timer = next((each for each in trainer.callbacks if isinstance(each, Timer)), None)  # type: ignore[attr-defined]
    ended = (
        trainer.current_epoch >= (trainer.max_epochs or 0)
        or trainer.global_step == trainer.max_steps
    )
    out_of_time = timer is not None and (timer.time_remaining() or 0) <= 0
    folder.update_summary(finished=ended or not out_of_time)
    require(
        not never_validated(folder.summary),
        "The fit failed: no epoch gave a finite validation rollout. The report says what to try.",
    )


def _require_same_run(folder: RunFolder, app: App) -> None:
    stored, data = checkpoints.read_checkpoint(folder.last), app.datamodule
    before: dict[str, Any] = flattened(checkpoints.stored_config(stored))
    now, own = flattened(app.resolved()), stored[checkpoints.KEY]
    batch = "the global batch (data.batch_size x devices)"
    before[batch] = own.get("global_batch", before["data.batch_size"])
    now[batch] = data.batch_size * app.ranks
    changes = [
        f"{key} was {before[key]}, now {now[key]}"
        for key in before
        if key in now and before[key] != now[key] and not key.startswith(_MAY_CHANGE)
    ]
    if not data.splits.fingerprint().startswith(own["fingerprint"]):
        changes.append("the training data differs")
    require(
        not changes,
        f"{folder.path} was started with other settings: {'; '.join(changes)}. Restore them, or "
        f"start a new run from its weights with --warm_start {folder.path} in place of --run_dir.",
    )
