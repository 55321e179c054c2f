"""Arrays that a file keeps in numbered groups, one per snapshot or run, stacked into one."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from lit_node.readers.lazy import LazyArray
from lit_node.readers.notes import note
from lit_node.readers.stores import variable

# u_1, u_2 and u_3 are components, where u_1 to u_100 are snapshots.
_MOST_COMPONENTS = 9


def stacked(parts: Sequence[Any]) -> LazyArray:
    """Arrays of one shape along a new first axis."""
    variables = [variable([f"axis{i}" for i in range(len(each.shape))], each) for each in parts]
    attrs = {k: v for k, v in variables[0].attrs.items() if k in ("units", "calendar")}
    shape, dtype = (len(parts), *parts[0].shape), np.result_type(*(v.dtype for v in variables))
    return LazyArray(shape, dtype, partial(_read, variables), attrs)


def _read(parts: Sequence[xr.Variable], key: Any) -> np.ndarray:
    if not isinstance(key[0], slice):
        return parts[key[0]][key[1:]].to_numpy()
    chosen = parts[key[0]]
    return np.stack([part[key[1:]].to_numpy() for part in chosen or parts[:1]])[: len(chosen)]


def with_numbered_stacked(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """`step_0/u`, `step_1/u` and so on become `u`, as do `u/0` and `u/1`."""
    families: dict[tuple[str, str], dict[int, str]] = defaultdict(dict)
    for key in arrays:
        if match := re.fullmatch(r"(.*?)(\d+)((?:/\D*)?)", key):
            families[match[1], match[3]][int(match[2])] = key
    found = dict(arrays)
    for (before, after), members in families.items():
        keys = [members[number] for number in sorted(members)]
        grouped = bool(after) or before.endswith("/")
        name = after.strip("/") or before.rstrip("/_-")
        alike = len({arrays[key].shape for key in keys}) == 1
        if (
            alike
            and name
            and name not in found
            and len(keys) > (1 if grouped else _MOST_COMPONENTS)
        ):
            found[name] = stacked([found.pop(key) for key in keys])
            note(f"{keys[0]!r} to {keys[-1]!r} are stacked in order of their numbers.")
    return found
