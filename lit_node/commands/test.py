"""`test`: score a checkpoint."""

from lit_node.callbacks import Checkpoints, Report
from lit_node.commands.trained import TrainedRun, logging_to
from lit_node.terminal import say


def test(options: list[str]) -> None:
    run = TrainedRun.open("test", options)
    app, data = run.app, run.data
    with logging_to(run.folder, app) as loggers:
        trainer = app.build_trainer([Report(), Checkpoints()], loggers, run.folder.path)
        trainer.test(app.model, datamodule=data, verbose=False)
    if trainer.is_global_zero:
        say(f"Scores and figures are in {run.folder.path}")
