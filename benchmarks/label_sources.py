"""For each profile: the share of kernel time labelled from each source, and how often names agree with operators.

    tracegen download 'profiles/kineto/*'
    python benchmarks/label_sources.py profiles/*

The last columns score the model alone, on the launches whose operator and name agree on an L1 class. They mean
something only for profiles that it was not trained on, so not for the public ones.

The last lines give the share of operator-labelled kernel time for which names give the same L1 class. Public profiles
are pooled by their group in the manifest, and any other file is a group of its own.
"""

import sys
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from tracegen.api.predict import predict
from tracegen.evaluation.confusion import Confusion
from tracegen.labels.names import class_of_name
from tracegen.labels.operators import label_calls
from tracegen.labels.taxonomy import L1, label_named
from tracegen.public.manifest import public_files
from tracegen.traces.labelling import labels_by_name
from tracegen.traces.launches import CLASSES, SOURCES
from tracegen.traces.recording import Recording

AGREES = "the name gives the operator's class"
INNER = "the name gives the class of an operator inside it, by design"


def time_by_outcome(r: Recording) -> Counter[str]:
    """The nanoseconds of the kernels that operators label, without communication, by what their names give."""
    # For each context: the class of its outermost operator with a rule, then those of the operators further in.
    nested = [[label_calls(c.operators[i:])[0].l1 for i in range(len(c.operators) + 1)] for c in r.contexts]
    time: Counter[str] = Counter()
    for context, named, ns in zip(r.context_id, labels_by_name(r)[0].tolist(), r.duration_ns.tolist(), strict=True):
        outer, *inner = nested[context]
        if outer < 0 or named == CLASSES.index("communication"):
            continue
        if named < 0:
            time["the name has no rule"] += ns
        else:
            time[AGREES if named == outer else INNER if named in inner else f"{L1[outer]} is named {L1[named]}"] += ns
    return time


def mean_shares(groups: list[Counter[str]]) -> Counter[str]:
    """Each outcome's share of a group's time, averaged over the groups that have any."""
    groups = [time for time in groups if time.total()]
    return sum((Counter({k: ns / time.total() / len(groups) for k, ns in time.items()}) for time in groups), Counter())


def main(paths: list[Path]) -> None:
    print("| Profile | " + " | ".join(SOURCES) + " | Names agree | Undisputed | Accuracy | Macro-F1 |")
    counts, scores = np.zeros(2, int), []
    group_of, groups = {file.name: file.group for file in public_files()}, defaultdict(Counter)
    for path in paths:
        result, alone = predict(path), predict(path, labels="model").launches
        groups[group_of.get(path.name.partition(".")[0], path)] += time_by_outcome(alone.recording)
        times = np.array([result.summary["sources"][name]["time_ns"] for name in SOURCES])
        agreeing, compared = (result.summary["name_rules"][key] for key in ("agreeing", "compared"))
        counts += agreeing, compared
        names = [class_of_name(name) for name in alone.recording.names]
        by_name = np.array([label_named(n).l1 if n not in (None, "communication") else -1 for n in names])
        undisputed = (result.launches.source == 0) & (result.launches.l1 == by_name[alone.recording.name_id])
        confusion = Confusion.of(np.where(undisputed, result.launches.l1, -1), alone.l1, len(L1))
        own = (confusion.accuracy, confusion.macro_f1) if confusion.accuracy is not None else (np.nan, np.nan)
        scores.append(own)
        print(
            f"| `{path.name.partition('.')[0]}` | " + " | ".join(f"{share:.1%}" for share in times / times.sum()),
            f"| {agreeing / max(compared, 1):.1%} of {compared:,} | {undisputed.sum():,} |",
            f"{own[0]:.3f} | {own[1]:.3f} |",
        )
    print(f"Names agree for {counts[0] / counts[1]:.1%} of {counts[1]:,} launches.")
    print("The model's mean accuracy is {:.3f}, and its mean macro-F1 {:.3f}.".format(*np.nanmean(scores, 0)))
    print(f"Of the kernel time that operators label, in {sum(map(bool, groups.values()))} groups of equal weight:")
    for outcome, share in mean_shares(list(groups.values())).most_common(8):
        print(f"{share:8.2%}  {outcome}")


if __name__ == "__main__":
    main([Path(word) for word in sys.argv[1:]])
