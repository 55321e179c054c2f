"""The one place that writes. No user's file is destroyed, and none is left half written."""

import csv
import json
import math
import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from lit_node.support.errors import UserError, require
from lit_node.support.receipts import (
    RESULT,
    is_as_written,
    issue,
    needs_receipt,
    require_replaceable,
    withdraw,
)

# The version of run folders and NetCDF files. Checkpoints have one of their own.
FORMAT_VERSION = 1


@contextmanager
def replacing(target: Path, purpose: str = RESULT) -> Iterator[Path]:
    """Yield a draft path beside `target`, which takes its place if the block succeeds.

    Every output goes through here, and is refused if it would destroy what lit_node did not write
    (see `receipts`). The block may make the draft a file or a folder. If the user chose the name,
    give a `purpose`, such as "prediction": only an output of the same purpose may then replace it.
    """
    require_replaceable(target, purpose)
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.stem}.{os.getpid()}.partial{target.suffix}")
    try:
        yield draft
        issue(target, draft, purpose)
        if target.is_dir():
            remove(target)
        draft.replace(target)
    finally:
        remove(draft)


def discard(target: Path, purpose: str = RESULT) -> None:
    """Remove an outdated output, if it is lit_node's own and `replacing` could replace it."""
    if needs_receipt(target) and not is_as_written(target):
        return
    with suppress(UserError):
        require_replaceable(target, purpose)
        remove(target)
        withdraw(target)


def remove_drafts(folder: Path) -> None:
    """Those that a killed job has left, anywhere under the folder."""
    for draft in list(folder.rglob(".*.partial*")):
        if re.fullmatch(r"\..+\.\d+\.partial(\.\w+)?", draft.name):
            remove(draft)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    elif os.path.lexists(path):
        path.unlink()


@contextmanager
def best_effort(what: str) -> Iterator[None]:
    """For logs and figures, which are not worth a training run: warn of a failed write, and go on.

    On Windows, for example, a file that is open in a spreadsheet cannot be replaced.
    """
    try:
        yield
    except OSError as error:
        print(f"warning: {what} could not be written: {error}", file=sys.stderr, flush=True)


def write_durably(target: Path, content: bytes | memoryview) -> None:
    """Flush to the disk before the old file is replaced, so that a power cut loses neither."""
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


def save_figure(figure: Any, target: Path, purpose: str = RESULT) -> None:
    """Save in the format that the suffix names."""
    formats = [f".{each}" for each in figure.canvas.get_supported_filetypes()]
    suffix = target.suffix.lower()
    require(suffix in formats, f"Cannot draw {target}. End its name in .png, .pdf or .svg.")
    quick = {"pil_kwargs": {"compress_level": 3}} if suffix == ".png" else {}
    with replacing(target, purpose) as draft:
        figure.savefig(draft, **quick)


def as_text(value: Any) -> Any:
    """A user's name that a spreadsheet would run as a formula gets a leading quote."""
    return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value


def write_table(target: Path, rows: Sequence[Mapping[str, Any]], purpose: str = RESULT) -> None:
    """As CSV, with a column for every key of any row."""
    with (
        replacing(target, purpose) as draft,
        draft.open("w", newline="", encoding="utf-8") as stream,
    ):
        writer = csv.DictWriter(stream, list({column: None for row in rows for column in row}))
        writer.writeheader()
        writer.writerows({column: as_text(value) for column, value in row.items()} for row in rows)


def read_table(path: Path) -> list[dict[str, str]]:
    """The filled cells of what `write_table` wrote; no rows if there is no such file."""
    if not path.exists():
        return []
    with path.open(newline="", encoding="utf-8") as stream:
        return [
            {column: re.sub(r"^'(?=[-=+@\t\r])", "", cell) for column, cell in row.items() if cell}
            for row in csv.DictReader(stream)
        ]


def require_known_format(version: int, path: Path, latest: int = FORMAT_VERSION) -> None:
    require(
        version <= latest,
        f"{path} has format version {version}, and this lit_node reads up to {latest}. "
        "Upgrade lit_node.",
    )
