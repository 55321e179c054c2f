"""An exported file, stepped by ONNX Runtime beside the model's own `rollout`."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime
import torch

from lit_node.data.trajectory import Trajectory
from lit_node.model.model import Model


class Agreement(NamedTuple):
    """The largest relative RMS difference of any variable, after one step and over `steps`."""

    one_step: float
    rollout: float
    steps: int
    arguments: list[str]


def compare(model: Model, file: Path, starts: Sequence[Trajectory], steps: int) -> Agreement:
    """One step from the first state of each of `starts`, and `steps` from that of the first."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, torch.get_num_threads()
    session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
    arguments = [
        each.name for each in (*session.get_inputs(), *session.get_overridable_initializers())
    ]

    def differences(start: Trajectory, count: int) -> np.ndarray:
        times = start.times[0] + np.arange(count + 1) * float(model.statistics.interval)
        inputs = model.inputs_at(start, times)
        given = {"state": start.states[:1].astype(np.float32)}
        if inputs is not None:
            inputs = inputs.astype(np.float32).astype(np.float64)
            pieces = model.solver.between(torch.tensor(times), torch.tensor(inputs)[None])
        with warnings.catch_warnings(action="ignore"):  # of gaps in the start, or of a blow-up
            expected = model.rollout(given["state"][0].astype(np.float64), times, inputs)[1:]
        found = []
        for row in range(count):
            given["time"] = times[row, None]
            if inputs is not None:
                given["inputs"] = inputs[row, None].astype(np.float32)
                if pieces.ndim == 4:
                    given["input_changes"] = pieces[:, row, 1:].float().numpy()
            results = session.run(None, {k: v for k, v in given.items() if k in arguments})
            given |= dict(zip(("state", "hidden"), results, strict=False))
            found.append(results[0][0])
        own, other = (np.reshape(x, (count, -1, model.layout.channels)) for x in (expected, found))
        # What the model does not give, outside its domain or after a blow-up, is not compared.
        seen = np.isfinite(own)
        misses, sizes = (np.square(np.where(seen, x, 0)).mean(1) for x in (other - own, own))
        sizes = np.maximum(sizes, model.statistics.scale.numpy() ** 2)
        return np.nan_to_num(np.sqrt(misses / sizes).max(1), nan=np.inf)[seen.any((1, 2))]

    long = differences(starts[0], steps)
    first = np.concatenate([long[:1], *(differences(each, 1) for each in starts[1:])])
    worst = float(first.max()) if len(first) else np.inf
    return Agreement(worst, float(long.max(initial=0)), len(long), arguments)
