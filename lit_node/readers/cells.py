"""A text table or a spreadsheet as named columns of cells, and cells as numbers or dates."""

import csv
import re
import warnings
import zipfile
from collections import Counter
from itertools import zip_longest
from pathlib import Path

import numpy as np
import pandas as pd

from lit_node.support.errors import UserError, require

_MAX_BYTES = 2**30
_EMPTY = {"", "na", "n/a", "nan", "null", "none", "#n/a", "-", "--", "?", ".", "missing"}
_NUMBER = r"[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?"
_VALUE = re.compile(rf"{_NUMBER}$|\d{{1,4}}[-/.]\d{{1,2}}([-/.]\d{{1,4}})?\b|\d+:\d\d")
_DATE = (
    r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}|\d{4}-\d\d$|\d+:\d\d"
    r"|.*[A-Za-z]{3}.*\d{4}|\d+-[A-Za-z]{3}-\d"
)
_HEAD = 200


def read_cells(path: Path) -> pd.DataFrame:
    """Text cells by line number, NaN where empty. With no header, columns go by number."""
    require(path.stat().st_size <= _MAX_BYTES, f"{path} is over 1 GB. Save it as NetCDF.")
    rows = _sheet_rows(path) if path.suffix.lower() == ".xlsx" else _text_rows(path)
    require(rows, f"{path} is empty.")
    numbers = list(rows)
    head = [[cell.strip() for cell in rows[number]] for number in numbers[:_HEAD]]
    first = next((i for i, row in enumerate(head) if _is_data(row)), None)
    if first is None:
        raise UserError(f"{path} has no row with a time and a number. Check that it is a table.")
    width = max(_filled(row) for row in head[first:])
    # Title lines are narrower than the table. A row of units may follow the names.
    above = [
        row for row in head[:first] if _filled(row) >= width and sum(map(bool, row)) >= width - 1
    ]
    if len(above) > 1 and all(re.fullmatch(r"[(\[].*[)\]]|.{0,4}", cell) for cell in above[-1]):
        above.pop()
    require(
        above or first == 0 or sum(map(bool, head[first - 1])) < max(2, width - 1),
        f"Line {numbers[first - 1]} of {path} has fewer names than there are columns. Add them.",
    )
    names = above[-1][: _filled(above[-1])] if above else [str(each) for each in range(width)]
    if above and len(names) > width and names[0] == "#":
        names.pop(0)
    names[0] = names[0].lstrip("#% ")

    body = {n: rows[n] for n in numbers[first:] if not rows[n][0].lstrip().startswith(("# ", "%"))}
    columns = dict(enumerate(zip_longest(*body.values())))
    table = pd.DataFrame(columns, list(body), dtype="str").apply(lambda c: c.str.strip())
    table = table.mask(table.apply(lambda column: column.str.lower().isin(_EMPTY)))
    extra = table.iloc[:, len(names) :].notna().any(axis=1)
    require(
        not extra.any(),
        f"Line {extra.idxmax()} of {path} has more cells than the {len(names)} columns. "
        "Check its separators and quotes.",
    )
    short = [n for n, row in body.items() if len(row) < len(names)]
    require(
        not short or len(short) > 1 or short[0] != max(body),
        f"The last line of {path}, {max(body)}, is cut short. Complete it or remove it.",
    )
    table = table.reindex(columns=range(len(names)))
    table.columns = [name or str(number) for number, name in enumerate(names)]
    table = table.loc[
        :, [bool(name) or table.iloc[:, i].notna().any() for i, name in enumerate(names)]
    ]
    twice = [name for name, count in Counter(table.columns).items() if count > 1]
    require(not twice, f"{path} has more than one column named {twice}. Rename them.")
    # Files that were joined end to end repeat their header.
    return table[~(table == list(table.columns)).all(axis=1)].dropna(how="all")


def _filled(row: list[str]) -> int:
    return max((number + 1 for number, cell in enumerate(row) if cell), default=0)


def _is_data(row: list[str]) -> bool:
    values = sum(bool(_VALUE.match(cell)) for cell in row)
    words = sum(cell.lower() not in _EMPTY for cell in row) - values
    return not row[0].startswith(("#", "%")) and (
        values >= 2 or (values, words) == (1, 0) < (len(row), 0)
    )


def _sheet_rows(path: Path) -> dict[int, list[str]]:
    try:
        sheets = pd.read_excel(path, None, header=None, dtype=str, engine="openpyxl").items()
    except (zipfile.BadZipFile, KeyError, ValueError) as error:
        raise UserError(f"{path} is not a whole xlsx file. Save it again.") from error
    tables = {}
    for name, sheet in sheets:
        cells = sheet.dropna(how="all").dropna(how="all", axis=1).fillna("")
        rows = dict(zip(cells.index + 1, cells.to_numpy().tolist(), strict=True))
        if sum(map(_is_data, rows.values())) > 1:
            tables[name] = rows
    require(len(tables) < 2, f"{path} has tables on the sheets {list(tables)}. Save each apart.")
    return next(iter(tables.values()), {})


def _text_rows(path: Path) -> dict[int, list[str]]:
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    sample = [
        line
        for line in lines[-_HEAD:]
        if re.search(r"\d", line) and not line.startswith(("#", "%"))
    ]
    # The first that every line has is right: commas may be decimal, and spaces may be padding.
    counts = {mark: sum(mark in line for line in sample) for mark in "\t;|,"}
    separator = next((mark for mark, count in counts.items() if count > len(sample) / 2), " ")
    if separator == "," and all(
        re.search(r"\d +[-+]?\d+,\d", x) and ":" not in x and ", " not in x for x in sample
    ):
        separator = " "
    if separator == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=False)
    try:
        return dict((reader.line_num, row) for row in reader if "".join(row).strip())  # noqa: C402
    except csv.Error as error:
        raise UserError(
            f"Line {reader.line_num} of {path} is broken ({error}). Mend it."
        ) from error


def looks_numeric(column: pd.Series) -> bool:
    """Most of it does, so that one mistyped cell is an error and does not drop the column."""
    cells = column.dropna().head(1000)
    return bool(cells.str.match(r"[-+\u2212]?[.,]?\d").mean() >= 0.5) and not looks_like_dates(
        column
    )


def looks_like_dates(column: pd.Series) -> bool:
    return bool(column.dropna().head(1000).str.match(_DATE).mean() >= 0.5)


def _parsed(cells: pd.Series) -> np.ndarray:
    return pd.to_numeric(cells, errors="coerce").to_numpy(float, na_value=np.nan)


def to_numbers(column: pd.Series, table: pd.DataFrame, path: Path) -> np.ndarray:
    values = _parsed(column)
    if np.isfinite(values).sum() == column.count():
        return values
    cells = column.str.replace("\u2212", "-")
    commas = cells[cells.str.contains(",", na=False)]
    if len(commas):
        # 1,234 is a decimal only if some cell shows that commas are, and none that points are.
        sample = table.head(1000).stack()
        decimal = sample[sample.str.fullmatch(r"[-+]?\d*,\d+(?:[eE].*)?", na=False)]
        clear = (~decimal.str.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}")).any()
        require(
            clear and not cells.str.contains(".", regex=False, na=False).any(),
            f"Line {commas.index[0]} of {path} has {commas.iloc[0]!r} under {column.name!r}, where "
            "the comma may be decimal or group thousands. Save it without thousands separators.",
        )
        cells = cells.str.replace(",", ".")
    values = _parsed(cells)
    bad = column[column.notna() & ~np.isfinite(values)]
    if len(bad):
        raise UserError(
            f"Line {bad.index[0]} of {path} has {bad.iloc[0]!r} under {column.name!r}, which is "
            "not a plain number. Mend it, or leave the cell empty."
        )
    return values


def to_times(column: pd.Series, table: pd.DataFrame, path: Path) -> tuple[np.ndarray, str | None]:
    """Numbers, with their unit if the cells were dates or clock times."""
    require(
        column.notna().all(),
        f"Line {column.isna().idxmax()} of {path} has no time. Give it one, or remove the line.",
    )
    if not looks_like_dates(column):
        return to_numbers(column, table, path), None
    if column.str.fullmatch(r"\d+:\d\d:\d\d(\.\d+)?").all():
        return pd.to_timedelta(column).dt.total_seconds().to_numpy(), "s"
    year_first = column.str.match(r"\d{4}").all()
    with warnings.catch_warnings(action="ignore"):  # about the order of day and month
        readings = [
            pd.to_datetime(column, errors="coerce", utc=True, dayfirst=day_first, format=form)
            for day_first, form in (
                [(False, "ISO8601"), (False, None)] if year_first else [(False, None), (True, None)]
            )
        ]
    whole = [each for each in readings if each.notna().all()]
    if not whole:
        line = min(readings, key=lambda each: each.isna().sum()).isna().idxmax()
        raise UserError(
            f"Line {line} of {path} has the date {column[line]!r}. Write it as 2024-01-31."
        )
    require(
        whole[0].equals(whole[-1]),
        f"The dates of {path}, such as {column.iloc[-1]!r}, may have the day or the month first. "
        "Write them as 2024-01-31.",
    )
    start = whole[0].min()
    days = (whole[0] - start).dt.total_seconds().to_numpy() / 86400
    return days, f"days since {start:%Y-%m-%d %H:%M:%S}"
