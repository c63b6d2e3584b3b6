"""Training a model on a split."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import lightning as L
import msgspec
import numpy as np
import torch
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.loggers import Logger

from tracegen.corpus.failures import left_out_files
from tracegen.corpus.index import common_source
from tracegen.corpus.selection import choose_channels, parts_without
from tracegen.corpus.splits import Split
from tracegen.evaluation.seen import seen_of, trace_digests
from tracegen.labels.taxonomy import LEVELS, Label
from tracegen.networks.architectures.registry import described
from tracegen.networks.batches import slack_for
from tracegen.networks.checkpoint import BEST, LAST, read_checkpoint
from tracegen.networks.familiarity import Familiarity
from tracegen.networks.features import Scaling
from tracegen.networks.meta import ModelMeta
from tracegen.networks.model import Model, one_thread
from tracegen.networks.network import Network, checked_reach
from tracegen.system.console import notice
from tracegen.system.errors import InputError
from tracegen.system.outputs import sole_writer
from tracegen.system.wording import counted
from tracegen.traces.channels import channel_names
from tracegen.traces.labelling import CODE_L1
from tracegen.traces.steps import Steps
from tracegen.traces.versions import CHECKPOINT
from tracegen.training.crops import Crops
from tracegen.training.examples import Examples, load_examples
from tracegen.training.fine_tuning import KeepParentOrBest, inherit, started_from, with_unseen_validation
from tracegen.training.module import Learner, Traces
from tracegen.training.rehearsal import refusal, rehearse
from tracegen.training.resuming import Position, Resume
from tracegen.training.settings import TrainSettings
from tracegen.training.tracking import LogEpochs, Tracking, set_aside_run
from tracegen.training.trainer import KeepBestAndLast, cannot_resume, make_trainer, quiet_lightning

_SCALING_CROPS = 4096
_SMALL_NETWORK = 30_000
"""With fewer weights, threads gain nothing, and stall each other whenever another program needs a core."""


def train(split: Split, out: Path, settings: TrainSettings, *, resume: bool, tracking: Tracking) -> Path:
    """Train on `split` into the folder `out`, and return the path of the best epoch's checkpoint.

    The test part is not loaded. With `resume`, the run in `out` goes on from its `last.ckpt`.
    """
    settings = replace(settings, channels=_channels(split, settings, out / LAST if resume else None))
    split = with_unseen_validation(split, settings.parent) if settings.parent else split
    corpus = load_examples(split.parts["train"] + split.parts["val"], settings)
    return _fit(corpus.only(split.parts["train"]), corpus.only(split.parts["val"]), out, settings, tracking, resume)


def fit_in_memory(
    train: Examples, val: Examples | None, settings: TrainSettings, loggers: Sequence[Logger] = ()
) -> Model:
    """Train on loaded traces, and keep no checkpoint. Without `val`, the model is the last epoch's, uncalibrated."""
    with tempfile.TemporaryDirectory() as out:
        checkpoint = _fit(train, val, Path(out), settings, Tracking(loggers), quiet=True)
        return replace(Model.load(checkpoint, settings.model.encoder), path=None)


def _channels(split: Split, settings: TrainSettings, last: Path | None) -> str:
    """The `channel_set` to train on, judged from the index alone. With `auto`, a resumed run keeps its own."""
    entries, channel_set = [entry for part in split.parts.values() for entry in part], str(settings.channels)
    common_source(entries)
    if channel_set == "auto":
        resumed = read_checkpoint(last)[0].channel_set if last and last.exists() else None
        channel_set = resumed or choose_channels(entries, split.parts)
    if any(entry.offers(channel_set, settings.steps) for entry in entries):
        for part in parts_without(split.parts, channel_set, settings.steps):
            cause = f"the {part} part has no labelled trace with `{channel_set}` channels"
            if part != "test":
                raise InputError(f"{cause}; add some and split again, or cross-validate with folds=3")
            notice(f"Note that {cause}, so `evaluate` will need part=val or another root=DIR.")
    return channel_set


def _fit(
    train: Examples,
    val: Examples | None,
    out: Path,
    settings: TrainSettings,
    tracking: Tracking,
    resume: bool = False,
    quiet: bool = False,
) -> Path:
    for name, part in (("train", train), ("val", val)):
        if part and not any((trace.l1 >= 0).any() for trace in part.traces):
            raise InputError(f"the {name} part has no labelled step; add labelled traces and split again")
    resumed = resume and (out / LAST).exists()
    if resumed or settings.parent:  # the weights have learnt rows that were merged in their own way
        slack = (settings.parent.meta if settings.parent else read_checkpoint(out / LAST)[0]).slack
    else:
        slack = slack_for(train.traces, train.channel_set) if settings.steps == "bins" else ()
    crops = Crops(train, settings, checked_reach(settings.model, train.channel_set), slack)
    meta = _describe(train, val, crops, settings)
    meta = inherit(meta, settings.parent, train, val) if settings.parent else meta
    resuming = []
    if resumed:
        meta = _continued(out / LAST, meta)
        position = Position.of(out / LAST)
        meta, resuming = msgspec.structs.replace(meta, epoch=position.epochs), [Resume(position)]
        if meta.epoch >= settings.trainer["max_epochs"]:
            notice(f"{out} has {meta.epoch} epochs already; raise trainer.max_epochs to train further.")
            return out / BEST
    elif resume:
        notice(f"{out} has no {LAST}, so training starts from the beginning.")

    with quiet_lightning(), ExitStack() as held:
        L.seed_everything(settings.seed, verbose=False)
        learner = Learner(Network(meta.architecture, meta.scaling, meta.channel_set), settings.fit)
        if sum(weights.numel() for weights in learner.parameters()) < _SMALL_NETWORK:
            held.enter_context(one_thread())
        keeper, arguments = (
            KeepBestAndLast(out, meta, val, settings.fit, resumed=resumed, quiet=quiet),
            settings.trainer,
        )
        if settings.parent:
            learner.network.load_state_dict(settings.parent.network.state_dict())
            keeper = KeepParentOrBest(settings.parent, out, meta, val, settings.fit, resumed=resumed, quiet=quiet)
            arguments = arguments | {"num_sanity_val_steps": 0 if resumed else -1}
        callbacks = [*resuming, LogEpochs(out, meta.epoch), *tracking.callbacks]
        trainer = make_trainer(arguments, tracking.loggers_for(out), callbacks, keeper)
        data = Traces(crops, val.traces if val else (), meta, settings.seed)
        rehearse(settings.trainer, *data.batch_counts(trainer.world_size))
        if trainer.is_global_zero:
            held.enter_context(sole_writer(out, "train"))
            if not resumed:
                set_aside_run(out)
            tracking.save_config(out)
        try:
            trainer.fit(learner, data, ckpt_path=out / LAST if resumed else None, weights_only=True)
        except MisconfigurationException as error:  # of a strategy or a callback, which the rehearsal lacks
            raise refusal(settings.trainer, error) from None
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            trainer.strategy.barrier()
            torch.distributed.destroy_process_group()
    if trainer.is_global_zero and not (out / BEST).exists():
        raise InputError("no epoch was validated, so there is no best one; leave out the trainer settings that skip it")
    return out / BEST


def _describe(train: Examples, val: Examples | None, crops: Crops, settings: TrainSettings) -> ModelMeta:
    values, crop = crops.sample(_SCALING_CROPS, np.random.default_rng(0))
    meta = ModelMeta(
        format_version=CHECKPOINT.version,
        architecture=settings.model,
        steps=settings.steps,
        channel_set=train.channel_set,
        channels=channel_names(train.channel_set),
        without=train.without,
        classes=LEVELS,
        scaling=Scaling.of(values, train.channel_set, crop),
        slack=crops.slack,
        source=train.entries[0].source,
        trained_on=seen_of(train.entries),
        validated_on=seen_of(val.entries if val else ()),
        step_counts=_class_counts(train.traces),
        trace_counts=_class_counts([trace.label for trace in train.traces]),
        seed=settings.seed,
        name_labels=sum(int(trace.by_name.sum()) for trace in train.traces),
        left_out=tuple(left_out_files(train.entries[0].location.root)),
    )
    rows = crops.values, CODE_L1[crops.codes], crops.trace, crops.group
    return msgspec.structs.replace(meta, familiarity=Familiarity.of(*rows, meta.channel_set, meta.by_kernel))


def _class_counts(items: Sequence[Steps | Label]) -> dict[str, tuple[int, ...]]:
    counts = {}
    for level, names in LEVELS.items():
        classes = np.hstack([getattr(item, level) for item in items])
        counts[level] = tuple(np.bincount(classes[classes >= 0], minlength=len(names)).tolist())
    return counts


def _continued(last: Path, meta: ModelMeta) -> ModelMeta:
    """A resumed run keeps its scaling, and needs the same traces in train and in val."""
    before = read_checkpoint(last)[0]
    if started_from(before) != started_from(meta):
        raise cannot_resume(last, "init=", started_from(before), started_from(meta))
    if before.architecture != meta.architecture:
        raise cannot_resume(last, "the architecture", described(before.architecture), described(meta.architecture))
    for name in ("steps", "channel_set", "source"):
        if getattr(before, name) != getattr(meta, name):
            raise cannot_resume(last, name, getattr(before, name), getattr(meta, name))
    if before.without != meta.without:
        raise cannot_resume(last, "without=", list(before.without), list(meta.without))
    for part, then, now in (
        ("train", before.trained_on, meta.trained_on),
        ("val", before.validated_on, meta.validated_on),
    ):
        if then and now and (changed := trace_digests(then.traces) ^ set(now.traces)):
            raise InputError(
                f"{last}: the split has changed since this run began, by {counted(len(changed), 'trace')} in {part}; "
                "train again without resume=true"
            )
    validated_on = meta.validated_on if before.validated_on else None
    return msgspec.structs.replace(meta, scaling=before.scaling, validated_on=validated_on, ancestors=before.ancestors)
