"""Windowed DEIM on the model's and the truth's right-hand sides."""

from dataclasses import replace

import numpy as np

from lit_node.evaluation.diagnosis import Diagnosis
from lit_node.evaluation.evaluation import Evaluation
from lit_node.numerics.points import Selection
from lit_node.numerics.windows import DeimSettings, require_window_fits
from lit_node.plots.curves import case_title, deim_scores
from lit_node.plots.fields import point_trajectories
from lit_node.support.errors import require_at_least

from .base import CaseCallback

# Enough windows to draw a smooth curve. More would only cost time.
_WINDOWS_PER_ROLLOUT = 100


class DeimDiagnostics(CaseCallback):
    """Windowed DEIM in every validation and test rollout.

    Args:
        window: The snapshots per window. By default 32, or a quarter of a shorter rollout.
        stride: The snapshots between windows. By default, as many as give about 100 windows.
        modes: POD modes per window. By default, those that stand above round-off.
        energy: Keep instead the fewest modes that hold this fraction of the energy.
        method: How points are chosen.
        oversampling: Points to add beyond one per mode.
        every_n_epochs: How often it runs during training; 0 for the test alone.
    """

    def __init__(
        self,
        window: int | None = None,
        stride: int | None = None,
        modes: int | None = None,
        energy: float | None = None,
        method: Selection = "greedy",
        oversampling: int = 0,
        every_n_epochs: int = 1,
    ) -> None:
        super().__init__(every_n_epochs)
        require_at_least(1, window=window, stride=stride)
        self.window, self.stride = window, stride
        self.settings = DeimSettings(
            window or max(DeimSettings.window, modes or 0), 1, modes, energy, method, oversampling
        )

    def settings_for(self, snapshots: int) -> DeimSettings:
        window = self.window or max(
            min(DeimSettings.window, snapshots // 4), self.settings.modes or 2
        )
        require_window_fits(window, snapshots)
        stride = self.stride or max(1, snapshots // _WINDOWS_PER_ROLLOUT)
        return replace(self.settings, window=window, stride=stride)

    def before_case(self, evaluation: Evaluation) -> None:
        settings = self.settings_for(len(evaluation.case.trajectory))
        self.diagnosis = Diagnosis(evaluation.model, evaluation.case, settings)
        evaluation.watchers.append(self.diagnosis)

    def after_case(self, evaluation: Evaluation) -> None:
        diagnosis, title = self.diagnosis, case_title(evaluation)
        scores = {
            f"deim/{name}": float(np.nanmean(values))
            for name, values in diagnosis.scores["free"].items()
            if not np.isnan(values).all()
        }
        evaluation.scores.update(scores)
        if not evaluation.model.layout.geometry.ndim:
            return
        self.draw(
            evaluation,
            "deim_points",
            lambda: point_trajectories(diagnosis, title, self.simulator and self.simulator.zoom),
        )
        if self.stage == "test":
            self.draw(evaluation, "deim_scores", lambda: deim_scores(diagnosis, title))
        del self.diagnosis
