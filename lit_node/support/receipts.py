"""Which files lit_node may replace: those that it wrote for the same purpose, still unchanged.

Writing `folder/name` leaves a receipt, `folder/.lit_node/name`, with the purpose of the output and
a digest of its content. The files of fixed name in a run folder, such as its checkpoints, need no
receipt, since `fit` only ever takes a folder that is new or empty. The figures that are later found
by a pattern do get one, since a user's file may match that pattern too.
"""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from lit_node.support.errors import require

# The purpose of a file whose name lit_node chose, and not the user.
RESULT = "result"
_RECEIPTS = ".lit_node"
_RUN_SUBFOLDERS = ("checkpoints", "figures", "assimilation")
_FOUND_BY_PATTERN = ("figures/test_*", "figures/explain_*", "figures/assimilation_*")


def require_replaceable(target: Path, purpose: str = RESULT) -> None:
    """Refuse a target whose content would be lost. Call it before any long work, too."""
    if not os.path.lexists(target):
        folder = next(each for each in target.absolute().parents if each.exists())
        require(folder.is_dir(), f"{folder} is a file, and not a folder. Give another output.")
        return
    remedy = "so it is left as it is. Move it away, or give another output."
    if receipt := _read(target):
        require(
            receipt.get("purpose") == purpose,
            f"{target} holds the {receipt.get('purpose')} of another command, {remedy}",
        )
        require(
            is_as_written(target),
            f"{target} has been changed since lit_node wrote it, {remedy}",
        )
    else:
        require(_belongs_to_run(target, purpose), f"{target} exists already, {remedy}")


def issue(target: Path, content: Path, purpose: str) -> None:
    """Note that `content` is about to become `target`."""
    receipt = _receipt(target)
    if _belongs_to_run(target, purpose) and not needs_receipt(target):
        withdraw(target)  # that of a file that the user has moved away
        return
    # The present content stays listed, in case the job is killed before it is replaced.
    digests = [_digest(each) for each in (content, target) if each.exists()]
    receipt.parent.mkdir(exist_ok=True)
    draft = receipt.with_name(f".{receipt.name}.{os.getpid()}")
    draft.write_text(json.dumps({"purpose": purpose, "digests": digests}), encoding="utf-8")
    draft.replace(receipt)


def withdraw(target: Path) -> None:
    if (receipt := _receipt(target)).exists():
        receipt.unlink()


def needs_receipt(target: Path) -> bool:
    """Whether the name of a file in a run folder is too little to show that lit_node wrote it."""
    return any(map(target.match, _FOUND_BY_PATTERN))


def is_as_written(target: Path) -> bool:
    """Whether a receipt shows that lit_node wrote the file, and that it is unchanged."""
    return _digest(target) in _read(target).get("digests", [])


def adopt(target: Path, purpose: str) -> None:
    """Give a receipt to an output from a release that wrote none."""
    if target.exists() and not _read(target):
        issue(target, target, purpose)


def _belongs_to_run(target: Path, purpose: str) -> bool:
    if purpose != RESULT:
        return False
    if target.name == "summary.json" and not target.exists():  # which starts a run folder
        return True
    folder = target.absolute().parent
    runs = [folder, folder.parent] if folder.name in _RUN_SUBFOLDERS else [folder]
    return any("lit_node_format" in _json(each / "summary.json") for each in runs)


def _receipt(target: Path) -> Path:
    return target.parent / _RECEIPTS / target.name


def _read(target: Path) -> dict[str, Any]:
    return _json(_receipt(target))


def _json(file: Path) -> dict[str, Any]:
    try:
        content = json.loads(file.read_bytes())
    except (OSError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}


def _digest(path: Path) -> str:
    """Of a file's bytes, or of the names and bytes of all that a folder holds."""
    if path.is_dir():
        entries = [(each.name, _digest(each)) for each in sorted(path.iterdir())]
        return hashlib.sha256(json.dumps(entries).encode()).hexdigest()
    if not path.is_file():
        return ""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
