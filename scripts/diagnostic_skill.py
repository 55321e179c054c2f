"""How well DEIM scores track rollout error, and how well the warning finds failures.

Give a vortex_cnn.yaml run and a vortex.yaml run.
"""

from collections import defaultdict
from pathlib import Path

import numpy as np
from jsonargparse import auto_cli
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

import lit_node
from lit_node.assimilation.method import FREE
from lit_node.evaluation.diagnosis import Diagnosis
from lit_node.evaluation.evaluation import Evaluation
from lit_node.evaluation.trust import Trust
from lit_node.model.estimation.system import LIMIT
from lit_node.numerics.windows import DeimSettings
from lit_node.simulators import VortexMerger
from lit_node.simulators.vortex import CASES, VortexCase
from lit_node.support.terminal import print_table

# The paper's DEIM window.
_WINDOW = 32
# The warning should tell windows with errors over the first of these from those under the second.
_BAD, _GOOD = 0.2, 0.05


def unseen_states(seed: int, pairs: int, clusters: int) -> dict[str, VortexCase]:
    """Pairs a little unlike the training pair, and clusters of strong, narrow vortices."""
    generator = np.random.default_rng(seed)
    cases: dict[str, VortexCase] = {}
    for number in range(pairs):
        rows = np.c_[CASES["symmetric"]["vortices"], [1, 1]]
        cases[f"pair_{number}"] = {"vortices": (rows + generator.normal(0, 0.04, (2, 4))).tolist()}
    for number in range(clusters):
        count = 2 + number % 3
        strengths = generator.uniform(2, 9) * generator.uniform(0.7, 1, count)
        places, size = generator.uniform(2.2, 4.1, (count, 2)), generator.uniform(0.25, 0.8)
        rows = np.c_[places, strengths * generator.choice([-1, 1], count), [size] * count]
        cases[f"cluster_{number}"] = {"vortices": rows.tolist()}
    return cases


def main(cnn_run: Path, spectral_run: Path, seed: int = 5) -> None:
    unseen = unseen_states(seed, pairs=6, clusters=16)
    pooled: dict[str, list[float]] = defaultdict(list)
    rows = []
    for run in (cnn_run, spectral_run):
        model = lit_node.load(run)
        every = round(float(model.statistics.interval) / VortexMerger().time_step)
        windows = []
        for own, save_every in (({}, every), (unseen, 5)):
            simulator = VortexMerger(
                model.layout.shape[0], save_every=save_every, cases=own, test=list(own)
            )
            for case in simulator.split(simulator.trajectories(), from_start=False).test:
                times = case.trajectory.times
                settings = DeimSettings(window=_WINDOW, stride=len(times) // 100)
                monitor, diagnosis = Trust(model, case), Diagnosis(model, case, settings)
                watcher = monitor if own else diagnosis
                evaluation = Evaluation(model, case, "relative_l2", {"free": FREE}, [watcher]).run()
                errors = evaluation.curves["free"].errors
                ends = slice(_WINDOW - 1, None, settings.stride)
                if own and (verdict := monitor.verdict()):
                    windows.append(np.c_[errors, verdict.estimated_error, times][ends])
                else:
                    pooled["error"].extend(errors[ends][: len(diagnosis.windows["free"])])
                    for name, values in diagnosis.scores["free"].items():
                        pooled[name].extend(values)
        error, estimate, time = np.concatenate(windows).T
        # Windows after a blow-up are left out, because any score would find them.
        bad, good = (error > _BAD) & np.isfinite(error), error < _GOOD
        areas = [roc_auc_score(bad[bad | good], each[bad | good]) for each in (estimate, time)]
        warned = [f"{(estimate[kind] > LIMIT).mean():.0%}" for kind in (bad, good)]
        rows.append(
            [run.name, str(bad.sum()), str(good.sum()), *(f"{a:.3f}" for a in areas), *warned]
        )
    header = ["run", "over 20%", "under 5%", "AUROC", "of time", "bad warned", "good warned"]
    print_table("The warning, on windows of unseen initial states", header, rows)
    errors_seen = pooled.pop("error")
    print_table(
        f"Against rollout error, over {len(errors_seen)} windows of both models and four cases",
        ["score", "Spearman"],
        [[k, f"{spearmanr(errors_seen, v, nan_policy='omit')[0]:.3f}"] for k, v in pooled.items()],
    )


if __name__ == "__main__":
    auto_cli(main)
