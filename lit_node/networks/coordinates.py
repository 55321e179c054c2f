"""The coordinates in which a table's variables keep their nature, whatever the network does."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from lit_node.data.variables import Kinds
from lit_node.numerics.terms import Features
from lit_node.support.errors import require

# In deviations. A zero farther than this from the data, as in kelvin, means nothing to the system.
_NEAR_ZERO = 10
# In deviations below the mean of a logarithm: what stands in for a value that has none.
_NEAR_NOTHING = 5


class Coordinates(nn.Module):
    """A conserved total takes the place of one of its parts, a positive variable becomes its
    logarithm, and an angle is unwrapped. Each is then standardised.

    `floor` is added before the logarithm, for data that holds exact zeros. An angle is shown
    between `lowest` and a turn above it, or unwrapped where `lowest` is NaN. A reading is
    shown within its sensor's `limits`, though the variable itself may pass them.
    """

    mixing: Tensor
    unmixing: Tensor
    positive: Tensor
    conserved: Tensor
    floor: Tensor
    turn: Tensor
    lowest: Tensor
    limits: Tensor
    mean: Tensor
    scale: Tensor

    def __init__(self, count: int) -> None:
        super().__init__()
        for name in ("mixing", "unmixing"):
            self.register_buffer(name, torch.eye(count, dtype=torch.float64))
        for name in ("positive", "conserved"):
            self.register_buffer(name, torch.zeros(count, dtype=torch.bool))
        for name, value in {"floor": 0, "turn": 0, "lowest": np.nan, "mean": 0, "scale": 1}.items():
            self.register_buffer(name, torch.full((count,), value, dtype=torch.float64))
        self.register_buffer(
            "limits", torch.tensor([[-np.inf], [np.inf]]).double().repeat(1, count)
        )

    def fit(self, names: Sequence[str], series: Sequence[np.ndarray], kinds: Kinds) -> None:
        from scipy.linalg import qr

        values = np.concatenate(series)
        for at, (name, column) in enumerate(zip(names, values.T, strict=True)):
            if name in kinds.positive:
                self.positive[at] = True
                self.floor[at] = column[column > 0].min() if (column == 0).any() else 0
            if ends := kinds.limits.get(name):
                self.limits[:, at] = torch.tensor(ends, dtype=torch.float64)
            if turn := kinds.angles.get(name):
                self.turn[at] = turn
                if np.nanmax(column) - np.nanmin(column) < 1.1 * turn:
                    self.lowest[at] = -turn / 2 if np.nanmin(column) < -turn / 4 else 0
        if kinds.totals:
            totals = np.array([[total.get(name, 0) for name in names] for total in kinds.totals])
            require(
                np.linalg.matrix_rank(totals) == len(totals) < len(names),
                "The totals must be independent, and fewer than the variables.",
            )
            # A total replaces its largest part, which the others' errors disturb the least.
            sizes = np.nanstd(values, 0) * np.where(self.positive, 1e-3, 1)
            pivots = qr(totals * sizes, mode="r", pivoting=True)[1][: len(totals)].tolist()
            self.mixing[pivots] = torch.tensor(totals, dtype=torch.float64)
            self.unmixing.copy_(self.mixing.inverse())
            self.conserved[pivots], self.positive[pivots] = True, False
        values = np.concatenate([self.of_series(each) for each in series])
        mean, scale = np.nanmean(values, 0), np.nanstd(values, 0)
        for at in np.flatnonzero(self.conserved).tolist():
            scale[at] = np.nanstd(np.concatenate(series) * self.mixing[at].numpy(), 0).max()
        scale = np.where(self.turn > 0, self.turn.numpy() / (2 * np.pi), scale)
        steady = scale <= 1e-13 * np.abs(mean)
        self.mean.copy_(torch.from_numpy(mean))
        self.scale.copy_(torch.from_numpy(np.where(steady, np.where(mean, abs(mean), 1), scale)))

    def encode(self, state: Tensor) -> Tensor:
        values = state.double() @ self.mixing.T
        above = values + self.floor
        above = torch.where(above <= 0, (self.mean - _NEAR_NOTHING * self.scale).exp(), above)
        above = torch.where(self.positive, above, 1)
        return (torch.where(self.positive, above.log(), values) - self.mean) / self.scale

    def _unscaled(self, latent: Tensor) -> tuple[Tensor, Tensor]:
        """The totals and variables, and their derivatives by the latents."""
        values = torch.addcmul(self.mean, latent, self.scale)
        grown = (values * self.positive).exp()
        plain = torch.where(self.positive, (grown - self.floor).clamp(min=0), values)
        return plain, grown * self.scale

    def decode(self, latent: Tensor) -> Tensor:
        state = self._unscaled(latent)[0] @ self.unmixing.T
        turns = ((state - self.lowest) / self.turn).floor().nan_to_num(0, 0, 0)
        return (state - turns.detach() * self.turn).clamp(*self.limits)

    def state_rate(self, latent: Tensor, rate: Tensor) -> Tensor:
        values, slopes = self._unscaled(latent)
        shown = (self.limits[0] <= values) & (values <= self.limits[1])
        return (rate * slopes * shown) @ self.unmixing.T

    def of_series(self, states: np.ndarray) -> np.ndarray:
        """`encode` for readings (time, channel), with NaN where there is none, angles unwrapped."""
        states, turns = np.array(states, np.float64), self.turn.cpu().numpy()
        for at in np.flatnonzero(turns):
            seen = np.isfinite(states[:, at])
            states[seen, at] = np.unwrap(states[seen, at], period=turns[at])
        missing = ~np.isfinite(states)
        missing |= self.positive.cpu().numpy() & (states + self.floor.cpu().numpy() <= 0)
        given = torch.from_numpy(np.where(missing, 0, states)).to(self.mean.device)
        latent = self.encode(given).cpu().numpy()
        return np.where(missing @ (self.mixing.cpu().numpy() != 0).T, np.nan, latent)

    def features(self, varies: np.ndarray, input_zeros: np.ndarray) -> Features:
        """Of the latents and standardised inputs that vary. `input_zeros` are where 0 lies."""
        count = len(self.mean)
        rows: list[tuple[float, ...]] = []
        zeros = np.r_[-(self.mean / self.scale).numpy(), input_zeros]
        for at in np.flatnonzero(varies).tolist():
            if at < count and self.turn[at]:
                rows += [(at, 1, phase - zeros[at], 1, 0) for phase in (0, np.pi / 2)]
            elif at < count and self.positive[at]:
                rows.append((at, 0, 0, float(self.scale[at]), 0))
            else:
                rows.append((at, 0, 0, 1, -zeros[at] if abs(zeros[at]) < _NEAR_ZERO else 0))
        columns, turn, phase, stretch, shift = np.array(rows, np.float64).T
        divisors = (columns[:, None] == np.arange(count)) * self.positive.double().numpy()
        return Features(columns.astype(int), turn, phase, stretch, shift, divisors)
