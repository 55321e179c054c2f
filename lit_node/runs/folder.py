"""A run folder stands alone and can be moved."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from lit_node.errors import UserError, require
from lit_node.files import FORMAT_VERSION, require_known_format, write_json

# Processes that Lightning starts for the other ranks inherit the folder through this.
_INHERITED = "LIT_NODE_RUN_DIR"


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @staticmethod
    def new(name: str) -> "RunFolder":
        """The first free one of runs/NAME_1, runs/NAME_2..."""
        if os.environ.get("LOCAL_RANK", "0") != "0" and _INHERITED in os.environ:
            return RunFolder(Path(os.environ[_INHERITED]))
        for number in count(1):
            path = Path("runs") / f"{name}_{number}"
            try:
                path.mkdir(parents=True)
            except FileExistsError:
                continue
            break
        os.environ[_INHERITED] = str(path.resolve())
        return RunFolder(path)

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
    def last(self) -> Path:
        return self.path / "checkpoints" / "last.ckpt"

    def figure(self, name: str) -> Path:
        """Names come from users' files, so they cannot be trusted as paths."""
        return self.path / "figures" / (re.sub(r"[^\w-]", "_", name) + ".png")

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
            yield
