"""Checkpoints hold plain values and tensors, and loading one runs no code from it."""

import pickle
from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from lit_node import __version__, networks
from lit_node.data.layout import Layout
from lit_node.data.modes import PodModes
from lit_node.data.seen import Seen
from lit_node.data.statistics import Statistics
from lit_node.model.dynamics import NeuralDynamics
from lit_node.model.estimation.system import Calibration, ErrorModel
from lit_node.model.model import Model
from lit_node.model.physics import attach, dynamics_for
from lit_node.networks import Network
from lit_node.networks.foreign import Foreign
from lit_node.numerics.integrate import Solver
from lit_node.support.errors import UserError, require
from lit_node.support.files import require_known_format

KEY = "lit_node"
_FORMAT = 2
# The entry that says whether the validation rollout has blown up in every epoch so far.
BLEW_UP = f"{KEY}_blew_up"
# The names that format 1 gave to tensors, and today's.
_RENAMED = {
    "dynamics.statistics.patterns": "modes.basis",
    "dynamics.statistics.pattern_sizes": "modes.singular_values",
}


def class_path(kind: type) -> str:
    if getattr(networks, kind.__name__, None) is kind:
        return f"lit_node.networks.{kind.__name__}"
    return f"{kind.__module__}.{kind.__qualname__}"


def describe(model: Model) -> dict[str, Any]:
    """What `restore` needs besides the weights."""
    assert isinstance(model.dynamics, NeuralDynamics)
    network = model.dynamics.network
    kind = type(network.module if isinstance(network, Foreign) else network)
    return {
        "format": _FORMAT,
        "version": __version__,
        "network": {"class_path": class_path(kind), "init_args": network.settings},
        "hidden_states": model.dynamics.hidden,
        "layout": model.layout.to_dict(),
        "solver": asdict(model.solver),
    } | ({"physics": class_path(type(network.physics.module))} if network.physics else {})


def find_checkpoint(path: str | Path) -> Path:
    """A checkpoint file itself, or a run folder's best one."""
    path = Path(path).expanduser()
    file = path / "checkpoints" / "best.ckpt" if path.is_dir() else path
    require(file.is_file(), f"There is no checkpoint {file}. Check the path, or run `fit` first.")
    return file


def find_network(path: str | Path) -> Path:
    """`find_checkpoint`, but the trained network's if its run has kept a reduced model."""
    file = find_checkpoint(path)
    network = file.with_name("network.ckpt")
    return network if file.name == "best.ckpt" and network.is_file() else file


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    file = find_checkpoint(path)
    try:
        checkpoint = torch.load(file, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError) as error:
        raise UserError(
            f"{file} is damaged, or holds objects that could run code. Use a checkpoint from `fit`."
        ) from error
    require(
        isinstance(checkpoint, dict) and KEY in checkpoint,
        f"{file} is not a lit_node checkpoint. Use one from `fit`.",
    )
    require_known_format(checkpoint[KEY]["format"], file, _FORMAT)
    return migrated(checkpoint)


def migrated(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """The checkpoint, changed in place so that its tensors have today's names."""
    weights = checkpoint["state_dict"]
    for old, new in _RENAMED.items():
        if old in weights:
            weights[new] = weights.pop(old)
    return checkpoint


def stored_config(checkpoint: dict[str, Any]) -> dict[str, Any]:
    return checkpoint.get(f"{KEY}_config") or {}


def seen_by(checkpoint: dict[str, Any]) -> list[Seen]:
    """What the fit saw, and the fits that it was warm-started from. Format 1 has no record."""
    return [Seen.from_dict(each) for each in checkpoint.get(f"{KEY}_seen", [])]


def _physics(checkpoint: dict[str, Any], classes: Collection[type]) -> torch.nn.Module:
    wanted = checkpoint[KEY]["physics"]
    kind = next((each for each in classes if class_path(each) == wanted), None)
    if kind is None:
        raise UserError(
            f"This checkpoint needs the physics {wanted!r}. If you trust it, name it again: "
            "--model.physics CLASS_PATH, or load(path, classes=[TheClass])."
        )
    named = stored_config(checkpoint).get("model", {}).get("physics") or {}
    return kind(**named.get("init_args", {}))


def restore(checkpoint: dict[str, Any], classes: Collection[type] = ()) -> Model:
    stored = checkpoint[KEY]
    known = [*classes, *(getattr(networks, name) for name in networks.__all__)]
    wanted = stored["network"]["class_path"]
    kind = next((each for each in known if class_path(each) == wanted), None)
    if kind is None:
        raise UserError(
            f"This checkpoint's network, {wanted!r}, is not lit_node's own. If you trust it, name "
            "it again: --model.network CLASS_PATH, or load(path, classes=[TheClass])."
        )
    settings, hidden = stored["network"]["init_args"], stored["hidden_states"]
    if not issubclass(kind, Network):
        # Only the config knows how a foreign module was made.
        config = stored_config(checkpoint)
        settings = config.get("model", {}).get("network", {}).get("init_args", {})
    layout = Layout.from_dict(stored["layout"])
    with torch.random.fork_rng(devices=[]):
        network = kind(**settings)
        network = network if isinstance(network, Network) else Foreign(network)
        network.build(layout.with_hidden(hidden))
        if "physics" in stored:
            attach(_physics(checkpoint, classes), network, layout)
    dynamics = dynamics_for(network, Statistics(layout), hidden)
    modes, weights = PodModes(layout), checkpoint["state_dict"]
    parts = torch.nn.ModuleDict({"dynamics": dynamics, "modes": modes})
    if weights["dynamics.statistics.rate_scale"].dtype == torch.float64:
        parts.double()
    parts.load_state_dict(weights)
    calibration = Calibration(**stored["calibration"]) if "calibration" in stored else None
    solver = Solver(**stored["solver"])
    return Model(
        dynamics.eval(),
        layout,
        solver,
        dynamics.statistics,
        calibration,
        modes,
        error_model=ErrorModel(**stored["error_model"]) if "error_model" in stored else None,
        provenance={
            key: each for key, each in checkpoint.items() if key.startswith((KEY, "epoch"))
        },
    )


def load(path: str | Path, classes: Collection[type] = ()) -> Model:
    """The model in a checkpoint file, or a run folder's best one. It needs no data.

    Args:
        path: The run folder or checkpoint.
        classes: Network and physics classes of your own that the checkpoint may use.
    """
    model = restore(read_checkpoint(path), classes)
    model.dynamics.requires_grad_(False)
    return model
