"""Tune every method on a run's validation split, by one search, and print them as a sweep."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from jsonargparse import auto_cli

from lit_node.assimilation.method import Method
from lit_node.commands.trained import TrainedRun
from lit_node.evaluation.sweep import Sweep

PAPERS_POLICIES = ("deim", "deim_kde", "random", "uniform", "top_rhs")
COMBINATIONS: list[Any] = [
    *((policy, spreading) for policy in PAPERS_POLICIES for spreading in ("none", "rbf")),
    ("uniform", "enkf"),
    *((policy, "optimal") for policy in ("random", "deim_kde", "adaptive")),
]
CHOICES: dict[str, list[Any]] = {
    "gain": [0.03, 0.1, 0.3, 1.0, 3.0, 10.0],
    "width": [0.1, 0.15, 0.25, 0.35, 0.5, 0.7, 1.0, 1.5, 2.5],
    "ridge": [0.001, 0.01, 0.1, 1.0],
    "kde": ["ranked", "sampled"],
    "bandwidth": [0.15, 0.3, 0.5, 1.0, 2.0],
    "window": [6, 12, 20, 32],
    "model_noise": [0.03, 0.1, 0.3, 1.0, 3.0],
    "inflation": [1.0, 1.02, 1.1],
    "moving": [True, False],
}


def tune(sweep: Sweep, cases: list[Any], method: Method, names: list[str]) -> tuple[Method, float]:
    """Coordinate descent, twice through the settings."""
    errors: dict[Method, float] = {}
    for name in names * 2:
        trials = [replace(method, **{name: value}).canonical() for value in CHOICES[name]]
        fresh = [trial for trial in dict.fromkeys([method, *trials]) if trial not in errors]
        means = np.reshape([each.curve.mean for each in sweep.run(cases, fresh)], (len(cases), -1))
        errors.update(zip(fresh, means.mean(0), strict=True))
        method = min(errors, key=errors.__getitem__)
    return method, errors[method]


def main(
    run_dir: Path,
    noise: float = 0.0,
    moving: bool = True,
    budget: int = 64,
    only: str | None = None,
    spreading: str | None = None,
) -> None:
    """`only` names one policy to tune, and `spreading` one spreading."""
    run = TrainedRun.open("test", ["--run_dir", str(run_dir), "--data.from_start", "false"])
    data = run.app.datamodule
    sweep = Sweep(run.model, data.norm)
    print("methods:")
    for policy, spread in COMBINATIONS:
        if only not in (None, policy) or spreading not in (None, spread):
            continue
        start = Method(policy, spread, budget=budget, noise=noise, moving=moving).canonical()
        # The paper does not say whether `random` redraws, so it gets the better of the two.
        names = [n for n in CHOICES if n != "moving" or (moving and policy == "random")]
        method, error = tune(sweep, data.splits.val, start, names)
        used = [n for n in names if n in method.used()]
        entry = {"policy": policy, "spreading": spread} | {n: asdict(method)[n] for n in used}
        line = yaml.safe_dump(entry, default_flow_style=True, sort_keys=False, width=200).strip()
        print(f"  - {line}  # {100 * error:.3g}%", flush=True)


if __name__ == "__main__":
    auto_cli(main)
