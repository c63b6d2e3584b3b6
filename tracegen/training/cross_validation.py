"""Training on all of a small corpus, with cross-validation in place of a validation part."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from tracegen.corpus.index import Entry
from tracegen.corpus.splits import cross_validation
from tracegen.evaluation.items import Items
from tracegen.evaluation.validation import to_validation
from tracegen.labels.taxonomy import LEVELS
from tracegen.networks.calibration import Calibration, calibrate, familiar_items, step_curve
from tracegen.networks.checkpoint import BEST, write_model
from tracegen.networks.predictions import Prediction
from tracegen.system.console import notice
from tracegen.system.errors import InputError
from tracegen.system.outputs import sole_writer
from tracegen.traces.recording import Ints
from tracegen.training.examples import Examples, load_examples
from tracegen.training.fine_tuning import better_of, unseen_for_folds
from tracegen.training.fitting import fit_in_memory
from tracegen.training.settings import TrainSettings
from tracegen.training.tracking import Tracking, set_aside_run


def train_on_all(entries: Sequence[Entry], folds: int, out: Path, settings: TrainSettings, tracking: Tracking) -> Path:
    """Train on every trace into the folder `out`, and return the checkpoint's path.

    The confidence and the validation scores come from models that each left one fold out. Only the final training is
    logged.
    """
    if tracking.callbacks:
        raise InputError("a run with folds= trains several models and takes no callbacks; leave out one of the two")
    settings.require_one_process("folds=")
    with sole_writer(out, "train"):
        corpus = load_examples(entries, settings)
        parent = settings.parent
        splits = cross_validation(unseen_for_folds(corpus.entries, parent, folds) if parent else corpus.entries, folds)
        held_out = corpus.only([entry for split in splits for entry in split.parts["test"]])
        in_folds = {entry.path for entry in held_out.entries}
        seen = [entry for entry in corpus.entries if entry.path not in in_folds]
        predictions: list[Prediction] = []
        for number, split in enumerate(splits, 1):
            notice(f"Training without fold {number} of {folds}.")
            model = fit_in_memory(corpus.only(split.parts["train"] + split.parts["val"] + seen), None, settings)
            predictions += model.predict(corpus.only(split.parts["test"]).traces)
        notice("Training on everything.")
        set_aside_run(out)
        tracking.save_config(out)
        model = fit_in_memory(corpus, None, settings, tracking.loggers_for(out))
        if parent:
            model, predictions = better_of(model, predictions, parent, held_out, settings.fit.target)

        calibration = calibrate(held_out.traces, predictions, held_out.groups, settings.fit.sure_accuracy)
        fold_of = np.repeat(np.arange(folds), [len(split.parts["test"]) for split in splits])
        scores = held_out_scores(held_out, predictions, fold_of, calibration, settings.fit.sure_accuracy)
        meta = msgspec.structs.replace(model.meta, calibration=calibration, validation=scores)
        write_model(out / BEST, meta, model.network)
    return out / BEST


def held_out_scores(
    held_out: Examples, predictions: Sequence[Prediction], folds: Ints, calibration: Calibration, accuracy: float
) -> dict[str, float]:
    """Scores per step of uncalibrated `predictions`. `folds` has each trace's fold. docs/reference.md has the keys."""
    scores: dict[str, float] = {}
    for level in LEVELS:
        items = Items.of(key := f"step.{level}", held_out.traces, predictions, held_out.groups)
        curve, familiar = calibration[key], familiar_items(key, predictions)
        items = replace(items, confidence=np.where(familiar, curve(items.confidence), items.confidence))
        sure = familiar & _sure_by_other_folds(level, held_out, predictions, folds, accuracy)
        figures = {**items.calibration_error(), "threshold": curve.threshold, **_sure_scores(items, sure)}
        by_fold = [items.only(folds[items.trace] == fold).confusion().macro_f1 for fold in np.unique(folds)]
        if scored := [score for score in by_fold if score is not None]:
            figures["mean_of_folds_macro_f1"] = float(np.mean(scored))
        scores |= to_validation(items, figures)
        for name, members in _slices(held_out).items():
            if ((some := items.only(members)).truth >= 0).any():
                scores |= to_validation(some, _sure_scores(some, sure), name)
    return scores


def _sure_scores(items: Items, sure: NDArray[np.bool_]) -> dict[str, float | None]:
    """The figures of the sure answers with each group weighing the same, and as `NAME_pooled` with each step."""
    return items.sure_scores(sure, pooled=False) | items.sure_scores(sure, suffix="_pooled")


def _slices(held_out: Examples) -> dict[str, NDArray[np.bool_]]:
    """The steps of each origin of labels and of each GPU vendor, where there are several."""
    by_name = np.hstack([trace.by_name for trace in held_out.traces])
    slices = {"operator_or_declared": ~by_name, "name": by_name} if by_name.any() else {}
    vendors = [entry.vendor for entry in held_out.entries]
    for vendor in sorted(set(vendors)) if len(set(vendors)) > 1 else ():
        slices[f"vendor_{vendor}"] = np.repeat(np.equal(vendors, vendor), list(map(len, held_out.traces)))
    return slices


def _sure_by_other_folds(
    level: str, held_out: Examples, predictions: Sequence[Prediction], folds: Ints, accuracy: float
) -> NDArray[np.bool_]:
    """Whether each step's answer is confident enough, by a threshold that its own fold had no part in."""
    curves = {}
    for fold in np.unique(folds):
        others = np.flatnonzero(folds != fold)
        traces, groups = [held_out.traces[i] for i in others], [held_out.entries[i].group for i in others]
        curves[fold] = step_curve(level, traces, [predictions[i] for i in others], groups, accuracy)
    return np.hstack(
        [
            curves[fold](getattr(prediction.steps, f"{level}_confidence")) >= curves[fold].threshold
            for fold, prediction in zip(folds, predictions, strict=True)
        ]
    )
