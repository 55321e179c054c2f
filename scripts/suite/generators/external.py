"""Data from other people's solvers, each of which runs in an environment that is made for it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from filelock import FileLock

from suite.instance import Instance, Unavailable

_SCRIPTS = Path(__file__).parents[1] / "solvers"
_APEBENCH = ["apebench==0.1.1", "exponax==0.1.0", "jax==0.10.2"]
_DEDALUS = "dedalus=3.0.5"


def _python_in(environment: Path, *commands: list[str | Path]) -> Path:
    """The environment's interpreter. The commands make the environment, the first time."""
    environment.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{environment}.lock"):
        if not (done := environment / "installed").exists():
            shutil.rmtree(environment, ignore_errors=True)
            for command in commands:
                subprocess.run(command, check=True)
            done.touch()
    return environment / "bin" / "python"


def apebench(scenario: str, axes: int, instance: Instance) -> None:
    """data.nc has a scenario's 50 training trajectories, and test.nc its 30 test trajectories.

    The confirmation instance is the published one, and the design instance has other seeds.
    """
    home, raw = instance.tools / "apebench", instance.folder / "raw.npz"
    python = _python_in(
        home,
        [sys.executable, "-m", "venv", home],
        [home / "bin" / "python", "-m", "pip", "install", "--quiet", *_APEBENCH],
    )
    if not raw.exists():
        options = [f"--seed={instance.pick(1, 0)}", f"--starts={instance.folder / 'starts.npz'}"]
        script = _SCRIPTS / "apebench_data.py"
        subprocess.run([python, script, scenario, str(axes), raw, *options], check=True)
    with np.load(raw) as data:
        for split, name in ("train", "data.nc"), ("test", "test.nc"):
            channels = np.moveaxis(data[split], 2, 0)
            _, _, count, points, *_ = channels.shape
            x = np.arange(points) * data["length"] / points
            fields, grid = dict(zip("uv", channels, strict=False)), dict.fromkeys("xy"[:axes], x)
            instance.write(fields, np.arange(count) * data["interval"], grid, name=name)
    raw.unlink()


def rayleigh_benard(instance: Instance) -> None:
    home, raw = instance.tools / "dedalus", instance.folder / "raw.npz"
    conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), "")
    if not (conda or (home / "installed").exists()):
        raise Unavailable("Dedalus needs micromamba, mamba or conda")
    channel = ["--override-channels", "-c", "conda-forge"]
    python = _python_in(home, [conda, "create", "--yes", "--quiet", "-p", home, *channel, _DEDALUS])
    prandtl, width, seed = instance.pick((1.0, 3.0, 0), (0.7, 2.8, 1000))
    options = [f"--prandtl={prandtl}", f"--width={width}", f"--seed={seed}"]
    # Dedalus asks for one thread. It runs as one process, so MPI needs no network.
    alone = os.environ | {"OMP_NUM_THREADS": "1", "OMPI_MCA_btl": "self", "OMPI_MCA_pml": "ob1"}
    subprocess.run([python, _SCRIPTS / "convection_data.py", raw, *options], check=True, env=alone)
    with np.load(raw) as data:
        fields = dict(zip(("buoyancy", "u", "w"), np.moveaxis(data["frames"], 2, 0), strict=True))
        instance.write(fields, data["times"], {"x": data["x"], "z": data["z"]})
    raw.unlink()
