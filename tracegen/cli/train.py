"""usage: tracegen train [experiment=NAME] [model=NAME] [data=NAME | root=DIR] [out=DIR] [resume=true] [logger=NAME]

Trains a model, splitting the corpus first if it has no split. Without root= or data=, the corpus is data/captured if
that holds traces, else data/estimated, else the measured starter, else a simulated one that it builds.
Experiments: l2_classifier, l1_classifier, launch_classifier.
data=public and data=public_counters download measured profiles; data.source=DIR reads local copies of them.
"""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from tracegen.api.places import newest, run_folder
from tracegen.api.settings import Invocation
from tracegen.api.training_data import training_corpus, training_settings, training_split
from tracegen.cli.resuming import with_stored_size
from tracegen.cli.tables import print_table
from tracegen.corpus.assign import SplitRule
from tracegen.corpus.failures import left_out_warning
from tracegen.corpus.index import Entry
from tracegen.system.errors import InputError
from tracegen.system.process import command_line

if TYPE_CHECKING:
    from tracegen.training.settings import TrainSettings
    from tracegen.training.tracking import Tracking

SWEEPS = True
ALIASES = {"+model._target_": "++model._target_"}

_COLUMNS = {
    "macro_f1": "macro-F1",
    "accuracy": "accuracy",
    "sure_share": "sure",
    "sure_accuracy": "right if sure",
    "sure_share_pooled": "sure, pooled",
    "sure_accuracy_pooled": "right if sure, pooled",
}


def train_model(call: Invocation, settings: "TrainSettings", extra: "Tracking | None" = None) -> Path:
    """Train as the command's settings say, and return the checkpoint's path. `extra` adds loggers and callbacks."""
    from tracegen.networks.checkpoint import LAST, read_checkpoint

    resume: bool = call.get("resume", bool)
    folds: int | None = call.get("folds", int | None)
    if folds and resume:
        raise InputError("a run with folds= cannot be resumed; leave out resume=true")
    out, root = call.path("out"), call.path("root")
    if out and call.job is not None:
        out /= str(call.job)
    if resume and not out:
        if not (last := newest(LAST)):
            raise InputError(f"there is no runs/*/{LAST} to resume; name the run with out=DIR")
        out = last.parent
    if resume and out and (out / LAST).exists():
        stored = read_checkpoint(out / LAST)[0]
        root = root or Path(stored.corpus)
        call, settings = with_stored_size(call, settings, stored)
    with run_folder(out) as folder:
        return _train_into(folder, root, call, settings, extra)


def _train_into(
    out: Path, root: Path | None, call: Invocation, settings: "TrainSettings", extra: "Tracking | None"
) -> Path:
    from tracegen.cli.tracking import saved_config, tracking_of
    from tracegen.training.cross_validation import train_on_all
    from tracegen.training.fitting import train
    from tracegen.training.tracking import Tracking

    resume, folds = call.settings["resume"], call.settings["folds"]
    own, extra = tracking_of(call, out), extra or Tracking()

    def tracking(entry: Entry, rule: SplitRule | None = None) -> Tracking:
        config = saved_config(call, out, entry.location.root, str(settings.channels), rule)
        return Tracking([*(own.loggers or ()), *(extra.loggers or ())], [*own.callbacks, *extra.callbacks], config)

    if folds:
        entries = training_corpus(call, root, folds)
        return train_on_all(entries, folds, out, settings, tracking(entries[0]))
    split = training_split(call, root)
    # Lightning starts its other processes with this command line.
    with command_line([*call.argv, f"out={out}"] if call.argv else sys.argv):
        return train(split, out, settings, resume=resume, tracking=tracking(split.parts["train"][0], split.rule))


def run(call: Invocation) -> None:
    """Train a model, and print its validation scores and where it is."""
    from lightning.pytorch.utilities import rank_zero_only

    from tracegen.networks.architectures.registry import ARCHITECTURES, described
    from tracegen.networks.checkpoint import read_checkpoint

    checkpoint, folds = train_model(call, training_settings(call)), call.settings["folds"]
    if getattr(rank_zero_only, "rank", 0):
        return
    meta = read_checkpoint(checkpoint)[0]
    print(
        (
            "Trained on everything, with a cross-validated"
            if folds
            else f"Epoch {meta.epoch} is the best, with a validation"
        )
        + f" macro-F1 per step of {meta.validation['l1_macro_f1']:.3f} (L1) and "
        f"{meta.validation['l2_macro_f1']:.3f} (L2) on {meta.source} traces."
    )
    print(f"Architecture: {described(meta.architecture)}")
    if meta.name_labels:
        separately = [
            f"{score:.3f} on {origin.replace('_', ' ')} labels"
            for origin in ("operator_or_declared", "name")
            if (score := meta.validation.get(f"l1_macro_f1_{origin}")) is not None
        ]
        print(
            f"{meta.name_labels / sum(meta.step_counts['l1']):.0%} of the training labels come from names. "
            + (f"L1 macro-F1 is {' and '.join(separately)}." if folds else "`evaluate` scores such labels separately.")
        )
    _print_slices(meta.validation)
    if meta.left_out:
        print(left_out_warning(meta.left_out))
    print(f"Model: {checkpoint}")
    if meta.architecture.name not in ARCHITECTURES:
        print(f"To evaluate it or predict with it, give architecture={meta.architecture.name}.")


def _print_slices(scores: Mapping[str, float]) -> None:
    """After `folds=`, print the L1 scores for each origin of labels and each GPU vendor."""
    if names := [key.removeprefix("l1_steps_") for key in scores if key.startswith("l1_steps_")]:
        print("L1 scores of held-out groups. For sure answers each group weighs the same, or if pooled, each step:")
        rows = [
            [
                name.replace("_", " ") + " labels" * (not name.startswith("vendor")),
                int(scores[f"l1_steps_{name}"]),
                *(scores.get(f"l1_{key}_{name}") for key in _COLUMNS),
            ]
            for name in names
        ]
        print_table(["slice", "steps", *_COLUMNS.values()], rows)
