"""Windowed DEIM and nudging."""

from collections.abc import Iterator
from functools import partial
from statistics import fmean

import numpy as np
import torch

import lit_node
from benchmarks import plain
from benchmarks.timing import Bench, Row, app_of, in_turn, seconds
from lit_node.assimilation.method import Method
from lit_node.assimilation.space import ObservationSpace
from lit_node.evaluation.sweep import Sweep
from lit_node.model.dynamics import NeuralDynamics
from lit_node.simulators import VortexMerger

_WINDOW = 32


def windowed(bench: Bench) -> Iterator[Row]:
    from pymor.algorithms.ei import deim
    from pymor.core.logger import set_log_levels
    from pymor.vectorarrays.numpy import NumpyVectorSpace

    set_log_levels({"pymor": "ERROR"})
    trajectory = VortexMerger(test=["asymmetric"]).trajectories()[1].between(500, 831)
    rates = torch.stack([*trajectory.rates()]).flatten(1).numpy()
    states = trajectory.states[:].reshape(len(rates), -1)

    def theirs(snapshots: np.ndarray, modes: int) -> list[np.ndarray]:
        windows = (snapshots[k : k + _WINDOW].T for k in range(len(snapshots) - _WINDOW + 1))
        return [deim(NumpyVectorSpace.from_numpy(each), modes, rtol=0)[0] for each in windows]

    # As many modes as stand clear of round-off. pyMOR needs float64 to resolve them.
    modes = 4
    for name, snapshots in ("states", states), ("right-hand sides", rates):
        ours = partial(lit_node.windowed_deim, snapshots, _WINDOW, modes=modes)
        other = partial(theirs, snapshots.astype(np.float64), modes)
        np.testing.assert_array_equal([each.points for each in ours()], other())
        yield Row(f"Windowed DEIM of vortex {name}, 300 windows", "pyMOR", *in_turn(ours, other))


def nudged(bench: Bench) -> Iterator[Row]:
    """At the paper's size, with a correction at every step. The weights do not affect the time."""
    app = app_of("vortex_paper")
    app.model.prepare(app.datamodule)
    part = app.datamodule.splits.train[0].between(0, 129)
    model, states = app.model.model, part.states[:]
    policies = ("deim_kde", "adaptive")
    free, *timed = in_turn(
        partial(model.rollout, states[0], part.times),
        *(
            partial(lit_node.assimilate, model, states, part.times, policy=p, budget=256)
            for p in policies
        ),
        repeats=3,
        warm_up=0,
    )
    for policy, ours in zip(policies, timed, strict=True):
        yield Row(f"Nudged rollout of the paper's CNN, {policy}", "its free rollout", ours, free)


def sweep(bench: Bench) -> Iterator[Row]:
    model = lit_node.load(bench.trained("vortex_cnn"))
    assert isinstance(model.dynamics, NeuralDynamics)
    case = next(c for c in app_of("vortex_cnn").datamodule.test_cases if c.name == "asymmetric")
    network, statistics = plain.Cnn(model.dynamics.network), model.statistics
    mean, scale, speed = map(float, (statistics.mean, statistics.scale, statistics.rate_scale))
    truth = torch.from_numpy(case.trajectory.states[:]).movedim(-1, 1).contiguous()
    errors: dict[str, list[float]] = {"ours": [], "theirs": []}

    def ours(methods: list[Method]) -> None:
        outcomes = Sweep(model, "relative_l2").run([case], methods)
        errors["ours"] += [each.curve.mean for each in outcomes]

    def theirs(methods: list[Method]) -> None:
        for each in methods:
            space = ObservationSpace(model, each.budget)
            found = plain.nudged_errors(
                lambda u: network((u - mean) / scale) * (scale * speed),
                truth,
                float(statistics.interval),
                model.layout.geometry.points.numpy(),
                each.bandwidth * space.spacing,
                each.gain,
                space.budget,
                each.window,
            )
            errors["theirs"].append(fmean(found))

    halves = [
        [
            Method("deim_kde", None, gain, budget, kde="ranked")
            for gain in gains
            for budget in (48, 64, 128, 256)
        ]
        for gains in ((0.1, 0.5, 2.0, 5.0), (0.2, 1.0, 3.0, 10.0))
    ]
    timed = np.array([[seconds(partial(work, half)) for work in (ours, theirs)] for half in halves])
    # The points hang on round-off, so the two agree on the whole and not one by one.
    np.testing.assert_allclose(fmean(errors["ours"]), fmean(errors["theirs"]), rtol=0.25)
    yield Row("32 DEIM+KDE rollouts of vortex_cnn.yaml, per 16", "plain, one at a time", *timed.T)
