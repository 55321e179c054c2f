"""Train a Neural ODE, see where it fails, and correct it from a few sensors."""

from importlib import import_module
from pathlib import Path
from typing import Any

# In a conda environment, pip's torch would load a C++ library that is too old for SciPy.
import numpy  # noqa: F401

__version__ = "0.2.0"

# In a checkout, callbacks/ and configs/ lie beside the package; a wheel has them inside it.
if not (Path(__file__).parent / "configs").is_dir():
    __path__.append(str(Path(__file__).parent.parent))

# Imported on first use, so that `--help` does not wait for torch.
_PUBLIC = {
    "DataModule": "training.datamodule",
    "Forecast": "model.estimation.bands",
    "Grid": "data.geometry",
    "NeuralODE": "training.module",
    "Twin": "api.twin",
    "UserError": "support.errors",
    "assimilate": "api.assimilate",
    "deim_points": "numerics.points",
    "diagnose": "api.diagnose",
    "explain_model": "api.explain",
    "load": "runs.checkpoint",
    "place_sensors": "api.twin",
    "read": "readers",
    "windowed_deim": "numerics.windows",
}
__all__ = list(_PUBLIC)


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'lit_node' has no attribute {name!r}")
    return getattr(import_module(f"lit_node.{_PUBLIC[name]}"), name)
