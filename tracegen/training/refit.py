"""Training on all of a small corpus, with cross-validation in place of a validation part."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np

from tracegen.corpus.folds import cross_validation
from tracegen.corpus.index import Entry
from tracegen.errors import InputError
from tracegen.networks.calibration import calibrate
from tracegen.networks.checkpoint import BEST, set_aside_checkpoints, write_model
from tracegen.networks.model import Prediction
from tracegen.progress import notice
from tracegen.results import sole_writer
from tracegen.training.examples import load_examples
from tracegen.training.fitting import fit_in_memory
from tracegen.training.held_out import held_out_scores
from tracegen.training.settings import TrainSettings
from tracegen.training.tracking import Tracking


def train_on_all(
    entries: Sequence[Entry], folds: int, out: str | Path, settings: TrainSettings, tracking: Tracking | None = None
) -> Path:
    """Train on every trace into the folder `out`, and return the checkpoint's path.

    The confidence and the validation scores come from models that each left one fold out. Only the final training is
    logged. The checkpoint names its corpus without a path, so that it can be shared.
    """
    out, tracking = Path(out), tracking or Tracking()
    if tracking.callbacks:
        raise InputError("a run with folds= trains several models and takes no callbacks; leave out one of the two")
    settings.require_one_process("folds=")
    with sole_writer(out, "train"):
        return _train(entries, folds, out, settings, tracking)


def _train(entries: Sequence[Entry], folds: int, out: Path, settings: TrainSettings, tracking: Tracking) -> Path:
    corpus = load_examples(entries, settings)
    splits = cross_validation(corpus.entries, folds)
    held_out = corpus.only([entry for split in splits for entry in split.parts["test"]])
    predictions: list[Prediction] = []
    for number, split in enumerate(splits, 1):
        notice(f"Training without fold {number} of {folds}.")
        model = fit_in_memory(corpus.only(split.parts["train"] + split.parts["val"]), None, settings)
        predictions += model.predict(corpus.only(split.parts["test"]).traces)
    notice("Training on everything.")
    set_aside_checkpoints(out)
    tracking.save_config(out, settings)
    model = fit_in_memory(corpus, None, settings, Tracking(tracking.loggers_for(out)))

    calibration = calibrate(held_out.traces, predictions, held_out.groups, settings.fit.sure_accuracy)
    fold_of = np.repeat(np.arange(folds), [len(split.parts["test"]) for split in splits])
    scores = held_out_scores(held_out, predictions, fold_of, calibration, settings.fit.sure_accuracy)
    name = entries[0].location.root.resolve().name
    meta = msgspec.structs.replace(model.meta, calibration=calibration, validation=scores, corpus=name)
    write_model(out / BEST, meta, model.network)
    return out / BEST
