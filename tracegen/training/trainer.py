"""Lightning's Trainer, set up for a run, with the callback that saves its checkpoints."""

import logging
import math
import os
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import lightning as L
import msgspec
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import Checkpoint, EarlyStopping, ModelSummary, ProgressBar, RichProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment, SLURMEnvironment
from lightning.pytorch.plugins.io import TorchCheckpointIO
from lightning.pytorch.utilities import rank_zero_only

from tracegen.evaluation.basis import in_words
from tracegen.evaluation.items import Items
from tracegen.evaluation.validation import step_basis, to_validation
from tracegen.labels.taxonomy import LEVELS
from tracegen.networks.calibration import calibrate
from tracegen.networks.checkpoint import BEST, LAST, read_checkpoint, write_checkpoint, write_model
from tracegen.networks.meta import ModelMeta, encode_meta
from tracegen.networks.model import Model
from tracegen.system.console import notice
from tracegen.system.errors import InputError, require_parameters
from tracegen.system.outputs import report_files, set_aside_result
from tracegen.system.process import environment
from tracegen.training.examples import Examples
from tracegen.training.module import Learner, epoch_score, judged_level
from tracegen.training.rehearsal import refusal
from tracegen.training.settings import FitSettings, is_one_process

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
_HINTS = (
    ".*(many workers|LeafSpec|GPU available but not used|`DataLoader`|srun|logs directory|logging interval"
    r"|dataloader is not resumable|following callbacks: \['Timer'\]|Checkpoint directory).*"
)
"""Lightning's advice that does not apply here."""
_SLURM_REMEDY = "start it with `srun --ntasks-per-node=N` and trainer.devices=N, or use trainer=cpu or trainer=gpu"


class AtomicCheckpointIO(TorchCheckpointIO):
    """Makes Lightning write its checkpoints so that a kill never leaves half of one."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None) -> None:
        """Write `checkpoint` to `path` in one step."""
        write_checkpoint(Path(path), checkpoint)


def cannot_resume(last: Path, what: str, before: object, now: object) -> InputError:
    """The error for a resume whose setting `what` differs from the run's."""
    return InputError(
        f"{last}: was trained with {what} {before}, not {now}; "
        "repeat that run's experiment=, model= and other settings, which its config.yaml has, or leave out resume=true"
    )


class KeepBestAndLast(L.Callback):
    """Saves the best and the latest epoch, and stops after `fit.patience` epochs without a better score.

    Without a validation part, every epoch counts as the best. Lightning's own callback rewrites `last.ckpt` only when
    the score improves, and numbers its files when a folder is used twice. `last.ckpt` holds this class's name.

    An epoch that a limit cuts short goes into `last.ckpt`, and is judged only when a resume has finished it.
    """

    def __init__(
        self, out: Path, meta: ModelMeta, val: Examples | None, fit: FitSettings, *, resumed: bool, quiet: bool
    ) -> None:
        self.out, self.meta, self.val, self.fit, self.quiet = out, meta, val, fit, quiet
        self.basis = {
            level: step_basis(level, val.traces, val.groups, meta.step_counts[level]) for level in LEVELS if val
        }
        self.unscored = {f"{level}_macro_f1": why for level, basis in self.basis.items() if (why := basis["no_score"])}
        """Why the validation part gives no such score, by the score's name."""
        self.best = -math.inf
        if resumed and (out / BEST).exists() and "score" in (stored := read_checkpoint(out / BEST)[0].validation):
            self.best = epoch_score({name: stored[name] for name in stored.keys() - self.unscored}, fit.target)
        self.waited = 0
        self._outdates_report = resumed
        self._cut = False
        self._loss_so_far: list[float] = []
        """The mean and the weight of the training loss in an epoch that was cut short."""

    def state_dict(self) -> dict[str, Any]:
        """What `last.ckpt` keeps for a resume: the validated epochs since the best one, and a cut epoch's loss."""
        return {"waited": self.waited, "loss_so_far": self._loss_so_far}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Go on counting where the run stopped."""
        self.waited, self._loss_so_far = state_dict["waited"], state_dict.get("loss_so_far", [])

    def on_train_start(self, trainer: L.Trainer, learner: L.LightningModule) -> None:
        """A run that stopped early stays stopped when it is resumed."""
        assert isinstance(learner, Learner)
        if self._loss_so_far:
            mean, weight = self._loss_so_far
            learner.train_loss.mean_value += mean * weight
            learner.train_loss.weight += weight
            self._loss_so_far = []
        if self.waited >= self.fit.patience:
            trainer.should_stop = True
            notice(f"{self.out} has not improved for {self.waited} epochs; raise fit.patience to train further.")
        elif _out_of_patience(trainer):
            trainer.should_stop = True
            notice(f"{self.out} was stopped early by a callback; raise its patience to train further.")
        elif trainer.is_global_zero and self.val and not self.quiet:
            self._say_what_validation_rests_on()

    def on_train_batch_end(self, trainer: L.Trainer, learner: L.LightningModule, *_: Any) -> None:
        """Save a run that stops within an epoch, before other callbacks take that for the epoch's end."""
        assert isinstance(learner, Learner)
        if not learner.epoch_is_whole and trainer.fit_loop.epoch_loop.done:
            self._save_cut_epoch(trainer, learner)

    def on_train_epoch_end(self, trainer: L.Trainer, learner: L.LightningModule) -> None:
        """Save the epoch, report its scores, and decide whether to stop."""
        assert isinstance(learner, Learner)
        if not learner.epoch_is_whole:
            if not self._cut:
                self._save_cut_epoch(trainer, learner)
            return
        self._check_finite(learner)
        scores, learner.validation = learner.validation, {}
        self._set_aside_report(trainer)
        self.meta = msgspec.structs.replace(self.meta, epoch=trainer.current_epoch + 1, validation=scores)
        if self.val and not scores:  # the trainer's settings skip this epoch's validation
            trainer.save_checkpoint(self.out / LAST, weights_only=False)
            return
        score = scores["score"] if self.val else trainer.current_epoch
        improved = score > self.best
        self.best, self.waited = (score, 0) if improved else (self.best, self.waited + 1)
        if improved and trainer.is_global_zero:
            write_model(self.out / BEST, self._calibrated(self.meta, learner), learner.network)
        trainer.save_checkpoint(self.out / LAST, weights_only=False)
        trainer.should_stop |= self.waited >= self.fit.patience
        if trainer.is_global_zero and self.val and not self.quiet:
            figures = [
                f"{scores[key]:.3f} ({level.upper()})" for level in LEVELS if (key := f"{level}_macro_f1") in scores
            ]
            result = f"macro-F1 per step is {' and '.join(figures)}" if figures else f"loss is {scores['loss']:.3f}"
            notice(
                f"Epoch {self.meta.epoch}/{trainer.max_epochs}: validation {result}"
                + " (leaks)" * self.meta.validation_leaks
                + (", the best so far" if improved else ", stopping early" if trainer.should_stop else "")
            )

    def on_train_end(self, trainer: L.Trainer, learner: L.LightningModule) -> None:
        """Give a stopped run a model if it has no best epoch. That model has no score, so any epoch replaces it."""
        assert isinstance(learner, Learner)
        if self.meta.epoch == trainer.max_epochs or (self.val and self.best > -math.inf):
            return
        if self.val:
            trainer.validating = True
            trainer.fit_loop.epoch_loop.val_loop.run()
            trainer.training = True
            self._check_finite(learner)
        scores = {name: value for name, value in learner.validation.items() if name != "score"}
        if trainer.is_global_zero and (scores or not self.val):
            self._set_aside_report(trainer)
            meta = msgspec.structs.replace(self.meta, epoch=self.meta.epoch + self._cut, validation=scores)
            write_model(self.out / BEST, self._calibrated(meta, learner), learner.network)

    def on_fit_end(self, trainer: L.Trainer, learner: L.LightningModule) -> None:
        """Say so if a limit, and not a lack of progress, ended the run before its last epoch did."""
        assert trainer.max_epochs is not None
        if self.meta.epoch == trainer.max_epochs or not trainer.is_global_zero:
            return
        stoppers = trainer.early_stopping_callbacks
        if self.waited >= self.fit.patience or _out_of_patience(trainer) or any(s.stopped_epoch for s in stoppers):
            return
        by_steps = 0 <= trainer.max_steps <= trainer.global_step
        remedy = "repeat the command with resume=true" + " and a larger trainer.max_steps or none" * by_steps
        notice(
            f"{'trainer.max_steps' if by_steps else 'A timer or callback'} stopped training at step "
            f"{trainer.global_step}, with {self.meta.epoch} of {trainer.max_epochs} epochs complete."
            + ("" if self.quiet else f" To finish the run, {remedy}.")
        )

    def on_save_checkpoint(self, trainer: L.Trainer, learner: L.LightningModule, checkpoint: dict[str, Any]) -> None:
        """Add the meta, so that every checkpoint of the run loads as a model."""
        checkpoint["meta"] = encode_meta(self.meta)
        checkpoint["target"] = self.fit.target

    def on_load_checkpoint(self, trainer: L.Trainer, learner: L.LightningModule, checkpoint: dict[str, Any]) -> None:
        """Refuse a resume with another `fit.target`, whose scores could not be compared with the earlier ones."""
        if (target := checkpoint.get("target", self.fit.target)) != self.fit.target:
            raise cannot_resume(self.out / LAST, "fit.target", target, self.fit.target)

    def _say_what_validation_rests_on(self) -> None:
        for level, basis in self.basis.items():
            state = f"has no score: {basis['no_score']}" if basis["no_score"] else f"rests on {in_words(basis)}"
            notice(f"Validation at {level.upper()} {state}.")
        judged = judged_level(self.fit.target, [level for level, basis in self.basis.items() if not basis["no_score"]])
        if judged != self.fit.target:
            notice(f"The best epoch is chosen by {f'{judged.upper()} macro-F1' if judged else 'the loss'} instead.")

    def _save_cut_epoch(self, trainer: L.Trainer, learner: Learner) -> None:
        self._check_finite(learner)
        self._cut = True
        weight = trainer.strategy.reduce(learner.train_loss.weight.clone(), reduce_op="mean")
        self._loss_so_far = [float(learner.train_loss.compute()), float(weight)]
        trainer.save_checkpoint(self.out / LAST, weights_only=False)
        if not _out_of_patience(trainer):  # these would judge and save the epoch as if it were whole
            kept = [other for other in _callbacks(trainer) if not isinstance(other, Checkpoint | EarlyStopping)]
            trainer.callbacks = kept  # type: ignore[attr-defined]

    def _check_finite(self, learner: Learner) -> None:
        loss = learner.validation.get("loss", 0)
        if math.isnan(loss) or not all(weights.isfinite().all() for weights in learner.parameters()):
            raise InputError(f"training diverged in epoch {self.meta.epoch + 1}; lower fit.learning_rate")

    def _set_aside_report(self, trainer: L.Trainer) -> None:
        if self._outdates_report and trainer.is_global_zero:  # it would pass for that of the further epochs
            set_aside_result(self.out, "report", report_files)
            self._outdates_report = False

    def _calibrated(self, meta: ModelMeta, learner: Learner) -> ModelMeta:
        """The meta with its confidence curves, and with the intervals and counts of its validation scores."""
        if not self.val:
            return meta
        predictions = Model(meta, learner.network.eval()).predict(self.val.traces)
        learner.network.train()
        calibration = calibrate(self.val.traces, predictions, self.val.groups, self.fit.sure_accuracy)
        validation = dict(meta.validation)
        for level in LEVELS:
            validation |= to_validation(Items.of(f"step.{level}", self.val.traces, predictions, self.val.groups), {})
        return msgspec.structs.replace(meta, calibration=calibration, validation=validation)


def _callbacks(trainer: L.Trainer) -> list[L.Callback]:
    callbacks: list[L.Callback] = trainer.callbacks  # type: ignore[attr-defined]
    return callbacks


def _out_of_patience(trainer: L.Trainer) -> bool:
    return any(stopper.wait_count >= max(stopper.patience, 1) for stopper in trainer.early_stopping_callbacks)


def check_trainer_settings(settings: dict[str, Any]) -> None:
    """Refuse the keys that Lightning's Trainer does not take, and those that tracegen sets itself."""
    for group in {"logger", "callbacks"} & settings.keys():
        raise InputError(f"trainer.{group} is not a setting; choose {group}=NAME, which --help lists")
    require_parameters(L.Trainer, "trainer", settings, _OURS)
    if (precision := settings.get("precision")) in ("16-true", "bf16-true"):
        raise InputError(f"trainer.precision={precision} cannot hold the channels' values; use bf16-mixed or 32")


def make_trainer(
    settings: dict[str, Any], loggers: Sequence[Logger], callbacks: Sequence[L.Callback], keeper: KeepBestAndLast
) -> L.Trainer:
    """A Trainer with these arguments. `keeper` comes last, so `last.ckpt` has the other callbacks' latest state."""
    _check_monitors(callbacks, keeper.unscored)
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
    except (MisconfigurationException, TypeError, ValueError, AttributeError, ImportError) as error:
        raise refusal(settings, error) from None
    except RuntimeError:
        if not _slurm_counts_only_tasks():
            raise
        raise InputError(
            f"Slurm has --ntasks={os.environ['SLURM_NTASKS']}, but Lightning needs the tasks per node; {_SLURM_REMEDY}"
        ) from None
    _callbacks(trainer).sort(key=lambda callback: callback is keeper)  # Lightning appends the timer of `max_time`
    if isinstance(cluster := getattr(trainer.strategy, "cluster_environment", None), SLURMEnvironment):
        try:
            cluster.validate_settings(trainer.num_devices, trainer.num_nodes)
        except ValueError as error:
            raise InputError(f"the trainer does not fit the Slurm job ({error}); {_SLURM_REMEDY}") from None
    return trainer


def _slurm_counts_only_tasks() -> bool:
    """Lightning refuses such a job, even for a single process, which needs nothing from Slurm."""
    return int(os.environ.get("SLURM_NTASKS", "1")) > 1 and "SLURM_NTASKS_PER_NODE" not in os.environ


def _check_monitors(callbacks: Sequence[L.Callback], unscored: Mapping[str, str]) -> None:
    """A misspelt name would fail only after the first epoch. A user's own callback may log further names."""
    monitored = {getattr(callback, "monitor", None) for callback in callbacks}
    for key, reason in unscored.items():
        if f"val_{key}" in monitored:
            raise InputError(f"a callback monitors val_{key}, which has no value, as {reason}; monitor val_score")
    if all(type(callback).__module__.startswith(("lightning.", "tracegen.")) for callback in callbacks):
        for name in monitored - {None, *_MONITORED}:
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
