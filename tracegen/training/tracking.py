"""What a run records beside its checkpoints: its config, and its losses and scores after each epoch."""

import csv
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import lightning as L
import msgspec
import yaml
from lightning.pytorch.loggers import CSVLogger, Logger

from tracegen.networks.architectures.registry import config_of
from tracegen.networks.checkpoint import CONFIG, CONFIG_MARK, CURVES, config_path, is_foreign
from tracegen.system.console import notice
from tracegen.system.files import write_text
from tracegen.system.outputs import set_aside_result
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
        """The loggers of a run in the folder `out`, without one that would delete a `metrics.csv` of the user's."""
        loggers = [CSVLogger(out, name="", version="")] if self.loggers is None else self.loggers
        kept = [logger for logger in loggers if not (_writes_into(out, logger) and is_foreign(out / CURVES))]
        if len(kept) < len(loggers):
            notice(f"{out / CURVES} is not a log of tracegen's and stays as it is, so this run writes none.")
        return kept

    def save_config(self, out: Path, settings: TrainSettings) -> None:
        """Write the config into the folder `out`. A resumed run's earlier config is kept, if it differs."""
        fields = vars(settings) | {"model": config_of(settings.model), "fit": asdict(settings.fit)}
        text = CONFIG_MARK + (self.config or yaml.safe_dump(msgspec.to_builtins(fields, enc_hook=repr)))
        path = config_path(out)
        if path.name != CONFIG:
            notice(f"{out / CONFIG} is not tracegen's and stays as it is. This run's config is {path.name}.")
        if path.exists() and path.read_text("utf-8", "replace") != text:
            notice("The settings differ from those of the earlier epochs.")
            set_aside_result(out, "config", lambda _: [path])
        write_text(path, text)


def _writes_into(out: Path, logger: Logger) -> bool:
    return isinstance(logger, CSVLogger) and Path(logger.log_dir).resolve() == out.resolve()


class LogEpochs(L.Callback):
    """Gives every logger a row per epoch. It runs before `last.ckpt` is saved, so a kill leaves no gap in them."""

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
        row = {"epoch": trainer.current_epoch, **learner.finish_epoch()}
        for logger in trainer.loggers:
            logger.log_metrics(row, trainer.global_step)
            logger.save()
