"""Writing that a kill or a full disk cannot leave half done."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lit_node.errors import require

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


def write_text(target: Path, text: str) -> None:
    with replacing(target) as draft:
        draft.write_text(text, encoding="utf-8")


def require_known_format(version: int, path: Path) -> None:
    require(
        version <= FORMAT_VERSION,
        f"{path} has format version {version}, and this lit_node reads up to {FORMAT_VERSION}. "
        "Upgrade lit_node.",
    )
