import os
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

from helpers import ONE_CASE, QUIET, TINY, summary
from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parents[1]


def test_the_wheel_runs_beside_a_users_own_callbacks(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name.split("/")[0].split("-")[0] for name in wheel.namelist()} == {"lit_node"}
        wheel.extractall("site")
    Path("callbacks.py").write_text("raise RuntimeError('the wrong callbacks')")
    options = f"{TINY} {ONE_CASE} {QUIET} --trainer.max_epochs 1 --data.batches_per_epoch 2"
    result = subprocess.run(
        [sys.executable, "-m", "lit_node", "fit", "--config", "vortex.yaml", *options.split()],
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site")},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert "Warning" not in result.stderr
    assert summary("runs/vortex_1")["finished"]


def test_no_requirement_admits_a_release_that_is_unsafe_or_broken():
    """torch 2.9.1 has GHSA-63cw-57p8-fm3p. The others do not work with our NumPy or pandas."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    admitted = {each.name: each.specifier for each in map(Requirement, project["dependencies"])}
    bad = {"torch": "2.9.1", "cftime": "1.6.3", "meshio": "5.3.4", "openpyxl": "3.1.4"}
    assert [name for name in bad if name in admitted and bad[name] in admitted[name]] == []


def test_each_platform_has_one_pin_of_netcdf_and_macos_14_has_its_wheel():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = [Requirement(line.partition("#")[0]) for line in lines if line.startswith("netCDF4")]
    for platform in ("linux", "win32", "darwin"):
        (pin,) = (each for each in pins if each.marker.evaluate({"sys_platform": platform}))
        assert platform != "darwin" or "1.7.4" in pin.specifier
