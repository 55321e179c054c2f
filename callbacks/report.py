"""What the user reads: a line per epoch, the test table, figures and summary.json."""

import math
import time
from functools import partial
from typing import Any

from lightning import Trainer

from lit_node.evaluation import Evaluation
from lit_node.plots.curves import Probe, case_title, error_curves, probe_series
from lit_node.plots.fields import Snapshots, comparison
from lit_node.runs.loggers import logged_step
from lit_node.scores import NORM_LABELS, ErrorCurve
from lit_node.terminal import percent, print_table, say
from lit_node.trust import Signs

from .base import CaseCallback, run_folder

_DRAWN_CHANNELS = 4


class Report(CaseCallback):
    """It goes after the other callbacks, whose scores it reports."""

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._started = time.monotonic()

    def on_test_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._evaluations: list[Evaluation] = []

    def before_case(self, evaluation: Evaluation) -> None:
        if self.stage == "test":
            self._snapshots = Snapshots(evaluation.case.trajectory.times)
            self._signs = Signs(evaluation.model, evaluation.case.trajectory.times)
            evaluation.watchers += [self._snapshots, self._signs]
            place = self.simulator and self.simulator.probe
            layout = evaluation.model.layout
            self._probes = [Probe(layout, place or ())] if place or not layout.geometry.ndim else []
            evaluation.watchers += self._probes

    def after_case(self, evaluation: Evaluation) -> None:
        free, case, layout = evaluation.curves["free"], evaluation.case, evaluation.model.layout
        if free.blow_up_time is not None and self.trainer.is_global_zero:
            say(f"The rollout of {case.name} ({case.split}) blew up at t = {free.blow_up_time:g}.")
        self.record(evaluation, {"final_error": free.final})
        self.draw(evaluation, "error", partial(error_curves, evaluation))
        evaluation.watchers.clear()
        if self.stage == "test":
            self._evaluations.append(evaluation)
            if verdict := self._signs.verdict():
                warned = verdict.distrust_from
                start = float(case.trajectory.times[0])
                self.record(
                    evaluation, {"time_to_warning": math.inf if warned is None else warned - start}
                )
            for probe in self._probes:
                name = "probe" if layout.geometry.ndim else "series"
                self.draw(evaluation, name, partial(probe_series, probe, evaluation))
            for channel, name in enumerate(
                layout.names[: _DRAWN_CHANNELS if layout.geometry.ndim else 0]
            ):
                draw = partial(comparison, self._snapshots, layout, channel, case_title(evaluation))
                self.draw(evaluation, f"field_{name}", draw)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        # Every rank reads these, since reading them is a collective.
        metrics = {name: float(value) for name, value in trainer.callback_metrics.items()}
        if not trainer.is_global_zero:
            return
        parts = [f"Epoch {trainer.current_epoch + 1}/{trainer.max_epochs}"]
        parts.append(f"loss {metrics['train/loss']:.3g}")
        if "val/mean_error" in metrics:
            parts.append(f"val error {percent(metrics['val/mean_error'])}")
        parts.append(f"{time.monotonic() - self._started:.0f} s")
        say("   ".join(parts))

    def on_test_end(self, trainer: Trainer, pl_module: Any) -> None:
        if not trainer.is_global_zero:
            return
        results = {each.case.name: _results(each) for each in self._evaluations}
        metrics = {
            f"test/{name}/{key}": value
            for name, result in results.items()
            for key, value in result.items()
            if isinstance(value, float)
        }
        for logger in trainer.loggers:
            logger.log_metrics(metrics, step=logged_step(trainer))
            logger.save()
        run_folder(trainer).update_summary(error=pl_module.data.norm, test=results)

        others = [name for name in self._evaluations[0].curves if name != "free"]
        print_table(
            f"Free rollout, {NORM_LABELS[pl_module.data.norm]}; then the mean error of the others",
            ["case", "split", "mean", "final", "MSE", "time to 10%", "to warning", *others],
            [_row(each, others) for each in self._evaluations],
        )


def _results(evaluation: Evaluation) -> dict[str, Any]:
    free = evaluation.curves["free"]
    return {
        "split": evaluation.case.split,
        "mean_error": free.mean,
        "mse": free.mse,
        "time_to_10_percent": free.time_to_10_percent,
        "blow_up_time": free.blow_up_time,
        **{f"{name}/mean_error": c.mean for name, c in evaluation.curves.items() if name != "free"},
        **evaluation.scores,
    }


def _row(evaluation: Evaluation, others: list[str]) -> list[str]:
    curves, case = evaluation.curves, evaluation.case
    free = curves["free"]
    return [
        case.name,
        case.split,
        _mean(free),
        percent(free.final),
        f"{free.mse:.2g}",
        _time(free.time_to_10_percent),
        _time(evaluation.scores["time_to_warning"]) if evaluation.model.calibration else "",
        *(_mean(curves[name]) if name in curves else "" for name in others),
    ]


def _time(elapsed: float | None) -> str:
    return "never" if elapsed in (None, math.inf) else f"{elapsed:.4g}"


def _mean(curve: ErrorCurve) -> str:
    blew_up = curve.blow_up_time
    return percent(curve.mean) if blew_up is None else f"blew up at t = {blew_up:g}"
