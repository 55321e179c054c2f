"""What the training states on a mesh show of their constraints, before any fitting."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from lit_node.data.calculus import Scheme
from lit_node.data.elements import Elements
from lit_node.data.mesh import Mesh
from lit_node.data.trajectory import Trajectory
from lit_node.networks.field.evidence import ACTIVE_NEIGHBOUR, ROUND_OFF
from lit_node.networks.field.mesh.domain import Domain

# Of a channel's standard deviation: what a linear solver leaves in a value that it holds.
_STILL = 1e-12
# A projection that takes less than this share of the data's changes takes only their error.
_SOLENOIDAL = 0.15


def held_and_drift(
    trajectories: Sequence[Trajectory], scale: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For trajectories on one mesh: the values (channel, point) that are held, and the most that
    each channel's mean moves, in units of its `scale`."""
    layout, mesh = trajectories[0].layout, trajectories[0].layout.geometry
    assert isinstance(mesh, Mesh)
    inside, weights = mesh.mask.numpy(), mesh.weights.numpy() / mesh.volume
    movement, drift = np.zeros(layout.shape), np.zeros(layout.channels)
    for trajectory in trajectories:
        first = trajectory.states[0]
        for rows in trajectory.blocks():
            states = trajectory.states[rows]
            first = np.where(np.isnan(first), np.fmax.reduce(states), first)
            change = (states - first) / scale
            movement = np.fmax(movement, np.fmax.reduce(np.abs(change)))
            # A total with a missing value in it is no evidence that it is conserved.
            totals = np.abs(weights[inside] @ change[:, inside])
            drift = np.maximum(drift, np.nan_to_num(totals, nan=np.inf).max(0))
    held = np.stack([_held(mesh, moved) for moved in movement.T]) | ~inside
    held[[name in layout.given for name in layout.names]] = True
    return held, drift


def _held(mesh: Mesh, moved: np.ndarray) -> np.ndarray:
    """Still regions beside a vertex that moves. Any other is merely one that nothing reached."""
    (source, target), boundary, still = mesh.edges.numpy(), mesh.on_boundary.numpy(), moved < _STILL
    if still.all():
        return still
    joined = still[source] & still[target] & (boundary[source] == boundary[target])
    links = sparse.csr_array((joined[joined], (source[joined], target[joined])), (mesh.size,) * 2)
    count, regions = connected_components(links, directed=False)
    beside = np.zeros(count)
    np.maximum.at(beside, regions[target], moved[source])
    return still & (beside[regions] > ACTIVE_NEIGHBOUR * moved.mean())


def is_conserved(drift: np.ndarray) -> np.ndarray:
    return drift < 10 * ROUND_OFF


def typical_length(mesh: Mesh, states: Tensor) -> float:
    """The RMS of states (sample, channel, point) over their RMS slope, at most the mesh's size."""
    own, columns = Elements(mesh, 1), states.flatten(0, 1).T.double().numpy()
    squares, slopes = own.mass @ columns**2, columns * (own.laplacian @ columns)
    length = np.sqrt(squares.sum() / max(slopes.sum(), 1e-300))
    return float(min(length or np.inf, np.ptp(own.points, axis=0).max()))


def solenoidal_components(
    domain: Domain, states: Tensor, scale: Tensor
) -> tuple[tuple[tuple[int, float], ...], bool]:
    """Successive channels that form a vector without divergence, and whether walls enclose it."""
    ndim, moving = domain.mesh.ndim, np.asarray(domain.free.any(1))
    changes = (states - states.mean(0)) * torch.from_numpy(domain.free)
    volumes, least = domain.calculus(Scheme(), states).volumes, _SOLENOIDAL**2
    found: tuple[tuple[tuple[int, float], ...], bool] = (), False
    for first in range(len(scale) - ndim + 1 if domain.mesh.dimension == ndim else 0):
        own = slice(first, first + ndim)
        factors = (scale[own] / scale[first]).to(states)
        components = tuple(zip(range(first, first + ndim), factors.tolist(), strict=True))
        for enclosed in (True, False) if moving[own].all() else ():
            taken = changes - domain.projection(components, enclosed, states)(changes)
            parts, whole = (
                ((each[:, own] * factors[:, None]).square() @ volumes).sum(0)
                for each in (taken, changes)
            )
            # Measured by the smallest component, or one large channel would pass for a vector.
            if (share := float(parts.sum() / whole.min() / ndim)) < least:
                least, found = share, (components, enclosed)
    return found
