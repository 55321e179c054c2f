"""Trajectories on meshes of different sizes, made one size so that they can share a batch."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

import torch

from lit_node.data.conform import changed
from lit_node.data.layout import Layout
from lit_node.data.mesh import Mesh
from lit_node.data.trajectory import Trajectory, with_points


def padded(trajectories: Sequence[Trajectory]) -> Sequence[Trajectory]:
    """The largest first. The others gain points that lie outside the domain and hold NaN."""
    if not trajectories[0].layout.own_mesh:
        return trajectories
    order = sorted(trajectories, key=lambda each: -each.layout.geometry.size)
    size = order[0].layout.geometry.size

    @cache
    def grown(mesh: Mesh) -> Mesh:
        extra = size - mesh.size
        points = torch.cat([mesh.points, mesh.points[:1].expand(extra, -1)])
        weights = torch.nn.functional.pad(mesh.weights, (0, extra))
        return Mesh(points, mesh.cells, weights, mesh.neighbours, mesh.axis_names)

    def layout_of(each: Trajectory) -> Layout:
        return replace(each.layout, geometry=grown(each.layout.geometry))

    return [
        each
        if each.layout.geometry.size == size
        else changed(each, partial(with_points, size), layout_of(each))
        for each in order
    ]
