"""The names and units of the columns, among the titles, comments and settings above the data."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from lit_node.readers.notes import note, some
from lit_node.readers.tables.dates import is_clock
from lit_node.readers.tables.dialect import COMMENT, Dialect, filled, kind_of_cell, split
from lit_node.readers.tables.words import called, is_unit, names_time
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
    rows = {n: row for n, line in enumerate(lines) if (row := _as_names(line, dialect))}
    if found := _time_on_a_line_of_its_own(lines, rows):
        return found
    # The header is among the last lines that are as wide as the data.
    last = [n for n, line in enumerate(lines) if re.search(r"[^\s,;|#%=]", line)]
    last = [n for n in last if n <= max(rows, default=-1)][-_HEADER_ROWS:]
    run = [n for n in last if all(later in rows for later in last if later >= n)]
    if not run:
        spoken = [n for n, line in enumerate(lines) if line.strip() and not COMMENT.match(line)]
        cells = split(lines[spoken[-1]], dialect.separator) if spoken else []
        require(
            dialect.separator == " " or sum(map(bool, cells)) < max(2, dialect.width - 1),
            f"Line {spoken[-1] + 1 if spoken else 0} of {path} has fewer names than there are "
            "columns. Add them.",
        )
        note("No line has a name for every column, so the columns go by number, from 0.")
        return Header(lines, [""] * dialect.width)
    named = max(run, key=lambda n: (*_merit(rows[n]), not COMMENT.match(lines[n]), n))
    names = _told_apart(
        rows[named], split(lines[named - 1], dialect.separator) if named else [], path
    )
    # A first row with a typo is still data, and is reported as such.
    body = [n for n in range(named + 1, len(lines)) if _is_flawed_data(lines[n], dialect)]
    header = Header(lines[: min(body, default=len(lines))], names, named)
    for number in range(named + 1, len(header.lines)):
        cells = rows.get(number) or split(lines[number].lstrip("#% "), dialect.separator)
        if not header.units and _are_units(cells) and (number in rows or dialect.separator != " "):
            pairs = zip(names, (cell.strip("()[]") for cell in cells), strict=False)
            header.units = {name: unit for name, unit in pairs if unit.strip("-")}
        elif re.search(r"\w", lines[number]):
            note(f"Left out line {number + 1}, between the names and the data.")
    return header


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
        elif (names := _as_names(line, dialect)) and not _has_values(names) and not named:
            named = _names_a_time(names)
            start = None if named else start
        if start is not None and number >= start + (0 if named else 2 * _HEADER_ROWS):
            break
    if start is None:
        raise UserError(f"{path} has no row of numbers. Check that it is a table, and is whole.")
    return lines[:start]


def _as_names(line: str, dialect: Dialect) -> list[str] | None:
    """The line's cells, if there is a way to split it that gives one for each column."""
    separator, width = dialect.separator, dialect.width
    bare = re.sub(r'^\s*(?:[#%!]+|//)|^\s*\((?=".*"\)\s*$)', "", line)
    bare = bare.rstrip().removesuffix(")") if re.match(r'\s*\("', line) else bare
    if (
        not re.search(r"\w", bare)
        or line.lstrip().startswith("```")
        or re.match(r"\s*[\w ]+(:\s| = )", bare)
    ):
        return None
    if separator != " " and (separator in bare or width == 1):
        cells = split(bare, separator)
        if bare != line and not cells[0]:
            # A lone # is the name of the row numbers, unless that gives one name too many.
            cells = cells[1:] if len(cells) > len(dialect.kinds) else ["#", *cells[1:]]
        if filled(cells) == width - 1 and (
            padded := _with_missing_name(cells[: width - 1], dialect)
        ):
            return padded
        used = [cell for cell, kind in zip(cells, dialect.kinds, strict=False) if kind != " "]
        wide = len(cells) >= width and used.count("") <= min(1, len(used) - 1)
        return cells[: max(width, filled(cells))] if wide and filled(cells) >= width else None
    if separator != " " and bare == line:
        return None
    ways = list(_spaced(bare.strip()))
    padded_ways = (_with_missing_name(way, dialect) for way in ways if len(way) == width - 1)
    return next((way for way in ways if len(way) == width), None) or next(
        filter(None, padded_ways), None
    )


def _spaced(line: str) -> Iterator[list[str]]:
    """Ways to split names that spaces part, though they may hold spaces too."""
    if '"' in line:
        yield split(line, " ")
    # OpenFOAM's forces(pressure viscous) stands for two columns.
    grouped = re.sub(
        r"(\w+)\((\w+(?: \w+)+)\)", lambda m: " ".join(f"{m[1]}_{x}" for x in m[2].split()), line
    )
    if grouped != line:
        yield grouped.split()
    # And its (total_x total_y total_z) stands for one vector, or for three plain columns.
    yield re.sub(r"\((\w+?)_?x \w+y(?: \w+z)?\)", r"\1", line).split() if "_x " in line else []
    yield re.sub(r"(?<!\S)\((\w+(?: \w+){2,})\)", r"\1", line).split() if "_x " in line else []
    yield re.split(r"\s*\t\s*|\s{2,}", line)
    yield re.findall(r"[^\s,]+(?: [(\[][^)\]]*[)\]])?(?: @ [^\s,]+(?:, \S+=[^\s,]+)*)?", line)
    yield line.split()
    yield [cell.strip() for cell in line.split(",")]


def _with_missing_name(cells: list[str], dialect: Dialect) -> list[str] | None:
    """R names no column of row numbers, and a space cuts a time stamp in two under one name."""
    at, rows = dialect.kinds.find("dd") + 1, dialect.sample
    if at and is_clock(rows[0][at]):
        return [*cells[:at], "clock", *cells[at:]]
    numbers = [int(row[0]) if row[0].isdecimal() else 0 for row in rows]
    counts = len(rows) > 2 and numbers[0] == 1 and numbers == sorted(set(numbers))
    return ["", *cells] if counts and _names_a_time(cells) and _has_rising(rows, cells) else None


def _has_rising(rows: list[list[str]], cells: list[str]) -> bool:
    """Whether the times, one column further right than their name, rise from the first row."""
    at = 1 + next(n for n, cell in enumerate(cells) if _names_a_time([cell]))
    try:
        return float(rows[0][at]) < float(rows[1][at]) < float(rows[2][at])
    except ValueError:
        return kind_of_cell(rows[0][at]) == "d"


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


def _names_a_time(row: list[str]) -> bool:
    return any(cell == "t" or (names_time(cell) and not is_unit(cell)) for cell in row[:20])


def _are_units(row: list[str]) -> bool:
    cells = [cell for cell in row if cell]
    return bool(cells) and 2 * sum(map(is_unit, cells)) >= len(cells) and not _names_a_time(row)


def _merit(row: list[str]) -> tuple[bool, ...]:
    """How much a row looks like names, the weightiest sign first."""
    kinds = "".join(map(kind_of_cell, row))
    return (
        "d" not in kinds,
        _names_a_time(row),
        not _are_units(row),
        len(set(row)) == len(row),
        "n" not in kinds,
    )


def _is_flawed_data(line: str, dialect: Dialect) -> bool:
    row = split(line, dialect.separator)
    values = sum(kind_of_cell(cell) in "nd" for cell in row)
    return (
        not COMMENT.match(line)
        and values > 0
        and 2 * values >= len(dialect.kinds.replace("w", "").replace(" ", ""))
    )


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
