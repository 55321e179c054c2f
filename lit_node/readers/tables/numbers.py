"""Cells of text as numbers, however a program or a person wrote them."""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from lit_node.readers.notes import note
from lit_node.support.errors import UserError

EMPTY = {
    *("", "na", "n/a", "n.a.", "nan", "-nan", "nat", "<na>", "null", "none", "missing", "nd"),
    *("n.d.", "-", "--", "---", "\u2013", "\u2014", "?", ".", "#n/a", "#nv", "#div/0!", "#value!"),
    *("#ref!", "#num!", "#name?", "#null!"),
}
_CASED = {case(word) for word in EMPTY for case in (str, str.upper, str.title)}
# Na and Nd are elements.
NOTHING = sorted((_CASED | {"NaN", "NaT"}) - {"Na", "Nd"})
_PLAIN = r"(?:\d+[.,]?\d*|[.,]\d+)(?:[eEdD][-+]?\d+)?"
_GROUPED = r"\d{1,3}(?:[.,'\u2019 \xa0\u202f]\d{3})+(?:[.,]\d+)?"
REAL = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
NUMBER = rf"[-+\u2212]?(?:{_PLAIN}|{_GROUPED})"
_SWITCHES = {"true": "1", "on": "1", "yes": "1", "false": "0", "off": "0", "no": "0"}
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_SHOWS = {
    mark: re.compile(
        rf"[-+]?(?:(?:\d*|\d{{1,3}}(?:[{other}]\d{{3}})+)[{mark}]\d+(?:[eE][-+]?\d+)?"
        rf"|\d{{1,3}}(?:[{other}]\d{{3}}){{2,}})"
    )
    for mark, other in (".,", ",.")
}
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"^[\u2212\u2013]", "-"),
        (r"(?<=\d)[ '\u2019](?=\d{3}(?!\d))", ""),
        # Accountants' negative numbers, and Fortran's exponents.
        (r"^\(([\d.,]+)\)$|^([\d.,]+)-$", r"-\1\2"),
        (r"(?<=[\d.])[dD](?=[-+]?\d+$)|(?<=\.\d{4})(?=[-+]\d{3}$)", "e"),
    )
]
# Nines, and the limits of the integer and float types, are what loggers write for no reading.
_SENTINEL = re.compile(
    r"-?(9{3,}(\.9+)?|[67]999|3276[78]|65535|214748364[78]|[\d.]+e\+([2-9]\d|\d{3}))|-99(\.9+)?"
)
_TOO_COMMON = 5


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The marks that some cell proves to be decimal, as 1,25 does and 1,250 does not."""
    telling = [cell for cell in cells if not _EITHER.fullmatch(cell)]
    return {mark for mark, shows in _SHOWS.items() if any(map(shows.fullmatch, telling))}


def may_group_with_points(cells: Iterable[str]) -> bool:
    """Whether cells such as 950 and 1.600 read more naturally as whole numbers."""
    filled = [cell for cell in cells if cell]
    dotted = [cell for cell in filled if "." in cell]
    return any(cell.endswith("0") for cell in dotted) and (
        len(dotted) < len(filled) and all(map(_EITHER.fullmatch, dotted))
    )


def to_numbers(column: pd.Series, decimal: str | None, path: Path) -> np.ndarray:
    """`decimal` is the mark of the table as a whole, if that is known."""
    codes, distinct = pd.factorize(column)
    cells = distinct.tolist()
    values = _parsed(cells)
    if decimal == "," or not np.isfinite(values).all():
        tidy = _without_common_unit([_tidied(cell) for cell in cells], column)
        limits = np.array([bool(re.fullmatch(rf"[<>≤≥]=? ?{NUMBER}", cell)) for cell in tidy])
        if limits.any():
            note(
                f"Took {limits[codes[codes >= 0]].sum()} cells of {column.name!r} as missing, "
                f"since they give only a limit, such as {cells[limits.argmax()]!r}."
            )
        values = _parsed(_with_points(tidy, decimal, column, path))
        if (bad := ~np.isfinite(values) & ~limits).any():
            cell = cells[bad.argmax()]
            raise UserError(
                f"Line {column.eq(cell).idxmax()} of {path} has {cell!r} under {column.name!r}, "
                "which is not a plain number. Mend it, or list it in the option `missing`."
            )
    return np.append(values, np.nan)[codes]


def _parsed(cells: list[str]) -> np.ndarray:
    return pd.to_numeric(np.array(cells, object), errors="coerce").astype(float)


def _tidied(cell: str) -> str:
    cell = unicodedata.normalize("NFKC", cell)
    for pattern, replacement in _REWRITES:
        cell = pattern.sub(replacement, cell)
    return _SWITCHES.get(cell.lower(), cell)


def _without_common_unit(cells: list[str], column: pd.Series) -> list[str]:
    found = re.fullmatch(rf"{NUMBER}( ?(?:[%°]|[^\W\d])[^\s\d]*)", cells[0])
    if not found or not all(cell.endswith(found[1]) for cell in cells):
        return cells
    note(f"The numbers of {column.name!r} are in {found[1].strip()}, as its cells say.")
    return [cell.removesuffix(found[1]) for cell in cells]


def _with_points(cells: list[str], decimal: str | None, column: pd.Series, path: Path) -> list[str]:
    """The cells with a decimal point and no thousands separator. The column's own mark leads."""
    own = decimal_marks(cells)
    mark = own.pop() if len(own) == 1 else decimal
    unclear = [cell for cell in cells if _EITHER.fullmatch(cell)]
    if mark is None and (commas := [cell for cell in unclear if "," in cell]):
        raise UserError(
            f"{path} has {commas[0]!r} under {column.name!r}, where the comma may be decimal or "
            "group thousands. Set the option `decimal` to ',' or '.'."
        )
    mark, other = ",." if mark == "," else ".,"
    if grouped := [cell for cell in unclear if other in cell]:
        note(
            f"Read {grouped[0]!r} under {column.name!r} as {grouped[0].replace(other, '')}, since "
            f"the decimal mark is {mark!r}. The option `decimal` changes that."
        )
    whole = re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:[{other}]\d{{3}})+(?:[{mark}]\d*)?")
    # A cell with the wrong mark is spoilt, so that it is reported.
    return [
        cell.replace(other, "" if whole.fullmatch(cell) else "?").replace(mark, ".")
        for cell in cells
    ]


def sentinels(values: np.ndarray) -> list[float]:
    """Codes for no reading, such as -999: far from all other values, or far too common."""
    codes = _far_off(values)
    for code in {-999.0, -9999.0} - {*codes}:
        count = np.count_nonzero(values == code)
        # In a signal that swings past the code, chance would hit the values around it as often.
        if (
            count > 2
            and count
            > _TOO_COMMON * np.count_nonzero((np.abs(values - code) < 2) & (values != code))
            and np.nanmin(values) < code
        ):
            codes.append(code)
    return codes


def _far_off(values: np.ndarray) -> list[float]:
    codes: list[float] = []
    while len(values) and not np.isnan(low := np.fmin.reduce(values)):
        ends = [x for x in (low, np.fmax.reduce(values)) if _SENTINEL.fullmatch(f"{x:.12g}")]
        if not ends or not len(rest := values[~np.isin(values, ends) & ~np.isnan(values)]):
            return codes + [x for x in ends if x <= -999]
        first, last = rest.min(), rest.max()
        # A quantity that is never negative gives a negative code away, however wide its range.
        ends = [x for x in ends if max(first - x, x - last) > last - first or x < 0 <= first]
        if not ends:
            break
        codes, values = codes + ends, values[~np.isin(values, ends)]
    return codes
