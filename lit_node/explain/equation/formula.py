"""An equation as data, and as text. Users' names are never parsed or evaluated."""

import builtins
import keyword
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

# Significant digits of a coefficient, for a reader and for a program.
SHOWN, _STORED = 4, 9


class Symbol(NamedTuple):
    """A variable, with the axes of a derivative as its `subscript`.

    With a `function`, such as sin, it is that function of `frequency` times the variable.
    """

    name: str
    subscript: str = ""
    function: str = ""
    frequency: float = 1.0

    def text(self, parsable: bool = False) -> str:
        name = f"{self.name}_{self.subscript}" if self.subscript else self.name
        if parsable and not _is_plain(name):
            name = f"Symbol({name!r})"
        digits = _STORED if parsable else SHOWN
        factor = "" if self.frequency == 1 else f"{self.frequency:.{digits}g}*"
        return f"{self.function}({factor}{name})" if self.function else name


# Symbols with their powers, which may be negative. The constant 1 has none.
Monomial = tuple[tuple[Symbol, int], ...]


def monomial(symbols: Iterable[Symbol]) -> Monomial:
    return tuple(sorted(Counter(symbols).items()))


def _is_plain(name: str) -> bool:
    """Whether SymPy reads this name as a variable. It has meanings of its own for S, I and beta."""
    import sympy

    taken = keyword.iskeyword(name) or name in sympy.__all__ or hasattr(builtins, name)
    return name.isascii() and name.isidentifier() and not taken


@dataclass
class Equation:
    """The rate of one variable, in the data's units.

    Attributes:
        terms: Each monomial's coefficient, or None if no short equation fits.
        explained: The share of the mean square of the model's rate that the terms account for.
            Without terms, it is the share that the best short equation would reach.
        where: What each symbol means that is not in the data.
        maps: The values over space of those symbols that are coefficients.
    """

    terms: dict[Monomial, float] | None
    explained: float
    where: dict[str, str] = field(default_factory=dict)
    maps: dict[str, np.ndarray] = field(default_factory=dict)

    def text(self, parsable: bool = False) -> str | None:
        if self.terms is None:
            return None
        times, raised = ("*", "**") if parsable else (" ", "^")
        text = ""
        for factors, value in self.terms.items():
            above, below = (
                [
                    symbol.text(parsable) + (f"{raised}{abs(power)}" if abs(power) > 1 else "")
                    for symbol, power in factors
                    if power * sign > 0
                ]
                for sign in (1, -1)
            )
            number = f"{abs(value):.{_STORED if parsable else SHOWN}g}"
            above = above if number == "1" and above else [number, *above]
            text += (" - " if value < 0 else " + ") + "/".join([times.join(above), *below])
        return ("-" * text.startswith(" -") + text[3:]) or "0"

    def as_dict(self) -> dict[str, Any]:
        terms = [
            {"coefficient": value, "factors": [s._asdict() | {"power": p} for s, p in factors]}
            for factors, value in (self.terms or {}).items()
        ]
        return {
            "rate": self.text(parsable=True),
            "explained": self.explained,
            "text": self.text(),
            "where": self.where,
            "terms": terms,
        }
