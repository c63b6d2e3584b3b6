"""How much a model's score depends on each channel, and on each family of channels.

The traces are scored again with the channel missing. Where another channel can stand in for it, no answer changes and
macro-F1 stays as it is, but the log-odds of the true class still fall. So those rank the channels.
"""

from collections.abc import Sequence
from dataclasses import dataclass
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
_BY_CLASS = [f"{name}_f1_fall" for name in L1]
_FALLS = ["log_odds_fall", *(f"{level}_macro_f1_fall" for level in LEVELS), *_BY_CLASS]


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
    """Score the evaluation's traces again without each channel, and without each family of channels."""
    meta, traces = model.meta, evaluation.traces
    families = channel_families(meta.channel_set)
    family_of = {channel: name for name, members in families.items() for channel in members}
    read = set(channels_read(meta))
    present = {channel for channel in read if any(not np.isnan(trace.values[channel]).all() for trace in traces)}
    whole = _scores(evaluation, evaluation.predictions)
    basis = {"source": evaluation.metrics["data"]["source"], "part": evaluation.part, "unit": UNIT[meta.steps]}

    def row(name: str, family: str | None, channels: Sequence[int]) -> dict[str, Any]:
        falls, note = dict.fromkeys(_FALLS), ""
        if present.isdisjoint(channels):
            note = "the model does not read it" if read.isdisjoint(channels) else "no scored trace has it"
        else:
            rest = _scores(evaluation, model.predict([trace.without(channels) for trace in traces]))
            falls |= {key: round(whole[key] - rest[key], 4) + 0.0 for key in whole}
        return {"name": name, "family": family, **basis, **falls, "note": note}

    subjects = [(name, family_of.get(index), [index]) for index, name in enumerate(meta.channels)]
    subjects += [(name, name, list(members)) for name, members in families.items()]
    rows = [row(*subject) for subject in track(subjects, "Leaving out channels")]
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
    rows = sorted(rows, key=lambda row: np.inf if row["note"] else -row["log_odds_fall"])
    return [{"kind": kind, "rank": None if row["note"] else rank, **row} for rank, row in enumerate(rows, 1)]
