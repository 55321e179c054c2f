"""Refusing a training step that cannot fit, before it is tried."""

import psutil
import torch
from torch import Tensor

from lit_node.model.dynamics import NeuralDynamics
from lit_node.numerics.integrate import Solver, VectorField
from lit_node.support.errors import require
from lit_node.training.segments import Batch

# A tensor that two operations keep is counted twice.
_OVERCOUNT = 1.5
# Of each snapshot, a step holds the data, its encoding, the prediction and the miss.
_COPIES = 4


def kept_bytes(field: VectorField, latent: Tensor, time: Tensor, inputs: Tensor | None) -> int:
    """What one call keeps for the backward pass."""
    sizes = []

    def keep(tensor: Tensor) -> Tensor:
        sizes.append(tensor.nbytes if tensor.grad_fn else 0)
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        field(latent.detach().requires_grad_(), time, inputs)
    return sum(sizes)


def step_bytes(
    dynamics: NeuralDynamics, solver: Solver, sample: Batch, intervals: int, recomputed: bool
) -> int:
    """The memory of one segment. If `recomputed`, only one interval's activations are kept."""
    statistics = dynamics.statistics
    device = statistics.mean.device
    latent = dynamics.encode(statistics.fill(sample.states[:1, 0].to(device)))
    inputs = None if sample.inputs is None else sample.inputs[:1, 0].to(device)
    call = kept_bytes(dynamics.bind(), latent, sample.times[:1, 0].to(device), inputs)
    calls = (
        solver.stages
        * solver.substeps(float(statistics.interval))
        * (1 if recomputed else intervals)
    )
    return call * calls + _COPIES * latent.nbytes * intervals


def total_memory(device: torch.device) -> int:
    on_gpu = device.type == "cuda" and torch.cuda.is_available()
    return torch.cuda.mem_get_info(device)[1] if on_gpu else psutil.virtual_memory().total


def require_room(size: float, device: torch.device) -> None:
    room = total_memory(device)
    require(
        size < _OVERCOUNT * room,
        f"A training step would need about {size / 1e9:.0f} GB of the {room / 1e9:.0f} here. Lower "
        "--data.batch_size, --model.rollout_length or --model.substeps, or set "
        "--model.checkpointing true.",
    )
