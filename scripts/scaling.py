"""Time and memory of every command and function, on an input and on one ten times as large.

Each runs in a fresh process that has done its imports. `fit` trains for two epochs of ten steps.
"""

import contextlib
import io
import multiprocessing
import os
import resource
import time
from collections.abc import Callable
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from jsonargparse import auto_cli
from scipy.spatial import Delaunay

import lit_node
from lit_node import cli
from lit_node.support.terminal import print_table


def grid(size: int, snapshots: int = 40) -> str:
    x = np.arange(round(size**0.5)) * 2 * np.pi / round(size**0.5)
    t = np.arange(snapshots) / 20
    u = np.exp(np.sin(x[:, None] - t[:, None, None]) + np.cos(x + t[:, None, None] / 3)).astype(
        "f4"
    )
    xr.Dataset({"u": (("time", "x", "y"), u)}, {"time": t, "x": x, "y": x}).to_netcdf("data.nc")
    return "data.nc"


def mesh(size: int) -> str:
    side = round(size**0.5)
    points = (
        np.indices((side, side)).reshape(2, -1).T
        + np.random.default_rng(0).random((side**2, 2)) / 3
    ) / side
    t = np.arange(40) / 4
    u = np.exp(np.sin(6 * points[:, 0] - t[:, None]) * points[:, 1]).astype("f4")
    np.savez("data.npz", points=points, cells=Delaunay(points).simplices, t=t, u=u)
    return "data.npz"


def table(size: int) -> str:
    t = np.arange(size) / 10
    pd.DataFrame({"t": t, "a": np.cos(t), "b": np.sin(t)}).to_csv("data.csv", index=False)
    return "data.csv"


def long(size: int) -> str:
    return grid(16**2, size)


# For each input: the function that writes it, its config, its large size, and further options.
INPUTS: dict[str, tuple[Callable[[int], str], str, int, str]] = {
    "grid": (grid, "grid", 512**2, ""),
    "mesh": (mesh, "mesh", 100_000, ""),
    "table": (table, "table", 1_000_000, ""),
    "long": (long, "grid", 20_000, "--data.from_start true --nudging.interval 10"),
}
# The tiny learning rate keeps the model from blowing up, so every size rolls out to its end.
FIT = (
    "--trainer.max_epochs 2 --model.derivative_epochs 1 --data.batches_per_epoch 10 "
    "--model.substeps 1 --model.learning_rate 1e-5"
)
FUNCTIONS: dict[str, Callable[[Any, Any, Any], Any]] = {
    "rhs": lambda model, states, times: model.rhs(states),
    "rollout": lambda model, states, times: model.rollout(states[0], times),
    "windowed_deim": lambda model, states, times: lit_node.windowed_deim(states, 8),
    "diagnose": lambda model, states, times: lit_node.diagnose(
        model, states, times, window=8, stride=4
    ),
    "assimilate": lambda model, states, times: lit_node.assimilate(
        model, states, times, interval=10
    ),
}
# The functions hold whole rollouts in memory, so they get no more snapshots than a test scores.
_PYTHON_SNAPSHOTS = 20_000


def measure(job: tuple[str, str, str]) -> str:
    folder, file, work = job
    os.chdir(folder)
    arguments = []
    if work in FUNCTIONS:
        part = lit_node.read(file)[0].between(0, _PYTHON_SNAPSHOTS)
        arguments = [lit_node.load("run"), part.states[:], part.times]
    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        FUNCTIONS[work](*arguments) if arguments else cli.run(work.split())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    result = f"{time.perf_counter() - start:.3g} s, {peak:.1f} GB"
    print(f"{work.split()[0]}: {result}", flush=True)
    return result


def main(inputs: list[str] | None = None, shares: tuple[float, ...] = (0.1, 1)) -> None:
    """
    Args:
        inputs: Of grid, mesh, table and long. Default: all.
        shares: Of each input's large size.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([f"lit_node.commands.{name}" for name in cli.COMMANDS])
    for name in inputs or INPUTS:
        make, config, size, options = INPUTS[name]
        columns = []
        for share in shares:
            with TemporaryDirectory() as folder, context.Pool(1, maxtasksperchild=1) as pool:
                with contextlib.chdir(folder):
                    file = make(round(share * size))
                run = f"--run_dir run --wandb.mode disabled {options}"
                works = [
                    f"inspect {file}",
                    f"fit --config {config}.yaml --data.path {file} {FIT} {run}",
                    f"predict {run}",
                    f"assimilate --sweep.policy adaptive {run}",
                    f"explain {run}",
                    *FUNCTIONS,
                ]
                columns.append(pool.map(measure, [(folder, file, work) for work in works], 1))
        labels = [f"{work}()" if work in FUNCTIONS else work.split()[0] for work in works]
        header = [name, *(f"{round(share * size):,}" for share in shares)]
        print_table("", header, list(zip(labels, *columns, strict=True)))


if __name__ == "__main__":
    auto_cli(main, as_positional=False)
