"""What the callbacks share: one pair of hooks around every validation or test case."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from lightning import Callback, Trainer
from matplotlib.figure import Figure

from lit_node.evaluation.evaluation import Evaluation
from lit_node.runs.folder import RunFolder
from lit_node.support.files import best_effort, save_figure
from lit_node.support.ranks import all_items
from lit_node.training.datamodule import NO_CASE
from lit_node.training.loggers import log_figure

# Figures are drawn for this many cases; scores cover them all.
_DRAWN = {"val": 1, "test": 8}


def run_folder(trainer: Trainer) -> RunFolder:
    return RunFolder(Path(trainer.default_root_dir))


class CaseCallback(Callback):
    """Subclasses add to a case's evaluation before it runs, and read it afterwards.

    Each rank sees its own cases. Validation logs the means of whatever is put in their `scores`.
    """

    def __init__(self, every_n_epochs: int = 1) -> None:
        self.every_n_epochs = every_n_epochs
        self._drawn: list[tuple[str, Path]] = []

    def before_case(self, evaluation: Evaluation) -> None:
        pass

    def after_case(self, evaluation: Evaluation) -> None:
        pass

    def draw(self, evaluation: Evaluation, name: str, make: Callable[[], Figure]) -> None:
        trainer = self.trainer
        if self._number >= _DRAWN[self.stage]:
            return
        if self.stage == "val":
            key, stem = f"val/{name}", f"val_{name}_epoch_{trainer.current_epoch:04d}"
        else:
            key, stem = f"test/{evaluation.case.name}/{name}", f"test_{evaluation.case.name}_{name}"
        file = run_folder(trainer).figure(stem)
        with best_effort(file.name):
            save_figure(make(), file)
            self._drawn.append((key, file))

    def _due(self, trainer: Trainer) -> bool:
        if trainer.testing:
            return True
        every, epoch = self.every_n_epochs, trainer.current_epoch + 1
        due = every and (epoch % every == 0 or epoch == trainer.max_epochs)
        return bool(due) and not trainer.sanity_checking

    def _start(self, trainer: Trainer, module: Any, number: int, *_: Any, **__: Any) -> None:
        self.trainer, self._number = trainer, number
        self.simulator = module.data.simulator
        self.stage = "test" if trainer.testing else "val"
        if number != NO_CASE and self._due(trainer):
            self.before_case(module.open_evaluation(number))

    def _end(self, trainer: Trainer, module: Any, *_: Any, **__: Any) -> None:
        if self._number != NO_CASE and self._due(trainer):
            self.after_case(module.evaluation)

    def _log_figures(self, trainer: Trainer, pl_module: Any) -> None:
        for key, file in all_items(self._drawn):
            # Nodes may have disks of their own.
            if trainer.is_global_zero and file.exists():
                with best_effort(f"The log of {key}"):
                    log_figure(trainer, key, file)
        self._drawn = []

    on_validation_batch_start = on_test_batch_start = _start  # type: ignore[assignment]
    on_validation_batch_end = on_test_batch_end = _end  # type: ignore[assignment]
    on_validation_epoch_end = on_test_epoch_end = _log_figures
