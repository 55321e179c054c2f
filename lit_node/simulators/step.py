"""The backward-facing step of the DEIM paper (section 3.1.2) as a data set."""

from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from lit_node.data.layout import Layout
from lit_node.data.mesh import Mesh
from lit_node.data.trajectory import Case, Splits, Trajectory, held_out
from lit_node.readers import read
from lit_node.simulators.base import Simulator, cached
from lit_node.simulators.step_solver import Channel, StepFlow
from lit_node.support.errors import UserError, require, require_at_least, require_positive
from lit_node.support.terminal import track

SAMPLE = Path(__file__).with_name("step_sample.nc")
_UNITS = {"x": "m", "y": "m", "u": "m/s", "v": "m/s", "time": "s"}
# The time between snapshots, in step heights over the inlet speed.
INTERVAL = 0.2
# The inflow takes one such unit of time to rise from rest.
_RAMP_SNAPSHOTS = round(1 / INTERVAL)
# The length of `start_up` and `disturbed`: about one shedding period.
_UNSEEN_SNAPSHOTS = 51


class StepData(Simulator):
    """The first trajectory, `shedding`, is split in time. Any others are test cases."""

    def __init__(self, step_height: float, train_snapshots: int, val_snapshots: int) -> None:
        require_positive(step_height=step_height)
        require_at_least(2, train_snapshots=train_snapshots, val_snapshots=val_snapshots)
        self.seen, self.validated = train_snapshots, train_snapshots + val_snapshots
        self.probe = (step_height, step_height)
        self.zoom = ((-0.5 * step_height, 5 * step_height), (0, 2 * step_height))

    def split(self, trajectories: list[Trajectory], from_start: bool) -> Splits:
        shedding, *unseen = trajectories
        require(
            self.validated + 2 <= len(shedding),
            f"{len(shedding)} snapshots leave none to test on. Lower train_snapshots.",
        )
        parts = {
            "val": range(self.seen, self.validated),
            "test": range(self.validated, len(shedding)),
        }
        val, test = (
            held_out(shedding, k, rows, self.seen, from_start) for k, rows in parts.items()
        )
        return Splits(
            [shedding.between(0, self.seen)],
            [val],
            [test, *(Case(each, "test") for each in unseen)],
        )


class StepSample(StepData):
    """The coarse mesh's shedding flow, which ships with the package and needs no DOLFINx."""

    def __init__(self, train_snapshots: int = 320, val_snapshots: int = 80) -> None:
        super().__init__(0.0127, train_snapshots, val_snapshots)

    def trajectories(self) -> list[Trajectory]:
        return [replace(read(SAMPLE)[0], name="shedding")]


class BackwardStep(StepData):
    """Vortex shedding behind a step, computed with DOLFINx. Lengths are in step heights.

    Besides `shedding` it has two flows that training does not see: `start_up`, from the end of the
    inflow's ramp, and `disturbed`, the last state of `shedding` with an eddy added.

    Args:
        reynolds: Inlet speed x step height / viscosity. Shedding dies near 500.
        cell_size: The size of the mesh's cells in the shear layer.
        inlet_length: The channel's length before the step.
        length: Its length after the step.
        height: Its height after the step.
        steps_per_snapshot: Solver steps per snapshot, that is, per 0.2 step heights / speed.
        spin_up: Snapshots to discard before `shedding`.
        snapshots: Intervals in `shedding`.
        eddy: The added eddy's x, y, peak speed over the inlet speed, and radius.
        step_height: In metres.
        speed: At the inlet, in metres per second.
        train_snapshots: The first part of `shedding`.
        val_snapshots: The next part; the rest is the test.
    """

    def __init__(
        self,
        reynolds: float = 1000.0,
        cell_size: float = 0.0817,
        inlet_length: float = 2.0,
        length: float = 15.0,
        height: float = 3.0,
        steps_per_snapshot: int = 4,
        spin_up: int = 300,
        snapshots: int = 1000,
        eddy: tuple[float, float, float, float] = (4.0, 1.4, 0.4, 0.35),
        step_height: float = 0.0127,
        speed: float = 25.4,
        train_snapshots: int = 320,
        val_snapshots: int = 80,
    ) -> None:
        super().__init__(step_height, train_snapshots, val_snapshots)
        require_positive(reynolds=reynolds, inlet_length=inlet_length, length=length, speed=speed)
        require_at_least(0.01, cell_size=cell_size, eddy_radius=eddy[3])
        require_at_least(1.1, height=height)
        require_at_least(1, steps_per_snapshot=steps_per_snapshot)
        require_at_least(_RAMP_SNAPSHOTS + _UNSEEN_SNAPSHOTS, spin_up=spin_up)
        require_at_least(self.validated + 1, snapshots=snapshots)
        self.channel = Channel(float(inlet_length), float(length), float(height), float(cell_size))
        self.reynolds, self.steps_per_snapshot = float(reynolds), steps_per_snapshot
        self.spin_up, self.snapshots, self.eddy = spin_up, snapshots, eddy
        self.step_height, self.speed = step_height, speed

    def trajectories(self) -> list[Trajectory]:
        settings = {
            k: v for k, v in vars(self).items() if k not in ("seen", "validated", "probe", "zoom")
        }
        parameters = settings | {"flow": "step", "channel": asdict(self.channel)}
        solved: dict[str, Trajectory] = {}

        def solve(name: str) -> tuple:
            solved.update(solved or self._solve())
            return solved[name].layout, solved[name].times, solved[name].snapshots()

        return [
            cached(name, parameters | {"part": name}, lambda name=name: solve(name))  # type: ignore[misc]
            for name in ("shedding", "start_up", "disturbed")
        ]

    def _solve(self) -> dict[str, Trajectory]:
        require(
            find_spec("dolfinx") and find_spec("gmsh"),
            "This step flow is not in the cache, and computing it needs DOLFINx and gmsh. Run "
            "`make bfs`, which installs them from conda-forge, or train on the coarse sample with "
            "--config bfs_sample.yaml.",
        )
        flow = StepFlow(self.channel, 1 / self.reynolds, INTERVAL / self.steps_per_snapshot)
        end = self.spin_up + self.snapshots + 1
        total, states = end + _UNSEEN_SNAPSHOTS, [flow.run(0)]
        try:
            for index in track(range(1, total), "Simulating the step flow", total - 1):
                if index == end:
                    flow.disturb(*self.eddy)
                states.append(flow.run(INTERVAL))
        except FloatingPointError as error:
            raise UserError(
                f"The flow blew up at t = {flow.time:.3g} h/U. Lower reynolds or cell_size, or "
                "raise steps_per_snapshot."
            ) from error
        values = (np.array(states) * self.speed).astype(np.float32)
        layout = Layout(
            Mesh(flow.points * self.step_height, flow.triangles), ("u", "v"), units=_UNITS
        )
        times = np.arange(total) * INTERVAL * self.step_height / self.speed
        parts = {
            "shedding": values[self.spin_up : end],
            "start_up": values[_RAMP_SNAPSHOTS : _RAMP_SNAPSHOTS + _UNSEEN_SNAPSHOTS],
            "disturbed": values[end:],
        }
        return {
            name: Trajectory(name, times[: len(part)], part, layout) for name, part in parts.items()
        }
