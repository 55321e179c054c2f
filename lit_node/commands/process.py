"""Settings of the whole process, which only a command may change."""

import ctypes
import logging
import sys
import warnings

# The numbers of two of glibc's mallopt parameters, from malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# Free bytes that the heap may keep, and the largest block taken from it, which is glibc's maximum.
_KEPT_BYTES, _HEAP_BLOCK_BYTES = 2**28, 2**25


def tune_process() -> None:
    if sys.platform == "linux":
        # By default, glibc returns a network's freed activations to the kernel, and the next call
        # pays a page fault for each page of them.
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, _HEAP_BLOCK_BYTES)


def quieten() -> None:
    """Hide the libraries' messages about matters that a user of the commands cannot change."""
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
        ".*configure_optimizers` returned `None`",
        r"Detected call of `lr_scheduler.step\(\)`",
    ):
        warnings.filterwarnings("ignore", message)
