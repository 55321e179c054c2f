"""What the processes of a distributed run share. With one process, each is the identity.

Sample i of the global batch belongs to rank i % ranks.
"""

from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

Item = TypeVar("Item")


def rank_count() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def own_rows(values: Any) -> Any:
    return values[distributed.get_rank() :: rank_count()] if rank_count() > 1 else values


def all_rows(values: Tensor) -> Tensor:
    """The global batch's rows, in order. No gradient passes."""
    if rank_count() == 1:
        return values.detach()
    own = values.detach().contiguous()
    parts = [torch.empty_like(own) for _ in range(rank_count())]
    distributed.all_gather(parts, own)
    return torch.stack(parts, 1).flatten(0, 1)


def summed(tensors: list[Tensor]) -> list[Tensor]:
    """Each tensor's sum over the ranks."""
    if rank_count() == 1:
        return tensors
    totals = [each.detach().contiguous() for each in tensors]
    for total in totals:
        distributed.all_reduce(total)
    return totals


def all_items(items: list[Item]) -> list[Item]:
    """Every rank's items, in the order of the cases that they came from."""
    if rank_count() == 1:
        return items
    parts: list[Any] = [None] * rank_count()
    distributed.all_gather_object(parts, items)
    return [part[i] for i in range(max(map(len, parts))) for part in parts if i < len(part)]


def global_mean(total: Tensor, count: Tensor) -> Tensor:
    """The ranks' totals over their counts, with the gradient that DDP's average makes right."""
    if rank_count() == 1:
        return total / count.clamp(min=1)
    sums = torch.stack([total.detach().double(), count.double()])
    distributed.all_reduce(sums)
    whole = sums[0].to(total.dtype) + rank_count() * (total - total.detach())
    return whole / sums[1].clamp(min=1).to(total.dtype)
