"""An adaptive solver for small stiff systems: RODAS, of order four (Hairer and Wanner, 1996).

Each stage solves (1 / (gamma h) - J) k_i = f(t + c_i h, x + sum a_ij k_j) + sum c_ij k_j / h
+ d_i h df/dt, where J is the Jacobian at the step's start. The last k estimates the error.
"""

from collections.abc import Callable

import torch
from torch import Tensor

_GAMMA = 0.25
_TIMES = (0, 0.386, 0.21, 0.63, 1, 1)
_TIME_SLOPES = (0.25, -0.1043, 0.1035, -0.0362, 0, 0)
_FIFTH = (1.221224509226641, 6.019134481288629, 12.53708332932087, -0.687886036105895)
_STAGES = (
    (1.544,),
    (0.9466785280815826, 0.2557011698983284),
    (3.314825187068521, 2.896124015972201, 0.9986419139977817),
    _FIFTH,
    (*_FIFTH, 1),
)
_COUPLINGS = (
    (-5.6688,),
    (-2.430093356833875, -0.2063599157091915),
    (-0.1073529058151375, -9.594562251023355, -20.47028614809616),
    (7.496443313967647, -10.24680431464352, -33.99990352819905, 11.7089089320616),
    (
        8.083246795921522,
        -7.981132988064893,
        -31.52159432874371,
        16.31930543123136,
        -6.058818238834054,
    ),
)
# The dense Jacobian is affordable for states of up to this many values.
MAX_VALUES = 256
# Of the interval. A solution that needs steps this short is running into a singularity.
_SHORTEST = 1e-15

# (fractions of the interval (row,), states (row, value)) -> d states / d fraction. It is called
# with the rows of one batch, or of several batches one after another.
Rate = Callable[[Tensor, Tensor], Tensor]


def _linearised(rate: Rate, at: Tensor, state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """f, df/dx and df/dt, by central differences in one call."""
    count, size = state.shape
    point = torch.cat([state, at[:, None].to(state)], 1)
    nudges = torch.finfo(state.dtype).eps ** (1 / 3) * (1 + point.detach().abs())
    shifts = torch.diag_embed(nudges).transpose(0, 1)
    points = torch.cat([point[None], point + shifts, point - shifts]).flatten(0, 1)
    rates = rate(points[:, -1].double(), points[:, :-1]).reshape(-1, count, size)
    slopes = (rates[1 : size + 2] - rates[size + 2 :]).permute(1, 2, 0) / (2 * nudges[:, None])
    return rates[0], slopes[..., :-1], slopes[..., -1]


def step(rate: Rate, at: Tensor, state: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
    """The states one step later, and an estimate of their error."""
    slope, jacobian, drift = _linearised(rate, at, state)
    size = length[:, None].to(state)
    matrix = torch.diag_embed((1 / (_GAMMA * size)).expand_as(state)) - jacobian
    factors = torch.linalg.lu_factor_ex(matrix)[:2]

    def solved(right: Tensor) -> Tensor:
        return torch.linalg.lu_solve(*factors, right[..., None])

    drift, stage = drift * size, state
    parts = solved(slope + _TIME_SLOPES[0] * drift)
    for time, weight, row, coupling in zip(
        _TIMES[1:], _TIME_SLOPES[1:], _STAGES, _COUPLINGS, strict=True
    ):
        moved, coupled = (parts @ state.new_tensor([row, coupling]).T).unbind(-1)
        stage = state + moved
        right = rate(at.add(length, alpha=time), stage) + coupled / size
        parts = torch.cat([parts, solved(right.add(drift, alpha=weight))], -1)
    return stage + parts[..., -1], parts[..., -1]


def attempt(
    rate: Rate, at: Tensor, state: Tensor, length: Tensor, rtol: float, atol: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The fractions, states and next lengths after one step, which a row may reject."""
    trial, error = step(rate, at, state, length)
    with torch.no_grad():
        allowed = atol + rtol * torch.maximum(state.abs(), trial.abs()).clamp(min=1)
        ratio = (error / allowed).abs().amax(1).double().nan_to_num(torch.inf)
    accepted = (ratio <= 1) & (at < 1)
    state = torch.where(accepted[:, None], trial, state)
    at = torch.where(accepted, torch.where(length >= 1 - at, 1, at + length), at)
    length = length * (0.9 * ratio**-0.25).clamp(0.1, 6)
    return at, state, torch.where(at < 1, torch.minimum(length, 1 - at), _SHORTEST**0.5)


# The wrapper lets `export` put a loop of ONNX's own around `attempt`.
@torch.overrides.wrap_torch_function(lambda rate, state, *limits: (state,))
def solve(rate: Rate, state: Tensor, rtol: float, atol: float, max_steps: int) -> Tensor | None:
    """From fraction 0 to 1, each row with steps of its own. None if any row cannot get there."""
    at = state.new_zeros(len(state), dtype=torch.float64)
    length = torch.ones_like(at)
    for _ in range(max_steps):
        at, state, length = attempt(rate, at, state, length, rtol, atol)
        if bool((at >= 1).all()):
            return state
        if bool(((length < _SHORTEST) & (length < 1 - at)).any()):
            return None
    return None
