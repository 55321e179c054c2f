"""Making a stored config safe to parse.

The parser imports every class that a config names, and importing runs code. A config that came
with someone else's checkpoint may therefore name only known classes, or ones that the user names.
"""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from lit_node import networks, simulators
from lit_node.support.errors import require

_OWN_CLASSES = {f"{m.__name__}.{name}" for m in (networks, simulators) for name in m.__all__}
_TORCH_AND_LIGHTNING = {
    *(f"torch.optim.{name}" for name in ("Adam", "AdamW", "SGD")),
    *(f"torch.optim.lr_scheduler.{n}" for n in ("CosineAnnealingLR", "ExponentialLR", "StepLR")),
    *(f"lightning.pytorch.callbacks.{name}" for name in ("EarlyStopping", "LearningRateMonitor")),
    "lightning.pytorch.strategies.DDPStrategy",
}
# The parser imports whatever these options name, in any spelling.
_CLASS_OPTIONS = {
    "network",
    "physics",
    "simulator",
    "callbacks",
    "logger",
    "plugins",
    "profiler",
    "strategy",
    "accelerator",
}
SECTIONS = (
    "trainer",
    "model",
    "data",
    "deim",
    "nudging",
    "baselines",
    "portraits",
    "explain",
    "wandb",
)


def vetted(stored: Mapping[str, Any], named: Collection[str]) -> dict[str, Any]:
    """A stored config, if parsing it imports only known classes and those in `named`."""
    allowed = _OWN_CLASSES | _TORCH_AND_LIGHTNING | set(named)

    def check(key: str, value: Any, names_class: bool) -> None:
        require(re.fullmatch(r"\w+", key), f"The stored config has a setting {key!r}. Remove it.")
        if isinstance(value, list):
            for item in value:
                check(key, item, names_class)
        elif isinstance(value, dict) and key not in ("cases", "hold"):
            if "class_path" in value or names_class:
                path = value.get("class_path")
                require(
                    isinstance(path, str) and path in allowed,
                    f"The stored config names the class {path!r}, which is not lit_node's own. "
                    "If you trust it, name it again in a --config or an option.",
                )
                require(
                    set(value) <= {"class_path", "init_args"}
                    and isinstance(value.get("init_args", {}), dict),
                    f"The stored config of {path} has more than init_args. Remove the rest.",
                )
                # Any option of a class that is not ours might itself take a class.
                foreign = path not in _OWN_CLASSES
                for name, each in value.get("init_args", {}).items():
                    check(str(name), each, foreign)
            else:
                for name, each in value.items():
                    check(str(name), each, name in _CLASS_OPTIONS)
        elif isinstance(value, str) and names_class:
            # A bare word imports nothing, unless it is also a file that the parser would read.
            require(
                value in allowed or (re.fullmatch(r"[\w/-]+", value) and not Path(value).exists()),
                f"The stored config sets {key} to {value!r}. If you trust it, name it again.",
            )

    for key, value in stored.items():
        if key in SECTIONS:
            require(isinstance(value, dict), f"The stored config's {key} is not a section.")
        else:
            known = key in ("seed_everything", "optimizer", "lr_scheduler")
            require(known, f"The stored config has an unknown section {key!r}. Remove it.")
        check(key, value, key not in SECTIONS)
    return dict(stored)
