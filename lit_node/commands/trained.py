"""What the commands that start from a checkpoint share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from lightning.pytorch.cli import LightningArgumentParser
from lightning.pytorch.loggers import Logger

from lit_node.commands.arguments import Arguments
from lit_node.commands.parser import STORED_SECTIONS, App
from lit_node.data.seen import divided_as_seen, has_only_grown
from lit_node.data.trajectory import Case
from lit_node.model.model import Model
from lit_node.report.failure import failure
from lit_node.runs import checkpoint as checkpoints
from lit_node.runs.checkpoint import BLEW_UP
from lit_node.runs.folder import RunFolder, is_leader, slug
from lit_node.support.errors import UserError, require
from lit_node.support.terminal import say
from lit_node.training.datamodule import DataModule
from lit_node.training.loggers import MetricsFile
from lit_node.training.wandb import wandb_logger

_SPLIT = ("split", "val", "test")
# The label of data that a checkpoint of format 1, which kept no record, may have trained on.
_UNKNOWN = "train or new"


@dataclass
class TrainedRun:
    app: App
    file: Path
    checkpoint: dict[str, Any]

    @staticmethod
    def open(
        command: str,
        options: list[str],
        add_options: Callable[[LightningArgumentParser], None] = lambda parser: None,
    ) -> "TrainedRun":
        def add_all(parser: LightningArgumentParser) -> None:
            parser.add_argument("--run_dir", type=str, help="A run, whose best checkpoint is used.")
            parser.add_argument("--ckpt_path", type=str, help="A checkpoint to use instead.")
            add_options(parser)

        arguments = Arguments(options)
        source = arguments.value("--ckpt_path") or arguments.value("--run_dir")
        if not source:
            if arguments.only_prints:
                App(command, arguments.options, add_all)
            raise UserError(f"`{command}` needs a trained model. Give --run_dir or --ckpt_path.")
        file = checkpoints.find_checkpoint(source)
        checkpoint = checkpoints.read_checkpoint(file)
        stored = checkpoints.stored_config(checkpoint)
        # The trainer's settings belong to the machine that trained.
        stored = {key: stored[key] for key in STORED_SECTIONS if key in stored}
        return TrainedRun(App(command, arguments.after(stored), add_all), file, checkpoint)

    @cached_property
    def model(self) -> Model:
        """The trained model, with the solver and on the device that the options ask for."""
        module = self.app.model
        model = checkpoints.restore(self.checkpoint, module.classes)
        trained: Any = model.dynamics.network
        require(
            type(trained) is type(module.network)
            and all(
                module.network.settings.get(k) in (None, v) for k, v in trained.settings.items()
            ),
            "A trained network's settings cannot change. Drop the --model.network options.",
        )
        module.adopt(model)
        cuda = self.app.config["trainer"]["accelerator"] in ("cuda", "gpu")
        return module.model.to("cuda" if cuda else "cpu")

    @cached_property
    def _home(self) -> RunFolder | None:
        """The folder that --run_dir names, or else the one that holds the checkpoint."""
        given = self.app.config["run_dir"]
        return RunFolder(Path(given).expanduser()) if given else RunFolder.holding(self.file)

    @cached_property
    def is_read_only(self) -> bool:
        return self._home is not None and not self._home.is_writable

    @cached_property
    def folder(self) -> RunFolder:
        """Where the results go: the run's own folder, or a new one if it has none to write in."""
        if self._home is None:
            folder = RunFolder.new(self.file.stem)
        elif self.is_read_only:
            folder = RunFolder.new(slug(self._home.path.resolve().name))
            say(f"{self._home.path} is read-only, so the results go to {folder.path}.")
        else:
            folder = self._home
            if not folder.summary:
                folder.require_trainable()
        if not folder.summary and is_leader():
            # This marks a new folder as a run, which later commands accept and `fit` refuses.
            folder.update_summary(finished=True)
        return folder

    def begin(self, result: str) -> None:
        """Clear the folder of what the new result replaces, and note where that comes from."""
        # A prediction from the user's own state has not read the data, and must not need it.
        data, folder = self.data.origin() if "data" in vars(self) else {}, self.folder
        if is_leader():
            folder.begin(result, {"checkpoint": self.file.name, **data})

    def failure(self) -> str | None:
        """What the run's scores say is wrong with the fit, if anything."""
        run = RunFolder.holding(self.file)
        summary = run.summary if run else {"val": {"blew_up": self.checkpoint.get(BLEW_UP, False)}}
        return failure(summary)

    @cached_property
    def data(self) -> DataModule:
        """The data, divided so that nothing which the fit saw is scored as unseen."""
        self.app.datamodule.expected = self.model.layout
        self.app.model.prepare(self.app.datamodule)
        data = self.app.model.data
        if not data.simulator:
            self._keep_seen_data_out(data)
        return data

    def _keep_seen_data_out(self, data: DataModule) -> None:
        stored = checkpoints.stored_config(self.checkpoint).get("data", {})
        fingerprint = self.checkpoint[checkpoints.KEY]["fingerprint"]
        records = checkpoints.seen_by(self.checkpoint)
        chosen = (self.app.config["data"][name] not in (None, stored.get(name)) for name in _SPLIT)
        if any(chosen):  # the user has asked for another split
            data.seen_earlier = records
            if not records:
                data.other_cases = [replace(case, split=_UNKNOWN) for case in data.splits.test]
            return
        with suppress(UserError):  # other data may be too short to split, or lack the chosen names
            if data.splits.fingerprint() == fingerprint:
                data.seen_earlier = records[:-1]
                return
            if not records and has_only_grown(data.splits, fingerprint):
                return
        if is_leader():
            for note in data.trajectories[0].notes:
                say(note)
        if not records:
            label = _UNKNOWN if data.source == stored.get("path") else "other data"
            data.is_training_data = False
            data.other_cases = [Case(each, label) for each in data.trajectories]
            return
        splits, data.other_cases = divided_as_seen(
            data.trajectories, records, data.source, data.from_start
        )
        data.is_training_data = bool(splits.train)
        if splits.train:
            data.splits = splits
            if is_leader():
                say("The data has changed. What the fit saw of it stays out of the test.")


@contextmanager
def logging_to(folder: RunFolder, app: App) -> Iterator[list[Logger]]:
    silenced = app.config["trainer"]["logger"] is False
    settings = app.config_init["wandb"]
    with wandb_logger(None if silenced else settings, folder, app.resolved()) as wandb:
        yield [MetricsFile(folder), *([wandb] if wandb else [])]
