"""Why a model gave a trace its answer: the likeliest classes, the channels that decided, and like training traces.

A channel decided if the log-odds of the answer fall when it takes the values that it has in training traces of the
rival class. Where there is no such trace, it takes values around its mean in training, which the checkpoint knows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracegen.corpus.index import Entry
from tracegen.evaluation.importance import channels_read, log_odds, members_of
from tracegen.evaluation.seen import trace_digests
from tracegen.labels.taxonomy import L1, L2, UNLABELLED, Label
from tracegen.networks.features import features_of
from tracegen.networks.meta import ModelMeta
from tracegen.networks.model import Model
from tracegen.networks.predictions import Prediction, l1_probabilities
from tracegen.system.console import track
from tracegen.traces.channels import LAUNCH_BITS, SHAPE_SET, channel_names, sets_in
from tracegen.traces.recording import Floats
from tracegen.traces.steps import Steps
from tracegen.traces.trace_file import read_tensor

_SHOWN = 3
_LEAST_FALL = 0.01
_TRACES_AT_ONCE = 256
_LEVELS = (np.arange(15) + 0.5) / 15
"""The quantiles that are kept of each channel of a trace."""
_MEDIAN = len(_LEVELS) // 2
_DONORS = np.linspace(0.1, 0.9, 5)
"""The training traces that lend a channel their values lie at these quantiles of its medians."""


class Likely(NamedTuple):
    """A class with its probability, which is not calibrated."""

    name: str
    probability: float


class Deciding(NamedTuple):
    """A channel that spoke for the answer. Launch shapes are in their own units, and counters run from 0 to 1."""

    name: str
    log_odds_fall: float
    """How far the log-odds of the answer fall against its rival when the channel has the rival's values."""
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
    """The class that the channels speak for: the answer at L2, or at L1 if too little is known of the L2 classes."""
    rival: str
    """What they speak against: the true class if the answer is wrong, and otherwise `other classes`."""
    knows_l2: bool
    """Whether training had a label of the answered L2 class. If not, `answer` is at L1."""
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
    quantiles: Floats
    """[traces, channels, levels]"""

    @classmethod
    def of(cls, model: Model, training: Sequence[Entry]) -> "_Training":
        meta = model.meta
        entries = [e for e in training if e.label.l1 >= 0 and e.offers(meta.channel_set, meta.steps)]
        directions, quantiles = [], []
        for first in track(range(0, len(entries), _TRACES_AT_ONCE), "Reading training traces") if entries else ():
            traces = [_values_of(entry, meta) for entry in entries[first : first + _TRACES_AT_ONCE]]
            directions += list(_directions(model, traces))
            quantiles += [_quantiles(trace) for trace in traces]
        return cls(entries, np.array(directions), np.reshape(quantiles, (-1, len(meta.channels), len(_LEVELS))))

    def of_classes(self, classes: NDArray[np.bool_]) -> Floats:
        return self.quantiles[np.array([classes[members_of(entry.label)].all() for entry in self.entries], bool)]

    def nearest(self, direction: Floats) -> list[Neighbour]:
        similarity = self.directions.reshape(-1, len(direction)) @ direction
        by_group: dict[str, Neighbour] = {}
        for index in np.argsort(-similarity, kind="stable"):
            entry = self.entries[index]
            by_group.setdefault(
                entry.group, Neighbour(entry.location.name, str(entry.label.name), float(similarity[index]))
            )
        return list(by_group.values())[:_SHOWN]


def _values_of(entry: Entry, meta: ModelMeta) -> Steps:
    """The trace without its labels, if its tensor is all that the model reads. That halves the time to load it."""
    if (meta.steps, meta.channel_set) == ("bins", entry.channel_set) and not entry.is_outdated:
        return read_tensor(entry.location.tensor, entry.max_bytes).steps
    return entry.load(meta.channel_set, meta.steps)


def _explained(model: Model, trace: Steps, training: _Training) -> Explanation:
    meta, quantiles, prediction = model.meta, _quantiles(trace), model.predict([trace])[0]
    knows_l2 = bool(meta.step_counts["l2"][prediction.trace.l2])
    answer, rival = _contest(prediction, trace.label, knows_l2, training)
    sides = members_of(answer), members_of(rival) if rival.name else ~members_of(answer)
    alike, rivals = map(training.of_classes, sides)
    channels = []
    for channel in channels_read(meta):
        if not np.isnan(value := quantiles[channel, _MEDIAN]):
            donors = list(_donors(rivals[:, channel])) or list(_around_mean(meta, channel))
            changed = model.predict([_like(trace, channel, quantiles[channel], donor) for donor in donors])
            odds = [log_odds(other, *sides) for other in changed]
            usual = (_usual(meta, channel, side[:, channel]) for side in (alike, rivals))
            fall = log_odds(prediction, *sides) - float(np.mean(odds))
            channels.append(Deciding(meta.channels[channel], fall, _in_own_unit(meta, channel, value), *usual))
    channels = sorted((c for c in channels if c.log_odds_fall >= _LEAST_FALL), key=lambda c: -c.log_odds_fall)[:_SHOWN]
    nearest = training.nearest(_directions(model, [trace])[0])
    names = str(answer.name), rival.name or "other classes"
    return Explanation(prediction, *names, knows_l2, _likeliest(meta, prediction), channels, nearest)


def _contest(prediction: Prediction, truth: Label, knows_l2: bool, training: _Training) -> tuple[Label, Label]:
    """The answer and the true class. If they agree, the rival is no class.

    Even a mistake at L1 is one between L2 classes if training traces allow that, since an L1 class has unlike kernels.
    """
    l1, l2 = int(prediction.trace.l1), int(prediction.trace.l2)
    if truth.l1 not in (-1, l1):
        at_l2 = knows_l2 and truth.l2 >= 0 and any(entry.label == truth for entry in training.entries)
        return (Label(l1, l2), truth) if at_l2 else (Label(l1, -1), Label(truth.l1, -1))
    if not knows_l2:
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


def _quantiles(trace: Steps) -> Floats:
    """[channels, levels]: each channel's quantiles over the busy time, or NaN where it is missing."""
    busy = trace[trace.weight > 0]
    quantiles = np.full((len(busy.values), len(_LEVELS)), np.nan)
    for row, values, known in zip(quantiles, busy.values, ~np.isnan(busy.values), strict=True):
        if known.any():
            order = values[known].argsort()
            time = busy.weight[known][order].cumsum(dtype=float)
            row[:] = values[known][order[time.searchsorted(_LEVELS * time[-1])]]
    return quantiles


def _donors(quantiles: Floats) -> Floats:
    """A few rows that stand for all the [traces, levels] of one channel, by rising median."""
    known = quantiles[~np.isnan(quantiles[:, _MEDIAN])]
    return known[known[:, _MEDIAN].argsort()[(_DONORS * len(known)).astype(int)]] if len(known) else known


def _around_mean(meta: ModelMeta, channel: int) -> Floats:
    """[donors, levels]: constant values, spread as in training. A set's first features are its channels."""
    name, rows = next((name, rows) for name, rows in sets_in(meta.channel_set).items() if channel < rows.stop)
    earlier = meta.channel_set.partition(name)[0].removesuffix("+")
    first = features_of(np.zeros((1, rows.start), np.float32), earlier).shape[1] if earlier else 0
    mean, deviation = (numbers[first + channel - rows.start] for numbers in (meta.scaling.mean, meta.scaling.std))
    is_constant = deviation == 1
    values = np.array([NormalDist(mean, deviation).inv_cdf(0.5 if is_constant else q) for q in _DONORS]).clip(min=0)
    if name == SHAPE_SET:  # whose features are the log2 of the sizes
        values = np.log2(1 + np.exp2(values).round()) / LAUNCH_BITS[channel - rows.start]
    return values[:, None].repeat(len(_LEVELS), 1)


def _like(trace: Steps, channel: int, own: Floats, donor: Floats) -> Steps:
    """Replace each value of a channel by the donor's at the same quantile, which keeps the kernels apart."""
    values, row = trace.values.copy(), trace.values[channel]
    level = (own.searchsorted(row, "left") + own.searchsorted(row, "right")) // 2
    values[channel] = np.where(np.isnan(row), np.nan, donor[level.clip(max=len(donor) - 1)])
    return replace(trace, values=values)


def _usual(meta: ModelMeta, channel: int, quantiles: Floats) -> float | None:
    donors = _donors(quantiles)
    return _in_own_unit(meta, channel, donors[len(donors) // 2, _MEDIAN]) if len(donors) else None


def _in_own_unit(meta: ModelMeta, channel: int, value: float) -> float:
    """A launch shape in nanoseconds, blocks, threads, registers or bytes, and any other channel as it is."""
    bits = dict(zip(channel_names(SHAPE_SET), LAUNCH_BITS, strict=False)).get(meta.channels[channel])
    return float(round(2 ** (value * bits) - 1) if bits else value)
