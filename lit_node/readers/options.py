"""What a user may have to say about a file."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    """None leaves a matter to the reader. A column may be given by its number, from 0."""

    time: str | None = None
    variables: list[str] | None = None
    series: str | None = None
    inputs: list[str] | None = None
    axes: list[str] | None = None
    periodic: list[str] | None = None


def as_names(given: Sequence[str | int] | str | int | None) -> list[str] | None:
    if given is None:
        return None
    return [str(given)] if isinstance(given, str | int) else [str(each) for each in given]
