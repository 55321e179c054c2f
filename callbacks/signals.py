"""Saving and stopping when a scheduler sends a signal."""

import signal
from typing import Any

import torch
from lightning import Callback, Trainer

from lit_node.support.ranks import all_rows
from lit_node.support.terminal import say

from .base import run_folder

_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGUSR1") if hasattr(signal, name)]


class StopOnSignal(Callback):
    """If any rank gets SIGTERM or SIGUSR1, all save at the next step and exit with 128 + signal.

    The handler only sets a flag. Lightning's own saves and broadcasts from within the handler,
    which hangs ranks of unequal speed, and it exits with 0.
    """

    def __init__(self) -> None:
        self.received = 0

    def _listen(self, trainer: Trainer, pl_module: Any) -> None:
        # Lightning has just set its handlers, and will put the original ones back.
        for number in _SIGNALS:
            signal.signal(number, lambda number, frame: setattr(self, "received", number))
        self.received = self.received or (signal.SIGTERM if trainer.received_sigterm else 0)

    on_train_start = on_test_start = _listen

    def _stop_if_asked(self, trainer: Trainer, save: bool = False) -> None:
        number = self.received
        if trainer.world_size > 1:
            number = int(
                all_rows(torch.tensor([number], device=trainer.strategy.root_device)).max()
            )
        if not number:
            return
        if save:
            trainer.save_checkpoint(run_folder(trainer).last, weights_only=False)
        if trainer.is_global_zero:
            say(f"Stopped by {signal.Signals(number).name}. The same command will go on from here.")
        trainer.strategy.barrier()
        raise SystemExit(128 + number)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._stop_if_asked(trainer)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, index: int
    ) -> None:
        # After its last batch, an epoch is validated and saved anyway.
        if not trainer.is_last_batch and (index + 1) % trainer.accumulate_grad_batches == 0:
            self._stop_if_asked(trainer, save=True)

    def on_test_batch_start(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        self._stop_if_asked(trainer)
