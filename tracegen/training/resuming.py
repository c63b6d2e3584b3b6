"""Going on from the batch at which a run stopped."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lightning as L
import torch
from lightning.pytorch.callbacks import Timer

from tracegen.system.errors import InputError

_STAGES = ("ready", "started", "processed", "completed")


@dataclass(frozen=True)
class Position:
    """How far a run has come: its whole epochs, and the batches of the next one."""

    epochs: int
    batches: int

    @classmethod
    def of(cls, last: Path) -> "Position":
        """The position of the `last.ckpt` at `last`, which `read_checkpoint` has accepted."""
        checkpoint = torch.load(last, map_location="cpu", weights_only=True)
        if "loops" not in checkpoint:
            raise InputError(f"{last}: holds a model but no state of a run; train again without resume=true")
        progress = checkpoint["loops"]["fit_loop"]["epoch_loop.batch_progress"]
        if progress["is_last_batch"]:
            return cls(checkpoint["epoch"] + 1, 0)
        return cls(checkpoint["epoch"], progress["current"]["processed"])


class Resume(L.Callback):
    """Sets Lightning's loops to `position`, and gives every timer its whole duration again.

    Lightning itself would drop the rest of an epoch that was cut short, or repeat that epoch's first batches.
    """

    def __init__(self, position: Position) -> None:
        self.position = position

    def on_load_checkpoint(self, trainer: L.Trainer, learner: L.LightningModule, checkpoint: dict[str, Any]) -> None:
        """Take the loops and the timers out of the checkpoint, and stand at the start of the epoch."""
        for callback in trainer.callbacks:  # type: ignore[attr-defined]
            if isinstance(callback, Timer):
                checkpoint["callbacks"].pop(callback.state_key, None)
        loop, epochs = trainer.fit_loop, dict.fromkeys(_STAGES, self.position.epochs)
        loop.epoch_progress.load_state_dict({"total": epochs, "current": epochs})
        loop.epoch_loop.load_state_dict(checkpoint.pop("loops")["fit_loop"], "epoch_loop.")
        loop.epoch_loop.restarting = False
        batches = loop.epoch_loop.batch_progress
        batches.total.completed = batches.total.ready
        batches.reset_on_run()

    def on_train_start(self, trainer: L.Trainer, learner: L.LightningModule) -> None:
        """Pass over the batches that the optimiser has taken in. A resume's other settings may shorten the epoch."""
        done = min(self.position.batches, int(trainer.num_training_batches) - 1)
        done -= done % trainer.accumulate_grad_batches
        loop = trainer.fit_loop
        assert loop._combined_loader is not None
        for _ in range(done):  # each batch's crops follow from the random numbers that the earlier ones used
            next(loop._combined_loader)
        loop.epoch_loop.batch_progress.current.load_state_dict(dict.fromkeys(_STAGES, done))
        loop.epoch_loop.restarting = done > 0
        loop.epoch_loop.update_restart_stage()
