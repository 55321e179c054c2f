"""The options that must be read before the parser can be built."""

import json
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from lit_node.runs.config import find_config, flattened, read_yaml
from lit_node.runs.vetting import vetted
from lit_node.support.errors import require


class Arguments:
    """A command's options, each as `--flag=value`, with every --config found and read."""

    def __init__(self, options: Sequence[str]) -> None:
        self.given = list(options)
        self.options: list[str] = []
        self.config_names: list[str] = []
        self.configs: list[dict[str, Any]] = []
        precision = ""
        for flag, value in _pairs(options):
            kept = []
            if flag == "--config" and value is not None:
                path = find_config(value)
                self.config_names.append(path.stem)
                self.configs.append(read_yaml(path))
                require(self.configs[-1], f"{path} holds no settings. Add some, or leave it out.")
                value, asked = str(path), flattened(self.configs[-1]).get("trainer.precision")
                # A hardware config's mixed precision is for speed, and a model's float64 is a need.
                if precision in ("64", "64-true") and str(asked).endswith("-mixed"):
                    kept = [f"--trainer.precision={precision}"]
                else:
                    precision = str(asked or precision)
            self.options += [flag] if value is None else [f"{flag}={value}"]
            self.options += kept
        self._find_own_modules()

    def value(self, flag: str) -> str | None:
        given = [
            option.partition("=")[2] for option in self.options if option.startswith(f"{flag}=")
        ]
        return given[-1] if given else None

    def configures(self, setting: str) -> bool:
        """Whether a config sets this dotted name, or anything under it."""
        keys = (key for config in self.configs for key in flattened(config))
        return any(f"{key}.".startswith(f"{setting}.") for key in keys)

    @property
    def asks_for_help(self) -> bool:
        return any(re.match(r"-h$|--(\S+\.)?help", each) for each in self.options)

    @property
    def only_prints(self) -> bool:
        return self.asks_for_help or any(each.startswith("--print_config") for each in self.options)

    def named(self) -> set[str]:
        """Every dotted name that the user has typed, here or in a config."""
        return set(re.findall(r"\w+(?:\.\w+)+", " ".join([*self.options, *map(str, self.configs)])))

    def after(self, stored: dict[str, Any]) -> list[str]:
        """The options, with stored settings as the defaults that they override."""
        return [f"--config={json.dumps(vetted(stored, self.named()))}", *self.options]

    def _find_own_modules(self) -> None:
        """Let a class that the user names, such as my_module.Func, come from the working folder.

        `python -m lit_node` looks there anyway, but the `lit-node` script does not. The folder goes
        last on the path, so that none of its files can hide an installed package.
        """
        values = [each.partition("=")[2] for each in self.options] + list(map(str, self.configs))
        modules = set(re.findall(r"(?<![\w./-])(\w+)(?:\.\w+)+", " ".join(values)))
        folder = str(Path.cwd())
        if folder not in sys.path and any(
            Path(f"{name}.py").is_file() or any(Path(name).glob("*.py")) for name in modules
        ):
            sys.path.append(folder)


def _pairs(options: Sequence[str]) -> Iterator[tuple[str, str | None]]:
    """Join each flag to its value. Several values after one flag make a list."""
    groups: list[list[str]] = []
    for option in options:
        takes_it = groups and groups[-1][0].startswith("-") and "=" not in groups[-1][0]
        if takes_it and not re.match(r"--|-[ch]$", option):
            groups[-1].append(option)
        else:
            groups.append([option])
    for first, *values in groups:
        flag, equals, value = first.partition("=")
        flag = "--config" if flag == "-c" else flag
        if equals or len(values) == 1:
            yield flag, value if equals else values[0]
        elif flag == "--config" and values:
            yield from ((flag, each) for each in values)
        else:
            # The shell turns an unquoted pattern into its files, and splits a name at its spaces.
            require(
                not (values and flag.endswith(("path", "dir", "output", "state", "sensors")))
                or flag == "--state",
                f"{flag} takes one value, and got {len(values)}. Put a pattern or a name that has "
                "spaces in quotes.",
            )
            yield flag, _listed(values) if values else None


def _listed(values: Sequence[str]) -> str:
    """`a b` and an unquoted `[a, b]` both give [a, b]."""
    text = " ".join(values)
    return text if text.startswith(("[", "{")) else f"[{', '.join(v.strip(',') for v in values)}]"
