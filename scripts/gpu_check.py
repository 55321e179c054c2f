"""All that needs a GPU, in one command: the tests, the timings, and error against time."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Literal

import torch
from jsonargparse import auto_cli

from lit_node.runs.folder import RunFolder
from lit_node.support.terminal import percent, print_table

_ROOT = Path(__file__).parents[1]
# Each config, and the epochs between its validations, which take longer than an epoch does.
_TRAINED = {"vortex_paper": 5, "bfs_paper": 25}


def main(
    folder: Path = Path("runs/gpu"),
    parts: tuple[Literal["tests", "steps", "training"], ...] = ("tests", "steps", "training"),
    seconds: int = 120,
    sample: bool = False,
    device: str = "cuda",
) -> None:
    """
    Args:
        folder: Where the results go.
        parts: Which to run: the tests, the timing of training steps, and training against time.
        seconds: How long each of the paper's networks trains.
        sample: Use the coarse step flow. The full one needs DOLFINx, or its data in the cache.
        device: cpu tries the script itself out.
    """
    if device == "cuda" and not torch.cuda.is_available():
        sys.exit("There is no CUDA device here.")
    card = torch.cuda.get_device_name() if device == "cuda" else "CPU"
    steps = []
    if "tests" in parts:
        steps.append(["-m", "pytest", "-q", "-m", "gpu", f"{_ROOT}/tests/test_devices.py"])
    if "steps" in parts:
        options = [f"--device={device}", f"--folder={folder}", f"--sample={sample}"]
        steps.append([f"{_ROOT}/scripts/benchmark.py", "--rows=[gnn,cnn]", *options])
    for name, every in _TRAINED.items() if "training" in parts else ():
        coarse = sample and name == "bfs_paper"
        steps.append(
            [
                *("-m", "lit_node", "fit", f"--config={name}.yaml", "--config=a100.yaml"),
                *(["--data.simulator=lit_node.simulators.StepSample"] if coarse else []),
                *(f"--trainer.accelerator={device}", f"--trainer.max_time={{seconds: {seconds}}}"),
                *(f"--run_dir={folder / name}", "--wandb.mode=disabled", "--nudging.policies=[]"),
                *("--deim.every_n_epochs=0", "--baselines.modes=0", "--baselines.fallback=false"),
                *(f"--trainer.check_val_every_n_epoch={every}", "--trainer.limit_test_batches=1"),
            ]
        )
    # One failure should not waste the rest of the time on the machine.
    environment = os.environ | {"LIT_NODE_DEVICE": device}
    failed = [step for step in steps if subprocess.call([sys.executable, *step], env=environment)]
    rows = [
        [name, f"{row['epoch'] + 1:.0f}", f"{row['seconds']:.0f}", percent(row["val/mean_error"])]
        for name in _TRAINED
        for row in RunFolder(folder / name).metrics()
        if "seconds" in row and "val/mean_error" in row
    ]
    print_table(f"Training on {card}", ["config", "epochs", "seconds", "validation error"], rows)
    sys.exit(f"Failed: {failed}" if failed else 0)


if __name__ == "__main__":
    auto_cli(main, as_positional=False)
