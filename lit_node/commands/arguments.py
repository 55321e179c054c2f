"""The options that must be read before the parser can be."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from lit_node.runs.config import find_config, flattened, read_yaml
from lit_node.runs.vetting import vetted
from lit_node.support.errors import require


class Arguments:
    """A command's options, with each --config found and read."""

    def __init__(self, options: Sequence[str]) -> None:
        self.options: list[str] = []
        self.config_names: list[str] = []
        precision = ""
        for flag, value in _pairs(options):
            kept = []
            if flag in ("--config", "-c") and value is not None:
                path = find_config(value)
                self.config_names.append(path.stem)
                require(read_yaml(path), f"{path} holds no settings. Add some, or leave it out.")
                value, asked = str(path), flattened(read_yaml(path)).get("trainer.precision")
                # A hardware config's mixed precision is for speed, and a model's float64 is a need.
                if precision in ("64", "64-true") and str(asked).endswith("-mixed"):
                    kept = [f"--trainer.precision={precision}"]
                else:
                    precision = str(asked or precision)
            self.options += [flag] if value is None else [f"{flag}={value}"]
            self.options += kept

    def value(self, flag: str) -> str | None:
        given = [
            option.partition("=")[2] for option in self.options if option.startswith(f"{flag}=")
        ]
        return given[-1] if given else None

    @property
    def only_prints(self) -> bool:
        return any(re.match(r"-h$|--(\S+\.)?help|--print_config", each) for each in self.options)

    def named(self) -> set[str]:
        """Every dotted name that the user has typed, here or in a config."""
        configs = [each.partition("=")[2] for each in self.options if each.startswith("--config=")]
        texts = [*self.options, *(str(read_yaml(Path(path))) for path in configs)]
        return set(re.findall(r"\w+(?:\.\w+)+", " ".join(texts)))

    def after(self, stored: dict[str, Any]) -> list[str]:
        """The options, with stored settings as the defaults that they override."""
        return [f"--config={json.dumps(vetted(stored, self.named()))}", *self.options]


def _pairs(options: Sequence[str]) -> Iterator[tuple[str, str | None]]:
    """Join the options that are read before parsing to their values."""
    remaining = iter(options)
    for option in remaining:
        flag, equals, value = option.partition("=")
        if flag in ("--config", "-c", "--run_dir", "--ckpt_path", "--warm_start"):
            yield (
                flag.replace("-c", "--config") if flag == "-c" else flag,
                (value if equals else next(remaining, None)),
            )
        else:
            yield option, None
