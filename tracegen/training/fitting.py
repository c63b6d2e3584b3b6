"""Training a model on a split."""

import logging
import os
import sys
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import lightning as L
import msgspec
import numpy as np
import torch
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import RichProgressBar

from tracegen.corpus.failures import left_out_files
from tracegen.corpus.index import common_source
from tracegen.corpus.selection import choose_channels, parts_without
from tracegen.corpus.splits import Split
from tracegen.errors import InputError
from tracegen.labels.taxonomy import LEVELS
from tracegen.networks.checkpoint import BEST, LAST, ModelMeta, read_checkpoint, set_aside_checkpoints
from tracegen.networks.model import Model
from tracegen.networks.network import Network, Scaling
from tracegen.progress import notice
from tracegen.traces.channels import channel_names
from tracegen.traces.versions import CHECKPOINT
from tracegen.training.crops import Crops
from tracegen.training.data import Traces
from tracegen.training.examples import Examples, load_examples
from tracegen.training.module import Learner
from tracegen.training.saving import AtomicCheckpointIO, KeepBestAndLast, cannot_resume
from tracegen.training.settings import TrainSettings

_SCALING_ROWS = 8192


def train(split: Split, out: Path, settings: TrainSettings, *, resume: bool = False, quiet: bool = False) -> Path:
    """Train on `split`, and return the path of the best epoch's checkpoint. The test part is not loaded."""
    settings = replace(settings, channels=_channels(split, settings, out / LAST if resume else None))
    corpus = load_examples(split.parts["train"] + split.parts["val"], settings)
    return fit(
        corpus.only(split.parts["train"]), corpus.only(split.parts["val"]), out, settings, resume=resume, quiet=quiet
    )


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


def fit(
    train: Examples,
    val: Examples | None,
    out: Path,
    settings: TrainSettings,
    *,
    resume: bool = False,
    quiet: bool = False,
) -> Path:
    """Without `val`, the model is the last epoch's, and is not calibrated."""
    for name, part in (("train", train), ("val", val)):
        if part and not any((trace.l1 >= 0).any() for trace in part.traces):
            raise InputError(f"the {name} part has no labelled step; add labelled traces and split again")
    crops = Crops(train, settings)
    meta = _describe(train, crops, settings)
    resumed = resume and (out / LAST).exists()
    if resumed:
        meta = _continued(out / LAST, meta)
        if meta.epoch >= settings.trainer["max_epochs"]:
            notice(f"{out} has {meta.epoch} epochs already; raise trainer.max_epochs to train further.")
            return out / BEST
    elif resume:
        notice(f"{out} has no {LAST}, so training starts from the beginning.")

    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    # Lightning leaves its ranks in the environment, where the next run of a sweep would take them for its own.
    with mock.patch.dict(os.environ), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(many workers|LeafSpec|GPU available but not used|`DataLoader`|srun).*")
        L.seed_everything(settings.seed, verbose=False)
        learner = Learner(Network(meta.architecture, meta.scaling, meta.channel_set), settings.fit)
        trainer = _trainer(settings, KeepBestAndLast(out, meta, val, resumed=resumed, quiet=quiet))
        if not resumed and trainer.is_global_zero:
            set_aside_checkpoints(out)
        data = Traces(crops, val.traces if val else (), meta.by_kernel, settings.seed)
        trainer.fit(learner, data, ckpt_path=out / LAST if resumed else None, weights_only=True)
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            trainer.strategy.barrier()
            torch.distributed.destroy_process_group()
    if trainer.is_global_zero and not (out / BEST).exists():
        raise InputError("no epoch was validated, so there is no best one; leave out the trainer settings that skip it")
    return out / BEST


def fit_in_memory(train: Examples, val: Examples | None, settings: TrainSettings) -> Model:
    with tempfile.TemporaryDirectory() as out:
        return Model.load(fit(train, val, Path(out), settings, quiet=True))


def _trainer(settings: TrainSettings, keeper: KeepBestAndLast) -> L.Trainer:
    bars = [RichProgressBar(console_kwargs={"stderr": True})] if sys.stderr.isatty() and not keeper.quiet else []
    unvalidated: dict[str, Any] = {} if keeper.val else {"limit_val_batches": 0}
    try:
        return L.Trainer(
            callbacks=[keeper, *bars],
            plugins=[AtomicCheckpointIO()],
            logger=False,
            enable_checkpointing=False,
            enable_model_summary=False,
            enable_progress_bar=bool(bars),
            num_sanity_val_steps=0,
            reload_dataloaders_every_n_epochs=1,
            use_distributed_sampler=False,
            **settings.trainer | unvalidated,
        )
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise InputError(f"Lightning refuses the trainer settings ({error}); try trainer=cpu") from None


def _describe(train: Examples, crops: Crops, settings: TrainSettings) -> ModelMeta:
    def counts(items: list) -> dict[str, tuple[int, ...]]:
        return {
            level: tuple(
                np.bincount(np.hstack([getattr(x, level) for x in items]) + 1, minlength=len(names) + 1)[1:].tolist()
            )
            for level, names in LEVELS.items()
        }

    sample = crops.values[crops.draw(_SCALING_ROWS, np.random.default_rng(0))]
    return ModelMeta(
        format_version=CHECKPOINT.version,
        architecture=settings.model,
        steps=settings.steps,
        channel_set=train.channel_set,
        channels=channel_names(train.channel_set),
        classes=LEVELS,
        scaling=Scaling.of(torch.from_numpy(sample), train.channel_set),
        source=train.entries[0].source,
        corpus=str(train.entries[0].location.root.resolve()),
        training_groups=tuple(sorted(set(train.groups))),
        training_traces=tuple(sorted(entry.path for entry in train.entries)),
        step_counts=counts(list(train.traces)),
        trace_counts=counts([trace.label for trace in train.traces]),
        seed=settings.seed,
        name_labels=sum(int(trace.by_name.sum()) for trace in train.traces),
        left_out=tuple(left_out_files(train.entries[0].location.root)),
    )


def _continued(last: Path, meta: ModelMeta) -> ModelMeta:
    """A resumed run keeps its scaling, and remembers all that it was ever trained on."""
    before = read_checkpoint(last)[0]
    for name in ("architecture", "steps", "channel_set", "source"):
        if getattr(before, name) != getattr(meta, name):
            raise cannot_resume(last, name, getattr(before, name), getattr(meta, name))
    return msgspec.structs.replace(
        meta,
        scaling=before.scaling,
        epoch=before.epoch,
        training_groups=tuple(sorted({*before.training_groups, *meta.training_groups})),
        training_traces=tuple(sorted({*before.training_traces, *meta.training_traces})),
    )
