"""A table out of a file: text in any encoding, a workbook, or Parquet."""

import csv
import datetime
import gzip
import io
import re
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lit_node.readers.notes import left_out
from lit_node.readers.options import Options
from lit_node.readers.tables.table import Table, tidied
from lit_node.readers.tables.tecplot import is_tecplot, parse_tecplot
from lit_node.readers.tables.text import parse_text
from lit_node.support.errors import UserError, require

MAX_BYTES = 2**30
# What spreadsheets save. Given every code page, the library reads a lone °C as Chinese.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "cp1251"]
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_table(path: Path, options: Options | None = None) -> Table:
    return _as_saved(path, options or Options()).with_expected_names()


def _as_saved(path: Path, options: Options) -> Table:
    require(path.is_file(), f"There is no file {path}. Check the path.")
    require(path.stat().st_size <= MAX_BYTES, f"{path} is over 1 GB. Save it as NetCDF.")
    require(options.decimal in (None, ".", ","), "Set the option `decimal` to '.' or ','.")
    content = _unpacked(path) if path.suffix.lower() == ".gz" else path.read_bytes()
    if content.startswith((b"PAR1", b"ARROW1")):
        return _columnar(content, path, options)
    if content.startswith(_WORKBOOKS):
        return _workbook(content, path, options)
    text = _text(content, path)
    del content
    if is_tecplot(text):
        return parse_tecplot(text, path, options)
    # Excel takes the separator from a first line such as sep=;
    stated = re.match(r'"?sep=(.)"?\r?\n', text)
    return parse_text(
        text[stated.end() - 1 :] if stated else text, path, options, stated[1] if stated else None
    )


def _unpacked(path: Path) -> bytes:
    try:
        with gzip.open(path) as file:
            content = file.read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"{path} is not a whole gzip file. Copy it again.") from error
    require(len(content) <= MAX_BYTES, f"{path} unpacks to over 1 GB. Save it as NetCDF.")
    return content


def _text(content: bytes, path: Path) -> str:
    from charset_normalizer import from_bytes

    # No table is too odd to be text, and bytes that are valid UTF-8 are hardly ever anything else.
    readings = from_bytes(content, cp_isolation=_ENCODINGS, threshold=np.inf)
    best = min(readings, key=lambda each: "utf_8" not in each.could_be_from_charset, default=None)
    require(
        best is not None,
        f"{path} is not text, nor any other kind of file that can be read. Save it as CSV UTF-8.",
    )
    text = str(best)
    # Loggers pad with the first, and DOS ends a file with the second.
    for control in "\0\x1a":
        text = text.replace(control, "") if control in text else text
    # CR LF stays, since everything below takes it, and replacing it is slow.
    if re.search(r"\r[^\n]", text[:100_000]):
        text = re.sub(r"\r+\n|\r", "\n", text)
    require(text and not text.isspace(), f"{path} is empty.")
    return text if text.endswith("\n") else text + "\n"


def _columnar(content: bytes, path: Path, options: Options) -> Table:
    try:
        load = pd.read_parquet if content.startswith(b"PAR1") else pd.read_feather
        frame = load(io.BytesIO(content))
    except (OSError, ValueError) as error:
        raise UserError(f"{path} is not a whole Parquet or Arrow file. Save it again.") from error
    require(len(frame), f"{path} is empty.")
    labelled = any(frame.index.names) or frame.index.dtype.kind != "i"
    frame = frame.reset_index(drop=not labelled).rename(columns=str)
    frame.index = pd.RangeIndex(1, len(frame) + 1)
    for name in frame.select_dtypes("object"):
        frame[name] = frame[name].map(lambda x: x.tolist() if isinstance(x, np.ndarray) else x)
    return Table(tidied(frame, options.missing), path, options, decimal=".")


def _workbook(content: bytes, path: Path, options: Options) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        names = book.sheet_names
        if options.sheet is not None:
            require(
                options.sheet in names, f"`sheet` is {options.sheet!r}, but {path} has {names}."
            )
            names = [options.sheet]
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(False)
            for name in names
        }
    except CalamineError as error:
        raise UserError(f"{path} is not a whole workbook. Save it again as xlsx.") from error
    texts = {name: [[*map(_cell, row)] for row in rows] for name, rows in sheets.items()}
    tables = [name for name, rows in texts.items() if _holds_a_table(rows)]
    require(tables, f"{path} is empty, or no sheet of it has rows of numbers.")
    require(
        len(tables) == 1,
        f"{path} has tables on several sheets. Set the option `sheet` to one of {tables}.",
    )
    left_out(
        [name for name in names if name not in tables and sheets[name]], "a sheet with no table"
    )
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(texts[tables[0]])
    return parse_text(text.getvalue(), path, options, "\t")


def _holds_a_table(rows: list[list[str]]) -> bool:
    numeric = [sum(bool(re.match(r"[-+]?[.,]?\d", cell)) for cell in row) for row in rows[-200:]]
    return sum(count > 1 for count in numeric) > 1 or sum(map(bool, numeric)) > 10


def _cell(value: Any) -> str:
    # A duration past 24 hours, in a cell with a clock's format, comes as a date early in 1900.
    if isinstance(value, datetime.date) and (value.year, value.month) < (1900, 3):
        value = pd.Timestamp(value) - pd.Timestamp(1899, 12, 31)
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(round(value.total_seconds(), 6), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
    if isinstance(value, float):
        # A fourth decimal shows that the point of 1.234 groups no thousands.
        return re.sub(r"(\.\d{3})$", r"\g<1>0", repr(value).removesuffix(".0"))
    return " ".join(str(value).split())
