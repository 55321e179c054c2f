"""Where scores and figures go: the run folder, and W&B."""

import csv
import os
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from lightning import Trainer
from lightning.pytorch.loggers import Logger, WandbLogger
from lightning.pytorch.utilities import rank_zero_only
from matplotlib.figure import Figure

from lit_node.files import save_figure, write_table
from lit_node.runs.folder import RunFolder


class MetricsFile(Logger):
    """metrics.csv, with a row per step that logged. A resumed run keeps its earlier rows."""

    def __init__(self, folder: RunFolder) -> None:
        super().__init__()
        self.file = folder.path / "metrics.csv"
        self.rows: dict[int, dict[str, Any]] = {}
        if self.file.exists():
            with self.file.open(newline="", encoding="utf-8") as stream:
                for row in csv.DictReader(stream):
                    self.rows[int(row["step"])] = {
                        k: int(v) if v.isdigit() else float(v) for k, v in row.items() if v
                    }

    @property
    def name(self) -> str:
        return "metrics"

    @property
    def version(self) -> int:
        return 0

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """config.yaml holds them."""

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self.rows.setdefault(step or 0, {"step": step or 0}).update(metrics)

    @rank_zero_only
    def save(self) -> None:
        if self.rows:
            write_table(self.file, [row for _, row in sorted(self.rows.items())])


@dataclass
class WandbSettings:
    """Weights & Biases.

    Args:
        mode: auto follows WANDB_MODE, and otherwise is online if you are logged in, else offline.
        project: The W&B project.
        entity: The W&B team or user.
        group: Groups runs, such as the seeds of one setting.
        tags: Of the run.
    """

    mode: Literal["auto", "online", "offline", "disabled"] = "auto"
    project: str = "lit_node"
    entity: str | None = None
    group: str | None = None
    tags: list[str] = field(default_factory=list)

    def resolved_mode(self) -> str:
        """Never online without a key: W&B would prompt for one, and wait for ever."""
        mode = os.environ.get("WANDB_MODE", "online") if self.mode == "auto" else self.mode
        return "offline" if mode == "online" and not _logged_in() else mode


def _logged_in() -> bool:
    # wandb.login would tell too, but it may contact the server.
    from requests.utils import get_netrc_auth

    server = os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai")
    keys = ("WANDB_API_KEY", "WANDB_IDENTITY_TOKEN_FILE")
    return any(map(os.environ.get, keys)) or get_netrc_auth(server) is not None


def open_wandb(settings: WandbSettings, folder: RunFolder, config: dict[str, Any]) -> Logger | None:
    """Every command on a run folder adds to the same W&B run."""
    mode = settings.resolved_mode()
    if mode == "disabled" or rank_zero_only.rank != 0:  # type: ignore[attr-defined]
        return None
    import wandb

    identifier = folder.summary.get("wandb_id") or secrets.token_hex(6)
    folder.update_summary(wandb_id=identifier)

    def start(mode: Any) -> Any:
        return wandb.init(
            mode=mode,
            dir=folder.path,
            id=identifier,
            name=folder.path.resolve().name,
            resume="allow" if mode == "online" else None,
            config=config,
            project=settings.project,
            entity=settings.entity,
            group=settings.group,
            tags=settings.tags,
            settings=wandb.Settings(silent=mode != "online", console="off", init_timeout=30),
        )

    try:
        run = start(mode)
    except wandb.Error as error:
        print(f"W&B cannot be reached, so this run logs offline: {str(error).splitlines()[0]}")
        wandb.teardown()
        run = start("offline")
    return WandbLogger(experiment=run)


def close_wandb(logger: Logger | None) -> None:
    if isinstance(logger, WandbLogger):
        logger.experiment.finish()


def log_figure(trainer: Trainer, key: str, figure: Figure, file: Path) -> None:
    save_figure(figure, file)
    for logger in trainer.loggers:
        if isinstance(logger, WandbLogger):
            logger.log_image(key, [str(file)], step=logged_step(trainer))


def logged_step(trainer: Trainer) -> int:
    """The step that Lightning files this epoch's scores under; for a test, the one after."""
    if trainer.testing:
        return RunFolder(Path(trainer.default_root_dir)).summary.get("steps", 0)
    return max(0, trainer.global_step - 1)
