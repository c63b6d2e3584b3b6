"""Scoring a model on traces."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tracegen.classify.calibration import assess, outcomes
from tracegen.classify.checkpoint import ModelMeta
from tracegen.classify.model import Model, Prediction
from tracegen.classify.scores import Confusion
from tracegen.corpus.index import Entry, common_source, load_steps
from tracegen.errors import InputError
from tracegen.labels.taxonomy import LEVELS
from tracegen.traces.launches import SURE_OF
from tracegen.traces.steps import Steps
from tracegen.traces.versions import FORMAT_VERSION

UNIT = {"bins": "bin", "launches": "launch"}


@dataclass(frozen=True)
class Evaluation:
    entries: Sequence[Entry]
    traces: Sequence[Steps]
    predictions: Sequence[Prediction]
    confusions: dict[tuple[str, str], Confusion]
    """By unit (`trace`, and `bin` or `launch`) and level (`l1`, `l2`)."""
    metrics: dict[str, Any]
    """The content of `metrics.json`."""

    def per_class(self) -> list[dict[str, Any]]:
        return [
            {
                "unit": unit,
                "level": level,
                "class": name,
                "support": int(confusion.support[i]),
                **{
                    score: round(float(getattr(confusion, score)[i]), 4) if confusion.support[i] else None
                    for score in ("precision", "recall", "f1")
                },
            }
            for (unit, level), confusion in self.confusions.items()
            for i, name in enumerate(LEVELS[level])
        ]

    def per_trace(self) -> list[dict[str, Any]]:
        rows = []
        for entry, trace, prediction in zip(self.entries, self.traces, self.predictions, strict=True):
            row: dict[str, Any] = {"path": entry.path, "group": entry.group, "source": entry.source}
            for (level, names), truth in zip(LEVELS.items(), trace.label, strict=True):
                row[f"true_{level}"] = names[truth] if truth >= 0 else ""
                row[level] = names[getattr(prediction.trace, level)]
                row[f"{level}_confidence"] = round(float(getattr(prediction.trace, f"{level}_confidence")), 4)
            rows.append(row | {"sure_of": SURE_OF[prediction.trace.sure_of]})
        return rows


def evaluate(model: Model, entries: Sequence[Entry], part: str = "all") -> Evaluation:
    meta = model.meta
    traces = load_steps(entries, meta.channel_set, meta.steps)
    if not any((trace.l1 >= 0).any() for trace in traces):
        raise InputError(f"the traces ({part}) have no labels to score against; label them with `tracegen predict`")
    predictions = model.predict(traces)
    metrics = _context(meta, entries, part)
    confusions = {}
    wholes, groups = [trace.label for trace in traces], [entry.group for entry in entries]
    for unit, truths, answers, counts in (
        ("trace", wholes, [p.trace for p in predictions], meta.trace_counts),
        (UNIT[meta.steps], traces, [p.steps for p in predictions], meta.step_counts),
    ):
        metrics[unit] = {}
        for level, names in LEVELS.items():
            truth, predicted = (np.hstack([getattr(x, level) for x in side]) for side in (truths, answers))
            key = f"{'trace' if unit == 'trace' else 'step'}.{level}"
            confidence = assess(*outcomes(key, traces, predictions, groups), meta.calibration[key].threshold)
            confusion = confusions[unit, level] = Confusion.of(truth, predicted, len(names))
            majority = int(np.argmax(counts[level]))
            metrics[unit][level] = (
                confusion.summary()
                | confidence
                | {
                    "majority": {"class": names[majority], **confusion.always(majority).summary()},
                    "untested": [
                        n for n, a, b in zip(names, counts[level], confusion.support, strict=True) if a and not b
                    ],
                    "untrained": [
                        n for n, a, b in zip(names, counts[level], confusion.support, strict=True) if b and not a
                    ],
                }
            )
    return Evaluation(entries, traces, predictions, confusions, metrics)


def _context(meta: ModelMeta, entries: Sequence[Entry], part: str) -> dict[str, Any]:
    source = common_source(entries)
    groups, paths = set(meta.training_groups), set(meta.training_traces)
    comparable = entries if source == meta.source else []
    trained_on = sum(entry.path in paths and entry.group in groups for entry in comparable)
    shared = sum(entry.group in groups for entry in comparable)
    warnings = {
        "The traces are simulated: these scores say nothing about a real GPU.": source == "simulated",
        "The model was trained on simulated traces.": meta.source == "simulated" != source,
        f"The model was trained on {trained_on} of these traces, so the scores are too high.": trained_on,
        f"{shared} of these traces share a group with training, so the scores are too high.": shared > trained_on,
    }
    return {
        "format_version": FORMAT_VERSION,
        "data": {
            "source": source,
            "root": str(entries[0].location.root.resolve()),
            "part": part,
            "n_traces": len(entries),
            "n_groups": len({entry.group for entry in entries}),
            "n_trained_on": trained_on,
            "n_sharing_a_training_group": shared,
        },
        "model": {
            "source": meta.source,
            "steps": meta.steps,
            "channels": meta.channel_set,
            "epoch": meta.epoch,
        },
        "warnings": [text for text, applies in warnings.items() if applies],
    }
