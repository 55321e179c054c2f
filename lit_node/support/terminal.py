"""Progress and tables on the terminal."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean, stdev
from typing import TypeVar

from rich import box, progress
from rich.console import Console
from rich.table import Table

Item = TypeVar("Item")
DIMENSIONLESS = "-"
NORM_LABELS = {"relative_l2": "relative L2 error", "fluctuation": "error / fluctuation"}


def _console(stderr: bool = False, width: int | None = None) -> Console:
    # Without markup, a user's "[red]" in a name stays text.
    return Console(markup=False, highlight=False, emoji=False, stderr=stderr, width=width)


def say(message: str) -> None:
    print(message, flush=True)


def track(items: Iterable[Item], description: str, total: int) -> Iterable[Item]:
    return progress.track(items, description.replace("[", r"\["), total, console=_console(True))


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(*header, title=title, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    # A narrow terminal may wrap a line, but no number is ever cut short.
    _console(width=200).print(table)


def percent(error: float) -> str:
    if math.isinf(error):
        return "blew up"
    return f"{100 * error:.3g}%" if error < 9.99 else f"{error:.0e}"


def percent_spread(errors: Sequence[float]) -> str:
    """The mean, and the standard deviation if there are several."""
    if len(errors) < 2:
        return "".join(map(percent, errors))
    if lost := sum(not math.isfinite(error) for error in errors):
        return f"blew up ({lost} of {len(errors)})"
    return f"{percent(fmean(errors))} ± {percent(stdev(errors))}"
