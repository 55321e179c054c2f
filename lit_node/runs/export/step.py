"""One snapshot interval of a model, as an ONNX graph with a batch of any size."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor
from torch.overrides import TorchFunctionMode

from lit_node import __version__
from lit_node.model.model import Model
from lit_node.numerics import rosenbrock, sparse
from lit_node.runs.export.complex_parts import ComplexParts
from lit_node.runs.export.graph import Recorder, Unsupported, element_type, needed
from lit_node.support.errors import require

# Those of ONNX Runtime 1.14, of 2023.
_OPSET, _IR_VERSION = 18, 8
# What an argument is if the caller leaves it out.
_DEFAULTS = {"hidden": np.nan, "input_changes": 0}
# Protocol buffers hold less than 2 GiB.
MOST_BYTES = 2**31 - 2**27
# The dense inverse for this many unknowns takes 400 MB.
_MOST_SOLVED = 10_000


def _described(name: str, like: Tensor, shape: Any = None) -> onnx.ValueInfoProto:
    shape = list(like.shape) if shape is None else shape
    return helper.make_tensor_value_info(name, element_type(like.dtype), shape)


class _Solves(TorchFunctionMode):
    """Stands in for the parts of a step that are not a fixed sequence of tensor operations."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder
        self._matrices: dict[Any, tuple[Tensor, ...]] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is rosenbrock.solve:
            return self._adaptive(*args)
        if func is sparse.applied_on_host:
            return self._dense(*args)
        return func(*args, **(kwargs or {}))

    def _dense(self, work: sparse.OnArrays, values: Tensor) -> Tensor:
        """ONNX has no sparse solve, so the map along the points is stored as a matrix."""
        if not self.recorder.follows(values):
            return sparse.applied_on_host(work, values)
        axis = int(np.argmax(values.shape))
        lines = values.movedim(axis, -1)
        size, others = lines.shape[-1], lines.shape[:-1]
        require(
            size <= _MOST_SOLVED,
            f"This model solves for {size:,} values at once, and an ONNX file has room for "
            f"{_MOST_SOLVED:,}. Train on a coarser mesh, or run it from Python.",
        )
        if (work, values.shape) not in self._matrices:
            units = np.eye(size, dtype=np.float32).reshape(size, *[1] * len(others), size)
            units = np.moveaxis(np.broadcast_to(units, (size, *lines.shape)), -1, 1 + axis)
            found = np.moveaxis(work(units), 1 + axis, -1).reshape(size, -1, size)
            self._matrices[work, values.shape] = torch.tensor(found, dtype=values.dtype).unbind(1)
        pairs = zip(lines.reshape(-1, size), self._matrices[work, values.shape], strict=True)
        solved = torch.cat([line[None] @ matrix for line, matrix in pairs])
        return solved.view(lines.shape).movedim(-1, axis)

    def _adaptive(self, rate: Any, state: Tensor, rtol: float, atol: float, most: int) -> Tensor:
        recorder, at = self.recorder, torch.zeros(1, dtype=torch.float64)
        first = [at, state, at + 1]
        before, ends = ([torch.ones_like(each) for each in first] for _ in range(2))
        count, going = torch.tensor(most), torch.tensor(True)
        starts = [recorder.name(each) for each in (count, going, *first)]
        with recorder.subgraph() as nodes:
            inputs = [_described(recorder.follow(each), each) for each in (count, going, *before)]
            after = rosenbrock.attempt(rate, before[0], before[1], before[2], rtol, atol)
            outputs = [
                _described(recorder.node("Identity", recorder.name(each)), each)
                for each in ((after[0] < 1).reshape(()), *after)
            ]
        body = helper.make_graph(
            needed(nodes, [each.name for each in outputs])[0], "attempt", inputs, outputs
        )
        names = [recorder.follow(each) for each in ends]
        recorder.nodes.append(helper.make_node("Loop", starts, names, body=body))
        return torch.where(ends[0][:, None] >= 1, ends[1], torch.nan)


def _shown(model: Model) -> int:
    """The latent channels that a state gives back. Beyond a sensor's limits, it gives none."""
    coordinates = getattr(getattr(model.dynamics, "network", None), "coordinates", None)
    return 0 if coordinates and coordinates.limits.isfinite().any() else model.layout.channels


def _stepper(model: Model) -> Callable[[dict[str, Tensor]], dict[str, Tensor]]:
    dynamics, solver, field = model.dynamics, model.solver, model.dynamics.bind()
    interval, channels = model.statistics.interval[None], _shown(model)

    def step(given: dict[str, Tensor]) -> dict[str, Tensor]:
        inputs = given["inputs"].double() if "inputs" in given else None
        latent = dynamics.start(model.statistics.fill(given["state"]), inputs)
        if (hidden := given.get("hidden")) is not None:
            hidden = torch.where(hidden.isnan(), latent[..., channels:], hidden)
            latent = torch.cat([latent[..., :channels], hidden], -1)
        if "input_changes" in given:
            inputs = torch.cat([given["inputs"][:, None], given["input_changes"]], 1).double()
        substeps = solver.substeps(float(interval))
        latent = solver.advance(field, latent, given["time"], interval, substeps, inputs)
        results = {"next_state": model.masked(dynamics.decode(latent)).float()}
        return results | ({} if hidden is None else {"next_hidden": latent[..., channels:].float()})

    return step


def _arguments(model: Model, state: Tensor, inputs: Tensor | None) -> dict[str, Tensor]:
    given = {"state": state[None].float(), "time": torch.zeros(1, dtype=torch.float64)}
    if inputs is not None:
        given["inputs"] = inputs[None].float()
        if any(model.solver.smooth_inputs):
            given["input_changes"] = torch.zeros(1, 3, len(inputs))
    if hidden := model.layout.channels + getattr(model.dynamics, "hidden", 0) - _shown(model):
        given["hidden"] = torch.zeros(1, *state.shape[:-1], hidden)
    return given


@torch.no_grad()
def to_onnx(model: Model, state: Tensor, inputs: Tensor | None) -> onnx.ModelProto:
    """The step is recorded for this one example, and a Scan node repeats it over the batch."""
    if model.solver.is_adaptive and model.solver.method != "rosenbrock":
        raise Unsupported(f"is {model.solver.method}'s (give --model.solver rk4)")
    recorder, given, step = Recorder(), _arguments(model, state, inputs), _stepper(model)
    for name, value in given.items():
        recorder.follow(value, recorder.shaped(f"one_{name}", value.shape))
    with recorder, ComplexParts(recorder), _Solves(recorder):
        results = step(given)
    ends = [recorder.shaped(recorder.name(each), each.shape[1:]) for each in results.values()]
    nodes, used = needed(recorder.nodes, ends)
    given = {name: value for name, value in given.items() if f"one_{name}" in used}
    body = helper.make_graph(
        nodes,
        "step",
        [_described(f"one_{name}", value[0]) for name, value in given.items()],
        [_described(name, value[0]) for name, value in zip(ends, results.values(), strict=True)],
    )

    recorder.nodes, defaults, scanned = [], [], []
    for name, value in given.items():
        if name in _DEFAULTS:
            array = np.full(value.shape, _DEFAULTS[name], np.float32)
            defaults.append(numpy_helper.from_array(array, name))
            parts = recorder.node("Shape", "state", end=1), recorder.integers(*value.shape[1:])
            name = recorder.node("Expand", name, recorder.node("Concat", *parts, axis=0))
        scanned.append(name)
    scan = helper.make_node("Scan", scanned, [*results], body=body, num_scan_inputs=len(scanned))
    used.update(*(node.input for node in recorder.nodes))
    constants = [value for name, value in recorder.constants.items() if name in used]
    require(
        sum(len(each.raw_data) for each in constants) < MOST_BYTES,
        "This model is larger than the 2 GiB that an ONNX file can hold. Train on fewer points.",
    )
    arguments, outputs = (
        [_described(name, value, ["batch", *value.shape[1:]]) for name, value in each.items()]
        for each in (given, results)
    )
    exported = helper.make_model(
        helper.make_graph(
            [*recorder.nodes, scan], "lit_node", arguments, outputs, [*constants, *defaults]
        ),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="lit_node",
        producer_version=__version__,
    )
    layout = model.layout
    facts = {
        "interval": float(model.statistics.interval),
        "variables": layout.names,
        "inputs": layout.input_names,
        "axes": layout.geometry.axis_names,
        "units": layout.units,
    }
    helper.set_model_props(exported, {name: json.dumps(value) for name, value in facts.items()})
    return exported
