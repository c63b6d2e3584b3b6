"""Grouped cross-validation, for a corpus too small to spare a test part."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from tracegen.corpus.assign import PARTS, SplitRule, class_of
from tracegen.corpus.index import Entry
from tracegen.corpus.splits import CannotSplit, Split, arrange, how_to_complete, require_two_classes
from tracegen.system.errors import InputError


def cross_validation(entries: Sequence[Entry], folds: int) -> list[Split]:
    """One split per fold, so that every group is tested once. Each class's groups are dealt to the folds in turn.

    A quarter of the other folds, and at least one, are the validation part.
    """
    classes: dict[str, Counter[str]] = defaultdict(Counter)
    for entry in entries:
        classes[entry.group][class_of(entry)] += 1
    require_two_classes(entries)
    if len(classes) < len(PARTS):
        raise CannotSplit(
            f"{entries[0].location.root}: has too few groups to cross-validate: {len(classes)}, where train, val and "
            f"test need one each; {how_to_complete(entries)}"
        )
    if not len(PARTS) <= folds <= len(classes):
        raise InputError(
            f"folds={folds} does not fit {len(classes)} groups: cross-validation needs at least {len(PARTS)} folds, "
            f"and a group for each; give a number from {len(PARTS)} to {len(classes)}"
        )
    rule = SplitRule()
    leader = {group: min(count, key=lambda name: (-count[name], name)) for group, count in classes.items()}
    order = sorted(classes, key=lambda group: (leader[group], rule.rank(group)))
    fold_of = {group: index % folds for index, group in enumerate(order)}
    names = ["test", *["val"] * max((folds - 1) // 4, 1), *["train"] * folds]
    return [
        arrange(entries, {e.path: names[(fold_of[e.group] - k) % folds] for e in entries}, rule) for k in range(folds)
    ]
