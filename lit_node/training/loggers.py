"""The logger that writes metrics.csv, and the logging of figures to W&B."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning import Trainer
from lightning.pytorch.loggers import Logger, WandbLogger
from lightning.pytorch.utilities import rank_zero_only

from lit_node.runs.folder import RunFolder
from lit_node.support.files import best_effort, write_table


class MetricsFile(Logger):
    """metrics.csv, with a row per step that logged. A resumed run keeps its earlier rows."""

    def __init__(self, folder: RunFolder) -> None:
        super().__init__()
        self.file = folder.path / "metrics.csv"
        self.rows = {int(row["step"]): row for row in folder.metrics()}

    @property
    def name(self) -> str:
        return "metrics"

    @property
    def version(self) -> int:
        return 0

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """Nothing to do, since config.yaml holds the settings."""

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        row = self.rows.setdefault(step or 0, {"step": step or 0})
        # An earlier test may have had other cases, whose scores must not stay beside these.
        if "test/mean_error" in metrics:
            for name in [name for name in row if name.startswith("test/")]:
                del row[name]
        row.update(metrics)

    @rank_zero_only
    def save(self) -> None:
        if self.rows:
            with best_effort(self.file.name):
                write_table(self.file, [row for _, row in sorted(self.rows.items())])


def log_figure(trainer: Trainer, key: str, file: Path) -> None:
    for logger in trainer.loggers:
        if isinstance(logger, WandbLogger):
            logger.log_image(key, [str(file)], step=logged_step(trainer))


def logged_step(trainer: Trainer) -> int:
    """The step under which Lightning logs this epoch's scores. A test comes one step later."""
    if trainer.testing:
        return RunFolder(Path(trainer.default_root_dir)).summary.get("steps", 0)
    return max(0, trainer.global_step - 1)
