"""Whole commands, each in a fresh process."""

import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.timing import Bench, Row, app_of, bare_trainer, in_turn, lit_node, seconds


def bare_fit() -> None:
    """The same data, training, validation and test, with no callback or logger at all."""
    app = app_of("vortex")
    trainer = bare_trainer(app.config["trainer"])
    trainer.fit(app.model, app.datamodule)
    trainer.test(app.model, app.datamodule, verbose=False)


def cold_fit(bench: Bench) -> Iterator[Row]:
    with TemporaryDirectory() as scratch:
        first, second = (os.environ | {"LIT_NODE_CACHE": f"{scratch}/{n}"} for n in "12")
        run = bench.folder / "vortex"
        run = Path(scratch, "run") if run.exists() else run
        fit = ("fit", "--config=vortex.yaml", f"--run_dir={run}", "--wandb.mode=offline")
        whole = seconds(partial(lit_node, *fit, env=first))
        line = [sys.executable, "-c", f"import {__name__} as c; c.bare_fit()"]
        bare = seconds(
            partial(subprocess.check_call, line, env=second, cwd=Path(__file__).parents[1])
        )
    yield Row("fit --config vortex.yaml, cold", "the same with no callbacks", [whole], [bare])
    yield Row("Callbacks and figures, of that fit", "", [100 * (1 - bare / whole)], unit="%")


def start_up(bench: Bench) -> Iterator[Row]:
    with TemporaryDirectory() as scratch:
        Path(scratch, "small.csv").write_text(
            "t,a,b\n" + "".join(f"{t},{t % 7},{t % 5}\n" for t in range(50))
        )
        for line in ("--help", "fitt", "inspect small.csv"):
            (timed,) = in_turn(partial(lit_node, *line.split(), check=line != "fitt", cwd=scratch))
            yield Row(f"lit-node {line}", "", timed)
