"""The XNODE suite during training, and its findings in the test."""

from typing import Any

from lightning import Callback, Trainer

from lit_node.api.explain import figures, save_findings
from lit_node.explain.equilibria import find_equilibria
from lit_node.explain.findings import ExplainSettings, analyse
from lit_node.explain.subject import SMALL, Subject
from lit_node.plots.portraits import Portraits
from lit_node.report.failure import failure
from lit_node.support.files import best_effort, save_figure
from lit_node.support.terminal import say
from lit_node.training.loggers import log_figure

from .base import run_folder

# By default, portraits are drawn halfway through training and at its end.
_TIMES_PER_RUN = 2


class PhasePortraits(Callback):
    """Phase portraits of the model as it trains. The test then explains it in full.

    Args:
        every_n_epochs: By default twice a run for up to 64 variables, and never for a field.
            0 switches it off, in the test too.
    """

    def __init__(self, every_n_epochs: int | None = None) -> None:
        self.every_n_epochs, self.settings = every_n_epochs, ExplainSettings()

    def subject(self, module: Any) -> Subject:
        settings, data = self.settings, module.data
        trajectories = data.splits.train if data.is_training_data else data.trajectories
        return Subject(module.model, trajectories, settings.components, settings.probes)

    def _every(self, trainer: Trainer, module: Any) -> int:
        tabular = module.layout.dof <= SMALL and not module.layout.geometry.ndim
        if not trainer.is_global_zero or (self.every_n_epochs is None and not tabular):
            return 0
        if self.every_n_epochs is None:
            return max(1, (trainer.max_epochs or 0) // _TIMES_PER_RUN)
        return self.every_n_epochs

    def on_train_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        every, epoch = self._every(trainer, pl_module), trainer.current_epoch
        if every and (epoch + 1) % every == 0:
            subject = self.subject(pl_module)
            for name, draw in (
                Portraits(subject, self.settings, find_equilibria(subject)).figures().items()
            ):
                file = run_folder(trainer).figure(f"train_{name}_epoch_{epoch:04d}")
                with best_effort(file.name):
                    save_figure(draw(), file)
                    log_figure(trainer, f"train/{name}", file)

    def on_test_end(self, trainer: Trainer, pl_module: Any) -> None:
        if self._every(trainer, pl_module):
            folder = run_folder(trainer)
            folder.begin("explain", folder.summary.get("origins", {}).get("test", {}))
            self.explain(trainer, pl_module, failure(folder.summary))

    def explain(self, trainer: Trainer, module: Any, failed: str | None = None) -> None:
        subject, folder = self.subject(module), run_folder(trainer)
        findings = analyse(subject, self.settings, failed)
        save_findings(findings, folder.path)
        for name, draw in figures(subject, self.settings, findings).items():
            file = folder.figure(f"explain_{name}")
            save_figure(draw(), file)
            log_figure(trainer, f"explain/{name}", file)
        say(f"{findings}\n")
