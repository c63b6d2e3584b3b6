"""usage: tracegen split [root=DIR] [split=grouped|stratified] [seed=N] [steps=bins|launches] [split.max_per_class=N]

Writes splits/{train,val,test}.json. A split that the same settings made is extended, not replaced.
"""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tracegen.api.places import CAPTURED, ESTIMATED
from tracegen.api.settings import Invocation, typed
from tracegen.cli.tables import print_table
from tracegen.corpus.assign import PARTS, SplitRule
from tracegen.corpus.index import common_source, read_index
from tracegen.corpus.layout import find_traces
from tracegen.corpus.splits import Split, make_split, stored_rules, unstored_split
from tracegen.labels.taxonomy import L1, L2, PARENT
from tracegen.system.errors import InputError


def split_rule(call: Invocation) -> SplitRule:
    """The rule for a new split, from the settings `split`, `seed` and `steps`."""
    fields = {"seed": call.get("seed", int), "steps": call.settings.get("steps") or "bins", **call.get("split", dict)}
    return typed(fields | ({"name": "grouped"} if fields["name"] == "auto" else {}), SplitRule, "split")


def corpus_root(call: Invocation) -> Path:
    """The corpus that `root=` names; by default the captured one, or the simulated one if only that has traces."""
    return call.path("root") or (ESTIMATED if not find_traces(CAPTURED) and find_traces(ESTIMATED) else CAPTURED)


def run(call: Invocation) -> None:
    """Split the corpus, and print how many traces of each L1 class are in each part."""
    rule, root = split_rule(call), corpus_root(call)
    fresh: bool = call.get("fresh", bool)
    entries = read_index(root, call.get("max_array_bytes", int))
    with suppress(InputError):  # `make_split` refuses damaged files, or replaces them
        if not call.settings["steps"] and (stored := next(iter(stored_rules(root)), None)):
            rule = replace(rule, steps=stored.steps)
    split = make_split(root, entries, rule, fresh=fresh)
    coarse, fine = split.coverage()
    _print_coverage(split, coarse, fine)
    unmet = set() if fresh else _unmet(coarse)
    if unmet and (mended := unmet - _unmet(unstored_split(entries, rule).coverage()[0])):
        print(
            "Some classes have no test trace, or more in test than in train, because a stored split moves no trace. "
            f"A new split, with fresh=true, mends {', '.join(sorted(mended))}."
        )
    if left_out := len(entries) - sum(map(len, split.parts.values())):
        print(f"{left_out} traces are in no part, since their classes have more than split.max_per_class.")
    print(split.leak_summary())
    print(f"The {rule.name} split of {common_source(entries)} traces is in {root / 'splits'}.")


def _unmet(coarse: dict[str, list[int]]) -> set[str]:
    """The L1 classes with no test trace, or with fewer traces in train than in test."""
    return {name for name, (train, _, test) in coarse.items() if not 0 < test <= train}


def _print_coverage(split: Split, coarse: dict[str, list[int]], fine: dict[str, list[int]]) -> None:
    parts = split.parts.values()

    def tested(names: list[str]) -> str:
        return f"{sum(fine[name][-1] > 0 for name in names)} of {len(names)}"

    below = {l1: [name for name in fine if L1[PARENT[L2.index(name)]] == l1] for l1 in coarse}
    print_table(
        [
            "class of launches" if split.rule and split.rule.steps == "launches" else "class",
            *PARTS,
            "L2 classes tested",
        ],
        [
            *([name, *counts, tested(below[name])] for name, counts in coarse.items()),
            ["all traces", *map(len, parts), tested(list(fine))],
            ["all groups", *(len({entry.group for entry in part}) for part in parts), ""],
        ],
    )
    untested = [name for name, counts in coarse.items() if not counts[-1]]
    untested += [name for l1 in coarse if l1 not in untested for name in below[l1] if not fine[name][-1]]
    if untested:
        print(f"No test trace: {', '.join(untested)}.")
    if behind := [name for name, (train, _, test) in (coarse | fine).items() if train < test]:
        print(f"Fewer traces in train than in test: {', '.join(behind)}.")
