"""What a reader left out, reordered or assumed, kept so that the commands can say it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_LISTED = 12
_notes: ContextVar[list[str]] = ContextVar("notes")


@contextmanager
def collected() -> Iterator[list[str]]:
    """The notes that readers make inside this block, each once, in order."""
    token = _notes.set([])
    try:
        yield _notes.get()
    finally:
        _notes.reset(token)


def note(sentence: str) -> None:
    """Record a whole sentence. Without a file's name in it, a folder of like files says it once."""
    notes = _notes.get([])
    if sentence not in notes:
        notes.append(sentence)


def left_out(names: str | Iterable[str], reason: str) -> None:
    """Record that these columns or variables are not read. No names make no note."""
    if names := [names] if isinstance(names, str) else list(names):
        note(f"Left out {', '.join(repr(str(name)) for name in names)}: {reason}.")


def some(items: Iterable[object]) -> str:
    """A list for a message, cut short if it is long."""
    texts = list(map(str, items))
    more = f" and {len(texts) - _LISTED} more" if len(texts) > _LISTED else ""
    return ", ".join(texts[:_LISTED]) + more
