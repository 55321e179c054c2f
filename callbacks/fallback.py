"""Keeping a reduced model when it predicts the validation data better than the network."""

import copy
import math
from typing import Any

from lightning import Callback, Trainer
from torch import nn

from lit_node.evaluation.reduced.fallback import reduced_model
from lit_node.model.model import Model
from lit_node.report.baselines import kept_sentence
from lit_node.runs import checkpoint as checkpoints
from lit_node.runs.checkpoint import KEY
from lit_node.support.files import write_durably
from lit_node.support.terminal import say

from .base import run_folder
from .baselines import Baselines
from .checkpoints import AtomicCheckpointIO


class Fallback(Callback):
    """The reduced model becomes best.ckpt, and the network's best epoch becomes network.ckpt.

    It acts before `Checkpoints` calibrates best.ckpt, since Lightning calls that callback last.
    """

    def __init__(self, baselines: Baselines) -> None:
        self.baselines = baselines

    def on_fit_start(self, trainer: Trainer, pl_module: Any) -> None:
        """A resumed run ranks its epochs against the network's best, as an unbroken one does."""
        folder = run_folder(trainer)
        if trainer.is_global_zero and "kept" in folder.summary:
            if folder.network.exists():
                write_durably(folder.best, folder.network.read_bytes())
                folder.network.unlink()
            folder.update_summary(kept=None)

    def on_fit_end(self, trainer: Trainer, pl_module: Any) -> None:
        folder, data, kind = run_folder(trainer), pl_module.data, pl_module.network_class
        # Whoever brings a network class, or physics, wants that model.
        own = checkpoints.class_path(kind).startswith("lit_node.networks.")
        own = own and not pl_module.network.physics
        wanted = self.baselines.fallback and own and trainer.is_global_zero
        # Training data that stands in for validation would favour whatever memorises it.
        held_out = all(case.split == "val" for case in data.val_cases)
        if not (wanted and held_out and folder.best.exists() and "val" in folder.summary):
            return
        error = folder.summary["val"]["mean_error"]
        error = math.inf if error is None else error
        tuned = self.baselines.tuned(pl_module.model, data)
        if tuned is None or error <= tuned.errors[tuned.best] or not trainer.enable_validation:
            return
        checkpoint = checkpoints.read_checkpoint(folder.best)
        network = checkpoints.restore(checkpoint, [kind]).to(trainer.strategy.root_device)
        reduced = reduced_model(tuned, network, data.val_cases)
        kept = {
            "model": "reduced" if reduced.beats(error) else "network",
            "val": {"network": error, "reduced": reduced.error},
            "settings": reduced.settings,
        }
        folder.update_summary(kept=kept)
        if reduced.beats(error):
            write_durably(folder.network, folder.best.read_bytes())
            stored = _with_model(checkpoint, reduced.model.to("cpu"), data.from_start)
            AtomicCheckpointIO().save_checkpoint(stored, folder.best)
        say(kept_sentence(kept))


def _with_model(checkpoint: dict[str, Any], model: Model, from_start: bool) -> dict[str, Any]:
    """The checkpoint's record of the data and the settings, with another model and no optimiser."""
    described, config = checkpoints.describe(model), copy.deepcopy(checkpoint[f"{KEY}_config"])
    config["model"] |= {"network": described["network"], "solver": model.solver.method}
    config["model"] |= {"substeps": None, "hidden_states": 0, "adjoint": False}
    config["data"]["from_start"] = from_start
    parts: Any = {"dynamics": model.dynamics, "modes": model.modes}
    return {
        **{key: value for key, value in checkpoint.items() if key.startswith((KEY, "epoch"))},
        KEY: described | {"fingerprint": checkpoint[KEY]["fingerprint"]},
        f"{KEY}_config": config,
        checkpoints.BLEW_UP: False,
        "state_dict": nn.ModuleDict(parts).state_dict(),
    }
