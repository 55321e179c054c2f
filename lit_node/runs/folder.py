"""A run folder stands alone and can be moved."""

import json
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from lit_node.support.errors import UserError, require
from lit_node.support.files import (
    FORMAT_VERSION,
    discard,
    read_table,
    remove_drafts,
    require_known_format,
    write_json,
)
from lit_node.support.receipts import is_as_written

# Processes that Lightning starts for the other ranks inherit the folder through this.
_INHERITED = "LIT_NODE_RUN_DIR"
# What each command leaves for the report: entries of summary.json, and files.
_RESULTS = {
    "test": (["test"], ["errors.csv", "figures/test_*.png", "figures/rollout.webp"]),
    "explain": (
        [],
        [
            "findings.txt",
            "findings.json",
            "equations.json",
            "equilibria.json",
            "figures/explain_*.png",
        ],
    ),
    "assimilate": ([], ["assimilation.csv", "figures/assimilation_*.png"]),
    "place": ([], ["placement.csv", "figures/placement.png"]),
    "predict": (["prediction", "held_back"], ["figures/prediction.png"]),
}


def is_leader() -> bool:
    """Whether this process is rank 0, before any trainer can say."""
    names = ["RANK"] if "RANK" in os.environ else ["LOCAL_RANK", "NODE_RANK", "SLURM_PROCID"]
    return all(os.environ.get(name, "0") == "0" for name in names)


def slug(name: str) -> str:
    """Names come from users' files, so they cannot be trusted as paths."""
    return re.sub(r"[^\w-]", "_", name)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @staticmethod
    def new(name: str) -> "RunFolder":
        """The first free one of runs/NAME_1, runs/NAME_2..., and the same one on every rank."""
        if not is_leader() and _INHERITED in os.environ:
            return RunFolder(Path(os.environ[_INHERITED]))
        if "SLURM_STEP_ID" in os.environ and int(os.environ.get("SLURM_NTASKS", "1")) > 1:
            job = f"{os.environ['SLURM_JOB_ID']}_{os.environ['SLURM_STEP_ID']}"
            return RunFolder(Path("runs") / f"{name}_job_{job}")
        require(
            int(os.environ.get("WORLD_SIZE", "1")) == 1 and is_leader(),
            "Ranks that start apart cannot agree on a new folder. Give them all one --run_dir.",
        )
        while True:
            with suppress(FileExistsError):  # another job took it first
                (path := RunFolder.next_free(name)).mkdir(parents=True)
                break
        os.environ[_INHERITED] = str(path.resolve())
        return RunFolder(path)

    @staticmethod
    def next_free(name: str) -> Path:
        paths = (Path("runs") / f"{name}_{number}" for number in count(1))
        return next(path for path in paths if not os.path.lexists(path))

    @staticmethod
    def holding(checkpoint: Path) -> "RunFolder | None":
        folder = RunFolder(checkpoint.resolve().parent.parent)
        return (
            folder if checkpoint.resolve().parent.name == "checkpoints" and folder.summary else None
        )

    @property
    def config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def best(self) -> Path:
        return self.path / "checkpoints" / "best.ckpt"

    @property
    def network(self) -> Path:
        """The network's best checkpoint, if a reduced model has taken its place as `best`."""
        return self.path / "checkpoints" / "network.ckpt"

    @property
    def last(self) -> Path:
        return self.path / "checkpoints" / "last.ckpt"

    @property
    def film(self) -> Path:
        return self.path / "figures" / "rollout.webp"

    def figure(self, name: str) -> Path:
        return self.path / "figures" / f"{slug(name)}.png"

    def figures(self, pattern: str) -> list[Path]:
        """The figures of such names, less those that `forget` had to leave where they were."""
        left = self.summary.get("left_figures", [])
        files = sorted((self.path / "figures").glob(f"{pattern}.png"))
        return [file for file in files if file.name not in left or is_as_written(file)]

    def metrics(self) -> list[dict[str, float]]:
        return [
            {name: int(cell) if cell.isdigit() else float(cell) for name, cell in row.items()}
            for row in read_table(self.path / "metrics.csv")
        ]

    def error_curves(self) -> dict[str, dict[str, tuple[list[float], list[float]]]]:
        """The latest test's times and errors, by case and method."""
        curves: dict[str, dict[str, Any]] = {}
        for row in read_table(self.path / "errors.csv"):
            times, errors = curves.setdefault(row["case"], {}).setdefault(row["method"], ([], []))
            times.append(float(row["time"]))
            errors.append(float(row["error"]))
        return curves

    @property
    def summary(self) -> dict[str, Any]:
        """Empty if the folder holds no run."""
        file = self.path / "summary.json"
        try:
            summary = json.loads(file.read_text(encoding="utf-8"))
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return {}
        if not isinstance(summary, dict) or "lit_node_format" not in summary:
            return {}
        require_known_format(summary["lit_node_format"], file)
        return summary

    def update_summary(self, **entries: Any) -> None:
        summary = self.summary | {"lit_node_format": FORMAT_VERSION} | entries
        write_json(self.path / "summary.json", summary)

    def begin(self, result: str, origin: Mapping[str, Any]) -> None:
        """Make way for a new result, from the checkpoint and data that `origin` names.

        The last result of that kind goes, and so does any that rests on an older state of the data.
        """
        self.forget(result)
        for other, earlier in self.summary.get("origins", {}).items():
            same_file = origin.get("data") and earlier.get("data") == origin["data"]
            if same_file and earlier["fingerprint"] != origin["fingerprint"]:
                self.forget(other)
        self.update_summary(origins=self.summary.get("origins", {}) | {result: origin})

    def forget(self, *results: str) -> None:
        """Remove these results, or all, so that no part of one shows beside a later one.

        A figure with no receipt may be the user's or release 0.2.0's. It stays, and is not shown.
        """
        if not (summary := self.summary):
            return
        for result in results or _RESULTS:
            entries, patterns = _RESULTS[result]
            for file in [each for pattern in patterns for each in self.path.glob(pattern)]:
                discard(file)
                if file.suffix == ".png" and file.exists():
                    summary["left_figures"] = sorted({*summary.get("left_figures", []), file.name})
            summary = {key: value for key, value in summary.items() if key not in entries}
            summary.get("origins", {}).pop(result, None)
        if summary != self.summary:
            write_json(self.path / "summary.json", summary)

    @property
    def is_writable(self) -> bool:
        try:
            tempfile.TemporaryFile(dir=self.path).close()
        except OSError:
            return not self.path.exists()
        return True

    def require_trainable(self) -> None:
        if summary := self.summary:
            require(
                not summary.get("finished"),
                f"{self.path} holds a finished run. Give another --run_dir, or none.",
            )
        elif self.path.exists():
            require(
                self.path.is_dir() and all(f.name.startswith(".") for f in self.path.iterdir()),
                f"{self.path} holds other files. Give a new or empty --run_dir.",
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".lock").acquire(timeout=0)
        except Timeout as error:
            raise UserError(f"Another job is writing {self.path}. Wait for it to end.") from error
        with lock:
            remove_drafts(self.path)
            yield
