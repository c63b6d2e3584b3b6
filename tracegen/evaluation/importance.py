"""How much a model's score depends on each channel, and on each family of channels.

The traces are scored again with the channel's values shuffled among them, which takes away what it says about the
class. Making it missing would also blame a constant channel, since the features derived from it go missing too.

Where another channel can stand in for it, no answer changes and macro-F1 stays as it is, but the log-odds of the true
class still fall. So those rank the channels of a model of bins. A trace of launches holds many classes, of which its
log-odds see one, so there the fall of L1 macro-F1 ranks, plus a hundredth of theirs.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracegen.evaluation.confusion import can_score
from tracegen.evaluation.items import Items
from tracegen.evaluation.scoring import UNIT, Evaluation
from tracegen.labels.taxonomy import L1, L2, LEVELS, PARENT, Label
from tracegen.networks.features import columns_read
from tracegen.networks.meta import ModelMeta
from tracegen.networks.model import Model
from tracegen.networks.predictions import Prediction
from tracegen.system.console import track
from tracegen.traces.channels import channel_families
from tracegen.traces.steps import Steps

_LEAST_PROBABILITY = 1e-30
_ENOUGH_TRACES, _MOST_SHUFFLES = 100, 8
"""Fewer traces are shuffled several times, so that each meets several others."""
_BY_CLASS = [f"{name}_f1_fall" for name in L1]
_MACRO_F1 = [f"{level}_macro_f1_fall" for level in LEVELS]
_FALLS = ["log_odds_fall", *_MACRO_F1, *_BY_CLASS]


@dataclass(frozen=True)
class Importance:
    """How far a model's scores fall without each channel and each family, the most important first.

    A row has `kind` (`channel` or `family`), `rank`, `name`, `family`, `source`, `part`, `unit`, `log_odds_fall`,
    `l1_macro_f1_fall`, `l2_macro_f1_fall`, `CLASS_f1_fall` for each L1 class, and `note`. What is unknown is None.
    """

    channels: list[dict[str, Any]]
    families: list[dict[str, Any]]

    def __repr__(self) -> str:
        first = ", ".join(row["name"] for row in self.channels[:3])
        return f"<Importance of {len(self.channels)} channels on {self.channels[0]['source']} traces: {first}, ...>"

    def rows(self) -> list[dict[str, Any]]:
        """The rows of `importance.csv`: the channels, then the families."""
        return self.channels + self.families


def importance_of(model: Model, evaluation: Evaluation) -> Importance:
    """Score the evaluation's traces again with each channel shuffled, and with each family shuffled as a whole."""
    meta, traces = model.meta, evaluation.traces
    families = channel_families(meta.channel_set)
    family_of = {channel: name for name, members in families.items() for channel in members}
    read = set(channels_read(meta))
    present = {channel for channel in read if any(not np.isnan(trace.values[channel]).all() for trace in traces)}
    whole = _scores(evaluation, evaluation.predictions)
    shuffles = min(-(-_ENOUGH_TRACES // len(traces)), _MOST_SHUFFLES)
    basis = {"source": evaluation.metrics["data"]["source"], "part": evaluation.part, "unit": UNIT[meta.steps]}

    def row(name: str, family: str | None, channels: Sequence[int]) -> dict[str, Any]:
        falls, note = dict.fromkeys(_FALLS), ""
        if present.isdisjoint(channels):
            note = "the model does not read it" if read.isdisjoint(channels) else "no scored trace has it"
        elif not any(key in whole for key in _MACRO_F1):
            note = "the scored traces have only one class"
        else:
            rest = [_scores(evaluation, model.predict(_shuffled(traces, channels, seed))) for seed in range(shuffles)]
            falls |= {key: round(whole[key] - float(np.mean([r[key] for r in rest])), 4) + 0.0 for key in whole}
        return {"name": name, "family": family, **basis, **falls, "note": note}

    subjects = [(name, family_of.get(index), [index]) for index, name in enumerate(meta.channels)]
    subjects += [(name, name, list(members)) for name, members in families.items()]
    rows = [row(*subject) for subject in track(subjects, "Shuffling channels")]
    return Importance(_ranked("channel", rows[: len(meta.channels)]), _ranked("family", rows[len(meta.channels) :]))


def channels_read(meta: ModelMeta) -> list[int]:
    """The indices of the channels that a model reads."""
    return [index for index in columns_read(meta.channel_set) if meta.channels[index] not in meta.without]


def members_of(label: Label) -> NDArray[np.bool_]:
    """Mark the L2 classes that a label stands for: its own, or all the children of its L1 class."""
    return np.arange(len(L2)) == label.l2 if label.l2 >= 0 else np.array(PARENT) == label.l1


def log_odds(prediction: Prediction, classes: NDArray[np.bool_], against: NDArray[np.bool_]) -> float:
    """The log-odds of some L2 classes against others. Unlike a probability, they still move when it is nearly 1."""
    first, second = (
        max(float(prediction.probabilities[side].sum()), _LEAST_PROBABILITY) for side in (classes, against)
    )
    return float(np.log(first / second))


def _shuffled(traces: Sequence[Steps], channels: Sequence[int], seed: int) -> list[Steps]:
    """Lay all busy steps end to end in a random order of the traces, and rotate the channels along them.

    So a trace gets a stretch of other traces, with its course in time. What it lacked stays missing.
    """
    rng, shuffled = np.random.default_rng(seed), list(traces)
    cells = {int(i): np.ix_(channels, traces[i].weight > 0) for i in rng.permutation(len(traces))}
    parts = [traces[i].values[where] for i, where in cells.items()]
    ends = np.cumsum([part.shape[1] for part in parts])
    rotated = np.split(np.roll(np.hstack(parts), round(ends[-1] * rng.uniform(0.25, 0.75)), 1), ends[:-1], 1)
    for (i, where), old, new in zip(cells.items(), parts, rotated, strict=True):
        shuffled[i] = replace(traces[i], values=traces[i].values.copy())
        shuffled[i].values[where] = np.where(np.isnan(old), np.nan, new)
    return shuffled


def _scores(evaluation: Evaluation, predictions: Sequence[Prediction]) -> dict[str, float]:
    """Those scores that the truth allows, each under the name of its fall."""
    traces, groups = evaluation.traces, [entry.group for entry in evaluation.entries]
    scores = {"log_odds_fall": _mean_log_odds(traces, predictions)}
    for level in LEVELS:
        confusion = Items.of(f"step.{level}", traces, predictions, groups).confusion()
        if can_score(confusion.support):
            scores[f"{level}_macro_f1_fall"] = float(confusion.macro_f1 or 0)
            if level == "l1":
                scores |= {_BY_CLASS[i]: float(confusion.f1[i]) for i in np.flatnonzero(confusion.support)}
    return scores


def _mean_log_odds(traces: Sequence[Steps], predictions: Sequence[Prediction]) -> float:
    """The mean log-odds of each labelled trace's true class. Every class weighs the same, as in macro-F1."""
    by_class: dict[Label, list[float]] = {}
    for trace, prediction in zip(traces, predictions, strict=True):
        if (label := trace.label).l1 >= 0:
            by_class.setdefault(label, []).append(log_odds(prediction, members_of(label), ~members_of(label)))
    return float(np.mean([np.mean(values) for values in by_class.values()]))


def _ranked(kind: str, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    def fall(row: dict[str, Any]) -> float:
        per_launch = row["l1_macro_f1_fall"] if row["unit"] == UNIT["launches"] else None
        return -np.inf if row["note"] else (per_launch or 0) + row["log_odds_fall"] / 100

    rows = sorted(rows, key=fall, reverse=True)
    return [{"kind": kind, "rank": None if row["note"] else rank, **row} for rank, row in enumerate(rows, 1)]
