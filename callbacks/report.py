"""What the user reads: a line per epoch, the test table, figures, summary.json and errors.csv."""

import time
from functools import partial
from typing import Any

import numpy as np
from lightning import Trainer

from lit_node.evaluation.diagnosis import Diagnosis
from lit_node.evaluation.evaluation import Evaluation
from lit_node.evaluation.scores import early_ratio, mean_scores
from lit_node.evaluation.trust import Trust
from lit_node.evaluation.watchers import Probe, Snapshots
from lit_node.plots.curves import case_title, error_curves, probe_series
from lit_node.plots.fields import comparison
from lit_node.plots.film import Film
from lit_node.report.failure import failure
from lit_node.report.verdict import accuracy, score_table, unseen, worst_case
from lit_node.support.files import best_effort, write_table
from lit_node.support.ranks import all_items
from lit_node.support.terminal import NORM_LABELS, percent, print_table, say
from lit_node.training.loggers import MetricsFile, logged_step

from .base import CaseCallback, run_folder

# Channels of a field that each get a figure.
_DRAWN_CHANNELS = 4
# Times of each error curve in errors.csv: enough to draw it again.
_STORED_TIMES = 500


class Report(CaseCallback):
    """Put it after the other callbacks, since it reports their scores."""

    def __init__(self) -> None:
        super().__init__()
        self._earlier, self._started = 0.0, time.monotonic()

    @property
    def seconds(self) -> float:
        """The time spent training, over all restarts."""
        return self._earlier + time.monotonic() - self._started

    def state_dict(self) -> dict[str, Any]:
        return {"seconds": self.seconds}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._earlier = state_dict["seconds"]

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._started = time.monotonic()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        # Every rank reads these, since reading them is a collective.
        metrics = {name: float(value) for name, value in trainer.callback_metrics.items()}
        if not trainer.is_global_zero:
            return
        loss = pl_module.epoch_loss()
        # Lightning logs the loss only after the checkpoint, so a kill between them would lose it.
        for logger in trainer.loggers:
            if isinstance(logger, MetricsFile):
                row = {"epoch": trainer.current_epoch, "train/loss": loss, "seconds": self.seconds}
                logger.log_metrics(row, logged_step(trainer))
                logger.save()
        parts = [f"Epoch {trainer.current_epoch + 1}/{trainer.max_epochs}", f"loss {loss:.3g}"]
        if metrics.get("val/survived", 1) < 1:
            parts.append(f"val blew up at t = {metrics['val/blow_up_time']:g}")
        elif "val/mean_error" in metrics:
            parts.append(f"val error {percent(metrics['val/mean_error'])}")
        say("   ".join([*parts, f"{self.seconds:.0f} s"]))

    def on_test_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._results: dict[str, dict[str, Any]] = {}
        self._curves: list[list[dict[str, Any]]] = []
        self._film: Film | None = None

    def before_case(self, evaluation: Evaluation) -> None:
        if self.stage == "test":
            layout, times = evaluation.model.layout, evaluation.case.trajectory.times
            self._snapshots, self._trust = (
                Snapshots(times, layout),
                Trust(evaluation.model, evaluation.case),
            )
            place = self.simulator and self.simulator.probe
            self._probes = [Probe(layout, place or ())] if place or not layout.geometry.ndim else []
            evaluation.watchers += [self._snapshots, self._trust, *self._probes]

    def after_case(self, evaluation: Evaluation) -> None:
        free = evaluation.curves["free"]
        evaluation.scores["final_error"] = free.final
        if free.blow_up_time is not None:
            evaluation.scores["blow_up_time"] = free.blow_up_time
        self.draw(evaluation, "error", partial(error_curves, evaluation))
        if self.stage == "test":
            self._keep(evaluation)
            self._draw_states(evaluation)
        evaluation.watchers.clear()

    def _keep(self, evaluation: Evaluation) -> None:
        case, curves, free = evaluation.case, evaluation.curves, evaluation.curves["free"]
        times = case.trajectory.times
        result = self._results[case.name] = {
            "split": case.split,
            "inputs": case.constants,
            "note": case.note,
            "duration": float(times[-1] - times[0]),
            "mean_error": free.mean,
            "mse": free.mse,
            "time_to_10_percent": free.time_to_10_percent,
            "blow_up_time": free.blow_up_time,
            "early_error_over_persistence": early_ratio(free, curves["persistence"]),
            **{f"{name}/mean_error": c.mean for name, c in curves.items() if name != "free"},
            **evaluation.scores,
            "worst": self._snapshots.worst_place(evaluation.model),
        }
        if verdict := self._trust.verdict():
            warned = verdict.distrust_from
            result["time_to_warning"] = None if warned is None else warned - float(times[0])
        self._curves.append(
            [
                {
                    "case": case.name,
                    "method": name,
                    "time": curve.times[i],
                    "error": curve.errors[i],
                }
                for name, curve in curves.items()
                for i in np.unique(np.linspace(1, len(curve.times) - 1, _STORED_TIMES, dtype=int))
            ]
        )

    def _draw_states(self, evaluation: Evaluation) -> None:
        layout, title = evaluation.model.layout, case_title(evaluation)
        for probe in self._probes:
            name = "probe" if layout.geometry.ndim else "series"
            self.draw(evaluation, name, partial(probe_series, probe, evaluation))
        if not layout.geometry.ndim:
            return
        for channel, name in enumerate(layout.names[:_DRAWN_CHANNELS]):
            draw = partial(comparison, self._snapshots, layout, channel, title)
            self.draw(evaluation, f"field_{name}", draw)
        if worst_case(self._results) == evaluation.case.name:
            diagnosis = next((w for w in evaluation.watchers if isinstance(w, Diagnosis)), None)
            channel = layout.names.index(self._results[evaluation.case.name]["worst"]["variable"])
            self._film = Film(self._snapshots, diagnosis, layout, channel, title)

    def on_test_end(self, trainer: Trainer, pl_module: Any) -> None:
        folder, norm = run_folder(trainer), pl_module.data.norm
        results, curves = dict(all_items([*self._results.items()])), all_items(self._curves)
        if self._film and worst_case(results) in self._results:
            with best_effort(folder.film.name):
                self._film.save(folder.film)
        trainer.strategy.barrier()
        if not trainer.is_global_zero:
            return
        # The means over cases have the same names for every data set.
        metrics = mean_scores(list(unseen(results).values()))
        for name, result in results.items():
            metrics |= {f"{name}/{key}": value for key, value in mean_scores([result]).items()}
        for logger in trainer.loggers:
            logger.log_metrics({f"test/{k}": v for k, v in metrics.items()}, logged_step(trainer))
            logger.save()
        with best_effort("errors.csv"):
            write_table(folder.path / "errors.csv", [row for rows in curves for row in rows])
        folder.update_summary(
            error=norm,
            time_unit=pl_module.layout.units.get("time"),
            test=results,
            is_table=not pl_module.layout.geometry.ndim,
        )
        if failed := failure(folder.summary):
            say(f"{failed}\n")
        for note in [each["note"] for each in results.values() if each["note"]]:
            say(note)
        print_table(
            f"Free rollout, {NORM_LABELS[norm]}; then the mean error of the others",
            *score_table(results),
        )
        if folder.summary.get("baselines"):
            say(accuracy(folder.summary))
