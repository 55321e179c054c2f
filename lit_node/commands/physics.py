"""What `fit` says of the user's physics, once the best model is known."""

from collections.abc import Sequence

from lit_node.data.trajectory import Trajectory
from lit_node.explain.parts import parts_of
from lit_node.model.model import Model
from lit_node.plots.maps import draw_parts
from lit_node.runs.folder import RunFolder
from lit_node.support.files import best_effort, save_figure
from lit_node.support.terminal import say


def report_physics(folder: RunFolder, model: Model, trajectories: Sequence[Trajectory]) -> None:
    parts = parts_of(model, trajectories)
    sentences = list(parts.sentences())
    say("\n".join(sentences))
    folder.update_summary(physics=parts.as_dict() | {"sentences": sentences})
    with best_effort("physics.png"):
        save_figure(draw_parts(parts, model.layout), folder.figure("physics"))
