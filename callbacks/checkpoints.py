"""best.ckpt and last.ckpt."""

import io
import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins.io import TorchCheckpointIO

from lit_node.evaluation.calibration import calibrate
from lit_node.runs.checkpoint import BLEW_UP, KEY, read_checkpoint, restore
from lit_node.support.files import best_effort, write_durably

from .base import run_folder


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning stages a save in TMPDIR, and a kill during the copy ruins the old file."""

    def save_checkpoint(self, checkpoint: Any, path: Any, storage_options: Any = None) -> None:
        # Writing to a file itself, torch would report a full disk as a fault in its archive.
        content = io.BytesIO()
        torch.save(checkpoint, content)
        write_durably(Path(path), content.getbuffer())

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: Any = None) -> Any:
        return torch.load(path, map_location="cpu", weights_only=True)


class Checkpoints(Checkpoint):
    """Saves every epoch, and keeps the one with the best free validation rollout.

    A rollout that blows up ranks worst; among those, the one that lasts longest wins.
    """

    def __init__(self, config: dict[str, Any] | None = None) -> None:
        self.config = config
        self.best: list[float] | None = None

    def setup(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        trainer.strategy.checkpoint_io = AtomicCheckpointIO()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        folder, metrics = run_folder(trainer), trainer.callback_metrics
        error = float(metrics.get("val/mean_error", math.inf))
        rank = [-float(metrics.get("val/survived", -1)), math.inf if math.isnan(error) else error]
        entries: dict[str, Any] = {"steps": trainer.global_step}
        validated = "val/mean_error" in metrics
        # The latest epoch is the best if there is no validation, or training itself keeps its best.
        chosen = pl_module.method.chooses
        if self.best is None or rank < self.best or chosen or not validated:
            self.best = rank if chosen else min(rank, self.best or rank)
            trainer.save_checkpoint(folder.best, weights_only=False)
            entries["val"] = {
                "epoch": trainer.current_epoch,
                "mean_error": error,
                "blew_up": self._blew_up,
            }
        if trainer.is_global_zero:
            with best_effort("summary.json"):
                folder.update_summary(**entries)
        trainer.save_checkpoint(folder.last, weights_only=False)

    @property
    def _blew_up(self) -> bool:
        """Whether there has been a validation, and even its best rollout ended early."""
        return self.best is not None and -1 < self.best[0] <= 0

    def on_fit_end(self, trainer: Trainer, pl_module: Any) -> None:
        """Calibrate the error bands. That takes rollouts, so it is done for best.ckpt alone."""
        file = run_folder(trainer).best
        if not (trainer.is_global_zero and file.exists()):
            return
        checkpoint, data = read_checkpoint(file), pl_module.data
        model = restore(checkpoint, pl_module.classes).to(trainer.strategy.root_device)
        known = calibrate(model, data.segments.trajectories, data.val_cases, data.norm)
        checkpoint[KEY]["error_model"] = asdict(known)
        AtomicCheckpointIO().save_checkpoint(checkpoint, file)

    def on_save_checkpoint(self, trainer: Trainer, pl_module: Any, checkpoint: Any) -> None:
        checkpoint[f"{KEY}_config"], checkpoint[BLEW_UP] = self.config, self._blew_up
        data = pl_module.data
        checkpoint[f"{KEY}_seen"] = [each.to_dict() for each in [*data.seen_earlier, data.seen]]

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best = state_dict["best"]
