"""How the values of a column move from row to row: as a clock does, or as a counter."""

import numpy as np
import pandas as pd

from lit_node.readers.tables.table import Table
from lit_node.readers.tables.words import COUNTER, LABEL, called

# The share of steps that must agree. The rest are gaps, or the starts of other series.
_MOST = 0.75
# Times printed with few digits make even steps differ by this much.
_ROUNDING = 0.05


def rises(values: np.ndarray) -> bool:
    """Whether most of the steps that change the value raise it."""
    steps = np.diff(values[~np.isnan(values)])
    return bool((steps > 0).sum() >= max(1, _MOST * np.count_nonzero(steps)))


def is_even(values: np.ndarray) -> bool:
    """Whether the values go in equal steps, in the file's order or each as often as the others."""
    if _mostly_equal(np.diff(values[~np.isnan(values)])):
        return True
    distinct, counts = np.unique(values, return_counts=True)
    return len(distinct) > 2 and np.ptp(counts) == 0 and _mostly_equal(np.diff(distinct))


def _mostly_equal(steps: np.ndarray) -> bool:
    usual = np.median(steps) if len(steps) else 0
    return bool(usual and (np.abs(steps - usual) <= _ROUNDING * abs(usual)).mean() >= _MOST)


def counts_up(values: np.ndarray) -> bool:
    """Whether the values are 0, 1, 2 and so on, or the same from 1, in any order."""
    distinct = np.unique(values)
    return len(distinct) > 1 and distinct[0] in (0, 1) and bool((np.diff(distinct) == 1).all())


def is_counter(table: Table, name: str) -> bool:
    """Whether a column numbers the rows, the points, the instruments or the solver's steps."""
    bare = name.isdigit() or called(name, "|n|i|unnamed.*")
    if not (bare or called(name, f"{COUNTER}|{LABEL}")) or table.kind(name) != "number":
        return False
    values = pd.to_numeric(table.frame[name], errors="coerce").dropna().to_numpy(float)
    if not len(values) or (values % 1).any():
        return False
    if bare:
        return counts_up(values) and is_even(values)
    # A number of cells or a sample's reading is whole too, but keeps no even pace.
    return called(name, LABEL) or is_even(values) or (counts_up(values) and rises(values))
