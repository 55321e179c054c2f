"""Windowed DEIM on the truth and on rollouts, and the scores that compare them."""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from lit_node.assimilation.nudging import Frame
from lit_node.data.layout import Layout
from lit_node.data.trajectory import Case
from lit_node.evaluation.evaluation import DEVICE_BLOCK
from lit_node.model.model import Model
from lit_node.numerics.integrate import VectorField
from lit_node.numerics.pod import Pod
from lit_node.numerics.points import interpolate
from lit_node.numerics.windows import DeimSettings, DeimTracker, Window, require_window_fits
from lit_node.support.precision import full_precision

TRUTH = "truth"
# The windows that `collapse` looks back over: enough that moving points have all moved on.
_COLLAPSE_SPAN = 8
# Rounding errs evenly within half a unit of the last place, so its RMS is 1 / sqrt(12) of a unit.
_ROUNDING = 0.3


class Diagnosis:
    """A watcher that runs windowed DEIM on each rollout's right-hand sides and on the truth's.

    Channels are divided by their deviations in the training data, so their units do not matter.
    It keeps each window's points and scores, but no more snapshots than one window holds. A
    rollout that blows up has no later windows.
    """

    def __init__(self, model: Model, case: Case, settings: DeimSettings) -> None:
        trajectory = case.trajectory
        require_window_fits(settings.window, len(trajectory))
        self.settings, self.times, self.layout = settings, trajectory.times, model.layout
        self.windows: dict[str, list[Window]] = defaultdict(list)
        self.scores: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        self._visited: dict[str, deque[Tensor]] = defaultdict(lambda: deque(maxlen=_COLLAPSE_SPAN))
        self._scale = model.statistics.scale
        self._true_rates = _on_device(trajectory.rates(), model.device)

        start = model.statistics.fill(torch.from_numpy(trajectory.states[0]).to(model.device))
        time = torch.tensor(self.times[:1])
        inputs = trajectory.input_tensor(slice(1))
        self._noise = model_round_off(model, start, time, inputs)
        stored = torch.from_numpy(trajectory.states[0]).dtype
        rounding = _ROUNDING * torch.finfo(stored).eps * start.cpu()
        scale = self._scale.cpu()
        if trajectory.true_rhs is None:
            noise = float((rounding / scale).norm()) / float(np.median(np.diff(self.times)))
        else:
            noise = _response(trajectory.true_rhs, start.cpu(), rounding, time, inputs, scale)
        self._trackers = {TRUTH: DeimTracker(settings, noise)}

    def __call__(self, index: int, truth: Tensor, frames: Mapping[str, Frame]) -> None:
        true_rate = next(self._true_rates).nan_to_num()
        rates = {TRUTH: true_rate} | {name: frame.rate for name, frame in frames.items()}
        for name, rate in rates.items():
            if name not in self._trackers:
                self._trackers[name] = DeimTracker(self.settings, self._noise)
            if found := self._trackers[name].push(rate / self._scale):
                self._score(name, *found)

    def _score(self, name: str, window: Window, pod: Pod) -> None:
        self.windows[name].append(window)
        self._visited[name].append(window.points)
        scores = {
            "significant_modes": window.significant,
            "effective_rank": effective_rank(window.singular_values),
            "collapse": collapse(list(self._visited[name])),
        }
        if name != TRUTH:
            true_points = self.windows[TRUTH][-1].points
            snapshots = self._trackers[TRUTH].recent.snapshots
            scores["point_distance"] = point_distance(self.layout, window.points, true_points)
            scores["interpolation_error"] = interpolation_error(pod.basis, window.points, snapshots)
        for key, value in scores.items():
            self.scores[name][key].append(value)

    def window_times(self, name: str) -> np.ndarray:
        """The time at which each window ends."""
        return self.times[[window.stop - 1 for window in self.windows[name]]]


def _on_device(snapshots: Iterator[Tensor], device: torch.device) -> Iterator[Tensor]:
    """A GPU gets them in blocks, since every copy makes it wait."""
    if device.type == "cpu":
        yield from snapshots
    while block := list(islice(snapshots, DEVICE_BLOCK)):
        yield from torch.stack(block).to(device)


def model_round_off(model: Model, state: Tensor, time: Tensor, inputs: Tensor | None) -> float:
    """The norm of the round-off in one of the model's standardised right-hand sides."""
    statistics = model.statistics
    rounding = _ROUNDING * torch.finfo(statistics.rate_scale.dtype).eps * (state - statistics.mean)
    inputs = None if inputs is None else inputs.to(model.device)
    with torch.no_grad(), full_precision(model.device):
        field = model.dynamics.bound_state_rate()
        return _response(field, state, rounding, time.to(model.device), inputs, statistics.scale)


def _response(
    field: VectorField,
    state: Tensor,
    size: Tensor,
    time: Tensor,
    inputs: Tensor | None,
    scale: Tensor,
) -> float:
    """How far the standardised field moves when the state gains white noise of this size."""
    noise = torch.randn(state.shape, generator=torch.Generator().manual_seed(0)).to(size) * size
    change = field((state + noise)[None], time, inputs) - field(state[None], time, inputs)
    return float((change / scale).nan_to_num().norm())


def effective_rank(singular_values: Tensor) -> float:
    """exp(-sum p log p), where p is each singular value's share of their sum.

    It is 1 for a single mode, and n for n equal ones.
    """
    shares = singular_values / singular_values.sum().clamp(min=1e-300)
    return float(torch.special.entr(shares).sum().exp())


def collapse(recent_points: list[Tensor]) -> float:
    """The share of consecutive windows' points that are repeats: 0 while the points keep moving."""
    points = torch.cat(recent_points)
    if len(recent_points) < _COLLAPSE_SPAN or not len(points):
        return np.nan
    return (1 - len(points.unique()) / len(points)) / (1 - 1 / len(recent_points))


def point_distance(layout: Layout, first: Tensor, second: Tensor) -> float:
    """The Chamfer distance: from a point to the other set's nearest, in domain lengths."""
    if not len(first) or not len(second):
        return np.nan
    geometry = layout.geometry
    distances = geometry.squared_distances(
        first // layout.channels, second // layout.channels
    ).sqrt()
    return float(distances.amin(0).mean() + distances.amin(1).mean()) / 2 / geometry.spacing(1)


def interpolation_error(basis: Tensor, points: Tensor, snapshots: Tensor) -> float:
    """|F - U (P'U)^+ P'F| / |F|: the error of DEIM with basis U and points P on snapshots F."""
    coefficients = interpolate(basis, points, snapshots[:, points].T)
    return float(
        torch.addmm(snapshots, coefficients.T, basis.T, alpha=-1).norm() / snapshots.norm()
    )
