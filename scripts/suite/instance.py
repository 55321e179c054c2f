"""One instance of a problem: where its files go, and which seeds and coefficients it takes."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import xarray as xr

T = TypeVar("T")
DATA_VARIABLE = "LIT_NODE_SUITE_DATA"


class Unavailable(Exception):
    """A row needs a file or a program that this machine lacks. The message says how to get it."""


@dataclass(frozen=True)
class Instance:
    """Methods are designed on a problem's design instance, and judged on its confirmation one.

    `tools` is the folder for other people's solvers, each in an environment of its own.
    """

    folder: Path
    confirmation: bool
    tools: Path

    def pick(self, design: T, confirmation: T) -> T:
        return confirmation if self.confirmation else design

    def random(self) -> np.random.Generator:
        return np.random.default_rng(self.pick(0, 1000))

    def write(
        self,
        fields: dict[str, Any],
        times: np.ndarray,
        axes: dict[str, np.ndarray],
        inputs: dict[str, np.ndarray] | None = None,
        name: str = "data.nc",
    ) -> None:
        """Fields are ([run,] time, *axes), and inputs have one value for each run."""
        dims = ("run", "time", *axes)
        variables = {key: (dims[-np.ndim(values) :], values) for key, values in fields.items()}
        variables |= {key: (("run",), values) for key, values in (inputs or {}).items()}
        xr.Dataset(variables, {"time": times, **axes}).to_netcdf(self.folder / name)


def others_file(name: str) -> Path:
    """A public data file, which the project does not ship."""
    folder = os.environ.get(DATA_VARIABLE)
    if not folder or not (file := Path(folder).expanduser() / name).exists():
        raise Unavailable(f"set {DATA_VARIABLE} to a folder that holds {name}")
    return file.resolve()
