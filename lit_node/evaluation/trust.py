"""The time from which a test case's free rollout would have been distrusted, with no truth."""

from collections import deque
from collections.abc import Mapping

from torch import Tensor

from lit_node.assimilation.nudging import Frame
from lit_node.data.trajectory import Case
from lit_node.model.estimation.bands import Bands
from lit_node.model.estimation.drift import DriftMonitor
from lit_node.model.estimation.forecast import flow_of, known_start
from lit_node.model.estimation.system import Verdict
from lit_node.model.model import Model


class Trust:
    """A watcher. The warning comes from the error bands, or from a stored run's own rule."""

    def __init__(self, model: Model, case: Case) -> None:
        self.model, self.trajectory = model.driven_by(case.trajectory), case.trajectory
        self._monitor = DriftMonitor(model, case.trajectory.times)
        self._start: Tensor | None = None

    def __call__(self, index: int, truth: Tensor, frames: Mapping[str, Frame]) -> None:
        if free := frames.get("free"):
            self._start = free.latents if index == 0 else self._start
            if self.model.calibration:
                self._monitor.see(index, free.state, free.rate)

    def verdict(self) -> Verdict | None:
        """None if the model has not been calibrated."""
        if self.model.error_model is None or self._start is None:
            return self._monitor.verdict()
        times, bands = self.trajectory.times, Bands(self.model)
        flow = flow_of(self.model, times, self.trajectory.input_tensor())
        start = known_start(flow, self._start, times[0])
        deque(bands.along(flow, start.vector, start.departures, times), maxlen=0)
        return bands.verdict()
