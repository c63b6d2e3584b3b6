"""For each profile: the share of kernel time labelled from each source, and how often names agree with operators.

    tracegen download 'profiles/kineto/*'
    python benchmarks/label_sources.py profiles/*

The last columns score the model alone, on the launches whose operator and name agree on an L1 class. They mean
something only for profiles that it was not trained on.
"""

import sys
from pathlib import Path

import numpy as np

from tracegen.analysis import predict
from tracegen.evaluation.confusion import Confusion
from tracegen.labels.names import class_of_name
from tracegen.labels.taxonomy import L1, label_named
from tracegen.traces.launches import SOURCES


def main(paths: list[Path]) -> None:
    print("| Profile | " + " | ".join(SOURCES) + " | Names agree | Undisputed | Accuracy | Macro-F1 |")
    counts, scores = np.zeros(2, int), []
    for path in paths:
        result, alone = predict(path), predict(path, labels="model").launches
        times = np.array([result.summary["sources"][name]["time_ns"] for name in SOURCES])
        agreeing, compared = (result.summary["name_rules"][key] for key in ("agreeing", "compared"))
        counts += agreeing, compared
        names = [class_of_name(name) for name in alone.recording.names]
        by_name = np.array([label_named(n).l1 if n not in (None, "communication") else -1 for n in names])
        undisputed = (result.launches.source == 0) & (result.launches.l1 == by_name[alone.recording.name_id])
        confusion = Confusion.of(np.where(undisputed, result.launches.l1, -1), alone.l1, len(L1))
        own = (confusion.accuracy, confusion.macro_f1) if undisputed.any() else (np.nan, np.nan)
        scores.append(own)
        print(
            f"| `{path.name.partition('.')[0]}` | " + " | ".join(f"{share:.1%}" for share in times / times.sum()),
            f"| {agreeing / max(compared, 1):.1%} of {compared:,} | {undisputed.sum():,} |",
            f"{own[0]:.3f} | {own[1]:.3f} |",
        )
    print(f"Names agree for {counts[0] / counts[1]:.1%} of {counts[1]:,} launches.")
    print("The model's mean accuracy is {:.3f}, and its mean macro-F1 {:.3f}.".format(*np.nanmean(scores, 0)))


if __name__ == "__main__":
    main([Path(word) for word in sys.argv[1:]])
