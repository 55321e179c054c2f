"""Reading a large CSV file, beside pandas, which parses it and no more."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.timing import Bench, Row, in_turn
from lit_node.readers import read

_ROWS = 10**6


def against_pandas(bench: Bench) -> Iterator[Row]:
    rows = np.arange(_ROWS)
    values = pd.DataFrame(np.random.default_rng(0).normal(size=(_ROWS, 3)), columns=[*"abc"])
    kinds: dict[str, dict[str, object]] = {
        "numbers": {"time": rows / 100},
        "1,000 series": {"time": rows % 1000 / 100, "run": rows // 1000},
        "dates": {"time": pd.date_range("2024-01-01", periods=_ROWS, freq="s")},
    }
    with TemporaryDirectory() as scratch:
        file = Path(scratch, "table.csv")
        for kind, columns in kinds.items():
            values.round(6).assign(**columns).to_csv(file, index=False)
            dates = ["time"] if kind == "dates" else None
            timed = in_turn(partial(read, file), partial(pd.read_csv, file, parse_dates=dates))
            beside = "pandas.read_csv" + ", parsing the dates" * bool(dates)
            yield Row(f"A million rows of CSV, {kind}", beside, *timed)
