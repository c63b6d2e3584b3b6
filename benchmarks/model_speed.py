"""The default model of bins beside MiniRocket, on 760 traces of [24, 512] like KernelSight's.

    python benchmarks/model_speed.py data/estimated

Real traces have channels that are sampled over time, so no two busy bins are equal. Both models therefore train on
traces of the corpus that are made so: half of the bins are busy, and each has noise of its own. Labelling is also timed
on random numbers, in which no bin is like another. MiniRocket is compiled before it is timed.
"""

import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tracegen.api.composing import invocation_from
from tracegen.api.training_data import training_settings
from tracegen.benchmark.baselines import minirocket
from tracegen.corpus.index import read_index
from tracegen.corpus.splits import current_split
from tracegen.system.console import print_table
from tracegen.traces.binning import BINS
from tracegen.traces.channels import REGISTRY
from tracegen.traces.labelling import N_CODES
from tracegen.traces.steps import Steps
from tracegen.training.examples import Examples, load_examples
from tracegen.training.fitting import fit_in_memory

TRACES = {"train": 676, "val": 84}
BURST, REPEATS = 16, 5
COUNTERS = REGISTRY["counters"]
NOISE = np.where(np.isin(COUNTERS.names, list(COUNTERS.sampled)), 0.15, 0.02)[:, None]
"""Each channel's relative standard deviation from bin to bin."""


def sampled(trace: Steps, rng: np.random.Generator) -> Steps:
    """The trace's busy bins, stretched over half of all bins in bursts, and with noise."""
    busy = trace[trace.weight > 0]
    bins, active = busy[np.arange(BINS) * len(busy) // BINS], np.arange(BINS) // BURST % 2 == 0
    values = np.where(active, (bins.values * rng.lognormal(0, NOISE, bins.values.shape)).clip(0, 1), np.nan)
    return Steps(values.astype("f4"), active.astype("f4"), np.where(active, bins.codes, N_CODES - 1))


def seconds(work: Callable[[], Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def main(root: Path) -> None:
    settings = training_settings(invocation_from("train", {"channels": "counters"}, (), None, {}))
    split, rng = current_split(root, read_index(root)), np.random.default_rng(0)

    def part(name: str) -> tuple[Examples, Sequence[Steps]]:
        entries = split.parts[name]
        stored = load_examples([entries[i] for i in sorted(rng.permutation(len(entries))[: TRACES[name]])], settings)
        return replace(stored, traces=[sampled(trace, rng) for trace in stored.traces]), stored.traces

    (train, stored), (val, more) = part("train"), part("val")
    traces = [*train.traces, *val.traces]
    minirocket(val, val, settings)
    ours, model = seconds(partial(fit_in_memory, train, val, settings))
    theirs, rocket = seconds(partial(minirocket, train, val, settings))
    print(
        f"Training on {len(traces)} traces: tracegen {ours:.1f} s, MiniRocket {theirs:.1f} s, {ours / theirs:.2f} times"
    )

    dense = [replace(t, values=rng.random(t.values.shape, "f4"), weight=np.ones_like(t.weight)) for t in traces]
    cases = {
        "half busy, sampled": traces,
        "half busy, random": [replace(some, weight=t.weight) for some, t in zip(dense, traces, strict=True)],
        "all busy, random": dense,
        f"as stored ({train.entries[0].source})": [*stored, *more],
    }
    rows = []
    for name, some in cases.items():
        times = [[seconds(partial(predict, some))[0] for predict in (model.predict, rocket)] for _ in range(REPEATS)]
        rates = len(some) / np.median(times, 0)
        rows.append([name, *(f"{rate:,.0f}" for rate in rates), f"{rates[0] / rates[1]:.1f}"])
    print_table(["traces per second", "tracegen", "MiniRocket", "ratio"], rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
