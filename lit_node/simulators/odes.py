"""The three systems of the XNODE paper (section 4)."""

from typing import ClassVar

import numpy as np
import torch
from scipy.integrate import solve_ivp
from scipy.stats import qmc
from torch import Tensor

from lit_node.data.geometry import Geometry
from lit_node.data.layout import Layout
from lit_node.data.trajectory import Case, Splits, Trajectory
from lit_node.simulators.base import Simulator
from lit_node.support.errors import require, require_at_least
from lit_node.support.terminal import DIMENSIONLESS

# Initial states that only the test sees.
_OTHER_STARTS = 2
# Validation runs after every epoch, so it takes only this many of the training starts.
_VALIDATED_STARTS = 3
# Tight enough that the data's error is far below any model's.
_RTOL, _ATOL = 1e-11, 1e-13


class OdeSystem(Simulator):
    """A small ODE system. As in the paper, all of each training trajectory is trained on.

    Validation scores the training trajectories halfway between their samples. The test scores the
    first training trajectory, and two from other initial states.

    Args:
        initial_states: The states that training trajectories start from. By default, the paper's.
        random_starts: More initial states to train from, spread over the system's usual range.
        seed: The seed of the Halton sequence that spreads them.
    """

    units: ClassVar[dict[str, str]] = {}
    names: tuple[str, ...]
    start: tuple[float, ...]
    end: float
    samples: int
    usual_range: tuple[tuple[float, ...], tuple[float, ...]]
    input_names: tuple[str, ...] = ()
    input_values: tuple[float, ...] = ()

    def __init__(
        self, initial_states: list[list[float]] | None = None, random_starts: int = 0, seed: int = 0
    ) -> None:
        require_at_least(0, random_starts=random_starts, seed=seed)
        starts, size = initial_states or [list(self.start)], len(self.names)
        require(
            all(len(start) == size and np.isfinite(start).all() for start in starts),
            f"Each initial state needs {size} numbers: {', '.join(self.names)}.",
        )
        low, high = np.array(self.usual_range)
        # The test's initial states come first in the sequence, whatever random_starts is.
        spread = low + (high - low) * qmc.Halton(size, seed=seed).random(
            _OTHER_STARTS + random_starts
        )
        self.starts, self.other_starts = [*starts, *spread[_OTHER_STARTS:]], spread[:_OTHER_STARTS]

    def rates(self, state: Tensor, inputs: Tensor | None) -> list[Tensor]:
        """The rate of each variable, for a state (variable, ...)."""
        raise NotImplementedError

    def rhs(self, states: Tensor, times: Tensor, inputs: Tensor | None) -> Tensor:
        return torch.stack(self.rates(states.T, inputs), 1)

    def _solve(self, kind: str, starts: np.ndarray, times: np.ndarray) -> list[Trajectory]:
        """Solve from every start with every value of the input, as one large system."""
        levels = np.tile(self.input_values, len(starts))[:, None]
        starts = np.repeat(starts, max(1, len(self.input_values)), 0)
        inputs = torch.tensor(levels) if self.input_names else None

        def rhs(time: float, flat: np.ndarray) -> np.ndarray:
            return (
                self.rhs(torch.tensor(flat).view(starts.shape), torch.zeros(1), inputs)
                .numpy()
                .ravel()
            )

        solved = solve_ivp(
            rhs, times[[0, -1]], starts.ravel(), "DOP853", times, rtol=_RTOL, atol=_ATOL
        )
        require(solved.success, "The system blows up from these initial states. Choose others.")
        units = dict.fromkeys(("time", *self.names), DIMENSIONLESS) | self.units
        layout = Layout(Geometry.single_point(), self.names, self.input_names, units)
        return [
            Trajectory(
                f"{kind}_{number}",
                times,
                np.ascontiguousarray(states.T),
                layout,
                np.tile(levels[number], (len(times), 1)) if self.input_names else None,
                self.rhs,
            )
            for number, states in enumerate(solved.y.reshape(*starts.shape, -1))
        ]

    def trajectories(self) -> list[Trajectory]:
        times = np.linspace(0, self.end, self.samples)
        train = self._solve("train", np.array(self.starts, float), times)
        return train + self._solve("other", self.other_starts, times)

    def split(self, trajectories: list[Trajectory], from_start: bool) -> Splits:
        train = [each for each in trajectories if each.name.startswith("train")]
        times = train[0].times
        between = np.r_[times[0], (times[1:] + times[:-1]) / 2]
        val = self._solve("train", np.array(self.starts[:_VALIDATED_STARTS], float), between)
        test = [
            Case(train[0], "train"),
            *(Case(each, "test") for each in trajectories[len(train) :]),
        ]
        return Splits(train, [Case(each, "val") for each in val], test)


class RcCircuit(OdeSystem):
    """Eq. 4, with R1 = 1, R2 = 2, C1 = 0.1 and C2 = 0.2. The paper omits V_in; it is 1.

    Args:
        input_voltages: Several make V_in a known input, with a trajectory for each.
    """

    units: ClassVar = {"V1": "V", "V2": "V", "time": "s"}
    names, start, end, samples = ("V1", "V2"), (0, 0), 10, 1000
    usual_range = ((0, 0), (2, 2))

    def __init__(
        self,
        initial_states: list[list[float]] | None = None,
        random_starts: int = 0,
        seed: int = 0,
        input_voltages: list[float] | None = None,
    ) -> None:
        super().__init__(initial_states, random_starts, seed)
        if input_voltages:
            self.input_names, self.input_values = ("V_in",), tuple(map(float, input_voltages))

    def rates(self, state: Tensor, inputs: Tensor | None) -> list[Tensor]:
        first, second = state
        supply = 1 if inputs is None else inputs[:, 0]
        return [(supply - first) / 0.1, (first - second) / 0.4]


class LotkaVolterra(OdeSystem):
    """Eq. 5, with r = 0.1, a = 0.02, s = 0.3 and b = 0.01."""

    names, start, end, samples = ("prey", "predators"), (40, 9), 50, 100
    usual_range = ((15, 2), (50, 11))

    def rates(self, state: Tensor, inputs: Tensor | None) -> list[Tensor]:
        prey, predators = state
        return [prey * (0.1 - 0.02 * predators), predators * (0.01 * prey - 0.3)]


class ChemicalReaction(OdeSystem):
    """Eq. 6, with k1 = 0.1 and k2 = 0.05."""

    names, start, end, samples = ("A", "B", "C", "D"), (1, 1, 0, 0), 100, 100
    usual_range = ((0, 0, 0, 0), (1.2, 1.2, 1, 1))

    def rates(self, state: Tensor, inputs: Tensor | None) -> list[Tensor]:
        a, b, c, _ = state
        forward, back = 0.1 * a * b, 0.05 * c
        return [-forward, back - forward, forward - back, forward]
