"""What a run records beside its checkpoints: its config, and its losses and scores after each epoch."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import lightning as L
from lightning.pytorch.loggers import CSVLogger, Logger

from tracegen.networks.checkpoint import BEST, CONFIG, CONFIG_MARK, CURVES, LAST, SPARE_CONFIG
from tracegen.system.console import notice
from tracegen.system.files import write_text
from tracegen.system.outputs import report_files, set_aside_result
from tracegen.training.module import Learner

_LOG_COLUMNS = {b"epoch", b"step", b"learning_rate", b"train_loss"}
_LOGS = ("tensorboard", "epochs")


@dataclass(frozen=True)
class Tracking:
    """The Lightning loggers and callbacks of a run, and the config to save with it."""

    loggers: Sequence[Logger] = ()
    callbacks: Sequence[L.Callback] = ()
    config: str = ""
    """The text of `config.yaml`."""

    def loggers_for(self, out: Path) -> list[Logger]:
        """The loggers of a run in the folder `out`, without one that would delete a `metrics.csv` of the user's."""
        kept = [logger for logger in self.loggers if not (_writes_into(out, logger) and _is_foreign(out / CURVES))]
        if len(kept) < len(self.loggers):
            notice(f"{out / CURVES} is not a log of tracegen's and stays as it is, so this run writes none.")
        return kept

    def save_config(self, out: Path) -> None:
        """Write the config into the folder `out`. A resumed run's earlier config is kept, if it differs."""
        path, text = _config_path(out), CONFIG_MARK + self.config
        if path.name != CONFIG:
            notice(f"{out / CONFIG} is not tracegen's and stays as it is. This run's config is {path.name}.")
        if path.exists() and path.read_text("utf-8", "replace") != text:
            notice("The settings differ from those of the earlier epochs.")
            set_aside_result(out, "config", lambda _: [path])
        write_text(path, text)


def _is_foreign(path: Path) -> bool:
    """Whether there is a config or a CSV log at `path` that tracegen did not write."""
    if not path.is_file():
        return path.exists()
    with path.open("rb") as stream:
        first = stream.readline(1 << 16).strip()
    return not (first == CONFIG_MARK.strip().encode() or set(first.split(b",")) >= _LOG_COLUMNS)


def _config_path(out: Path) -> Path:
    """Where the run in `out` keeps its config: `config.yaml`, unless a file of the user's has that name."""
    return out / (SPARE_CONFIG if _is_foreign(out / CONFIG) else CONFIG)


def set_aside_run(out: Path) -> None:
    """Move an earlier run in `out` to `out/earlier/N`. Its logs and scores go too, or they would pass for new."""
    set_aside_result(out, "run", _run_files)


def _run_files(out: Path) -> list[Path]:
    records = [path for path in (_config_path(out), out / CURVES) if path.exists() and not _is_foreign(path)]
    return [*report_files(out), *(out / name for name in (LAST, BEST, *(_LOGS if records else ()))), *records]


def _writes_into(out: Path, logger: Logger) -> bool:
    return isinstance(logger, CSVLogger) and Path(logger.log_dir).resolve() == out.resolve()


class LogEpochs(L.Callback):
    """Gives every logger a row per whole epoch. It runs before `last.ckpt` is saved, so a kill leaves no gap."""

    def __init__(self, out: Path, epochs_done: int) -> None:
        # A CSVLogger deletes the file that it finds, so a resumed run has to log its earlier rows again.
        self.file, self.earlier = out / CURVES, []
        if epochs_done and self.file.is_file():
            with self.file.open(newline="", errors="replace") as stream:
                rows = [row for row in csv.DictReader(stream) if None not in (*row, *row.values())]
            self.earlier = [row for row in rows if row.get("epoch") in ("", *map(str, range(epochs_done)))]

    def setup(self, trainer: L.Trainer, learner: L.LightningModule, stage: str) -> None:
        """Put the rows from before a resume back into `metrics.csv`."""
        for logger in trainer.loggers:
            if isinstance(logger, CSVLogger) and _writes_into(self.file.parent, logger):
                for row in self.earlier:
                    logger.experiment.log_metrics(row, row.get("step"))
                logger.save()

    def on_train_epoch_end(self, trainer: L.Trainer, learner: L.LightningModule) -> None:
        """Log the epoch's losses and scores. As elsewhere in Lightning, `epoch` counts from 0."""
        assert isinstance(learner, Learner)
        if not learner.epoch_is_whole:
            return
        row = {"epoch": trainer.current_epoch, **learner.finish_epoch()}
        for logger in trainer.loggers:
            logger.log_metrics(row, trainer.global_step)
            logger.save()
