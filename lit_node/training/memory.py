"""Refusing a training step that cannot fit, before it is tried."""

import psutil
import torch
from torch import Tensor

from lit_node.numerics.integrate import VectorField
from lit_node.support.errors import require

# A tensor that two operations keep is counted twice.
_OVERCOUNT = 1.5


def kept_bytes(field: VectorField, latent: Tensor, time: Tensor, inputs: Tensor | None) -> int:
    """What one call keeps for the backward pass."""
    sizes = []

    def keep(tensor: Tensor) -> Tensor:
        sizes.append(tensor.nbytes if tensor.grad_fn else 0)
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        field(latent.detach().requires_grad_(), time, inputs)
    return sum(sizes)


def require_room(size: float) -> None:
    on_gpu = torch.cuda.is_available()
    room = torch.cuda.mem_get_info()[1] if on_gpu else psutil.virtual_memory().total
    require(
        size < _OVERCOUNT * room,
        f"A training step would need about {size / 1e9:.0f} GB of the {room / 1e9:.0f} here. Lower "
        "--data.batch_size, --model.rollout_length or --model.substeps, or set "
        "--model.checkpointing true.",
    )
