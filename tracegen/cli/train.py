"""usage: tracegen train [experiment=NAME] [model=NAME] [data=NAME | root=DIR] [out=DIR] [resume=true] [logger=NAME]

Trains a model, splitting the corpus first if it has no split. Without root= or data=, the corpus is data/captured if
that holds traces, else data/estimated, else the measured starter, else a simulated one that it builds.
Experiments: l2_classifier, l1_classifier, launch_classifier.
data=public and data=public_counters download measured profiles; data.source=DIR reads local copies of them.
"""

from collections.abc import Mapping

from tracegen.api.settings import Invocation
from tracegen.api.training_data import training_settings
from tracegen.cli.tables import print_table
from tracegen.corpus.failures import left_out_warning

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


def run(call: Invocation) -> None:
    """Train a model, and print its validation scores and where it is."""
    from lightning.pytorch.utilities import rank_zero_only

    from tracegen.api.train import train_run
    from tracegen.networks.architectures.registry import ARCHITECTURES, described
    from tracegen.networks.checkpoint import read_checkpoint

    checkpoint, folds = train_run(call, training_settings(call)), call.settings["folds"]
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
