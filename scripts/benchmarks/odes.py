"""The XNODE cases: our time to the paper's MSE, beside the time of the paper's iterations."""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np
import torch
from torch import nn
from torchdiffeq import odeint

from benchmarks.timing import Bench, Row, app_of, in_turn, timed_training
from lit_node.data.trajectory import Trajectory

_PAPER_MSE = {"rc": 3.2e-4, "lotka_volterra": 54, "chemical": 2.8e-5}
_SEEDS = (0, 1, 2)


def _recipe(config: str, data: Trajectory) -> tuple[Callable[[], None], int]:
    """One of the paper's iterations in plain torchdiffeq, and how many it takes."""
    app = app_of(f"{config}_paper")
    settings = app.model.network.settings
    sizes = [data.layout.dof, *settings["layers"], data.layout.dof]
    network = nn.Sequential(nn.Linear(sizes[0], sizes[1]))
    for name, pair in zip(settings["activations"], pairwise(sizes[1:]), strict=True):
        network.extend([nn.Tanh() if name == "tanh" else nn.ELU(), nn.Linear(*pair)])
    optimizer = torch.optim.Adam(network.parameters(), app.model.learning_rate)
    truth, times = (torch.tensor(each, dtype=torch.float32) for each in (data.states, data.times))

    def iterate() -> None:
        optimizer.zero_grad()
        (
            odeint(lambda t, u: network(u), truth[0], times, method="rk4") - truth
        ).square().mean().backward()
        optimizer.step()

    return iterate, app.config["trainer"]["max_epochs"] * app.config["data"]["batches_per_epoch"]


def against_recipe(bench: Bench) -> Iterator[Row]:
    for config, goal in _PAPER_MSE.items():
        ours = []
        for seed in _SEEDS:
            app = app_of(config, f"--seed_everything={seed}")
            data = app.datamodule.splits.train[0]
            for elapsed, model in timed_training(app, 50):
                if (
                    np.square(model.rollout(data.states[0], data.times) - data.states).mean()
                    <= goal
                ):
                    ours.append(elapsed)
                    break
            else:
                ours.append(np.inf)
        iterate, count = _recipe(config, data)
        theirs = count * np.median(
            in_turn(iterate, repeats=3 * len(_SEEDS)).reshape(len(_SEEDS), -1), 1
        )
        beside = f"the paper's {count} iterations, from 9 timed"
        yield Row(f"{config}.yaml, time to an MSE of {goal:g}", beside, ours, theirs)
