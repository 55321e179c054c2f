"""How a text table's lines split into cells, and what a line of its data looks like.

`csv.Sniffer` and its kin look for rows of equal length from the top, which header blocks defeat.
Here the evidence is lines from all through the file, and whether their cells are numbers or dates.
"""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache

from lit_node.readers.tables.dates import is_date
from lit_node.readers.tables.numbers import EMPTY, NUMBER, REAL

COMMENT = re.compile(r"\s*(?:#(?!N/A|NV|DIV/0|VALUE!|REF!|NUM!|NAME\?|NULL!)|%|!|//|@|```)")
# In order of trust: commas may be decimal, and spaces may be padding.
_SEPARATORS = "\t;|, "
_SAMPLED_LINES, _LAST_LINES, _SAMPLED_CHARACTERS = 40, 6, 50_000
_VECTOR = re.compile(rf'"?[(\[] *({REAL}(?:(?:[,;] *| +){REAL})+) *[)\]]"?')
_NUMBER = re.compile(
    rf"(?:[<>≤≥]=? ?)?\(?{NUMBER}(?:-|\)| ?%| [^\W\d][^\s\d,;]{{0,5}}"
    rf"| ?[-+] ?{REAL}[ij]\)?|[ij]|[-+]\d{{3}})?"
    rf"|\[{REAL}(?:(?:[,;] *| +){REAL})+\]|[-+]?(?i:inf|infinity)"
)


@lru_cache(4096)
def kind_of_cell(cell: str) -> str:
    """n for a number, d for a date or clock time, w for words, and a space for nothing."""
    if cell.lower() in EMPTY:
        return " "
    return "n" if _NUMBER.fullmatch(cell) else "d" if is_date(cell) else "w"


def split(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = line.replace("\t", " ").strip()
    try:
        cells = next(csv.reader([line.rstrip("\r")], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        cells = [line]
    return [cell.strip() for cell in cells] or [""]


def filled(cells: list[str]) -> int:
    """The number of cells up to the last that is not blank."""
    return next((len(cells) - i for i, cell in enumerate(reversed(cells)) if cell), 0)


def sample_lines(text: str) -> list[str]:
    """Lines with digits in them, from evenly spaced places and from the end."""
    length = max(1, len(text) - text.rfind("\n", 0, max(0, len(text) - 2)))
    count = min(_SAMPLED_LINES, max(5, _SAMPLED_CHARACTERS // length))
    starts = {text.rfind("\n", 0, len(text) * n // count) + 1 for n in range(count + 1)}
    end = len(text)
    for _ in range(min(count, _LAST_LINES)):
        starts.add(end := text.rfind("\n", 0, max(0, end - 1)) + 1)
    lines = (text[start : text.find("\n", start)] for start in sorted(starts))
    return [line for line in lines if re.search(r"\d", line) and not COMMENT.match(line)]


def with_rows_on_one_line(text: str) -> str:
    """Line breaks in quoted cells move to the row's end, so later lines keep their numbers."""
    if not any(line.count('"') % 2 for line in sample_lines(text)):
        return text
    broken = r'(?m)(?:^|(?<=[,;\t]))"[^"\n]*\n[^"]{0,2000}"(?=[,;\t\r\n]).*'
    return re.sub(broken, lambda m: " ".join(m[0].splitlines()) + "\n" * m[0].count("\n"), text)


def with_vectors_as_cells(text: str) -> str:
    """OpenFOAM's ((1 2 3) (4 5 6)) as "[1 2 3]" "[4 5 6]"."""
    lines = sample_lines(text)
    # Between semicolons, (1,5) is an accountant's -1.5.
    vectors = [_VECTOR.search(re.sub(r"\(\d+,\d+\)", "", line)) for line in lines]
    if 2 * sum(map(bool, vectors)) <= len(lines):
        return text
    return re.sub(r'\(+ *(?="\[)|(?<=\]") *\)+', "", _VECTOR.sub(r'"[\1]"', text))


@dataclass(frozen=True)
class Dialect:
    """The separator, some rows of the data, and the usual kind of cell in each column."""

    separator: str
    sample: list[list[str]]
    kinds: str

    @staticmethod
    def of(text: str, separator: str | None = None) -> "Dialect":
        lines = sample_lines(text)
        rows = {
            mark: [
                row
                for line in lines
                if mark == " " or mark in line
                if _is_split(row := split(line, mark))
            ]
            for mark in separator or _SEPARATORS
        }
        # Header lines and a column of remarks may suit another separator, but hold fewer values.
        counts = {mark: sum(_values(row) ** 2 for row in each) for mark, each in rows.items()}
        separator = next(mark for mark in counts if 3 * counts[mark] >= max(counts.values()))
        sample = rows[separator]
        # Settings start with their name. They may outnumber the rows of a short table.
        led_by_values = [row for row in sample if kind_of_cell(row[0]) != "w"]
        if sum(row in led_by_values for row in sample[-_LAST_LINES:]) >= 3:
            sample = led_by_values
        if 2 * len(sample) < len(single := [[x.strip()] for x in lines if _values([x.strip()])]):
            sample = single
        widths: Counter[int] = Counter()
        for row in sample:
            widths[len(row)] += _values(row)
        width = max(widths, key=widths.__getitem__, default=0)
        sample = [row for row in sample if len(row) == width]
        columns = ("".join(map(kind_of_cell, cells)) for cells in zip(*sample, strict=True))
        return Dialect(separator, sample, "".join(map(_usual, columns)))

    @property
    def width(self) -> int:
        """Without the empty columns that trailing separators make."""
        return len(self.kinds.rstrip())

    def fits(self, row: list[str]) -> bool:
        """Whether a row is data beyond doubt."""
        pairs = {a + kind_of_cell(b) for a, b in zip(self.kinds, row, strict=False)}
        return (
            bool(pairs & {"nn", "dd"})
            and not pairs & {"nw", "nd", "dw", "dn"}
            and (len(row) >= self.width or (self.separator != " " and _values(row) > 1))
        )

    def may_be_data(self, row: list[str]) -> bool:
        """Whether a row has values, and no mere word in the place of the first of them."""
        first = next((b for a, b in zip(self.kinds, row, strict=False) if a in "nd"), "")
        return _values(row) > 0 and (kind_of_cell(first) != "w" or bool(re.search(r"\d", first)))


def _usual(kinds: str) -> str:
    return max("ndw", key=kinds.count) if kinds.strip() else " "


def _values(row: list[str]) -> int:
    return sum(kind_of_cell(cell) in "nd" for cell in row)


def _is_split(row: list[str]) -> bool:
    """Whether there are values among the cells, and no cell has several run together."""
    return (
        len(row) > 1
        and _values(row) > 0
        and not any(
            kind_of_cell(cell) == "w"
            and re.fullmatch(r'[-+\d.:/eE"\[\]]+[\s,;|][-+\d.:/eE"\[\]\s,;|]*', cell)
            for cell in row
        )
    )
