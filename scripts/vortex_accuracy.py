"""Train vortex.yaml for several seeds, with and without its symmetry, and score free rollouts."""

import subprocess
import sys
from pathlib import Path

import numpy as np
from jsonargparse import auto_cli

import lit_node
from lit_node.assimilation.method import FREE
from lit_node.evaluation.evaluation import Evaluation
from lit_node.simulators import VortexMerger
from lit_node.simulators.vortex import VortexCase
from lit_node.support.terminal import print_table

PAPERS_CASES = ["symmetric", "asymmetric", "vertical"]


def arrangements(count: int, seed: int) -> dict[str, VortexCase]:
    """Two to four vortices of either sign, anywhere in the middle of the domain."""
    generator = np.random.default_rng(seed)
    cases: dict[str, VortexCase] = {}
    for number in range(count):
        size = 2 + number % 3
        strengths = generator.uniform(0.6, 1.2, size) * generator.choice([-1, 1], size)
        rows = np.column_stack([generator.uniform(1.5, 4.8, (size, 2)), strengths])
        cases[f"random_{number}"] = {"vortices": rows.round(2).tolist()}
    return cases


def main(folder: Path = Path("runs/accuracy"), seeds: int = 3, others: int = 6) -> None:
    cases = arrangements(others, seed=2027)
    simulator = VortexMerger(cases=cases, test=[*PAPERS_CASES, *cases])
    tests, rows = simulator.split(simulator.trajectories(), from_start=False).test, []
    for symmetric in (True, False):
        for seed in range(seeds):
            run = folder / f"symmetric_{symmetric}_{seed}"
            options = (
                f"--seed_everything {seed} --model.network.symmetric {symmetric} "
                "--data.simulator.test [symmetric] --wandb.mode disabled --nudging.policies [] "
                "--deim.every_n_epochs 0 --baselines.modes 0"
            )
            if not run.exists():
                fit = [sys.executable, "-m", "lit_node", "fit", "--config", "vortex.yaml"]
                subprocess.run([*fit, "--run_dir", str(run), *options.split()], check=True)
            model = lit_node.load(run)
            errors = [
                Evaluation(model, case, "relative_l2", {"free": FREE}).run().curves["free"].mean
                for case in tests
            ]
            figures = [*errors[:3], np.median(errors[3:]), max(errors[3:])]
            rows.append([str(symmetric), str(seed), *(f"{100 * e:.3g}%" for e in figures)])
    header = ["symmetry", "seed", *PAPERS_CASES, "others: median", "others: worst"]
    print_table("Mean relative L2 error over 2,000 free steps", header, rows)


if __name__ == "__main__":
    auto_cli(main)
