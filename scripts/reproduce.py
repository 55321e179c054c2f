"""Make the counterpart of each data figure of both papers, and put their claims to the test.

Run it again to resume. The step flow needs DOLFINx, or its data in the cache.
"""

import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Literal

from jsonargparse import auto_cli
from reproduction.claims import claim_rows
from reproduction.figures import gather_figures
from reproduction.plan import SCALES, chains

from lit_node.report.page import Section, write_page
from lit_node.support.files import write_table
from lit_node.support.terminal import print_table, say


def main(
    scale: Literal["laptop", "paper"] = "laptop",
    folder: Path | None = None,
    workers: int | None = None,
) -> None:
    """
    Args:
        scale: paper takes the papers' networks, iterations and ensembles, and wants a GPU.
        folder: By default, runs/reproduce_SCALE.
        workers: How many models train at once. By default, one per core, or one at paper scale.
    """
    folder, started = folder or Path(f"runs/reproduce_{scale}"), time.monotonic()
    workers = workers or (1 if scale == "paper" else os.cpu_count())
    os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        jobs = {pool.submit(chain.run): chain for chain in chains(SCALES[scale], folder)}
        for job in as_completed(jobs):
            job.result()
            say(f"{jobs[job].folder} is done, after {(time.monotonic() - started) / 60:.0f} min")
    rows = claim_rows(folder)
    write_table(folder / "claims.csv", rows)
    table = list(rows[0]), [list(row.values()) for row in rows]
    print_table("Mean, and range over seeds", *table)
    sections = [Section("Claims", table=table), *gather_figures(folder)]
    report = write_page(folder / "report.html", "Both papers", f"At {scale} scale", {}, sections)
    say(f"Report: {report}")


if __name__ == "__main__":
    auto_cli(main, as_positional=False)
