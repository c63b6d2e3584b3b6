"""What a run records beside its checkpoints: its config, and its losses and scores after each epoch."""

import csv
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import lightning as L
import msgspec
import yaml
from lightning.pytorch.loggers import CSVLogger, Logger

from tracegen.files import write_text
from tracegen.networks.architectures.registry import config_of
from tracegen.networks.checkpoint import CONFIG, CURVES
from tracegen.training.module import Learner
from tracegen.training.settings import TrainSettings


@dataclass(frozen=True)
class Tracking:
    """The Lightning loggers and callbacks of a run, and the config to save with it."""

    loggers: Sequence[Logger] | None = None
    """None writes `metrics.csv` into the run's folder."""
    callbacks: Sequence[L.Callback] = ()
    config: str | None = None
    """The text of `config.yaml`. None writes the run's `TrainSettings`."""

    def loggers_for(self, out: Path) -> list[Logger]:
        """The loggers of a run in the folder `out`."""
        return [CSVLogger(out, name="", version="")] if self.loggers is None else list(self.loggers)

    def save_config(self, out: Path, settings: TrainSettings) -> None:
        """Write `config.yaml` into the folder `out`."""
        fields = vars(settings) | {"model": config_of(settings.model), "fit": asdict(settings.fit)}
        write_text(out / CONFIG, self.config or yaml.safe_dump(msgspec.to_builtins(fields, enc_hook=repr)))


class LogEpochs(L.Callback):
    """Gives every logger a row per epoch. It runs before `last.ckpt` is saved, so a kill leaves no gap in them."""

    def __init__(self, out: Path, epochs_done: int) -> None:
        # A CSVLogger deletes the file that it finds, so a resumed run has to log its earlier rows again.
        self.file, self.earlier = out / CURVES, []
        if epochs_done and self.file.exists():
            with self.file.open(newline="", errors="replace") as stream:
                rows = [row for row in csv.DictReader(stream) if None not in (*row, *row.values())]
            self.earlier = [row for row in rows if row.get("epoch") in ("", *map(str, range(epochs_done)))]

    def setup(self, trainer: L.Trainer, learner: L.LightningModule, stage: str) -> None:
        """Put the rows from before a resume back into `metrics.csv`."""
        for logger in trainer.loggers:
            if isinstance(logger, CSVLogger) and Path(logger.log_dir).resolve() == self.file.parent.resolve():
                for row in self.earlier:
                    logger.experiment.log_metrics(row, row.get("step"))
                logger.save()

    def on_train_epoch_end(self, trainer: L.Trainer, learner: L.LightningModule) -> None:
        """Log the epoch's losses and scores. As elsewhere in Lightning, `epoch` counts from 0."""
        assert isinstance(learner, Learner)
        row = {"epoch": trainer.current_epoch, **learner.finish_epoch()}
        for logger in trainer.loggers:
            logger.log_metrics(row, trainer.global_step)
            logger.save()
