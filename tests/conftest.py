import os

os.environ |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "OMP_NUM_THREADS": "1"}

import hypothesis
import pytest
from helpers import TINY, command
from PIL import Image

hypothesis.settings.register_profile(
    "quick", max_examples=25, deadline=None, derandomize=True, database=None
)
hypothesis.settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    os.environ["LIT_NODE_CACHE"] = str(folder)
    for name in ("CONFIG", "CACHE", "DATA"):
        os.environ[f"WANDB_{name}_DIR"] = str(tmp_path_factory.mktemp("wandb"))
    return folder


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def blank_figures(monkeypatch):
    """Figures are built, but not rendered, which takes half the time of a small fit.

    Use it only where another test renders the same kinds of figure.
    """
    blank = Image.new("RGB", (1, 1))
    monkeypatch.setattr(
        "matplotlib.figure.Figure.savefig", lambda self, file, **_: blank.save(file, "png")
    )


@pytest.fixture(scope="session")
def run(cache, tmp_path_factory):
    """A finished run of vortex.yaml, shrunk, with W&B offline. Copy it before you change it."""
    folder = tmp_path_factory.mktemp("runs") / "vortex"
    command(
        f"fit --config vortex.yaml {TINY} --run_dir {folder} --trainer.max_epochs 3",
        "--model.derivative_epochs 2 --data.batches_per_epoch 150 --wandb.mode auto",
    )
    return folder
