"""Putting trajectories into the terms of a model, or of the first file of several."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from lit_node.data.geometry import Geometry, Grid
from lit_node.data.layout import Layout
from lit_node.data.mesh import Mesh
from lit_node.data.sphere import SphericalGrid
from lit_node.data.trajectory import LazyStates, Trajectory
from lit_node.data.units import conversion, convert
from lit_node.support.errors import require

Change = Callable[[np.ndarray], np.ndarray]


def changed(trajectory: Trajectory, change: Change, layout: Layout) -> Trajectory:
    """With `change` applied to every block of states (time, *space, channel) as it is read."""
    states = trajectory.states
    if isinstance(states, np.ndarray):
        return replace(trajectory, states=np.ascontiguousarray(change(states)), layout=layout)
    read = partial(_read_changed, states, change)
    return replace(
        trajectory, states=LazyStates(read, range(len(states)), layout.shape), layout=layout
    )


def _read_changed(states: LazyStates, change: Change, rows: slice) -> np.ndarray:
    return np.ascontiguousarray(change(states[rows]))


def conform(trajectories: Sequence[Trajectory], target: Layout, source: object) -> list[Trajectory]:
    """With the channels, inputs, axes and units of `target`, as far as they can be matched.

    Channels and inputs go by name, axes are turned and reversed, a mesh is renumbered, and known
    units are converted.
    What is lacking stays as it is, for `Layout.require_same` to name.
    """
    if any(each.layout.is_on_another_mesh(trajectories[0].layout) for each in trajectories):
        return [conform([each], target, source)[0] for each in trajectories]
    trajectories = _rolled(_renumbered(trajectories, target.geometry), target.geometry)
    given = trajectories[0].layout
    clock = given.clock.for_model(target.clock)
    names = target.names if set(target.names) <= set(given.names) else given.names
    has_inputs = set(target.input_names) <= set(given.input_names)
    inputs = target.input_names if has_inputs else given.input_names
    geometry, order, flips = _matched_space(given, target, source)
    units = {**given.units, **target.units}
    layout = replace(
        target,
        geometry=geometry,
        own_mesh=target.own_mesh or given.own_mesh,
        names=names,
        input_names=inputs,
        units={k: units[k] for k in (*names, *inputs, *geometry.axis_names) if k in units},
    ).with_clock(clock)

    def columns(wanted: Sequence[str], present: Sequence[str]) -> Change:
        place = {name: index for index, name in enumerate(present)}
        rules = [
            conversion(given.units.get(name), target.units.get(name), f"{name!r} of {source}")
            for name in wanted
        ]
        same = tuple(wanted) == tuple(present) and all(rule == (1, 0) for rule in rules)
        return np.asarray if same else partial(_converted, [place[n] for n in wanted], rules)

    channels, known = columns(names, given.names), columns(inputs, given.input_names)
    turned = bool(flips) or order != sorted(order)
    found = []
    for each in trajectories:
        if turned:
            each = changed(each, partial(_turned, order, flips, channels), layout)
        elif channels is not np.asarray:
            each = changed(each, channels, layout)
        times = given.clock.convert(each.times, clock, source)
        require(
            (np.diff(times) > 0).all(),
            f"The times of {source} are too close to tell apart in {clock.units}. Check its unit.",
        )
        values = known(each.inputs) if inputs and each.inputs is not None else None
        found.append(replace(each, times=times, inputs=values, layout=layout))
    return found


def _renumbered(trajectories: Sequence[Trajectory], wanted: Geometry) -> Sequence[Trajectory]:
    """On the mesh `wanted`, if theirs has the same points in another order or by other axis names.

    Release 0.2.0 called the axes of every flat mesh x and y.
    """
    given = trajectories[0].layout
    own = given.geometry
    meshes = isinstance(own, Mesh) and isinstance(wanted, Mesh)
    if own is wanted or not meshes or own.points.shape != wanted.points.shape:
        return trajectories
    layout = replace(given, geometry=wanted)
    if torch.equal(own.points, wanted.points):
        return [replace(each, layout=layout) for each in trajectories]
    from scipy.spatial import KDTree

    order = KDTree(own.points).query(wanted.points)[1]
    if len(np.unique(order)) < own.size or not wanted.has_points(own.points[order]):
        return trajectories
    return [changed(each, partial(np.take, indices=order, axis=1), layout) for each in trajectories]


def _rolled(trajectories: Sequence[Trajectory], wanted: Geometry) -> Sequence[Trajectory]:
    """A map of the globe, rolled so that it starts at the same meridian as `wanted`."""
    given = trajectories[0].layout
    own = given.geometry
    if not (isinstance(own, SphericalGrid) and isinstance(wanted, SphericalGrid)):
        return trajectories
    name = own.angles[1]
    if name not in own.periodic or name not in own.axes or name not in wanted.axes:
        return trajectories
    line, axis = own.axes[name], own.axis_names.index(name)
    start = wanted.axes[name][0 if own.steps[axis] * wanted.axes[name].diff()[0] > 0 else -1]
    shift = round(float(line[0] - start) / own.steps[axis])
    if shift % len(line) == 0:
        return trajectories
    axes = own.axes | {name: line - shift * own.steps[axis]}
    mask = own.mask.view(own.shape).roll(shift, axis)
    layout = replace(given, geometry=SphericalGrid(axes, own.periodic, mask, own.angles))
    roll = partial(np.roll, shift=shift, axis=axis + 1)
    return [changed(each, roll, layout) for each in trajectories]


def _converted(
    places: list[int], rules: list[tuple[float, float]], values: np.ndarray
) -> np.ndarray:
    factors, offsets = np.array(rules).T
    return (values[..., places] * factors + offsets).astype(values.dtype)


def _turned(order: list[int], flips: list[int], then: Change, values: np.ndarray) -> np.ndarray:
    values = values.transpose(0, *(axis + 1 for axis in order), -1)
    return then(np.flip(values, tuple(axis + 1 for axis in flips)))


def _matched_space(
    given: Layout, target: Layout, source: object
) -> tuple[Geometry, list[int], list[int]]:
    """The target's geometry if the points are its own; the order of the axes; those to reverse."""
    own, wanted = given.geometry, target.geometry
    order = list(range(len(own.shape)))
    flips: list[int] = []
    if own is wanted or not own.ndim or set(own.axis_names) != set(wanted.axis_names):
        return own, order, flips
    lines = [
        convert(line, given.units.get(name), target.units.get(name), f"{name!r} of {source}")
        for name, line in zip(own.axis_names, own.points.T, strict=True)
    ]
    points = torch.stack([lines[own.axis_names.index(name)] for name in wanted.axis_names], 1)
    if isinstance(own, Grid) and isinstance(wanted, Grid) and set(own.axes) == set(wanted.axes):
        order = [list(own.axes).index(name) for name in wanted.axes]
        flips = [i for i, axis in enumerate(order) if own.steps[axis] * wanted.steps[i] < 0]
        points = points.view(*own.shape, -1).permute(*order, -1).flip(flips).flatten(0, -2)
    if tuple(own.shape[axis] for axis in order) == wanted.shape and wanted.has_points(points):
        return wanted, order, flips
    return _rescaled(given, target, source), sorted(order), []


def _rescaled(given: Layout, target: Layout, source: object) -> Geometry:
    """Another domain than the target's, in the target's units of length."""
    own = given.geometry
    factors = {
        name: conversion(given.units.get(name), target.units.get(name), f"{name!r} of {source}")[0]
        for name in own.axis_names
    }
    if set(factors.values()) == {1}:
        return own
    settings = own.to_dict()
    if isinstance(own, Grid):
        settings["axes"] = {name: axis * factors.get(name, 1) for name, axis in own.axes.items()}
    else:
        settings["points"] = own.points * own.points.new_tensor(list(factors.values()))
    return type(own)(**settings)
