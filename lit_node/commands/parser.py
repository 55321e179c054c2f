"""The LightningCLI behind every command that takes a config."""

import argparse
import json
import re
import sys
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import yaml
from lightning import Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.plugins.environments import SLURMEnvironment

from lit_node.callbacks import Baselines, DeimDiagnostics, NudgedRollout, PhasePortraits
from lit_node.commands.process import quieten, tune_process
from lit_node.explain.findings import ExplainSettings
from lit_node.runs.config import read_yaml
from lit_node.runs.vetting import SECTIONS
from lit_node.support.errors import UserError, require
from lit_node.training.datamodule import DataModule
from lit_node.training.module import NeuralODE
from lit_node.training.strategy import Ddp
from lit_node.training.wandb import WandbSettings

STORED_SECTIONS = ("seed_everything", *(name for name in SECTIONS if name != "trainer"))
TRAINING_SECTIONS = ("trainer", "optimizer", "lr_scheduler")

# Limits far beyond any use. Past them, a count would exhaust the memory before any other check.
_LIMITS = {
    "model.hidden_states": 1000,
    "model.substeps": 10**4,
    "model.replay": 10**6,
    "data.batches_per_epoch": 10**7,
}
# Characters kept from the start and the end of a long message from the parser.
_HEAD, _TAIL = 300, 90
_OVERRIDES = "Its own options come first. The sections after them override the run's settings."
_DESCRIPTIONS = defaultdict(
    lambda: _OVERRIDES,
    fit="Train, then test the best checkpoint. Give --data.path FILE, or a --config.",
    test=f"Score a run on the data that it held out, or on another --data.path. {_OVERRIDES}",
    predict=f"Roll a run's model out from a state, and write the states to a file. {_OVERRIDES}",
    assimilate=f"Compare sensor policies on a run's model. {_OVERRIDES}",
    explain=f"Read off the equation, and find equilibria and broken laws. {_OVERRIDES}",
    export=f"Write one snapshot interval of a run's model as an ONNX file. {_OVERRIDES}",
    launch="Submit `fit` to SLURM. The job's options come first, and then those of `fit`.",
    simulate="Generate the built-in data set that a --config names.",
)


class App(LightningCLI):
    """Parses the options and builds the module, the data and the callbacks, but no trainer yet."""

    def __init__(
        self,
        command: str,
        options: list[str],
        add_options: Callable[[LightningArgumentParser], None],
    ) -> None:
        self._add_options = add_options
        quieten()
        tune_process()
        try:
            super().__init__(
                NeuralODE,
                DataModule,
                save_config_callback=None,
                seed_everything_default=0,
                trainer_defaults={
                    # Apple's GPUs lack float64, which times and DEIM need.
                    "accelerator": "cuda" if torch.cuda.is_available() else "cpu",
                    "devices": 1,
                    "max_epochs": 10,
                    "num_sanity_val_steps": 0,
                    "use_distributed_sampler": False,
                    "enable_model_summary": False,
                    "inference_mode": False,
                },
                parser_kwargs={
                    "prog": f"lit-node {command}",
                    # The generated usage would list every training setting before the help starts.
                    "usage": "%(prog)s [options]",
                    "description": _DESCRIPTIONS[command],
                    "exit_on_error": False,
                },
                args=options,
                run=False,
                load_from_checkpoint_support=False,
            )
        except argparse.ArgumentError as error:
            raise UserError(_shortened(str(error), command)) from error
        except ValueError as error:
            cause: BaseException | None = error
            while cause and not isinstance(cause, UserError):
                cause = cause.__cause__
            raise (cause or error) from None

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_lightning_class_args(DeimDiagnostics, "deim")
        parser.add_lightning_class_args(NudgedRollout, "nudging")
        parser.add_lightning_class_args(Baselines, "baselines")
        parser.add_lightning_class_args(PhasePortraits, "portraits")
        parser.add_class_arguments(ExplainSettings, "explain")
        parser.add_class_arguments(WandbSettings, "wandb")
        sections = len(parser._action_groups)
        self._add_options(parser)
        # The help lists groups in order: first the loose options, then the command's own groups.
        groups: Any = parser._action_groups
        groups[2:] = groups[sections:] + groups[2:sections]

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        self.config = parse_leniently(parser, args)
        for name, limit in _LIMITS.items():
            value = self.config.get(name) or 0
            require(value <= limit, f"{name} is {value}, and the limit is {limit:,}. Lower it.")

    def instantiate_classes(self) -> None:
        """Build all but the trainer, which needs its run folder, and the optimizer."""
        self.config_init = self.parser.instantiate(self.config)
        self.datamodule, self.model = self.config_init["data"], self.config_init["model"]
        self.config_init["portraits"].settings = self.config_init["explain"]

    def build_trainer(self, callbacks: list[Any], loggers: list[Any], folder: Path) -> Trainer:
        self._add_configure_optimizers_method_to_model(None)
        settings = dict(self.config_init["trainer"].items(branches=False))
        own = settings["logger"]
        if own is not False:
            loggers = loggers + (
                own if isinstance(own, list) else [] if own in (None, True) else [own]
            )
        if settings["enable_progress_bar"] is None:
            settings["enable_progress_bar"] = sys.stdout.isatty()
        settings |= {"logger": loggers, "default_root_dir": folder, "enable_checkpointing": True}
        if settings["strategy"] == "ddp" or (settings["strategy"] == "auto" and self.ranks > 1):
            settings["strategy"] = Ddp()
        if settings["plugins"] is None and SLURMEnvironment.detect():
            # StopOnSignal saves, and the job's script requeues, so Lightning must do neither.
            settings["plugins"] = SLURMEnvironment(auto_requeue=False)
        # The portraits go last, so that their findings follow the scores and know of a failure.
        scoring = [self.config_init[k] for k in self.parser.callback_keys if k != "portraits"]
        callbacks = [*scoring, *callbacks, self.config_init["portraits"]]
        try:
            return self._instantiate_trainer(settings, callbacks)
        except (MisconfigurationException, ValueError) as error:
            raise UserError(f"The trainer's settings do not work: {error}") from error

    @property
    def ranks(self) -> int:
        trainer = self.config["trainer"]
        devices = trainer["devices"]
        if devices in ("auto", -1, "-1"):
            devices = max(1, torch.cuda.device_count())
        elif isinstance(devices, str):
            devices = devices.strip(",").split(",") if "," in devices else int(devices)
        return trainer["num_nodes"] * (len(devices) if isinstance(devices, list) else devices)

    def resolved(self) -> dict[str, Any]:
        """Every setting as plain values, with the data's path made absolute."""
        config = yaml.safe_load(self.parser.dump(self.config, skip_unset=False))
        config = {key: config[key] for key in STORED_SECTIONS + TRAINING_SECTIONS if key in config}
        if path := config["data"]["path"]:
            config["data"]["path"] = str(Path(path).expanduser().resolve())
        return config


def parse_leniently(parser: LightningArgumentParser, options: list[str]) -> Any:
    """Parse, and take a bare `a` or `a,b` for a list wherever the parser wants one."""
    try:
        return parser.parse_args(options)
    except argparse.ArgumentError as error:
        if not re.search(
            r"Expected a <class '(list|tuple)'>|Expected a .*(Sequence|[Ll]ist)", str(error)
        ):
            raise
        # The message names the setting in pieces, one for each class that it is nested in.
        keys = re.findall(r'key "([\w.]+)"', str(error))
        listed = [_with_list(each, keys[-1]) for each in options] if keys else options
        if listed == options:
            raise
        return parse_leniently(parser, listed)


def _with_list(option: str, key: str) -> str:
    """The option, or the config that it gives, with any bare value of `key` made a list."""

    def listed(path: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: listed(f"{path}.{name}", each) for name, each in value.items()}
        bare = path.endswith(f".{key}") and isinstance(value, str | int | float)
        return [value] if bare else value

    flag, _, value = option.partition("=")
    if flag == "--config":
        config = json.loads(value) if value.startswith("{") else read_yaml(Path(value))
        changed = listed("", config)
        return option if changed == config else f"--config={json.dumps(changed, default=str)}"
    bare = f".{flag[2:]}".endswith(f".{key}") and not value.startswith("[")
    return f"{flag}=[{value}]" if bare else option


def _shortened(message: str, command: str) -> str:
    """The parser explains every branch of a union; the first lines and the last say enough."""
    lines = [line.strip(" -") for line in message.splitlines()]
    lines = [
        line for line in lines if line and not re.search("NoneType|^Errors:|^Subtypes:|Union", line)
    ]
    text = " ".join(dict.fromkeys(lines))
    text = text if len(text) < _HEAD + _TAIL else f"{text[:_HEAD]} ... {text[-_TAIL:]}"
    return f"{text.rstrip('.')}. See `lit-node {command} --help`."
