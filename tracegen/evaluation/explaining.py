"""Why a model gave a trace its answer: the likeliest classes, the channels that decided, and like training traces."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracegen.corpus.index import Entry
from tracegen.evaluation.importance import channels_read, log_odds, members_of
from tracegen.evaluation.seen import trace_digests
from tracegen.labels.taxonomy import L1, L2, UNLABELLED, Label
from tracegen.networks.features import launch_sizes
from tracegen.networks.meta import ModelMeta
from tracegen.networks.model import Model
from tracegen.networks.predictions import Prediction, l1_probabilities
from tracegen.system.console import track
from tracegen.traces.channels import LAUNCH_BITS, SHAPE_SET, sets_in
from tracegen.traces.recording import Floats
from tracegen.traces.steps import Steps

_SHOWN = 3
_LEAST_SHARE = 0.1
"""A channel is named if it moves the log-odds at least this share of what the first one does."""
_TRACES_AT_ONCE = 256


class Likely(NamedTuple):
    """A class with its probability, which is not calibrated."""

    name: str
    probability: float


class Deciding(NamedTuple):
    """A channel that spoke for the answer. Launch shapes are in their own units, and counters run from 0 to 1."""

    name: str
    log_odds_fall: float
    """How far the log-odds of the answer against its rival fall when the channel is missing."""
    value: float
    """The trace's median over its busy time."""
    usual_for_answer: float | None
    """The median of that over the training traces of the answered class. None if no such trace has the channel."""
    usual_for_rival: float | None


class Neighbour(NamedTuple):
    """A training trace with its true class, and the cosine between its embedding and the explained trace's."""

    name: str
    true_class: str
    similarity: float


@dataclass(frozen=True)
class Explanation:
    """A model's answer for one trace, and its reasons."""

    prediction: Prediction
    answer: str
    """The class that the channels speak for: the answer at L1 if that is wrong, and otherwise at L2."""
    rival: str
    """What they speak against: the true class if the answer is wrong, and otherwise `other classes`."""
    likeliest: list[Likely]
    channels: list[Deciding]
    nearest: list[Neighbour]
    """At most one of each group. Empty if the training traces are unknown."""


def training_entries(meta: ModelMeta, corpus: Sequence[Entry]) -> list[Entry]:
    """Those traces of a corpus that a model was trained on."""
    trained = trace_digests(meta.trained_on.traces)
    return [e for e in corpus if e.source == meta.source and trace_digests([e.path]) <= trained]


def explain(model: Model, traces: Sequence[Steps], training: Sequence[Entry]) -> list[Explanation]:
    """Explain the answer for each trace. `training` is from `training_entries`, and may be empty."""
    if not traces:
        return []
    known = _Training.of(model, training)
    return [_explained(model, trace, known) for trace in traces]


@dataclass(frozen=True)
class _Training:
    entries: list[Entry]
    directions: Floats
    """[traces, width]: the embeddings, scaled to length 1."""
    values: Floats
    """[traces, channels], from `_typical`."""

    @classmethod
    def of(cls, model: Model, training: Sequence[Entry]) -> "_Training":
        meta = model.meta
        entries = [e for e in training if e.label.l1 >= 0 and e.offers(meta.channel_set, meta.steps)]
        directions, values = [], []
        for first in track(range(0, len(entries), _TRACES_AT_ONCE), "Reading training traces") if entries else ():
            traces = [entry.load(meta.channel_set, meta.steps) for entry in entries[first : first + _TRACES_AT_ONCE]]
            directions += list(_directions(model, traces))
            values += [_typical(trace, meta.channel_set) for trace in traces]
        return cls(entries, np.array(directions), np.reshape(values, (-1, len(meta.channels))))

    def usual(self, channel: int, classes: NDArray[np.bool_]) -> float | None:
        within = [bool(classes[members_of(entry.label)].all()) for entry in self.entries]
        values = self.values[np.array(within, bool) & ~np.isnan(self.values[:, channel]), channel]
        return float(np.quantile(values, 0.5, method="lower")) if len(values) else None

    def nearest(self, direction: Floats) -> list[Neighbour]:
        similarity = self.directions.reshape(-1, len(direction)) @ direction
        by_group: dict[str, Neighbour] = {}
        for index in np.argsort(-similarity, kind="stable"):
            entry = self.entries[index]
            by_group.setdefault(
                entry.group, Neighbour(entry.location.name, str(entry.label.name), float(similarity[index]))
            )
        return list(by_group.values())[:_SHOWN]


def _explained(model: Model, trace: Steps, training: _Training) -> Explanation:
    meta, values = model.meta, _typical(trace, model.meta.channel_set)
    present = [channel for channel in channels_read(meta) if not np.isnan(values[channel])]
    prediction, *others = model.predict([trace, *(trace.without([channel]) for channel in present)])
    answer, rival = _contest(meta, prediction, trace.label)
    sides = members_of(answer), members_of(rival) if rival.name else ~members_of(answer)
    falls = log_odds(prediction, *sides) - np.array([log_odds(other, *sides) for other in others])
    channels = [
        Deciding(meta.channels[c], float(fall), float(values[c]), *(training.usual(c, side) for side in sides))
        for fall, c in sorted(zip(falls, present, strict=True), reverse=True)[:_SHOWN]
        if fall > _LEAST_SHARE * max(falls.max(), 0)
    ]
    nearest = training.nearest(_directions(model, [trace])[0])
    likeliest = _likeliest(meta, prediction)
    return Explanation(prediction, str(answer.name), rival.name or "other classes", likeliest, channels, nearest)


def _contest(meta: ModelMeta, prediction: Prediction, truth: Label) -> tuple[Label, Label]:
    """The answer and the true class, at the first level where they differ. If they do not, the rival is no class."""
    l1, l2 = int(prediction.trace.l1), int(prediction.trace.l2)
    if truth.l1 not in (-1, l1):
        return Label(l1, -1), Label(truth.l1, -1)
    if not meta.step_counts["l2"][l2]:
        return Label(l1, -1), UNLABELLED
    return Label(l1, l2), UNLABELLED if truth.l2 in (-1, l2) else truth


def _likeliest(meta: ModelMeta, prediction: Prediction) -> list[Likely]:
    """L2 classes, except that an L1 class stands for its children if training had a label of none of them."""
    fine, trained = prediction.probabilities, np.array(meta.step_counts["l2"]) > 0
    classes = []
    for l1, probability in enumerate(l1_probabilities(fine)):
        children = members_of(Label(l1, -1))
        if trained[children].any():
            classes += [Likely(L2[l2], float(fine[l2])) for l2 in np.flatnonzero(children)]
        else:
            classes.append(Likely(L1[l1], float(probability)))
    return sorted(classes, key=lambda likely: -likely.probability)[:_SHOWN]


def _directions(model: Model, traces: Sequence[Steps]) -> Floats:
    vectors = model.embed(traces).astype(float)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


def _typical(trace: Steps, channel_set: str) -> Floats:
    """Each channel's median over the busy time, or NaN. Launch shapes are turned into their own units."""
    order = trace.values.argsort(1)
    time = (trace.weight[order] * ~np.isnan(np.take_along_axis(trace.values, order, 1))).cumsum(1, dtype=float)
    rows = np.arange(len(order))
    middle = order[rows, (time >= time[:, -1:] / 2).argmax(1)]
    values = np.where(time[:, -1] > 0, trace.values[rows, middle], np.nan).astype(float)
    if shapes := sets_in(channel_set).get(SHAPE_SET):
        values[shapes][: len(LAUNCH_BITS)] = launch_sizes(values[None, shapes])[0].round()
    return values
