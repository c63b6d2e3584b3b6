"""Which traces a benchmark trains and tests on, and which slices of them it scores."""

from collections.abc import Sequence
from pathlib import Path

from tracegen.corpus.assign import PARTS, SplitRule
from tracegen.corpus.index import Entry
from tracegen.corpus.splits import Split, arrange, cross_validation, current_split, read_tags, unstored_split
from tracegen.system.console import notice
from tracegen.system.errors import InputError
from tracegen.traces.steps import StepKind

_FEW_GROUPS, _ENOUGH_GROUPS, _FOLDS = 12, 300, 5
_MICRO_KERNELS = ("vector_add", "gather", "scatter", "reduction", "wgmma")


def number_of_folds(entries: Sequence[Entry], folds: int | None) -> int | None:
    """Return how many folds the setting `folds` gives for these traces, or None where a single split is used."""
    groups = len({entry.group for entry in entries})
    if folds is None and groups < _ENOUGH_GROUPS:
        return max(groups if groups <= _FEW_GROUPS else _FOLDS, len(PARTS))
    return None if folds == 1 else folds


def choose_splits(
    root: Path, entries: Sequence[Entry], folds: int | None, usable: Sequence[Entry], steps: StepKind
) -> tuple[list[Split], str]:
    """Return the splits to benchmark on, and a phrase that describes them in the output.

    `folds` is the number of cross-validation folds, 1 for the corpus's own split, or None to choose by the number of
    groups. The splits hold only the `usable` traces. A new split is made for a model of `steps`.
    """
    if number := number_of_folds(usable, folds):
        return cross_validation(usable, number), f"grouped cross-validation in {number} folds"
    whole = current_split(root, entries, SplitRule(steps=steps))
    split = arrange(usable, {entry.path: name for name, part in whole.parts.items() for entry in part}, whole.rule)
    if empty := [name for name, part in split.parts.items() if not part]:
        raise InputError(f"{root}: no trace in {empty[0]} has the model's channels; cross-validate with folds=3")
    taken = sum(map(len, split.parts.values()))
    of_some = f" of {taken} of them" * (taken < len(usable))
    if not split.leaked():
        return [split], f"the corpus's grouped split{of_some}"
    if folds:
        leak = f"{split.leaked()} test traces share a group with training or validation"
        return [split], f"the corpus's split{of_some}, which leaks: {leak}"
    notice(
        "The corpus's split has test traces in the same group as training or validation traces, so the benchmark makes "
        "its own split by group. Pass folds=1 to use the corpus's split anyway."
    )
    return [unstored_split(usable, SplitRule(steps=steps))], "a grouped split with seed 0"


def source_of(entry: Entry) -> str:
    """Return the family of workloads that a trace belongs to: `cutlass`, `micro-kernels`, or else its motif."""
    motif = entry.location.motif
    return "cutlass" if motif.startswith("cutlass_") else "micro-kernels" if motif in _MICRO_KERNELS else motif


def without_each_source(entries: Sequence[Entry], steps: StepKind) -> dict[str, Split]:
    """Return, for each family of workloads, a split that tests on the whole family and trains on the others."""
    splits = {}
    for family in sorted(set(map(source_of, entries))):
        test = [entry for entry in entries if source_of(entry) == family]
        groups = {entry.group for entry in test}
        rest = unstored_split([entry for entry in entries if entry.group not in groups], SplitRule(steps=steps)).parts
        parts = {"train": rest["train"] + rest["test"], "val": rest["val"], "test": test}
        if all(any(entry.label.l1 >= 0 for entry in part) for part in parts.values()):
            splits[family] = Split(parts, None)
    return splits


def slices(root: Path, entries: Sequence[Entry]) -> dict[str, set[str]]:
    """Return the subsets of traces that are also scored separately, each as a set of paths.

    They are `composed`, the traces with several classes, `tag NAME` for each tag in the corpus's `splits` folder, and
    `vendor NAME` for each GPU vendor if there are several.
    """
    composed = {entry.path for entry in entries if len(entry.l2_labels) > 1 or len(entry.l1_labels) > 1}
    found = {"composed": composed} | {f"tag {name}": set(paths) for name, paths in read_tags(root).items()}
    if len(vendors := sorted({entry.vendor for entry in entries})) > 1:
        found |= {f"vendor {name}": {entry.path for entry in entries if entry.vendor == name} for name in vendors}
    return found
