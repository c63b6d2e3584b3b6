"""The default model of bins beside MiniRocket, on 760 traces of [24, 512] like KernelSight's.

    python benchmarks/model_speed.py data/estimated

Real traces have channels that are sampled over time, so no two busy bins are equal. Here half of the bins are busy.
`sampled` traces are the corpus's with noise in each bin, most of it in the sampled channels. In `noisy` traces every
channel has so much that no bins merge. `random` ones are uniform random numbers. MiniRocket is compiled first.
"""

import sys
import time
from collections.abc import Callable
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
from tracegen.training.examples import load_examples
from tracegen.training.fitting import fit_in_memory

TRACES = {"train": 676, "val": 84}
BURST, REPEATS = 16, 9
COUNTERS = REGISTRY["counters"]
SAMPLED = np.where(np.isin(COUNTERS.names, list(COUNTERS.sampled)), 0.15, 0.02)[:, None]
NOISY = 0.3
"""Relative standard deviations from bin to bin."""


def sampled(trace: Steps, rng: np.random.Generator, noise: Any = SAMPLED) -> Steps:
    """The trace's busy bins, stretched over half of all bins in bursts, and with noise."""
    busy = trace[trace.weight > 0]
    bins, active = busy[np.arange(BINS) * len(busy) // BINS], np.arange(BINS) // BURST % 2 == 0
    values = np.where(active, (bins.values * rng.lognormal(0, noise, bins.values.shape)).clip(0, 1), np.nan)
    return Steps(values.astype("f4"), active.astype("f4"), np.where(active, bins.codes, N_CODES - 1))


def seconds(work: Callable[[], Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def main(root: Path) -> None:
    settings = training_settings(invocation_from("train", {"channels": "counters"}, (), None, {}))
    split, rng = current_split(root, read_index(root)), np.random.default_rng(0)

    chosen = {name: sorted(rng.permutation(len(split.parts[name]))[:count]) for name, count in TRACES.items()}
    stored = [load_examples([split.parts[name][i] for i in some], settings) for name, some in chosen.items()]
    minirocket(stored[1], stored[1], settings)
    cases, rows = {}, []
    for name, noise in (("half busy, noisy", NOISY), ("half busy, sampled", SAMPLED)):
        train, val = (replace(part, traces=[sampled(trace, rng, noise) for trace in part.traces]) for part in stored)
        ours, model = seconds(partial(fit_in_memory, train, val, settings))
        theirs, rocket = seconds(partial(minirocket, train, val, settings))
        rows.append([name, f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}"])
        cases[name] = traces = (train + val).traces
    print_table([f"seconds to train on {len(traces)} traces", "tracegen", "MiniRocket", "ratio"], rows)

    cases["half busy, random"] = [replace(trace, values=rng.random(trace.values.shape, "f4")) for trace in traces]
    cases["all busy, random"] = [replace(trace, weight=np.ones(BINS, "f4")) for trace in cases["half busy, random"]]
    cases[f"as stored ({train.entries[0].source})"] = (stored[0] + stored[1]).traces
    rows = []
    for name, some in cases.items():
        times = [[seconds(partial(predict, some))[0] for predict in (model.predict, rocket)] for _ in range(REPEATS)]
        rates = len(some) / np.median(times, 0)
        rows.append([name, *(f"{rate:,.0f}" for rate in rates), f"{rates[0] / rates[1]:.1f}"])
    print_table(["traces per second, median", "tracegen", "MiniRocket", "ratio"], rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
