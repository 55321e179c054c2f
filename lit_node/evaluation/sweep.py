"""Many nudged rollouts of one model, run in batches and stored so that a sweep can resume."""

import hashlib
import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from lit_node import __version__
from lit_node.assimilation.corrector import Corrector
from lit_node.assimilation.method import FREE, Method
from lit_node.data.trajectory import Case, fingerprint
from lit_node.evaluation.evaluation import Evaluation
from lit_node.evaluation.scores import ErrorCurve, Norm
from lit_node.model.model import Model
from lit_node.numerics.windows import require_window_fits
from lit_node.support.errors import require
from lit_node.support.files import replacing

_MAX_ROLLOUTS = 100_000
# Corrections are made one rollout at a time, so a batch of more states gains nothing.
_BATCH_ROWS = 64
# The values in a batch of states. On a CPU, a larger batch falls out of the cache.
_BATCH_VALUES = {"cpu": 2**16, "cuda": 2**22}


def expand(
    axes: Mapping[str, Sequence[Any]], entries: Sequence[Mapping[str, Any]] = ({},)
) -> list[Method]:
    """Each entry with every combination of the axes that it leaves open, and the free rollout.

    Combinations that differ only in settings without effect count once.
    """
    methods: dict[Method, Method] = {FREE: FREE}
    known = [each.name for each in fields(Method)]
    for entry in entries:
        unknown = set(entry) - set(known)
        require(not unknown, f"Unknown settings {sorted(unknown)}. Choose from {', '.join(known)}.")
        open_axes = {name: values for name, values in axes.items() if name not in entry}
        count = np.prod([float(len(values)) for values in open_axes.values()]) * len(entries)
        require(count <= _MAX_ROLLOUTS, f"The sweep has over {_MAX_ROLLOUTS} rollouts. Shorten it.")
        for values in itertools.product(*open_axes.values()):
            method = Method(**dict(zip(open_axes, values, strict=True)), **entry)
            methods.setdefault(method.canonical(), method)
    return list(methods.values())


@dataclass(frozen=True)
class Outcome:
    case: Case
    method: Method
    curve: ErrorCurve
    spread: float

    def row(self) -> dict[str, Any]:
        return {
            "case": self.case.name,
            "split": self.case.split,
            **asdict(self.method),
            "mean_error": self.curve.mean,
            "final_error": self.curve.final,
            "blow_up_time": self.curve.blow_up_time,
            "ensemble_spread": self.spread,
        }


@dataclass
class Sweep:
    """`store` keeps each finished rollout, named by a hash of the model, the data and the method.

    A result is therefore never found again once any of the three has changed.
    """

    model: Model
    norm: Norm
    store: Path | None = None

    def run(self, cases: Sequence[Case], methods: Sequence[Method]) -> Iterator[Outcome]:
        """Checks every setting at once; the rollouts run as the result is iterated."""
        for method in methods:
            if "window" in method.used():
                require_window_fits(method.window, min(len(case.trajectory) for case in cases))
        budgets = {each: self._budget(each) for each in {replace(m, seed=0) for m in methods}}
        methods = [replace(each, budget=budgets[replace(each, seed=0)]) for each in methods]
        return (outcome for case in cases for outcome in self._run_case(case, methods))

    def _budget(self, method: Method) -> int:
        return 0 if method.policy == "none" else Corrector(method, self.model).space.budget

    def _run_case(self, case: Case, methods: Sequence[Method]) -> Iterator[Outcome]:
        files = self._files(case, methods)
        stored = {method for method, file in files.items() if file.exists()}
        fresh = self._compute(case, [each for each in methods if each not in stored], files)
        for method in methods:
            if method not in stored:
                yield next(fresh)
                continue
            with np.load(files[method]) as kept:
                curve = ErrorCurve(case.trajectory.times, kept["errors"], case.scored_from)
                yield Outcome(case, method, curve, float(kept["spread"]))

    def _compute(
        self, case: Case, methods: Sequence[Method], files: Mapping[Method, Path]
    ) -> Iterator[Outcome]:
        for batch in self._batches(methods):
            named = {str(number): method for number, method in enumerate(batch)}
            evaluation = Evaluation(self.model, case, self.norm, named).run()
            for name, method in named.items():
                curve, spreads = evaluation.curves[name], evaluation.spreads.get(name)
                spread = np.nan if spreads is None else float(spreads[case.scored_from :].mean())
                if method in files:
                    with replacing(files[method]) as draft:
                        np.savez(draft, errors=curve.errors, spread=spread)
                yield Outcome(case, method, curve, spread)

    def _batches(self, methods: Sequence[Method]) -> Iterator[list[Method]]:
        room = _BATCH_VALUES.get(self.model.device.type, 0) // self.model.layout.dof
        batch: list[Method] = []
        for method in methods:
            if batch and sum(map(_rows, [*batch, method])) > min(room, _BATCH_ROWS):
                yield batch
                batch = []
            batch.append(method)
        if batch:
            yield batch

    def _files(self, case: Case, methods: Sequence[Method]) -> dict[Method, Path]:
        if self.store is None:
            return {}
        common = hashlib.sha256(f"{__version__} {self.model.solver} {self.norm}".encode())
        common.update(f"{fingerprint([case.trajectory])} {case.scored_from}".encode())
        for part in filter(None, (self.model.dynamics, self.model.modes)):
            for tensor in part.state_dict().values():
                common.update(tensor.cpu().numpy().tobytes())
        keys = {m: json.dumps([common.hexdigest(), asdict(m.canonical())]) for m in methods}
        return {
            method: self.store / f"{hashlib.sha256(key.encode()).hexdigest()[:20]}.npz"
            for method, key in keys.items()
        }


def _rows(method: Method) -> int:
    """The number of states that the model must step for this method."""
    return int(method.used().get("members", 1))


def grouped(outcomes: Sequence[Outcome]) -> dict[str, dict[str, list[Outcome]]]:
    """By case, then by a label that names what varies; the seeds of a setting stay together."""
    settings: dict[tuple[Any, ...], list[dict[str, Any]]] = {}
    for method in (each.method for each in outcomes if each.method.policy != "none"):
        settings.setdefault((method.policy, method.spreading), []).append(asdict(method))
    groups: dict[str, dict[str, list[Outcome]]] = {}
    for outcome in outcomes:
        method, label = outcome.method, "free"
        if method.policy != "none":
            kin = settings[method.policy, method.spreading]
            varying = [k for k in kin[0] if k != "seed" and len({each[k] for each in kin}) > 1]
            label = method.policy + ("" if method.spreading == "none" else f" + {method.spreading}")
            label += "".join(f", {name} {getattr(method, name)}" for name in varying)
        groups.setdefault(outcome.case.name, {}).setdefault(label, []).append(outcome)
    return groups
