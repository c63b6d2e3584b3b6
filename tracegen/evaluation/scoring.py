"""Scoring a model on traces."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tracegen.corpus.failures import left_out_files, left_out_warning
from tracegen.corpus.index import Entry, common_source, load_steps
from tracegen.corpus.selection import with_channels
from tracegen.evaluation.basis import estimate_in, few_groups, in_words
from tracegen.evaluation.confusion import Confusion, can_score
from tracegen.evaluation.items import Items
from tracegen.evaluation.seen import Selection, select
from tracegen.labels.taxonomy import LEVELS
from tracegen.networks.meta import ModelMeta
from tracegen.networks.model import Model
from tracegen.networks.predictions import Prediction
from tracegen.system.errors import InputError
from tracegen.system.wording import counted
from tracegen.traces.launches import SURE_OF
from tracegen.traces.steps import Steps
from tracegen.traces.versions import FORMAT_VERSION

if TYPE_CHECKING:
    from tracegen.evaluation.importance import Importance

UNIT = {"bins": "bin", "launches": "launch"}


@dataclass(frozen=True)
class Evaluation:
    """A model's scores on some traces, with the traces and its predictions for them."""

    entries: Sequence[Entry]
    traces: Sequence[Steps]
    predictions: Sequence[Prediction]
    confusions: dict[tuple[str, str], Confusion]
    """By unit (`trace`, and `bin` or `launch`) and level (`l1`, `l2`)."""
    metrics: dict[str, Any]
    """The content of `metrics.json`."""
    seen: Sequence[str]
    """For each trace, `training` or `validation` if the model saw its group there, and otherwise empty."""
    importance: "Importance | None" = None
    """How far the scores fall without each channel, if that was asked for."""

    def __repr__(self) -> str:
        data, unit = self.metrics["data"], UNIT[self.metrics["model"]["steps"]]
        lines = [f"Evaluation on {data['n_traces']:,} {data['source']} traces ({self.part}), macro-F1 per {unit}:"]
        for level, scores in self.metrics[unit].items():
            why = scores["no_score"] or in_words(scores)
            lines.append(f"{level.upper()} {estimate_in(scores, 'macro_f1')}: {why}")
        return "<" + "\n ".join([*lines, *self.metrics["warnings"]]) + ">"

    @property
    def part(self) -> str:
        """The words for the scored traces that stand beside every score, such as `test` or `train, leaks`."""
        return str(self.metrics["data"]["part"] + ", leaks" * self.metrics["data"]["leaks"])

    @property
    def advice(self) -> str | None:
        """A pointer to cross-validation, if a held-out part has few groups."""
        held_out = self.metrics["data"]["part"] in ("test", "val")
        return few_groups([self.metrics[unit][level] for unit, level in self.confusions]) if held_out else None

    def per_class(self) -> list[dict[str, Any]]:
        """The rows of `per_class.csv`: each class's support, precision, recall and F1, if its level has a score."""
        return [
            {
                "unit": unit,
                "level": level,
                "class": name,
                "support": int(confusion.support[i]),
                **{
                    score: round(float(getattr(confusion, score)[i]), 4)
                    if confusion.support[i] and can_score(confusion.support)
                    else None
                    for score in ("precision", "recall", "f1")
                },
            }
            for (unit, level), confusion in self.confusions.items()
            for i, name in enumerate(LEVELS[level])
        ]

    def per_trace(self) -> list[dict[str, Any]]:
        """The rows of `predictions.csv`: each trace's true and predicted classes."""
        rows = []
        for entry, trace, prediction, seen in zip(self.entries, self.traces, self.predictions, self.seen, strict=True):
            row: dict[str, Any] = {"path": entry.path, "group": entry.group, "source": entry.source}
            for (level, names), truth in zip(LEVELS.items(), trace.label, strict=True):
                row[f"true_{level}"] = names[truth] if truth >= 0 else ""
                row[level] = names[getattr(prediction.trace, level)]
                row[f"{level}_confidence"] = round(float(getattr(prediction.trace, f"{level}_confidence")), 4)
            rows.append(row | {"sure_of": SURE_OF[prediction.trace.sure_of], "seen_in": seen})
        return rows


def evaluate(model: Model, corpus: Sequence[Entry], part: str) -> Evaluation:
    """Score a model on the traces of a `part` that `select` allows. Those without its channels are left out too."""
    meta, selection = model.meta, select(model.meta, corpus, part)
    entries = with_channels(selection.entries, meta.channel_set, meta.steps)
    traces = load_steps(entries, meta.channel_set, meta.steps)
    if not any((trace.l1 >= 0).any() for trace in traces):
        raise InputError(f"the traces ({part}) have no labels to score against; label them with `tracegen predict`")
    predictions = model.predict(traces)
    metrics = _context(meta, entries, selection)
    metrics["data"]["n_without_channels"] = len(selection.entries) - len(entries)
    confusions = {}
    groups = [entry.group for entry in entries]
    for kind, unit, counts, by_name in (
        ("trace", "trace", meta.trace_counts, np.array(list(map(_by_name, traces)))),
        ("step", UNIT[meta.steps], meta.step_counts, np.hstack([trace.by_name for trace in traces])),
    ):
        metrics[unit] = {}
        for level in LEVELS:
            items = Items.of(key := f"{kind}.{level}", traces, predictions, groups)
            confusions[unit, level] = items.confusion()
            metrics[unit][level] = _level_scores(items, counts[level], meta.calibration[key].threshold, by_name)
    return Evaluation(entries, traces, predictions, confusions, metrics, list(map(selection.seen_in, entries)))


def _level_scores(items: Items, trained: Sequence[int], threshold: float, by_name: NDArray[np.bool_]) -> dict[str, Any]:
    """One unit and level of `metrics.json`. `trained` has the training items of each class."""
    names, majority = LEVELS[items.level], int(np.argmax(trained))

    def beside_majority(some: Items) -> dict[str, Any]:
        basis = some.basis(trained)
        baseline = {"class": names[majority], **some.always(majority).scores(), "n": basis["n"]}
        if not any(trained):  # no training label has this level, so no class is the commonest
            baseline = dict.fromkeys(baseline)
        return {**some.scores(), **basis, "majority": baseline}

    origins = {"operator_or_declared": ~by_name, "name": by_name}
    return {
        **beside_majority(items),
        **items.calibration_error(),
        "threshold": threshold,
        **items.sure_scores(items.confidence >= threshold),
        "by_origin": {origin: beside_majority(items.only(chosen)) for origin, chosen in origins.items()},
        "untrained": list(compress(names, (items.confusion().support > 0) & (np.array(trained) == 0))),
    }


def _by_name(trace: Steps) -> bool:
    """Whether most of the time in the trace's dominant L1 class has its label from a name."""
    weight = trace.weight * (trace.l1 == trace.label.l1)
    return bool(2 * weight[trace.by_name].sum() > weight.sum())


def _context(meta: ModelMeta, entries: Sequence[Entry], selection: Selection) -> dict[str, Any]:
    source, seen = common_source(entries), selection.counts(entries)
    left_out = left_out_files(entries[0].location.root)
    lacking = {*left_out, *meta.left_out}
    dropped = (
        f"This leaves out {counted(sum(selection.left_out.values()), selection.part + ' trace')} of groups that the "
        "model saw: {training} in training and {validation} in validation."
    )
    leak = (
        "This leaks: the model was trained on {n_trained_on} of these traces, {n_sharing_a_training_group} share a "
        "group with its training, and {n_sharing_a_validation_group} with its validation."
    )
    warnings = {
        "The traces are simulated: these scores say nothing about a real GPU.": source == "simulated",
        "The model was trained on simulated traces.": meta.source == "simulated" != source,
        dropped.format_map(selection.left_out): any(selection.left_out.values()),
        leak.format_map(seen): seen["leaks"],
        left_out_warning(lacking): lacking,
    }
    return {
        "format_version": FORMAT_VERSION,
        "data": {
            "source": source,
            "root": entries[0].location.root.resolve().name,
            "part": selection.part,
            "n_traces": len(entries),
            "n_groups": len({entry.group for entry in entries}),
            **seen,
            "left_out": left_out,
        },
        "model": {
            "source": meta.source,
            "steps": meta.steps,
            "channels": meta.channel_set,
            "epoch": meta.epoch,
            "architecture": meta.architecture.name,
        },
        "warnings": [text for text, applies in warnings.items() if applies],
    }
