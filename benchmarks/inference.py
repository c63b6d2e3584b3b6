"""Traces per second of the default model of bins and of MiniRocket, side by side, on [24, 512] traces.

    python benchmarks/inference.py data/estimated

Our model skips idle and repeated bins, so it is also timed on traces in which every bin is busy and different.
"""

import sys
import timeit
from dataclasses import replace
from pathlib import Path

import numpy as np

from tracegen.api.composing import compose
from tracegen.benchmark.baselines import minirocket
from tracegen.corpus.index import read_index
from tracegen.training.examples import load_examples
from tracegen.training.fitting import fit_in_memory
from tracegen.training.settings import TrainSettings


def main(root: Path) -> None:
    settings = TrainSettings(model=compose("train")["model"], trainer={"max_epochs": 1, "accelerator": "cpu"})
    entries = read_index(root)
    corpus = load_examples(entries[:: max(len(entries) // 256, 1)], settings)
    models = {
        "tracegen": fit_in_memory(corpus, None, settings).predict,
        "MiniRocket": minirocket(corpus, corpus, settings),
    }
    rng = np.random.default_rng(0)
    dense = [replace(t, values=rng.random(t.values.shape, "f4"), weight=np.ones_like(t.weight)) for t in corpus.traces]
    for name, traces in {f"the {entries[0].source} corpus": corpus.traces, "every bin different": dense}.items():
        ours, theirs = (
            len(traces) / min(timeit.repeat(lambda p=predict, t=traces: p(t), number=1, repeat=5))
            for predict in models.values()
        )
        print(f"{name}: tracegen {ours:.0f}/s, MiniRocket {theirs:.0f}/s, {ours / theirs:.1f} times as fast")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
