"""Fit each problem of the suite with the default command, and hold it to its target."""

import os
import platform
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal

import psutil
import torch
from jsonargparse import auto_cli
from suite import table
from suite.row import Row
from suite.rows import rows_by_kind
from suite.runner import Job, run

from lit_node.support.terminal import print_table, say

PAGE = Path(__file__).parents[1] / "docs" / "suite.md"


def main(
    rows: str | None = None,
    seeds: int | list[int] | None = None,
    quick: bool = False,
    instance: Literal["design", "confirmation"] = "design",
    folder: Path = Path("runs/suite"),
    device: Literal["cpu", "cuda"] = "cpu",
    jobs: int = 1,
    threads: int | None = None,
    again: bool = False,
    tuning: float = 3,
    patience: float = 3,
    gigabytes: float = 12,
    data_only: bool = False,
    write: bool = False,
) -> None:
    """
    Args:
        rows: Names of rows, or of kinds such as fields, with commas between. Default: all.
        seeds: One seed, or a list such as [0,2]. Default: each row's own number of seeds.
        quick: Only the rows of the quick tier, with one seed.
        instance: Look at the confirmation instances only when a design is finished.
        folder: For the data, the runs and their results.
        device: Of every fit and peer.
        jobs: How many rows or seeds run at once.
        threads: Of each job. Default: the cores, shared among the jobs.
        again: Run again what already has a result.
        tuning: The time for each peer's search, in training times. 0 takes the usual settings.
        patience: A job is stopped after this many times its allowed time, plus as many minutes.
        gigabytes: A job is stopped at this much memory.
        data_only: Make the data, and fit nothing.
        write: Put every stored confirmation result into docs/suite.md.
    """
    threads = threads or max(1, (os.cpu_count() or 1) // jobs)
    for library in "OMP", "OPENBLAS", "MKL":
        os.environ[f"{library}_NUM_THREADS"] = str(threads)
    os.environ |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    conditions = _conditions(device, threads, jobs)

    def jobs_of(row: Row, chosen: list[int] | None, confirmation: bool) -> list[Job]:
        place = folder.expanduser().resolve()
        numbers = chosen or range(row.seeds)
        return [Job(row.name, n, place, confirmation, device, tuning, conditions) for n in numbers]

    chosen = [seeds] if isinstance(seeds, int) else seeds or ([0] if quick or data_only else None)
    plan = {row: jobs_of(row, chosen, instance == "confirmation") for row in _rows(rows, quick)}

    def do(job: Job) -> None:
        if (again and not data_only) or "scores" not in job.result():
            run(job, patience, gigabytes, data_only)
            for line in table.lines(job.row, [job.result()]) if job.result() else ():
                say(f"Seed {job.seed}: " + "   ".join(filter(None, [line[0], *line[2:]])))

    with ThreadPoolExecutor(jobs) as pool:
        try:
            list(pool.map(do, [job for each in plan.values() for job in each]))
        finally:
            pool.shutdown(cancel_futures=True)
    if not data_only:
        lines = [table.lines(row, [job.result() for job in each]) for row, each in plan.items()]
        title = f"The {instance} instances. A range is over the seeds, and a time is the longest."
        print_table(title, table.HEADER, [line for each in lines for line in each])
    if write:
        stored = [
            (row, [j.result() for j in jobs_of(row, None, True)]) for row in _rows(None, False)
        ]
        table.write_page(PAGE, [(row, [*filter(None, results)]) for row, results in stored])
        say(f"Wrote {PAGE}")


def _rows(names: str | None, quick: bool) -> list[Row]:
    kinds = rows_by_kind()
    known = kinds | {row.name: [row] for rows in kinds.values() for row in rows}
    wanted = names.split(",") if names else list(kinds)
    if unknown := [name for name in wanted if name not in known]:
        raise SystemExit(f"There is no row {unknown[0]}. Choose from {', '.join(known)}.")
    return [row for name in wanted for row in known[name] if row.quick or not quick]


def _conditions(device: str, threads: int, jobs: int) -> str:
    # On Linux, the platform module does not know the processor's name.
    listing = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", listing.read_text() if listing.exists() else "")
    memory = psutil.virtual_memory().total / 2**30
    machine = f"{os.cpu_count()} cores of {named[1] if named else platform.processor()}"
    gpu = torch.cuda.get_device_name() if device == "cuda" else "no GPU"
    at_once = f"{jobs} fits at once" if jobs > 1 else "one fit at a time"
    each = f"{threads} threads" if threads > 1 else "1 thread"
    return f"{machine} with {memory:.0f} GB and {gpu}; {at_once}, on {each}"


if __name__ == "__main__":
    auto_cli(main, as_positional=False)
