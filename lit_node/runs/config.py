"""Finding and reading configs."""

from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from lit_node.support.errors import UserError, require


def shipped() -> Path:
    return Path(str(files("lit_node.configs").joinpath("vortex.yaml"))).parent


def find_config(name: str) -> Path:
    """A path if that file exists, otherwise a shipped config."""
    path = Path(name).expanduser()
    if path.is_file():
        return path
    own = {each.name: each for each in sorted(shipped().glob("*.yaml"))}
    found = own.get(name) or own.get(f"{name}.yaml")
    if found is None:
        raise UserError(f"There is no config {name}. Give a path, or one of {', '.join(own)}.")
    return found


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        # Given bytes, PyYAML honours a byte order mark.
        content = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    require(isinstance(content or {}, dict), f"{path} must hold `name: value` settings.")
    return content or {}


def flattened(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in config.items():
        nested = isinstance(value, dict) and value
        flat |= flattened(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value}
    return flat
