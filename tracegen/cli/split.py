"""usage: tracegen split root=DIR [split=grouped|stratified] [seed=N] [split.max_per_class=N]

Writes splits/{train,val,test}.json. A split that the same settings made is extended, not replaced.
"""

from tracegen.cli.arguments import Invocation, typed
from tracegen.cli.places import CAPTURED, ESTIMATED
from tracegen.cli.tables import print_table
from tracegen.corpus.assign import PARTS, SplitRule
from tracegen.corpus.index import common_source, read_index
from tracegen.corpus.splits import make_split


def split_rule(call: Invocation) -> SplitRule:
    return typed({"seed": call.get("seed", int), **call.get("split", dict)}, SplitRule, "split")


def run(call: Invocation) -> None:
    rule = split_rule(call)
    root = call.path("root") or (ESTIMATED if ESTIMATED.exists() and not CAPTURED.exists() else CAPTURED)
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
        print(f"Untested, for lack of groups: {', '.join(untested)}.")
    if left_out := len(entries) - sum(map(len, parts)):
        print(f"{left_out} traces are over split.max_per_class and in no part.")
    print(f"{split.leaked()} of {len(split.parts['test'])} test traces share a group with training.")
    print(f"The {rule.name} split of {common_source(entries)} traces is in {root / 'splits'}.")
