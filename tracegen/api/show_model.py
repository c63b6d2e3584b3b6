"""What `show ckpt=` adds to a trace: a model's answer, its reasons, and whether the model knows the trace."""

import filecmp
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tracegen.api.models import load_model
from tracegen.api.runs import corpus_of
from tracegen.corpus.index import Entry, read_index
from tracegen.corpus.layout import find_traces
from tracegen.corpus.single import Single
from tracegen.evaluation.explaining import Explanation, explain, training_entries
from tracegen.evaluation.importance import channels_read
from tracegen.evaluation.seen import select
from tracegen.networks.meta import ModelMeta
from tracegen.networks.model import Model
from tracegen.system.errors import InputError
from tracegen.system.wording import counted
from tracegen.traces.channels import joined
from tracegen.traces.steps import Steps


class Asked(NamedTuple):
    """A trace as a model read it, and what the model made of it."""

    meta: ModelMeta
    steps: Steps
    explanation: Explanation
    notes: list[str]
    """Sentences on the model's training data, and on whether the trace was in it."""


def ask(single: Single, path: Path, checkpoint: Path, architecture: str | None, root: Path | None) -> Asked:
    """Load the model and explain its answer for the trace at `path`. `root` is the corpus that it was trained on."""
    model = load_model(checkpoint, architecture)
    meta, steps = model.meta, _as_model_reads(single, path, model.meta)
    training, total = _training(model, root, single.entry.max_bytes), len(meta.trained_on.traces)
    notes = {
        "The model was trained on simulated traces.": meta.source == "simulated",
        _seen(meta, single, training): True,
        f"Its corpus has {len(training):,} of its {counted(total, 'training trace')}.": 0 < len(training) < total,
    }
    return Asked(meta, steps, explain(model, [steps], training)[0], [text for text in notes if notes[text]])


def _as_model_reads(single: Single, path: Path, meta: ModelMeta) -> Steps:
    entry = single.entry
    if not entry.offers(meta.channel_set, meta.steps):
        has = f"`{joined(entry.sets)}` channels" + " in time bins" * (not entry.has_recording)
        raise InputError(
            f"{path}: has only {has}, but the model reads `{meta.channel_set}` channels in {meta.steps}; "
            "name another trace or model, or leave out ckpt="
        )
    steps = single.load(meta.channel_set, meta.steps)
    if np.isnan(steps.values[channels_read(meta)][:, steps.weight > 0]).all():
        raise InputError(
            f"{path}: has no value of any channel that the model reads; name another trace or model, or leave out ckpt="
        )
    return steps


def _training(model: Model, root: Path | None, max_bytes: int) -> list[Entry]:
    """The model's training traces in `root`, or else in the corpus that its run names, as far as that still exists."""
    if root:
        if not root.is_dir():
            raise InputError(f"{root}: no such corpus; give root= the one that the model was trained on")
        if not (entries := training_entries(model.meta, read_index(root, max_bytes))):
            raise InputError(f"{root}: holds none of the model's training traces; name its corpus, or leave out root=")
        return entries
    try:
        root = corpus_of(model.path, model.meta)
    except InputError:
        return []
    return training_entries(model.meta, read_index(root, max_bytes)) if find_traces(root) else []


def _seen(meta: ModelMeta, single: Single, training: list[Entry]) -> str:
    entry, corpus = single.among_others()
    if not entry.group:
        return "The trace states no group, so it is unknown whether the model was trained on it."
    if training_entries(meta, [entry]):  # which goes by its path, and another GPU's corpus has the same paths
        is_same = any(e.path == entry.path and filecmp.cmp(e.location.tensor, entry.location.tensor) for e in training)
        return f"The model was trained on {'this trace' if is_same else 'a trace of this workload'}."
    return {
        "training": f"The model was trained on this trace's group, {entry.group}.",
        "validation": f"The model was not trained on this trace's group, {entry.group}, but was validated on it.",
        "": "The model was not trained on this trace or its group.",
    }[select(meta, corpus, "all").seen_in(entry)]
