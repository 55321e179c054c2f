"""Settings of the whole process, which only a command may change."""

import ctypes
import logging
import sys
import warnings


def tune_process() -> None:
    if sys.platform == "linux":
        # glibc hands freed activations back to the kernel, and faults them in again at every call.
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 2**28)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)


def quieten() -> None:
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    for message in (
        ".*does not have many workers",
        "The number of training batches",
        ".*LeafSpec",
        r"\s*(Changing class_path|By default only one Jsonargparse)",
        "You have overridden .on_before_batch_transfer",
        "The `srun` command is available",
        "You're resuming from a checkpoint that ended",
        r"Using `DistributedSampler` with the dataloaders",
        ".*configure_optimizers` will be overridden",
        r"Detected call of `lr_scheduler.step\(\)`",
    ):
        warnings.filterwarnings("ignore", message)
