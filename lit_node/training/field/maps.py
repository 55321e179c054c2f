"""Coefficients that depend on place: which ones do, and how to step them."""

from collections.abc import Callable

import torch
from torch import Tensor

from lit_node.data.calculus import Calculus

# A map has a value for every point, so it must explain far more than a single weight must.
_WORTH_A_MAP = 0.15
# Widths, in cells, over which a step is shared out. The wide ones fill in where the data is quiet.
_WIDTHS = (0, 1.5, 4, 12)
# Of what the next wider neighbourhood knows. Where a point knows less, it follows its neighbours.
_DAMPING = 1e-3
_RIDGE = 1e-7


def ridged(gram: Tensor, shrinkage: float = 0) -> Tensor:
    """For blocks (..., point, column, column), some of which may be empty.

    `shrinkage` is a share of each column's mean square, and draws a quiet point's values to zero.
    """
    diagonal = gram.diagonal(0, -2, -1)
    typical = diagonal.mean(-2, keepdim=True)
    return gram + (_RIDGE * diagonal + (_RIDGE + shrinkage) * typical + (typical == 0)).diag_embed()


def choose(grams: Tensor, moments: Tensor, total: float, most: int) -> list[tuple[int, int]]:
    """Forward-backward selection, with a separate regression at every point.

    It returns up to `most` pairs (channel, column) for each channel, the most valuable first.
    """
    picks = [_forward(gram, own, most) for gram, own in zip(grams, moments, strict=True)]
    while True:
        costs, left = [], total
        for channel, columns in enumerate(picks):
            inverse = torch.linalg.inv(grams[channel][:, columns][:, :, columns])
            values = (inverse @ moments[channel][:, columns, None])[..., 0]
            left -= float((values * moments[channel][:, columns]).sum())
            own = (values.square() / inverse.diagonal(0, 1, 2)).sum(0).tolist()
            costs += [(cost, channel, column) for cost, column in zip(own, columns, strict=True)]
        if not costs or min(costs)[0] > _WORTH_A_MAP * left / len(picks):
            return [(channel, column) for _, channel, column in sorted(costs, reverse=True)]
        picks[min(costs)[1]].remove(min(costs)[2])


def _forward(gram: Tensor, moments: Tensor, most: int) -> list[int]:
    original, chosen = gram.diagonal(0, 1, 2), []
    for _ in range(min(most, gram.shape[1])):
        left = gram.diagonal(0, 1, 2)
        gains = torch.where(left > _RIDGE * original, moments.square() / left, 0).sum(0)
        if not gains.max() > 0:
            break
        chosen.append(column := int(gains.argmax()))
        shares = gram[:, column] / gram[:, column, column, None].clamp(min=1e-300)
        moments = moments - shares * moments[:, column, None]
        gram = gram - shares[:, :, None] * gram[:, None, column]
    return chosen


def absorbed(
    grams: Tensor, moments: Tensor, cross: Tensor, places: list[tuple[int, int]]
) -> tuple[Tensor, Tensor, Tensor]:
    """What the maps at `places` would take from all the columns' gram, moments and totals."""
    blocks, shared, totals = [], [], moments.new_zeros(moments.shape[-1])
    for channel, gram in enumerate(grams):
        rows = [column for own, column in places if own == channel]
        whitening = torch.linalg.inv(torch.linalg.cholesky(gram[:, rows][:, :, rows]))
        columns, missed = (
            (whitening @ each[channel][:, rows].double()).flatten(0, 1) for each in (cross, moments)
        )
        blocks.append(columns.T @ columns)
        shared.append(columns.T @ missed)
        totals += missed.square().sum(0)
    return torch.block_diag(*blocks), torch.cat(shared), totals


def map_steps(
    calculus: Calculus, gram: Tensor, places: list[tuple[int, int]]
) -> Callable[[Tensor], Tensor]:
    """An approximate inverse of the maps' Gauss-Newton matrix, for gradients (map, *space).

    It is a sum over scales, as in Bramble, Pasciak and Xu (1990), so smooth corrections come first.
    `places` gives each map's channel and column in `gram`.
    """
    channels, columns = torch.tensor(places, device=gram.device).T
    blocks = (
        gram[channels[:, None], :, columns[:, None], columns]
        * (channels[:, None] == channels)[..., None]
    )
    blocks = blocks.flatten(0, 1).unflatten(1, calculus.shape).to(calculus.dtype)
    count = len(places)

    def blurred(fields: Tensor, width: float) -> Tensor:
        return calculus.blur(fields[None], width)[0] if width else fields

    levels = [
        blurred(blocks, width).flatten(1).T.unflatten(1, (count, count)).double()
        for width in _WIDTHS
    ]
    inverses = []
    for level, wider in zip(levels, [*levels[1:], levels[-1].mean(0)], strict=True):
        # A blur in single precision leaves an error in proportion to the largest values.
        damping = _DAMPING * wider.diagonal(0, -2, -1).abs() + 10 * _RIDGE * level.diagonal(
            0, 1, 2
        ).amax(0)
        inverses.append(torch.linalg.inv(ridged(level) + damping.diag_embed()))

    def step(gradient: Tensor) -> Tensor:
        gradient = gradient.to(calculus.dtype)
        total = torch.zeros_like(gradient)
        for width, inverse in zip(_WIDTHS, inverses, strict=True):
            solved = inverse @ blurred(gradient, width).flatten(1).T[..., None].double()
            total += blurred(solved[..., 0].T.reshape(gradient.shape).to(gradient), width)
        return total / len(_WIDTHS)

    return step
