"""Training a model on a split."""

import logging
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

import lightning as L
import msgspec
import numpy as np
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import RichProgressBar

from tracegen.classify.batches import Traces, measure_scaling
from tracegen.classify.checkpoint import BEST, LAST, ModelMeta, read_checkpoint
from tracegen.classify.module import Learner
from tracegen.classify.network import Network
from tracegen.classify.saving import AtomicCheckpointIO, KeepBestAndLast
from tracegen.classify.settings import TrainSettings
from tracegen.corpus.index import Entry, common_source, load_steps, richest_common_set
from tracegen.corpus.splits import Split
from tracegen.errors import InputError
from tracegen.files import set_aside
from tracegen.labels.taxonomy import L1, L2
from tracegen.progress import notice
from tracegen.traces.channels import CHANNELS
from tracegen.traces.steps import Steps
from tracegen.traces.versions import FORMAT_VERSION


def train(split: Split, out: Path, settings: TrainSettings, *, resume: bool = False, quiet: bool = False) -> Path:
    """Train on `split`, and return the path of the best epoch's checkpoint."""
    everything = [entry for part in split.parts.values() for entry in part]
    common_source(everything)
    channel_set = richest_common_set(everything) if settings.channels == "auto" else settings.channels
    train_steps, val_steps = (load_steps(split.parts[p], channel_set, settings.steps) for p in ("train", "val"))
    for part, traces in (("train", train_steps), ("val", val_steps)):
        if not any((trace.l1 >= 0).any() for trace in traces):
            raise InputError(f"the {part} part has no labelled step; add labelled traces and split again")
    meta = _describe(split.parts["train"], train_steps, channel_set, settings)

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
    L.seed_everything(settings.seed, verbose=False)
    network = Network(meta.architecture, meta.scaling)
    learner = Learner(network, settings.fit, meta.step_counts["l1"], meta.step_counts["l2"])
    trainer = _trainer(settings, KeepBestAndLast(out, meta, resumed=resumed, quiet=quiet), quiet)
    earlier = [out / name for name in (LAST, BEST) if (out / name).exists()]
    if earlier and not resumed and trainer.is_global_zero:
        notice(f"The earlier run's checkpoints are kept in {set_aside(earlier)}.")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(does not have many workers|LeafSpec|GPU available but not used).*")
        data = Traces(train_steps, val_steps, settings.fit, settings.seed)
        trainer.fit(learner, data, ckpt_path=out / LAST if resumed else None, weights_only=True)
    return out / BEST


def _trainer(settings: TrainSettings, keeper: KeepBestAndLast, quiet: bool) -> L.Trainer:
    bars = [RichProgressBar(console_kwargs={"stderr": True})] if sys.stderr.isatty() and not quiet else []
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
            **settings.trainer,
        )
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise InputError(f"Lightning refuses the trainer settings ({error}); try trainer=cpu") from None


def _describe(entries: Sequence[Entry], steps: Sequence[Steps], channel_set: str, s: TrainSettings) -> ModelMeta:
    classes = {"l1": L1, "l2": L2}

    def counts(labels: dict[str, list[np.ndarray]]) -> dict[str, tuple[int, ...]]:
        return {
            level: tuple(np.bincount(np.hstack(labels[level]) + 1, minlength=len(names) + 1)[1:].tolist())
            for level, names in classes.items()
        }

    wholes = [trace.label for trace in steps]
    return ModelMeta(
        format_version=FORMAT_VERSION,
        architecture=s.model,
        steps=s.steps,
        channel_set=channel_set,
        channels=CHANNELS[channel_set],
        classes=classes,
        scaling=measure_scaling(steps),
        source=entries[0].source,
        corpus=str(entries[0].location.root.resolve()),
        training_groups=tuple(sorted({entry.group for entry in entries})),
        training_traces=tuple(sorted(entry.path for entry in entries)),
        step_counts=counts({level: [getattr(trace, level) for trace in steps] for level in classes}),
        trace_counts=counts({level: [getattr(label, level) for label in wholes] for level in classes}),
        seed=s.seed,
    )


def _continued(last: Path, meta: ModelMeta) -> ModelMeta:
    """A resumed run keeps its scaling, and remembers all that it was ever trained on."""
    before = read_checkpoint(last)[0]
    for name in ("architecture", "steps", "channel_set", "source"):
        if getattr(before, name) != getattr(meta, name):
            raise InputError(
                f"{last}: was trained with {name} {getattr(before, name)}, not {getattr(meta, name)}; "
                "repeat that run's settings, or leave out resume=true"
            )
    return msgspec.structs.replace(
        meta,
        scaling=before.scaling,
        epoch=before.epoch,
        training_groups=tuple(sorted({*before.training_groups, *meta.training_groups})),
        training_traces=tuple(sorted({*before.training_traces, *meta.training_traces})),
    )
