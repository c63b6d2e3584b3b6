"""Trying the trainer's settings on a model of one weight, since Lightning refuses some only once it trains."""

import warnings
from typing import Any

import lightning as L
import torch
from lightning.pytorch.plugins.environments import LightningEnvironment

from tracegen.system.errors import InputError
from tracegen.training.settings import is_one_process

_NOT_OF_THE_LOOP = ("accelerator", "strategy", "devices", "num_nodes", "precision", "sync_batchnorm", "max_epochs")


class _OneWeight(L.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.weight, self.trained = torch.nn.Parameter(torch.zeros(())), False

    def training_step(self, batch: int) -> torch.Tensor:
        self.trained = True
        self.trainer.should_stop |= batch > 0  # a stop at once would bypass the check of when to validate
        return self.weight * batch

    def validation_step(self, batch: int) -> None:
        pass

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters())


def refusal(settings: dict[str, Any], error: Exception) -> InputError:
    """The error for trainer settings that Lightning answered with `error`."""
    other_device = settings.get("accelerator", "cpu") != "cpu" or not is_one_process(settings)
    return InputError(
        f"Lightning refuses the trainer settings ({' '.join(str(error).split())}); "
        f"change or leave out one of {_listed(settings)}" + ", or try trainer=cpu" * other_device
    )


def rehearse(settings: dict[str, Any], train_batches: int, val_batches: int) -> None:
    """Refuse the `settings` with which Lightning cannot run an epoch of so many batches.

    Neither the network nor the data takes part, so whatever fails here is the settings' fault. Nothing is written.
    """
    epochs = settings["max_epochs"]
    settings = {key: value for key, value in settings.items() if key not in _NOT_OF_THE_LOOP}
    if settings.keys() <= {"gradient_clip_val"}:
        return
    model, unneeded = _OneWeight(), dict[str, Any]()
    if not val_batches:
        unneeded["limit_val_batches"] = 0
    if isinstance(settings.get("profiler"), str):  # it would print its report
        unneeded["profiler"] = None
    with warnings.catch_warnings(action="ignore"):
        try:
            trainer = L.Trainer(
                accelerator="cpu",
                plugins=[LightningEnvironment()],
                max_epochs=1,
                num_sanity_val_steps=0,
                logger=False,
                enable_checkpointing=False,
                enable_model_summary=False,
                enable_progress_bar=False,
                **settings | unneeded,
            )
            trainer.fit(model, range(train_batches), range(val_batches))
            trainer.validate(model, range(val_batches), verbose=False)
        except Exception as error:
            raise refusal(settings, error) from None
    if not model.trained:
        raise InputError(f"the trainer settings allow no training step; change or leave out one of {_listed(settings)}")
    if val_batches and (not trainer.limit_val_batches or (trainer.check_val_every_n_epoch or 0) > epochs):
        raise InputError(f"no epoch would be validated, so none could be the best; change one of {_listed(settings)}")


def _listed(settings: dict[str, Any]) -> str:
    return ", ".join(f"trainer.{key}={value}" for key, value in settings.items())
