"""Write one APEBench scenario's trajectories to an .npz file. It runs in an environment of its own.

The warm-up is most of the cost of the chaotic scenarios. `--starts` keeps the warmed-up states in a
small file, so that a GPU can make them (`--only_starts`) and another machine go on from there.
"""

import argparse
from pathlib import Path

import apebench
import exponax
import jax
import numpy as np

# APEBench's headline score takes the first 100 of its 200 test steps.
SCORED_STEPS = 100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario")
    parser.add_argument("axes", type=int)
    parser.add_argument("output", type=Path)
    parser.add_argument("--seed", type=int, default=0, help="Added to the published seeds.")
    parser.add_argument("--starts", type=Path)
    parser.add_argument("--only_starts", action="store_true")
    given = parser.parse_args()

    kind = apebench.scenarios.scenario_dict[given.scenario]
    scenario = kind(
        num_spatial_dims=given.axes,
        train_seed=kind.train_seed + given.seed,
        test_seed=kind.test_seed + given.seed,
    )
    if given.starts and given.starts.exists():
        starts = dict(np.load(given.starts))
    else:
        starts = {"train": scenario.get_train_ic_set(), "test": scenario.get_test_ic_set()}
        if given.starts:
            np.savez(given.starts, **starts)
    if given.only_starts:
        return
    stepper, runs = scenario.get_ref_stepper(), {}
    for split, steps in ("train", scenario.train_temporal_horizon), ("test", SCORED_STEPS):
        # One trajectory at a time stays in the processor's cache.
        rollout = jax.jit(exponax.rollout(stepper, steps, include_init=True))
        runs[split] = np.stack([rollout(start) for start in starts[split]])
    interval, length = (getattr(scenario, name, 1.0) for name in ("dt", "domain_extent"))
    np.savez(given.output, interval=interval, length=length, train=runs["train"], test=runs["test"])


if __name__ == "__main__":
    main()
