"""Writing that a kill or a full disk cannot leave half done."""

import csv
import json
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lit_node.support.errors import require

# Of checkpoints, run folders and NetCDF files alike.
FORMAT_VERSION = 1


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a path beside `target`, which takes its place if the block succeeds."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.stem}.{os.getpid()}.partial{target.suffix}")
    try:
        yield draft
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def write_durably(target: Path, content: bytes | memoryview) -> None:
    """On the disk before it replaces the old file, so that a node may lose power at any time."""
    with replacing(target) as draft, draft.open("wb") as stream:
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())


def write_text(target: Path, text: str) -> None:
    with replacing(target) as draft:
        draft.write_text(text, encoding="utf-8")


def write_json(target: Path, content: Any) -> None:
    write_text(target, json.dumps(_finite(content), indent=2) + "\n")


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, dict):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_finite(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def save_figure(figure: Any, target: Path) -> None:
    with replacing(target) as draft:
        figure.savefig(draft, pil_kwargs={"compress_level": 3})


def write_table(target: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """As CSV. A user's name that a spreadsheet would run as a formula gets a leading quote."""

    def cell(value: Any) -> Any:
        return (
            f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value
        )

    with replacing(target) as draft, draft.open("w", newline="", encoding="utf-8") as stream:
        writer = csv.DictWriter(stream, list({column: None for row in rows for column in row}))
        writer.writeheader()
        writer.writerows({column: cell(value) for column, value in row.items()} for row in rows)


def read_table(path: Path) -> list[dict[str, str]]:
    """The filled cells of what `write_table` wrote; no rows if there is no such file."""
    if not path.exists():
        return []
    with path.open(newline="", encoding="utf-8") as stream:
        return [
            {column: re.sub(r"^'(?=[-=+@\t\r])", "", cell) for column, cell in row.items() if cell}
            for row in csv.DictReader(stream)
        ]


def require_known_format(version: int, path: Path) -> None:
    require(
        version <= FORMAT_VERSION,
        f"{path} has format version {version}, and this lit_node reads up to {FORMAT_VERSION}. "
        "Upgrade lit_node.",
    )
