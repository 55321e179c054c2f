"""What a state looks like, apart from any values."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from lit_node.data.clock import Clock
from lit_node.data.geometry import Geometry, Grid
from lit_node.data.mesh import Mesh
from lit_node.data.original import Original
from lit_node.data.sphere import SphericalGrid
from lit_node.support.errors import require


@dataclass(frozen=True)
class Layout:
    """The geometry, the channels' names, the known inputs' names, and units by name.

    `calendar` goes with `units["time"]`. `given` names the channels that the data supplies and a
    model is not asked to predict: static fields, and forcing fields. `own_mesh` says that the
    geometry is one mesh among several, which belong to other trajectories of the same kind.
    """

    geometry: Geometry
    names: tuple[str, ...]
    input_names: tuple[str, ...] = ()
    units: dict[str, str] = field(default_factory=dict)
    calendar: str | None = None
    given: tuple[str, ...] = ()
    # Release 0.2.0 made each file a trajectory, and the splits of its runs rest on that.
    joins_files: bool = True
    own_mesh: bool = False

    @property
    def clock(self) -> Clock:
        return Clock(self.units.get("time"), self.calendar)

    def with_clock(self, clock: Clock) -> Layout:
        units = {name: unit for name, unit in self.units.items() if name != "time"}
        units |= {"time": clock.units} if clock.units else {}
        return replace(self, units=units, calendar=clock.calendar)

    @property
    def channels(self) -> int:
        return len(self.names)

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.geometry.shape, self.channels)

    @property
    def dof(self) -> int:
        return self.geometry.size * self.channels

    def with_hidden(self, count: int) -> Layout:
        return replace(self, names=(*self.names, *(f"hidden_{n + 1}" for n in range(count))))

    def label(self, name: str) -> str:
        return f"{name} [{self.units[name]}]" if name in self.units else name

    def describe(self) -> str:
        where = f" on {self.geometry.describe()}" if self.geometry.ndim else ""
        return ", ".join(self.names) + where + ", and on other meshes" * self.own_mesh

    def is_on_another_mesh(self, other: Layout) -> bool:
        """Whether both are on meshes of one kind, with different points."""
        first, second = self.geometry, other.geometry
        return (
            isinstance(first, Mesh)
            and isinstance(second, Mesh)
            and first is not second
            and (first.axis_names, first.dimension) == (second.axis_names, second.dimension)
            and (first.neighbours is None) == (second.neighbours is None)
            and not (first.size == second.size and first.has_points(second.points))
        )

    def require_same(self, other: Layout, mine: str, theirs: str) -> None:
        """Refuse data with other channels, shape, axis order or cell sizes."""
        if self.own_mesh and self.is_on_another_mesh(other):
            other = replace(other, geometry=self.geometry)
        require(
            (self.names, self.shape) == (other.names, other.shape),
            f"{theirs} has variables {list(other.names)} of shape {other.geometry.shape}, but "
            f"{mine} has {list(self.names)} of shape {self.geometry.shape}. "
            "Give data with the same variables on the same grid.",
        )
        require(
            self.input_names == other.input_names,
            f"{theirs} has the inputs {list(other.input_names)}, but {mine} takes "
            f"{list(self.input_names)}. Give data with the same inputs.",
        )
        require(
            self.geometry.axis_names == other.geometry.axis_names
            and self.geometry.has_points(other.geometry.points),
            f"{theirs} has other coordinates than {mine} (axes {list(other.geometry.axis_names)} "
            f"against {list(self.geometry.axis_names)}). Give data on the same grid.",
        )

    def to_dict(self) -> dict[str, Any]:
        geometry = self.geometry.to_dict()
        if self.geometry.original:
            geometry["original"] = self.geometry.original.to_dict()
        return vars(self) | {"geometry": geometry}

    @staticmethod
    def from_dict(stored: Mapping[str, Any]) -> Layout:
        settings = dict(stored["geometry"])
        original = settings.pop("original", None)
        kind = Mesh if "cells" in settings else Grid if "axes" in settings else Geometry
        kind = SphericalGrid if "angles" in settings else kind
        geometry = kind(**settings)
        geometry.original = original and Original.from_dict(original)
        return Layout(**{"joins_files": False, **stored, "geometry": geometry})
