"""Each module here holds the rows of one kind of problem, in a list named ROWS."""

import pkgutil
from importlib import import_module

from suite.row import Row


def rows_by_kind() -> dict[str, list[Row]]:
    kinds = [module.name for module in pkgutil.iter_modules(__path__)]
    return {kind: import_module(f"{__name__}.{kind}").ROWS for kind in kinds}
