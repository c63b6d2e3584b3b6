"""Time per epoch and memory of training on a corpus, and on ten copies of it.

    python benchmarks/scaling.py data/estimated

Each size runs in a process of its own. Epochs have no lower limit here, so that they follow the corpus's size.
"""

import copy
import multiprocessing
import resource
import sys
import time
from pathlib import Path

from tracegen.api.composing import compose
from tracegen.corpus.index import read_index
from tracegen.corpus.splits import current_split
from tracegen.training.examples import Examples, load_examples
from tracegen.training.fitting import fit_in_memory
from tracegen.training.settings import FitSettings, TrainSettings

EPOCHS = 3


def measure(root: Path, copies: int) -> tuple[int, float, float]:
    trainer = {"max_epochs": EPOCHS, "accelerator": "cpu"}
    settings = TrainSettings(model=compose("train")["model"], fit=FitSettings(min_crops=1), trainer=trainer)
    split = current_split(root, read_index(root))
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    train, val = (
        Examples(list(part.entries) * copies, [copy.deepcopy(t) for t in list(part.traces) * copies], part.channel_set)
        for part in (load_examples(split.parts[name], settings) for name in ("train", "val"))
    )
    started = time.perf_counter()
    fit_in_memory(train, val, settings)
    seconds = (time.perf_counter() - started) / EPOCHS
    return len(train.traces), seconds, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        small, large = (pool.apply(measure, (Path(sys.argv[1]), copies)) for copies in (1, 10))
    for traces, seconds, megabytes in (small, large):
        print(
            f"{traces} training traces: {seconds:.1f} s per epoch, set-up included; {megabytes:.0f} MiB beyond start-up"
        )
    print(f"Ten times the traces: {large[1] / small[1]:.1f} times the time, {large[2] / small[2]:.1f} times the memory")
