"""Which variables of a labelled dataset are states, which are inputs, and which are left out."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import xarray as xr

from lit_node.data.clock import Clock
from lit_node.readers.channels import Channels
from lit_node.readers.dimensions import SERIES_NAME, Roles, angle
from lit_node.readers.notes import left_out, note, some
from lit_node.readers.options import Options
from lit_node.readers.time_axis import TIME_NAME, TimeAxis
from lit_node.support.errors import require

# The attribute by which a file or a reader says what a variable is: "state", "input" or other.
ROLE = "lit_node_role"
_BOOKKEEPING = re.compile(
    r"(\w+_)?(id|index|seed|iter|iteration|step|cycle|time|dt)|length|n[xyzt]|d[xyz]", re.IGNORECASE
)


@dataclass(frozen=True)
class Selection:
    """`given` are fields and `inputs` are not. `steady` may yet turn out to differ between runs."""

    axes: list[str]
    states: list[Channels]
    given: list[Channels]
    inputs: list[Channels]
    steady: list[Channels]


def measured(dataset: xr.Dataset, time: TimeAxis) -> list[str]:
    """The variables of numbers, less those that describe the axes or other variables."""
    describing = {time.source}
    for variable in dataset.variables.values():
        for link in ("bounds", "climatology", "grid_mapping"):
            describing |= set(str(variable.attrs.get(link, "")).split())
    found = []
    for key, variable in dataset.data_vars.variables.items():
        name, attrs = str(key), variable.attrs
        if name in describing or "cf_role" in attrs or re.search(r"_(bnds|bounds)$", name):
            continue
        if variable.dtype.kind not in "fiubc":
            left_out(name, "it holds no numbers")
        elif Clock(str(attrs.get("units", ""))).dated:
            left_out(name, "it holds dates")
        else:
            found.append(name)
    return found


def changing(dataset: xr.Dataset, names: Sequence[str], time: TimeAxis) -> list[str]:
    """Those that could be states. In a single snapshot, anything could."""
    return [name for name in names if time.dim in (None, *dataset.variables[name].dims)]


def select(
    dataset: xr.Dataset,
    names: Sequence[str],
    time: TimeAxis,
    roles: Roles,
    options: Options,
    path: Path,
) -> Selection:
    expected, variables = options.expected, dataset.variables
    hinted = [name for name in expected.names if name not in expected.given] if expected else []
    extra = [
        str(k) for k in dataset.coords if variables[k].dtype.kind in "fiu" and k != time.source
    ]
    extra = [key for key in extra if key in (options.inputs or ()) or key in roles.series]
    every = {
        key: Channels.of(dataset, key, roles, options.variables or hinted)
        for key in (*names, *extra)
    }
    asked = options.inputs
    if asked is None:
        asked = [key for key in names if variables[key].attrs.get(ROLE) == "input"]
    known, lacking = _resolved(asked, every)
    require(not lacking or expected, f"`inputs` names {lacking}, but {path} holds {some(every)}.")
    taken = {each.key for each in known}
    offered = {key: every[key] for key in changing(dataset, names, time) if key not in taken}
    require(offered, f"No numeric variable of {path} runs along {time.dim!r}. Check `time`.")

    states, lacking = _resolved(options.variables or hinted, offered)
    require(
        options.variables is None or (states and not lacking),
        f"`variables` is {options.variables}, but {path} offers {list(offered)}.",
    )
    if lacking or not states:
        states = _usual_states(list(offered.values()), roles, path)
    axes = max((roles.axes(each.variable) for each in states), key=len)
    grids = {each.key: roles.axes(each.variable) for each in (*states, *known)}
    require(
        all(set(each) <= set(axes) for each in grids.values()),
        f"The variables of {path} lie on different grids: {grids}. Choose with `variables`.",
    )
    for dim in dict.fromkeys(dim for each in states for dim in each.across):
        note(f"Each entry of the dimension {dim!r} is a variable of its own.")

    taken |= {each.key for each in states}
    steady = [
        each
        for each in every.values()
        if each.key not in taken and _may_be_input(each, states, axes, roles, options)
    ]
    given = [each for each in known if roles.axes(each.variable)]
    inputs = [each for each in known if not roles.axes(each.variable)]
    return Selection(axes, states, given, inputs, steady)


def _resolved(names: Sequence[str], every: dict[str, Channels]) -> tuple[list[Channels], list[str]]:
    """The channels with these names, or of these variables; and the names that match nothing."""
    owners = {name: each for each in every.values() for name in each.names}
    found, wanted, whole = [], list(names), {each.names: each for each in every.values()}
    while wanted:
        name = wanted[0]
        owner = every.get(name) or owners.get(name)
        # A variable's channels, all named in their order, are read at once.
        run = whole.get(tuple(wanted[: len(owner.names)])) if owner else None
        if owner:
            found.append(run or every.get(name) or owner.only(name))
        del wanted[: len(run.names) if run else 1]
    return found, [name for name in names if name not in every and name not in owners]


def _usual_states(offered: list[Channels], roles: Roles, path: Path) -> list[Channels]:
    """Those that span the whole domain, and are not flags on other variables."""
    free = [
        each
        for each in offered
        if each.variable.attrs.get(ROLE, "state") == "state"
        and "flag_meanings" not in each.variable.attrs
        and not (angle(each.key, each.variable) and roles.axes(each.variable))
    ]
    require(free, f"{path} holds no variable that could be a state. Choose with `variables`.")
    most = max(len(roles.axes(each.variable)) for each in free)
    return [e for e in free if ROLE in e.variable.attrs or len(roles.axes(e.variable)) == most]


def _may_be_input(
    each: Channels, states: list[Channels], axes: list[str], roles: Roles, options: Options
) -> bool:
    """Whether it is one should it be steady and differ between runs. If not, notes why."""
    key, variable, own = each.key, each.variable, roles.axes(each.variable)
    start = re.fullmatch(r"(?i)(\w+_)?(ic|init|initial)(_\w+)?", key) or any(
        re.fullmatch(rf"{re.escape(state.key)}_?0", key) for state in states
    )
    counts = _BOOKKEEPING.fullmatch(key) or SERIES_NAME.fullmatch(key) or TIME_NAME.fullmatch(key)
    places = angle(key, variable) or key.lower() in ("x", "y", "z")
    if key in roles.series:
        return not counts
    if variable.attrs.get(ROLE) == "diagnostic" or (places and (own or each.across)):
        return False
    if variable.attrs.get(ROLE) == "start" or (start and own):
        left_out(key, "it is a starting state")
    elif not set(own) <= set(axes):
        left_out(key, "it lies on other axes than the states")
    elif roles.time in variable.dims and own:
        chosen = options.variables or variable.attrs.get(ROLE) == "other"
        flag = "flag_meanings" in variable.attrs
        cause = "holds flags" if flag else "does not span the domain"
        left_out(key, "`variables` does not name it" if chosen else f"it {cause}")
    elif counts and key not in ("T", "Ts"):
        left_out(key, "it counts or labels the data")
    else:
        return True
    return False
