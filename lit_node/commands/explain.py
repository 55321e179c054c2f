"""`explain`: the XNODE suite, for a trained model on its training data."""

from lit_node.commands.trained import TrainedRun, logging_to
from lit_node.report.run import refresh_report
from lit_node.support.terminal import say


def explain(options: list[str]) -> None:
    run = TrainedRun.open("explain", options)
    app, failed = run.app, run.failure()
    app.model.prepare(run.data)
    run.begin("explain")
    with logging_to(run.folder, app) as loggers:
        trainer = app.build_trainer([], loggers, run.folder.path)
        app.config_init["portraits"].explain(trainer, app.model, failed)
    refresh_report(run.folder)
    say(f"equations.json, findings.json and figures/explain_*.png are in {run.folder.path}")
