"""`export`: one snapshot interval of a trained model as an ONNX file."""

from pathlib import Path

import numpy as np
import torch
from lightning.pytorch.cli import LightningArgumentParser

from lit_node.commands.trained import TrainedRun
from lit_node.data.trajectory import Trajectory
from lit_node.support.errors import UserError, require
from lit_node.support.files import replacing
from lit_node.support.receipts import require_replaceable
from lit_node.support.terminal import say

_PURPOSE = "exported model"
# The states that a single step is compared from, and the steps of the long comparison.
_STARTS, _STEPS = 4, 100
# Single precision leaves under a tenth of this after one step. More is a fault, and not round-off.
_TOLERANCE = 1e-4


def _add_options(parser: LightningArgumentParser) -> None:
    parser.add_argument("--output", type=str, help="The file. By default, the run's model.onnx.")


def _starts(run: TrainedRun) -> list[Trajectory]:
    """States from all over the data, or the training mean if the data is not at hand."""
    model = run.model
    try:
        places = [(each, row) for each in run.data.trajectories for row in range(len(each))]
    except (UserError, OSError):
        say("The run's data cannot be read, so the check starts from the training mean.")
        inputs = getattr(model.dynamics.network, "input_mean", torch.zeros(0))
        count = len(model.layout.input_names)
        known = (inputs[:count].numpy() if len(inputs) >= count else np.ones(count))[None]
        state = model.statistics.mean_field[None].numpy()
        return [Trajectory("mean", np.zeros(1), state, model.layout, known if count else None)]
    picks = np.linspace(0, len(places), _STARTS, endpoint=False).astype(int)
    return [trajectory.between(row) for trajectory, row in (places[at] for at in picks)]


def export(options: list[str]) -> None:
    from lit_node.runs.export.check import compare
    from lit_node.runs.export.step import to_onnx

    run = TrainedRun.open("export", options, _add_options)
    output = run.app.config["output"]
    target = Path(output).expanduser() if output else run.folder.path / "model.onnx"
    require(target.suffix.lower() == ".onnx", f"Cannot export to {target}. End its name in .onnx.")
    require_replaceable(target, _PURPOSE)
    model = run.model.to("cpu")
    starts = _starts(run)
    inputs = starts[0].input_tensor()
    exported = to_onnx(
        model, torch.tensor(starts[0].states[0]), inputs if inputs is None else inputs[0]
    )
    with replacing(target, _PURPOSE) as draft:
        draft.write_bytes(exported.SerializeToString())
        found = compare(model, draft, starts, _STEPS)
        require(
            found.one_step < _TOLERANCE,
            f"The ONNX model differs from `rollout` by {found.one_step:.2g} after one step, so "
            "it was not written. Run the model from Python, with `lit_node.load`.",
        )
    say(
        f"{target} takes {', '.join(found.arguments)}, and steps "
        f"{float(model.statistics.interval):g} in time. In ONNX Runtime it differs from `rollout` "
        f"by {found.one_step:.1e} after one step, and by {found.rollout:.1e} over {found.steps}."
    )
