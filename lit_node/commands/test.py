"""`test`: score a checkpoint."""

from lit_node.callbacks import Checkpoints, Report, StopOnSignal
from lit_node.commands.place import try_fixed_sensors
from lit_node.commands.trained import TrainedRun, logging_to
from lit_node.report.run import refresh_report
from lit_node.runs.checkpoint import restore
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
        # A fresh copy, since what the test has cached in inference mode allows no gradient.
        model = restore(run.checkpoint, app.model.classes).to(trainer.strategy.root_device)
        model.solver = app.model.model.solver
        try_fixed_sensors(run.folder, model, data.scored_cases, data.norm)
        say(f"Report: {refresh_report(run.folder)}")
