"""Figures of one trained model that the claims need, and that no command writes."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.stats import spearmanr

import lit_node
from lit_node.commands.trained import TrainedRun
from lit_node.data.trajectory import Case
from lit_node.model.model import Model

_REPEATS = 3
# The paper's DEIM windows on the vortex merger and the step, and its nudging window on the step.
_VORTEX_WINDOW, _STEP_WINDOW, _STEP_NUDGING_WINDOW = 32, 24, 12


def _opened(folder: Path) -> tuple[Model, dict[str, Case], int]:
    run = TrainedRun.open("test", [f"--run_dir={folder}"])
    cases = {case.name: case for case in run.data.test_cases}
    return run.model, cases, run.app.config["nudging"]["budget"] or 64


def _diagnosed(model: Model, case: Case, window: int) -> Any:
    """Windowed DEIM with one point for each snapshot of a window, as in the paper."""
    truth = case.trajectory
    stride = max(1, len(truth) // 100)
    return lit_node.diagnose(
        model, truth.states[:], truth.times, window=window, modes=window, stride=stride
    )


def _repeatability(model: Model, case: Case, window: int, budget: int) -> dict[str, float]:
    """How much round-off changes the DEIM points and the error of a nudged rollout.

    Ranked DEIM+KDE draws nothing at random. The repeats differ only by one unit in the last place
    of their first state, which is about what another machine's round-off would do.
    """
    truth, times = case.trajectory.states[:], case.trajectory.times
    significant = int(np.median([w.significant for w in _diagnosed(model, case, window).windows]))
    signs = np.random.default_rng(0).choice([-np.inf, np.inf], (_REPEATS, *truth[0].shape))
    starts = np.nextafter(truth[0], signs.astype(truth.dtype))
    method: Any = {"policy": "deim_kde", "kde": "ranked", "window": window, "budget": budget}

    @cache
    def spread(modes: int) -> float:
        runs = [lit_node.assimilate(model, truth, times, s, modes=modes, **method) for s in starts]
        late = [run.errors[len(times) // 2 :].mean() for run in runs]
        return float(np.std(late, ddof=1) / np.mean(late))

    def moved(modes: int) -> float:
        """The share of a free rollout's points that differ between two repeats."""
        rates = (model.rhs(model.rollout(start, times[: 4 * window])) for start in starts[:2])
        first, second = (lit_node.windowed_deim(each, window, window, modes) for each in rates)
        pairs = zip(first, second, strict=True)
        return float(np.mean([~np.isin(a.points, b.points) for a, b in pairs]))

    return {
        "significant": significant / window,
        "spread": spread(window),
        "spread_significant": spread(significant),
        "moved": moved(window),
        "moved_significant": moved(significant),
    }


def accurate_vortex(folder: Path) -> dict[str, float]:
    """For a model so accurate that its windows lose rank, on a flow where it needs correcting."""
    model, cases, _ = _opened(folder)
    case = cases["asymmetric_re200"]
    shortened = replace(case, trajectory=case.trajectory.between(0, 400))
    return _repeatability(model, shortened, _VORTEX_WINDOW, budget=256)


def vortex(folder: Path) -> dict[str, float]:
    model, cases, budget = _opened(folder)
    collapse, errors = [], []
    for name in ("symmetric", "asymmetric", "vertical"):
        found = _diagnosed(model, cases[name], _VORTEX_WINDOW)
        collapse += list(found.scores["collapse"])
        errors += [found.errors[window.stop - 1] for window in found.windows]
    correlation = float(spearmanr(collapse, errors, nan_policy="omit")[0])
    return {"collapse": correlation} | _repeatability(
        model, cases["symmetric"], _VORTEX_WINDOW, budget
    )


def step(folder: Path) -> dict[str, float]:
    model, cases, budget = _opened(folder)
    found, x = (
        _diagnosed(model, cases["shedding"], _STEP_WINDOW),
        model.layout.geometry.points[:, 0],
    )
    shares = {}
    for name, windows in ("inlet", found.windows), ("true_inlet", found.true_windows):
        late = torch.cat([window.points.cpu() for window in windows[3 * len(windows) // 4 :]])
        shares[name] = float((x[late // model.layout.channels] < 0).double().mean())
    return shares | _repeatability(model, cases["shedding"], _STEP_NUDGING_WINDOW, budget)


def ode(folder: Path) -> dict[str, float]:
    """The MSE along the training trajectory, and the field's error all over the box around it."""
    model, cases, _ = _opened(folder)
    data = cases["train_0"].trajectory
    states = data.states[:]
    box = np.random.default_rng(0).uniform(states.min(0), states.max(0), (2000, states.shape[1]))
    assert data.true_rhs
    true = data.true_rhs(torch.tensor(box), torch.zeros(len(box)), None).numpy()
    return {
        "mse": float(np.square(model.rollout(states[0], data.times) - states).mean()),
        "variance": float(states.var(0).mean()),
        "field_error": float(np.linalg.norm(model.rhs(box) - true) / np.linalg.norm(true)),
    }
