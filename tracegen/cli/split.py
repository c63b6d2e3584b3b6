"""usage: tracegen split [root=DIR] [split=grouped|stratified] [seed=N] [steps=bins|launches] [split.max_per_class=N]

Writes splits/{train,val,test}.json. A split that the same settings made is extended, not replaced.
"""

from tracegen.api.corpora import split_corpus
from tracegen.api.settings import Invocation
from tracegen.cli.tables import print_table
from tracegen.corpus.assign import PARTS
from tracegen.corpus.splits import Split
from tracegen.labels.taxonomy import L1, L2, PARENT


def run(call: Invocation) -> None:
    """Split the corpus, and print how many traces of each L1 class are in each part."""
    made = split_corpus(call)
    _print_coverage(made.split, *made.coverage)
    if made.mendable:
        print(
            "Some classes have no test trace, or more in test than in train, because a stored split moves no trace. "
            f"A new split, with fresh=true, mends {', '.join(made.mendable)}."
        )
    if left_out := len(made.corpus) - sum(map(len, made.split.parts.values())):
        print(f"{left_out} traces are in no part, since their classes have more than split.max_per_class.")
    print(made.split.leak_summary())
    print(f"The {made.rule.name} split of {made.corpus.source} traces is in {made.corpus.root / 'splits'}.")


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
