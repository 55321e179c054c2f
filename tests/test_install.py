import os
import subprocess
import sys
import zipfile
from pathlib import Path

from helpers import ONE_CASE, QUIET, TINY, summary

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
