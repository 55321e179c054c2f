"""Converting values from the unit of one file to that of another, by Pint."""

import re
from functools import cache
from typing import Any

import numpy as np

from lit_node.support.errors import UserError

# Spellings of the CF conventions and of loggers that Pint lacks, or takes for something else.
_SPELLINGS = {
    r"(deg(rees?)?[_ ]?|°\s?)?C(elsius)?": "degC",
    r"(deg(rees?)?[_ ]?|°\s?)?F(ahrenheit)?": "degF",
    r"(deg(rees?)?[_ ]?|°\s?)?K(elvin)?": "K",
    r"degrees?[_ ]?(north|east|N|E)": "degree",
    r"mb|millibars": "mbar",
    r"-|1|\(0 ?- ?1\)": "dimensionless",
}
# Pint works out powers such as 9**9**9 exactly, so only a name may have one, and a small one.
_POWER = re.compile(r"(?<=[^\W\d])(?:\*\*|\^)?(-?\d)(?![\w.]|\s*(?:\*\*|\^))")


def conversion(unit: str | None, to: str | None, what: str) -> tuple[float, float]:
    """The factor and offset that turn `unit` into `to`. A missing unit is taken to be the other."""
    if not unit or not to or unit == to:
        return 1.0, 0.0
    try:
        zero, one = _registry().convert(np.array([0.0, 1.0]), _parsed(unit), _parsed(to))
    except Exception as error:  # Pint's parser raises errors of many kinds
        if unit.lower().split() == to.lower().split():
            return 1.0, 0.0
        raise UserError(
            f"{what} is in {unit!r}, which cannot be converted to {to!r}. Convert it yourself, "
            "or if the two are the same, spell them alike."
        ) from error
    return float(f"{one - zero:.12g}"), float(zero)


def convert(values: Any, unit: str | None, to: str | None, what: str) -> Any:
    factor, offset = conversion(unit, to, what)
    return values if (factor, offset) == (1, 0) else values * factor + offset


@cache
def _registry() -> Any:
    import pint

    return pint.UnitRegistry()


def _parsed(unit: str) -> Any:
    unit = unit.strip()
    unit = next((name for form, name in _SPELLINGS.items() if re.fullmatch(form, unit)), unit)
    if re.search(r"\*\*|\^", _POWER.sub("", unit)):
        raise ValueError(unit)
    return _registry().parse_units(_POWER.sub(r"**\1", unit))
