"""Lightning's Trainer, set up for a run."""

import logging
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import lightning as L
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import Checkpoint, ModelSummary, ProgressBar, RichProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment, SLURMEnvironment
from lightning.pytorch.utilities import rank_zero_only

from tracegen.system.errors import InputError, require_parameters
from tracegen.system.process import environment
from tracegen.training.saving import AtomicCheckpointIO, KeepBestAndLast
from tracegen.training.settings import is_one_process

_FIXED: dict[str, Any] = {
    "num_sanity_val_steps": 0,
    "reload_dataloaders_every_n_epochs": 1,
    "use_distributed_sampler": False,
    "enable_autolog_hparams": False,
}
_OURS = (
    *_FIXED, "callbacks", "plugins", "logger", "enable_checkpointing", "enable_model_summary", "enable_progress_bar",
)  # fmt: skip
_MONITORED = (
    "train_loss",
    "val_loss",
    "val_l1_macro_f1",
    "val_l2_macro_f1",
    "val_score",
    "learning_rate",
    "epoch",
    "step",
)
_HINTS = ".*(many workers|LeafSpec|GPU available but not used|`DataLoader`|srun|logs directory|logging interval).*"
"""Lightning's advice that does not apply here."""
_SLURM_REMEDY = "start it with `srun --ntasks-per-node=N` and trainer.devices=N, or use trainer=cpu or trainer=gpu"


def check_trainer_settings(settings: dict[str, Any]) -> None:
    """Refuse the keys that Lightning's Trainer does not take, and those that tracegen sets itself."""
    for group in {"logger", "callbacks"} & settings.keys():
        raise InputError(f"trainer.{group} is not a setting; choose {group}=NAME, which --help lists")
    require_parameters(L.Trainer, "trainer", settings, _OURS)


def make_trainer(
    settings: dict[str, Any], loggers: Sequence[Logger], callbacks: Sequence[L.Callback], keeper: KeepBestAndLast
) -> L.Trainer:
    """A Trainer with these arguments. `keeper` comes last, so `last.ckpt` has the other callbacks' latest state."""
    check_trainer_settings(settings)
    _check_monitors(callbacks)
    everything = [*callbacks, keeper]

    def has(kind: type) -> bool:
        return any(isinstance(callback, kind) for callback in everything)

    if sys.stderr.isatty() and not keeper.quiet and not has(ProgressBar):
        everything.append(RichProgressBar(console_kwargs={"stderr": True}))
    unvalidated: dict[str, Any] = {} if keeper.val else {"limit_val_batches": 0}
    defaults: dict[str, Any] = {"default_root_dir": keeper.out, **_FIXED}
    plugins: list[Any] = [AtomicCheckpointIO()]
    if is_one_process(settings) and _slurm_counts_only_tasks():
        plugins.append(LightningEnvironment())
    if is_one_process(settings) and "SLURM_PROCID" in os.environ:
        # Lightning takes Slurm's task number for a rank, and only rank 0 logs and prints.
        rank_zero_only.rank = 0  # type: ignore[attr-defined]
    try:
        trainer = L.Trainer(
            callbacks=everything,
            plugins=plugins,
            logger=False if settings.get("barebones") else list(loggers) or False,
            enable_checkpointing=has(Checkpoint),
            enable_model_summary=has(ModelSummary),
            enable_progress_bar=has(ProgressBar),
            **defaults | settings | unvalidated,
        )
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise InputError(f"Lightning refuses the trainer settings ({error}); try trainer=cpu") from None
    except RuntimeError:
        if not _slurm_counts_only_tasks():
            raise
        raise InputError(
            f"Slurm has --ntasks={os.environ['SLURM_NTASKS']}, but Lightning needs the tasks per node; {_SLURM_REMEDY}"
        ) from None
    if isinstance(cluster := getattr(trainer.strategy, "cluster_environment", None), SLURMEnvironment):
        try:
            cluster.validate_settings(trainer.num_devices, trainer.num_nodes)
        except ValueError as error:
            raise InputError(f"the trainer does not fit the Slurm job ({error}); {_SLURM_REMEDY}") from None
    return trainer


def _slurm_counts_only_tasks() -> bool:
    """Lightning refuses such a job, even for a single process, which needs nothing from Slurm."""
    return int(os.environ.get("SLURM_NTASKS", "1")) > 1 and "SLURM_NTASKS_PER_NODE" not in os.environ


def _check_monitors(callbacks: Sequence[L.Callback]) -> None:
    """A misspelt name would fail only after the first epoch. A user's own callback may log further names."""
    if all(type(callback).__module__.startswith(("lightning.", "tracegen.")) for callback in callbacks):
        for name in {getattr(callback, "monitor", None) for callback in callbacks} - {None, *_MONITORED}:
            raise InputError(f"a callback monitors {name}, which is not logged; choose from {', '.join(_MONITORED)}")


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Hide Lightning's hints, and undo its changes to the environment.

    It leaves its ranks there, where the next run of a sweep would take them for its own.
    """
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    with environment(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", _HINTS)
        yield
