"""Scores of the answers that cross-validation gave, overall and by slice, as a checkpoint stores them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tracegen.evaluation.confusion import Confusion
from tracegen.labels.taxonomy import LEVELS
from tracegen.networks.answers import Prediction
from tracegen.networks.calibration import Calibration, assess, outcomes, step_curve
from tracegen.traces.recording import Ints
from tracegen.training.examples import Examples


def held_out_scores(
    held_out: Examples, predictions: Sequence[Prediction], folds: Ints, calibration: Calibration, accuracy: float
) -> dict[str, float]:
    """Scores per step of uncalibrated `predictions`. `folds` has each trace's fold. docs/formats.md lists the keys."""
    lengths = list(map(len, held_out.traces))
    group = np.repeat(np.unique(held_out.groups, return_inverse=True)[1], lengths)
    scores: dict[str, float | None] = {}
    for level, names in LEVELS.items():
        truth = np.hstack([getattr(trace, level) for trace in held_out.traces])
        answers = np.hstack([getattr(prediction.steps, level) for prediction in predictions])
        curve = calibration[f"step.{level}"]
        confidence, right, weight = outcomes(f"step.{level}", held_out.traces, predictions, held_out.groups)
        figures = assess(curve(confidence).astype(float), right, weight, curve.threshold)
        scores[f"{level}_macro_f1"] = Confusion.of(truth, answers, len(names)).macro_f1 or 0
        scores |= {f"{level}_{name}": value for name, value in figures.items()}
        sure = _sure_by_other_folds(level, held_out, predictions, folds, accuracy)
        for name, members in _slices(held_out).items():
            if not (own := members & (truth >= 0)).any():
                continue
            confusion = Confusion.of(truth[own], answers[own], len(names))
            figures = {"steps": int(own.sum()), "macro_f1": confusion.macro_f1, "accuracy": confusion.accuracy}
            for suffix, weight in (("", 1 / np.bincount(group[own])[group[own]]), ("_pooled", np.ones(own.sum()))):
                found = assess(sure[own].astype(float), (truth == answers)[own], weight, 1)
                figures |= {f"{key}{suffix}": found[key] for key in ("sure_share", "sure_accuracy")}
            scores |= {f"{level}_{key}_{name}": value for key, value in figures.items()}
    return {name: value for name, value in scores.items() if value is not None}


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
    """Whether each step's answer is sure, by a threshold that its own fold had no part in."""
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
