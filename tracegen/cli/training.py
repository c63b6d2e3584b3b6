"""The command `train`. Its help loads no PyTorch."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tracegen.api.settings import Invocation
from tracegen.api.training_data import training_settings
from tracegen.cli.scores import COUNTS, SCORES, cells, print_model, say
from tracegen.corpus.failures import left_out_warning
from tracegen.evaluation.basis import INTERVALS, estimate_in, few_groups, gaps
from tracegen.system.console import print_table

if TYPE_CHECKING:
    from tracegen.networks.meta import ModelMeta

_SURE = {
    "sure_share": "sure",
    "sure_accuracy": "right if sure",
    "sure_share_pooled": "sure,\npooled",
    "sure_accuracy_pooled": "right if sure,\npooled",
}


def run_train(call: Invocation) -> None:
    """usage: tracegen train [experiment=NAME] [model=NAME] [data=NAME | root=DIR] [out=DIR] [resume=true] [logger=NAME]
                          [init=FILE | init=shipped] [without=GLOB] [--multirun]

    Trains a model, splitting the corpus first if it has no split. Without root= or data=, the corpus is data/captured
    if that holds traces, else data/estimated, else the measured starter, else a simulated one that it builds.
    Experiments: l2_classifier, l1_classifier, launch_classifier.
    data=public and data=public_counters download measured profiles; data.source=DIR reads local copies of them.
    --multirun trains a run per value, as in seed=0,1,2 without='null,sass_*', and ends with a table of the runs.
    """
    from lightning.pytorch.utilities import rank_zero_only

    from tracegen.api.sweeps import require_single_run
    from tracegen.api.train import train_run
    from tracegen.networks.architectures.registry import ARCHITECTURES
    from tracegen.networks.checkpoint import read_checkpoint

    require_single_run(call)
    checkpoint, folds = train_run(call, training_settings(call)), call.settings["folds"]
    if getattr(rank_zero_only, "rank", 0):
        return
    meta = read_checkpoint(checkpoint)[0]
    _print_validation(meta, bool(folds))
    print_model(meta)
    if meta.name_labels:
        print(
            f"{meta.name_labels / sum(meta.step_counts['l1']):.0%} of the training labels come from names."
            + " `evaluate` scores such labels separately." * (not folds)
        )
    if meta.left_out:
        print(left_out_warning(meta.left_out))
    print(f"Model: {checkpoint}")
    if meta.architecture.name not in ARCHITECTURES:
        print(f"To evaluate it or predict with it, give architecture={meta.architecture.name}.")


def _print_validation(meta: "ModelMeta", cross_validated: bool) -> None:
    """Print the scores that the checkpoint holds: of all steps, and after `folds=` of each origin and GPU vendor."""
    from tracegen.evaluation.scoring import UNIT
    from tracegen.evaluation.validation import validation_levels, validation_slices

    levels = {level.upper(): scores for level, scores in validation_levels(meta).items()}
    if not levels:
        print(f"Epoch {meta.epoch} is the best. `tracegen evaluate part=val` gives its validation scores.")
        return
    if cross_validated:
        start = "Trained on everything. Cross-validated"
    elif not meta.epoch and meta.ancestors:
        start = "The model of init= is the best. Validation"
    elif "score" in meta.validation:
        start = f"Epoch {meta.epoch} is the best. Validation"
    else:
        start = "The model is that of the stopped run. Validation"
    print(f"{start} scores per {UNIT[meta.steps]}, on {meta.source} traces{' (leaks)' * meta.validation_leaks}:")
    _print_stored("level", levels)
    means = [f"{mean:.3f} ({name})" for name in levels if (mean := levels[name].get("mean_of_folds_macro_f1"))]
    if means:
        print(f"These pool the folds. The mean of the folds' macro-F1 is {' and '.join(means)}.")
    if slices := {name.replace("_", " "): scores for name, scores in validation_slices(meta).items()}:
        print("\nL1 scores by the origin of the labels and by GPU vendor:")
        _print_stored("slice", slices)
        print("\nTheir sure answers. Each group weighs the same, or if pooled, each step:")
        rows = [[name, *(estimate_in(scores, key) for key in _SURE)] for name, scores in slices.items()]
        print_table(["slice", *_SURE.values()], rows)
    say(INTERVALS, None if cross_validated else few_groups(list(levels.values())))


def _print_stored(title: str, by_name: Mapping[str, Mapping[str, Any]]) -> None:
    rows = [[name, scores["n"], *cells(scores)] for name, scores in by_name.items()]
    print_table([title, "steps", *COUNTS, *SCORES.values()], rows)
    say(*gaps(by_name))
