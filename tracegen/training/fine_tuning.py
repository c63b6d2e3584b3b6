"""Training that starts from another model, its parent: what the new model takes over, and what may still judge it."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import lightning as L
import msgspec
import numpy as np

from tracegen.corpus.index import Entry
from tracegen.corpus.splits import Split
from tracegen.evaluation.items import Items
from tracegen.evaluation.seen import held_out_from, history_of
from tracegen.labels.taxonomy import LEVELS
from tracegen.networks.checkpoint import BEST, read_checkpoint, write_model
from tracegen.networks.meta import Ancestor, ModelMeta
from tracegen.networks.model import Model
from tracegen.networks.predictions import Prediction
from tracegen.system.console import notice
from tracegen.system.errors import InputError
from tracegen.system.wording import counted
from tracegen.training.examples import Examples
from tracegen.training.module import Learner, judged_level
from tracegen.training.trainer import KeepBestAndLast

_ADD_GROUPS = "add programs or workloads that it never saw, or leave out init="
_LEARNT = ("step_counts", "trace_counts", "name_labels", "familiarity")
"""What a checkpoint says of the data that its weights were fitted to."""


def ancestors_of(parent: Model, entries: Sequence[Entry]) -> tuple[Ancestor, ...]:
    """The `ancestors` of a model that starts from `parent`, and is validated on traces like `entries`."""
    meta, digest = parent.meta, hashlib.sha256()
    for _, tensor in sorted(parent.network.state_dict().items()):
        digest.update(tensor.cpu().double().numpy().tobytes())
    tried = tuple({f"_vendor_{entry.vendor}" for entry in entries})
    scores = {key: score for key, score in meta.vendor_scores.items() if not key.endswith(tried)}
    trained_on, validated_on = history_of(meta, entries[0].location.root)
    return Ancestor(digest.hexdigest()[:12], trained_on, validated_on, scores), *meta.ancestors


def inherit(meta: ModelMeta, parent: Model, train: Examples, val: Examples | None) -> ModelMeta:
    """The meta of a run on these traces, with the scaling of `parent`, and with what that has seen and learnt."""
    before = parent.meta
    assert meta.familiarity

    def summed(ours: dict[str, tuple[int, ...]], theirs: dict[str, tuple[int, ...]]) -> dict[str, tuple[int, ...]]:
        return {level: tuple(np.add(counts, theirs[level]).tolist()) for level, counts in ours.items()}

    return msgspec.structs.replace(
        meta,
        ancestors=ancestors_of(parent, (val or train).entries),
        scaling=before.scaling,
        step_counts=summed(meta.step_counts, before.step_counts),
        trace_counts=summed(meta.trace_counts, before.trace_counts),
        name_labels=meta.name_labels + before.name_labels,
        left_out=tuple(sorted({*meta.left_out, *before.left_out})),
        familiarity=meta.familiarity.joined(before.training_data, meta.channel_set, meta.by_kernel),
    )


def started_from(meta: ModelMeta) -> str:
    """What a run began with, for a message."""
    return f"a model with the weights {meta.ancestors[0].weights}" if meta.ancestors else "unset"


def untuned(meta: ModelMeta, parent: Model) -> ModelMeta:
    """A run's meta for the weights of `parent`, which have learnt nothing from the run's traces."""
    ancestors = msgspec.structs.replace(meta.ancestors[0], vendor_scores=parent.meta.vendor_scores), *meta.ancestors[1:]
    learnt = {name: getattr(parent.meta, name) for name in _LEARNT}
    return msgspec.structs.replace(meta, epoch=0, ancestors=ancestors, **learnt)


def with_unseen_validation(split: Split, parent: Model) -> Split:
    """The split without the val traces of groups that `parent` or its ancestors were trained on."""
    corpus, val = [entry for part in split.parts.values() for entry in part], split.parts["val"]
    ancestors, trained = ancestors_of(parent, corpus), {entry.group for entry in split.parts["train"]}
    unseen = {entry.path for entry in held_out_from(ancestors, corpus, "val", trained)}
    kept = [entry for entry in val if entry.path in unseen]
    others = {entry.group for entry in held_out_from(ancestors, corpus, "test")}
    if not any(entry.label.l1 >= 0 for entry in kept) and len(kept) < len(val):
        raise InputError(
            f"{corpus[0].location.root}: the model of init= was trained on the groups of the val part, so they cannot "
            "judge it; " + ("cross-validate on the others with folds=3" if len(others) >= 3 else _ADD_GROUPS)
        )
    if len(kept) < len(val):
        notice(
            f"Leaving out {counted(len(val) - len(kept), 'val trace')} of groups that the model of init= trained on."
        )
    if others.isdisjoint(entry.group for entry in split.parts["test"]):
        notice("The model of init= saw every group of the test part, so `evaluate` will need part=val or root=DIR.")
    return replace(split, parts=split.parts | {"val": kept})


def unseen_for_folds(entries: Sequence[Entry], parent: Model, folds: int) -> list[Entry]:
    """The traces that a fold may hold out: those of groups that neither `parent` nor its ancestors saw."""
    unseen = held_out_from(ancestors_of(parent, entries), entries, "test")
    if len(unseen) < len(entries):
        if (groups := len({entry.group for entry in unseen})) < folds:
            raise InputError(
                f"{entries[0].location.root}: has {counted(groups, 'group')} that the model of init= never saw, too "
                f"few for folds={folds}; " + (f"give folds={groups}" if groups >= 3 else _ADD_GROUPS)
            )
        seen = counted(len(entries) - len(unseen), "trace")
        notice(f"The model of init= saw the groups of {seen}, which are trained on and never scored.")
    return unseen


def better_of(
    tuned: Model, predictions: list[Prediction], parent: Model, held_out: Examples, target: str
) -> tuple[Model, list[Prediction]]:
    """`tuned` and its folds' `predictions`, or else the parent and its own if those score higher. Both uncalibrated."""

    def scores(answers: Sequence[Prediction]) -> dict[str, float]:
        items = {level: Items.of(f"step.{level}", held_out.traces, answers, held_out.groups) for level in LEVELS}
        return {level: f1 for level in LEVELS if (f1 := items[level].confusion().macro_f1) is not None}

    kept = Model(untuned(tuned.meta, parent), parent.network)
    before, after = scores(unchanged := kept.predict(held_out.traces)), scores(predictions)
    if not (level := judged_level(target, after)):
        return tuned, predictions
    notice(
        f"Held out, {level.upper()} macro-F1 is {before[level]:.3f} before fine-tuning and {after[level]:.3f} after."
    )
    if after[level] >= before[level]:
        return tuned, predictions
    notice(_kept_parent(tuned.meta, parent, target))
    return kept, unchanged


class KeepParentOrBest(KeepBestAndLast):
    """Counts the parent as epoch 0, so that an epoch has to validate better than it to become the run's model."""

    def __init__(self, parent: Model, *arguments: Any, resumed: bool, quiet: bool) -> None:
        super().__init__(*arguments, resumed=resumed, quiet=quiet)
        self.parent = parent

    def on_sanity_check_end(self, trainer: L.Trainer, learner: L.LightningModule) -> None:
        """Save the parent with its scores from Lightning's pass over the validation part before training."""
        assert isinstance(learner, Learner)
        scores, learner.validation = learner.validation, {}
        self.best = scores["score"]
        if trainer.is_global_zero:
            meta = msgspec.structs.replace(untuned(self.meta, self.parent), validation=scores)
            write_model(self.out / BEST, self._calibrated(meta, learner), learner.network)
            if not self.quiet:
                notice(f"Before fine-tuning: validation {_in_words(scores)}" + " (leaks)" * meta.validation_leaks)

    def on_fit_end(self, trainer: L.Trainer, learner: L.LightningModule) -> None:
        """Say so if no epoch was better."""
        super().on_fit_end(trainer, learner)
        if trainer.is_global_zero and not self.quiet and not read_checkpoint(self.out / BEST)[0].epoch:
            notice(_kept_parent(self.meta, self.parent, self.fit.target))


def _kept_parent(meta: ModelMeta, parent: Model, target: str) -> str:
    """The notice that a run with this meta keeps its parent, with the L1 classes that it has therefore not learnt."""
    text = "Fine-tuning did not improve on the model of init=, so its weights are kept and calibrated anew."
    counts = zip(LEVELS["l1"], meta.step_counts["l1"], parent.meta.step_counts["l1"], strict=True)
    if new := [name for name, ours, theirs in counts if ours and not theirs]:
        text += f" They have not learnt {', '.join(new)}; add training traces"
        text += ", or let L1 decide with experiment=l1_classifier." if (target, meta.steps) == ("l2", "bins") else "."
    return text


def _in_words(scores: dict[str, float]) -> str:
    figures = [f"{scores[key]:.3f} ({level.upper()})" for level in LEVELS if (key := f"{level}_macro_f1") in scores]
    return f"macro-F1 per step is {' and '.join(figures)}" if figures else f"loss is {scores['loss']:.3f}"
