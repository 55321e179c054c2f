"""A table out of text. pandas parses the body, once the header and the footer are off."""

import io
import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from lit_node.readers.notes import note, some
from lit_node.readers.options import Options
from lit_node.readers.tables.dialect import (
    COMMENT,
    Dialect,
    filled,
    kind_of_cell,
    split,
    with_rows_on_one_line,
    with_vectors_as_cells,
)
from lit_node.readers.tables.header import Header, find_header
from lit_node.readers.tables.numbers import NOTHING, decimal_marks, may_group_with_points
from lit_node.readers.tables.table import Table, tidied
from lit_node.readers.tables.words import SUMMARY, called
from lit_node.support.errors import UserError, require

_LONGEST_FOOTER = 200


class _Body(io.TextIOBase):
    """A stretch of the text, read in pieces. A large file takes as long to copy as to parse."""

    def __init__(self, text: str, start: int = 0, end: int | None = None) -> None:
        self.text, self.start, self.end = text, start, len(text) if end is None else end
        self._at = start

    def __str__(self) -> str:
        return self.text[self.start : self.end]

    def __contains__(self, mark: str) -> bool:
        return self.text.find(mark, self.start, self.end) >= 0

    @property
    def first_line(self) -> str:
        return self.text[self.start : self.text.find("\n", self.start)]

    @property
    def last_line(self) -> str:
        return self.text[self.text.rfind("\n", 0, self.end - 1) + 1 : self.end - 1]

    def read(self, size: int | None = -1) -> str:
        start = self._at
        self._at = self.end if size is None or size < 0 else min(self.end, start + size)
        return self.text[start : self._at]


def parse_text(text: str, path: Path, options: Options, separator: str | None = None) -> Table:
    """The text ends in a line break."""
    text = with_vectors_as_cells(with_rows_on_one_line(text))
    dialect = Dialect.of(text, separator)
    header = find_header(text, dialect, path)
    start, first_line = sum(len(line) + 1 for line in header.lines), len(header.lines) + 1
    body = _without_comments(_Body(text, start, _end_of_data(text, start, dialect)))
    decimal = options.decimal or _decimal_mark(dialect, header, path)
    frame = _parse(body, first_line, dialect, len(header.names), decimal, path)
    if _has_words_for_values(frame, dialect) and (once := _with_one_header(body, header)):
        frame = _parse(once, first_line, dialect, len(header.names), decimal, path)
    _refuse_gaps(body, frame, dialect, path)
    _refuse_cut_line(body, frame, dialect, path)
    frame = tidied(_named(_without_remarks(frame, dialect), header.names, path), options.missing)
    if frame.iloc[:, 0].hasnans:
        frame = frame.dropna(how="all")
    return Table(frame, path, options, header.units, decimal, "\n".join(header.lines))


def _named(frame: pd.DataFrame, names: list[str], path: Path) -> pd.DataFrame:
    """A column with no name goes by its number, unless it is empty or lies past the last name."""
    labels = {number: name for number, name in enumerate(names) if name}
    for number in [number for number in frame.columns if number not in labels]:
        column = frame[number]
        first = (
            column.replace(r"^\s*$", None, regex=True) if column.dtype.kind == "O" else column
        ).first_valid_index()
        require(first is None or number < len(names), _too_many_cells(first, path))
        if first is not None:
            labels[number] = str(number)
    frame = frame if len(labels) == frame.shape[1] else frame[sorted(labels)]
    return frame.rename(columns=labels)


def _end_of_data(text: str, start: int, dialect: Dialect) -> int:
    """Where the totals, events and remarks under the table begin."""
    end = len(text)
    dropped: list[str] = []
    while len(dropped) < _LONGEST_FOOTER and (begin := text.rfind("\n", 0, end - 1) + 1) > start:
        line = text[begin : end - 1]
        if not COMMENT.match(line):
            if not _is_footer(split(line, dialect.separator), dialect):
                break
            dropped += [line.strip()[:40]] if re.search(r"\w", line) else []
        end = begin
    if dropped:
        note(f"Left out what follows the data: {some(map(repr, reversed(dropped)))}.")
    return end


def _is_footer(row: list[str], dialect: Dialect) -> bool:
    leading = list(zip(row[:3], dialect.kinds, strict=False))
    untimed = any(kind in "nd" and not cell for cell, kind in leading)
    is_total = untimed and any(called(cell, SUMMARY) for cell, _ in leading)
    is_sentence = dialect.separator == " " and 2 * sum(kind_of_cell(x) == "w" for x in row) > len(
        row
    )
    return is_total or not dialect.may_be_data(row) or (is_sentence and not dialect.fits(row))


def _without_comments(body: _Body) -> _Body:
    """Blank lines stand in for them, so that the others keep their numbers."""
    if any(mark in body for mark in "#%!@"):
        text, count = re.subn(rf"(?m)^(?=[ \t]*\S){COMMENT.pattern}.*", "", str(body))
        if count:
            note(f"Left out the comment lines among the data, {count} in all.")
            return _Body(text)
    return body


def _has_words_for_values(frame: pd.DataFrame, dialect: Dialect) -> bool:
    return any(
        kind == "n" and dtype.kind == "O"
        for kind, dtype in zip(dialect.kinds, frame.dtypes, strict=False)
    )


def _with_one_header(body: _Body, header: Header) -> _Body | None:
    """Files that were joined end to end repeat their header. None if this one does not."""
    if header.named is None or f"{header.lines[header.named]}\n" not in body:
        return None
    note("Left out the header where it repeats.")
    text = str(body).replace("\ufeff", "")
    for line in filter(None, header.lines):
        text = text.replace(f"\n{line}\n", "\n\n")
    return _Body(text)


def _decimal_mark(dialect: Dialect, header: Header, path: Path) -> str | None:
    columns = list(
        zip(header.names, dialect.kinds, zip(*dialect.sample, strict=True), strict=False)
    )
    marks = decimal_marks(cell for _, kind, cells in columns if kind == "n" for cell in cells)
    if not marks and dialect.separator == ";":
        for name, _, cells in columns:
            require(
                not may_group_with_points(cells),
                f"The points under {name!r} in {path} may be decimal or group thousands. "
                "Set the option `decimal` to '.' or ','.",
            )
    return marks.pop() if len(marks) == 1 else None


def _parse(
    body: _Body, first_line: int, dialect: Dialect, named: int, decimal: str | None, path: Path
) -> pd.DataFrame:
    separator = dialect.separator
    width = max(named, len(dialect.kinds), len(split(body.first_line, separator)))
    # Leading zeros belong to a label or a clock, and would be lost in a number.
    padded = {
        n for row in dialect.sample for n, x in enumerate(row) if x[:1] == "0" != x and x.isdigit()
    }

    def parse(columns: int, texts: set[int]) -> pd.DataFrame:
        return pd.read_csv(
            _Body(body.text, body.start, body.end),
            sep=r"\s+" if separator == " " else separator,
            decimal="," if decimal == "," != separator else ".",
            names=range(columns),
            dtype=dict.fromkeys(texts, "str") or None,
            na_values=NOTHING,
            keep_default_na=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )

    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            try:
                frame = parse(width, padded)
            except pd.errors.ParserError:  # A spare column takes a stray separator at a line's end.
                frame = parse(width + 1, padded)
        # pandas reads in chunks, so a word far down leaves a column with numbers and text mixed.
        if mixed := {n for n, dtype in enumerate(frame.dtypes) if dtype == np.dtype(object)}:
            frame = parse(frame.shape[1], padded | mixed)
    except pd.errors.ParserError as error:
        found = re.search(r"(line|row) (\d+)", str(error))
        line = first_line + (int(found[2]) - (found[1] == "line") if found else 0)
        unclosed = f"Line {line} of {path} opens a quote that is never closed. Mend it."
        raise UserError(
            _too_many_cells(line, path) if "fields" in str(error) else unclosed
        ) from error
    frame.index += first_line
    if (
        '"' in body
        and any(dtype.kind == "O" for dtype in frame.dtypes)
        and len(frame) < body.text.count("\n", body.start, body.end)
    ):
        breaks = sum(frame[n].astype("str").str.count("\n").fillna(0) for n in frame)
        frame.index += np.r_[0, np.cumsum(breaks)[:-1]].astype(int)
    return frame


def _refuse_gaps(body: _Body, frame: pd.DataFrame, dialect: Dialect, path: Path) -> None:
    if (
        dialect.separator == " "
        and frame[dialect.width - 1].hasnans
        and dialect.kinds.rstrip()[-1] != "w"
    ):
        for number, line in enumerate(str(body).split("\n")[:-2], frame.index[0]):
            row = split(line, " ")
            require(
                len(row) >= dialect.width or not dialect.may_be_data(row),
                f"Line {number} of {path} lacks a cell, and spaces do not show which. "
                "Write NaN in its place.",
            )


def _too_many_cells(line: object, path: Path) -> str:
    return f"Line {line} of {path} has more cells than there are columns. Check its separators."


def _refuse_cut_line(body: _Body, frame: pd.DataFrame, dialect: Dialect, path: Path) -> None:
    last = split(body.last_line, dialect.separator)
    needed = len(dialect.kinds.rstrip("w "))
    require(
        len(last) >= needed
        or frame[needed - 1].iloc[:-1].hasnans
        or last[filled(last) - 1].endswith('"')
        or kind_of_cell(last[-1]) == "w",
        f"The last line of {path}, {frame.index[-1]}, is cut short. Complete it or remove it.",
    )


def _without_remarks(frame: pd.DataFrame, dialect: Dialect) -> pd.DataFrame:
    """Without lines of words alone, such as a logger's `Paused`."""
    if dialect.kinds[0] not in "nd" or dialect.width < 2 or frame[0].dtype.kind != "O":
        return frame
    if not frame[1].hasnans:
        return frame
    alone = frame.loc[frame[1].isna(), :]
    alone = alone.loc[alone.iloc[:, 1:].isna().all(axis=1), 0].dropna()
    lines = [line for line, cell in alone.items() if kind_of_cell(str(cell).strip()) == "w"]
    if lines:
        note(f"Left out the lines that hold only words: {some(lines)}.")
    return frame.drop(index=lines) if lines else frame
