"""A twin in a file, and a repaired model as a run. Both hold tensors and plain values only."""

import io
import pickle
from collections.abc import Collection
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lit_node.model.dynamics import NeuralDynamics
from lit_node.model.estimation.cycling import Estimator, Stretch
from lit_node.model.estimation.flow import Flow, Inputs, Unknown
from lit_node.model.estimation.prior import Gaussian
from lit_node.model.estimation.readings import Readings
from lit_node.model.model import Model
from lit_node.numerics.integrate import Solver
from lit_node.runs.checkpoint import KEY, describe, restore, stored_config
from lit_node.runs.folder import RunFolder
from lit_node.support.errors import UserError, require
from lit_node.support.files import replacing, require_known_format, write_durably, write_text

_FORMAT, _PURPOSE = 1, "twin"
# The only classes that a twin's file can ask for.
_RECORDS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (Estimator, Stretch, Flow, Inputs, Unknown, Gaussian, Readings, Solver)
}


def _checkpoint(model: Model) -> dict[str, Any]:
    """What `restore` needs to make this model again."""
    require(
        isinstance(model.dynamics, NeuralDynamics),
        "Only a trained model can be stored, and this twin has a function.",
    )
    known = {"calibration": model.calibration, "error_model": model.error_model}
    parts = torch.nn.ModuleDict({"dynamics": model.dynamics, "modes": model.modes})  # type: ignore[dict-item]
    own = describe(model) | {name: asdict(value) for name, value in known.items() if value}
    return model.provenance | {
        KEY: model.provenance.get(KEY, {}) | own,
        "state_dict": {name: value.cpu() for name, value in parts.state_dict().items()},
    }


def save(estimator: Estimator, path: Path) -> None:
    models: list[Model] = []

    def plain(value: Any) -> Any:
        if isinstance(value, Model):
            if not any(value is each for each in models):
                models.append(value)
            return {"model": [each is value for each in models].index(True)}
        if type(value).__name__ in _RECORDS:
            own = {each.name: plain(getattr(value, each.name)) for each in fields(value)}
            return {"record": type(value).__name__, "fields": own}
        if isinstance(value, np.ndarray):
            return {"array": torch.from_numpy(value.copy())}
        if isinstance(value, list | tuple):
            return type(value)(map(plain, value))
        return value.item() if isinstance(value, np.generic) else value

    content = {f"{KEY}_twin": _FORMAT, "estimator": plain(estimator)}
    content["models"], content["forced"] = list(map(_checkpoint, models)), bool(models[0].forcing)
    with replacing(path, _PURPOSE) as draft, draft.open("wb") as stream:
        torch.save(content, stream)


def load(path: Path, forced: Model | None, classes: Collection[type]) -> Estimator:
    require(path.is_file(), f"There is no file {path}. Check the path.")
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError) as error:
        raise UserError(f"{path} is damaged. Use a file from Twin.save.") from error
    require(
        isinstance(content, dict) and f"{KEY}_twin" in content,
        f"{path} holds no twin. Use a file from Twin.save.",
    )
    require_known_format(content[f"{KEY}_twin"], path, _FORMAT)
    forcing = forced.forcing if forced else None
    require(
        forcing or not content["forced"],
        "This twin follows forcing fields. Give Twin.load a model.driven_by(trajectory) too.",
    )
    models = [replace(restore(each, classes), forcing=forcing) for each in content["models"]]
    for model in models:
        model.dynamics.requires_grad_(False)

    def rebuilt(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(map(rebuilt, value))
        if not isinstance(value, dict):
            return value
        if "record" in value:
            return _RECORDS[value["record"]](**{k: rebuilt(v) for k, v in value["fields"].items()})
        return value["array"].numpy() if "array" in value else models[value["model"]]

    return rebuilt(content["estimator"])


def save_run(model: Model, path: Path, amplitude: float) -> None:
    """A finished run with this model's weights, and the settings of the run that it came from.

    Its bands allow for the error `amplitude` that a repair may have left.
    """
    import yaml

    folder = RunFolder(path)
    folder.require_trainable()
    require(not folder.summary, f"{path} holds a run. Give a new folder.")
    if (known := model.error_model) and amplitude > known.amplitude:
        model = replace(
            model,
            error_model=replace(
                known, amplitude=amplitude, step=None, leads=[], widths=[], sizes=[]
            ),
        )
    checkpoint, content = _checkpoint(model), io.BytesIO()
    torch.save(checkpoint, content)
    folder.update_summary(finished=True, repaired=True)
    write_durably(folder.best, content.getbuffer())
    write_text(folder.config, yaml.safe_dump(stored_config(checkpoint), sort_keys=False))
