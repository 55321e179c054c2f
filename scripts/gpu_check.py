"""All that needs a GPU, in one command: the tests, the timings, and error against time."""

import os
import subprocess
import sys
from pathlib import Path

import torch
from jsonargparse import auto_cli

from lit_node.runs.folder import RunFolder
from lit_node.support.terminal import percent, print_table

_ROOT = Path(__file__).parents[1]
# The sample needs no DOLFINx.
_TRAINED = {"vortex_paper": [], "bfs_paper": ["--data.simulator=lit_node.simulators.StepSample"]}


def main(folder: Path = Path("runs/gpu"), minutes: int = 2, device: str = "cuda") -> None:
    """
    Args:
        folder: For the results.
        minutes: To train each of the paper's networks for.
        device: cpu tries the script itself out.
    """
    if device == "cuda" and not torch.cuda.is_available():
        sys.exit("There is no CUDA device here.")
    card = torch.cuda.get_device_name() if device == "cuda" else "CPU"
    steps = [
        ["-m", "pytest", "-q", "-m", "gpu", f"{_ROOT}/tests/test_devices.py"],
        [
            f"{_ROOT}/scripts/benchmark.py",
            "--rows=[gnn,cnn]",
            f"--device={device}",
            f"--folder={folder}",
        ],
    ]
    for name, options in _TRAINED.items():
        steps.append(
            [
                *("-m", "lit_node", "fit", f"--config={name}.yaml", "--config=a100.yaml", *options),
                *(f"--trainer.accelerator={device}", f"--trainer.max_time={{minutes: {minutes}}}"),
                *(f"--run_dir={folder / name}", "--wandb.mode=disabled", "--nudging.policies=[]"),
                *("--deim.every_n_epochs=0", "--trainer.limit_test_batches=1"),
            ]
        )
    # One failure should not waste the rest of the time on the machine.
    environment = os.environ | {"LIT_NODE_DEVICE": device}
    failed = [step for step in steps if subprocess.call([sys.executable, *step], env=environment)]
    rows = [
        [name, f"{row['seconds']:.0f}", percent(row["val/mean_error"])]
        for name in _TRAINED
        for row in RunFolder(folder / name).metrics()
        if "seconds" in row and "val/mean_error" in row
    ]
    print_table(f"Training on {card}", ["config", "seconds", "validation error"], rows)
    sys.exit(f"Failed: {failed}" if failed else 0)


if __name__ == "__main__":
    auto_cli(main, as_positional=False)
