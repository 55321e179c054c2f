"""Each claim as a number per trained model, and a bound that the number must keep to."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from reproduction.plan import measured


@dataclass
class Results:
    """What the commands and `measures` wrote for one trained model."""

    folder: Path

    def __getitem__(self, name: str) -> float:
        return measured(self.folder)[name]

    def errors(self, sweep: str, by: str = "policy", case: str | None = None) -> pd.Series:
        """Mean errors over the sensor seeds. Only a grouping by policy has the free rollout."""
        table = pd.read_csv(self.folder / sweep / "assimilation.csv")
        table = table[table.case == (case or table.case[0])]
        table.loc[table.spreading == "enkf", "policy"] = "enkf"
        return (
            (table if by == "policy" else table[table.policy != "none"])
            .groupby(by)
            .mean_error.mean()
        )

    def papers(self, sweep: str) -> pd.Series:
        """The errors of the paper's own policies."""
        return self.errors(sweep).drop(["none", "adaptive"], errors="ignore")

    def ratio(
        self, first: str, second: str, sweep: str = "policies", case: str | None = None
    ) -> float:
        errors = self.errors(sweep, case=case)
        return errors[first] / errors[second]

    def rises(self, name: str) -> np.ndarray:
        """The error at each value of a setting over that at the value before."""
        errors = self.errors(name, name).to_numpy()
        return errors[1:] / errors[:-1]

    def gap(self, sweep: str) -> float:
        """The worst policy's error over the best one's."""
        return self.papers(sweep).max() / self.papers(sweep).min()

    def rbf(self) -> pd.Series:
        """Each policy's error with RBF spreading over its error without."""
        return (self.papers("rbf") / self.papers("policies")).dropna()


@dataclass
class Claim:
    text: str
    models: str
    figure: str
    value: Callable[[Results], Any]
    bound: str

    def row(self, folder: Path) -> dict[str, str]:
        """A value may have several parts. It holds if all do for every seed, in part if any do."""
        runs = sorted(folder.glob(f"{self.models}_[0-9]*"))
        values = np.array([np.atleast_1d(self.value(Results(run))) for run in runs], float)
        side, limit = self.bound.split()
        kept = values < float(limit) if side == "<" else values > float(limit)
        parts = (
            f"{each.mean():.3g}"
            + (f" ({each.min():.3g} to {each.max():.3g})" if len(runs) > 1 else "")
            for each in values.T
        )
        verdict = (
            "holds"
            if kept.all()
            else "holds in part"
            if kept.any()
            else "does not hold at this scale"
        )
        return {
            "claim": self.text,
            "our figure": self.figure,
            "must be": self.bound,
            "seeds": str(len(runs)),
            "measured": "; ".join(parts),
            "verdict": verdict,
        }


def _vortex_claims() -> Iterator[tuple[str, str, Callable[[Results], Any], str]]:
    unseen = ("asymmetric", "vertical")
    yield (
        "The DEIM points collapse as the error grows",
        "Spearman correlation of `collapse` with the error, over three cases",
        lambda r: r["collapse"],
        "> 0.5",
    )
    yield (
        "Vertical is harder than asymmetric",
        "Ratio of their free errors",
        lambda r: np.divide(*(r.errors("enrichment", case=c)["none"] for c in unseen[::-1])),
        "> 1",
    )
    yield (
        "DEIM points alone barely help",
        "Error over the free one",
        lambda r: r.ratio("deim", "none", "enrichment"),
        "> 0.7",
    )
    yield (
        "KDE enrichment helps",
        "Error over that of DEIM alone",
        lambda r: r.ratio("deim_kde", "deim", "enrichment"),
        "< 0.7",
    )
    yield (
        "DEIM+KDE also rescues unseen flows",
        "Error over the free one: asymmetric; vertical",
        lambda r: [r.ratio("deim_kde", "none", "enrichment", c) for c in unseen],
        "< 0.5",
    )
    yield (
        "More gain helps",
        "Largest rise in error from one gain to the next",
        lambda r: r.rises("gain").max(),
        "< 1",
    )
    yield (
        "More sensors help",
        "Largest rise in error for twice the sensors",
        lambda r: r.rises("budget").max(),
        "< 1",
    )
    yield (
        "The benefit of more sensors saturates",
        "Drop in error at the last doubling over that at the first",
        lambda r: np.divide(*np.diff(r.errors("budget", "budget"))[[-1, 0]]),
        "< 0.5",
    )
    yield (
        "DEIM+KDE leads without RBF",
        "Its error over the best other's",
        lambda r: r.papers("policies")["deim_kde"] / r.papers("policies").drop("deim_kde").min(),
        "< 1",
    )
    yield (
        "Sparser nudging narrows the gaps",
        "Worst over best policy: every tenth step over every step",
        lambda r: r.gap("sparse") / r.gap("policies"),
        "< 1",
    )
    yield (
        "RBF helps every policy",
        "With over without: deim_kde; random; top_rhs; uniform",
        Results.rbf,
        "< 1",
    )
    yield (
        "Repeated runs hardly differ",
        "Standard deviation of the late error over its mean",
        lambda r: r["spread"],
        "< 0.05",
    )


def _step_claims() -> Iterator[tuple[str, str, Callable[[Results], Any], str]]:
    yield (
        "The truth's points lie behind the step",
        "Share of late points before the step",
        lambda r: r["true_inlet"],
        "< 0.1",
    )
    yield (
        "The model's points collapse to the inlet",
        "Share of late points before the step",
        lambda r: r["inlet"],
        "> 0.5",
    )
    yield (
        "Every policy beats the free rollout",
        "Worst error over the free one",
        lambda r: r.papers("policies").max() / r.errors("policies")["none"],
        "< 1",
    )
    yield (
        "Random beats DEIM+KDE",
        "Ratio of their errors",
        lambda r: r.ratio("random", "deim_kde"),
        "< 1",
    )
    yield (
        "Uniform is worst",
        "Its error over the worst other's: without; with RBF",
        lambda r: [
            r.papers(s)["uniform"] / r.papers(s).drop("uniform").max() for s in ("policies", "rbf")
        ],
        "> 1",
    )
    yield (
        "Short windows win",
        "Error over that of 12 snapshots: 24; 36",
        lambda r: r.rises("window").cumprod(),
        "> 1",
    )
    yield (
        "Large budgets hurt",
        "Error over that of 64 sensors: 128; 256",
        lambda r: r.rises("budget").cumprod(),
        "> 1",
    )
    yield "Gain 2 hurts", "Error over that of gain 1", lambda r: r.rises("gain"), "> 1"
    yield (
        "Sparser nudging narrows the gaps",
        "Worst over best policy: every fourth step over every step",
        lambda r: r.gap("sparse") / r.gap("policies"),
        "< 1",
    )
    yield "RBF helps", "With over without: deim_kde; random; top_rhs; uniform", Results.rbf, "< 1"
    yield (
        "Repeated runs differ widely",
        "Standard deviation of the late error over its mean",
        lambda r: r["spread"],
        "> 0.05",
    )


def _round_off() -> Iterator[tuple[str, str, Callable[[Results], Any], str]]:
    yield (
        "Ours: most DEIM modes are round-off",
        "Share that is significant",
        lambda r: r["significant"],
        "< 0.5",
    )
    yield (
        "Ours: their points are arbitrary",
        "Share of points that move when the start changes in its last bit",
        lambda r: r["moved"],
        "> 0.3",
    )
    yield (
        "Ours: the other points are not",
        "The same, with significant modes alone",
        lambda r: r["moved_significant"],
        "< 0.1",
    )
    yield (
        "Ours: repeated runs then differ widely",
        "Standard deviation of the late error over its mean",
        lambda r: r["spread"],
        "> 0.05",
    )
    yield (
        "Ours: leaving those modes out cures it",
        "That spread without them over with them",
        lambda r: r["spread_significant"] / r["spread"],
        "< 0.1",
    )


def _own_questions() -> Iterator[tuple[str, str, Callable[[Results], Any], str]]:
    yield next(_round_off())
    yield (
        "Ours: adaptive beats them all",
        "Its error over the best of the paper's, RBF included",
        lambda r: (
            r.errors("policies")["adaptive"] / min(r.papers(s).min() for s in ("policies", "rbf"))
        ),
        "< 1",
    )


def claims() -> Iterator[Claim]:
    for models, found in ("vortex", _vortex_claims()), ("step", _step_claims()):
        for text, *rest in (*found, *_own_questions()):
            yield Claim(f"{models.title()}. {text}", models, *rest)  # type: ignore[arg-type]
    for text, *rest in _round_off():
        yield Claim(f"Spectral network. {text}", "spectral", *rest)  # type: ignore[arg-type]
    field = "Relative error of the field, in the box around the data"
    yield Claim(
        "RC. The recipe reaches the paper's MSE", "rc_paper", "MSE", lambda r: r["mse"], "< 3.2e-4"
    )
    yield Claim(
        "RC. The recipe learns the field", "rc_paper", field, lambda r: r["field_error"], "< 0.1"
    )
    yield Claim(
        "Lotka-Volterra. The recipe misses the cycle",
        "lotka_volterra_paper",
        "MSE over the data's variance",
        lambda r: r["mse"] / r["variance"],
        "> 0.5",
    )
    yield Claim(
        "Chemical. The recipe reaches the paper's MSE",
        "chemical_paper",
        "MSE",
        lambda r: r["mse"],
        "< 2.8e-5",
    )
    yield Claim(
        "Chemical. A low MSE can hide a wrong field",
        "chemical_ours",
        f"{field}, of our model",
        lambda r: r["field_error"] if r["mse"] < 2.8e-5 else 0,
        "> 0.1",
    )
    for name, paper in ("rc", 3.2e-4), ("lotka_volterra", 54), ("chemical", 2.8e-5):
        yield Claim(
            f"Ours: {name}.yaml beats the paper",
            f"{name}_ours",
            "MSE",
            lambda r: r["mse"],
            f"< {paper:g}",
        )


def claim_rows(folder: Path) -> list[dict[str, str]]:
    return [claim.row(folder) for claim in claims()]
