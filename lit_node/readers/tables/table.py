"""Named columns of numbers or text, as every source of a table hands them on."""

import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from lit_node.readers.notes import note, some
from lit_node.readers.options import Options
from lit_node.readers.tables.dates import is_date
from lit_node.readers.tables.numbers import NOTHING, REAL, sentinels, to_numbers
from lit_node.support.errors import UserError, require

_SAMPLED = 200
_ROUGHLY_A_NUMBER = re.compile(r"[<>≤≥(]?=? ?[-+\u2212]?[.,]?\d[-+\d.,'\u2019\seEdD]*[^\s\d]{0,6}")
_WITH_UNIT = re.compile(r"(.*\S) ?\[([^][]*)\]")
_TENSORS = {
    2: "x y",
    3: "x y z",
    6: "xx xy xz yy yz zz",
    9: "xx xy xz yx yy yz zx zy zz",
}


@dataclass(frozen=True)
class Table:
    """Cells by line number, NaN where empty.

    Attributes:
        units: By column, from a row of units.
        decimal: The decimal mark, where the file or the user settles it.
        preamble: The lines above the data.
        corners: For a table of a mesh's nodes, the rows at the corners of each cell.
    """

    frame: pd.DataFrame
    path: Path
    options: Options
    units: dict[str, str] = field(default_factory=dict)
    decimal: str | None = None
    preamble: str = ""
    corners: np.ndarray | None = None
    _numbers: dict[str, np.ndarray] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.frame)

    @cached_property
    def names(self) -> list[str]:
        return self.frame.columns.tolist()

    @property
    def lines(self) -> pd.Index:
        return self.frame.index

    @property
    def expected(self) -> tuple[str, ...]:
        """The variables and inputs of the trained model that the table is read for."""
        layout = self.options.expected
        return (*layout.names, *layout.input_names) if layout else ()

    def with_expected_names(self) -> "Table":
        """A column `name [unit]`, as `predict` writes it, becomes the model's `name` in that unit.

        A model that was trained on such a header has the bracket in its name, and keeps it.
        """
        expected, headers = set(self.expected), defaultdict(list)
        for header in self.names if expected else ():
            if header not in expected and (found := _WITH_UNIT.fullmatch(header)):
                headers[found[1]].append((header, found[2].strip()))
        names, units = {}, dict(self.units)
        for name in expected.intersection(headers).difference(self.names):
            if len(headers[name]) == 1:
                header, unit = headers[name][0]
                names[header] = name
                units |= {name: unit} if unit.strip("-") else {}
        if not names:
            return self
        variables, inputs = (
            given and [names.get(each, each) for each in given]
            for given in (self.options.variables, self.options.inputs)
        )
        options = replace(self.options, variables=variables, inputs=inputs)
        return replace(self, frame=self.frame.rename(columns=names), units=units, options=options)

    def rows(self, kept: np.ndarray) -> "Table":
        return replace(self, frame=self.frame[kept])

    def find(self, given: str, option: str) -> str:
        """The column that an option names, or gives by its number."""
        names = self.names
        if given not in names and given.isdigit() and int(given) < len(names):
            return names[int(given)]
        asker = "The model needs" if given in self.expected else f"`{option}` names"
        require(
            given in names,
            f"{asker} {given!r}, but the columns of {self.path} are {some(map(repr, names))}.",
        )
        return given

    def kind(self, name: str) -> str:
        """One of number, date, text and empty. Most cells decide, so that a typo is reported."""
        return self._kinds[name]

    @cached_property
    def _kinds(self) -> dict[str, str]:
        columns = zip(self.names, self.frame.dtypes, self.frame.count(), strict=True)
        return {
            name: "empty"
            if not count
            else "number"
            if dtype.kind in "fiu"
            else self._kind_of_text(name)
            for name, dtype, count in columns
        }

    def _kind_of_text(self, name: str) -> str:
        filled = np.flatnonzero(self.frame[name].notna())
        cells = self.frame[name].iloc[filled[:: 1 + len(filled) // _SAMPLED]].astype(str).tolist()
        if 2 * sum(map(is_date, cells)) >= len(cells):
            return "date"
        numeric = [cell for cell in cells if _ROUGHLY_A_NUMBER.fullmatch(cell)]
        # Labels such as 1A and 2B look like numbers with units, but their endings differ.
        endings = {re.sub(r".*\d", "", cell) for cell in numeric}
        alike = "" in endings or len(endings) == 1
        return "number" if alike and 2 * len(numeric) >= len(cells) else "text"

    def of_kind(self, kind: str) -> list[str]:
        return [name for name in self.names if self.kind(name) == kind]

    def require_filled(self, empty: np.ndarray | pd.Series, what: str) -> None:
        if empty.any():
            line = self.lines[empty.argmax()]
            raise UserError(f"Line {line} of {self.path} has no {what}. Fill it in, or remove it.")

    def numbers(self, name: str) -> np.ndarray:
        if name not in self._numbers:
            self._numbers[name] = self._as_numbers(name)
        return self._numbers[name]

    def _as_numbers(self, name: str) -> np.ndarray:
        column = self.frame[name]
        if column.dtype.kind not in "fiu":
            return to_numbers(column.astype("str"), self.decimal, self.path)
        values = column.to_numpy(float, na_value=np.nan)
        if (infinite := np.isinf(values)).any():
            raise UserError(
                f"Line {self.lines[infinite.argmax()]} of {self.path} has an infinite value under "
                f"{name!r}. Mend it, or list inf in the option `missing`."
            )
        return values

    def without_sentinels(self, name: str, values: np.ndarray) -> np.ndarray:
        """With codes for no reading, such as -999, taken as missing."""
        if self.options.missing is not None:
            listed = list(_codes(self.options.missing).values())
            return np.where(np.isin(values, listed), np.nan, values)
        if codes := sentinels(values):
            note(
                f"Took {' and '.join(f'{code:g}' for code in codes)} under {name!r} as missing. "
                "Set the option `missing` to [] if it is data."
            )
            values = np.where(np.isin(values, codes), np.nan, values)
        return values

    def text(self, name: str) -> pd.Series:
        column = self.frame[name]
        if column.dtype.kind == "f":
            return column.map({x: f"{x:.15g}" for x in column.dropna().unique()}).astype("str")
        return column.astype("str")


def _codes(missing: list[str] | None) -> dict[str, float]:
    """The numbers in the option `missing`. They apply to values, and not to times or places."""
    return {word: float(word) for word in missing or () if re.fullmatch(f"{REAL}|-?inf", word)}


def tidied(frame: pd.DataFrame, missing: list[str] | None) -> pd.DataFrame:
    """Text without its padding, NaN for the words for nothing, and a column per component."""
    codes = _codes(missing)
    words = [
        *NOTHING,
        *(word for word in missing or () if not np.isfinite(codes.get(word, np.nan))),
    ]
    if np.isinf(list(codes.values())).any():
        frame = frame.replace([np.inf, -np.inf], np.nan)
    for name in frame.columns[[dtype.kind in "Ob" for dtype in frame.dtypes]]:
        cells = frame[name].astype("str")
        # Dates of one length have nothing to tidy, and a million of them would take a while.
        if is_date(str(cells.iloc[0])) and (sizes := cells.str.len()).min() == sizes.max():
            frame[name] = cells
            continue
        cells = cells.str.strip()
        cells = cells.mask(nothing) if (nothing := cells.isin(words)).any() else cells
        parts = _components(cells)
        if parts is None:
            frame[name] = cells
        else:
            at = frame.columns.get_loc(name)
            frame = pd.concat([frame.iloc[:, :at], parts, frame.iloc[:, at + 1 :]], axis=1)
    return frame


def _components(cells: pd.Series) -> pd.DataFrame | None:
    """A column of complex numbers or of bracketed vectors, as columns of real numbers."""
    filled = np.flatnonzero(cells.notna())
    if not len(filled):
        return None
    last = cells.iloc[filled[-1]]
    if re.fullmatch(r"\(?[-+\d.e]*\d ?[-+] ?[\d.][-+\d.e]*[ij]\)?", last):
        try:
            values = np.array(
                [complex(re.sub(r"i(?=\)?$)", "j", str(x).replace(" ", ""))) for x in cells]
            )
        except ValueError:
            return None
        values[np.isnan(values)] = complex(np.nan, np.nan)
        parts = {f"{cells.name}_real": values.real, f"{cells.name}_imag": values.imag}
        return pd.DataFrame(parts, cells.index)
    if not re.fullmatch(r"\[[-+\d.eE]+([ ,;]+[-+\d.eE]+)+ ?\]", re.sub(r"\[ +", "[", last)):
        return None
    split = cells.str.replace(r"[][,;]", " ", regex=True).str.split(expand=True)
    labels = _TENSORS.get(split.shape[1], "").split() or range(split.shape[1])
    return split.set_axis([f"{cells.name}_{label}" for label in labels], axis=1)
