"""`compare`: runs side by side, with no account."""

import argparse
import os
from pathlib import Path

from lit_node.report.comparison import Comparison, Run
from lit_node.runs.folder import RunFolder
from lit_node.support.errors import require
from lit_node.support.terminal import print_table, say


def compare(options: list[str]) -> None:
    parser = argparse.ArgumentParser("lit-node compare")
    parser.add_argument("folders", nargs="+", type=Path, help="Runs, or folders of runs.")
    parser.add_argument("--output", type=Path, help="A folder. Default: a new one under runs/.")
    settings = parser.parse_args(options)
    paths = _run_paths(settings.folders)
    common = os.path.commonpath([path.parent for path in paths])
    comparison = Comparison([Run(str(p.relative_to(common)), RunFolder(p)) for p in paths])
    output = settings.output or RunFolder.new("comparison").path
    require(not RunFolder(output).summary, f"{output} holds a run. Give another --output.")
    print_table("Settings that differ", *comparison.settings())
    print_table(f"Mean {comparison.norm}, with its deviation over seeds", *comparison.scores())
    say(f"Report: {comparison.write(output)}")


def _run_paths(given: list[Path]) -> list[Path]:
    found: list[Path] = []
    for path in (each.expanduser() for each in given):
        require(path.exists(), f"There is no folder {path}. Check the path.")
        candidates = [path] if RunFolder(path).summary else sorted(path.glob("*/"))
        found += [each.resolve() for each in candidates if RunFolder(each).summary]
    require(found, f"{', '.join(map(str, given))}: no run here. Give folders that `fit` made.")
    return list(dict.fromkeys(found))
