"""The commands of the reproduction. Each model has a folder, with a subfolder per command."""

import contextlib
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from lit_node import cli
from lit_node.runs.config import find_config, read_yaml
from lit_node.runs.folder import RunFolder
from lit_node.simulators.vortex import CASES
from lit_node.support.files import write_json, write_text
from reproduction import measures

ODES = ("rc", "lotka_volterra", "chemical")
VORTEX_CASES = ("symmetric", "asymmetric", "vertical")
_PAPERS_POLICIES = ("deim_kde", "random", "uniform", "top_rhs")
_TEST_ONLY = ("--deim.every_n_epochs=0", "--nudging.policies=[]", "--baselines.modes=0")


@dataclass(frozen=True)
class Scale:
    """The size of a reproduction.

    `vortex` and `step` name configs, `budget` counts the vortex flow's sensors, and `iterations` is
    the share of the XNODE paper's that are run. `seeds` says how many models of each kind train,
    and `draws` how many random placements of the sensors each of them gets.
    """

    vortex: str
    step: str
    budget: int
    iterations: float
    seeds: dict[str, int]
    draws: int


SCALES = {
    "laptop": Scale(
        "vortex_cnn", "bfs_gnn", 64, 0.1, {"vortex": 3, "step": 2, "rc": 1, "ode": 3}, 2
    ),
    "paper": Scale(
        "vortex_paper", "bfs_paper", 256, 1, {"vortex": 3, "step": 3, "rc": 3, "ode": 3}, 10
    ),
}


@dataclass
class Chain:
    """A `fit`, then tests and sweeps of its model, then what only Python can measure."""

    folder: Path
    fit: list[str]
    measure: Callable[[Path], dict[str, float]]
    commands: dict[str, tuple[str, dict[str, Any]]] = field(default_factory=dict)

    def run(self) -> None:
        run = RunFolder(self.folder / "fit")
        self.folder.mkdir(parents=True, exist_ok=True)
        with (
            (self.folder / "log.txt").open("a") as log,
            contextlib.redirect_stdout(log),
            contextlib.redirect_stderr(log),
        ):
            if not run.summary.get("finished"):
                cli.run(["fit", *self.fit, f"--run_dir={run.path}", "--wandb.mode=disabled"])
            for name, (command, config) in self.commands.items():
                file, text = self.folder / f"{name}.yaml", yaml.safe_dump(config, sort_keys=False)
                report = self.folder / name / "report.html"
                if not (report.exists() and file.read_text() == text):
                    report.unlink(missing_ok=True)
                    write_text(file, text)
                    self._share_rollouts(RunFolder(report.parent))
                    cli.run(
                        [
                            command,
                            f"--ckpt_path={run.best}",
                            f"--config={file}",
                            f"--run_dir={report.parent}",
                        ]
                    )
            if not (self.folder / "measures.json").exists():
                write_json(self.folder / "measures.json", self.measure(run.path))

    def _share_rollouts(self, output: RunFolder) -> None:
        """Give a model's sweeps one cache, so that a rollout that they share is computed once."""
        output.update_summary(finished=True)
        (self.folder / "rollouts").mkdir(exist_ok=True)
        if not (output.path / "assimilation").exists():
            (output.path / "assimilation").symlink_to("../rollouts")


def measured(folder: Path) -> dict[str, float]:
    return json.loads((folder / "measures.json").read_text())


class Tuned:
    """Sweeps of the methods in a shipped sweep config, whose settings validation chose."""

    def __init__(self, config: str, **common: Any) -> None:
        self.methods, self.common = read_yaml(find_config(config))["methods"], common

    def pick(self, *policies: str, spreading: str = "none") -> list[dict[str, Any]]:
        return [
            m for m in self.methods if m["policy"] in policies and m.get("spreading") == spreading
        ]

    def sweep(self, methods: list[dict[str, Any]], **axes: Any) -> tuple[str, dict[str, Any]]:
        methods = [{k: v for k, v in each.items() if k not in axes} for each in methods]
        return "assimilate", {"sweep": self.common | axes, "methods": methods}

    def test(self) -> tuple[str, dict[str, Any]]:
        """A `test` nudged by DEIM+KDE, which draws the figures of its fields and points."""
        (method,) = self.pick("deim_kde")
        nudging = {name: method[name] for name in ("gain", "window", "bandwidth")}
        return "test", {
            "nudging": {"policies": ["deim_kde"], "budget": self.common["budget"], **nudging}
        }


def _vortex(scale: Scale, seed: int) -> dict[str, tuple[str, dict[str, Any]]]:
    tuned = Tuned(
        "sweep_policies", case="symmetric", budget=scale.budget, seed=[*range(scale.draws)]
    )
    kde, plain = tuned.pick("deim_kde"), tuned.pick(*_PAPERS_POLICIES)
    plain += tuned.pick("uniform", spreading="enkf")
    return {
        "enrichment": tuned.sweep([*tuned.pick("deim"), *kde], case=list(VORTEX_CASES)),
        "gain": tuned.sweep(kde, gain=[0.03, 0.1, 0.3, 1.0, 3.0]),
        "budget": tuned.sweep(kde, budget=[scale.budget * n // 4 for n in (1, 2, 4, 8)]),
        "policies": tuned.sweep([*plain, *tuned.pick("adaptive", spreading="optimal")]),
        "sparse": tuned.sweep(plain, interval=10),
        "rbf": tuned.sweep(tuned.pick(*_PAPERS_POLICIES, spreading="rbf")),
    } | ({} if seed else {"nudged": tuned.test()})


def _step(scale: Scale, seed: int) -> dict[str, tuple[str, dict[str, Any]]]:
    tuned = Tuned("sweep_step", case="shedding", budget=64, seed=[*range(scale.draws)])
    kde, plain = tuned.pick("deim_kde"), tuned.pick(*_PAPERS_POLICIES)
    return {
        "budget": tuned.sweep(kde, budget=[64, 128, 256]),
        "gain": tuned.sweep(kde, gain=[1.0, 2.0]),
        "window": tuned.sweep(kde, window=[12, 24, 36]),
        "policies": tuned.sweep([*plain, {"policy": "adaptive"}]),
        "sparse": tuned.sweep(plain, interval=4),
        "rbf": tuned.sweep(tuned.pick(*_PAPERS_POLICIES, spreading="rbf")),
    } | ({} if seed else {"nudged": tuned.test(), "ensemble": tuned.sweep(kde)})


def chains(scale: Scale, folder: Path) -> Iterator[Chain]:
    """Every model's chain. The longest come first, so that the workers end together."""

    def fit(config: str, seed: int, *options: str) -> list[str]:
        return [f"--config={config}.yaml", f"--seed_everything={seed}", *options]

    def recipe(name: str, seed: int) -> Chain:
        epochs = read_yaml(find_config(f"{name}_paper"))["trainer"]["max_epochs"]
        options = fit(
            f"{name}_paper", seed, f"--trainer.max_epochs={round(scale.iterations * epochs)}"
        )
        return Chain(folder / f"{name}_paper_{seed}", options, measures.ode)

    for seed in range(scale.seeds["step"]):
        yield Chain(
            folder / f"step_{seed}",
            fit(scale.step, seed, *_TEST_ONLY),
            measures.step,
            _step(scale, seed),
        )
    yield from (recipe("rc", seed) for seed in range(scale.seeds["rc"]))
    for seed in range(scale.seeds["vortex"]):
        options = fit(scale.vortex, seed, *_TEST_ONLY)
        yield Chain(folder / f"vortex_{seed}", options, measures.vortex, _vortex(scale, seed))
        # An asymmetric flow, since in a symmetric one round-off also breaks ties between points.
        case = {"asymmetric_re200": CASES["asymmetric"] | {"reynolds": 200}}
        tested = f"--data.simulator.cases={json.dumps(case)}", f"--data.simulator.test={[*case]}"
        options = fit("vortex", seed, *tested, *_TEST_ONLY)
        yield Chain(folder / f"spectral_{seed}", options, measures.accurate_vortex)
    for seed in range(scale.seeds["ode"]):
        yield from (recipe(name, seed) for name in ODES[1:])
        yield from (
            Chain(folder / f"{name}_ours_{seed}", fit(name, seed), measures.ode) for name in ODES
        )
