"""Time each path beside its best alternative, on the same data and threads.

It needs the `benchmark` extra, and DOLFINx for the step flow: `make benchmark` has both.
"""

from pathlib import Path

from benchmarks import assimilation, commands, networks, step, tables, vortex
from benchmarks.timing import Bench
from jsonargparse import auto_cli

from lit_node.commands.process import tune_process
from lit_node.support.errors import require
from lit_node.support.files import write_table
from lit_node.support.terminal import print_table

ROWS = {
    "fno": vortex.against_fno,
    "fit": commands.cold_fit,
    "solver": vortex.against_solver,
    "step": step.against_dolfinx,
    "gnn": networks.gnn,
    "cnn": networks.cnn,
    "deim": assimilation.windowed,
    "nudging": assimilation.nudged,
    "sweep": assimilation.sweep,
    "csv": tables.against_pandas,
    "start": commands.start_up,
}


def main(
    rows: list[str] | None = None,
    folder: Path = Path("runs/benchmark"),
    device: str = "cpu",
    tune: bool = False,
    sample: bool = False,
) -> None:
    """
    Args:
        rows: Of fno, fit, solver, step, gnn, cnn, deim, nudging, sweep, csv, start; or all.
        folder: For the results, and the models that some rows need; those are trained once.
        device: With cuda, the gnn and cnn rows time whole steps under a100.yaml.
        tune: Search the FNO's settings again.
        sample: Time the GNN on the coarse sample, which needs no DOLFINx.
    """
    require(set(rows or ()) <= set(ROWS), f"Choose rows from {list(ROWS)}.")
    tune_process()
    bench, results = Bench(folder, device, tune, sample), []
    for name in rows or ROWS:
        found = [row.cells() for row in ROWS[name](bench)]
        write_table(folder / f"{name}.csv", found)
        results += found
    header = list(results[0])
    print_table(
        "Medians; a ratio is the other's over ours", header, [[*r.values()] for r in results]
    )


if __name__ == "__main__":
    auto_cli(main, as_positional=False)
