"""Runs each row and seed in a process of its own, under a cap on its memory and time."""

import json
import math
import multiprocessing
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import psutil
from filelock import FileLock

from lit_node.support.errors import UserError
from lit_node.support.files import write_text
from suite.instance import Instance, Unavailable
from suite.measure import measure
from suite.row import Row
from suite.rows import rows_by_kind
from suite.trial import Trial

_POLL_SECONDS = 0.25


@dataclass(frozen=True)
class Job:
    """One row, by name, with one seed. `conditions` names the hardware and the threads."""

    name: str
    seed: int
    folder: Path
    confirmation: bool
    device: str
    tuning: float
    conditions: str

    @property
    def row(self) -> Row:
        return next(r for rows in rows_by_kind().values() for r in rows if r.name == self.name)

    @property
    def _instance_name(self) -> str:
        if self.row.one_instance:
            return "single"
        return "confirmation" if self.confirmation else "design"

    @property
    def instance(self) -> Instance:
        folder = self.folder / self._instance_name / self.name
        return Instance(folder, self._instance_name == "confirmation", self.folder / "tools")

    @property
    def home(self) -> Path:
        runs = self.folder / "runs" / self.device / self._instance_name
        return runs / self.name / f"seed_{self.seed}"

    def result(self) -> dict[str, Any]:
        """Empty until the job has run. Python's JSON keeps the infinite error of a blow-up."""
        file = self.home / "result.json"
        return json.loads(file.read_text(encoding="utf-8")) if file.exists() else {}

    def record(self, **result: Any) -> None:
        content = result | {"conditions": self.conditions}
        write_text(self.home / "result.json", json.dumps(content, indent=2))


def write_data(job: Job) -> None:
    instance = job.instance
    instance.folder.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{instance.folder}.lock"):
        if not (complete := instance.folder / "complete").exists():
            job.row.write(instance)
            complete.touch()


def _score(job: Job) -> None:
    warnings.filterwarnings("ignore", "The rollout blew up")
    trial = Trial(job.instance.folder, job.home, job.seed, job.device, job.tuning)
    job.record(**measure(job.row, trial))


def _recording_failure(work: Callable[[Job], None], job: Job) -> None:
    try:
        work(job)
    except Unavailable as error:
        job.record(skipped=str(error))
    except UserError as error:
        job.record(failed=str(error))


def capped(work: Callable[[], None], seconds: float, gigabytes: float) -> tuple[str, float]:
    """Why the work was stopped, if it was, and the peak memory of it and its children in GB.

    Resident memory is watched, since a limit on address space would stop CUDA from starting.
    """
    worker = multiprocessing.get_context("spawn").Process(target=work)
    worker.start()
    root, started, peak, reason = psutil.Process(worker.pid), time.monotonic(), 0.0, ""
    family = [root]
    try:
        while worker.is_alive() and not reason:
            with suppress(psutil.Error):
                family = [root, *root.children(recursive=True)]
                peak = max(peak, sum(each.memory_info().rss for each in family) / 1e9)
            if peak > gigabytes:
                reason = f"stopped at {gigabytes:g} GB"
            elif time.monotonic() - started > seconds:
                reason = f"stopped after {seconds:.0f} s"
            else:
                worker.join(_POLL_SECONDS)
    finally:
        for each in family if worker.is_alive() else ():
            with suppress(psutil.Error):
                each.kill()
        worker.join()
    return reason or (f"exit code {worker.exitcode}" if worker.exitcode else ""), peak


def run(job: Job, patience: float, gigabytes: float, data_only: bool) -> None:
    """Make the row's data if need be, and score it. The time cap leaves out making the data."""
    row = job.row
    # Each of two peers is searched, and then trained once more.
    trainings = 1 + 2 * (job.tuning + 1) * row.has_peers
    stages = [] if (job.instance.folder / "complete").exists() else [(write_data, math.inf)]
    if not data_only:
        stages.append((_score, 60 * patience * (row.minutes * trainings + 1)))
    job.home.mkdir(parents=True, exist_ok=True)
    for old in "result.json", "log.txt":
        (job.home / old).unlink(missing_ok=True)
    for work, seconds in stages:
        reason, peak = capped(partial(_recording_failure, work, job), seconds, gigabytes)
        if reason:
            job.record(failed=reason)
        if result := job.result():
            job.record(**result | {"gigabytes": peak})
            return
