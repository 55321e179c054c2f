"""Errors that the user can act on."""

import re
from collections.abc import Iterator
from contextlib import contextmanager


class UserError(ValueError):
    """Bad input. The message names the cause and the remedy, and the CLI prints it alone."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)


def require_at_least(minimum: float, **settings: float | None) -> None:
    """Check each named setting that is not None; NaN fails."""
    for name, value in settings.items():
        if value is not None and not value >= minimum:
            raise UserError(f"{name} is {value}; set it to {minimum} or more.")


def require_positive(**settings: float | None) -> None:
    for name, value in settings.items():
        if value is not None and not value > 0:
            raise UserError(f"{name} is {value}; set it to a number above 0.")


@contextmanager
def out_of_memory_explained() -> Iterator[None]:
    """Turn a refused allocation, which torch raises as a RuntimeError, into a UserError."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not re.search(
            "can't allocate memory|not enough memory|out of memory", str(error)
        ):
            raise
        raise UserError(
            "There is not enough memory for this. Lower whichever sets its size: the network's "
            "width, --data.batch_size, --model.rollout_length or --horizon."
        ) from error
