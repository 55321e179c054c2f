"""`test`: score a checkpoint."""

from lit_node.callbacks import Checkpoints, Report, StopOnSignal
from lit_node.commands.trained import TrainedRun, logging_to
from lit_node.report.run import refresh_report
from lit_node.support.terminal import say


def test(options: list[str]) -> None:
    run = TrainedRun.open("test", options)
    app, data = run.app, run.data
    run.begin("test")
    with logging_to(run.folder, app) as loggers:
        trainer = app.build_trainer(
            [Report(), Checkpoints(), StopOnSignal()], loggers, run.folder.path
        )
        trainer.test(app.model, datamodule=data, verbose=False)
    if trainer.is_global_zero:
        say(f"Report: {refresh_report(run.folder)}")
