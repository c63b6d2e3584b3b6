"""usage: tracegen split root=DIR [split=grouped|stratified] [seed=N] [split.max_per_class=N]

Writes splits/{train,val,test}.json. A split that the same settings made is extended, not replaced.
"""

from pathlib import Path

from tracegen.cli.arguments import Invocation, typed
from tracegen.cli.places import CAPTURED, ESTIMATED
from tracegen.cli.tables import print_table
from tracegen.corpus.assign import PARTS, SplitRule
from tracegen.corpus.index import common_source, read_index
from tracegen.corpus.splits import make_split


def split_rule(call: Invocation) -> SplitRule:
    """The rule that the settings `split` and `seed` describe."""
    return typed({"seed": call.get("seed", int), **call.get("split", dict)}, SplitRule, "split")


def corpus_root(call: Invocation) -> Path:
    """The corpus that `root=` names. By default it is the captured one, or the simulated one if only that exists."""
    return call.path("root") or (ESTIMATED if ESTIMATED.exists() and not CAPTURED.exists() else CAPTURED)


def run(call: Invocation) -> None:
    """Split the corpus, and print how many traces of each class are in each part."""
    rule = split_rule(call)
    root = corpus_root(call)
    entries = read_index(root, call.get("max_array_bytes", int))
    split = make_split(root, entries, rule, fresh=call.get("fresh", bool))
    coverage = split.coverage()
    parts = split.parts.values()
    print_table(
        ["dominant class", *PARTS],
        [
            *([name or "(unlabelled)", *counts] for name, counts in coverage.items()),
            ["all traces", *map(len, parts)],
            ["all groups", *(len({entry.group for entry in part}) for part in parts)],
            [
                "all classes",
                *(sum(bool(name and n[i]) for name, n in coverage.items()) for i in range(len(PARTS))),
            ],
        ],
    )
    if untested := [name for name, counts in coverage.items() if name and not counts[-1]]:
        print(f"These classes are in too few groups to have a test trace: {', '.join(untested)}.")
    if left_out := len(entries) - sum(map(len, parts)):
        print(f"{left_out} traces are in no part, since their classes have more than split.max_per_class.")
    print(split.leak_summary())
    print(f"The {rule.name} split of {common_source(entries)} traces is in {root / 'splits'}.")
