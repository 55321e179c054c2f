"""What the callbacks share: one pair of hooks around every validation or test case."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from lightning import Callback, Trainer
from matplotlib.figure import Figure
from torchmetrics import MeanMetric

from lit_node.evaluation import Evaluation
from lit_node.runs.folder import RunFolder
from lit_node.runs.loggers import log_figure

# Figures are drawn for this many cases; scores cover them all.
_DRAWN = {"val": 1, "test": 8}


def run_folder(trainer: Trainer) -> RunFolder:
    return RunFolder(Path(trainer.default_root_dir))


class CaseCallback(Callback):
    """Subclasses add to a case's evaluation before it runs, and read it afterwards."""

    def __init__(self, every_n_epochs: int = 1) -> None:
        self.every_n_epochs = every_n_epochs
        self._means: dict[str, MeanMetric] = defaultdict(lambda: MeanMetric(nan_strategy="ignore"))

    def before_case(self, evaluation: Evaluation) -> None:
        pass

    def after_case(self, evaluation: Evaluation) -> None:
        pass

    def record(self, evaluation: Evaluation, scores: Mapping[str, float]) -> None:
        """Keep a case's scores. Validation logs their means over the cases."""
        evaluation.scores.update(scores)
        if self.stage == "val":
            for name, value in scores.items():
                self._means[name].to(evaluation.model.device).update(value)

    def draw(self, evaluation: Evaluation, name: str, make: Callable[[], Figure]) -> None:
        trainer = self.trainer
        if self._number >= _DRAWN[self.stage] or not trainer.is_global_zero:
            return
        if self.stage == "val":
            key, stem = f"val/{name}", f"val_{name}_epoch_{trainer.current_epoch:04d}"
        else:
            key, stem = f"test/{evaluation.case.name}/{name}", f"test_{evaluation.case.name}_{name}"
        log_figure(trainer, key, make(), run_folder(trainer).figure(stem))

    def _due(self, trainer: Trainer) -> bool:
        if trainer.testing:
            return True
        every, epoch = self.every_n_epochs, trainer.current_epoch + 1
        due = every and (epoch % every == 0 or epoch == trainer.max_epochs)
        return bool(due) and not trainer.sanity_checking

    def _start(
        self, trainer: Trainer, module: Any, batch: Any, number: int, loader: int = 0
    ) -> None:
        self.trainer, self._number = trainer, number
        self.simulator = module.data.simulator
        self.stage = "test" if trainer.testing else "val"
        if self._due(trainer):
            self.before_case(module.open_evaluation(batch))

    def _end(self, trainer: Trainer, module: Any, *_: Any, **__: Any) -> None:
        if self._due(trainer):
            self.after_case(module.evaluation)

    on_validation_batch_start = on_test_batch_start = _start  # type: ignore[assignment]
    on_validation_batch_end = on_test_batch_end = _end  # type: ignore[assignment]

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        for name, mean in sorted(self._means.items()):
            pl_module.log(f"val/{name}", mean.compute(), sync_dist=True)
        self._means.clear()
