"""What each dimension of a labelled dataset runs over: trajectories, channels or space."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xarray as xr

from lit_node.data.geometry import Grid
from lit_node.readers.options import Options
from lit_node.readers.time_axis import TimeAxis
from lit_node.support.errors import require


def _names(words: str) -> re.Pattern[str]:
    """These words, with the prefixes and suffixes that file formats put round them."""
    return re.compile(rf"(n_?|num_)?({words})(s|_?(id|index|number|name)s?|_?\d+)?", re.IGNORECASE)


SERIES_NAME = _names(
    "trajectory|trajectories|traj|series|sample|case|run|member|batch|sim|simulation|realization"
    "|realisation|number|ens|ensemble|ensemble_member|experiment|trial|seed|replicate"
)
_CHANNEL_NAME = _names(
    "channel|component|comp|variable|var|species|field|feature|band|station|site|sensor|probe"
    "|gauge|buoy|location|region"
)
_LEVEL_NAME = _names(
    r"lev|level|plev|\w+_level|isobaric\w*|pressure|depth\w?|height|altitude|layer|sigma|s_rho"
    "|bottom_top"
)
SPACE_NAME = _names(r"[xyz]{1,2}(_\w+|[cfgtuv])?|r|rho|theta|phi|r?lat|r?lon|latitude|longitude")
_FEWEST_POINTS = 4
# What an unstructured mesh has, as opposed to a network of stations, is more points than this.
_MOST_CHANNELS = 10_000


@dataclass(frozen=True)
class Roles:
    """The dimensions that run over trajectories, and those that are axes in space, by variable."""

    series: tuple[str, ...]
    channels: frozenset[str]
    time: str | None

    def axes(self, variable: xr.Variable) -> list[str]:
        others = (*self.series, *self.channels, self.time)
        return [str(dim) for dim in variable.dims if dim not in others]


def find_roles(
    dataset: xr.Dataset,
    fields: Sequence[xr.Variable],
    time: TimeAxis,
    options: Options,
    path: Path,
    nodes: int | None = None,
) -> Roles:
    """Sorts the dimensions of `fields`. On a mesh, the axis is the one as long as `nodes`."""
    dims = list(dict.fromkeys(str(d) for each in fields for d in each.dims if d != time.dim))
    geometry = options.expected.geometry if options.expected else None
    # Our own files mark their axes, and a trained model has settled its own.
    axes = {dim for dim in dims if "periodic" in _attrs(dataset, dim)}
    axes |= set(geometry.axes) if isinstance(geometry, Grid) else set()
    if nodes:
        axes = set([dim for dim in dims if dataset.sizes[dim] == nodes][-1:])
        axes = {"node"} if "node" in dims else axes
    require(
        options.series in (None, *dims) or options.expected,
        f"{path} has no dimension {options.series!r}. `series` may be one of {dims}.",
    )
    free = [dim for dim in dims if dim not in axes]
    series = [
        dim
        for dim in free
        if dim == options.series
        or dim in time.values.dims
        or SERIES_NAME.fullmatch(dim)
        or _attrs(dataset, dim).get("standard_name") == "realization"
        or _has_role(dataset, dim, "trajectory_id")
    ]
    free = [dim for dim in free if dim not in series]
    listed = [d for d in free if _CHANNEL_NAME.fullmatch(d) or _lists_stations(dataset, d)]
    free = [dim for dim in free if dim not in listed]
    for dim in [] if series else free:
        # Space is stored after time or all before it, so what alone comes before it is a run.
        before = any(time.dim in f.dims[1:-1] and f.dims[0] == dim for f in fields)
        alone = not any(time.dim in f.dims[2:] and dim in f.dims for f in fields)
        if before and alone and not _is_spatial(dataset, dim):
            series.append(dim)
    free = [dim for dim in free if dim not in series]
    surface = [dim for dim in (*axes, *free) if not _is_level(dataset, dim)]
    on_sphere = any(angle(name, each) for name, each in dataset.variables.items())
    for dim in free:
        labels = dataset.variables.get(dim)
        # A model's levels are few and far apart, and its equations treat them unlike x and y.
        level = _is_level(dataset, dim) and len(surface) >= 2
        level &= on_sphere or not SPACE_NAME.fullmatch(dim)
        text = labels is not None and labels.dtype.kind not in "fiu"
        if nodes or level or text or dataset.sizes[dim] < _FEWEST_POINTS:
            listed.append(dim)
    for dim in listed:
        require(
            dataset.sizes[dim] <= _MOST_CHANNELS,
            f"The dimension {dim!r} of {path} lists {dataset.sizes[dim]:,} places or variables, "
            f"and the limit is {_MOST_CHANNELS:,}. Save it with its mesh, as UGRID.",
        )
    return Roles(tuple(series), frozenset(listed), time.dim)


def require_space(dataset: xr.Dataset, axes: Sequence[str], path: Path) -> None:
    require(
        len(axes) <= 2
        or set(axes) == set("ijk")
        or (len(axes) == 3 and all(_is_spatial(dataset, dim) for dim in axes)),
        f"{path} has the dimensions {list(axes)} besides time. If one of them runs over "
        "trajectories, name it with the option `series`.",
    )


def angle(name: Any, variable: xr.Variable) -> str | None:
    """Whether a variable is a "latitude" or a "longitude" in degrees."""
    units, standard = (str(variable.attrs.get(k, "")).lower() for k in ("units", "standard_name"))
    if variable.dtype.kind not in "fiu" or (units and not units.startswith(("deg", "°"))):
        return None
    for kind, direction in (("latitude", "n(orth)?"), ("longitude", "e(ast)?")):
        if (
            standard in (kind, f"grid_{kind}")
            or re.fullmatch(rf"degrees?_?{direction}", units)
            or re.fullmatch(rf"(nav_|[xrt])?{kind[:3]}({kind[3:]}|g)?s?(_rho)?", str(name).lower())
        ):
            return kind
    return None


def _attrs(dataset: xr.Dataset, dim: str) -> dict[Any, Any]:
    return dataset.variables[dim].attrs if dim in dataset.variables else {}


def _has_role(dataset: xr.Dataset, dim: str, role: str) -> bool:
    return any(
        each.dims == (dim,) and each.attrs.get("cf_role") == role
        for each in dataset.variables.values()
    )


def _lists_stations(dataset: xr.Dataset, dim: str) -> bool:
    """By the CF conventions, or because each entry has both a latitude and a longitude."""
    angles = {angle(name, each) for name, each in dataset.variables.items() if each.dims == (dim,)}
    return _has_role(dataset, dim, "timeseries_id") or {"latitude", "longitude"} <= angles


def _is_level(dataset: xr.Dataset, dim: str) -> bool:
    attrs = _attrs(dataset, dim)
    pressure = attrs.get("units") in ("Pa", "hPa", "mb", "mbar", "millibars", "dbar")
    marked = "positive" in attrs or attrs.get("axis") == "Z" or pressure
    return bool(marked or _LEVEL_NAME.fullmatch(dim) or dim.lower() == "z")


def _is_spatial(dataset: xr.Dataset, dim: str) -> bool:
    marked = "periodic" in _attrs(dataset, dim) or "axis" in _attrs(dataset, dim)
    return bool(marked or SPACE_NAME.fullmatch(dim) or _is_level(dataset, dim))
