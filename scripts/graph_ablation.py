"""Score a bfs.yaml run with and without its graph pathway, on the flows that training never saw."""

from pathlib import Path
from typing import Any

from jsonargparse import auto_cli

import lit_node
from lit_node.assimilation.method import FREE
from lit_node.evaluation.evaluation import Evaluation
from lit_node.simulators import BackwardStep
from lit_node.support.terminal import percent, print_table


def main(run_dir: Path) -> None:
    """The global pathway trains apart from the graph, so switching the graph off needs no refit."""
    model, simulator = lit_node.load(run_dir), BackwardStep()
    network: Any = model.dynamics.network
    cases, rows = simulator.split(simulator.trajectories(), from_start=True).test[1:], []
    variants = [(network.graph, network.fading), *((None, each) for each in (0, 0.2, 0.5, 1, 2))]
    for network.graph, network.fading in variants:
        runs = [Evaluation(model, case, "relative_l2", {"free": FREE}).run() for case in cases]
        errors = [percent(each.curves["free"].mean) for each in runs]
        rows.append(["on" if network.graph else "off", str(network.fading), *errors])
    print_table("Mean relative L2 error", ["graph", "fading", *(c.name for c in cases)], rows)


if __name__ == "__main__":
    auto_cli(main)
