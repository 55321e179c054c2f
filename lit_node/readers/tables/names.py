"""One line of a header as a name for each column, however its writer set the names apart."""

import re
from collections.abc import Iterator

from lit_node.readers.tables.clocks import is_clock
from lit_node.readers.tables.dialect import Dialect, filled, kind_of_cell, split
from lit_node.readers.tables.words import is_unit, names_time

# The time is among the first columns of a wide table.
_LEADING = 20


def as_names(line: str, dialect: Dialect) -> list[str] | None:
    """The line's cells, if there is a way to split it that gives one for each column."""
    bare = re.sub(r"^\s*(?:[#%!]+|//)", "", line).rstrip("\r")
    commented = bare != line.rstrip("\r")
    # Fluent puts its quoted names in brackets.
    bare = re.sub(r'^\s*\((".*")\)\s*$', r"\1", bare)
    if any("[" in cell for row in dialect.sample[:1] for cell in row):
        # OpenFOAM's (total_x total_y total_z) heads one vector.
        bare = re.sub(r"\((\w+?)_?x \w+y(?: \w+z)?\)", r"\1", bare)
    if not re.search(r"\w", bare) or line.lstrip().startswith(("```", "@")):
        return None
    if dialect.separator != " " and (dialect.separator in bare or dialect.width == 1):
        return _separated(bare, commented, dialect)
    is_setting = re.match(r"\s*[\w ]+(:\s| = )", bare)
    if is_setting or (dialect.separator != " " and not commented):
        return None
    ways = list(_spaced(bare.strip()))
    exact = [way for way in ways if len(way) == dialect.width]
    short = (_with_missing_name(way, dialect) for way in ways)
    return exact[0] if exact else next(filter(None, short), None)


def names_a_time(row: list[str]) -> bool:
    return any(cell == "t" or (names_time(cell) and not is_unit(cell)) for cell in row[:_LEADING])


def _separated(line: str, commented: bool, dialect: Dialect) -> list[str] | None:
    cells = split(line, dialect.separator)
    if commented and not cells[0]:
        # A lone # is the name of the row numbers, unless that gives one name too many.
        cells = cells[1:] if len(cells) > len(dialect.kinds) else ["#", *cells[1:]]
    # A line with a cell for every column lacks none in the middle, though its last may be blank.
    is_short = len(cells) < len(dialect.kinds)
    cells = cells[: filled(cells)]
    if len(cells) < dialect.width:
        return _with_missing_name(cells, dialect) if is_short else None
    # Row numbers often have no name. More blanks than that make a title or a row of groups.
    used = [cell for cell, kind in zip(cells, dialect.kinds, strict=False) if kind != " "]
    is_setting = cells[0].endswith(":")
    return None if is_setting or used.count("") > min(1, len(used) - 1) else cells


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
    yield re.split(r"\s*\t\s*|\s{2,}", line)
    # A unit in brackets, and COMSOL's "@ t=0.1, k=2", belong to the word before.
    yield re.findall(r"[^\s,]+(?: [(\[][^)\]]*[)\]])?(?: @ [^\s,]+(?:, \S+=[^\s,]+)*)?", line)
    yield line.split()
    yield [cell.strip() for cell in line.split(",")]


def _with_missing_name(cells: list[str], dialect: Dialect) -> list[str] | None:
    """A space cuts a time stamp in two under one name, and R names no column of row numbers."""
    if len(cells) != dialect.width - 1:
        return None
    clock, rows = dialect.kinds.find("dd") + 1, dialect.sample
    if clock and is_clock(rows[0][clock]):
        return [*cells[:clock], "clock", *cells[clock:]]
    numbers = [int(row[0]) if row[0].isdecimal() else 0 for row in rows]
    if len(rows) < 3 or numbers[0] != 1 or numbers != sorted(set(numbers)):
        return None
    # The first column may be the time itself, so the times must rise one column further on.
    time = next((n + 1 for n, cell in enumerate(cells) if names_a_time([cell])), None)
    return ["", *cells] if time and _rise([row[time] for row in rows[:3]]) else None


def _rise(cells: list[str]) -> bool:
    try:
        return float(cells[0]) < float(cells[1]) < float(cells[2])
    except ValueError:
        return kind_of_cell(cells[0]) == "d"
