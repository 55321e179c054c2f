"""The names and units of the columns, among the titles, comments and settings above the data."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from lit_node.readers.notes import note, some
from lit_node.readers.tables.dialect import COMMENT, Dialect, kind_of_cell, split
from lit_node.readers.tables.names import as_names, names_a_time
from lit_node.readers.tables.words import called, is_unit
from lit_node.support.errors import UserError, require

# The data must start within this many lines. Names, groups, units and statistics take a line each.
_LONGEST_PREAMBLE, _HEADER_ROWS = 10_000, 4


@dataclass
class Header:
    """`lines` are those above the data, and `lines[named]` has the names."""

    lines: list[str]
    names: list[str]
    named: int | None = None
    units: dict[str, str] = field(default_factory=dict)


def find_header(text: str, dialect: Dialect, path: Path) -> Header:
    lines = _above_the_data(text, dialect, path)
    rows = {n: row for n, line in enumerate(lines) if (row := as_names(line, dialect))}
    if found := _time_on_a_line_of_its_own(lines, rows):
        return found
    # The header is among the last lines that are as wide as the data.
    last = [n for n in range(max(rows, default=-1) + 1) if re.search(r"[^\s,;|#%=]", lines[n])]
    last = last[-_HEADER_ROWS:]
    run = [n for n in last if all(later in rows for later in last if later >= n)]
    # A comment far above the data has the right number of words by chance, unless one is a time.
    far = len(lines) - _HEADER_ROWS
    run = [n for n in run if n >= far or not COMMENT.match(lines[n]) or names_a_time(rows[n])]
    if not run:
        return _numbered(lines, dialect, path)
    named = max(run, key=lambda n: (*_merit(rows[n]), not COMMENT.match(lines[n]), n))
    groups = split(lines[named - 1], dialect.separator) if named else []
    # A first row with a typo is still data, and is reported as such.
    body = [n for n in range(named + 1, len(lines)) if _is_flawed_data(lines[n], dialect)]
    lines = lines[: min(body, default=len(lines))]
    header = Header(lines, _told_apart(rows[named], groups, path), named)
    # Where every column has its name, a short row of units lacks only its last cells.
    aligned = dialect.separator != " " and len(split(lines[named], dialect.separator)) >= len(
        header.names
    )
    for number in [*range(named + 1, len(lines)), *{named - 1} & {*run}]:
        cells = split(lines[number].lstrip("#% "), dialect.separator)
        if number in rows and not (aligned and 1 < len(cells) < len(rows[number])):
            cells = rows[number]
        if not header.units and _are_units(cells) and (number in rows or dialect.separator != " "):
            pairs = zip(header.names, (cell.strip("()[] ") for cell in cells), strict=False)
            header.units = {name: unit for name, unit in pairs if unit.strip("-")}
        elif number > named and re.search(r"\w", lines[number]):
            note(f"Left out line {number + 1}, between the names and the data.")
    return header


def _numbered(lines: list[str], dialect: Dialect, path: Path) -> Header:
    spoken = [n for n, line in enumerate(lines) if line.strip() and not COMMENT.match(line)]
    if spoken and dialect.separator != " ":
        require(
            sum(map(bool, split(lines[spoken[-1]], dialect.separator))) < max(2, dialect.width - 1),
            f"Line {spoken[-1] + 1} of {path} has fewer names than there are columns. Add them.",
        )
    note("No line has a name for every column, so the columns go by number, from 0.")
    return Header(lines, [""] * dialect.width)


def _each_line(text: str) -> Iterator[str]:
    return (found[1] for found in re.finditer(r"(.*)\n", text))


def _above_the_data(text: str, dialect: Dialect, path: Path) -> list[str]:
    """The lines before the first row of data. Settings may look like one, but names follow them."""
    lines: list[str] = []
    start, named = None, False
    for number, line in zip(range(_LONGEST_PREAMBLE), _each_line(text), strict=False):
        lines.append(line)
        row = split(line, dialect.separator)
        if not COMMENT.match(line) and dialect.fits(row):
            start = number if start is None else start
        elif (names := as_names(line, dialect)) and not _has_values(names) and not named:
            named = names_a_time(names)
            start = None if named else start
        if start is not None and number >= start + (0 if named else 2 * _HEADER_ROWS):
            break
    if start is None:
        raise UserError(f"{path} has no row of numbers. Check that it is a table, and is whole.")
    return lines[:start]


def _time_on_a_line_of_its_own(lines: list[str], rows: dict[int, list[str]]) -> Header | None:
    """OpenFOAM's probes have `# Probe 0 1 2` over `# Time`, and pandas writes columns alike."""
    number = len(lines) - 2
    time = lines[-1].strip("#%,;\t\r ") if number in rows else ""
    if not called(time, "time|t|date"):
        return None
    prefix, *names = rows[number]
    return Header(lines, [time, *(f"{prefix}_{n}" if n.isdigit() else n for n in names)], number)


def _has_values(row: list[str]) -> bool:
    return any(kind_of_cell(cell) in "nd" for cell in row)


def _are_units(row: list[str]) -> bool:
    cells = [cell for cell in row if cell]
    return bool(cells) and 2 * sum(map(is_unit, cells)) >= len(cells) and not names_a_time(row)


def _merit(row: list[str]) -> tuple[bool, ...]:
    """How much a row looks like names, the weightiest sign first."""
    kinds = "".join(map(kind_of_cell, row))
    return (
        "d" not in kinds,
        names_a_time(row),
        not _are_units(row),
        len(set(row)) == len(row),
        "n" not in kinds,
    )


def _is_flawed_data(line: str, dialect: Dialect) -> bool:
    pairs = zip(split(line, dialect.separator), dialect.kinds, strict=False)
    right = sum(kind in "nd" and kind_of_cell(cell) == kind for cell, kind in pairs)
    expected = sum(kind in "nd" for kind in dialect.kinds)
    return not COMMENT.match(line) and right > 0 and 2 * right >= expected


def _told_apart(names: list[str], groups: list[str], path: Path) -> list[str]:
    """Names that repeat take that of their group, from the line above."""
    counts = Counter(filter(None, names))
    if max(counts.values()) > 1 and len(groups) > 1:
        group, grouped = "", []
        for name, above in zip(names, [*groups, *[""] * len(names)], strict=False):
            group = above or group
            grouped.append(f"{group} {name}".strip() if counts[name] > 1 else name)
        names = grouped
    twice = [name for name, count in Counter(filter(None, names)).items() if count > 1]
    require(
        not twice, f"{path} has more than one column named {some(map(repr, twice))}. Rename them."
    )
    return names
